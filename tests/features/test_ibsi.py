"""Expected values are IBSI's consensus for its digital and CT phantoms (Zwanenburg et al., 2020)."""

import csv

import pytest

from neurorad import extract_features, read
from neurorad.features import names

# How IBSI's tables name the matrices of each aggregation: those with directions, and those without.
METHODS = {
    "2d": ("2D, averaged", "2D"),
    "2.5d": ("2.5D, direction-merged", "2.5D"),
    "3d": ("3D, averaged", "3D"),
}
RESAMPLED = {"spacing_mm": 2, "round_intensities": True}
CT = {
    "A": {"intensity_range": (-500, 400), "bin_width": 25},
    "B": RESAMPLED | {"intensity_range": (-500, 400), "bins": 32},
    "C": RESAMPLED | {"intensity_range": (-1000, 400), "bin_width": 25},
    "D": RESAMPLED | {"outlier_sigma": 3, "bins": 32},
    "E": RESAMPLED
    | {"interpolation": "cubic", "intensity_range": (-1000, 400), "outlier_sigma": 3, "bins": 32},
}
WITH_ID = [feature for feature in (*names.FIRST_ORDER, *names.SHAPE_3D, *names.TEXTURE) if feature.ibsi_id]

pytestmark = pytest.mark.filterwarnings("ignore:.*only . grey levels")


def misses(table, aggregation, features=WITH_ID, **settings):
    image, mask = (read(table.parent / name) for name in ("image.nii.gz", "mask.nii.gz"))
    measured = extract_features(image, mask, aggregation, **settings)
    methods = ("", *METHODS["2d" if aggregation == "slices" else aggregation])
    with table.open(encoding="utf-8") as file:
        rows = {row["ibsi_id"]: row for row in csv.DictReader(file) if row["aggregation"] in methods}
    found = {}
    for feature in features:
        row = rows[feature.ibsi_id]
        allowed = float(row["tolerance"]) + float(row["rounding_halfwidth"]) + 1e-12
        if not abs(measured[feature.name] - float(row["value"])) <= allowed:
            found[feature.name] = (measured[feature.name], row["value"], allowed)
    return found


def test_80_features_have_a_reference_value():
    assert len(WITH_ID) == 80


@pytest.mark.parametrize("aggregation", METHODS)
def test_the_digital_phantom_matches(data, aggregation):
    # The phantom is not to be binned, and its values are whole numbers from 1.
    assert misses(data / "ibsi-digital/reference_values.csv", aggregation, bin_width=1) == {}


def test_the_digital_phantoms_texture_matches_slice_by_slice(data):
    # Each of its slices spans 1 to 6, so six bins leave the values as they are.
    assert misses(data / "ibsi-digital/reference_values.csv", "slices", names.TEXTURE, bins=6) == {}


@pytest.mark.parametrize("case", ["A 2d", "A 2.5d", "B 2d", "B 2.5d", "C 3d", "D 3d", "E 3d"])
def test_the_ct_phantom_matches(data, case):
    name, aggregation = case.split()
    assert misses(data / f"ibsi-ct/reference_values_config_{name}.csv", aggregation, **CT[name]) == {}
