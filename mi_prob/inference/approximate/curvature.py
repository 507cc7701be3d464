"""Draws from the normal distribution that has a point estimate as its mean and the objective's curvature there."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob.batch import Fold, Layout
from mi_prob.batch.minibatches import Minibatches
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import map_in_lanes
from mi_prob.inference.problem import Fit, lanes_for
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.target import LabelTarget
from mi_prob.inference.tracing import find_space

N_DRAWS = 1000
_CELLS_PER_BATCH = 2**22
# Of a direction that the labels say nothing about, and of a site on a log scale, whose draws would otherwise overflow.
_LEAST_CURVATURE, _LEAST_IF_CONSTRAINED = 1e-6, 0.25


def draws_around(target: LabelTarget, fit: Fit) -> tuple[Params, Params]:
    """The estimate with its derived sites, and draws of all those sites. The second half mirrors the first."""
    estimate = {name: values[0] for name, values in fit.params.items()}
    total, count = None, 0
    for call in _calls(target, fit.fold):
        space = find_space(call)
        lanes = min(lanes_for(call.batch.n_instances), space.size)
        position, is_on_bound, *derivatives = jax.device_get(_derivatives(space, lanes, call, estimate))
        total = derivatives if total is None else [old + new for old, new in zip(total, derivatives, strict=True)]
        count += 1
    gradient, hessian = (np.nan_to_num(part) / count for part in total or ())
    # A site that is pressed against its bound has no curvature to go by, but its slope limits it.
    hessian = np.where(is_on_bound | is_on_bound[:, None], np.diag(gradient**2), hessian)
    is_constrained = np.repeat([latent.kind != "free" for latent in space.latents], space.sizes)
    curvatures, axes = np.linalg.eigh(hessian + np.diag(_LEAST_IF_CONSTRAINED * is_constrained))
    root = axes / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE)) @ axes.T
    steps = _standard_normal(space.size, target.solver.seed) @ root
    params = jax.device_get(_sites_at(space, call, estimate, position + np.vstack([0 * position, steps])))
    return {name: own[:1] for name, own in params.items()}, {name: own[1:] for name, own in params.items()}


def _calls(target: LabelTarget, fold: Fold) -> Iterator[Call]:
    """Their mean log density is the whole's."""
    problem, data = target.problem, target.data
    if problem.needs_only_bag_means or not data.needs_blocks:
        yield problem.call(Layout(data, 2, bag_means=problem.needs_only_bag_means), fold, target.y)
        return
    minibatches = Minibatches(data, fold, _CELLS_PER_BATCH // data.features.shape[1])
    for layout, part, bags in minibatches.epoch(np.random.default_rng(0)):
        yield problem.call(layout, part, target.y[bags])


def _standard_normal(size: int, seed: int) -> np.ndarray:
    """Its mean is exactly 0, and its covariance exactly the identity if there are draws enough."""
    half = np.random.default_rng([seed, 4]).normal(size=(N_DRAWS // 2, size))
    if size <= len(half):
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right * np.sqrt((N_DRAWS - 1) / 2)
    return np.vstack([half, -half])


@compiled(2)
def _derivatives(space: Space, lanes: int, call: Call, estimate: Params) -> tuple[Array, Array, Array, Array]:
    position, bounds = space.start(call, estimate, jnp.zeros(space.size))
    is_on_bound = jnp.zeros(space.size, bool) if bounds is None else (position <= bounds[0]) | (position >= bounds[1])
    gradient, times = jax.linearize(jax.grad(partial(space.negative_log_density, call)), position)
    return position, is_on_bound, gradient, map_in_lanes(times, jnp.eye(space.size), lanes)


@compiled(1)
def _sites_at(space: Space, call: Call, estimate: Params, positions: Array) -> Params:
    _, bounds = space.start(call, estimate, positions[0])
    within = positions if bounds is None else jnp.clip(positions, *bounds)
    return map_in_lanes(partial(space.params, call, derived=True), within, lanes_for(call.batch.n_instances))
