"""Laplace's approximation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob._support.checks import check_count
from mi_prob._support.progress import Report, part_of
from mi_prob.inference.approximate.approximation_check import checked_fit
from mi_prob.inference.approximate.normal import Normal
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import SHARE_OF_STARTS, Method, Target, map_in_lanes
from mi_prob.inference.sites import Space

_MOST_PARAMETERS = 5000


@dataclass(frozen=True)
class Laplace(Method):
    """A normal distribution at the posterior's mode, with its curvature. Positive parameters are on a log scale.

    It costs little more than a point estimate, and is good when bags far outnumber parameters.
    """

    draws: int = 2000
    progress: bool | None = None
    _needs_a_mode = True

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", 50)

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        density = target.density(*folds)
        if density.space.size > _MOST_PARAMETERS:
            raise ValueError(
                f"The Laplace approximation takes at most {_MOST_PARAMETERS:,} parameters, and this model has "
                f"{density.space.size:,}. Use inference='mcmc' or 'svi'."
            )
        modes, rng = density.modes(part_of(report, SHARE_OF_STARTS)), np.random.default_rng(density.seed)
        pairs = zip(density.calls, modes.positions, strict=True)
        guides = [_at_mode(density.space, call, mode, density.lanes) for call, [mode] in pairs]
        return [checked_fit(self, density, guides, modes, rng, part_of(report, 1 - SHARE_OF_STARTS))]


def _at_mode(space: Space, call: Call, mode: np.ndarray, lanes: int) -> Normal:
    hessian = np.asarray(_hessian(space, min(lanes, space.size), call, mode))
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
    if not np.isfinite(hessian).all() or curvatures[0] <= 1e-13 * curvatures[-1]:
        raise ValueError(
            "The Laplace approximation does not exist: at the mode that was found, the posterior is not curved in "
            "every direction. Use inference='mcmc', or smooth and proper priors."
        )
    return Normal(mode, axes / np.sqrt(curvatures) @ axes.T)


@compiled(2)
def _hessian(space: Space, lanes: int, call: Call, position: Array) -> Array:
    _, times = jax.linearize(jax.grad(partial(space.negative_log_density, call)), position)
    return map_in_lanes(times, jnp.eye(space.size), lanes)
