"""What a caller sends to the network pipeline, and what its preprocessing hands to the later stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from neurorad.core.study import ImageSource
from neurorad.core.volume import Volume


class MapKind(StrEnum):
    T1WI = "T1WI"
    ALFF = "ALFF"
    REHO = "ReHo"


class MapOrigin(StrEnum):
    """Who made a map. Each origin shifts the features, so a classifier serves only those it has met."""

    RAW = "raw"  # ours, from scans as they left the scanner
    MNI = "mni"  # ours, from scans that another program had warped to MNI space
    MNI_NO_CONFOUNDS = "mni-no-confounds"  # the same, with motion neither checked nor regressed out
    SUPPLIED = "supplied"  # a finished map


@dataclass(frozen=True, eq=False)
class NetworkStudy:
    """The images of one request, not yet read. Any that are absent are left out of the features."""

    t1: "ImageSource | None" = None
    bold: "ImageSource | None" = None
    bold_json: str | PathLike[str] | None = None  # a BIDS sidecar
    confounds: str | PathLike[str] | None = None  # fMRIPrep's table; it says that the scans are in MNI space
    alff: "ImageSource | None" = None
    reho: "ImageSource | None" = None


@dataclass(frozen=True, eq=False)
class Motion:
    """How the head moved, for each volume that was kept."""

    parameters: NDArray[np.float64]  # (volume, 6): three shifts in mm, then three turns in radians
    power_mm: NDArray[np.float64]  # framewise displacement
    jenkinson_mm: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Maps:
    """One person's checked maps, all on the 3 mm MNI grid (61 x 73 x 61). It holds no identifier."""

    images: Mapping[MapKind, Volume]  # float32, 1 on average in the brain, NaN outside the person's coverage
    origins: Mapping[MapKind, MapOrigin]
    motion: Motion | None = None  # None if it could not be checked
    mean_bold: Volume | None = None  # for judging the registration by eye
    concerns: tuple[str, ...] = ()  # failed quality checks; each withholds the risk
    notes: tuple[str, ...] = ()  # how the input was read and which steps were skipped; these withhold nothing
