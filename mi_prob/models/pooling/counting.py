"""The distribution of a bag's number of positive instances, one instance at a time.

Probabilities would underflow, and adding their logarithms in a loop is slow. So a first loop finds a scale for each
count, the probability of its likeliest way to come about. The second loop adds up multiples of those scales.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob.batch import Batch

# Stands for log 0. A true −∞ would make gradients NaN even where its weight is 0.
_LOG_ZERO = -1e30


def count_positives(log_p: Array, log_not_p: Array, batch: Batch, r: int) -> Array:
    """(bags, r + 1): the log probabilities of 0, 1, ..., r − 1 and of r or more positives."""
    counts, limits = np.arange(r + 1), jnp.finfo(log_p.dtype)
    none_yet, starts_bag = (counts == 0).astype(log_p.dtype), jnp.diff(batch.segment_ids, prepend=-1) > 0
    log_none_yet = (1 - none_yet) * _LOG_ZERO
    # A count has up to nʳ ways. Where that could overflow, its scale is its probability itself.
    combine = jnp.maximum if r * math.log(len(log_p)) < 0.5 * math.log(limits.max) else jnp.logaddexp

    def ways(before: Array, log_p: Array, log_not_p: Array) -> tuple[Array, Array, Array]:
        """A count stays, or is reached from the one below. Also returns its new scale."""
        stays = before + jnp.where(counts < r, log_not_p, 0)
        rises = jnp.roll(before, 1, axis=-1) + jnp.where(counts > 0, log_p, _LOG_ZERO)
        return stays, rises, lax.stop_gradient(jnp.maximum(combine(stays, rises), _LOG_ZERO))

    def rescale(scales: Array, instance: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        before = jnp.where(instance[2], log_none_yet, scales)
        return ways(before, *instance[:2])[2], before

    def add_up(multiples: Array, instance: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        before = jnp.where(instance[2], none_yet, multiples)
        multiples = instance[0] * before + instance[1] * jnp.roll(before, 1)
        return multiples, multiples

    before = lax.scan(rescale, log_none_yet, lax.stop_gradient((log_p, log_not_p, starts_bag)))[1]
    stays, rises, scales = ways(before, log_p[:, None], log_not_p[:, None])
    multiples = lax.scan(add_up, none_yet, (jnp.exp(stays - scales), jnp.exp(rises - scales), starts_bag))[1]
    last = jnp.cumsum(batch.sizes) - 1
    return scales[last] + jnp.log(jnp.where(multiples[last] > 0, multiples[last], 1))
