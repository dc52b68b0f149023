"""Expected values come from interpolating the whole image with SciPy, on the grid that IBSI describes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from neurorad.features.aggregation import describe
from neurorad.features.region import Region
from neurorad.features.resampling import resampled
from neurorad.features.settings import Settings
from tests.features.cases import features_of, seeds

OLD_MM = (3.0, 1.0, 0.8)


@given(seeds, st.sampled_from([(1.7, 1.7, 1.7), (3, 0.7, 0.6), (2, 2.3, 0.8)]), st.sampled_from([1, 3]))
def test_resampling_round_the_region_gives_the_features_of_resampling_everything(seed, new_mm, order):
    rng = np.random.default_rng(seed)
    image, mask = rng.normal(size=(5, 20, 70)), np.zeros((5, 20, 70), bool)
    z, y, x = rng.integers(0, [4, 16, 66])
    mask[z : z + 2, y : y + 5, x : x + 5] = True

    axes = []
    for size, old, new in zip(image.shape, OLD_MM, new_mm, strict=True):
        count = np.ceil(round(size * old / new, 9))
        axes.append((size - 1) / 2 + (np.arange(count) - (count - 1) / 2) * new / old)
    points = np.meshgrid(*axes, indexing="ij")
    whole = ndimage.map_coordinates(image, points, order=order, mode="nearest")
    inside = ndimage.map_coordinates(mask.astype(float), points, order=1, mode="nearest") >= 0.4999

    settings = Settings("3d", spacing_mm=new_mm, interpolation="cubic" if order == 3 else "linear")
    found = describe(*resampled(image, Region.of(mask), OLD_MM, settings), settings).features
    assert found == pytest.approx(features_of(whole, inside, "3d", new_mm), rel=1e-7, abs=1e-7)


@pytest.mark.parametrize(("aggregation", "slice_mm"), [("slices", 3), ("2d", 3), ("2.5d", 3), ("3d", 2)])
def test_one_spacing_leaves_the_slices_alone_unless_texture_crosses_them(aggregation, slice_mm):
    mask = np.ones((4, 4, 4), bool)
    settings = Settings(aggregation, spacing_mm=2)
    assert resampled(mask * 1.0, Region.of(mask), OLD_MM, settings)[2] == (slice_mm, 2, 2)
