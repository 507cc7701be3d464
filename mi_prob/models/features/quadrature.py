"""Empirical Bayes for any prior and likelihood: each bag's θ is integrated out by adaptive quadrature.

The nodes are centred on the mode of each bag's own posterior and scaled by its curvature there, since a fixed grid
would miss the narrow peak of a large bag. They are evenly spaced in asinh of that distance, which reaches far into
skewed or heavy tails where Gauss–Hermite nodes do not.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from numpyro.distributions import Distribution, ImproperUniform, biject_to

from mi_prob.models.features.two_level import Priors
from mi_prob.models.priors.distributions import sample_array

NODES = {1: 61, 2: 33}
"""Per axis, by the dimension of θ."""
_REACH = 4.5
_CELLS_PER_PASS = 2**20


class Observations(NamedTuple):
    """One feature's values, with NaN where missing."""

    values: Array
    segment_ids: Array
    weights: Array
    """Per bag."""


class Nodes(NamedTuple):
    """A bag's marginal likelihood is Σ exp(log_weight + log prior(theta)). Both start with the axes (nodes, bags)."""

    theta: Array
    log_weight: Array


@dataclass(frozen=True)
class Hierarchy:
    """θ ~ prior_type(**δ); instances ~ likelihood(θ)."""

    prior_type: type[Distribution] = field(compare=False)
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    likelihood: Callable[[Array], Distribution] = field(compare=False)
    meaning: str = ""
    """A digest of both. It stands for them in the cache of compiled code, as tracing the whole quadrature is slow."""

    def sample_prior(self, priors: Priors) -> Distribution:
        """With δ as sites, flat unless they have `priors`."""
        delta = {}
        for name, shape in self.shapes:
            support = self.prior_type.arg_constraints[name]
            split = len(shape) - support.event_dim
            flat = ImproperUniform(support, shape[:split], shape[split:])
            delta[name] = sample_array(name, (priors or {}).get(name, flat), *shape)
        return self.prior(delta)

    def prior(self, delta: dict[str, Any]) -> Distribution:
        prior = self.prior_type(**delta)
        return prior.to_event(len(prior.batch_shape))


def marginal(batch: Observations, y: None = None, *, hierarchy: Hierarchy, priors: Priors = None) -> None:
    """The site "x" is each bag's log marginal likelihood. The nodes follow δ but are constants to the gradient."""
    prior = hierarchy.sample_prior(priors)
    theta, log_weight = place_nodes(batch, lax.stop_gradient(prior), hierarchy.likelihood)
    numpyro.factor("x", jax.nn.logsumexp(log_weight + prior.log_prob(theta), axis=0))


class Expectations(NamedTuple):
    """The E step's result: nodes, and their posterior probabilities."""

    theta: Array
    shares: Array
    weights: Array


def expected_log_prior(batch: Expectations, y: None = None, *, hierarchy: Hierarchy, priors: Priors = None) -> None:
    """What EM's M step maximises."""
    numpyro.factor("x", jnp.sum(batch.shares * hierarchy.sample_prior(priors).log_prob(batch.theta), axis=0))


def moment_of(prior: Distribution, name: str) -> Array:
    """Its "mean" or "variance"; NaN if NumPyro has no formula."""
    try:
        return jnp.broadcast_to(getattr(prior, name), prior.shape())
    except NotImplementedError:
        return jnp.full(prior.shape(), jnp.nan)


def log_prob_of(family: Distribution, value: Array) -> Array:
    """Features are floats, but a Categorical indexes by its value."""
    return family.log_prob(value.astype(int) if family.support.is_discrete else value)


