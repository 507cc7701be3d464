"""The members that describe each bag by one row of numbers, and regress its label on that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.parallel import one_thread
from mi_prob.batch import Dataset
from mi_prob.prototypes import pooled
from mi_prob.prototypes.pooled import MAXIMUM, MEAN, MINIMUM, ROOT_OF_MEAN, Part
from mi_prob.stack.cases import Cases
from mi_prob.stack.regressions import KernelRidge, Linear, Targets, one_of, ridge, smooth
from mi_prob.stack.views import Viewer

_SAMPLE, _ROWS_PER_BLOCK = 10_000, 2048
# Each description of the training bags holds bags × prototypes numbers.
_MOST_CELLS, _FEWEST_PROTOTYPES = 4_000_000, 400
_LEAST_SHARE_OF_SPREAD = 0.3


class Description(NamedTuple):
    assumption: str
    parts: tuple[Part, ...]
    regression: Callable[[np.ndarray, Targets], Any]
    is_standardised: bool = False

    def factors(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not self.is_standardised:
            return np.ones(rows.shape[1])
        spread = np.sqrt(weights @ (rows - weights @ rows / len(rows)) ** 2 / len(rows))
        # A value that hardly varies in training would otherwise be enormous in a new bag.
        return 1 / np.hypot(spread, _LEAST_SHARE_OF_SPREAD * spread.mean() + 1e-6)


def _in(space: str, power: int) -> dict[str, Description]:
    broad, narrow, extremes = f"{space} broad", f"{space} narrow", (Part(space, MINIMUM), Part(space, MAXIMUM))
    found = {
        "presence": Description("Which kinds of instance occur", (Part(broad, MAXIMUM),), ridge, True),
        "broad_shares": Description(
            "How common broad kinds of instance are", (Part(broad, ROOT_OF_MEAN),), ridge, True
        ),
        "narrow_shares": Description(
            "How common narrow kinds of instance are", (Part(narrow, ROOT_OF_MEAN),), ridge, True
        ),
        "reach": Description(
            "How far the instances reach in each direction", (Part(f"{space} product", MAXIMUM),), ridge
        ),
        "one_cluster": Description(
            "How common one cluster of instances is", (Part(f"{space} membership", ROOT_OF_MEAN),), one_of, True
        ),
        "mean": Description("The mean of each feature", (Part(space, MEAN),), partial(smooth, power=power)),
        "range": Description("The least and greatest value of each feature", extremes, partial(smooth, power=power)),
    }
    return {f"{name}_{space}": description for name, description in found.items()}


_DISTANCES = tuple(Part("distance", each) for each in (MAXIMUM, MEAN, MINIMUM))
DESCRIPTIONS = {
    **_in("squashed", 2),
    # Nothing bounds the features there, and a few large ones would decide a Euclidean distance.
    **_in("common", 1),
    "outliers": Description("How far the instances lie from a typical one", _DISTANCES, ridge, True),
}
"""A saved file names them, so one that changes needs a new name."""


class Member(NamedTuple):
    factors: np.ndarray
    """By which the description is multiplied."""
    predictor: Linear | KernelRidge
    references: np.ndarray
    """For each score, the mean description of the bags that it is measured against."""


class Described(NamedTuple):
    """All such members of a stack. They share their passes over the instances."""

    viewer: Viewer
    members: dict[str, Member]

    @classmethod
    def fit(
        cls, names: Sequence[str], cases: Cases, values: np.ndarray, references: np.ndarray, most: int, seed: int
    ) -> tuple[Described, dict[str, np.ndarray]]:
        """`references` has each score's weights of the cases. Also returns the members' held-out scores."""
        targets, members, held_out = Targets(values, cases.weights, cases.blocks), {}, {}
        with one_thread():
            viewer, described = describe_cases(names, cases, most, seed)
            for name in names:
                rows, own = described.pop(name)[cases.bags], DESCRIPTIONS[name]
                factors = own.factors(rows, cases.weights)
                predictor, held_out[name] = own.regression(rows * factors, targets)
                members[name] = Member(factors, predictor, references @ rows)
        return cls(viewer, members), held_out

    def scores(self, data: Dataset) -> dict[str, np.ndarray]:
        """(bags, scores) by member."""

        def of_block(block: Dataset) -> np.ndarray:
            described = _describe(self.viewer, list(self.members), block)
            return np.stack(
                [own.predictor.predict(described[name] * own.factors) for name, own in self.members.items()]
            )

        found = np.hstack([of_block(block) for _, block in data.in_blocks(_ROWS_PER_BLOCK)])
        return dict(zip(self.members, found, strict=True))

    def contributions(
        self, data: Dataset, weights: Mapping[str, float], score: int, direction: np.ndarray
    ) -> np.ndarray:
        """Each instance's, to the weighted sum of the members' departures from their references."""
        names = [name for name in self.members if weights[name]]
        views, parts = _views(self.viewer, names)
        found = []
        for _, block in data.in_blocks(_ROWS_PER_BLOCK) if names else ():
            described, slopes, rows, references = _describe(self.viewer, names, block), [], [], []
            for name in names:
                (factors, predictor, usual), count = self.members[name], len(DESCRIPTIONS[name].parts)
                own = predictor.slopes(described[name] * factors, usual[score] * factors, direction)
                slopes += np.split(weights[name] * factors * own, count, axis=1)
                rows += np.split(described[name], count, axis=1)
                references += np.split(usual[score], count)
            for owners, shares in pooled.shares(views, parts, block, rows, references):
                pairs = zip(shares, slopes, strict=True)
                found.append(sum(np.einsum("ij,ij->i", share, slope[owners]) for share, slope in pairs))
        return np.concatenate(found) if names else np.zeros(len(data.features))


def describe_cases(names: Sequence[str], cases: Cases, most: int, seed: int) -> tuple[Viewer, dict[str, np.ndarray]]:
    """Each description of all the training bags. The labels play no part."""
    count = min(most, max(_FEWEST_PROTOTYPES, _MOST_CELLS // len(cases.bags)))
    sample = cases.sample(max(_SAMPLE, count), np.random.default_rng([seed, 1]))
    viewer = Viewer.of(*sample, cases.fold.features, count, seed)
    return viewer, _describe(viewer, names, cases.training.data)


def _views(viewer: Viewer, names: Sequence[str]) -> tuple[pooled.Views, list[Part]]:
    parts = [part for name in names for part in DESCRIPTIONS[name].parts]
    return partial(viewer.views, {part.view for part in parts}), parts


def _describe(viewer: Viewer, names: Sequence[str], data: Dataset) -> dict[str, np.ndarray]:
    found = pooled.describe(*_views(viewer, names), data)
    return {name: np.hstack([found.pop(0) for _ in DESCRIPTIONS[name].parts]) for name in names}
