"""A strong Wolfe line search as a state machine: it is told one evaluation and names the next step to try.

It has no loop of its own. Under `vmap` an inner loop would make every problem wait for the slowest search.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

_DECREASE = 1e-4
_CURVATURE = 0.9
_GROWTH = 4.0
_MOST_TRIALS = 30


class Trial(NamedTuple):
    step: Array
    value: Array
    slope: Array


class Search(NamedTuple):
    """An acceptable step lies between `low`, which still descends, and `high`, whose step is infinite until found."""

    origin: Trial
    low: Trial
    high: Trial
    step: Array
    max_step: Array
    n_trials: Array


class Verdict(NamedTuple):
    wolfe: Array
    """The trial meets both conditions, or descends all the way to a bound."""
    accepted: Array
    """That, or it is the last trial and at least lowers the objective."""
    failed: Array


def start(value: Array, slope: Array, max_step: Array) -> Search:
    zero = jnp.zeros_like(value)
    origin = Trial(zero, value, slope)
    return Search(origin, origin, Trial(zero + jnp.inf, zero, zero), zero + 1, max_step, jnp.int32(0))


def update(search: Search, value: Array, slope: Array, precision: Any = None) -> tuple[Search, Verdict]:
    """`precision` is the type in which the objective was computed, if that is coarser than its own."""
    origin, step = search.origin, search.step
    finite = jnp.isfinite(value) & jnp.isfinite(slope)
    # Close to a minimum the decrease drowns in rounding long before the gradient does, so there the slope decides
    # (Hager and Zhang's approximate Wolfe condition).
    rounding = float(jnp.finfo(precision or value.dtype).eps) ** 0.6 * jnp.abs(origin.value)
    flat = jnp.abs(slope) <= -_CURVATURE * origin.slope
    decreased = finite & (
        (value <= origin.value + _DECREASE * step * origin.slope)
        | ((value <= origin.value + rounding) & (flat | (slope < 0)))
    )
    wolfe = decreased & (flat | ((step >= search.max_step) & (slope < 0)))
    is_last = search.n_trials + 1 >= _MOST_TRIALS
    accepted = wolfe | (is_last & decreased & (value < origin.value))

    trial = Trial(step, value, slope)
    overshot = ~decreased | (slope > 0) | (value > search.low.value + rounding)
    low = Trial(*(jnp.where(overshot, old, new) for old, new in zip(search.low, trial, strict=True)))
    high = Trial(*(jnp.where(overshot, new, old) for old, new in zip(search.high, trial, strict=True)))
    following = jnp.where(jnp.isinf(high.step), jnp.minimum(_GROWTH * step, search.max_step), _interpolate(low, high))
    # The last trial goes back to the best step known, so that a search which made progress keeps it.
    following = jnp.where((search.n_trials + 2 == _MOST_TRIALS) & (low.step > 0), low.step, following)
    verdict = Verdict(wolfe, accepted, is_last & ~accepted)
    return Search(origin, low, high, following, search.max_step, search.n_trials + 1), verdict


def _interpolate(low: Trial, high: Trial) -> Array:
    """The minimum of the cubic through both ends, kept off them; a quarter of the way if `high` is not finite."""
    width = high.step - low.step
    bend = low.slope + high.slope - 3 * (high.value - low.value) / width
    root = jnp.sqrt(bend**2 - low.slope * high.slope)
    share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.step + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.05, 0.9), 0.25)
