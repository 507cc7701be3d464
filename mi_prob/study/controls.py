"""Make the instances of the negative bags a fair standard for the ordinary instances of the positive ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import interpolate, optimize, special, stats

from mi_prob.study.covariates import Covariates, indicators
from mi_prob.study.selection import orthonormal, select_terms

_RIDGE, _CHANCE_OF_NO_CONTROLS = 1.0, 0.01
# Low enough that few of the instances sought lie below it, and high enough to be above any floor of blank ones.
_ORDINARY_QUANTILE = 0.25
_LOW_QUANTILE = 0.05
_FAR_OUT = 10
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
        is_candidate = positive & ~_beyond_all_controls(terms, positive)
        if not is_candidate.any():
            return cls(np.where(positive, 0, trust), is_candidate)
        weights = np.zeros(len(positive))
        weights[~positive] = _balancing_factors(terms, masses, is_candidate, ~positive) * trust[~positive]
        return cls(weights, is_candidate)


def terms_that_matter(covariates: Covariates, positive: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The covariates' usual terms, and any further ones that go with the label or with the bags' typical marks."""
    usual = covariates.usual_terms(len(positive))
    responses = np.c_[positive, typical]
    basis = orthonormal(np.c_[np.ones(len(positive)), usual])

    def residuals(values: np.ndarray) -> np.ndarray:
        return values - basis @ (basis.T @ values)

    candidates = covariates.further_terms(positive, typical)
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
    that it depends little on the scale of a model's scores.
    """
    weights = np.repeat(controls.weights, sizes)
    is_candidate = np.repeat(controls.is_candidate, sizes)
    scores = as_normal_scores(marks, weights)
    scores = scores - np.repeat(_own_shifts(typical_marks(scores, sizes), sizes, controls), sizes)
    levels = np.array([_LOW_QUANTILE, _ORDINARY_QUANTILE])
    low, ordinary = _quantiles(scores, is_candidate, levels)
    usual_low, usual = _quantiles(scores, weights, levels)
    # No lesion makes marks reach further down, and ordinary marks that do are taken to reach further up as well.
    spread = low / usual_low if low < usual_low < 0 else 1.0
    shift = max(ordinary / spread - usual, 0)
    corrected = np.where(is_candidate, scores / spread - shift, scores)
    # Far out, the negative instances do not tell how the marks grow, and a model's may soar. But they do tell how many
    # ordinary ones to expect there, which are at best the lowest.
    tail = min(_FAR_OUT * np.sum(weights**2) / weights.sum() ** 2, 0.5)
    is_far = is_candidate & (scores > _quantiles(scores, weights, np.array(1 - tail)))
    chance = min(special.ndtr(special.ndtri(tail) / spread + shift), 1 - 1e-9)
    expected = np.sum(is_candidate & ~is_far) * chance / (1 - chance)
    share_higher = np.clip((expected - stats.rankdata(scores[is_far], "max")) / is_candidate.sum(), 0, 0.5)
    corrected[is_far] = np.minimum(corrected[is_far], -special.ndtri(share_higher))
    return corrected


def _own_shifts(typical: np.ndarray, sizes: np.ndarray, controls: Controls) -> np.ndarray:
    """An illness may move each patient by another amount. Without these, the candidates vary as the controls do."""
    deviations, variance = _around_mean(typical, sizes * controls.is_candidate)
    _, usual_variance = _around_mean(typical, sizes * controls.weights)
    excess = 1 - np.sqrt(usual_variance / variance) if variance > usual_variance else 0
    return excess * deviations * controls.is_candidate


def _around_mean(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    deviations = values - np.average(values, weights=weights)
    return deviations, float(np.average(deviations**2, weights=weights))


def as_normal_scores(marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An increasing function of the marks, under which those that have weights are about standard normal."""
    knots, repeats = np.unique(_quantiles(marks, weights, _KNOTS), return_counts=True)
    if len(knots) < 2:
        return marks
    # Where many marks tie at a floor, one just above it exceeds them all.
    return interpolate.make_interp_spline(knots, special.ndtri(_KNOTS[repeats.cumsum() - 1]), k=1)(marks)


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    return values[order[np.searchsorted(passed, levels * passed[-1])]]


def _beyond_all_controls(terms: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The bags that lie outside the negative ones' range of some term, where they are too many for chance."""
    beyond = np.hstack([terms > terms[~positive].max(axis=0), terms < terms[~positive].min(axis=0)])
    is_no_chance = positive.mean() ** beyond.sum(axis=0) < _CHANCE_OF_NO_CONTROLS
    return np.count_nonzero(beyond[:, is_no_chance], axis=1) > 0


def _balancing_factors(terms: np.ndarray, masses: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Factors of the negative bags' masses, under which they have the positive ones' means of the terms.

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
    return special.softmax(terms[negative] @ coef)
