from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
from mi_prob.batch import Dataset
from mi_prob.batch.batch import COUNTS
from mi_prob.batch.repacking import in_tiles, transposed
from mi_prob.batch.tiles import TiledLayout
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import float64
from mi_prob.inference.tracing import find_space
from mi_prob.models.pooling.probabilities import NoisyOr

POOLS = {
    "noisy_or": lambda scores, batch: NoisyOr().of_logits(scores - 4, batch)[0],
    "softmax": lambda scores, batch: batch.segment_sum(batch.segment_softmax(scores) * scores),
    "mean": lambda scores, batch: batch.segment_mean(scores),
    "minimum": lambda scores, batch: batch.segment_min(scores),
}


@pytest.mark.parametrize("name", POOLS)
def test_tiles_change_neither_values_nor_gradients(name):
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(size, 3)) for size in (1, 200, 33, 64, 150)]
    bags[1][5, 0] = np.nan

    def pooled(coef, batch):
        return POOLS[name](batch.dot(coef), batch)

    with float64():
        plain = jax.device_get(mi.Batch.from_bags(bags))
        tiled = transposed(in_tiles(plain))
        assert tiled.n_instances > plain.n_instances
        for function in (pooled, jax.jacobian(pooled)):
            coef = rng.normal(size=3)
            assert_allclose(jax.jit(function)(coef, tiled), jax.jit(function)(coef, plain), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("sizes", [(9, 200, 33, 64), (1, 2, 3, 2)], ids=["tiles", "too small for tiles"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_a_rough_fits_copy_gives_the_weighted_sums_of_numpy(sizes, dtype, tolerance):
    rng = np.random.default_rng(0)
    features = rng.normal(50, 2, (sum(sizes), 3)).astype(dtype)
    features[5, 0] = np.nan
    counts, coef = rng.uniform(1, 5, len(features)), rng.normal(size=3)
    data = replace(Dataset.plain(features, np.array(sizes)), per_instance={COUNTS: counts})
    fold = data.fold(np.ones(len(sizes)))
    rows = fold.features.apply(features)
    powers = counts * np.exp(rows @ coef)

    def sums(coef, batch):
        return batch.segment_sum(jax.numpy.exp(batch.dot(coef)))[: len(sizes)]

    batch = TiledLayout(data).batch(fold)
    with float64():
        found, slopes = jax.jit(sums)(coef, batch), jax.jit(jax.jacrev(sums))(coef, batch)
    assert found.dtype == dtype
    assert_allclose(found, data.sum_per_bag(powers), rtol=tolerance)
    assert_allclose(slopes, data.sum_per_bag(powers[:, None] * rows), rtol=tolerance, atol=tolerance)
    assert_allclose(batch.sizes[: len(sizes)], data.sum_per_bag(counts), rtol=tolerance)


def test_a_rough_fit_takes_as_many_features_as_it_has_padded_bags():
    """The engine then tries a batch with another bag, to see whether a parameter belongs to the bags."""
    data = Dataset.plain(np.random.default_rng(0).normal(size=(80, 64)), np.full(10, 8))
    batch = TiledLayout(data).batch(data.fold(np.ones(10)))
    assert batch.n_bags == batch.n_features
    assert find_space(Call.of(mi.models.logistic, batch, np.zeros(64), {"pooling": "noisy_or"})).size == 65
