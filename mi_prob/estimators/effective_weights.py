"""Weights under which the bags count for no more than they tell.

Class weights would otherwise count as further bags, and a patient's related bags as independent ones.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mi_prob.batch import Fold
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.estimators.training import CLASS_WEIGHT_WORTH, Training

_PARTS = 5
_CHANCE_OF_FALSE_SLOPES = 0.05
_RIDGES = np.array([1e-4, 1e-2, 0.1, 1, 10, 1e6])


def with_effective_weights(training: Training, fold: Fold) -> Fold:
    """The standardisation stays that of the given weights."""
    factors = fold.learned.get(CLASS_WEIGHT_WORTH, 1.0) / design_effects(training, fold)
    return fold if np.all(factors == 1) else training.reweighted(fold, fold.weights * factors)


def design_effects(training: Training, fold: Fold) -> np.ndarray:
    """Per bag, 1 + (m − 1)ρ for a group of m bags, where ρ is how far they repeat each other's evidence.

    That is the residuals' correlation within groups times the predictors' (Scott and Holt 1982).
    """
    effects = np.ones(len(fold.weights))
    if training.groups is None:
        return effects
    used = np.flatnonzero(fold.weights)
    groups = pd.factorize(training.groups[used])[0]
    counts = np.bincount(groups)
    if counts.max() == 1 or len(counts) == 1:
        return effects
    labels = training.outcome.as_numbers(training.y[used])
    levels = training.data.per_bag.get(GROUP_CODES, np.zeros((len(effects), 0)))[used]
    shares_labels = _is_constant_within(labels, groups)
    # A random intercept for the same groups already allows for them, unless their bags have one label.
    if not shares_labels and any(_is_constant_within(groups, level) for level in levels.T):
        return effects
    # The fold's own scaling may be that of an embedding.
    means = training.standardised_moments(training.data.fold(fold.weights), used)[0]
    predictors = np.column_stack([means, fold.covariates.apply(training.data.covariates[used])])
    predictors = _standardised(predictors)
    residuals = None if shares_labels else _residuals(predictors, labels, groups)
    of_labels = 1.0 if residuals is None else _correlations(residuals, groups).max(initial=0)
    # One weight serves all coefficients, so the one that it must protect most decides. The intercept's is 1.
    of_each = _correlations(predictors, groups)
    of_predictors = max(of_each.max(initial=0), np.mean([1, *of_each]))
    of_slopes = 0.0 if residuals is None else _correlation_of_slopes(predictors, residuals, groups)
    effects[used] = 1 + (counts[groups] - 1) * max(of_labels * of_predictors, of_slopes)
    return effects


def _correlation_of_slopes(predictors: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> float:
    """Where a feature's effect differs between groups, its products with the residuals are alike within each."""
    products = predictors[:, :, None] * _standardised(residuals)[:, None]
    # The model gives each product the variance 1, so their covariance is what it leaves out.
    covariances, variances = _moments_within(products.reshape(len(groups), -1), groups)
    counts = np.bincount(groups)
    standard_error = np.sqrt(_shares_of_pairs(counts) ** 2 @ (2 / np.maximum(counts * (counts - 1), 1)))
    by_chance = variances * standard_error * -ndtri(_CHANCE_OF_FALSE_SLOPES / max(len(covariances), 1))
    return float(min(covariances[covariances > by_chance].max(initial=0), 1))


def _is_constant_within(values: np.ndarray, groups: np.ndarray) -> bool:
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    return np.array_equal(values, values[first[group_of]])


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Without those that are constant."""
    deviations = columns.std(axis=0)
    return (columns - columns.mean(axis=0))[:, deviations > 1e-8] / deviations[deviations > 1e-8]


def _correlations(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Within groups, of each column that varies."""
    covariances, variances = _moments_within(_standardised(columns / (np.abs(columns).max(initial=0) or 1)), groups)
    return np.clip(covariances / np.maximum(variances, 1e-12), 0, 1)


def _moments_within(columns: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's covariance between two bags of a group, and its variance.

    Groups count about equally. A very large one would otherwise set the mean, and so seem to share nothing.
    """
    counts = np.bincount(groups)
    values = columns - (1 / counts[groups]) @ columns / len(counts)
    sums, squares = (pd.DataFrame(own).groupby(groups).sum().to_numpy() for own in (values, values**2))
    of_pairs = (sums**2 - squares) / np.maximum(counts * (counts - 1), 1)[:, None]
    shares = _shares_of_pairs(counts)
    return shares @ of_pairs, shares @ (squares / counts[:, None])


def _shares_of_pairs(counts: np.ndarray) -> np.ndarray:
    return (1 - 1 / counts) / np.sum(1 - 1 / counts)


def _residuals(predictors: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of the best ridge regression that did not see the bag's group. Within the sample, it could fit each group."""
    labels = labels - labels.mean(axis=0)
    residuals = np.tile(labels, (len(_RIDGES), 1, 1))
    for part in range(min(_PARTS, groups.max() + 1)):
        test = groups % _PARTS == part
        left, singular, right = np.linalg.svd(predictors[~test], full_matrices=False)
        gains = singular / (singular**2 + _RIDGES[:, None] * np.sum(~test))
        residuals[:, test] -= (predictors[test] @ right.T * gains[:, None]) @ (left.T @ labels[~test])
    return residuals[np.sum(residuals**2, axis=(1, 2)).argmin()]
