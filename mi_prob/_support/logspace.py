"""Probabilities as logarithms, exact in both tails and with exact gradients."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

_STIRLING_FROM = 100


@jax.custom_jvp
def log_probabilities(logit: Array) -> tuple[Array, Array]:
    """log σ(z) and log σ(−z)."""
    correction = _log1p(jnp.exp(jnp.where(logit > 0, -logit, logit)))
    return jnp.minimum(logit, 0) - correction, jnp.minimum(-logit, 0) - correction


@log_probabilities.defjvp
def _log_probabilities_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # Differentiating the formula above would go wrong at its kink at 0, which is where fits start.
    p, not_p = probabilities(*primals)
    return log_probabilities(*primals), (not_p * tangents[0], -p * tangents[0])


def probabilities(logit: Array) -> tuple[Array, Array]:
    """σ(z) and σ(−z), each to full relative precision."""
    is_likely = logit > 0
    odds = jnp.exp(jnp.where(is_likely, -logit, logit))
    larger = 1 / (1 + odds)
    return jnp.where(is_likely, larger, odds * larger), jnp.where(is_likely, odds * larger, larger)


def _log1p(value: Array) -> Array:
    """For a value from −½ to 1, by the series of 2 artanh. XLA's own is not vectorised, and is five times slower."""
    ratio, terms = value / (2 + value), 17 if value.dtype == jnp.float64 else 8
    square = ratio**2
    total = jnp.zeros_like(ratio)
    for k in reversed(range(terms)):
        # The operators of `jnp` take several times as long to trace.
        total = lax.add(lax.mul(total, square), np.array(2 / (2 * k + 1), ratio.dtype))
    return ratio * total


@jax.custom_jvp
def log_complement(log_p: Array) -> Array:
    """log(1 − p) for p < 1."""
    return jnp.where(log_p < -math.log(2), _log1p(-jnp.exp(log_p)), jnp.log(-jnp.expm1(log_p)))


@log_complement.defjvp
def _log_complement_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    log_not_p = log_complement(*primals)
    return log_not_p, -jnp.exp(primals[0] - log_not_p) * tangents[0]


def log_rising(start: Array, count: Array) -> Array:
    """lnΓ(start + count) − lnΓ(start). For a large start the two cancel, so Stirling's series is subtracted by hand."""
    is_small = start <= _STIRLING_FROM
    small, large = jnp.where(is_small, start, 1), jnp.where(is_small, _STIRLING_FROM, start)
    series = (large - 0.5) * jnp.log1p(count / large) + count * (jnp.log(large + count) - 1)
    series += _stirling_rest(large + count) - _stirling_rest(large)
    return jnp.where(is_small, gammaln(small + count) - gammaln(small), series)


def _stirling_rest(value: Array) -> Array:
    return (1 / 12 - (1 / 360 - 1 / 1260 / value**2) / value**2) / value
