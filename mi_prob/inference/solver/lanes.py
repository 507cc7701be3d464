"""MAP estimates of many problems that share a model: folds, starts, penalties.

A fixed number of lanes advance together under `vmap`, which turns the work into matrix products. Between rounds, a
lane whose problem has finished takes the next one, so the memory is bounded and few lanes wait for a slow problem.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob._support.progress import Report, silent
from mi_prob.batch import size_class
from mi_prob.inference.calls import Call, map_problems, take, varying_leaves
from mi_prob.inference.compiling import Effort, compiled
from mi_prob.inference.sites import NOT_FINITE, Params, Space
from mi_prob.inference.solver import minimise
from mi_prob.inference.solver.minimise import State, Status, Stopping

# Control returns to Python this often, for the progress bar and for Ctrl-C.
_TRIPS_PER_ROUND = 40
_NO_HISTORY: Any = None


class Task(NamedTuple):
    """Problems to solve. Any leaf may be `PerProblem`."""

    call: Call
    start: Params
    """Values for some of the latent sites."""
    stopping: Stopping


class Curvature(NamedTuple):
    """How the solver models the objective; see `minimise.step`."""

    memory: int = 20
    flat_rest: bool = False


class Screening(NamedTuple):
    """A fold with more starts than `survivors` drops the worse ones after so many `steps`."""

    steps: int
    survivors: int
    distinct: bool = False
    """Whether it also drops a start that has come close to a better one, to leave room for other modes."""


class Solver(NamedTuple):
    """How hard to look for a model's optima, and from where. None of this changes what the model is."""

    max_iter: Any = 1000
    """One number, or one per fold."""
    tol: float = 1e-7
    """On the largest entry of the gradient, per bag."""
    seed: int = 0
    n_starts: int = 1
    spreads: tuple[float, float] = (0.1, 1.0)
    """Of the first start and of the others, for sites without a given one. Symmetric models have a saddle at 0."""
    curvature: Curvature = Curvature()
    has_kinks: bool = False
    """Whether a maximum may lie on a kink, where the gradient never fades and the solver ends by finding no step."""
    screening: Screening | None = None
    target_accept: float = 0.8
    """For a sampler, unless the user sets it."""
    is_rough: bool = False
    """Whether its fits only feed a search or a stack, and so may round more and take shorter first fits."""

    def rough(self, max_iter: Any) -> Solver:
        return self._replace(max_iter=max_iter, screening=Screening(steps=0, survivors=1), is_rough=True)

    def noise(self, start: int, space: Space) -> np.ndarray:
        spread = np.concatenate([np.full(size, max(size, 1) ** -0.5) for size in space.sizes])
        return np.random.default_rng([self.seed, start]).normal(0, spread * self.spreads[bool(start)])

    def final_status(self, code: Any) -> Status:
        status = Status(int(code))
        if status == Status.INVALID_START:
            raise ValueError(NOT_FINITE)
        return Status.SMALL_DECREASE if status == Status.LINE_SEARCH_FAILED and self.has_kinks else status


class Optima(NamedTuple):
    """Each array has a leading axis of problems."""

    params: dict[str, np.ndarray]
    objective: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray

    def pick(self, problems: Any) -> Optima:
        return jax.tree.map(lambda values: values[problems], self)


