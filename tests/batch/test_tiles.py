import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
from mi_prob.inference.compiling import float64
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
        tiled = plain._in_tiles()
        assert tiled.n_instances > plain.n_instances
        for function in (pooled, jax.jacobian(pooled)):
            coef = rng.normal(size=3)
            assert_allclose(jax.jit(function)(coef, tiled), jax.jit(function)(coef, plain), rtol=1e-6, atol=1e-9)
