"""The network pipeline's features: seven statistics of each map in each region."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.maps import MapKind, Maps
from neurorad.core.regions import RegionalMeasurements, Regions

STATISTICS = ("mean", "std", "median", "iqr", "p10", "p90", "count")


def feature_names(kinds: Iterable[MapKind], regions: Iterable[str]) -> list[str]:
    """Return the names in the order of a result, such as ReHo_Frontal_Sup_Medial_R_p10."""
    listed = list(regions)
    return [f"{kind}_{region}_{statistic}" for kind in kinds for region in listed for statistic in STATISTICS]


def map_of(name: str) -> MapKind | None:
    """Return the map that a regional feature is measured on; None for any other name."""
    kind, statistic = name.partition("_")[0], name.rpartition("_")[2]
    return next((one for one in MapKind if one == kind and statistic in STATISTICS), None)


def measure_regions(maps: Maps, regions: Regions, min_coverage: float) -> RegionalMeasurements:
    """Return the features of the maps that there are, from the voxels that each covers.

    `std` divides by n, percentiles are linear, and `count` is the region's size on the grid, covered or not.
    All seven are None for a region whose covered share is under `min_coverage`.
    """
    labels, grid = regions.labels.voxels.ravel(), regions.labels.geometry
    inside = np.flatnonzero(labels)
    inside = inside[np.argsort(labels[inside], kind="stable")]
    members = np.split(inside, np.searchsorted(labels[inside], np.arange(2, len(regions.names) + 1)))

    features: dict[str, float | None] = {}
    coverage: dict[MapKind, dict[str, float]] = {}
    for kind in (kind for kind in MapKind if kind in maps.images):
        image = maps.images[kind]
        if image.geometry.shape != grid.shape or image.geometry.distance_mm(grid) > 0.01:
            raise InputError(f"The {kind} map and the regions lie on different grids.")
        voxels, coverage[kind] = image.voxels.ravel(), {}
        for region, indices in zip(regions.names, members, strict=True):
            values = voxels[indices].astype(np.float64)
            values = values[np.isfinite(values)]
            coverage[kind][region] = share = len(values) / max(len(indices), 1)
            names = feature_names([kind], [region])
            features |= dict.fromkeys(names)
            if share >= min_coverage:
                features.update(zip(names, (*_describe(values), float(len(indices))), strict=True))
    return RegionalMeasurements(features, coverage)


def _describe(values: NDArray[np.float64]) -> tuple[float, ...]:
    p10, p25, median, p75, p90 = np.percentile(values, (10, 25, 50, 75, 90)).tolist()
    return float(values.mean()), float(values.std()), median, p75 - p25, p10, p90
