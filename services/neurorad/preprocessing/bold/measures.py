"""From a run on the MNI grid to mALFF and mReHo."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core import mni
from neurorad.core.manifest import BoldSettings
from neurorad.core.maps import MapKind, Motion
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Volume
from neurorad.preprocessing.bold import homogeneity, nuisance, spectrum
from neurorad.preprocessing.registration.sampling import FWHM_PER_SIGMA, Floats
from neurorad.preprocessing.registration.space import over_its_mean

_MIN_TISSUE_VOXELS = 10


def measure(
    series: Floats,
    mask: NDArray[np.bool_],
    repetition_time_s: float,
    motion: Motion | None,
    settings: BoldSettings,
) -> tuple[dict[MapKind, Volume], list[str]]:
    """Return both maps of a (time, voxel) series of the mask's voxels, and notes. The series is used up.

    Smoothing and regression commute, so one regression serves both maps.
    """
    checkpoint("Removing nuisance signals")
    signals, notes = [series.mean(axis=1, dtype=np.float64)] if settings.global_signal else [], []
    for name, tissue in nuisance.tissue_masks().items():
        if tissue[mask].sum() >= _MIN_TISSUE_VOXELS:
            signals.append(series[:, tissue[mask]].mean(axis=1, dtype=np.float64))
        else:
            notes.append(f"The run does not cover the {name}, so that signal was not removed.")
    nuisance.regress(series, nuisance.design(len(series), motion.parameters if motion else None, signals))

    checkpoint("Measuring ALFF and ReHo")
    smooth, smoothed = _smoother(mask, settings.smoothing_fwhm_mm), np.empty_like(series)
    for time, values in enumerate(series):
        checkpoint()
        smoothed[time] = smooth(values)
    alff = spectrum.alff(smoothed, repetition_time_s, settings.band_hz, settings.fractional)
    del smoothed

    spectrum.band_pass(series, repetition_time_s, settings.band_hz)
    inner = mask & homogeneity.off_the_faces(mask.shape)
    reho = _smoother(inner, settings.smoothing_fwhm_mm)(homogeneity.reho(series, mask)[inner[mask]])
    maps: dict[MapKind, tuple[NDArray[np.floating], NDArray[np.bool_]]]
    maps = {MapKind.ALFF: (alff, mask), MapKind.REHO: (reho, inner)}
    return {
        kind: over_its_mean(_placed(values, where), where) for kind, (values, where) in maps.items()
    }, notes


def _smoother(mask: NDArray[np.bool_], fwhm_mm: float) -> Callable[[NDArray[np.floating]], Floats]:
    """Return a Gaussian over the mask's voxels alone, so that the edge of the coverage is not dimmed."""
    sigmas = fwhm_mm / FWHM_PER_SIGMA / np.array(mni.GRID.spacing_mm)
    share = ndimage.gaussian_filter(mask.astype(np.float32), sigmas, mode="constant")[mask]
    return lambda values: (
        ndimage.gaussian_filter(_placed(values, mask), sigmas, mode="constant")[mask] / share
    )


def _placed(values: NDArray[np.floating], mask: NDArray[np.bool_]) -> Floats:
    voxels = np.zeros(mask.shape, np.float32)
    voxels[mask] = values
    return voxels