def place_nodes(
    batch: Observations, prior: Distribution, likelihood: Callable[[Array], Distribution], fineness: int = 1
) -> Nodes:
    transform = biject_to(prior.support)
    shape, n_bags = transform.inverse_shape(prior.event_shape), len(batch.weights)
    size = math.prod(shape)
    used = ~jnp.isnan(batch.values) & (batch.weights > 0)[batch.segment_ids]

    def of_instance(theta: Array, value: Array, is_used: Array) -> Array:
        family = likelihood(theta)
        value = jnp.where(is_used, value, family.support.feasible_like(value))
        return jnp.where(is_used, log_prob_of(family, value), 0)

    def evaluate(u: Array) -> tuple[Array, Array]:
        """At one unconstrained point per bag: θ, and the log-likelihood with the log-Jacobian."""
        u = u.reshape(n_bags, *shape)
        theta = transform(u)
        terms = jax.vmap(of_instance)(theta[batch.segment_ids], batch.values, used)
        return theta, jax.ops.segment_sum(terms, batch.segment_ids, n_bags) + transform.log_abs_det_jacobian(u, theta)

    def log_joint(u: Array) -> Array:
        theta, rest = evaluate(u)
        return rest + prior.log_prob(theta)

    mode, axes = _find_modes(log_joint, n_bags, size)
    spaced, spacing = np.linspace(-_REACH, _REACH, (NODES[size] - 1) * fineness + 1, retstep=True)
    grid = np.array(list(itertools.product(spaced, repeat=size)))
    per_pass = max(1, _CELLS_PER_PASS // len(batch.values))
    theta, log_weight = lax.map(lambda z: evaluate(mode + axes @ z), np.sinh(grid), batch_size=min(per_pass, len(grid)))
    log_volume = jnp.log(jnp.linalg.norm(axes, axis=1)).sum(axis=1)
    log_weight += np.log(spacing * np.cosh(grid)).sum(axis=1)[:, None] + log_volume
    # Far nodes can overflow. They carry no mass, and get a harmless θ so that the gradient stays finite.
    joint = log_weight + prior.log_prob(theta)
    alive = jnp.isfinite(joint) & (joint > joint[len(grid) // 2] - 100)
    theta = jnp.where(alive.reshape(alive.shape + (1,) * prior.event_dim), theta, theta[len(grid) // 2])
    return Nodes(theta, jnp.where(alive, log_weight, -jnp.inf))


def _find_modes(log_joint: Callable[[Array], Array], n_bags: int, size: int) -> tuple[Array, Array]:
    """Newton's method with a trust radius per bag. Returns the modes, and axes one standard deviation long."""

    def newton(u: Array) -> tuple[Array, Array]:
        gradient, hessian_times = jax.linearize(jax.grad(lambda u: log_joint(u).sum()), u)
        hessian = jax.vmap(lambda unit: hessian_times(jnp.broadcast_to(unit, u.shape)), out_axes=1)(jnp.eye(size))
        bends, directions = (hessian[:, 0], jnp.ones_like(hessian)) if size == 1 else jnp.linalg.eigh(hessian)
        axes = directions * lax.rsqrt(jnp.maximum(jnp.abs(bends), 1e-30))[:, None]
        return axes, jnp.einsum("bij,bi->bj", axes, gradient)

    def improve(state: Any) -> Any:
        u, radius, _, _, count = state
        axes, distance = newton(u)
        step = jnp.einsum("bij,bj->bi", axes, distance)
        length = jnp.linalg.norm(step, axis=1)
        trial = u + step * jnp.minimum(1, radius / jnp.maximum(length, 1e-300))[:, None]
        after, before = jax.vmap(log_joint)(jnp.stack([trial, u]))
        radius = jnp.where(after >= before, 2 * radius, jnp.minimum(radius, length) / 4)
        return jnp.where((after >= before)[:, None], trial, u), radius, axes, jnp.abs(distance).max(), count + 1

    centres, axes = jnp.zeros((n_bags, size)), jnp.zeros((n_bags, size, size))
    start = (centres, jnp.ones(n_bags), axes, jnp.array(jnp.inf, float), jnp.int32(0))
    mode, _, axes, _, _ = lax.while_loop(lambda state: (state[3] > 1e-3) & (state[4] < 100), improve, start)
    return mode, axes
