"""Choose attention's two ridges by cross-validation inside each training fold.

Its fits cost too much for a grid. So each fold climbs from the usual ridges, a factor of 4 at a time, and every fit
starts where the last good one ended. All folds take their steps together.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.batch import Fold
from mi_prob.estimators.linear.gate_starts import usual_ridges
from mi_prob.estimators.linear.tuning import InnerFolds, in_passes
from mi_prob.estimators.training import Training
from mi_prob.inference.solver.lanes import Screening
from mi_prob.inference.target import LabelTarget

_FACTOR, _MOST_STEPS_AWAY = 4.0, 7
# In the held-out log-likelihood of all bags. A smaller gain is not worth leaving the usual ridges for.
_LEAST_GAIN = 0.5
_SOLVER_STEPS, _TOLERANCE = 50, 1e-3

Place = tuple[int, int]


def best_gated_ridges(
    problem: Any,
    target: LabelTarget,
    tuned: tuple[bool, bool],
    training: Training,
    folds: Sequence[Fold],
    report: Report,
) -> np.ndarray:
    """(folds, 2): the ridges of the effects and of the gates. One that is not `tuned` stays as `problem` has it."""
    rough, found = problem.for_tuning(target), []
    solver = rough.solver._replace(max_iter=_SOLVER_STEPS, tol=_TOLERANCE, screening=Screening(0, 1))
    for outer in in_passes(folds, len(training.y)):
        inner = InnerFolds.of(training, outer, solver.seed)
        found.append(_climb_together(problem, replace(rough, solver=solver), tuned, inner))
        report(len(outer) / len(folds))
    return np.concatenate(found)


def _climb_together(problem: Any, rough: Any, tuned: tuple[bool, bool], inner: InnerFolds) -> np.ndarray:
    usual, totals = usual_ridges(inner.outer)[:, None] * [1 / 4, 1], [fold.weights.sum() for fold in inner.outer]
    starts = rough.problem.starts(rough, inner.folds)
    climbs = [_climb(tuned) for _ in inner.outer]
    trials: list[Place | None] = [next(climb) for climb in climbs]
    best, least = np.zeros((len(climbs), 2)), np.full(len(climbs), np.inf)
    while (going := np.array([trial is not None for trial in trials])).any():
        places = np.array([trial or (0, 0) for trial in trials])
        effects, gates = (usual * _FACTOR**places)[inner.owner].T
        penalised = rough.problem.with_ridges(effects) if tuned[0] else rough.problem
        penalised = penalised.with_gate_ridges(gates) if tuned[1] else penalised
        # A fold that has ended takes no steps, so that the shapes stay the same.
        solver = rough.solver._replace(max_iter=_SOLVER_STEPS * going[inner.owner])
        each = replace(rough, problem=penalised, solver=solver)
        fits = each.maximise(inner.folds, starts=starts)
        losses = problem.in_log_density(inner.mean_losses(problem.held_out_losses(each, fits))[:, 0]) * totals
        gained = going & (losses < least - _LEAST_GAIN)
        best[gained], least[gained] = places[gained], losses[gained]
        starts = [fit.params if gained[k] else start for k, fit, start in zip(inner.owner, fits, starts, strict=True)]
        trials = [climb.send(gain) if on else None for climb, gain, on in zip(climbs, gained, going, strict=True)]
    return usual * _FACTOR**best


def _climb(tuned: tuple[bool, bool]) -> Generator[Place | None, bool, None]:
    """Yields places to try, and is told whether each is the best so far. It ends with None, at a local optimum."""
    moves = [(sign * (axis == 0), sign * (axis == 1)) for axis in (0, 1) if tuned[axis] for sign in (1, -1)]
    here, seen = (0, 0), {(0, 0)}
    yield here
    while untried := [
        (move, place)
        for move in moves
        if (place := (here[0] + move[0], here[1] + move[1])) not in seen and max(map(abs, place)) <= _MOST_STEPS_AWAY
    ]:
        move, place = untried[0]
        seen.add(place)
        if (yield place):
            here, moves = place, sorted(moves, key=lambda other: other != move)
    yield None
