"""What is measured of each instance, in two feature spaces. Nothing here sees a label.

In the squashed space every feature counts alike and no value can lie far out. The common space keeps the features'
relative sizes, as text, embeddings and principal components need.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from mi_prob.batch import Scaling
from mi_prob.batch.spaces import squared_distances, squash, typical_distance
from mi_prob.descriptors.clusters import Clustering, find_clusterings

# Of exp(−gamma·d²), where two typical instances are 1 apart. The narrow closeness is its fourth power.
_BROAD_GAMMA = 4.0
_SPARSE_SHARE = 0.9


class Space(NamedTuple):
    scaling: Scaling
    """After it, two typical instances are 1 apart."""
    prototypes: np.ndarray
    """Instances are compared with them in their precision."""
    clusterings: list[Clustering]

    @classmethod
    def of(cls, centred: np.ndarray, rough: Scaling, shares: np.ndarray, n_prototypes: int, seed: int) -> Space:
        """`rough` gave `centred`, with one scale for all features. A wide sample is large, so this overwrites it."""
        factor = 1 / typical_distance(centred, shares)
        centred *= factor
        prototypes = centred[:n_prototypes].copy()
        # Rounded, so that the features' units cannot settle a tie between clusters.
        clusterings = find_clusterings(centred.round(9, out=centred), seed)
        return cls(Scaling(rough.mean, factor * rough.inverse_scale), prototypes, clusterings)

    def compare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Scaled rows with the prototypes and the clusters, as (values, rows) arrays."""
        products = (rows @ self.prototypes.T).T
        broad = squared_distances(self.prototypes, rows, products)
        broad *= -_BROAD_GAMMA
        np.exp(broad, out=broad)
        narrow = np.square(broad)
        np.square(narrow, out=narrow)
        membership = np.vstack([clustering.memberships(rows) for clustering in self.clusterings])
        return {"product": products, "broad": broad, "narrow": narrow, "membership": membership}


class InstanceFeatures(NamedTuple):
    columns: np.ndarray
    """The features that count."""
    scaling: Scaling
    """Standardises them before they are squashed."""
    squashed: Space
    common: Space
    median: np.ndarray
    """The median instance in the common space."""
    usual_distance: float
    """From that median."""

    @classmethod
    def of(
        cls, sample: np.ndarray, shares: np.ndarray, scaling: Scaling, n_prototypes: int, seed: int, dtype: Any
    ) -> InstanceFeatures:
        """The first instances of the weighted `sample` become the prototypes."""
        is_used = scaling.inverse_scale > 0
        if np.mean(sample[:, is_used] == 0) > _SPARSE_SHARE:
            # In sparse data, a feature that is always 0 in training is a rare word and not a constant.
            is_used |= scaling.mean == 0
        columns = np.flatnonzero(is_used)
        scaling = Scaling(scaling.mean[columns], scaling.inverse_scale[columns])
        sample = sample if is_used.all() else sample[:, columns]
        squashed = _squashed_space(squash(sample, scaling, dtype), shares, n_prototypes, seed)
        # In this unit the features fit into float32, whatever their own.
        unit = scaling.inverse_scale[scaling.inverse_scale > 0].min()
        rough = Scaling(scaling.mean, np.full(len(columns), unit))
        common = Space.of(rough.apply(sample, dtype), rough, shares, n_prototypes, seed)
        median = np.median(common.prototypes, axis=0)
        distances = np.linalg.norm(common.prototypes - median, axis=1)
        away = distances[distances > 1e-9]
        return cls(columns, scaling, squashed, common, median, float(np.median(away)) if away.size else 1.0)

    def measure(self, names: Collection[str], features: np.ndarray) -> dict[str, np.ndarray]:
        """(values, rows) arrays, at least those that are named."""
        dtype = self.common.prototypes.dtype
        features = features if len(self.columns) == features.shape[1] else features[:, self.columns]
        squashed = self.squashed.scaling.apply(squash(features, self.scaling, dtype), dtype)
        common = self.common.scaling.apply(features, dtype)
        distance = np.linalg.norm(common - self.median, axis=1) / self.usual_distance
        found = {"squashed": squashed.T, "common": common.T, "distance": np.arcsinh(distance)[None]}
        for prefix, space, rows in (("squashed ", self.squashed, squashed), ("common ", self.common, common)):
            if any(name.startswith(prefix) for name in names):
                found |= {prefix + name: values for name, values in space.compare(rows).items()}
        return found


def _squashed_space(squashed: np.ndarray, shares: np.ndarray, n_prototypes: int, seed: int) -> Space:
    centring = Scaling(np.einsum("i,ij->j", shares, squashed), np.ones(squashed.shape[1]))
    squashed -= centring.mean.astype(squashed.dtype)
    return Space.of(squashed, centring, shares, n_prototypes, seed)
