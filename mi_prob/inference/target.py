"""A model of labels with its training data: its MAP estimates for any number of folds, its posterior and its prior."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

import jax
import numpy as np
from sklearn.utils import gen_even_slices

from mi_prob._support.progress import Report, part_of, silent
from mi_prob.batch import Dataset, Fold, Layout
from mi_prob.batch.minibatches import Minibatches
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.inference.calls import Call, PerProblem, narrow, take
from mi_prob.inference.density import Density, from_prior, stack
from mi_prob.inference.engines import engine_for
from mi_prob.inference.label_density import LabelDensity
from mi_prob.inference.problem import Fit, P, Problem, lanes_for, padding_for
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.solver.lanes import Optima, Screening, Solver, Task
from mi_prob.inference.solver.minimise import Stopping
from mi_prob.inference.tracing import find_space

# In every standardised parameter.
_SAME_MODE = 0.2
_MEMORY_OF_A_ROUND = 10
_ROUGH_STEPS, _ROUGH_TOLERANCE = 90, 1e-4
_AFTER_A_ROUGH_FIT = Screening(steps=8, survivors=1)


@dataclass(frozen=True)
class LabelTarget(Generic[P]):
    problem: P
    solver: Solver
    data: Dataset
    """As `Problem.prepare` gives it."""
    y: np.ndarray
    working_sets: WorkingSets | None = None
    """If given, optima are rough ones that are found on these. All folds must lie within the sets' own."""
    rounds: int = 3
    """Each draws new working sets, around the instances that have come to matter."""

    def maximise(
        self, folds: Sequence[Fold], report: Report = silent, starts: Sequence[Params] | None = None
    ) -> list[Fit]:
        """The best MAP estimate for each fold, over the problem's own starts unless others are given."""
        if not starts and (rough := self._rough_optima(folds)):
            solver = self.solver._replace(screening=_AFTER_A_ROUGH_FIT)
            return replace(self, solver=solver).maximise(folds, report, rough)
        found, fold_of = self.optima(folds, starts or self.problem.starts(self, folds), report)
        fits = []
        for best, fold in zip(_best_per_fold(found, fold_of, 1), folds, strict=True):
            params, [objective], [status], [n_iter] = found.pick([best])
            fits.append(Fit(params, fold, float(objective), self.solver.final_status(status), int(n_iter)))
        return fits

    def optima(
        self, folds: Sequence[Fold], starts: Sequence[Params], report: Report = silent, unconstrained: bool = False
    ) -> tuple[Optima, np.ndarray]:
        """Where each start that survives screening ends, and its fold. See `Space.unconstrained`."""
        problem, solver = self.problem, self.solver
        if self.working_sets and problem.runs_on_working_sets:
            return self._in_rounds(self.working_sets, folds, starts, report)
        counts = np.array([self.count_starts(start) for start in starts])
        fold_of = np.repeat(np.arange(len(folds)), counts)
        start_of = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        stacked, padding = stack(folds), padding_for(len(set(map(id, folds))))
        call, run, least_tol = engine_for(problem, self.data, stacked, self.y, solver.is_rough, padding)
        tol = max(solver.tol, least_tol)
        stopping = Stopping(0, PerProblem.each(tol * stacked.weights.sum(axis=1)), 1e-15)
        given = jax.tree.map(lambda *parts: PerProblem.each(np.concatenate(parts)), *starts)
        space = self._space(take(call, 0), given)
        space = space.unconstrained() if unconstrained else space

        def solve(start: Params, fold_of: np.ndarray, max_iter: Any, share: float, noise: Any = None) -> Optima:
            limits = narrow(stopping, fold_of)._replace(max_iter=PerProblem.each(max_iter))
            task = Task(narrow(call, fold_of), start, limits)
            return run(fold_of, task, space, solver.curvature, noise, part_of(report, share))

        def noise(index: int) -> np.ndarray:
            return solver.noise(start_of[index], space)

        steps, survivors, distinct = solver.screening or Screening(0, counts.max())
        crowded, most = counts[fold_of] > survivors, np.broadcast_to(solver.max_iter, len(folds))
        if not crowded.any():
            return solve(given, fold_of, most[fold_of], 1, noise), fold_of
        # The other folds take no step yet, so that each ends where it would if fitted alone.
        found = solve(given, fold_of, np.where(crowded, np.minimum(steps, most[fold_of]), 0), 0.5, noise)
        kept = (_distinct_per_fold if distinct else _best_per_fold)(found, fold_of, survivors)
        fold_of = fold_of[kept]
        return solve(jax.tree.map(PerProblem.each, found.pick(kept).params), fold_of, most[fold_of], 0.5), fold_of

    def _in_rounds(
        self, sets: WorkingSets, folds: Sequence[Fold], starts: Sequence[Params], report: Report
    ) -> tuple[Optima, np.ndarray]:
        curvature = self.solver.curvature._replace(memory=_MEMORY_OF_A_ROUND)
        solver = self.solver._replace(max_iter=-(-self.solver.max_iter // self.rounds), curvature=curvature)
        for _ in range(self.rounds):
            directions = [
                self._of_fold(k).problem.emphasis(start).reshape(-1, len(scale)) * scale
                for k, (start, scale) in enumerate(zip(starts, stack(folds).features.inverse_scale, strict=True))
            ]
            small = LabelTarget(self.problem, solver, sets.draw(np.vstack(directions), self.data), self.y)
            found, fold_of = small.optima(folds, starts, part_of(report, 1 / self.rounds))
            del small  # Or two sets would be in memory while the next is drawn.
            starts = [found.pick(fold_of == k).params for k in range(len(folds))]
        return found, fold_of

    def _rough_optima(self, folds: Sequence[Fold]) -> list[Params] | None:
        """From each of the problem's starts, if working sets would make that much quicker."""
        if self.working_sets or not self.problem.starts_on_working_sets:
            return None
        sets = [WorkingSets.of(self.data, fold) for fold in folds]
        if not all(sets):
            return None
        solver = self.solver._replace(max_iter=_ROUGH_STEPS, tol=_ROUGH_TOLERANCE)
        found = []
        for k, fold in enumerate(folds):
            own = replace(self._of_fold(k), solver=solver, working_sets=sets.pop(0))
            found.append(own.optima([fold], own.problem.starts(own, [fold]))[0].params)
        return found

    def _of_fold(self, k: int) -> Self:
        return replace(self, problem=self.problem.with_hyper(**take(self.problem.hyper, k)))

    def density(self, fold: Fold, max_instances: int | None = None) -> Density:
        problem, solver, minibatches = self.problem, self.solver, None
        if max_instances is None or problem.needs_only_bag_means:
            call = problem.call(Layout(self.data, 4, bag_means=problem.needs_only_bag_means), fold, self.y)
        else:
            minibatches = Minibatches(self.data, fold, max_instances)
            layout, part, bags = next(minibatches.epoch(np.random.default_rng(solver.seed)))
            call = problem.call(layout, part, self.y[bags])
        return self._density(call, fold, problem.starts(self, [fold])[0], minibatches)

    def densities(self, folds: Sequence[Fold], chains: int) -> Iterator[list[Density]]:
        """They share one copy of the data."""
        problem, layout = self.problem, Layout(self.data, 4, bag_means=self.problem.needs_only_bag_means)
        call, starts, found = problem.call(layout, stack(folds), self.y), problem.starts(self, folds), []
        for k, (fold, given) in enumerate(zip(folds, starts, strict=True)):
            found.append(self._of_fold(k)._density(take(call, k), fold, given, None))
        passes = math.ceil(len(folds) / max(1, found[0].lanes // chains))
        return (found[part] for part in gen_even_slices(len(folds), passes))

    def _density(self, call: Call, fold: Fold, given: Params, minibatches: Minibatches | None) -> Density:
        space, solver = self._space(call, given).unconstrained(), self.solver
        shared = (space, [call], lanes_for(call.batch.n_instances), solver.seed, solver.target_accept)
        return LabelDensity(*shared, self, fold, given, minibatches)

    def count_starts(self, given: Params) -> int:
        return max(map(len, given.values()), default=self.solver.n_starts)

    def _space(self, call: Call, given: Params) -> Space:
        space = find_space(call)
        self.problem.outcome.check_site(space.n_outcomes)
        if space.is_ordered:
            self.problem.outcome.check_order()
        if strangers := set(given) - set(space.names):
            raise ValueError(f"A starting value is given for {strangers.pop()!r}, which is not a site of the model.")
        return space


def one_bag_call(problem: Problem, data: Dataset, y: np.ndarray, fold: Fold) -> Call:
    """Priors may depend on the total weight but on no bag's values, so the smallest bag stands in for all."""
    smallest = data.sizes.argmin(axis=0, keepdims=True)
    layout = Layout(problem.prepare(data.select(smallest).load()), 1)
    return problem.call(layout, fold._replace(weights=fold.weights.sum(keepdims=True)), y[smallest])


def sample_prior(problem: Problem, data: Dataset, y: np.ndarray, fold: Fold, count: int, seed: int) -> Fit:
    call = one_bag_call(problem, data, y, fold)
    return Fit(from_prior(find_space(call), call, count, seed), fold)


def _best_per_fold(found: Optima, fold_of: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((np.nan_to_num(found.objective, nan=np.inf), fold_of))
    return order[np.arange(len(order)) - np.searchsorted(fold_of, fold_of) < count]


def _distinct_per_fold(found: Optima, fold_of: np.ndarray, count: int) -> np.ndarray:
    points = np.hstack([values.reshape(len(values), -1) for values in found.params.values()])
    kept: dict[int, list[int]] = {}
    for start in _best_per_fold(found, fold_of, len(points)):
        own = kept.setdefault(fold_of[start], [])
        if len(own) < count and not (np.abs(points[own] - points[start]).max(axis=1) < _SAME_MODE).any():
            own.append(start)
    return np.concatenate(list(kept.values()))
