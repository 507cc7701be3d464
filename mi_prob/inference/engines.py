"""Choose how the data is held for a search for optima, and which of the solver's loops runs on it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mi_prob.batch import Dataset, Fold, Layout
from mi_prob.batch.tiles import TiledLayout
from mi_prob.inference.calls import Call
from mi_prob.inference.passes import Passes
from mi_prob.inference.problem import Problem, lanes_for
from mi_prob.inference.sites import Space
from mi_prob.inference.solver.lanes import Optima, Task, maximise
from mi_prob.inference.solver.stepwise import maximise_few
from mi_prob.inference.solver.streaming import maximise_in_passes

_MOST_OF_A_SHORT_JOB = 24
# Tiles are a second copy of the features, and gain nothing once reading that from memory sets the pace.
_MOST_CELLS_IN_TILES = 2**23
# Below this gradient per bag lies the rounding of float32 products.
_LEAST_SINGLE_TOLERANCE = 1e-6


class Engine(NamedTuple):
    call: Call
    """With a problem for each fold."""
    run: Callable[..., Optima]
    """From each problem's fold, the task, its space, the curvature, the starts' noise and a report."""
    least_tolerance: float = 0.0


def engine_for(problem: Problem, data: Dataset, folds: Fold, y: np.ndarray, is_rough: bool, padding: int) -> Engine:
    """`folds` has a leading axis, and `padding` is for a plain `Layout`."""
    if problem.needs_only_bag_means or not (problem.runs_in_blocks and data.needs_blocks):
        call = problem.call(Layout(data, padding, bag_means=problem.needs_only_bag_means), folds, y)
        # On bags' means, a step costs less than calling it from Python would.
        return Engine(call, partial(_compiled_or_stepwise, 0 if problem.needs_only_bag_means else _MOST_OF_A_SHORT_JOB))
    least_tolerance = _LEAST_SINGLE_TOLERANCE * data.blocks.is_single
    has_room = not data.blocks.on_disk and data.features.size <= _MOST_CELLS_IN_TILES
    if problem.sees_only_sums and (is_rough or data.is_sample) and has_room:
        return Engine(problem.call(TiledLayout(data), folds, y), partial(_stepwise, data.blocks.dtype), least_tolerance)
    passes = Passes(problem, data, folds, y)
    return Engine(passes.call, partial(maximise_in_passes, passes), least_tolerance)


def _compiled_or_stepwise(most_stepwise: int, fold_of: np.ndarray, task: Task, space: Space, *rest: Any) -> Optima:
    loop = maximise_few if len(fold_of) <= most_stepwise else maximise
    return loop(task, space, len(fold_of), lanes_for(task.call.batch.n_instances), *rest)


def _stepwise(precision: Any, fold_of: np.ndarray, task: Task, space: Space, *rest: Any) -> Optima:
    lanes = lanes_for(task.call.batch.n_instances)
    return maximise_few(task, space, len(fold_of), lanes, *rest, precision=precision)
