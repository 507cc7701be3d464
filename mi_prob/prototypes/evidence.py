"""The marginal likelihood of labels under a normal prior on a linear model, from the bags' inner products.

Each function takes the bags' Gram matrix, in which a prior scale s makes the predictor's covariance s²·gram, and
returns the best of some scales with its log evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import expit

from mi_prob.descriptors.evidence import ridge_log_evidence
from mi_prob.models.priors.linear import COVARIATE_PRIOR_SD, INTERCEPT_PRIOR_SD

_MOST_NEWTON_STEPS = 50
# A few dozen bags can often be fitted exactly by chance, and then the evidence alone favours far too large a scale.
_USUAL_SCALE, _SD_OF_LOG_SCALE = 4.0, 1.5
# A 90% likelihood interval ends this far below the best log evidence.
_PLAUSIBLE_DROP = 1.35


class Evidence(NamedTuple):
    merit: float
    """The log evidence, plus the log prior of the scale."""
    log_evidence: float
    scale: float
    largest_scale: float
    """Of those that the labels do not rule out."""
    held_out_errors: np.ndarray | None = None
    """Of measured labels, with each bag or group left out in turn."""


class Labels(NamedTuple):
    y: np.ndarray
    weights: np.ndarray
    covariates: np.ndarray
    """Standardised."""
    groups: np.ndarray | None = None


def of_classes(gram: np.ndarray, labels: Labels, scales: Sequence[float]) -> Evidence:
    """By Laplace's approximation; several classes count as each against the rest. The search ends at the first drop."""
    y, weights, covariates, _ = labels
    fixed = INTERCEPT_PRIOR_SD**2 + COVARIATE_PRIOR_SD**2 * covariates @ covariates.T
    targets = [y == code for code in (np.unique(y) if y.max() > 1 else [1])]
    modes = [np.zeros(len(y)) for _ in targets]
    best = Evidence(-np.inf, -np.inf, scales[0], scales[0])
    for scale in scales:
        covariance = scale**2 * gram + fixed
        found = [laplace(covariance, target, mode, weights) for target, mode in zip(targets, modes, strict=True)]
        total, modes = sum(value for value, _ in found), [mode for _, mode in found]
        merit = total + _log_prior(scale)
        if merit < best.merit - _PLAUSIBLE_DROP:
            break
        best = max(best, Evidence(merit, total, scale, scale))._replace(largest_scale=scale)
    return best


def laplace(covariance: np.ndarray, y: np.ndarray, start: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The log evidence of logits ~ Normal(0, covariance) with Bernoulli labels, and the a with mode = covariance·a."""

    def times(vector: np.ndarray) -> np.ndarray:
        # NumPy and SciPy each bring a pool of threads, and taking turns between them is several times slower.
        return linalg.blas.dsymv(1.0, covariance.T, vector)

    def height(a: np.ndarray) -> float:
        logit = times(a)
        return -a @ logit / 2 - weights @ np.logaddexp(0, np.where(y, -logit, logit))

    a = max((start / 4, start / 3, start / 2, 0 * start), key=height)
    for _ in range(_MOST_NEWTON_STEPS):
        logit = times(a)
        p = expit(logit)
        root = np.sqrt(weights * p * (1 - p))
        inner = covariance * root
        inner *= root[:, None]
        inner[np.diag_indices(len(y))] += 1
        factor = linalg.cho_factor(inner.T, lower=True, overwrite_a=True, check_finite=False)
        aim = root**2 * logit + weights * (y - p)
        step = aim - root * linalg.cho_solve(factor, root * times(aim), check_finite=False) - a
        level = height(a)
        while height(a + step) < level - 1e-6:
            step /= 2
        a = a + step
        if np.abs(times(step)).max() < 0.02:
            break
    return float(height(a) - np.log(np.diag(factor[0])).sum()), a


def of_values(gram: np.ndarray, labels: Labels, scales: Sequence[float]) -> Evidence:
    """Exact up to a constant, with scales in units of the noise, whose own size is set to its best."""
    y, weights, covariates, groups = labels
    root = np.sqrt(weights)[:, None]
    # The intercept and the covariates are not shrunk, so the evidence is that of what they leave unexplained.
    fixed = linalg.orth(root * np.column_stack([np.ones(len(y)), covariates]))

    def residual(values: np.ndarray) -> np.ndarray:
        return values - fixed @ (fixed.T @ values)

    variances, axes = np.linalg.eigh(residual(residual(root * gram * root.T).T))
    inflation = 1 + np.square(scales)[:, None] * np.maximum(variances, 0)
    errors = np.sum((axes.T @ residual(root[:, 0] * y)) ** 2 / inflation, axis=1)
    count = max(weights.sum() - fixed.shape[1], 1)
    values = ridge_log_evidence(errors, inflation, count)
    found = [Evidence(value + _log_prior(s), value, s, s) for value, s in zip(values.tolist(), scales, strict=True)]
    best = max(found)
    precision = axes / inflation[found.index(best)] @ axes.T - fixed @ fixed.T
    return best._replace(
        largest_scale=max(own.scale for own in found if own.merit >= best.merit - _PLAUSIBLE_DROP),
        held_out_errors=_held_out_errors(precision, root[:, 0] * y, groups) / root[:, 0],
    )


def _held_out_errors(precision: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    slopes = precision @ y
    if groups is None:
        return slopes / np.maximum(np.diag(precision), 1e-12)
    errors = np.empty(len(y))
    for rows in pd.Series(groups).groupby(groups).indices.values():
        errors[rows] = np.linalg.lstsq(precision[np.ix_(rows, rows)], slopes[rows], rcond=1e-9)[0]
    return errors


def _log_prior(scale: float) -> float:
    return -(float(np.log(scale / _USUAL_SCALE) / _SD_OF_LOG_SCALE) ** 2) / 2
