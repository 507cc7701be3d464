"""What passes between an inference method and a model, whether of labels or of features."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


class Method:
    """A way to fit a model."""

    progress: bool | None
    _needs_a_mode: ClassVar[bool] = False

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        """One fit per fold. A method that makes draws takes one fold at a time."""
        raise NotImplementedError


class Sampling(NamedTuple):
    """How draws were made. The chains lie one after the other on the parameters' axis of draws."""

    method: Any
    stats: dict[str, np.ndarray]
    """(problems, chains, draws) arrays. An approximation has one chain, and "log_weight": log posterior over itself."""
    misses_a_mode: bool = False
    """For an approximation, whether an optimum about as good as its own lies far outside it."""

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

    def modes(self, report: Report) -> Starts:
        raise NotImplementedError

    def starts(self, count: int, report: Report) -> Starts:
        """For a method that does not rest on a mode."""
        raise NotImplementedError

    def jitter(self, count: int) -> np.ndarray:
        """Added to the starts of chains, which must begin apart for R-hat to mean anything."""
        raise NotImplementedError

    def epoch(self, rng: np.random.Generator) -> Iterator[Call]:
        """Minibatches, whose mean log density is the posterior's."""
        raise NotImplementedError

    def as_fit(self, params: Params, sampling: Sampling, starts: Starts) -> Any:
        """From draws with the leading axes (problems, draws)."""
        raise NotImplementedError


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
