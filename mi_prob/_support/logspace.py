"""Probabilities as logarithms, exact in both tails and with exact gradients."""

import math

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def log_probabilities(logit: Array) -> tuple[Array, Array]:
    """log σ(z) and log σ(−z)."""
    correction = jnp.log1p(jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - correction, jnp.minimum(-logit, 0) - correction


@log_probabilities.defjvp
def _log_probabilities_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # Differentiating the formula above would go wrong at its kink at 0, which is where fits start.
    log_p, log_not_p = log_probabilities(*primals)
    return (log_p, log_not_p), (jnp.exp(log_not_p) * tangents[0], -jnp.exp(log_p) * tangents[0])


def log_complement(log_p: Array) -> Array:
    """log(1 − p) for p < 1."""
    is_small = log_p < -math.log(2)
    small = jnp.log1p(-jnp.exp(jnp.where(is_small, log_p, -1)))
    return jnp.where(is_small, small, jnp.log(-jnp.expm1(jnp.where(is_small, -1, log_p))))
