"""Expected values are IBSI's consensus for its digital phantom (Zwanenburg et al., 2020)."""

import csv

import nibabel as nib
import numpy as np
import pytest

from neurorad import extract_features
from neurorad.features import names

# The phantom is not to be binned. Each of its slices spans 1 to 6, so six bins leave the values as they are.
BINS = 6


@pytest.fixture(scope="module")
def phantom(data):
    return [nib.load(data / "ibsi-digital" / name) for name in ("image.nii.gz", "mask.nii.gz")]


def misses(data, measured, features, aggregations):
    with (data / "ibsi-digital" / "reference_values.csv").open(encoding="utf-8") as file:
        rows = {row["ibsi_id"]: row for row in csv.DictReader(file) if row["aggregation"] in aggregations}
    found = {}
    for feature in features:
        row = rows[feature.ibsi_id]
        allowed = float(row["tolerance"]) + float(row["rounding_halfwidth"]) + 1e-12
        if abs(measured[feature.name] - float(row["value"])) > allowed:
            found[feature.name] = (measured[feature.name], row["value"])
    return found


def test_all_45_texture_values_match_the_slice_averaged_reference(data, phantom):
    texture = (*names.GLCM, *names.GLRLM, *names.GLSZM, *names.NGTDM)
    assert len(texture) == 45
    assert misses(data, extract_features(*phantom, bins=BINS), texture, ("2D, averaged", "2D")) == {}


def test_all_20_first_order_values_match_with_the_phantom_laid_out_in_one_slice(data, phantom):
    # IBSI pools the whole volume for these.
    flat = [nib.Nifti1Image(image.get_fdata().reshape(5, 16, 1), np.eye(4)) for image in phantom]
    assert len(names.FIRST_ORDER) == 20
    assert misses(data, extract_features(*flat, bins=BINS), names.FIRST_ORDER, ("",)) == {}
