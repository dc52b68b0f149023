"""When each slice of a volume was acquired. Each maker records it somewhere else, and Philips nowhere."""

import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from pydicom.valuerep import DT, TM

from neurorad.formats.dicom.headers import Frame
from neurorad.formats.dicom.parse import Groups, frame_groups, hint, parse
from neurorad.formats.dicom.quiet import quiet_pydicom
from neurorad.formats.dicom.siemens import read_mosaic

_GE_TIMER, _GE_PROTOCOL = 0x0021105E, 0x0025101B


def slice_times_s(frames: Sequence[Frame], repetition_s: float) -> tuple[float, ...] | None:
    """Return seconds from the earliest of one volume's frames, or None if no source is believable."""
    with quiet_pydicom():
        by_file = {}
        for file in {frame.pixels for frame in frames}:
            with file.opener() as stream:
                by_file[file] = list(frame_groups(parse(stream).header))
        groups = [by_file[frame.pixels][frame.index] for frame in frames]
        sources: tuple[Callable[[], Sequence[float]], ...] = (
            lambda: _from_mosaic(frames, groups[0]),
            lambda: [_clock_s(one) for one in groups],
            lambda: [hint(one.header, "TriggerTime") / 1000 for one in groups],
            lambda: [float(one.header[_GE_TIMER].value) for one in groups],
            lambda: _from_ge_protocol(frames, groups[0], repetition_s),
        )
        for source in sources:
            with suppress(AttributeError, LookupError, TypeError, ValueError, zlib.error):  # not recorded
                times_s = np.array(source())
                # Slices fill most of a repetition. Clocks that count whole seconds say too little.
                fine = np.abs(times_s - np.rint(times_s)).max() > 1e-3
                if len(times_s) == len(frames) and fine and 0 < np.ptp(times_s) < repetition_s:
                    return tuple(np.round(times_s - times_s.min(), 5).tolist())
    return None


def _from_mosaic(frames: Sequence[Frame], groups: Groups) -> list[float]:
    times_ms = read_mosaic(groups.header).times_ms
    tiles = sorted(frame.corner for frame in frames)
    return [times_ms[tiles.index(frame.corner)] / 1000 for frame in frames]


def _clock_s(groups: Groups) -> float:
    if stamp := groups.find("FrameContentSequence").get("FrameAcquisitionDateTime"):
        return DT(stamp).timestamp()
    time = TM(groups.header.AcquisitionTime)
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6


def _from_ge_protocol(frames: Sequence[Frame], groups: Groups, repetition_s: float) -> list[float]:
    """Spread the slices evenly in GE's stated order, which holds without multiband or a pause."""
    text = zlib.decompressobj(wbits=31).decompress(groups.header[_GE_PROTOCOL].value[4:], 2**20)
    settings = dict(re.findall(rb'(\w+) "(.*)"', text))
    if float(settings.get(b"MBACCEL", 1)) > 1 or float(settings[b"DELACQNOAV"]) != 0:
        return []
    acquired = sorted(frames, key=lambda frame: frame.moment)
    order = {b"0": acquired, b"1": acquired[::2] + acquired[1::2]}[settings[b"SLICEORDER"]]
    return [order.index(frame) * repetition_s / len(frames) for frame in frames]
