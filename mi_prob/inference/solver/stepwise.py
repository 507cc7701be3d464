"""L-BFGS-B with its loop in Python. All models share the code of a step, and only their objectives are compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from mi_prob._support.progress import Report
from mi_prob.inference.calls import Call, map_problems, take, varying_leaves
from mi_prob.inference.compiling import Effort, compiled, on_device
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.solver import minimise
from mi_prob.inference.solver.lanes import Curvature, Optima, Task, maximise, unless_stopped
from mi_prob.inference.solver.minimise import State, Status, Stopping

Objective = Callable[[Array, np.ndarray], tuple[Any, Any]]
"""From each lane's point, and whether the lane is running, to the values and gradients."""


def maximise_few(
    task: Task,
    space: Space,
    n_problems: int,
    lanes: int,
    curvature: Curvature,
    noise: Any,
    report: Report,
    *,
    precision: Any = None,
) -> Optima:
    """As `maximise`, for a job so short that compiling the whole loop would take longer than running it.

    `precision` is that of the objective, if it is less than float64.
    """

    def objective_of(problems: np.ndarray) -> Objective:
        slopes = _slopes.with_first(space, varying_leaves(task.call), on_device(take(task.call, problems)))
        return lambda points, _: slopes(points)

    advance = stepping(task, space, curvature, objective_of, precision)
    return maximise(task, space, n_problems, lanes, curvature, noise, report, advance)


def stepping(
    task: Task,
    space: Space,
    curvature: Curvature,
    objective_of: Callable[[np.ndarray], Objective],
    precision: Any = None,
) -> Callable[..., tuple[State, Params]]:
    """An `advance` for `maximise`, which goes on until a lane stops. `objective_of` takes each lane's problem."""
    varying = varying_leaves(task)

    def advance(problems: np.ndarray, state: State, fresh: Any, noise: Any, idle_limit: int) -> tuple[State, Params]:
        ends = partial(_ends, space, varying, take(task, problems), noise)
        start, bounds, stopping, _ = ends(state.x)
        state, trials = _restart(curvature.memory, start, bounds, state, fresh)
        objective = objective_of(problems)
        turn = _turn.with_first(curvature.flat_rest, precision, bounds, stopping)
        while np.sum(~(running := np.asarray(state.status) == Status.RUNNING)) < idle_limit:
            state, trials = turn(state, objective(trials, running))
        return state, ends(state.x)[-1]

    return advance


@compiled(2)
def _slopes(space: Space, varying: tuple[bool, ...], call: Call, points: Array) -> tuple[Array, Array]:
    return map_problems(jax.value_and_grad(space.negative_log_density, 1), call, varying, points)


@compiled(2, Effort.LEAST)
def _ends(space: Space, varying: tuple[bool, ...], task: Task, *per_lane: Array) -> tuple[Array, Any, Stopping, Params]:
    """Each lane's start, bounds and limits, and its parameters where it is now."""

    def of_lane(task: Task, noise: Array, x: Array) -> Any:
        return *space.start(task.call, task.start, noise), task.stopping, space.params(task.call, x)

    return map_problems(of_lane, task, varying, *per_lane)


@compiled(1, Effort.LEAST)
def _restart(memory: int, *per_lane: Any) -> tuple[State, Array]:
    """Start the fresh lanes. Also returns where to evaluate all lanes next."""

    def of_lane(start: Array, bounds: Any, state: State, fresh: Array) -> tuple[State, Array]:
        state = minimise.select(fresh, minimise.init(start, bounds, memory), state)
        return state, minimise.next_trial(state, bounds)

    return jax.vmap(of_lane)(*per_lane)


@compiled(2, Effort.LEAST)
def _turn(flat_rest: bool, precision: Any, *per_lane: Any) -> tuple[State, Array]:
    """One step of the running lanes, and where to evaluate them next.

    It knows nothing of the model or the data, so all fits with as many lanes and parameters share its code.
    """

    def of_lane(bounds: Any, stopping: Stopping, state: State, found: Any) -> tuple[State, Array]:
        state = unless_stopped(minimise.step(state, lambda _: found, bounds, stopping, flat_rest, precision), state)
        return state, minimise.next_trial(state, bounds)

    return jax.vmap(of_lane)(*per_lane)
