"""Error, AUC and log loss, the errors of regression, and the test of a difference.

scikit-learn's own metrics give the same values, but over a hundred folds their input checks cost more than the fits.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from mi_prob.evaluation.folds import Tested


def of_values(tested: Tested, values: np.ndarray) -> dict[str, float]:
    errors = tested.predicted - values
    squared = float(np.mean(errors**2))
    r2 = 1 - squared / values.var() if np.ptp(values) else np.nan
    return {"rmse": squared**0.5, "r2": r2, "mae": float(np.abs(errors).mean())}


def of_classes(tested: Tested, codes: np.ndarray) -> dict[str, float]:
    if tested.ranking.ndim == 1:
        auc = _auc(tested.ranking, codes == 1)
    else:
        auc = float(np.mean([_auc(scores, codes == code) for code, scores in enumerate(tested.ranking.T)]))
    of_truth = np.maximum(tested.probabilities[np.arange(len(codes)), codes], np.finfo(float).eps)
    return {"error": float(np.mean(tested.predicted != codes)), "auc": auc, "log_loss": float(-np.log(of_truth).mean())}


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The share of positive–negative pairs in the right order, a tie counting half. NaN without any pair."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    pairs = len(negatives) * len(positives)
    if not pairs or np.isnan(scores).any():
        return np.nan
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(below.sum() / 2 / pairs)


def corrected_t_test(differences: np.ndarray, test_to_train: float) -> float:
    """The two-sided p-value of Nadeau and Bengio's corrected resampled t-test, from one difference per fold.

    Folds share training bags, so their differences vary less than independent ones would; `test_to_train`, the ratio of
    the sets' sizes, makes up for that.
    """
    if len(differences) < 2:
        return np.nan
    mean, variance = differences.mean(), differences.var(ddof=1)
    if variance == 0:
        return float(mean == 0)
    t = mean / np.sqrt((1 / len(differences) + test_to_train) * variance)
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))
