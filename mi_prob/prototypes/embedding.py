"""From a bag to one row of features, with the settings that give the training labels the most evidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mi_prob.batch import Dataset, Fold, Scaling, size_class
from mi_prob.batch.spaces import floored_spread
from mi_prob.descriptors.pooled import MAXIMUM, MEAN, Part, describe, shares
from mi_prob.prototypes.closeness import Prototypes
from mi_prob.prototypes.evidence import Evidence

POOLINGS = {"both": ("max", "mean"), "max": ("max",), "mean": ("mean",)}

_ROWS_PER_BLOCK = 1024
_MOST_AXES = 511


class Embedding(NamedTuple):
    """The standardised closeness to each prototype, turned to its principal axes among the training bags.

    The prior is the same in every direction, so turning changes nothing, and needs no more columns than bags. A last
    column holds the length of whatever lies outside those axes. It is 0 in training, so its coefficient keeps its
    prior, and a posterior is as unsure of an unusual bag as it would be with a coefficient for every prototype.
    """

    prototypes: Prototypes
    gamma: float
    pooling: str
    scaling: Scaling
    axes: np.ndarray
    """(closeness features, axes)"""
    spreads: np.ndarray
    """The training bags' standard deviation along each axis."""

    @property
    def variances(self) -> np.ndarray:
        """Of each column."""
        return np.pad(self.spreads**2, (0, self.width - len(self.spreads)))

    @property
    def width(self) -> int:
        """Rounded up, so that similar fits share compiled code."""
        return size_class(max(self.axes.shape[1] + 1, 64), 1)

    def embed(self, data: Dataset) -> Dataset:
        rows, n_axes = np.zeros((len(data.sizes), self.width)), self.axes.shape[1]
        for bags, block in data.in_blocks(_ROWS_PER_BLOCK):
            nearest, [mean] = self.prototypes.closeness(block, [self.gamma])
            features = self.scaling.apply(np.hstack(_parts(self.pooling, np.exp(-self.gamma * nearest), mean)))
            rows[bags, :n_axes] = along = features @ self.axes
            # The root of a difference of squared lengths would turn a rounding error of 1e-16 into one of 1e-8.
            rows[bags, -1] = np.linalg.norm(features - along @ self.axes.T, axis=1)
        return Dataset(rows, data.covariates, np.ones_like(data.sizes))

    def shares(self, data: Dataset, coef: np.ndarray) -> np.ndarray:
        """(draws, instances): each one's share of what its bag's closeness adds to an average training bag's score."""

        def measure(features: np.ndarray) -> dict[str, np.ndarray]:
            return {"near": self.prototypes.near(features, self.gamma)}

        parts = [Part("near", {"max": MAXIMUM, "mean": MEAN}[name]) for name in POOLINGS[self.pooling]]
        slopes = self.scaling.inverse_scale[:, None] * (self.axes @ coef[:, : self.axes.shape[1]].T)
        found = shares(measure, parts, data, describe(measure, parts, data), np.split(self.scaling.mean, len(parts)))
        return np.concatenate([np.hstack(own) @ slopes for _, own in found]).T

    def export(self) -> dict[str, Any]:
        scaling, unit, points = self.prototypes
        saved = {"instance_scaling": scaling, "distance_unit": unit, "points": points}
        return saved | {"closeness_scaling": self.scaling, "axes": self.axes, "spreads": self.spreads}

    @classmethod
    def restored(cls, saved: dict[str, Any], gamma: float, pooling: str) -> Embedding:
        prototypes = Prototypes(saved["instance_scaling"], saved["distance_unit"], saved["points"])
        return cls(prototypes, gamma, pooling, saved["closeness_scaling"], saved["axes"], saved["spreads"])

    def fold(self, fold: Fold) -> Fold:
        """The columns are in their final scale already."""
        used = np.arange(self.width) < self.axes.shape[1]
        used[-1] = True
        return fold._replace(features=Scaling(np.zeros(self.width), 1.0 * used))


def best_embedding(
    prototypes: Prototypes,
    data: Dataset,
    weights: np.ndarray,
    gammas: Sequence[float],
    poolings: Sequence[str],
    evidence_of: Callable[[np.ndarray], Evidence],
) -> tuple[Embedding, Evidence]:
    nearest, means = prototypes.closeness(data, gammas)
    share, found = weights / weights.sum(), []
    for gamma, mean in zip(gammas, means, strict=True):
        grams = {name: _gram(values, share) for name, values in (("max", np.exp(-gamma * nearest)), ("mean", mean))}
        found += [
            (evidence_of(np.mean([grams[part] for part in POOLINGS[name]], axis=0)), gamma, name) for name in poolings
        ]
    # Rounded, since with bags of one instance all poolings are the same but for the last bits.
    evidence, gamma, pooling = max(found, key=lambda each: round(each[0].merit, 6))
    parts = _parts(pooling, np.exp(-gamma * nearest), means[list(gammas).index(gamma)])
    centre, inverse_scale = np.hstack([_scaling(part, share) for part in parts])
    features, scaling = np.hstack(parts), Scaling(centre, inverse_scale / np.sqrt(len(parts)))
    _, lengths, axes = np.linalg.svd(np.sqrt(share)[:, None] * scaling.apply(features), full_matrices=False)
    count = min(int(np.sum(lengths > 1e-6)), _MOST_AXES)
    axes = np.ascontiguousarray(axes[:count].T)
    return Embedding(prototypes, gamma, pooling, scaling, axes, lengths[:count]), evidence


def _parts(pooling: str, largest: np.ndarray, mean: np.ndarray) -> list[np.ndarray]:
    return [{"max": largest, "mean": mean}[part] for part in POOLINGS[pooling]]


def _scaling(features: np.ndarray, share: np.ndarray) -> Scaling:
    """Every prototype gets about the same variance, and a typical bag about the length 1."""
    spread = floored_spread(features, share, least=1e-9)
    return Scaling(share @ features, 1 / spread / np.sqrt(len(spread)))


def _gram(features: np.ndarray, share: np.ndarray) -> np.ndarray:
    scaled = _scaling(features, share).apply(features)
    return scaled @ scaled.T
