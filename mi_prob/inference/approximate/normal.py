"""Draws from a normal approximation to a posterior, on the unconstrained scale."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import Density, map_in_lanes, params_at
from mi_prob.inference.problem import lanes_for
from mi_prob.inference.sites import Params, Space


class Normal(NamedTuple):
    """mean + root @ noise, for standard normal noise. A vector `root` stands for a diagonal matrix."""

    mean: Any
    root: Any

    def at(self, noise: Any) -> Any:
        return self.mean + (noise * self.root if self.root.ndim == 1 else noise @ self.root.T)

    def draw(self, count: int, density: Density, epoch: Iterable[Call], rng: np.random.Generator) -> list[Params]:
        """The sites' values and the draws' statistics. Mirrored pairs make the positions' mean exact."""
        half = rng.normal(size=(math.ceil(count / 2), len(self.mean)))
        noise = np.concatenate([half, -half])[:count]
        positions, total, n_calls = self.at(noise), np.zeros(count), 0
        for call in epoch:
            lanes = lanes_for(call.batch.n_instances) if density.is_streamed else density.lanes
            params, energy = _params_and_energy(density.space, lanes, call, positions)
            total, n_calls = total + np.asarray(energy), n_calls + 1
        log_density = -total[None] / n_calls
        return [jax.device_get(params), {"lp": log_density, "log_weight": log_density + (noise**2).sum(axis=1) / 2}]


@compiled(2)
def _params_and_energy(space: Space, lanes: int, call: Call, positions: Array) -> tuple[Params, Array]:
    energy = map_in_lanes(partial(space.negative_log_density, call), positions, lanes)
    return params_at.function(space, lanes, call, positions), jnp.where(jnp.isnan(energy), jnp.inf, energy)
