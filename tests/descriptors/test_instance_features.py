import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import KMeans

from mi_prob.batch import Scaling
from mi_prob.descriptors.instance_features import InstanceFeatures


def test_a_wide_sample_is_left_as_it_is_and_copied_only_twice():
    sample = np.random.default_rng(0).normal(size=(4000, 128))
    kept, scaling = sample.copy(), Scaling(sample.mean(axis=0), 1 / sample.std(axis=0))
    KMeans(2).fit(sample)  # Its first call sets up thread pools, which tracemalloc would count.
    tracemalloc.start()
    InstanceFeatures.of(sample, np.full(4000, 1 / 4000), scaling, 100, 0, float)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * sample.nbytes
    np.testing.assert_array_equal(sample, kept)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e9)])
def test_single_precision_measures_the_same_in_any_units(unit, offset):
    sample = np.random.default_rng(0).normal(size=(300, 6)) * unit + offset
    scaling = Scaling(sample.mean(axis=0), 1 / sample.std(axis=0))
    names = [f"{space} {name}" for space in ("squashed", "common") for name in ("product", "broad", "narrow")]
    single, double = (
        InstanceFeatures.of(sample, np.full(300, 1 / 300), scaling, 50, 0, dtype).measure(names, sample)
        for dtype in (np.float32, float)
    )
    for name in names:
        assert single[name].dtype == np.float32
        np.testing.assert_allclose(single[name], double[name], atol=2e-5)
