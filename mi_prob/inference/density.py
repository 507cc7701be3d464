"""What passes between an inference method and a model, whether of labels or of features."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob._support.progress import Report
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.sites import Params, Space, draw_from_prior

SHARE_OF_STARTS = 0.05
"""Of a posterior's progress bar."""


class Target(Protocol):
    """A model with its training data."""

    def maximise(self, folds: Sequence[Any], report: Report) -> list[Any]:
        """Each fold's MAP estimate."""

    def density(self, fold: Any, max_instances: int | None = None) -> Density:
        """The fold's posterior; with `max_instances`, in minibatches."""

    def densities(self, folds: Sequence[Any], chains: int) -> Iterator[list[Density]]:
        """Each fold's posterior, in groups that can run side by side with so many chains each."""


class Method:
    """A way to fit a model."""

    progress: bool | None
    _needs_a_mode: ClassVar[bool] = False
    _folds_per_pass: ClassVar[int] = 1
    """How many folds `_infer` takes at a time."""

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        """One fit per fold."""
        raise NotImplementedError


class Check(NamedTuple):
    """Draws of short chains that started from an approximation. They are not saved."""

    fit: Any
    chains: int
    has_moved: bool


class Sampling(NamedTuple):
    """How draws were made. The chains lie one after the other on the parameters' axis of draws."""

    method: Any
    stats: dict[str, np.ndarray]
    """(problems, chains, draws) arrays. An approximation has one chain, and "log_weight": log posterior over itself."""
    misses_a_mode: bool = False
    """For an approximation, whether an optimum about as good as its own lies far outside it."""
    check: Check | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """(chains, draws)"""
        return self.stats["lp"].shape[1:]

    def export(self) -> dict[str, Any]:
        return {"method": self.method, "stats": self.stats, "misses_a_mode": self.misses_a_mode}

    @classmethod
    def restored(cls, saved: dict[str, Any] | None) -> Sampling | None:
        return cls(saved["method"], saved["stats"], saved["misses_a_mode"]) if saved else None

    @property
    def is_approximation(self) -> bool:
        return "log_weight" in self.stats


class Starts(NamedTuple):
    positions: np.ndarray
    """(problems, starts, size)"""
    status: Any
    n_iter: Any
    """Of any search for the modes."""
    optima: Params | None = None
    """All that are about as good as the best."""


@dataclass(frozen=True)
class Density:
    """The posteriors of one or more independent problems that share a model, on an unconstrained scale."""

    space: Space
    calls: Sequence[Call]
    lanes: int
    seed: int
    target_accept: float

    def for_chains(self) -> Density:
        """The same in any coordinates that the model offers to Markov chains."""
        return replace(self, space=replace(self.space, is_for_chains=True))

    def modes(self, report: Report) -> Starts:
        raise NotImplementedError

    def starts(self, count: int, report: Report) -> Starts:
        """For a method that does not rest on a mode."""
        raise NotImplementedError

    def jitter(self, count: int) -> np.ndarray:
        """Added to the starts of chains, which must begin apart for R-hat to mean anything."""
        raise NotImplementedError

    @property
    def runs_in_tiles(self) -> bool:
        """See `batch/tiles.py`."""
        return False

    @property
    def is_streamed(self) -> bool:
        """Whether `calls` holds only a minibatch."""
        return False

    @property
    def n_rows(self) -> int:
        """A measure of one gradient's cost."""
        return sum(len(call.batch.weights) for call in self.calls)

    def epoch(self, rng: np.random.Generator, thrifty: bool = False) -> Iterator[Call]:
        """Of a single problem: minibatches, whose mean log density is the posterior's. See `Minibatches.epoch`."""
        yield self.calls[0]

    def for_whole_passes(self) -> Density:
        """The same in as few minibatches as memory allows."""
        return self

    def as_fit(self, params: Params, sampling: Sampling, starts: Starts) -> Any:
        """From draws with the leading axes (problems, draws)."""
        raise NotImplementedError

    def reported(self, fit: Any) -> Params:
        """The draws that a diagnosis will judge, up to each entry's units."""
        return fit.params

    def judged(self, params: Params) -> Params:
        """As `reported`, from the sites of separate problems."""
        return params


def sites_at(densities: Sequence[Density], positions: np.ndarray) -> Params:
    """The sites' values at (problems, ..., size) positions, with the same leading axes."""
    space, calls = densities[0].space, [call for each in densities for call in each.calls]
    flat = positions.reshape(len(calls), -1, space.size)
    lanes = min(densities[0].lanes, flat.shape[1])
    params = stack([jax.device_get(params_at(space, lanes, *pair)) for pair in zip(calls, flat, strict=True)])
    return {name: values.reshape(positions.shape[:-1] + values.shape[2:]) for name, values in params.items()}


def from_prior(space: Space, call: Call, count: int, seed: int) -> dict[str, np.ndarray]:
    params = jax.device_get(_prior(space, count, call, seed))
    if improper := [name for name, values in params.items() if not np.isfinite(values).all()]:
        raise ValueError(f"The prior of {improper[0]!r} is improper, or so vague that its draws overflow.")
    return params


@compiled(1)
def place(space: Space, call: Call, given: Params, noise: Any) -> Array:
    """A start: `given` where it has a value inside the support, and `noise` elsewhere."""
    return space.start(call, given, noise)[0]


@compiled(2)
def params_at(space: Space, lanes: int, call: Call, positions: Array) -> Params:
    return map_in_lanes(partial(space.params, call, derived=True), positions, lanes)


@compiled(2)
def _prior(space: Space, count: int, call: Call, seed: Any) -> Params:
    return jax.vmap(partial(draw_from_prior, space, call))(jax.random.split(jax.random.key(seed), count))


def map_in_lanes(function: Any, rows: Array, lanes: int) -> Any:
    """`lanes` rows at a time. Repeating some to fill the last pass saves compiling the function twice."""
    filled = jnp.resize(rows, (math.ceil(len(rows) / lanes), lanes, *rows.shape[1:]))
    results = lax.map(jax.vmap(function), filled)
    return jax.tree.map(lambda values: values.reshape(len(filled) * lanes, *values.shape[2:])[: len(rows)], results)


def stack(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)
