"""Lesion masks from a UNet++."""

from dataclasses import replace
from functools import lru_cache
from threading import Lock

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.bundle import Bundle
from neurorad.core.geometry import TOUCHING
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.onnx import CPU, CUDA, Runtime, open_session
from neurorad.core.progress import checkpoint
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask, MaskOrigin
from neurorad.segmentation.batcher import Network
from neurorad.segmentation.gpu import SLICES_A_CALL, GpuNetwork
from neurorad.segmentation.view import View, channel_offsets

SEGMENTER_FILE = "segmenter.onnx"
HALF_PRECISION_FILE = "segmenter.fp16.onnx"
_MIN_TISSUE = 0.3  # a slice with nothing brighter is air
_loading = Lock()


def segment(bundle: Bundle, scan: Scan, runtime: Runtime) -> Mask:
    """Return the lesions that the bundle's network finds, on the scan's grid."""
    settings = bundle.manifest.segmenter
    network, provider = _network(bundle, runtime)
    # On a CPU one slice at a time stays in the cache, which is faster than any batch.
    probability = lesion_probability(network, scan, settings, SLICES_A_CALL if provider == CUDA else 1)
    return Mask(lesions(probability, settings), scan.image.geometry, MaskOrigin.PREDICTED)


def warm_up(bundle: Bundle, runtime: Runtime) -> str:
    """Load the bundle's network, run it once, and return the ONNX Runtime provider in use."""
    settings = bundle.manifest.segmenter
    network, provider = _network(bundle, runtime)
    network(np.zeros((1, settings.channels, settings.size_multiple, settings.size_multiple), np.float32))
    return provider


def lesion_probability(
    network: Network, scan: Scan, settings: SegmenterSettings, batch: int = 1
) -> NDArray[np.float32]:
    """Return each voxel's probability of lesion, on the scan's grid."""
    view = View.of(scan, settings)
    image = view.image(scan)
    offsets = channel_offsets(view.axes[0].step_mm, settings)
    wanted = np.flatnonzero(image.max(axis=(1, 2)) > _MIN_TISSUE)
    probability = np.zeros_like(image)
    for start in range(0, len(wanted), batch):
        checkpoint()
        slices = wanted[start : start + batch]
        probability[slices] = network(image.take(slices[:, None] + offsets, axis=0, mode="clip"))
    return view.to_native(probability)


def lesions(probability: NDArray[np.float32], settings: SegmenterSettings) -> NDArray[np.bool_]:
    """Return the connected regions over the threshold that somewhere reach the seed threshold."""
    voxels = probability >= settings.threshold
    for box in ndimage.find_objects(voxels.view(np.uint8)):
        labels, count = ndimage.label(voxels[box], TOUCHING)
        seeded = np.zeros(count + 1, np.bool_)
        seeded[labels[probability[box] >= settings.seed_threshold]] = True
        voxels[box] &= seeded[labels]
    return voxels


def _network(bundle: Bundle, runtime: Runtime) -> tuple[Network, str]:
    with _loading:
        return _load(bundle, runtime)


@lru_cache(maxsize=4)
def _load(bundle: Bundle, runtime: Runtime) -> tuple[Network, str]:
    if runtime.tries_gpu:
        on_gpu = open_session(bundle.read(HALF_PRECISION_FILE), runtime)
        if on_gpu.get_providers()[0] == CUDA:
            return GpuNetwork(on_gpu, bundle.manifest.segmenter), CUDA
    session = open_session(bundle.read(SEGMENTER_FILE), replace(runtime, device="cpu"))
    return lambda slices: session.run(None, {"slices": slices})[0], CPU
