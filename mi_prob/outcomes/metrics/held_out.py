"""Predictions for bags that a model did not see, and intervals for any figure of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mi_prob.outcomes.metrics.scales import Scale, Spread

# More groups than this are left out several at a time.
_MOST_BLOCKS = 200


class FoldPredictions(NamedTuple):
    """One fold's predictions for its test cases. A case is what has a label: a bag, or an instance."""

    predicted: np.ndarray
    kept: np.ndarray
    """What the result of cross-validation holds, such as probabilities."""
    ranking: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable[FoldPredictions]) -> FoldPredictions:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> FoldPredictions:
        return FoldPredictions(*(part[chosen] for part in self))


class TestSet(NamedTuple):
    repeat: int
    cases: np.ndarray
    predictions: FoldPredictions


Measure = Callable[[FoldPredictions, np.ndarray], Mapping[str, float]]
"""From predictions and their truth to figures."""


@dataclass(frozen=True)
class HeldOutPredictions:
    sets: list[TestSet]
    """The folds of a cross-validation, or one new cohort."""
    pools_folds: bool
    truth: np.ndarray
    bag_ids: np.ndarray
    groups: np.ndarray
    """These three have an entry per case. Groups are 0, 1, ..."""
    train_to_test: float = 0.0
    """The ratio of a fold's training bags to its test bags, or 0 for a new cohort."""

    @property
    def folds_overlap(self) -> bool:
        """Whether one fold's test bags helped to fit another's model."""
        return len(self.sets) > 1

    @property
    def tested_cases(self) -> np.ndarray:
        return np.unique(np.concatenate([own.cases for own in self.sets]))

    def pooled(self) -> list[TestSet]:
        """One for each repeat."""
        repeats: dict[int, list[TestSet]] = {}
        for own in self.sets:
            repeats.setdefault(own.repeat, []).append(own)
        return [
            TestSet(
                repeat,
                np.concatenate([own.cases for own in sets]),
                FoldPredictions.joined(own.predictions for own in sets),
            )
            for repeat, sets in repeats.items()
        ]

    def per_repeat(self, measure: Measure) -> pd.DataFrame:
        sets = self._scored_sets()
        figures = pd.DataFrame([measure(own.predictions, self.truth[own.cases]) for own in sets])
        return figures.groupby([own.repeat for own in sets]).mean()

    def intervals(self, measure: Measure, scales: Mapping[str, Scale], prob: float) -> pd.DataFrame:
        """A row per figure, from the jackknife over groups. A figure without a scale has no bounds."""
        estimates = self.per_repeat(measure).mean()
        rows = {name: (estimate, np.nan, np.nan) for name, estimate in estimates.items()}
        groups = self.groups[self.tested_cases]
        counts = np.bincount(groups)
        if np.count_nonzero(counts) > 1:
            # A few large groups among small ones leave few degrees of freedom.
            n_groups = max(2.0, counts.sum() ** 2 / np.sum(counts**2))
            with np.errstate(invalid="ignore"):  # A count that overflows has an infinite deviance.
                influences = self._influences(measure)
                for name in estimates.dropna().index:
                    own = influences[name].unstack().dropna(axis=1, how="all").to_numpy()
                    spread = self._spread(own, n_groups, len(groups) / n_groups)
                    rows[name] = (estimates[name], *scales.get(name, Scale()).interval(estimates[name], spread, prob))
        return pd.DataFrame.from_dict(rows, "index", columns=["estimate", "lower", "upper"]).rename_axis("metric")

    def _scored_sets(self) -> list[TestSet]:
        return self.pooled() if self.pools_folds else self.sets

    def _influences(self, measure: Measure) -> pd.DataFrame:
        """By block and repeat: how much higher each figure is with that block of groups than without."""
        tested = np.unique(self.groups[self.tested_cases])
        n_blocks = min(len(tested), _MOST_BLOCKS)
        block_of = np.zeros(self.groups.max() + 1, int)
        block_of[np.random.default_rng(0).permutation(tested)] = np.arange(len(tested)) % n_blocks
        rows, places = [], []
        for own in self._scored_sets():
            blocks = block_of[self.groups[own.cases]]
            truth = self.truth[own.cases]
            whole = measure(own.predictions, truth)
            for block in range(n_blocks):
                kept = blocks != block
                if kept.all():
                    rows.append(whole)
                else:
                    rows.append(measure(own.predictions.take(kept), truth[kept]) if kept.any() else {})
                places.append((block, own.repeat))
        without = pd.DataFrame(rows, pd.MultiIndex.from_tuples(places)).groupby(level=[0, 1]).mean()
        return without.groupby(level=1).transform("mean") - without

    def _spread(self, influences: np.ndarray, n_groups: float, cases_per_group: float) -> Spread:
        """`influences` is (blocks, repeats)."""
        if not influences.size:
            return Spread(np.nan, np.nan, np.nan, n_groups, cases_per_group)
        means = influences.mean(axis=1)
        variance = np.sum(means**2) * (len(means) - 1) / len(means)
        variance *= 1 + self._share_from_training(influences)
        return Spread(variance, means.min(), means.max(), n_groups, cases_per_group)

    def _share_from_training(self, influences: np.ndarray) -> float:
        """By what share the overlap of folds raises the variance.

        Bag i helps to predict bag j, and j to predict i. So the part of a bag's loss that depends on the training bags
        counts twice, where the jackknife counts it once. Repeats exchange a few of each bag's training bags, and show
        how large that part is. Without repeats it is taken to be the whole.
        """
        if not self.folds_overlap:
            return 0.0
        total = np.sum(influences.mean(axis=1) ** 2)
        if influences.shape[1] < 2 or not total > 0:
            return 1.0
        return min(1.0, (1 + self.train_to_test) * influences.var(axis=1, ddof=1).sum() / total)
