"""What is measured of each instance, in two feature spaces. Nothing here sees a label.

In the squashed space every feature counts alike and no value can lie far out. The common space keeps the features'
relative sizes, as text, embeddings and principal components need.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from mi_prob.batch import Scaling

# Of exp(−gamma·d²), where two typical instances are 1 apart. The narrow closeness is its fourth power.
_BROAD_GAMMA = 4.0
_CLUSTER_COUNTS, _CLUSTER_STEPS, _CLUSTER_SHARPNESS = (16, 32, 64), 15, 32.0
_SPARSE_SHARE = 0.9


class Viewer(NamedTuple):
    columns: np.ndarray
    """The features that count."""
    scaling: Scaling
    squashed: Scaling
    common: Scaling
    squashed_prototypes: np.ndarray
    common_prototypes: np.ndarray
    middle: np.ndarray
    """The median instance in the common space."""
    usual_distance: float
    clusterings: dict[str, list[tuple[np.ndarray, float]]]
    """By space: each one's centres, and how fast membership falls with the squared distance."""

    @classmethod
    def of(cls, sample: np.ndarray, share: np.ndarray, scaling: Scaling, n_prototypes: int, seed: int) -> Viewer:
        """The first instances of the weighted `sample` become the prototypes."""
        counts = scaling.inverse_scale > 0
        if np.mean(sample[:, counts] == 0) > _SPARSE_SHARE:
            # In sparse data, a feature that is always 0 in training is a rare word and not a constant.
            counts |= scaling.mean == 0
        columns = np.flatnonzero(counts)
        scaling, sample = Scaling(*(part[columns] for part in scaling)), sample if counts.all() else sample[:, columns]
        # A wide sample is large, so the spaces take turns with one copy of it, which is changed in place.
        bounded = scaling.apply(sample)
        np.tanh(np.divide(bounded, 2, out=bounded), out=bounded)
        bounded -= (centre := share @ bounded)
        clusterings = {}
        squashed, bounded, clusterings["squashed"] = _space(bounded, centre, share, n_prototypes, seed)
        plain = Scaling(scaling.mean, np.ones(len(columns))).apply(sample)
        common, plain, clusterings["common"] = _space(plain, scaling.mean, share, n_prototypes, seed)
        middle = np.median(plain, axis=0)
        distances = np.linalg.norm(plain - middle, axis=1)
        usual = np.median(away) if (away := distances[distances > 1e-9]).size else 1.0
        return cls(columns, scaling, squashed, common, bounded, plain, middle, float(usual), clusterings)

    def views(self, names: Collection[str], features: np.ndarray) -> dict[str, np.ndarray]:
        """(values, rows) arrays, at least those that are named."""
        features = features[:, self.columns]
        bounded, plain = self.squashed.apply(np.tanh(self.scaling.apply(features) / 2)), self.common.apply(features)
        distance = np.linalg.norm(plain - self.middle, axis=1) / self.usual_distance
        found = {"squashed": bounded.T, "common": plain.T, "distance": np.arcsinh(distance)[None]}
        for space, prototypes in (("squashed", self.squashed_prototypes), ("common", self.common_prototypes)):
            if any(name.startswith(f"{space} ") for name in names):
                products, near = _products_and_squares(prototypes, found[space])
                near = np.exp(np.multiply(near, -_BROAD_GAMMA, out=near), out=near)
                narrow = np.square(near)
                found |= {f"{space} product": products, f"{space} broad": near}
                found[f"{space} narrow"] = np.square(narrow, out=narrow)
                squares = (rate * _products_and_squares(own, found[space])[1] for own, rate in self.clusterings[space])
                found[f"{space} membership"] = np.vstack([softmax(-each, axis=0) for each in squares])
        return found


def _space(
    centred: np.ndarray, centre: np.ndarray, share: np.ndarray, n_prototypes: int, seed: int
) -> tuple[Scaling, np.ndarray, list[tuple[np.ndarray, float]]]:
    """A scaling after which two typical rows are 1 apart, the prototypes and the clusterings. Overwrites `centred`."""
    factor = 1 / (np.sqrt(2 * share @ np.einsum("ij,ij->i", centred, centred)) or 1)
    centred *= factor
    prototypes = centred[:n_prototypes].copy()
    # Rounded, so that the features' units cannot settle a tie between clusters.
    return Scaling(centre, np.full(len(centre), factor)), prototypes, _clusterings(centred.round(9, out=centred), seed)


def _products_and_squares(points: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(points, columns): their inner products and their squared distances."""
    products = points @ columns
    squares = products * -2
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    squares += np.einsum("ij,ij->j", columns, columns)
    return products, squares


def _clusterings(points: np.ndarray, seed: int) -> list[tuple[np.ndarray, float]]:
    """A rare state gets a cluster of its own at some resolution, so there are several."""
    distinct = len(np.unique(points @ np.cos(np.arange(points.shape[1]) + 1)))
    counts = sorted({max(1, min(count, distinct // 2)) for count in _CLUSTER_COUNTS})
    fits = [KMeans(count, n_init=1, max_iter=_CLUSTER_STEPS, tol=0, random_state=seed).fit(points) for count in counts]
    return [(fit.cluster_centers_, float(_CLUSTER_SHARPNESS / (fit.inertia_ / len(points) + 1e-6))) for fit in fits]
