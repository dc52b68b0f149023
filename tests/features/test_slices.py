"""Expected values come from NumPy, SciPy, scikit-image, PyWavelets and closed forms."""

from math import pi, sqrt

import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import ConvexHull, distance
from skimage import feature, measure

from neurorad.features.kernels import entries
from neurorad.features.names import RADIOMIC_NAMES
from tests.features.cases import features_of, random_case, seeds, undefined


def slice_features(image, mask, pixel_mm, bins, **settings):
    return features_of(image, mask, spacing_mm=(1, *pixel_mm), bins=bins, **settings)


def of_slice(image, mask=None, pixel_mm=(1, 1), bins=32, **settings):
    image = np.asarray(image)
    mask = np.ones(image.shape, bool) if mask is None else np.asarray(mask, bool)
    return slice_features(image[None], mask[None], pixel_mm, bins, **settings)


def assert_has(features, prefix, expected):
    assert {name: features[prefix + name] for name in expected} == pytest.approx(expected, rel=1e-7, abs=1e-7)


def grey_levels(values, bins=32):
    return np.minimum(np.floor(bins * (values - values.min()) / np.ptp(values) + 1e-4), bins - 1).astype(int)


def statistics_of(values):
    return {
        "mean": values.mean(),
        "variance": values.var(),
        "skewness": stats.skew(values),
        "kurtosis": stats.kurtosis(values),
        "median": np.median(values),
        "mad": np.abs(values - values.mean()).mean(),
        "energy": (values**2).sum(),
        "entropy": stats.entropy(np.bincount(grey_levels(values)), base=2),
    }


@given(seeds, st.sampled_from([1, 20, 0]))
def test_first_order_matches_numpy_and_scipy_with_many_ties_or_none(seed, step):
    image, mask = random_case(seed)
    image = image // step if step else image + np.random.default_rng(seed).normal(size=image.shape)
    values = image[mask]
    p10, p25, p75, p90 = np.percentile(values, [10, 25, 75, 90]).round(11)
    middle = values[(values >= p10 - 1e-10) & (values <= p90 + 1e-10)]
    expected = {"p10": p10, "p90": p90, "iqr": p75 - p25, "rmad": np.abs(middle - middle.mean()).mean()}
    assert_has(of_slice(image, mask), "firstorder_", statistics_of(values) | expected)


@given(seeds)
def test_co_occurrence_matches_scikit_image(seed):
    image, _ = random_case(seed)
    angles = np.arange(4) * pi / 4
    matrix = feature.graycomatrix(grey_levels(image), [1], angles, 32, symmetric=True, normed=True)
    properties = ("contrast", "dissimilarity", "homogeneity", "correlation", "ASM")
    expected = {name.lower(): feature.graycoprops(matrix, name).mean() for name in properties}
    assert_has(of_slice(image), "glcm_", expected)


@given(seeds, st.sampled_from([(1, 1), (0.45, 1.3)]))
def test_shape_matches_scikit_image_and_qhull(seed, pixel_mm):
    image, mask = random_case(seed)
    (region,) = measure.regionprops(mask.astype(int), spacing=pixel_mm)
    outlines = [points * pixel_mm for points in measure.find_contours(np.pad(mask, 1).astype(float), 0.5)]
    length = sum(np.linalg.norm(np.diff(points, axis=0), axis=1).sum() for points in outlines)
    area = abs(sum(y[:-1] @ x[1:] - x[:-1] @ y[1:] for y, x in map(np.transpose, outlines))) / 2
    hull = ConvexHull(np.concatenate(outlines))  # in a plane its `area` is a length, and `volume` an area
    expected = {
        "area": region.area,
        "perimeter": length,
        "compactness": 4 * pi * area / length**2,
        "eccentricity": region.eccentricity,
        "convexity": hull.area / length,
        "extent": region.extent,
        "solidity": area / hull.volume,
        "major_axis": region.axis_major_length,
        "minor_axis": region.axis_minor_length,
        "elongation": region.axis_minor_length / region.axis_major_length,
        "max_diameter": distance.pdist(hull.points).max(),
        "perimeter_area_ratio": length / area,
        "n_components": measure.label(mask, connectivity=2).max(),
    }
    assert_has(of_slice(image, mask, pixel_mm), "shape_", expected)


def test_a_square_is_outlined_by_an_octagon():
    length = 16 + 2 * sqrt(2)
    expected = {"perimeter": length, "perimeter_area_ratio": length / 24.5, "max_diameter": sqrt(41)}
    assert_has(of_slice(np.ones((5, 5))), "shape_", expected | {"solidity": 1, "major_axis": 4 * sqrt(2)})


