"""The voxels of a DICOM series: one volume, or several over time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neurorad.core.errors import InputError, LimitError
from neurorad.core.limits import MAX_VOXELS
from neurorad.core.progress import checkpoint
from neurorad.core.protocol import Contrast
from neurorad.core.timeseries import TimeSeries, check_run_size
from neurorad.core.volume import Volume
from neurorad.formats.dicom.headers import Frame
from neurorad.formats.dicom.pixels import StoredPixels, decode
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.dicom.study import Series
from neurorad.formats.dicom.timing import slice_times_s

_OVER_TIME = (Contrast.BOLD, Contrast.DIFFUSION, Contrast.GRADIENT_ECHO, Contrast.UNKNOWN)


def read_volume(series: Series) -> Volume:
    """Return a 3-D series, with slices in order along their normal. A slice that came twice counts once.

    Values keep their stored type, or are float64 if any slice has a rescale.
    """
    stack = Stack.of(series)
    if len(series.frames) * prod(stack.geometry.shape[1:]) > MAX_VOXELS:
        raise LimitError(f"The series repeats its slices and holds more than {MAX_VOXELS:,} voxels in all.")
    slots = {frame: slot for slot, repeats in enumerate(stack.slices) for frame in repeats}
    voxels = np.empty(stack.geometry.shape, _dtype(series.frames, np.float64))
    filled = set()
    for frame, values in frame_values(series.frames):
        if (slot := slots[frame]) in filled and not np.array_equal(voxels[slot], values):
            raise InputError(
                f"The series has {len(slots)} images at {len(voxels)} positions, and those at one "
                "position differ, as in a time series, several echoes or a repeat; give one volume."
            )
        voxels[slot] = values
        filled.add(slot)
    return Volume(voxels, stack.geometry)


def read_series(series: Series) -> Volume | TimeSeries:
    """Return a time series, as float32 if it has a rescale, or else what `read_volume` does."""
    stack = Stack.of(series)
    # The same instance, sent twice, is not another point in time.
    slices = [
        list({(frame.instance_uid, frame.moment): frame for frame in repeats}.values())
        for repeats in stack.slices
    ]
    counts = {len(repeats) for repeats in slices}
    moments = min(len({frame.moment for frame in repeats}) for repeats in slices)
    if moments == 1 or series.protocol.contrast not in _OVER_TIME:
        return read_volume(series)
    if np.ptp([frame.echo_ms for frame in series.frames]) > 0.5:
        raise InputError("The series holds several echoes; give the images of one echo.")
    if len(counts) > 1:
        raise InputError(
            f"The time series has {max(counts)} images at some positions and {min(counts)} at others, so "
            "some are missing; send the whole series."
        )
    _require_even_time(slices)
    check_run_size(max(counts), stack.geometry)

    places = {
        frame: (time, slot) for slot, repeats in enumerate(slices) for time, frame in enumerate(repeats)
    }
    voxels = np.empty((max(counts), *stack.geometry.shape), _dtype(series.frames, np.float32))
    for frame, values in frame_values(list(places)):
        voxels[places[frame]] = values
    repetition_s = series.protocol.repetition_ms / 1000 or None
    # Siemens writes wrong times into the first volume of some multiband runs, so the last one is asked.
    times_s = slice_times_s([repeats[-1] for repeats in slices], repetition_s) if repetition_s else None
    return TimeSeries(voxels, stack.geometry, repetition_s, times_s)


def frame_values(frames: Sequence[Frame]) -> Iterator[tuple[Frame, NDArray[Any]]]:
    """Yield each frame with its rescaled pixels, decoding each file once."""
    by_file: dict[StoredPixels, list[Frame]] = defaultdict(list)
    for frame in frames:
        by_file[frame.pixels].append(frame)
    for file, own in by_file.items():
        checkpoint()
        stored = decode(file)
        for frame in own:
            values = frame.of(stored)
            yield frame, values * frame.slope + frame.intercept if _rescaled(frame) else values


def _require_even_time(slices: list[list[Frame]]) -> None:
    """Refuse volumes that no counter puts in order, and a run that has lost a whole volume."""
    for repeats in slices:
        steps = np.diff([frame.moment for frame in repeats], axis=0)
        if not steps.any(axis=1).all():
            raise InputError("The time series has no numbers that order its volumes; export it again.")
        counter = steps[:, steps.any(axis=0).argmax()]
        if counter.min() > 0 and counter.max() >= 2 * counter.min():
            raise InputError(
                f"The time series skips a volume after volume {counter.argmax() + 1}; send the whole series."
            )


def _rescaled(frame: Frame) -> bool:
    return (frame.slope, frame.intercept) != (1, 0)


def _dtype(frames: Sequence[Frame], rescaled: DTypeLike) -> DTypeLike:
    if any(map(_rescaled, frames)):
        return rescaled
    return np.result_type(*{frame.pixels.encoding.dtype for frame in frames})
