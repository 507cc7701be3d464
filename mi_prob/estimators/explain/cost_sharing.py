"""Share a bag's pooled score out among its instances, under any pooling rule.

All instances start at the one score that would give the bag the baseline. Those above it then rise together, each
stopping at its own score, and after that the others sink in the same way. Every change in the pooled score goes to the
instances that are moving. This is serial cost sharing (Moulin and Shenker 1992). Under a maximum it is the Shapley
value, so a finding is credited to all instances that show it, and an absence is spread thinly over the whole bag.
"""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array, lax
from numpyro import handlers

from mi_prob.batch import Batch
from mi_prob.models.pooling.base import Pooling

SHARES = "instance_share"

_STEPS, _HALVINGS, _WIDEST_GAP = 32, 40, 64.0


def share_out(batch: Batch, y: None = None, *, rule: Pooling, baseline: Array) -> None:
    """A model whose one feature is the instances' scores. Its site adds up to the pooled score less `baseline`."""
    scores = batch.features[:, 0]
    with handlers.trace() as sites_of_rule:
        pooled = rule.pool(scores, batch)

    def pool(values: Array) -> Array:
        return handlers.block(handlers.replay(rule.pool, sites_of_rule))(values, batch)

    def halve(step: Array, level: Array) -> Array:
        return level + jnp.sign(baseline - pool(batch.repeat(level))) * _WIDEST_GAP * 0.5 ** (step + 1)

    start = batch.repeat(lax.fori_loop(0, _HALVINGS, halve, jnp.full(batch.n_bags, baseline)))
    state = (start, pool(start), jnp.zeros_like(scores))
    for sign in (1, -1):
        state = _move(pool, state, jnp.maximum(sign * (scores - start), 0), sign, batch)
    shares = state[2]
    numpyro.deterministic(SHARES, shares + batch.repeat((pooled - baseline - batch.segment_sum(shares)) / batch.sizes))


def _move(pool: Any, state: Any, distances: Array, sign: int, batch: Batch) -> Any:
    origin, farthest = state[0], batch.repeat(batch.segment_max(distances))

    def advance(step: Array, state: Any) -> Any:
        values, pooled, shares = state
        # A smooth maximum changes fastest at the beginning, so the first steps are the shortest.
        moved = origin + sign * jnp.minimum(distances, farthest * ((step + 1) / _STEPS) ** 2)
        now, lengths = pool(moved), jnp.abs(moved - values)
        total = batch.segment_sum(lengths)
        return moved, now, shares + lengths * batch.repeat(jnp.where(total > 0, (now - pooled) / total, 0))

    return lax.fori_loop(0, _STEPS, advance, state)