@given(
    seeds,
    st.sampled_from([(14, 18), (13, 17), (2, 40), (31, 1)]),
    st.sampled_from([0, 6]),
    st.sampled_from(["coif1", "haar", "db3", "bior2.2", "sym8"]),
)
def test_wavelet_bands_match_pywavelets_on_the_whole_slice(seed, shape, border, wavelet):
    _, mask = random_case(seed, shape)
    mask = np.pad(mask, border)
    image = np.random.default_rng(seed).normal(size=mask.shape)
    even = np.pad(image, [(0, size % 2) for size in image.shape], "wrap")
    (bands,) = pywt.swtn(even, wavelet, level=1, axes=(1, 0))
    features = of_slice(image, mask, wavelet=wavelet)
    for key, name in {"aa": "ll", "ad": "lh", "da": "hl", "dd": "hh"}.items():
        values = bands[key][np.nonzero(mask)]
        if np.ptp(values) > 1e-9:  # the high pass across a single column holds only rounding
            assert_has(features, f"wavelet_{name}_", statistics_of(values))


@given(seeds, st.integers(0, 9), st.integers(0, 9), st.integers(0, 3))
def test_moving_the_lesion_within_a_larger_image_changes_nothing(seed, down, across, up):
    image, mask = (np.pad(array, 3)[None] for array in random_case(seed))
    padding = [(up, 1), (down, 4), (across, 7)]
    moved = slice_features(np.pad(image, padding, constant_values=999), np.pad(mask, padding), (1, 1), 32)
    assert moved == slice_features(image, mask, (1, 1), 32)


@given(seeds, st.sampled_from([0.0537, 4400]), st.sampled_from([0, -3.3]))
def test_no_scale_or_offset_moves_a_pixel_to_another_bin(seed, scale, offset):
    image, mask = random_case(seed)
    plain, scaled = of_slice(image, mask), of_slice(((image + offset) * scale).astype(np.float32), mask)
    binned = [name for name in RADIOMIC_NAMES if name.startswith(("gl", "ngtdm", "firstorder_entropy"))]
    assert [scaled[name] for name in binned] == [plain[name] for name in binned]


def test_each_slice_is_binned_alone_and_counts_equally():
    image = np.array([[[0, 1, 0, 1]], [[5, 5, 5, 5]], [[100, 300, 900, 7]]])
    mask = np.array([[[1, 1, 1, 1]], [[0, 0, 0, 0]], [[1, 1, 0, 0]]], bool)
    features = slice_features(image, mask, (1, 1), 8)
    assert features["firstorder_mean"] == (0.5 + 200) / 2
    assert features["glcm_contrast"] == 7**2


def test_a_flat_slice_stays_out_of_the_mean_coarseness():
    image = np.array([[[1, 2]], [[4, 4]]])
    # Levels 1 and 2 each differ from their neighbour by 1: 1 / (0.5 * 1 + 0.5 * 1).
    assert slice_features(image, image > 0, (1, 1), 2)["ngtdm_coarseness"] == 1


def test_one_pixel_has_no_pairs_and_no_elongation():
    features = of_slice([[7.0]])
    pairs = {name for name in RADIOMIC_NAMES if name.startswith(("glcm", "ngtdm"))}
    assert undefined(features) == pairs | {"shape_elongation"}
    assert_has(features, "shape_", {"perimeter": 2 * sqrt(2), "eccentricity": 0, "max_diameter": 1})


@pytest.mark.parametrize("ripple", [0, 1e-8])
def test_a_flat_patch_has_no_correlation_even_if_rounding_ripples_it(ripple):
    features = of_slice((0.1 + ripple * np.eye(6)).astype(np.float32))
    tones = {f"ngtdm_{name}" for name in ("coarseness", "contrast", "busyness", "strength")}
    assert undefined(features) == tones | {"glcm_correlation", "glcm_imc1"}
    assert features["firstorder_entropy"] == features["firstorder_skewness"] == 0
    assert features["wavelet_hh_entropy"] == features["wavelet_hh_kurtosis"] == 0


def test_ratios_over_zero_and_an_empty_middle_are_undefined():
    assert {"firstorder_cov", "firstorder_qcod", "firstorder_rmad"} <= undefined(of_slice([[-1, 1]]))


def test_a_slanted_line_has_no_width():
    assert_has(of_slice(np.ones((7, 7)), np.eye(7), (0.7, 1.1)), "shape_", {"minor_axis": 0, "elongation": 0})


def test_intensities_that_overflow_give_none_and_not_infinity():
    features = of_slice(np.random.default_rng(0).choice([-1.7e308, 1.7e308], (9, 9)))
    assert features["firstorder_energy"] is None
    assert np.isfinite([value for value in features.values() if value is not None]).all()


def test_every_dtype_layout_and_flag_shares_one_compiled_signature():
    image, mask = random_case(0)
    frozen = image.copy()
    frozen.flags.writeable = False
    variants = [image.astype(dtype) for dtype in ("u1", ">i2", "i8", "f2", "f4")]
    expected = of_slice(image, mask)
    for variant in (*variants, frozen, np.asfortranarray(image), image[::-1].copy()[::-1]):
        assert of_slice(variant, np.asfortranarray(mask), np.ones(2, "f4"), np.int16(32)) == expected
    compiled = [entry for entry in vars(entries).values() if hasattr(entry, "signatures")]
    assert max(len(entry.signatures) for entry in compiled) == 1
