"""Where a fit starts if its pooling rule has coefficients of its own, as attention has.

With the scores' coefficients and the rule's both at 0, the rule's have no gradient, and one rare instance hardly moves
the others. A smooth maximum of the scores alone has neither fault. So that is fitted first, and so is a smooth minimum,
for labels that a low score decides; `Pooling.start` makes the rule's starts from them. From 0 alone, one witness among
hundreds is still often missed, so each also starts in the direction in which the bags' outlying instances go with their
labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax
from sklearn.utils import gen_batches

from mi_prob.batch import Fold
from mi_prob.inference.calls import PerProblem, take
from mi_prob.inference.density import stack
from mi_prob.inference.problem import Fit
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.pooling.base import Pooling, SoftExtreme
from mi_prob.models.priors.default import DefaultPrior
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import COVARIATE_RIDGE, SCORES
from mi_prob.models.priors.named import NamedPriors
from mi_prob.models.priors.shrinkage import Shrinkage

if TYPE_CHECKING:
    from mi_prob.estimators.linear.problem import LinearProblem

_SIGNS = (1.0, 1.0, -1.0, -1.0)
_STEPS, _TOLERANCE = 40, 1e-3
# Of a rough fit's own steps.
_SHARE_OF_STEPS = 0.42
_CELLS_AT_A_TIME = 2**17


def usual_ridges(pooling: Pooling, folds: Sequence[Fold]) -> dict[str, np.ndarray]:
    """By name, one for each fold."""
    counts = np.array([max(1, np.count_nonzero(fold.features.inverse_scale)) for fold in folds])
    return {SCORES: counts / 16} | {name: np.ones(len(folds)) * pooling.usual_ridge(counts) for name in pooling.ridges}


def starts_of_rule(target: LabelTarget[LinearProblem], folds: Sequence[Fold]) -> list[Params]:
    """Per fold: the better of the two smooth extremes, the other, all coefficients at 0, and any random ones."""
    # A search over ridges repeats each fold, and one first fit serves all its copies.
    distinct = list({id(fold): fold for fold in folds}.values())
    repeated = [fold for fold in distinct for _ in _SIGNS]
    extreme = target.problem.with_hyper(pooling=SoftExtreme(PerProblem.each(np.tile(_SIGNS, len(distinct)))))
    extreme = extreme.with_priors(covariate=Ridge(COVARIATE_RIDGE), of_rule={}, named=NamedPriors())
    if isinstance(extreme.priors.coef, Ridge | Shrinkage | DefaultPrior):
        extreme = extreme.with_ridges({SCORES: PerProblem.each(usual_ridges(extreme.pooling, repeated)[SCORES])})
    steps = int(_SHARE_OF_STEPS * target.solver.max_iter) if target.solver.is_rough else _STEPS
    solver = target.solver._replace(max_iter=steps, tol=_TOLERANCE, n_starts=1, screening=None)
    suffix = extreme.site_suffix
    starts = [{f"coef{suffix}": share * own[None]} for own in _outliers(target, distinct) for share in (0, 1) * 2]
    fits = replace(target, problem=extreme, solver=solver).maximise(repeated, starts=starts)
    found = {id(fold): _starts_from(fits[4 * k : 4 * k + 4], target) for k, fold in enumerate(distinct)}
    problems = (target.problem.with_hyper(**take(target.problem.hyper, k)) for k in range(len(folds)))
    return [problem.as_latent(found[id(fold)]) for problem, fold in zip(problems, folds, strict=True)]


def _outliers(target: LabelTarget, folds: Sequence[Fold]) -> list[np.ndarray]:
    """Per fold, standardised coefficients of length 1, or 0. One pass serves all folds."""
    outcome, origin, stacked = target.problem.outcome, target.data.moments.origin(), stack(folds)
    pulls = np.array([(outcome.residuals(target.y, fold.weights).T * fold.weights).T for fold in folds])
    shifts, scales = stacked.features.mean - origin, stacked.features.inverse_scale
    directions = np.zeros((len(folds), *pulls.shape[2:], len(origin)))
    # The farthest instances are among a working set's unusual ones.
    data = target.working_sets.draw(np.zeros((0, len(origin))), target.data) if target.working_sets else target.data
    for bags, block in data.in_blocks():
        for position, bag in enumerate(block.split(block.features), bags.start):
            if (using := np.flatnonzero(stacked.weights[:, position])).size:
                farthest = _farthest(bag, origin, shifts[using], scales[using])
                directions[using] += np.einsum("k...,kj->k...j", pulls[using, position], farthest)
    return [direction / (np.linalg.norm(direction) or 1) for direction in directions]


def _farthest(bag: np.ndarray, origin: np.ndarray, shifts: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """(folds, features): the mean of the standardised instances x, weighted by the softmax of ‖x‖² / 2."""
    totals, means = [], []
    for rows in gen_batches(len(bag), max(1, _CELLS_AT_A_TIME // len(origin))):
        values = bag[rows] - origin
        observed = ~np.isnan(values)
        values[~observed] = 0
        squares = scales**2 @ values.T**2 - 2 * (shifts * scales**2) @ values.T + (shifts * scales) ** 2 @ observed.T
        weights = np.exp((squares - (peak := squares.max(axis=1, keepdims=True))) / 2)
        totals.append(peak / 2 + np.log(total := weights.sum(axis=1, keepdims=True)))
        means.append((weights @ values - weights @ observed * shifts) * scales / total)
    return np.sum(softmax(totals, axis=0) * means, axis=0)


def _starts_from(fits: Sequence[Fit], target: LabelTarget[LinearProblem]) -> Params:
    """They hold the coefficients themselves, whichever sites the priors have for them."""
    solver, problem = target.solver, target.problem

    def with_rule(fit: Fit, sign: float) -> Params:
        start = without_raw_sites(fit.params, problem)
        given = problem.pooling.start(_centred(start["coef"])[0], sign)
        return start | {f"{name}_coef": np.asarray(given[name], float)[None] for name in problem.pooling.ridges}

    ranked = sorted(zip(fits, _SIGNS, strict=True), key=lambda pair: pair[0].objective)
    ranked = [ranked[0], next(pair for pair in ranked if pair[1] != ranked[0][1])]
    starts = [with_rule(fit, sign) for fit, sign in ranked]
    sites = problem.sites_of_rule
    if isinstance(problem.priors.coef, Shrinkage):
        # Such a prior has other sites for the scores.
        return {site: starts[0][site] for site in sites}
    zeros = 0 * starts[0]["coef"]
    at_zero = starts[0] | dict.fromkeys(["coef", *sites], zeros)
    rng = np.random.default_rng([solver.seed, 3])
    at_random = rng.normal(0, zeros.shape[-1] ** -0.5, (solver.n_starts - 1, len(sites), *zeros.shape))
    starts += [at_zero, *(at_zero | dict(zip(sites, own, strict=True)) for own in at_random)]
    starts = starts[: solver.screening.survivors] if solver.screening else starts
    return {name: np.concatenate([start[name] for start in starts]) for name in starts[0]}


def without_raw_sites(params: Params, problem: LinearProblem) -> Params:
    """Those of a ridge that is measured against the noise."""
    return {
        name.removesuffix("_raw"): values * (problem.unit_of_raw_sites(params) if name.endswith("_raw") else 1)
        for name, values in params.items()
    }


def _centred(coef: np.ndarray) -> np.ndarray:
    """Of several classes' coefficients, only the differences mean anything."""
    return coef - coef.mean(axis=1, keepdims=True) if coef.ndim > 2 else coef
