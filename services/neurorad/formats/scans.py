"""Reading a T1 and a BOLD run, and refusing what their headers show to be something else."""

from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from neurorad.core.errors import InputError, LimitError
from neurorad.core.geometry import Geometry
from neurorad.core.limits import MAX_FIELD_OF_VIEW_MM
from neurorad.core.protocol import Contrast, Protocol
from neurorad.core.study import ImageSource
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Volume
from neurorad.formats.bids import Sidecar, read_sidecar, sidecar_of
from neurorad.formats.images import Purpose, load

_MIN_FIELD_MM = (30.0, 100.0, 100.0)  # from the shortest side to the longest


@dataclass(frozen=True, eq=False)
class Bold:
    run: TimeSeries
    sidecar: Sidecar
    notes: tuple[str, ...]


def read_t1(source: ImageSource) -> tuple[Volume, tuple[str, ...]]:
    """Return the T1, and notes on how it was read."""
    reading = load(source, Purpose(Contrast.T1))
    t1 = reading.volume()
    _check_protocol(reading.protocol, Contrast.T1)
    if t1.nominal:
        raise InputError(
            "The T1 has no voxel size or orientation, as pictures have none; give NIfTI or DICOM."
        )
    check_field("T1", t1.geometry)
    notes = reading.notes
    if reading.protocol and reading.protocol.after_contrast:
        notes += ("The T1 was taken after contrast, which changes its features.",)
    return t1, notes


def read_bold(source: ImageSource, sidecar_path: str | PathLike[str] | None = None) -> Bold:
    """Return the run with its TR. A sidecar, given or found beside the file, outranks the header."""
    sidecar = (sidecar_of(source) or Sidecar()) if sidecar_path is None else read_sidecar(sidecar_path)
    reading = load(source, Purpose(Contrast.BOLD, over_time=True))
    _check_protocol(reading.protocol, Contrast.BOLD)
    if not isinstance(reading.image, TimeSeries):
        raise InputError("The BOLD run is a single volume; give the whole 4-D run.")
    run, notes = reading.image, reading.notes
    if reading.protocol and reading.protocol.realigned:
        notes += ("The scanner has corrected this run for motion, so the head moved more than is reported.",)
    stated_s, header_s = sidecar.repetition_time_s, run.repetition_time_s
    if stated_s is not None:
        run = replace(run, repetition_time_s=stated_s)
    if stated_s and header_s and abs(stated_s - header_s) > 1e-3 * stated_s:
        notes += (f"The sidecar's TR of {stated_s:g} s was used; the image's header says {header_s:g} s.",)
    elif header_s and not stated_s and reading.protocol is None:
        notes += (f"The TR of {header_s:g} s is from the image's header, as no sidecar states one.",)
    return Bold(run, sidecar, notes)


def _check_protocol(protocol: Protocol | None, wanted: Contrast) -> None:
    if protocol is None:
        return
    if protocol.contrast not in (wanted, Contrast.GRADIENT_ECHO, Contrast.UNKNOWN):
        raise InputError(
            f"The series is {protocol.contrast} ({protocol.evidence}), not {wanted}; send a {wanted} one."
        )
    if protocol.body_part:
        raise InputError(f"The series' body part is {protocol.body_part}, not the head; send a brain scan.")


def check_field(name: str, geometry: Geometry) -> None:
    """Refuse a field of view that cannot be that of a brain scan."""
    field_mm = np.multiply(geometry.shape, geometry.spacing_mm)
    size = (
        f"The {name}'s header gives a field of view of {' x '.join(f'{mm:.4g}' for mm in field_mm[::-1])} mm"
    )
    if field_mm.max() > MAX_FIELD_OF_VIEW_MM:
        raise LimitError(f"{size}, past the limit of {MAX_FIELD_OF_VIEW_MM:g} mm; check its voxel size.")
    if (np.sort(field_mm) < _MIN_FIELD_MM).any() or min(geometry.shape) < 8:
        raise InputError(
            f"{size}, too little for a brain; check its voxel size and that no slices are missing."
        )