def maximise(
    task: Task,
    space: Space,
    n_problems: int,
    lanes: int,
    curvature: Curvature,
    noise: Callable[[int], np.ndarray] | None = None,
    report: Report = silent,
    advance: Callable[..., tuple[State, Params]] | None = None,
) -> Optima:
    """Solve every problem. `noise(problem)` starts the sites that the task leaves open; the default is 0.

    `advance(problems, state, fresh, noise, idle_limit)` may take the place of the compiled round, `_advance`.
    """
    if space.hierarchical:
        raise ValueError(
            f"The priors of other parameters depend on {space.hierarchical[0]!r}. Such a hierarchical prior has no MAP "
            "estimate, since the density grows without limit as its scale shrinks. "
            "Use inference='mcmc', or give the scale a fixed value."
        )
    varying, lanes = varying_leaves(task), even_lanes(n_problems, lanes)
    advance = advance or (lambda problems, *rest: _advance(space, curvature, varying, take(task, problems), *rest))
    state = _blank(space.size, curvature.memory, lanes)
    problem_of, offsets = np.zeros(lanes, int), np.zeros((lanes, space.size))
    busy = np.zeros(lanes, bool)
    n_started = 0
    finished: list[tuple[np.ndarray, Optima]] = []
    while n_started < n_problems or busy.any():
        fresh = ~busy & (np.cumsum(~busy) <= n_problems - n_started)
        problem_of[fresh] = n_started + np.arange(fresh.sum())
        n_started += int(fresh.sum())
        busy |= fresh
        if noise is not None:
            offsets = offsets.copy()
            offsets[fresh] = np.reshape([noise(problem) for problem in problem_of[fresh]], (-1, space.size))
        idle_limit = max(1, lanes // 8) if n_started < n_problems else lanes
        state, params = advance(problem_of, state, fresh, offsets, idle_limit)
        if (done := busy & (np.asarray(state.status) != Status.RUNNING)).any():
            found = Optima(*jax.device_get((params, state.value, state.status, state.n_iter)))
            finished.append((problem_of[done], found.pick(done)))
            busy &= ~done
            report(done.sum() / n_problems)
    problems, estimates = jax.tree.map(lambda *parts: np.concatenate(parts), *finished)
    return estimates.pick(np.argsort(problems))


@compiled(3, Effort.MOST)
def _advance(
    space: Space,
    curvature: Curvature,
    varying: tuple[bool, ...],
    task: Task,
    state: State,
    fresh: Array,
    noise: Array,
    idle_limit: Array,
) -> tuple[State, Params]:
    """Start the `fresh` lanes anew, then step until `idle_limit` lanes have stopped or the round is over."""

    def step(task: Task, state: State, bounds: minimise.Bounds) -> State:
        evaluate = jax.value_and_grad(partial(space.negative_log_density, task.call))
        return unless_stopped(minimise.step(state, evaluate, bounds, task.stopping, curvature.flat_rest), state)

    def goes_on(carry: tuple[Array, State]) -> Array:
        trip, state = carry
        return (trip < _TRIPS_PER_ROUND) & (jnp.sum(state.status != int(Status.RUNNING)) < idle_limit)

    state, bounds = map_problems(partial(_begin, space, curvature), task, varying, state, fresh, noise)
    _, state = lax.while_loop(
        goes_on,
        lambda carry: (carry[0] + 1, map_problems(step, task, varying, carry[1], bounds)),
        (jnp.int32(0), state),
    )
    return state, map_problems(lambda task, x: space.params(task.call, x), task, varying, state.x)


def unless_stopped(stepped: State, before: State) -> State:
    # A lane that has stopped has no use for its history, and keeping that too would copy it.
    new, old = (each._replace(history=_NO_HISTORY) for each in (stepped, before))
    kept = minimise.select(before.status == int(Status.RUNNING), new, old)
    return kept._replace(history=stepped.history)


def _begin(
    space: Space, curvature: Curvature, task: Task, state: State, fresh: Array, noise: Array
) -> tuple[State, minimise.Bounds]:
    start, bounds = space.start(task.call, task.start, noise)
    return minimise.select(fresh, minimise.init(start, bounds, curvature.memory), state), bounds


def even_lanes(n_problems: int, most: int) -> int:
    """As many lanes as make every pass over the problems equally full, rounded so that similar jobs share code."""
    return size_class(math.ceil(n_problems / math.ceil(n_problems / most)), 16)


def _blank(size: int, memory: int, lanes: int) -> State:
    return jax.tree.map(lambda leaf: np.zeros((lanes, *leaf.shape), leaf.dtype), _first.shapes(memory, np.zeros(size)))


@compiled(1)
def _first(memory: int, start: Array) -> State:
    return minimise.init(start, None, memory)
