"""The solver's lanes on data in blocks. Python drives the steps, and each costs one pass for all lanes together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob._support.progress import Report
from mi_prob.batch.blocks import is_large
from mi_prob.inference.calls import Call, PerProblem
from mi_prob.inference.compiling import compiled
from mi_prob.inference.passes import Passes
from mi_prob.inference.problem import lanes_for
from mi_prob.inference.sites import Space
from mi_prob.inference.solver.lanes import Curvature, Optima, Task, even_lanes, maximise
from mi_prob.inference.solver.stepwise import stepping

# A pass over large data costs far more than any step, so a long history pays even under bounds.
_LEAST_MEMORY = 30
# Numbers in the histories of all lanes.
_MOST_HISTORY = 2**23
# Lanes × rows of a block. With more, the work per instance leaves the processor's cache.
_CELLS_PER_CALL = 2**19
# Lanes × values of the data that can be evaluated in the time that compiling takes. A row costs as some 200 values do.
_COST_OF_COMPILING, _COST_OF_A_ROW = 2**33, 200


def maximise_in_passes(
    passes: Passes, fold_of: np.ndarray, task: Task, space: Space, curvature: Curvature, noise: Any, report: Report
) -> Optima:
    """As `maximise`. The task's call only stands in for those of the blocks, whose problems are `fold_of`."""
    # On large data the likelihood outweighs the penalty, and steps that assume flat directions overshoot.
    if is_large(passes.data.features):
        curvature = curvature._replace(memory=max(curvature.memory, _LEAST_MEMORY), flat_rest=False)
    lanes = max(1, _MOST_HISTORY // (2 * curvature.memory * space.size))
    with passes.running() as run:
        evaluate = Evaluator(passes, run, space, len(fold_of))

        def objective(problems: np.ndarray, points: Array, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = np.zeros(len(points)), np.zeros(points.shape)
            values[running], gradients[running] = evaluate(fold_of[problems[running]], np.asarray(points)[running])
            return values, gradients

        advance = stepping(task, space, curvature, partial(partial, objective), passes.data.blocks.dtype)
        return maximise(task, space, len(fold_of), lanes, curvature, noise, report, advance)


@dataclass
class Evaluator:
    """The objective and its gradient at a point for each of some problems, in one pass."""

    passes: Passes
    run: Callable[..., list[Any]]
    space: Space
    n_problems: int
    _wasted: float = 0

    def __post_init__(self) -> None:
        self._most = lanes_for(self.passes.n_rows, _CELLS_PER_CALL)
        self._width = even_lanes(self.n_problems, self._most)

    def __call__(self, problems: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Few lanes are left towards the end. They get narrower code once the idle ones have cost as much as that."""
        n_rows, n_columns = self.passes.data.features.shape
        self._wasted += -len(problems) % self._width * n_rows * (n_columns + _COST_OF_A_ROW)
        if self._wasted > _COST_OF_COMPILING:
            self._width, self._wasted = even_lanes(len(problems), self._most), 0
        chunks = np.resize(np.arange(len(problems)), (-(-len(problems) // self._width), self._width))
        found = np.mean(self.run(_of_block, self.space, problems[chunks], points[chunks]), axis=0)[: len(problems)]
        return found[:, 0], found[:, 1:]


def _of_block(call: Call, space: Space, problems: np.ndarray, points: np.ndarray) -> np.ndarray:
    leaves, structure = jax.tree.flatten(call)
    varying = tuple(isinstance(leaf, PerProblem) for leaf in leaves)
    tables = [leaf.values if flag else leaf for leaf, flag in zip(leaves, varying, strict=True)]
    return np.vstack([_evaluate(space, structure, varying, tables, *own) for own in zip(problems, points, strict=True)])


@compiled(3)
def _evaluate(space: Space, structure: Any, varying: tuple[bool, ...], tables: Any, *per_lane: Array) -> Array:
    """A row per lane: the objective, and then its gradient. The tables have a row for every problem."""

    def of_lane(problem: Array, point: Array) -> Array:
        own = [table[problem] if flag else table for table, flag in zip(tables, varying, strict=True)]
        return jnp.append(*jax.value_and_grad(space.negative_log_density, 1)(structure.unflatten(own), point))

    return jax.vmap(of_lane)(*per_lane)
