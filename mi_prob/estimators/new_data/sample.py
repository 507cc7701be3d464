"""Describe each bag from a few of its instances, so that the check costs little however large the bags are."""

from collections.abc import Iterator

import numpy as np

from mi_prob.bags.stored import StoredRows, blocks, rows_of
from mi_prob.batch import Dataset, Moments

_ROWS_PER_BAG, _CELLS_PER_BLOCK = 32, 2**17


def sampled_moments(data: Dataset, bags: np.ndarray) -> Iterator[tuple[np.ndarray, Moments]]:
    """Runs of these bags, with the moments of their features and then their covariates, from evenly spaced rows."""
    counts = np.minimum(data.sizes[bags], _ROWS_PER_BAG)
    for run, _ in blocks(counts, _CELLS_PER_BLOCK // max(data.features.shape[1], 1)):
        own, taken = bags[run], counts[run]
        steps = rows_of(np.zeros_like(taken), taken) + 0.5
        places = (steps * np.repeat(data.sizes[own] / taken, taken)).astype(int)
        rows, matrix = np.repeat(data.offsets[own], taken) + places, data.features
        features = Moments.of(matrix.sample(rows) if isinstance(matrix, StoredRows) else matrix[rows], taken)
        is_seen = ~np.isnan(data.covariates[own])
        covariates = (is_seen, np.where(is_seen, data.covariates[own], 0), np.zeros(is_seen.shape))
        yield own, Moments(*map(np.hstack, zip(features, covariates, strict=True)))
