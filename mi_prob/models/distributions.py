"""The few distributions that NumPyro lacks, or has in a form that does not suit an optimiser."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from mi_prob.models.logspace import log_probabilities


class Ridge(dist.Distribution):
    """Normal(0, 1/√(2λ)) without its normalising constant: the log density is −λx², and λ = 0 is a flat prior."""

    arg_constraints = {"strength": constraints.nonnegative}  # noqa: RUF012
    support = constraints.real

    def __init__(self, strength: Any) -> None:
        self.strength = strength
        super().__init__(validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.normal(key, sample_shape) / jnp.sqrt(2 * self.strength)

    def log_prob(self, value: Array) -> Array:
        return -self.strength * value**2


class ClosedExponential(dist.Exponential):
    """An exponential distribution whose support includes 0, so that a MAP estimate can lie there."""

    support = constraints.nonnegative


class BagLabel(dist.BernoulliLogits):
    """Bernoulli by log-odds. NumPyro's own has a wrong gradient at log-odds of exactly 0."""

    def log_prob(self, value: Array) -> Array:
        log_p, log_not_p = log_probabilities(self.logits)
        return jnp.where(value, log_p, log_not_p)
