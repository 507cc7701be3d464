"""The named descriptions of a bag: which features of its instances are pooled, how, and what regression suits them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.batch.spaces import floored_spread
from mi_prob.descriptors import pooled
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.descriptors.instance_features import InstanceFeatures
from mi_prob.descriptors.pooled import MAXIMUM, MEAN, MINIMUM, ROOT_OF_MEAN, Measure, Part
from mi_prob.descriptors.regressions import Predictor, Responses, kernel_ridge, kernel_ridge_on_ranks, one_of, ridge

_SAMPLE = 4000
# Each description of the training bags holds bags × prototypes numbers.
_MOST_CELLS = 4_000_000
# Instances × prototypes × features, where the rest of a comparison costs as much as some 200 features do.
_MOST_WORK, _COST_OF_A_PAIR = 10**10, 200
_FEWEST_PROTOTYPES = 400
_FEWEST_CELLS_FOR_SINGLE = 2**17


class Description(NamedTuple):
    assumption: str
    parts: tuple[Part, ...]
    regression: Callable[[np.ndarray, Responses], tuple[Predictor, np.ndarray]]
    is_standardised: bool = False

    def factors(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By which its columns are multiplied. The weights have a mean of 1."""
        if not self.is_standardised:
            return np.ones(rows.shape[1])
        return 1 / floored_spread(rows, weights / len(rows), least=1e-6)


def _in_space(space: str, power: int) -> dict[str, Description]:
    def standardised(assumption: str, feature: str, reduction: pooled.Reduction) -> Description:
        return Description(assumption, (Part(f"{space} {feature}", reduction),), ridge, is_standardised=True)

    smooth = partial(kernel_ridge, power=power)
    reach = (Part(f"{space} product", MAXIMUM),)
    clusters = (Part(f"{space} membership", ROOT_OF_MEAN),)
    extremes = (Part(space, MINIMUM), Part(space, MAXIMUM))
    found = {
        "presence": standardised("Which kinds of instance occur", "broad", MAXIMUM),
        "broad_shares": standardised("How common broad kinds of instance are", "broad", ROOT_OF_MEAN),
        "narrow_shares": standardised("How common narrow kinds of instance are", "narrow", ROOT_OF_MEAN),
        "reach": Description("How far the instances reach in each direction", reach, ridge),
        "one_cluster": Description("How common one cluster of instances is", clusters, one_of, is_standardised=True),
        "mean": Description("The mean of each feature", (Part(space, MEAN),), smooth),
        "range": Description("The least and greatest value of each feature", extremes, smooth),
    }
    return {f"{name}_{space}": description for name, description in found.items()}


_DISTANCES = tuple(Part("distance", reduction) for reduction in (MAXIMUM, MEAN, MINIMUM))
DISTINCT_DESCRIPTIONS = {
    **_in_space("squashed", power=2),
    # Nothing bounds the features there, and a few large ones would decide a Euclidean distance.
    **_in_space("common", power=1),
    "outliers": Description("How far the instances lie from a typical one", _DISTANCES, ridge, is_standardised=True),
}
"""No two have the same columns."""
DESCRIPTIONS = DISTINCT_DESCRIPTIONS | {
    "ranks": Description(
        "How each feature's mean, least and greatest value rank among bags",
        tuple(Part("squashed", reduction) for reduction in (MEAN, MINIMUM, MAXIMUM)),
        kernel_ridge_on_ranks,
    ),
    "composition": Description(
        "The mix of clusters of instances",
        tuple(Part(f"{space} membership", ROOT_OF_MEAN) for space in ("squashed", "common")),
        kernel_ridge,
    ),
    "joint_presence": Description(
        "Which kinds of instance occur together", (Part("squashed broad", MAXIMUM),), kernel_ridge, is_standardised=True
    ),
}
"""A saved file names them, so one that changes needs a new name."""


def describe_training_bags(
    names: Sequence[str], distinct: DistinctBags, max_prototypes: int, seed: int
) -> tuple[InstanceFeatures, dict[str, np.ndarray]]:
    """Choose the prototypes and clusters, and describe all bags in `distinct.training`. The labels play no part."""
    n_rows, n_features = distinct.training.data.features.shape
    affordable = min(_MOST_CELLS // len(distinct.positions), _MOST_WORK // (n_rows * (n_features + _COST_OF_A_PAIR)))
    count = min(max_prototypes, max(_FEWEST_PROTOTYPES, affordable))
    sample, shares = distinct.sample_instances(max(_SAMPLE, count), np.random.default_rng([seed, 1]))
    if count < max_prototypes and distinct.working_sets:
        # So few prototypes might hold no instance of a small lesion.
        unusual = distinct.working_sets.unusual(count // 3)
        sample = np.vstack([unusual, sample])
        shares = np.pad(shares, (len(unusual), 0))
    dtype = np.float32 if n_rows * n_features >= _FEWEST_CELLS_FOR_SINGLE else float
    features = InstanceFeatures.of(sample, shares, distinct.fold.features, count, seed, dtype)
    return features, describe(features, names, distinct.training.data)


def describe(features: InstanceFeatures, names: Sequence[str], data: Dataset) -> dict[str, np.ndarray]:
    """(bags, columns) by name, from one pass over the instances."""
    found = pooled.describe(*measure_and_parts(features, names), data)
    return {name: np.hstack([found.pop(0) for _ in DESCRIPTIONS[name].parts]) for name in names}


def measure_and_parts(features: InstanceFeatures, names: Sequence[str]) -> tuple[Measure, list[Part]]:
    parts = [part for name in names for part in DESCRIPTIONS[name].parts]
    return partial(features.measure, {part.feature for part in parts}), parts
