"""MAP estimates of any `Problem`, for any number of weightings of one data set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mi_prob._support.progress import Report, part_of, silent
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout
from mi_prob.inference.calls import Call, Varying, narrow, take
from mi_prob.inference.minimise import Stopping
from mi_prob.inference.point import Estimates, Task, maximise
from mi_prob.inference.problem import Fit, Problem, lanes_for, stack_folds
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.tracing import find_space

# In every standardised parameter.
_SAME_MODE = 0.2


def fit_folds(
    problem: Problem,
    data: Dataset,
    y: np.ndarray,
    folds: Sequence[Fold],
    report: Report = silent,
    starts: Sequence[Params] | None = None,
) -> list[Fit]:
    """The best MAP estimate for each fold, over the problem's own starts unless others are given."""
    starts = starts or [problem.starts(data, y, fold) for fold in folds]
    found, fold_of = find_optima(problem, data, y, folds, report, starts)
    winners = _best_per_fold(found, fold_of, 1)
    return [_as_fit(problem, found, best, fold) for best, fold in zip(winners, folds, strict=True)]


def find_optima(
    problem: Problem,
    data: Dataset,
    y: np.ndarray,
    folds: Sequence[Fold],
    report: Report,
    starts: Sequence[Params],
    unconstrained: bool = False,
) -> tuple[Estimates, np.ndarray]:
    """Where each start that survives screening ends, and its fold. See `Space.unconstrained`."""
    counts = np.array([problem.count_starts(start) for start in starts])
    fold_of = np.repeat(np.arange(len(folds)), counts)
    start_of = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    stacked = stack_folds(folds)
    with jax.enable_x64(True):
        # One fit at a time is usually one of many on similar data, as in scikit-learn's cross-validation, and gains
        # most from sharing compiled code. A batch of folds gains more from having little filler.
        layout = Layout(data, 2 if len(folds) == 1 else 16, bag_means=problem.bag_means)
        labels = layout.labels(stacked.standardised(y))
        seen = labels if stacked.target is None else Varying.each(labels)
        call = Call.of(problem.model, layout.batch(stacked, Varying.each), seen, problem.hyper)
        stopping = Stopping(0, Varying.each(problem.tol * stacked.weights.sum(axis=1)), 1e-15)
        given = jax.tree.map(lambda *parts: Varying.each(np.concatenate(parts)), *starts)
        space = find_space(take(call, 0))
        space = space.unconstrained() if unconstrained else space
        check_space(problem, space, given)
        lanes = lanes_for(layout.sizes.sum())

        def solve(
            start: Params, fold_of: np.ndarray, max_iter: np.ndarray, share: float, noise: Any = None
        ) -> Estimates:
            limits = narrow(stopping, fold_of)._replace(max_iter=Varying.each(max_iter))
            task = Task(narrow(call, fold_of), start, limits)
            return maximise(
                task, space, len(fold_of), lanes, problem.curvature, noise=noise, report=part_of(report, share)
            )

        def noise(index: int) -> np.ndarray:
            return problem.noise(start_of[index], space)

        steps, survivors = problem.screening or (0, counts.max())
        crowded, most = counts[fold_of] > survivors, np.broadcast_to(problem.max_iter, len(folds))
        if not crowded.any():
            found = solve(given, fold_of, most[fold_of], 1, noise)
        else:
            # The other folds take no step yet, so that each ends where it would if fitted alone.
            found = solve(given, fold_of, np.where(crowded, np.minimum(steps, most[fold_of]), 0), 0.5, noise)
            kept = (_distinct_per_fold if problem.seeks_modes else _best_per_fold)(found, fold_of, survivors)
            fold_of = fold_of[kept]
            found = solve(jax.tree.map(Varying.each, found.pick(kept).params), fold_of, most[fold_of], 0.5)
    return found, fold_of


def check_space(problem: Problem, space: Space, given: Params) -> None:
    if problem.n_classes and space.n_outcomes != problem.n_classes:
        allowed = "is not a class" if space.n_outcomes is None else f"has {space.n_outcomes} classes"
        raise ValueError(
            f'The labels have {problem.n_classes} classes, but the model\'s site "y" {allowed}. Use a Bernoulli '
            "for two classes; for more, a Categorical or scikit-learn's OneVsRestClassifier."
        )
    if strangers := set(given) - set(space.names):
        raise ValueError(f"A starting value is given for {strangers.pop()!r}, which is not a site of the model.")


def _best_per_fold(found: Estimates, fold_of: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((np.nan_to_num(found.objective, nan=np.inf), fold_of))
    return order[np.arange(len(order)) - np.searchsorted(fold_of, fold_of) < count]


def _distinct_per_fold(found: Estimates, fold_of: np.ndarray, count: int) -> np.ndarray:
    points = np.hstack([values.reshape(len(values), -1) for values in found.params.values()])
    kept: dict[int, list[int]] = {}
    for start in _best_per_fold(found, fold_of, len(points)):
        own = kept.setdefault(fold_of[start], [])
        if len(own) < count and not (np.abs(points[own] - points[start]).max(axis=1) < _SAME_MODE).any():
            own.append(start)
    return np.concatenate(list(kept.values()))


def _as_fit(problem: Problem, found: Estimates, best: int, fold: Fold) -> Fit:
    params = {name: values[[best]] for name, values in found.params.items()}
    return Fit(
        params, fold, float(found.objective[best]), problem.final_status(found.status[best]), int(found.n_iter[best])
    )
