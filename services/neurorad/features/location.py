"""Where the lesion lies, and how it spreads over the slices."""

import numpy as np

from neurorad.core.geometry import Triple
from neurorad.features.grid import Patch
from neurorad.features.names import LOCATION_NAMES

NO_LOCATION: dict[str, float | None] = dict.fromkeys(LOCATION_NAMES) | {
    "location_n_slices": 0.0,
    "location_slice_fraction": 0.0,
    "location_area_total": 0.0,
}


def location_features(patch: Patch, centre_mm: Triple) -> dict[str, float | None]:
    """Return the 11 location features of a patch that holds lesion.

    Slice z counts from 0 at the foot of a grid of Z. The mean and deviation are of z / (Z - 1), so None
    for a grid of one slice. Centroids are the mean of the slices' own, in mm from `centre_mm`, with DICOM's
    signs: x towards the patient's left and y towards the back.
    """
    _, rows, columns = patch.axes
    occupied = np.flatnonzero(patch.mask.any(axis=(1, 2)))
    by_row, by_column = (np.count_nonzero(patch.mask[occupied], axis) for axis in (2, 1))
    pixels = by_row.sum(axis=1)
    areas_mm2 = pixels * (rows.step_mm * columns.step_mm)
    z = patch.first_slice + occupied
    features = {
        "n_slices": len(z),
        "slice_fraction": len(z) / patch.grid_slices,
        "z_min": z[0],
        "z_max": z[-1],
        "centroid_x": np.mean((by_column * columns.positions_mm).sum(axis=1) / pixels) - centre_mm[2],
        "centroid_y": np.mean((by_row * rows.positions_mm).sum(axis=1) / pixels) - centre_mm[1],
        "area_total": areas_mm2.sum(),
        "area_mean": areas_mm2.mean(),
        "area_max": areas_mm2.max(),
    }
    if top := patch.grid_slices - 1:
        features |= {"z_mean": z.mean() / top, "z_std": z.std() / top}
    return NO_LOCATION | {f"location_{name}": float(value) for name, value in features.items()}
