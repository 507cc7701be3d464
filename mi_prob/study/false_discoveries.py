"""False discovery rates of the instances in positive bags, with those in negative bags as the null distribution."""

import numpy as np
import pandas as pd

from mi_prob.study.controls import Controls


def q_values(marks: np.ndarray, sizes: np.ndarray, controls: Controls, groups: np.ndarray) -> np.ndarray:
    """For each instance's mark, the least estimated false share at any threshold that it passes.

    `sizes` and `groups` have one value per bag.
    """
    # The negative bags stand for as many instances as the candidates have.
    n_candidates = sizes @ controls.is_candidate
    weights = controls.weights * n_candidates / (sizes @ controls.weights)
    order = np.argsort(-marks, kind="stable")
    owners = np.repeat(np.arange(len(sizes)), sizes)[order]
    is_candidate = controls.is_candidate[owners]
    passed = np.maximum(is_candidate.cumsum(), 1)
    # One more than was seen, as in knockoff+, so that the few instances above all negative ones are not free.
    one_more = np.average(weights, weights=sizes * weights)
    false_share = (weights[owners].cumsum() + one_more) / passed
    # The instances of one bag or group rise and fall together, so a finding must rest on several.
    earlier = pd.Series(is_candidate).groupby(groups[owners]).cumsum().to_numpy() - 1
    effective_count = passed**2 / np.maximum(np.cumsum(is_candidate * (2 * earlier + 1)), 1)
    rates = np.maximum(false_share, (one_more / (1 + one_more)) ** effective_count)
    rates[:-1][np.diff(marks[order]) == 0] = 1  # A threshold cannot fall between equal marks.
    found = np.ones(len(marks))
    found[order] = np.where(is_candidate, np.minimum.accumulate(np.minimum(rates, 1)[::-1])[::-1], 1)
    return found
