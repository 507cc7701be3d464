"""Choose the ridges of a pooling rule with coefficients of its own, and of the scores that it pools.

Such fits cost too much for a grid. So each fold climbs from the usual ridges, a factor of 4 at a time, and every fit
starts where the last good one ended. All folds take their steps together.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.batch import Fold
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.estimators.linear.inner_folds import InnerFolds, in_passes
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.rule_starts import usual_ridges
from mi_prob.estimators.training import Training
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.target import LabelTarget

_FACTOR, _MOST_STEPS_AWAY = 4.0, 7
# In the held-out log-likelihood of all bags. A smaller gain is not worth leaving the usual ridges for.
_LEAST_GAIN = 0.5
_SOLVER_STEPS, _TOLERANCE = 50, 1e-3

Place = tuple[int, ...]
"""For each tuned ridge, how many factors it lies above the usual one."""


def climb(
    target: LabelTarget[LinearProblem], tuned: Sequence[str], training: Training, folds: Sequence[Fold], report: Report
) -> np.ndarray:
    """(folds, tuned ridges). Any other stays as the problem has it."""
    rough = target.problem.for_tuning(target)
    solver = rough.solver.rough(_SOLVER_STEPS)._replace(tol=_TOLERANCE)
    found = []
    # Working sets follow the labels, so folds cannot share them.
    is_large = target.problem.runs_on_working_sets and all(WorkingSets.of(target.data, fold) for fold in folds)
    for outer in [[fold] for fold in folds] if is_large else in_passes(folds, len(training.y)):
        inner = InnerFolds.of(training, outer, solver.seed)
        own = replace(rough, solver=solver, working_sets=WorkingSets.of(target.data, outer[0]) if is_large else None)
        found.append(_climb_together(target.problem, own, tuned, inner))
        report(len(outer) / len(folds))
    return np.concatenate(found)


def _climb_together(
    problem: LinearProblem, rough: LabelTarget[LinearProblem], tuned: Sequence[str], inner: InnerFolds
) -> np.ndarray:
    by_name = usual_ridges(problem.pooling, inner.outer)
    usual = np.column_stack([by_name[name] for name in tuned])
    totals = [fold.weights.sum() for fold in inner.outer]
    starts = rough.problem.starts(rough, inner.folds)
    climbs = [_places(len(tuned)) for _ in inner.outer]
    trials: list[Place | None] = [next(own) for own in climbs]
    best = np.zeros(usual.shape)
    least = np.full(len(climbs), np.inf)
    while (going := np.array([trial is not None for trial in trials])).any():
        places = np.array([trial or (0,) * len(tuned) for trial in trials])
        ridges = map(PerProblem.each, (usual * _FACTOR**places)[inner.owner].T)
        penalised = rough.problem.with_ridges(dict(zip(tuned, ridges, strict=True)))
        # A fold that has ended takes no steps, so that the shapes stay the same.
        solver = rough.solver._replace(max_iter=_SOLVER_STEPS * going[inner.owner])
        each = replace(rough, problem=penalised, solver=solver)
        fits = each.maximise(inner.folds, starts=starts)
        losses = problem.in_log_density(inner.mean_losses(problem.held_out_losses(each, fits))[:, 0]) * totals
        gained = going & (losses < least - _LEAST_GAIN)
        best[gained] = places[gained]
        least[gained] = losses[gained]
        starts = [fit.params if gained[k] else start for k, fit, start in zip(inner.owner, fits, starts, strict=True)]
        # From here on, the starts know already which instances matter.
        rough = replace(rough, rounds=1)
        trials = [own.send(gain) if on else None for own, gain, on in zip(climbs, gained, going, strict=True)]
    return usual * _FACTOR**best


def _places(n_ridges: int) -> Generator[Place | None, bool, None]:
    """Yields places to try, and is told whether each is the best so far. It ends with None, at a local optimum."""
    moves = [tuple(sign * axis) for axis in np.eye(n_ridges, dtype=int) for sign in (1, -1)]
    here = (0,) * n_ridges
    seen = {here}
    yield here
    while untried := [
        (move, place)
        for move in moves
        if (place := tuple(np.add(here, move))) not in seen and max(map(abs, place)) <= _MOST_STEPS_AWAY
    ]:
        move, place = untried[0]
        seen.add(place)
        if (yield place):
            here = place
            moves = sorted(moves, key=lambda other: other != move)
    yield None
