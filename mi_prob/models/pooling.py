"""Pooling rules: how the probabilities of a bag's instances make the bag's.

A rule is any function `pooling(log_p, log_not_p, batch) -> (log_P, log_not_P)` from per-instance to per-bag values.
It may have sample sites of its own. The rules with settings are frozen dataclasses, so that equal rules share
compiled code.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from numpyro.distributions import Distribution

from mi_prob._support.checks import check_count, preview
from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob.batch import Batch
from mi_prob.models.distributions import ClosedExponential

Pooling = Callable[[Array, Array, Batch], tuple[Array, Array]]

# Stands for log 0. A true −∞ would make gradients NaN even where its weight is 0.
_LOG_ZERO = -1e30


class LogitRule:
    """A rule that is stated on logits. A model that has them at hand saves taking logarithms of every instance."""

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        raise NotImplementedError

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        return self.of_logits(log_p - log_not_p, batch)


@dataclass(frozen=True)
class Geometric(LogitRule):
    """P = σ(mean z): the bag's odds are the geometric mean of its instances' odds."""

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        return log_probabilities(batch.segment_mean(logit))


@dataclass(frozen=True)
class Arithmetic(LogitRule):
    """P = mean p."""

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        # Beyond ±40, σ is an exponential to the last digit. So a bag with no instance in between can be drawn in to
        # where nothing underflows, and the distance taken off the logarithm of whichever side it has no instance on.
        excess = jnp.maximum(batch.segment_min(jnp.abs(lax.stop_gradient(logit))) - 40, 0)
        sums = _probability_sums(logit - jnp.sign(lax.stop_gradient(logit)) * batch.repeat(excess), batch)
        log_p, log_not_p = (jnp.log(total / batch.sizes) - (total < 1e-6) * excess for total in sums)
        return log_p, log_not_p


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


geometric, arithmetic = Geometric(), Arithmetic()


def noisy_or(log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
    """P = 1 − Π(1 − p): one positive instance is enough."""
    log_none = batch.segment_sum(log_not_p)
    # When every p is tiny, P is their sum to the last digit, and that form does not underflow.
    all_tiny = log_none > -1e-17
    return jnp.where(
        all_tiny, batch.segment_logsumexp(log_p), log_complement(jnp.where(all_tiny, -1, log_none))
    ), log_none


@dataclass(frozen=True)
class MostLikely(LogitRule):
    """P = max p.

    Fitting uses the smooth maximum (1/k) log mean exp(k z) of the logits, with k = `sharpness`; it lies at most
    log(n)/k below the true one. Prediction uses the true maximum, as `sharpness=math.inf` does.
    """

    sharpness: float = 20.0

    def __post_init__(self) -> None:
        if not isinstance(self.sharpness, Real) or not self.sharpness > 0:
            raise ValueError(f"sharpness must be a positive number; got {self.sharpness!r}.")

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        if math.isinf(self.sharpness):
            return log_probabilities(batch.segment_max(logit))
        return log_probabilities(_log_mean_exp(logit, self.sharpness, batch))


@dataclass(frozen=True)
class AtLeast:
    """P(at least r of the instances are positive), each independently. r = 1 is noisy-or."""

    r: int

    def __post_init__(self) -> None:
        check_count(self.r, "r")

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        # The log probabilities of 0, 1, ..., r − 1 and "r or more" positives so far, one instance at a time.
        none_yet = jnp.full(self.r + 1, _LOG_ZERO, log_p.dtype).at[0].set(0)
        is_open = jnp.arange(self.r + 1) < self.r

        def add_instance(counts: Array, instance: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            log_p, log_not_p, starts_bag = instance
            counts = jnp.where(starts_bag, none_yet, counts)
            raised = jnp.concatenate([none_yet[-1:], counts[:-1] + log_p])
            counts = jnp.logaddexp(counts + jnp.where(is_open, log_not_p, 0), raised)
            return counts, counts

        starts_bag = jnp.diff(batch.segment_ids, prepend=-1) > 0
        counts = lax.scan(add_instance, none_yet, (log_p, log_not_p, starts_bag))[1][jnp.cumsum(batch.sizes) - 1]
        return counts[:, -1], jax.nn.logsumexp(counts[:, :-1], axis=1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Learned(LogitRule):
    """P = σ((1/t) log mean exp(t z)), with t ≥ 0 a site of its own: t = 0 is geometric and t → ∞ is most-likely.

    `prior` is the distribution of t, by default Exponential(1).
    """

    prior: Distribution | None = None

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        return log_probabilities(smooth_maximum(logit, self._sample_t(), batch))

    def _sample_t(self) -> Array:
        return numpyro.sample("t", ClosedExponential(1.0) if self.prior is None else self.prior)


def smooth_maximum(values: Array, t: Any, batch: Batch) -> Array:
    """(1/t) log mean exp(t·values) within each bag, for t ≥ 0."""
    mean = batch.segment_mean(values)
    deviation = values - batch.repeat(mean)
    # Near t = 0 the formula is 0/0, and its series in the cumulants takes over.
    near_zero = t < 1e-5
    series = batch.segment_mean(deviation**2 * (t / 2 + t**2 / 6 * deviation))
    return mean + jnp.where(near_zero, series, _log_mean_exp(deviation, jnp.where(near_zero, 1, t), batch))


def _log_mean_exp(values: Array, t: Any, batch: Batch) -> Array:
    return (batch.segment_logsumexp(t * values) - jnp.log(batch.sizes)) / t


POOLINGS: dict[str, Pooling] = {
    "geometric": geometric,
    "arithmetic": arithmetic,
    "noisy_or": noisy_or,
    "most_likely": MostLikely(),
    "learned": Learned(),
}


def resolve_pooling(pooling: str | Pooling) -> Pooling:
    if isinstance(pooling, str) and pooling in POOLINGS:
        return POOLINGS[pooling]
    if callable(pooling) and not isinstance(pooling, type):
        return pooling
    raise ValueError(f"pooling must be one of {preview(POOLINGS)}, AtLeast(r) or a function; got {pooling!r}.")


def for_prediction(pooling: Pooling) -> Pooling:
    return MostLikely(math.inf) if isinstance(pooling, MostLikely) else pooling


def positives_needed(pooling: Pooling) -> int | None:
    """For a rule that counts positive instances, how many make a bag positive."""
    return 1 if pooling is noisy_or else pooling.r if isinstance(pooling, AtLeast) else None


def even_odds_logit(pooling: Pooling, size: float) -> float:
    """The logit at which a bag of `size` equal instances has P = ½: exact for noisy-or, close for `AtLeast`.

    From 0, a counting rule would start a large bag at P = 1 − 2⁻ⁿ.
    """
    if (r := positives_needed(pooling)) is None:
        return 0.0
    p = 1 - 0.5 ** (1 / size) if r == 1 else (r - 1 / 3) / (max(size, r) + 1 / 3)
    return float(np.log(p / (1 - p)))
