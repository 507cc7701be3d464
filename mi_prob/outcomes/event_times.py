"""The distribution of a right-censored time under proportional hazards.

The log cumulative hazard is a linear spline in log time (Royston and Parmar 2002) plus the bag's score, so each piece
is a Weibull. Unlike Cox's partial likelihood it is a sum over bags, which lets a fold be a vector of weights.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

N_KNOTS = 4


def spline_of(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The knots at quantiles of the log event times, and the anchor: their median, with its log cumulative hazard."""
    used = weights > 0
    times, events, weights = times[used], events[used], weights[used]
    least = times[times > 0].min(initial=np.inf) / 2
    when, at_risk, dying = risk_table(np.where(times > 0, times, least), events, weights)
    if len(when) < 2:
        raise ValueError(
            "No training bag has an event, so there is nothing to learn."
            if not len(when)
            else "All events are at one time, or there is only one, which says nothing of the hazard's course."
        )
    # Among distinct times, so that the first piece has two of them however many are tied.
    knots = np.quantile(np.log(when[1:]), np.arange(1, N_KNOTS + 1) / (N_KNOTS + 1))
    middle = np.searchsorted(np.cumsum(dying), dying.sum() / 2 * (1 - 1e-9))
    level = np.log(np.cumsum(dying / at_risk)[middle])
    return {"knots": knots, "anchor": np.log(when[middle]), "log_hazard": level, "least_time": np.asarray(least)}


def log_slopes(log_shape: Any, changes: Any, xp: ModuleType) -> Any:
    """(..., pieces)"""
    steps = xp.concatenate([0 * changes[..., :1], xp.cumsum(changes, axis=-1)], axis=-1)
    return log_shape[..., None] + steps - steps.mean(axis=-1, keepdims=True)


def log_baseline(log_times: Any, slopes: Any, spline: Mapping[str, Any], xp: ModuleType) -> Any:
    """(times, ...) log cumulative hazards at a score of 0, for (pieces, ...) slopes."""
    edges = xp.concatenate([xp.array([-xp.inf]), spline["knots"], xp.array([xp.inf])])
    lengths = xp.clip(log_times[..., None], edges[:-1], edges[1:]) - xp.clip(spline["anchor"], edges[:-1], edges[1:])
    return spline["log_hazard"] + lengths @ slopes


class EventTime(Distribution):
    """Of the pair (time, whether the event was seen). A draw is never censored."""

    support = constraints.independent(constraints.nonnegative, 1)
    pytree_data_fields = ("risk", "log_slopes", "spline")

    def __init__(self, risk: Array, log_slopes: Array, spline: Mapping[str, Array]) -> None:
        self.risk, self.log_slopes, self.spline = risk, log_slopes, dict(spline)
        super().__init__(risk.shape, (2,), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        """An event at time 0 counts as one at half the earliest other time."""
        time, event = value[..., 0], value[..., 1] > 0
        log_time = jnp.log(jnp.where(time > 0, time, self.spline["least_time"]))
        log_total = self.risk + log_baseline(log_time, jnp.exp(self.log_slopes), self.spline, jnp)
        # A knot is often one of the times, and rounding must not decide on which side of it that lies.
        piece = jnp.sum(log_time[..., None] > self.spline["knots"] + 1e-9, axis=-1)
        log_hazard = log_total + self.log_slopes[piece] - log_time
        return jnp.where(event, log_hazard, 0) - jnp.where(event | (time > 0), jnp.exp(log_total), 0)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        target = jnp.log(jax.random.exponential(key, sample_shape + self.batch_shape)) - self.risk
        knots, slopes = self.spline["knots"], jnp.exp(self.log_slopes)
        at_knots = log_baseline(knots, slopes, self.spline, jnp)
        piece = jnp.sum(target[..., None] > at_knots, axis=-1)
        nearest = jnp.maximum(piece - 1, 0)
        time = jnp.exp(knots[nearest] + (target - at_knots[nearest]) / slopes[piece])
        return jnp.stack([time, jnp.ones_like(time)], axis=-1)


def risk_table(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each distinct time of an event, with the weight of the bags at risk then and of those that have it."""
    when, time_of = np.unique(times, return_inverse=True)
    at_risk, dying = np.cumsum(np.bincount(time_of, weights)[::-1])[::-1], np.bincount(time_of, weights * events)
    return when[dying > 0], at_risk[dying > 0], dying[dying > 0]
