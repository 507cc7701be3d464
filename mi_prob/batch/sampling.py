"""Weighted samples without replacement."""

import numpy as np


def draw_by_weight(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` positions, in the order in which they were drawn."""
    return np.argsort(rng.exponential(size=len(weights)) / weights)[:count]


def subset_by_weight(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending positions; all of them if there are no more than `count`."""
    if len(weights) <= count:
        return np.arange(len(weights))
    return np.sort(draw_by_weight(weights, count, rng))
