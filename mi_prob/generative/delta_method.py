"""The intervals of a saved pair whose file holds only the covariance of δ (Kass and Steffey 1989).

δ and θ are taken on unconstrained scales. Another δ only reweights the quadrature's nodes, so they stay where they are.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.distributions import Distribution, biject_to

from mi_prob.inference.compiling import compiled
from mi_prob.models.features.quadrature import Hierarchy, moment_of

Delta = dict[str, Any]

_CORRECTIONS = 2


def _around(hierarchy: Hierarchy, delta: Delta) -> tuple[Array, Callable[[Array], Distribution]]:
    """δ as a vector, and the prior that any such vector stands for."""
    transforms = {name: biject_to(hierarchy.prior_type.arg_constraints[name]) for name in delta}
    vector, unravel = ravel_pytree({name: transforms[name].inv(value) for name, value in delta.items()})
    return vector, lambda other: hierarchy.prior({name: transforms[name](own) for name, own in unravel(other).items()})


@compiled(1)
def widened(hierarchy: Hierarchy, delta: Delta, theta: Array, shares: Array, uncertainty: Array) -> Array:
    """The nodes, spread out so that each bag's variance gains that of its mean over the estimates of δ."""
    vector, prior_at = _around(hierarchy, delta)
    transform = biject_to(prior_at(vector).support)
    nodes, fixed = transform.inv(theta), jnp.log(shares) - prior_at(vector).log_prob(theta)

    def expected(values: Array, other: Array) -> Array:
        return jnp.einsum("nb,nb...->b...", jax.nn.softmax(fixed + prior_at(other).log_prob(theta), axis=0), values)

    def variance(values: Array) -> Array:
        return expected((values - expected(values, vector)) ** 2, vector)

    def gain(values: Array) -> Array:
        slopes = jax.jacfwd(expected, 1)(values - expected(values, vector), vector)
        return jnp.sum(slopes @ uncertainty * slopes, axis=-1)

    def per_bag(values: Array) -> Array:
        return values.reshape(len(values), -1).sum(axis=1).reshape((-1,) + (1,) * (nodes.ndim - 2))

    def spread(growth: Array) -> Array:
        centre = expected(nodes, vector)
        return transform(centre + (nodes - centre) * jnp.sqrt(1 + growth))

    # Near an end of the support, the long tail of the unconstrained nodes overstates what θ itself should gain.
    growth, wanted = gain(nodes) / variance(nodes), per_bag(gain(theta))
    for _ in range(_CORRECTIONS):
        reached = per_bag(variance(spread(growth)) - variance(theta))
        growth *= jnp.where(reached > wanted, wanted / reached, 1)
    return spread(growth)


@compiled(1)
def spread_of_mean(hierarchy: Hierarchy, delta: Delta, uncertainty: Array, z: Array) -> list[Array]:
    """The standard error of the prior's mean, and the points `z` standard errors away on the unconstrained scale."""
    vector, prior_at = _around(hierarchy, delta)
    transform = biject_to(prior_at(vector).support)

    def error_of(function: Callable[[Array], Array]) -> Array:
        slopes = jax.jacfwd(lambda other: function(moment_of(prior_at(other), "mean")))(vector)
        return jnp.sqrt(jnp.sum(slopes @ uncertainty * slopes, axis=-1))

    centre, reach = transform.inv(moment_of(prior_at(vector), "mean")), z * error_of(transform.inv)
    ends = transform(centre - reach), transform(centre + reach)
    return [error_of(lambda mean: mean), jnp.minimum(*ends), jnp.maximum(*ends)]
