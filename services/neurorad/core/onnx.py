"""ONNX Runtime sessions for a bundle's networks, on the device asked for or not at all."""

import os
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING, Literal

from neurorad.core.bundle import Bundle
from neurorad.core.errors import UnavailableError
from neurorad.core.machine import available_cores

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Device = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_loading = Lock()


@dataclass(frozen=True)
class Runtime:
    """Where networks run. `auto` is CUDA when a GPU works and the CPU otherwise."""

    device: Device = "auto"
    threads: int = 0  # 0 is one for each core that this process may use


def session(bundle: Bundle, file: str, runtime: Runtime) -> "InferenceSession":
    """Return a session for one of a bundle's files. The last few stay loaded."""
    with _loading:
        return _cached_session(bundle, file, runtime)


def open_session(model: bytes, runtime: Runtime) -> "InferenceSession":
    # Read at import; without it the Linux wheels send telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = runtime.threads or available_cores()
    # An idle pool that spins takes the core from the stage that runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    on_gpu = runtime.device != "cpu" and CUDA in onnxruntime.get_available_providers() and _has_gpu_driver()
    if on_gpu:
        onnxruntime.preload_dlls()
    opened = onnxruntime.InferenceSession(model, options, providers=[CUDA, CPU] if on_gpu else [CPU])
    opened.disable_fallback()
    if runtime.device == "cuda" and opened.get_providers()[0] != CUDA:
        raise UnavailableError(
            "CUDA was asked for but ONNX Runtime cannot use a GPU here; check the NVIDIA driver and "
            "install the `gpu` extra."
        )
    return opened


@lru_cache(maxsize=8)
def _cached_session(bundle: Bundle, file: str, runtime: Runtime) -> "InferenceSession":
    return open_session(bundle.read(file), runtime)


def _has_gpu_driver() -> bool:
    """Whether the NVIDIA driver sees a GPU. ONNX Runtime prints a page of errors if asked without one."""
    from ctypes import CDLL

    try:
        return bool(CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
