"""The pooling rules that need each instance's probability, and so a label that is a class."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers

from mi_prob._support.checks import check_count
from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob.batch import Batch, along_rows
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.pooling.counting import count_positives


class _OfProbabilities(Pooling):
    """A subclass writes `__call__` or `of_logits`."""

    needs_probabilities = True

    def pool(self, scores: Array, batch: Batch) -> Array:
        """Each bag's log-odds, from its instances'."""
        if scores.ndim > 1:
            # What a rule records for one class cannot leave the vmap.
            with handlers.block(hide_fn=lambda site: site["type"] == "deterministic"):
                return jax.vmap(self.pool, (-1, None), -1)(scores, batch)
        return jnp.subtract(*self.of_logits(scores, batch))

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        """Each bag's log P and log(1 − P), from its instances' log-odds."""
        return self(*log_probabilities(logit), batch)

    def _of_classes(self, log_p: Array, logit: Array, batch: Batch) -> Array:
        return log_probabilities(self.pool(logit, batch))[0]

    def _lift(self, variance: Array, size: Array) -> Array:
        """For a rule that counts: log n + variance/2 while many instances matter, and then that of a maximum."""
        log_size = jnp.log(jnp.maximum(size / (self._positives_needed or 1), 1))
        bend = 1.5 * log_size + 1e-6
        return log_size + jnp.sqrt(bend * (bend + variance)) - bend

    def _even_odds_logit(self, size: float) -> float:
        """Exact for noisy-or and close for `AtLeast`, which from 0 would start a large bag at P = 1 − 2⁻ⁿ."""
        if (r := self._positives_needed) is None:
            return 0.0
        p = 1 - 0.5 ** (1 / size) if r == 1 else (r - 1 / 3) / (max(size, r) + 1 / 3)
        return math.log(p / (1 - p))


@dataclass(frozen=True)
class PoolingFunction(_OfProbabilities):
    """A user's `function(log_p, log_not_p, batch)`. Several classes are pooled one by one."""

    function: Callable[..., Any]

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        pooled = self.function(log_p, log_not_p, batch)
        shapes = [getattr(part, "shape", None) for part in pooled] if isinstance(pooled, tuple | list) else None
        if shapes != [(batch.n_bags,)] * 2:
            raise ValueError("A pooling function must return two arrays, log P and log(1 − P), with one entry per bag.")
        return pooled


@dataclass(frozen=True)
class Arithmetic(_OfProbabilities):
    """P = mean p."""

    formula = "logit mean σ(z)"
    treats_classes_alike = True

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        # Beyond ±40, σ is an exponential to the last digit. So a bag with no instance in between can be drawn in to
        # where nothing underflows, and the distance taken off the logarithm of whichever side it has no instance on.
        excess = jnp.maximum(batch.segment_min(jnp.abs(lax.stop_gradient(logit))) - 40, 0)
        sums = _probability_sums(logit - jnp.sign(lax.stop_gradient(logit)) * batch.repeat(excess), batch)
        log_p, log_not_p = (jnp.log(total / along_rows(batch.sizes, total)) - (total < 1e-6) * excess for total in sums)
        return log_p, log_not_p

    def _variance_kept(self, sizes: np.ndarray) -> np.ndarray:
        """More than a mean's. Scores that spread far within a bag saturate, and the labels then cannot limit them."""
        return np.maximum(1 / sizes, 0.15)

    def _damping(self, scatter: float) -> float:
        """Instances far from even odds barely respond to the coefficients."""
        return 1 + 0.7 * scatter

    def _saturation(self, variance: float) -> float:
        """The mean of σ(z) over normal scores is near σ(mean / √(1 + π variance / 8)) (MacKay 1992)."""
        return 1 + np.pi * variance / 8

    def _of_classes(self, log_p: Array, logit: Array, batch: Batch) -> Array:
        # The same mean, in half the work where log p is at hand and 1 − P is not needed.
        return batch.segment_logsumexp(log_p)


def _probabilities(logit: Array) -> tuple[Array, Array]:
    """σ(z) and σ(−z), each to full relative precision above 1e-300."""
    odds_against = jnp.exp(-jnp.maximum(logit, math.log(jnp.finfo(logit.dtype).tiny) + 2))
    p = 1 / (1 + odds_against)
    return p, odds_against * p


@jax.custom_jvp
def _probability_sums(logit: Array, batch: Batch) -> tuple[Array, Array]:
    p, not_p = _probabilities(logit)
    return batch.segment_sum(p), batch.segment_sum(not_p)


@_probability_sums.defjvp
def _probability_sums_jvp(primals: tuple[Array, Batch], tangents: tuple[Array, Any]) -> Any:
    # The two sums add up to a constant, so one derivative serves both.
    logit, batch = primals
    p, not_p = _probabilities(logit)
    change = batch.segment_sum(p * not_p * tangents[0])
    return (batch.segment_sum(p), batch.segment_sum(not_p)), (change, -change)


@dataclass(frozen=True)
class NoisyOr(_OfProbabilities):
    """P = 1 − Π(1 − p): one positive instance is enough."""

    formula = "logit(1 − Π(1 − σ(z)))"
    _positives_needed = 1
    _picks_the_highest = True
    _emphasised_site = "coef"

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        # Below −60, P is the sum of exp(z) to the last digit. So such a bag is raised to where nothing underflows.
        lift = jnp.maximum(-60 - batch.segment_max(lax.stop_gradient(logit)), 0)
        log_none = batch.segment_sum(log_probabilities(logit + batch.repeat(lift))[1])
        return log_complement(log_none) - lift, log_none * jnp.exp(-lift)

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        log_none = batch.segment_sum(log_not_p)
        # When every p is tiny, P is their sum to the last digit, and that form does not underflow.
        all_tiny = log_none > -1e-17
        log_some = log_complement(jnp.where(all_tiny, -1, log_none))
        return jnp.where(all_tiny, batch.segment_logsumexp(log_p), log_some), log_none


@dataclass(frozen=True)
class AtLeast(_OfProbabilities):
    """P(at least r of the instances are positive), each independently. r = 1 is noisy-or."""

    formula = "logit P(at least r instances are positive, each with the chance σ(z))"
    r: int
    _picks_the_highest = True

    def __post_init__(self) -> None:
        check_count(self.r, "r")

    @property
    def _positives_needed(self) -> int:
        return self.r

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        counts = count_positives(log_p, log_not_p, batch, self.r)
        return counts[:, -1], jax.nn.logsumexp(counts[:, :-1], axis=1)
