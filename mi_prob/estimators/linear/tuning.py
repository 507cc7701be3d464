"""Choose ridges by cross-validation inside each training fold, with all the inner fits in one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mi_prob._support.progress import Report, part_of
from mi_prob.batch import Fold
from mi_prob.estimators.linear.climbing import climb
from mi_prob.estimators.linear.inner_folds import InnerFolds, in_passes
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.settings import LinearSettings
from mi_prob.estimators.training import Training
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.priors.linear import SCORES
from mi_prob.models.priors.shrinkage import Shrinkage


def tune(
    settings: LinearSettings,
    grid: np.ndarray,
    solver: Solver,
    training: Training,
    folds: Sequence[Fold],
    report: Report,
) -> list[dict[str, float]]:
    """For each fold, the ridges that `settings.tuned` names."""
    problem = settings.problem(training.encoding, sampled=False)
    if isinstance(problem.priors.coef, Shrinkage):
        problem = problem.with_ridges({SCORES: 2.0})
    target = LabelTarget(problem, solver, training.data, training.y)
    if settings.pooling.ridges:
        best = climb(target, settings.tuned, training, folds, report)
    else:
        best = _best_of_grid(target, grid, training, folds, report)[:, None]
    return [dict(zip(settings.tuned, own, strict=True)) for own in best]


def _best_of_grid(
    target: LabelTarget[LinearProblem], grid: np.ndarray, training: Training, folds: Sequence[Fold], report: Report
) -> np.ndarray:
    """For each fold, the first ridge with the least held-out loss."""
    rough = target.problem.for_tuning(target)
    losses = []
    for outer in in_passes(folds, len(training.y) * len(grid)):
        inner = InnerFolds.of(training, outer, rough.solver.seed)
        ridges = PerProblem.each(np.tile(grid, len(inner.folds)))
        each = replace(rough, problem=rough.problem.with_ridges({SCORES: ridges}))
        fits = each.maximise([fold for fold in inner.folds for _ in grid], part_of(report, len(outer) / len(folds)))
        losses.append(inner.mean_losses(target.problem.held_out_losses(each, fits)))
    return grid[np.concatenate(losses).argmin(axis=1)]
