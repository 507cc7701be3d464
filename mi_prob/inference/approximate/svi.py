"""Stochastic variational inference with a normal guide."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob._support.checks import check_count, check_positive
from mi_prob._support.progress import Report, part_of
from mi_prob.inference.approximate.approximation_check import checked_fit
from mi_prob.inference.approximate.normal import Normal
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import SHARE_OF_STARTS, Method, Target
from mi_prob.inference.sites import NOT_FINITE, Space

_MOST_FOR_FULL_RANK = 500
_PARTICLES = 8
_FIRST_SD = 0.05
_SHORT_MEMORY = 100


@dataclass(frozen=True)
class SVI(Method):
    """Stochastic variational inference: the closest normal distribution, found from minibatches of whole bags.

    Parameters
    ----------
    steps : of Adam, whose `learning_rate` falls to 0 along a cosine
    draws : how many to keep from the result
    max_instances : in one minibatch; a bag is never split, so larger bags get larger minibatches
    full_rank : whether to learn correlations; by default if there are at most 500 parameters
    progress : as in `MCMC`
    """

    steps: int = 4000
    draws: int = 2000
    max_instances: int = 4096
    learning_rate: float = 0.05
    full_rank: bool | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, least in {"steps": 1, "draws": 50, "max_instances": 1}.items():
            check_count(getattr(self, name), name, least)
        check_positive(self.learning_rate, "learning_rate")

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        [fold] = folds
        density = target.density(fold, self.max_instances)
        starts, rng = density.starts(1, part_of(report, SHARE_OF_STARTS)), np.random.default_rng([density.seed, 1])
        minibatches = itertools.chain.from_iterable(density.epoch(rng, thrifty=True) for _ in itertools.count())
        guide = _fit_guide(self, density.space, minibatches, starts.positions[0, 0], density.seed, part_of(report, 0.6))
        density, rng = density.for_whole_passes(), np.random.default_rng(density.seed + 1)
        return [checked_fit(self, density, [guide], starts, rng, part_of(report, 0.4 - SHARE_OF_STARTS))]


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


def _fit_guide(
    settings: SVI, space: Space, minibatches: Iterator[Call], start: np.ndarray, seed: int, report: Report
) -> Normal:
    """Maximise the evidence lower bound. Each minibatch's density must be an unbiased estimate of the whole."""
    full_rank = space.size <= _MOST_FOR_FULL_RANK if settings.full_rank is None else settings.full_rank
    guide = _Guide(start, np.full(space.size, math.log(_FIRST_SD)), np.zeros((space.size,) * 2) if full_rank else None)
    moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), _first_moments.shapes(guide))
    rng = np.random.default_rng(seed)
    rates = settings.learning_rate * (1 + np.cos(np.linspace(0, np.pi, settings.steps, endpoint=False))) / 2
    for step, (rate, call) in enumerate(zip(rates, minibatches, strict=False)):
        half = rng.normal(size=(_PARTICLES // 2, space.size))
        memory = _memory(step, settings.steps)
        guide, moments = _improve(space, call, guide, moments, np.concatenate([half, -half]), rate, memory)
        if not np.isfinite(guide.mean).all():
            raise ValueError("SVI met a density that is not finite; lower learning_rate." if step else NOT_FINITE)
        report(1 / settings.steps)
    return jax.device_get(compiled()(_Guide.normal)(guide))


def _memory(step: int, steps: int) -> float:
    """Over how many steps Adam averages the squared gradients.

    It is short at first, to forget the first gradients, which are far larger than the later ones. But a short memory
    damps a rare large gradient, such as a huge bag's, and so shifts the optimum.
    """
    return float(max(_SHORT_MEMORY, steps / 4 if 2 * step >= steps else 0))


def _adam(memory: Any = _SHORT_MEMORY) -> Any:
    import optax  # It is slow to import, and only SVI needs it.

    return optax.scale_by_adam(b2=1 - 1 / memory)


@compiled()
def _first_moments(guide: _Guide) -> Any:
    return _adam().init(guide)


@compiled(1)
def _improve(
    space: Space, call: Call, guide: _Guide, moments: Any, noise: Array, rate: Array, memory: Array
) -> tuple[_Guide, Any]:
    def negative_bound(guide: _Guide) -> Array:
        positions, fixed = guide.normal().at(noise), lax.stop_gradient(guide.normal())
        # Holding the guide's own density fixed makes the gradient's noise vanish at an exact fit (Roeder et al. 2017).
        if fixed.root.ndim == 1:
            whitened = (positions - fixed.mean) / fixed.root
        else:
            whitened = jax.scipy.linalg.solve_triangular(fixed.root, (positions - fixed.mean).T, lower=True).T
        energies = jax.vmap(partial(space.negative_log_density, call))(positions)
        return jnp.mean(energies - (whitened**2).sum(axis=1) / 2)

    direction, moments = _adam(memory).update(jax.grad(negative_bound)(guide), moments)
    return jax.tree.map(lambda value, change: value - rate * change, guide, direction), moments
