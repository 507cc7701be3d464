"""Normal approximations to a posterior, on the unconstrained scale: Laplace's, and the variational one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob._support.progress import Report
from mi_prob.inference.calls import Call
from mi_prob.inference.settings import SVI
from mi_prob.inference.sites import NOT_FINITE, Space

_MOST_FOR_LAPLACE = 5000
_MOST_FOR_FULL_RANK = 500
_PARTICLES = 8
_FIRST_SD = 0.05


class Normal(NamedTuple):
    """mean + root @ noise, for standard normal noise. A vector `root` stands for a diagonal matrix."""

    mean: Any
    root: Any

    def at(self, noise: Any) -> Any:
        return self.mean + (noise * self.root if self.root.ndim == 1 else noise @ self.root.T)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Positions and their log density up to a constant. Mirrored pairs make their mean exact."""
        half = rng.normal(size=(math.ceil(count / 2), len(self.mean)))
        noise = np.concatenate([half, -half])[:count]
        return self.at(noise), -(noise**2).sum(axis=1) / 2


def check_size_for_laplace(space: Space) -> None:
    if space.size > _MOST_FOR_LAPLACE:
        raise ValueError(
            f"The Laplace approximation takes at most {_MOST_FOR_LAPLACE:,} unknowns, and this model has "
            f"{space.size:,}. Use inference='svi' or 'nuts'."
        )


def laplace(space: Space, call: Call, mode: np.ndarray, lanes: int) -> Normal:
    hessian = np.asarray(_hessian(space, min(lanes, space.size), call, mode))
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
    if not np.isfinite(hessian).all() or curvatures[0] <= 1e-13 * curvatures[-1]:
        raise ValueError(
            "The Laplace approximation does not exist: at the mode that was found, the posterior is not curved in "
            "every direction. Use inference='nuts', or smooth and proper priors."
        )
    return Normal(mode, axes / np.sqrt(curvatures) @ axes.T)


@partial(jax.jit, static_argnums=(0, 1))
def _hessian(space: Space, lanes: int, call: Call, position: Array) -> Array:
    _, times = jax.linearize(jax.grad(partial(space.negative_log_density, call)), position)
    return map_in_lanes(times, jnp.eye(space.size), lanes)


def map_in_lanes(function: Any, rows: Array, lanes: int) -> Any:
    """`lanes` rows at a time. Repeating some to fill the last pass saves compiling the function twice."""
    filled = jnp.resize(rows, (math.ceil(len(rows) / lanes), lanes, *rows.shape[1:]))
    results = lax.map(jax.vmap(function), filled)
    return jax.tree.map(lambda values: values.reshape(len(filled) * lanes, *values.shape[2:])[: len(rows)], results)


class _Guide(NamedTuple):
    """A triangular root as diag(sd)·(I + below/√d), so that one step size suits all entries whatever the scales."""

    mean: Any
    log_sd: Any
    below: Any

    def normal(self) -> Normal:
        sd, size = jnp.exp(self.log_sd), len(self.mean)
        if self.below is None:
            return Normal(self.mean, sd)
        return Normal(self.mean, sd[:, None] * (jnp.eye(size) + jnp.tril(self.below, -1) / math.sqrt(size)))


def variational(
    settings: SVI, space: Space, minibatches: Iterator[Call], start: np.ndarray, seed: int, report: Report
) -> Normal:
    """Maximise the evidence lower bound. Each minibatch's density must be an unbiased estimate of the whole."""
    full_rank = space.size <= _MOST_FOR_FULL_RANK if settings.full_rank is None else settings.full_rank
    guide = _Guide(start, np.full(space.size, math.log(_FIRST_SD)), np.zeros((space.size,) * 2) if full_rank else None)
    moments, rng = _adam().init(guide), np.random.default_rng(seed)
    rates = settings.learning_rate * (1 + np.cos(np.linspace(0, np.pi, settings.steps, endpoint=False))) / 2
    for step, (rate, call) in enumerate(zip(rates, minibatches, strict=False)):
        half = rng.normal(size=(_PARTICLES // 2, space.size))
        guide, moments = _improve(space, call, guide, moments, np.concatenate([half, -half]), rate)
        if not np.isfinite(guide.mean).all():
            raise ValueError("SVI met a density that is not finite; lower learning_rate." if step else NOT_FINITE)
        report(1 / settings.steps)
    return jax.device_get(guide.normal())


def _adam() -> Any:
    import optax  # It is slow to import, and only SVI needs it.

    # A short memory, since the first gradients are far larger than the later ones.
    return optax.scale_by_adam(b2=0.99)


@partial(jax.jit, static_argnums=0)
def _improve(space: Space, call: Call, guide: _Guide, moments: Any, noise: Array, rate: Array) -> tuple[_Guide, Any]:
    def negative_bound(guide: _Guide) -> Array:
        positions, fixed = guide.normal().at(noise), lax.stop_gradient(guide.normal())
        # Holding the guide's own density fixed makes the gradient's noise vanish at an exact fit (Roeder et al. 2017).
        if fixed.root.ndim == 1:
            whitened = (positions - fixed.mean) / fixed.root
        else:
            whitened = jax.scipy.linalg.solve_triangular(fixed.root, (positions - fixed.mean).T, lower=True).T
        energies = jax.vmap(partial(space.negative_log_density, call))(positions)
        return jnp.mean(energies - (whitened**2).sum(axis=1) / 2)

    direction, moments = _adam().update(jax.grad(negative_bound)(guide), moments)
    return jax.tree.map(lambda value, change: value - rate * change, guide, direction), moments
