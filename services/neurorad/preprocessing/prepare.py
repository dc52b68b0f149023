"""From the caller's files to the scan that every later stage works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import isclose

import numpy as np

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.core.protocol import Protocol
from neurorad.core.resample import axes_of
from neurorad.core.scan import Scan
from neurorad.core.study import Study
from neurorad.core.volume import Mask, Volume
from neurorad.formats.images import Purpose, load
from neurorad.formats.masks import read_labels
from neurorad.preprocessing.appearance import Slices
from neurorad.preprocessing.checks import check_protocol, check_size, image_concerns
from neurorad.preprocessing.head import Outline
from neurorad.preprocessing.levels import grey_levels

_NOMINAL = (
    "Pictures hold no spacing or slice order, so there are no millilitres and no risk, and the features "
    "assume a 240 mm field of view; give both."
)


def preprocess(bundle: Bundle, study: Study) -> Scan:
    """Read and prepare a study. Every bundle of this format version asks for the same preparation."""
    return read_scan(study)


def read_scan(study: Study) -> Scan:
    with _about("FLAIR"):
        reading = load(study.flair, Purpose())
        flair = reading.volume(study.layout)
    labels = None
    if study.mask is not None:
        with _about("mask"):
            labels = read_labels(study.mask, flair, study.layout, reading.frame_of_reference)
    scan = prepare(flair, labels, reading.protocol)
    notes = list(reading.notes)
    if study.layout.spacing_mm and flair is reading.image:
        notes.append("The scan has a spacing of its own, which was used in place of the one given.")
    return replace(scan, notes=(*notes, *scan.notes))


def prepare(flair: Volume, labels: Volume | None = None, protocol: Protocol | None = None) -> Scan:
    """Return `flair` in axial order with air at 0 and typical brain at 1, and `labels` as its mask."""
    if protocol:
        check_protocol(protocol)
    flair.require_finite("FLAIR")
    axial = flair.axial()
    axes = axes_of(axial.geometry)
    check_size(axes)
    mask = None if labels is None else Mask.drawn(labels, axial.geometry)

    voxels = grey_levels(axial.voxels)
    outline = Outline.find(voxels, axes)
    voxels -= outline.air
    voxels /= outline.brain - outline.air
    concerns = image_concerns(Slices(voxels, axes, outline), mask, bool(protocol and protocol.timed))
    return Scan(
        image=Volume(voxels, axial.geometry, flair.nominal),
        head=outline.head,
        source=flair.geometry,
        mask=mask,
        concerns=(*[_NOMINAL] * flair.nominal, *concerns),
        notes=() if labels is None else tuple(_mask_notes(labels, flair)),
    )


def _mask_notes(labels: Volume, flair: Volume) -> Iterator[str]:
    if (count := len(np.unique(labels.voxels[labels.voxels != 0]))) > 1:
        yield f"The mask holds {count} labels, and all of them count as lesion."
    if not isclose(labels.geometry.voxel_ml, flair.geometry.voxel_ml, rel_tol=0.02):
        yield "The mask has another voxel size than the scan, and was resampled to the scan's."


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error
