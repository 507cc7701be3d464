"""The members that describe each bag by one row of numbers, and regress its label on that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mi_prob._support.parallel import one_thread
from mi_prob.batch import Dataset
from mi_prob.descriptors import pooled
from mi_prob.descriptors.descriptions import DESCRIPTIONS, describe, describe_training_bags, measure_and_parts
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.descriptors.instance_features import InstanceFeatures
from mi_prob.descriptors.regressions import Predictor, Responses

_ROWS_PER_BLOCK = 2048


class DescriptorMember(NamedTuple):
    factors: np.ndarray
    """By which the description is multiplied."""
    predictor: Predictor
    references: np.ndarray
    """For each score, the mean description of the bags that it is measured against."""

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.predictor.predict(rows * self.factors)

    def slopes(self, rows: np.ndarray, score: int, direction: np.ndarray) -> np.ndarray:
        """As the predictor's, for the description as it is."""
        reference = self.references[score] * self.factors
        return self.factors * self.predictor.slopes(rows * self.factors, reference, direction)


class DescriptorMembers(NamedTuple):
    """All such members of a stack. They share their passes over the instances."""

    features: InstanceFeatures
    members: dict[str, DescriptorMember]

    @classmethod
    def fit(
        cls,
        names: Sequence[str],
        distinct: DistinctBags,
        values: np.ndarray,
        reference_shares: np.ndarray,
        max_prototypes: int,
        seed: int,
        n_in_sample: int,
    ) -> tuple[DescriptorMembers, dict[str, np.ndarray], dict[str, np.ndarray]]:
        """`reference_shares` has each score's weights of the bags.

        Also returns the members' held-out scores, and their in-sample scores of the first `n_in_sample` bags.
        """
        responses = Responses(values, distinct.weights, distinct.groups)
        # With few bags, these alone would make a cautious member seem worse than chance when it is held out.
        intercepts = responses.level_of_others()
        members = {}
        held_out = {}
        in_sample = {}
        with one_thread():
            features, described = describe_training_bags(names, distinct, max_prototypes, seed)
            for name in names:
                rows = described.pop(name)[distinct.positions]
                factors = DESCRIPTIONS[name].factors(rows, distinct.weights)
                predictor, left_out = DESCRIPTIONS[name].regression(rows * factors, responses)
                held_out[name] = left_out - intercepts
                members[name] = DescriptorMember(factors, predictor, reference_shares @ rows)
                in_sample[name] = members[name].predict(rows[:n_in_sample])
        return cls(features, members), held_out, in_sample

    def scores(self, data: Dataset) -> dict[str, np.ndarray]:
        """(bags, scores) by member."""

        def of_block(block: Dataset) -> np.ndarray:
            described = describe(self.features, list(self.members), block)
            return np.stack([member.predict(described[name]) for name, member in self.members.items()])

        found = np.hstack([of_block(block) for _, block in data.in_blocks(_ROWS_PER_BLOCK)])
        return dict(zip(self.members, found, strict=True))

    def contributions(
        self, data: Dataset, weights: Mapping[str, float], score: int, direction: np.ndarray
    ) -> np.ndarray:
        """Each instance's, to the weighted sum of the members' departures from their references."""
        used = {name: weights[name] for name in self.members if weights[name]}
        if not used:
            return np.zeros(len(data.features))
        blocks = (block for _, block in data.in_blocks(_ROWS_PER_BLOCK))
        return np.concatenate([part for block in blocks for part in self._share_out(block, used, score, direction)])

    def _share_out(
        self, block: Dataset, weights: Mapping[str, float], score: int, direction: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The contributions of a few rows at a time."""
        slopes = []
        rows = []
        references = []
        for name, described in describe(self.features, list(weights), block).items():
            member = self.members[name]
            n_parts = len(DESCRIPTIONS[name].parts)
            slopes += np.split(weights[name] * member.slopes(described, score, direction), n_parts, axis=1)
            rows += np.split(described, n_parts, axis=1)
            references += np.split(member.references[score], n_parts)
        measure, parts = measure_and_parts(self.features, list(weights))
        for owners, shares in pooled.shares(measure, parts, block, rows, references):
            pairs = zip(shares, slopes, strict=True)
            yield np.sum([np.einsum("ij,ij->i", share, slope[owners]) for share, slope in pairs], axis=0)
