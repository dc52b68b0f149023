"""Running the network on a GPU, where every new input shape is slow and memory is scarce."""

import logging
import re
from itertools import count
from math import ceil, lcm
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import UnavailableError
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.onnx import CUDA
from neurorad.segmentation.batcher import Batcher

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

BATCH_SIZES = (1, 8, 24, 48)
SLICES_A_CALL = 24  # so that two usual studies share the largest batch
_WAIT_S = 0.002
_CANVAS = 256  # pixels a side, which hold an adult's head at 1 mm
_CANVAS_STEP = 64
# ONNX Runtime has no error class for it; these are the words of its arena, of CUDA and of CUDA's libraries.
_OUT_OF_MEMORY = re.compile(
    "Available memory of|Failed to allocate memory|out of memory|ALLOC(ATION)?_FAILED"
)
_log = logging.getLogger(__name__)


class GpuNetwork:
    """Pads slices to a shared canvas and batches them across requests. It runs on a CPU session too."""

    def __init__(self, session: "InferenceSession", settings: SegmenterSettings) -> None:
        self._settings = settings
        self._fixed = FixedBatches(session)
        self._batcher = Batcher(self._fixed, BATCH_SIZES[-1], _WAIT_S)
        side = self._side(0)
        for size in BATCH_SIZES:
            self._fixed(np.zeros((size, settings.channels, side, side), np.float32))

    def __call__(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._settings.squeeze_excitation:  # it averages over the slice, so padding would change it
            return self._batcher(slices)
        rows, columns = slices.shape[2:]
        side = self._side(max(rows, columns))
        padded = np.pad(slices, ((0, 0), (0, 0), (0, side - rows), (0, side - columns)))
        return self._batcher(padded)[:, :rows, :columns]

    def _side(self, needed: int) -> int:
        step = lcm(_CANVAS_STEP, self._settings.size_multiple)
        return step * ceil(max(needed, _CANVAS) / step)


class FixedBatches:
    """Runs slices in a few batch sizes, through buffers that stay on the device. For one thread at a time.

    When memory runs out, that size is given up for slices of that shape, and the work goes on in smaller
    batches.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._device = "cuda" if session.get_providers()[0] == CUDA else "cpu"
        self._sizes: dict[tuple[int, ...], list[int]] = {}  # by slice shape
        self._graph_ids = count()
        self._bound: dict[tuple[int, ...], tuple[Any, ...]] = {}

    def __call__(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        answers = []
        sizes = self._sizes.setdefault(slices.shape[1:], list(BATCH_SIZES))
        while len(slices):
            size = next((size for size in sizes if size >= len(slices)), sizes[-1])
            part = slices[:size]
            try:
                answers.append(
                    self._run(np.pad(part, ((0, size - len(part)), (0, 0), (0, 0), (0, 0))))[: len(part)]
                )
                slices = slices[size:]
            except Exception as error:
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise
                self._shrink(sizes, size)
        return np.concatenate(answers)

    def _shrink(self, sizes: list[int], failed: int) -> None:
        self._bound.clear()
        if failed == sizes[0]:
            raise UnavailableError("The GPU has too little memory for one slice; raise gpu_memory_mb.")
        del sizes[sizes.index(failed) :]
        _log.warning("The GPU's memory ran out; batches now hold at most %d slices.", sizes[-1])

    def _run(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        if batch.shape not in self._bound:
            self._bound[batch.shape] = self._bind(batch.shape)
        binding, options, source, target = self._bound[batch.shape]
        source.update_inplace(batch)
        self._session.run_with_iobinding(binding, options)
        return np.array(target.numpy())  # a copy: on a CPU it would be the buffer itself

    def _bind(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        from onnxruntime import OrtValue, RunOptions

        source, target = (
            OrtValue.ortvalue_from_shape_and_type(size, np.float32, self._device, 0)
            for size in (shape, (shape[0], *shape[2:]))
        )
        binding = self._session.io_binding()
        binding.bind_ortvalue_input("slices", source)
        binding.bind_ortvalue_output("probability", target)
        options = RunOptions()
        # Names this shape's CUDA graph, in a session that records them.
        options.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids)))
        return binding, options, source, target
