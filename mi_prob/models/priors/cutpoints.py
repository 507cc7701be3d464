"""The prior of the gaps between grades that follows from priors for the cutpoints themselves."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from mi_prob.outcomes.ordered import cutpoints_of

USUAL_CUTPOINT_SD = 5.0
_STEPS_PER_DRAW = 3000


class OfCutpoints(Distribution):
    """The product of the cutpoints' priors, where they are in order and add up to 0. It is not normalised."""

    support = constraints.real_vector
    pytree_data_fields = ("priors",)
    pytree_aux_fields = ("has_jacobian",)

    def __init__(self, priors: tuple[Distribution, ...], has_jacobian: bool) -> None:
        self.priors, self.has_jacobian = priors, has_jacobian
        super().__init__((), (len(priors) - 1,), validate_args=False)

    @classmethod
    def of(cls, given: Mapping[int, Distribution], count: int, has_jacobian: bool) -> OfCutpoints:
        """Without the Jacobian, the mode is that of the cutpoints."""
        return cls(tuple(given.get(k, dist.Normal(0.0, USUAL_CUTPOINT_SD)) for k in range(count)), has_jacobian)

    def log_prob(self, value: Array) -> Array:
        cutpoints = cutpoints_of(value, jnp)
        total = sum(prior.log_prob(cutpoints[..., k]) for k, prior in enumerate(self.priors))
        return total + self.has_jacobian * value.sum(axis=-1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """By a random walk with steps of many sizes, since the constraints leave no direct way."""
        shape = (*sample_shape, *self.event_shape)
        density = OfCutpoints(self.priors, has_jacobian=True).log_prob

        def step(here: Array, key: Array) -> tuple[Array, None]:
            of_size, of_step, of_verdict = jax.random.split(key, 3)
            there = here + 10 ** jax.random.uniform(of_size, minval=-3, maxval=0.5) * jax.random.normal(of_step, shape)
            moves = density(there) - density(here) > -jax.random.exponential(of_verdict, sample_shape)
            return jnp.where(moves[..., None], there, here), None

        return jax.lax.scan(step, jnp.zeros(shape), jax.random.split(key, _STEPS_PER_DRAW))[0]
