"""Make the instances of the negative bags a fair standard for the ordinary instances of the positive ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import interpolate, optimize, special

from mi_prob.study.covariates import Covariates, indicators
from mi_prob.study.selection import orthonormal, select_terms

_RIDGE = 1.0
# Low enough that few of the instances sought lie below it, and high enough to be above any floor of blank ones.
_ORDINARY_QUANTILE = 0.25
_LOW_QUANTILE = 0.05
_KNOTS = np.array([0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99])


class Controls(NamedTuple):
    """One value per bag."""

    weights: np.ndarray
    """Under which the negative bags have the covariates of the candidates. Positive bags have 0."""
    is_candidate: np.ndarray
    """The positive bags whose covariates some negative bags share."""

    @classmethod
    def of(cls, terms: np.ndarray, positive: np.ndarray, sizes: np.ndarray, trust: np.ndarray) -> Controls:
        """`trust` is each negative bag's weight before the covariates are considered."""
        masses = np.where(positive, sizes, sizes * trust)
        for side in (positive, ~positive):
            masses = np.where(side, masses / masses[side].mean(), masses)
        odds = _balancing_odds(terms, masses, positive, ~positive)
        # At these odds, not even one negative bag is to be expected among as many positive ones as there are.
        is_candidate = positive & (odds <= positive.sum())
        if is_candidate.any() and (is_candidate != positive).any():
            odds = _balancing_odds(terms, masses, is_candidate, ~positive)
        return cls(np.where(positive, 0, odds * trust), is_candidate)


def terms_that_matter(covariates: Covariates, positive: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The covariates' usual terms, and any further ones that go with the label or with the bags' typical marks."""
    usual = covariates.usual_terms(len(positive))
    responses = np.c_[positive, typical]
    basis = orthonormal(np.c_[np.ones(len(positive)), usual])

    def residuals(values: np.ndarray) -> np.ndarray:
        return values - basis @ (basis.T @ values)

    candidates = covariates.further_terms(responses)
    freedom = len(positive) - basis.shape[1]
    return np.hstack([usual, *select_terms(candidates, np.hsplit(residuals(responses), 2), residuals, freedom)])


def typical_marks(marks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of each bag's ordinary instances."""
    bags = np.split(marks, sizes.cumsum()[:-1])
    return np.array([np.quantile(own, _ORDINARY_QUANTILE, method="median_unbiased") for own in bags])


def effects_on_marks(terms: np.ndarray, typical: np.ndarray, positive: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """By how much its covariates and its fold's model move each bag's marks."""
    design = np.c_[positive, indicators(folds), terms]
    return design[:, 1:] @ np.linalg.lstsq(design, typical)[0][1:]


def against_empirical_null(marks: np.ndarray, sizes: np.ndarray, controls: Controls) -> np.ndarray:
    """Undo as much of the candidates' shift and spread as shows in their low marks, which are of ordinary instances.

    This is an empirical null in the sense of Efron (2004). It works on the normal scores of the negative instances, so
    that it does not depend on the scale of a model's scores.
    """
    weights = np.repeat(controls.weights, sizes)
    is_candidate = np.repeat(controls.is_candidate, sizes)
    knots, first = np.unique(_quantiles(marks, weights, _KNOTS), return_index=True)
    if len(knots) < 2:
        return marks
    scores = interpolate.make_interp_spline(knots, special.ndtri(_KNOTS[first]), k=1)(marks)
    levels = np.array([_LOW_QUANTILE, _ORDINARY_QUANTILE])
    low, ordinary = _quantiles(scores, is_candidate, levels)
    usual_low, usual = _quantiles(scores, weights, levels)
    # No lesion makes marks reach further down, and ordinary marks that do are taken to reach further up as well.
    spread = low / usual_low if low < usual_low < 0 else 1.0
    shift = max(ordinary / spread - usual, 0)
    return np.where(is_candidate, scores / spread - shift, scores)


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    return values[order[np.searchsorted(passed, levels * passed[-1])]]


def _balancing_odds(terms: np.ndarray, masses: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Odds of being positive under which the negative bags have the positive ones' means of the terms.

    This is entropy balancing (Hainmueller 2012), with a weak ridge for where no balance is possible. A logistic
    regression would fit each negative bag as negative, and so give too little weight to those among positive ones.
    """
    total = masses[positive].sum()
    target = masses[positive] @ terms[positive]
    log_masses = np.log(masses[negative])

    def loss(coef: np.ndarray) -> tuple[float, np.ndarray]:
        logits = log_masses + terms[negative] @ coef
        value = total * special.logsumexp(logits) - target @ coef + _RIDGE * coef @ coef / 2
        return value, total * special.softmax(logits) @ terms[negative] - target + _RIDGE * coef

    coef = np.zeros(terms.shape[1])
    if coef.size:
        coef = optimize.minimize(loss, coef, jac=True, method="L-BFGS-B").x
    log_odds = terms @ coef - special.logsumexp(log_masses + terms[negative] @ coef)
    return total * np.exp(np.minimum(log_odds, 50))
