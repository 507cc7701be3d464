"""The threshold on the log-odds with the fewest training errors."""

from __future__ import annotations

import numpy as np


def empirical_cut_point(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """Of 0, the midpoints between scores and one beyond each end; among ties, the nearest to 0."""
    levels, level_of = np.unique(scores, return_inverse=True)
    candidates = np.concatenate([[0, levels[0] - 1, levels[-1] + 1], (levels[1:] + levels[:-1]) / 2])
    # Raising the threshold past a bag adds an error if it is positive, and removes one if not.
    change = np.concatenate([[0], np.cumsum(np.bincount(level_of, np.where(positive, weights, -weights)))])
    errors = change[np.searchsorted(levels, candidates, side="right")]
    best = candidates[errors <= errors.min() + 1e-12 * weights.sum()]
    return float(best[np.abs(best).argmin()])
