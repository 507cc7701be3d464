import numpy as np
import pytest
from numpy.testing import assert_allclose

from mi_prob.batch import Dataset
from mi_prob.descriptors import pooled

SIZES = np.array([1, 600, 3, 40])
DATA = Dataset.plain(np.random.default_rng(0).random((SIZES.sum(), 2)), SIZES)
DIRECTLY = {
    pooled.MEAN: lambda bag: bag.mean(axis=0),
    pooled.ROOT_OF_MEAN: lambda bag: np.sqrt(bag.mean(axis=0)),
    pooled.MAXIMUM: lambda bag: bag.max(axis=0),
    pooled.MINIMUM: lambda bag: bag.min(axis=0),
}


@pytest.mark.parametrize("reduction", DIRECTLY, ids=["mean", "root of mean", "maximum", "minimum"])
def test_bags_that_span_passes_are_pooled_whole_and_shared_out_again(reduction):
    def measure(features):
        return {"values": features.T}

    parts = [pooled.Part("values", reduction)]
    [found] = pooled.describe(measure, parts, DATA)
    assert_allclose(found, [DIRECTLY[reduction](bag) for bag in DATA.split(DATA.features)])
    reference = np.full(2, 1.0 if reduction is pooled.MINIMUM else 0.01)
    shares = np.vstack([own for _, [own] in pooled.shares(measure, parts, DATA, [found], [reference])])
    assert_allclose(DATA.sum_per_bag(shares), found - reference)
