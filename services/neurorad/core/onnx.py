"""ONNX Runtime sessions, on the device asked for or not at all."""

import os
import sys
from contextlib import nullcontext, redirect_stdout
from ctypes import CDLL
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal, get_args

from neurorad.core.errors import InputError, UnavailableError
from neurorad.core.machine import available_cores

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Device = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    """Where networks run. `auto` is CUDA when a GPU works and the CPU otherwise."""

    device: Device = "auto"
    threads: int = 0  # 0 is one for each core that this process may use
    gpu_memory_mb: int = 4096  # for each loaded model's working memory

    def __post_init__(self) -> None:
        if self.device not in get_args(Device):
            raise InputError(f"There is no device {self.device!r}; use auto, cpu or cuda.")

    @property
    def tries_gpu(self) -> bool:
        return self.device == "cuda" or (self.device == "auto" and _has_gpu())


def open_session(model: bytes, runtime: Runtime, **cuda_options: int) -> "InferenceSession":
    """Return a session that never changes provider. With `cuda`, it is on a GPU or there is none."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runtime.threads or available_cores()
    # An idle pool that spins takes the core from the stage that runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[object] = [CPU]
    if runtime.device != "cpu" and _has_gpu():
        # By default the arena doubles as it grows, and reaches the cap with half of it unused.
        memory = {"gpu_mem_limit": runtime.gpu_memory_mb * 2**20, "arena_extend_strategy": "kSameAsRequested"}
        providers.insert(0, (CUDA, memory | cuda_options))
    # ONNX Runtime prints what it could not load, and standard output may be a program's JSON.
    with redirect_stdout(sys.stderr) if len(providers) > 1 else nullcontext():
        if len(providers) > 1:
            onnxruntime.preload_dlls()
        session: InferenceSession = onnxruntime.InferenceSession(model, options, providers=providers)
    session.disable_fallback()
    if runtime.device == "cuda" and session.get_providers()[0] != CUDA:
        raise UnavailableError(
            "CUDA was asked for but ONNX Runtime cannot use a GPU here; check the NVIDIA driver and "
            "install the `gpu` extra."
        )
    return session


def import_onnxruntime() -> ModuleType:
    # Read at import; without it the Linux wheels send telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module("onnxruntime")


def _has_gpu() -> bool:
    """Whether the NVIDIA driver sees a GPU. ONNX Runtime prints a page of errors if asked without one."""
    try:
        driver = CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0 and CUDA in import_onnxruntime().get_available_providers()
