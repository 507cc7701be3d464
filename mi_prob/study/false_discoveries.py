"""False discovery rates of the instances in positive bags, with those in negative bags as the null distribution."""

import numpy as np
import pandas as pd


def q_values(
    marks: np.ndarray,
    sizes: np.ndarray,
    positive: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """For each instance's mark, the least estimated false share at any threshold that it passes.

    The other arguments have one value per bag, and `weights` are of the negative bags.
    """
    # In each fold the negative bags stand for as many instances as the positive ones have.
    weights = np.where(positive, 0, weights)
    weights = weights * (np.bincount(folds, sizes * positive) / np.bincount(folds, sizes * weights))[folds]
    order = np.argsort(-marks, kind="stable")
    owners = np.repeat(np.arange(len(sizes)), sizes)[order]
    is_candidate = positive[owners]
    passed = np.maximum(is_candidate.cumsum(), 1)
    # One more than was seen, as in knockoff+, so that the few instances above all negative ones are not free.
    false_share = (weights[owners].cumsum() + np.average(weights, weights=sizes * ~positive)) / passed
    # The instances of one bag or group rise and fall together, so a finding must rest on several.
    earlier = pd.Series(is_candidate).groupby(groups[owners]).cumsum().to_numpy() - 1
    effective_count = passed**2 / np.maximum(np.cumsum(is_candidate * (2 * earlier + 1)), 1)
    rates = np.maximum(false_share, np.average(positive, weights=sizes) ** effective_count)
    rates[:-1][np.diff(marks[order]) == 0] = 1  # A threshold cannot fall between equal marks.
    found = np.ones(len(marks))
    found[order] = np.where(is_candidate, np.minimum.accumulate(np.minimum(rates, 1)[::-1])[::-1], 1)
    return found
