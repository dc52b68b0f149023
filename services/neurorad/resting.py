"""ALFF and ReHo of any run and mask, without a model and with no preprocessing.

Modules that need numba or SciPy are imported where they are used.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.study import ImageSource
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Mask, Volume
from neurorad.formats.images import read
from neurorad.formats.scans import read_bold


def alff(
    bold: ImageSource,
    mask: ImageSource,
    *,
    repetition_time_s: float | None = None,
    band_hz: tuple[float, float] = (0.01, 0.1),
    fractional: bool = False,
) -> Volume:
    """Return DPABI's ALFF, or with `fractional` its fALFF, on the run's grid and with 0 outside the mask.

    It is not divided by its mean. The TR is that of the run's sidecar or header, unless it is given.
    """
    from neurorad.preprocessing.bold import spectrum

    run, inside, series = _masked(bold, mask)
    if repetition_time_s is not None:
        run = replace(run, repetition_time_s=repetition_time_s)
    return _volume(spectrum.alff(series, run.require_repetition_time_s(), band_hz, fractional), inside, run)


def reho(bold: ImageSource, mask: ImageSource, *, neighbours: int = 27) -> Volume:
    """Return DPABI's ReHo over 7, 19 or 27 voxels, on the run's grid and with 0 outside the mask.

    It is not divided by its mean, and the run is not filtered first.
    """
    from neurorad.preprocessing.bold import homogeneity

    run, inside, series = _masked(bold, mask)
    return _volume(homogeneity.reho(series, inside, neighbours), inside, run)


def _masked(bold: ImageSource, mask: ImageSource) -> tuple[TimeSeries, NDArray[np.bool_], NDArray[Any]]:
    labels, run = read(mask), read_bold(bold).run
    inside = Mask.drawn(labels, run.geometry).voxels
    if not inside.any():
        raise InputError("The mask is empty; give one that is not 0 in the brain.")
    series = run.voxels.reshape(len(run.voxels), -1).take(np.flatnonzero(inside), axis=1)
    if not np.isfinite([series.min(), series.max()]).all():
        raise InputError(
            "The BOLD run holds NaN or infinite values in the mask; leave those voxels out of it."
        )
    return run, inside, series


def _volume(values: NDArray[np.float64], inside: NDArray[np.bool_], run: TimeSeries) -> Volume:
    voxels = np.zeros(inside.shape)
    voxels[inside] = values
    return Volume(voxels, run.geometry)
