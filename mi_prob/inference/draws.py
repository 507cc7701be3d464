"""Posterior and prior draws of any problems that share a model, as values of its sites."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob._support.progress import Report
from mi_prob.inference import normal, nuts
from mi_prob.inference.calls import Call
from mi_prob.inference.settings import NUTS, Laplace, Method
from mi_prob.inference.sites import Params, Space, draw_from_prior


class Sampling(NamedTuple):
    """How draws were made. The chains lie one after the other on the parameters' axis of draws."""

    method: Method
    stats: dict[str, np.ndarray]
    """(problems, chains, draws) arrays. An approximation has one chain, and "log_weight": log posterior over itself."""
    misses_a_mode: bool = False
    """For an approximation, whether an optimum about as good as its own lies far outside it."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(chains, draws)"""
        return self.stats["lp"].shape[1:]


class Draws(NamedTuple):
    params: dict[str, np.ndarray]
    """Each has the leading axes (problems, draws)."""
    sampling: Sampling


def by_nuts(
    settings: NUTS,
    space: Space,
    calls: Sequence[Call],
    starts: np.ndarray,
    target_accept: float,
    seed: int,
    lanes: int,
    report: Report,
) -> Draws:
    """`target_accept` applies if the settings have none."""
    settings = replace(settings, target_accept=settings.target_accept or target_accept)
    positions, stats = nuts.run_chains(settings, space, calls, starts, seed, report)
    positions = positions.reshape(len(calls), -1, space.size)
    params = [jax.device_get(_params(space, lanes, *pair)) for pair in zip(calls, positions, strict=True)]
    return Draws(_stack(params), Sampling(settings, stats))


def by_laplace(
    settings: Laplace, space: Space, calls: Sequence[Call], modes: np.ndarray, seed: int, lanes: int, report: Report
) -> Draws:
    rng, parts = np.random.default_rng(seed), []
    for call, mode in zip(calls, modes, strict=True):
        parts.append(_from_normal(normal.laplace(space, call, mode, lanes), settings.draws, space, [call], rng, lanes))
        report(1 / len(calls))
    params, stats = _stack(parts)
    return Draws(params, Sampling(settings, stats))


def from_guide(
    settings: Method, guide: normal.Normal, space: Space, epoch: Iterable[Call], seed: int, lanes: int
) -> Draws:
    params, stats = _stack([_from_normal(guide, settings.draws, space, epoch, np.random.default_rng(seed), lanes)])
    return Draws(params, Sampling(settings, stats))


def _from_normal(
    guide: normal.Normal, count: int, space: Space, epoch: Iterable[Call], rng: np.random.Generator, lanes: int
) -> tuple[Params, Params]:
    """The posterior's log density is the mean of those of the calls in `epoch`."""
    positions, log_guide = guide.draw(count, rng)
    total, n_calls = np.zeros(count), 0
    for call in epoch:
        params, energy = _params_and_energy(space, lanes, call, positions)
        total, n_calls = total + np.asarray(energy), n_calls + 1
    log_density = -total[None] / n_calls
    return jax.device_get(params), {"lp": log_density, "log_weight": log_density - log_guide}


def from_prior(space: Space, call: Call, count: int, seed: int) -> dict[str, np.ndarray]:
    params = jax.device_get(_prior(space, count, call, seed))
    if improper := [name for name, values in params.items() if not np.isfinite(values).all()]:
        raise ValueError(f"The prior of {improper[0]!r} is improper, or so vague that its draws overflow.")
    return params


@partial(jax.jit, static_argnums=0)
def place(space: Space, call: Call, given: Params, noise: Any) -> Array:
    """A start: `given` where it has a value inside the support, and `noise` elsewhere."""
    return space.start(call, given, noise)[0]


@partial(jax.jit, static_argnums=(0, 1))
def _params(space: Space, lanes: int, call: Call, positions: Array) -> Params:
    return normal.map_in_lanes(partial(space.params, call, derived=True), positions, lanes)


@partial(jax.jit, static_argnums=(0, 1))
def _params_and_energy(space: Space, lanes: int, call: Call, positions: Array) -> tuple[Params, Array]:
    energy = normal.map_in_lanes(partial(space.negative_log_density, call), positions, lanes)
    return _params(space, lanes, call, positions), jnp.where(jnp.isnan(energy), jnp.inf, energy)


@partial(jax.jit, static_argnums=(0, 1))
def _prior(space: Space, count: int, call: Call, seed: Any) -> Params:
    return jax.vmap(partial(draw_from_prior, space, call))(jax.random.split(jax.random.key(seed), count))


def _stack(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)
