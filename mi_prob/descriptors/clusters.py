"""Clusters of a sample of instances, at several resolutions. Nothing here sees a label."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

_COUNTS = (16, 32, 64)
_STEPS = 15
_SHARPNESS = 32.0
# Below it, float32 numbers are subnormal and slow.
_LEAST_LOGIT = -80.0
# So many centres span no more dimensions than this.
_COMPONENTS = max(_COUNTS)


class Clustering(NamedTuple):
    centres: np.ndarray
    rate: float
    """How fast membership falls with the squared distance."""

    def memberships(self, rows: np.ndarray) -> np.ndarray:
        """(clusters, rows)"""
        centres = self.centres.astype(rows.dtype)
        # A row's own length is common to all its distances, and so cancels.
        logits = np.ascontiguousarray((rows @ centres.T).T)
        logits -= np.einsum("ij,ij->i", centres, centres)[:, None] / 2
        logits -= logits.max(axis=0)
        logits *= 2 * self.rate
        shares = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
        return np.divide(shares, shares.sum(axis=0), out=shares)


def find_clusterings(points: np.ndarray, seed: int) -> list[Clustering]:
    """Of centred points. A rare state gets a cluster of its own at some resolution, so there are several."""
    distinct = len(np.unique(points @ np.cos(np.arange(points.shape[1]) + 1)))
    counts = sorted({max(1, min(count, distinct // 2)) for count in _COUNTS})
    if min(points.shape) > 2 * _COMPONENTS:
        found = [_in_full(points, fit.labels_) for fit in _k_means(_principal_components(points, seed), counts, seed)]
    else:
        found = [(fit.cluster_centers_, fit.inertia_) for fit in _k_means(points, counts, seed)]
    return [Clustering(centres, float(_SHARPNESS / (inertia / len(points) + 1e-6))) for centres, inertia in found]


def _k_means(points: np.ndarray, counts: list[int], seed: int) -> list[KMeans]:
    return [KMeans(count, n_init=1, max_iter=_STEPS, tol=0, random_state=seed).fit(points) for count in counts]


def _principal_components(points: np.ndarray, seed: int) -> np.ndarray:
    scores, sizes, _ = randomized_svd(points, _COMPONENTS, n_oversamples=0, n_iter=1, random_state=seed)
    # Equal points must stay equal.
    return (scores * sizes).round(9)


def _in_full(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """The clusters' means in all features, and the sum of squares around them."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    centres = sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(points))))) @ points
    return centres, max(0.0, np.vdot(points, points) - sizes @ np.sum(centres**2, axis=1))
