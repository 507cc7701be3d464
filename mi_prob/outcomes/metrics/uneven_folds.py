"""Rankings for an AUC over folds whose shares of the classes differ, as sites' do.

A fold with many positive bags leaves few to train on, and so gets low scores throughout. Pooled, such scores
understate the AUC. So each case is ranked by its place among its own fold's negative ones.
"""

import numpy as np
from scipy import stats

from mi_prob.outcomes.metrics.held_out import TestSet

# Of a chi-square statistic to its degrees of freedom. Stratified folds have about 0, and random ones about 1.
_UNEVEN = 0.5


def ranked_within_uneven_folds(sets: list[TestSet], truth: np.ndarray, n_classes: int) -> list[TestSet]:
    counts = np.array([np.bincount(truth[own.cases], minlength=n_classes) for own in sets])
    of_others = counts.sum(axis=1, keepdims=True) - counts
    can_be_ranked = (of_others[:, 1:] if n_classes == 2 else of_others).min() >= 2
    if not (can_be_ranked and _are_uneven(counts[:, counts.any(axis=0)])):
        return sets
    return [
        own._replace(predictions=own.predictions._replace(ranking=_ranking(own, truth[own.cases], n_classes)))
        for own in sets
    ]


def _are_uneven(counts: np.ndarray) -> bool:
    test = stats.chi2_contingency(counts, correction=False)
    return bool(test.statistic > _UNEVEN * test.dof and np.abs(counts - test.expected_freq).max() > 1)


def _ranking(fold: TestSet, truth: np.ndarray, n_classes: int) -> np.ndarray:
    scores = fold.predictions.ranking
    # A baseline has one constant score, whatever the number of classes.
    if n_classes == 2 or scores.ndim == 1:
        return np.apply_along_axis(_places, 0, scores, truth != 1)
    return np.stack([np.apply_along_axis(_places, 0, scores[:, k], truth != k) for k in range(n_classes)], axis=1)


def _places(scores: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    negatives = np.sort(scores[is_negative])
    below = negatives.searchsorted(scores, "left") + negatives.searchsorted(scores, "right")
    # The ranks keep the order among the positive cases, and any NaN.
    return below / 2 / len(negatives) + 1e-12 * stats.rankdata(scores)
