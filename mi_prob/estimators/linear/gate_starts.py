"""Where an attention fit starts.

With effects and gates both at 0, the gates have no gradient, and one rare instance hardly moves the effects. A smooth
maximum of the effects alone has neither trouble, and is close to attention whose gates equal the effects. So that is
fitted first, and so is a smooth minimum, for labels that a low score decides. From 0 alone, one witness among hundreds
is still often missed, so each also starts in the direction in which the bags' outlying instances go with their labels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.utils import gen_batches

from mi_prob.batch import Fold
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.density import stack
from mi_prob.inference.problem import Fit
from mi_prob.inference.sites import Params
from mi_prob.models.linear import COVARIATE_RIDGE
from mi_prob.models.pooling.attention import usual_gate_ridge
from mi_prob.models.pooling.base import SoftExtreme
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.outcomes import Measured

_SIGNS = (1.0, 1.0, -1.0, -1.0)
_STEPS, _TOLERANCE = 40, 1e-3
_CELLS_AT_A_TIME = 2**17


def usual_ridges(folds: Sequence[Fold]) -> np.ndarray:
    """Of the gates."""
    return usual_gate_ridge(np.array([max(1, np.count_nonzero(fold.features.inverse_scale)) for fold in folds]))


def gate_starts(target: Any, folds: Sequence[Fold]) -> list[Params]:
    """Per fold: the better of the two smooth extremes, the other, the mean, and any further random gates."""
    # A search over ridges repeats each fold, and one first fit serves all its copies.
    distinct = list({id(fold): fold for fold in folds}.values())
    repeated, prior = [fold for fold in distinct for _ in _SIGNS], target.problem.hyper["prior"]
    tied = target.problem.with_hyper(
        pooling=SoftExtreme(PerProblem.each(np.tile(_SIGNS, len(distinct)))),
        prior=Ridge(PerProblem.each(usual_ridges(repeated) / 4)) if isinstance(prior, Ridge | Shrinkage) else prior,
        covariate_prior=Ridge(COVARIATE_RIDGE),
    )
    solver = target.solver._replace(max_iter=_STEPS, tol=_TOLERANCE, n_starts=1, screening=None)
    first = replace(target, problem=tied, solver=solver)
    site = (
        "coef_raw"
        if isinstance(target.problem.outcome, Measured) and isinstance(tied.hyper["prior"], Ridge)
        else "coef"
    )
    starts = [{site: share * own[None]} for own in _outliers(target, distinct) for share in (0, 1) * 2]
    fits = first.maximise(repeated, starts=starts)
    found = {id(fold): _starts_from(fits[4 * k : 4 * k + 4], target) for k, fold in enumerate(distinct)}
    return [found[id(fold)] for fold in folds]


def _outliers(target: Any, folds: Sequence[Fold]) -> list[np.ndarray]:
    """Per fold, standardised coefficients of length 1, or 0. One pass serves all folds."""
    outcome, origin, stacked = target.problem.outcome, target.data.moments.origin(), stack(folds)
    pulls = np.array([(outcome.residuals(target.y, fold.weights).T * fold.weights).T for fold in folds])
    shifts, scales = stacked.features.mean - origin, stacked.features.inverse_scale
    directions = np.zeros((len(folds), *pulls.shape[2:], len(origin)))
    for bags, block in target.data.in_blocks():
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


def _starts_from(fits: Sequence[Fit], target: Any) -> Params:
    solver, site = target.solver, "coef_raw" if "coef_raw" in fits[0].params else "coef"
    ranked = sorted(zip(fits, _SIGNS, strict=True), key=lambda pair: pair[0].objective)
    ranked = [ranked[0], next(pair for pair in ranked if pair[1] != ranked[0][1])]
    starts = [fit.params | {f"gate_{site}": sign * _centred(fit.params[site])} for fit, sign in ranked]
    zeros, rng = 0 * fits[0].params[site], np.random.default_rng([solver.seed, 3])
    gates = [zeros, *rng.normal(0, zeros.shape[-1] ** -0.5, (solver.n_starts - 1, *zeros.shape))]
    starts += [starts[0] | {site: zeros, f"gate_{site}": gate} for gate in gates]
    if isinstance(target.problem.hyper["prior"], Shrinkage):
        # Such a prior has other sites for the effects, and leaves the gates in their own units.
        unit = np.sqrt(2) * starts[0]["noise_scale"].item() if site == "coef_raw" else 1
        return {"gate_coef": unit * starts[0][f"gate_{site}"]}
    starts = starts[: solver.screening.survivors] if solver.screening else starts
    return {name: np.concatenate([start[name] for start in starts]) for name in starts[0]}


def _centred(coef: np.ndarray) -> np.ndarray:
    """Of several classes' coefficients, only the differences mean anything."""
    return coef - coef.mean(axis=1, keepdims=True) if coef.ndim > 2 else coef
