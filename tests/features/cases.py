"""Random regions, and the features of plain arrays."""

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage

from neurorad.features.aggregation import describe
from neurorad.features.region import Region
from neurorad.features.settings import Settings

seeds = st.integers(0, 2**32)


def features_of(image, mask, aggregation="slices", spacing_mm=(1, 1, 1), **settings):
    return describe(image, Region.of(mask), spacing_mm, Settings(aggregation, **settings)).features


def random_case(seed, shape=(14, 18)):
    """Whole-number noise under a ragged mask, which has holes, several pieces and often touches an edge."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 2))
    return rng.integers(100, 165, shape).astype(float), field > np.quantile(field, rng.uniform(0.2, 0.9))


def undefined(features):
    return {name for name, value in features.items() if value is None}
