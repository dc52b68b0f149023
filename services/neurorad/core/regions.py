"""An atlas's regions on the maps' grid, and what is measured in them."""

from collections.abc import Mapping
from dataclasses import dataclass

from neurorad.core.maps import MapKind, MapOrigin
from neurorad.core.volume import Volume

Coverage = Mapping[MapKind, Mapping[str, float]]  # the share of each region that a map holds, from 0 to 1
ORIGINS = {  # as they follow "maps" in a sentence
    MapOrigin.RAW: "made here from raw scans",
    MapOrigin.MNI: "made from scans already in MNI space",
    MapOrigin.MNI_NO_CONFOUNDS: "made from a run in MNI space without its `confounds`",
    MapOrigin.SUPPLIED: "made by another program",
}


@dataclass(frozen=True, eq=False)
class Regions:
    labels: Volume  # uint16: 1 for the first of `names`, and so on; 0 elsewhere
    names: tuple[str, ...]


@dataclass(frozen=True)
class RegionalMeasurements:
    """The features stage's answer. Coverage is no feature, because it predicts the scanner."""

    features: Mapping[str, float | None]
    coverage: Coverage
