import tracemalloc

import numpy as np
from sklearn.cluster import KMeans

from mi_prob.batch import Scaling
from mi_prob.descriptors.instance_features import InstanceFeatures


def test_a_wide_sample_is_left_as_it_is_and_copied_only_twice():
    sample = np.random.default_rng(0).normal(size=(4000, 128))
    kept, scaling = sample.copy(), Scaling(sample.mean(axis=0), 1 / sample.std(axis=0))
    KMeans(2).fit(sample)  # Its first call sets up thread pools, which tracemalloc would count.
    tracemalloc.start()
    InstanceFeatures.of(sample, np.full(4000, 1 / 4000), scaling, 100, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * sample.nbytes
    np.testing.assert_array_equal(sample, kept)
