"""The few distributions that NumPyro lacks, or has in a form that does not suit an optimiser, and ways to use any."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from mi_prob.inference.sites import STANDS_FOR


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


def sample_array(name: str, prior: dist.Distribution, *shape: int, infer: dict[str, Any] | None = None) -> Array:
    """A site of this shape, from a prior for each entry or for the whole of it."""
    if not shape:
        return numpyro.sample(name, prior, infer=infer)
    if prior.shape() != shape[len(shape) - len(prior.shape()) :]:
        raise ValueError(f"The prior of {name!r} has shape {prior.shape()}; it must be scalar or of shape {shape}.")
    independent = shape[: len(shape) - prior.event_dim]
    return numpyro.sample(name, prior.expand(independent).to_event(len(independent)), infer=infer)


def sample_scaled(name: str, prior: dist.Distribution, unit: Any, *shape: int) -> Array:
    """The deterministic site `name`, as so many times a raw one."""
    raw = sample_array(f"{name}_raw", prior, *shape, infer={STANDS_FOR: (name, unit)})
    return numpyro.deterministic(name, unit * raw)


def check_distribution(prior: Any, name: str) -> dist.Distribution:
    if not isinstance(prior, dist.Distribution):
        raise ValueError(f"{name} must be a NumPyro distribution, such as dist.Normal(0, 1); got {prior!r}.")
    return prior


def check_positive_support(prior: Any, name: str) -> None:
    if check_distribution(prior, name).shape() or prior.support(-1e-9):
        raise ValueError(f"{name} must be the distribution of one positive number, such as dist.HalfNormal(1).")
