"""Citation-kNN (Wang and Zucker 2000)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.checks import check_count
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.classic.base import PlainClassifier, Sample, standardised
from mi_prob.classic.distances import bag_distances, in_blocks, nearest_others
from mi_prob.estimators.training import FoldResult, Training

_MOST_INSTANCES = 250_000
# Distances that differ by less are tied, whatever rounding made of them.
_TIE = 1e-7


class _Neighbours(NamedTuple):
    points: Dataset
    scaling: Scaling
    votes: np.ndarray
    """(bags, classes)"""
    reach: np.ndarray
    """Within what distance each bag cites a new one."""
    n_references: int
    rank: int | None


@dataclass(eq=False, repr=False)
class CitationKNN(PlainClassifier):
    """A new bag's nearest training bags vote, and so does each training bag that would count it among its own nearest.

    Features are scaled to their range. All bags at a tied distance count, and a tied vote is negative. Copies of a bag,
    as in a bootstrap sample, are one neighbour with a heavier vote. The probabilities are the shares of the votes,
    with one more split evenly. Time grows with the square of the instances, of which it takes up to 250,000.

    Parameters
    ----------
    n_references, n_citers : how many nearest bags vote, and among how many of its nearest a citer must have the bag
    distance : "min", "mean" or a rank k
        Take each instance's distance to the other bag's nearest. Two bags are as far apart as the least of these,
        their mean, or the larger of each bag's k-th smallest (its largest, if it has fewer).
        With discrete features most bags share some instance, so use "mean" or a rank.
    class_weight, pos_label : as in `MILogistic`; weights scale the votes
    """

    n_references: int = 2
    n_citers: int = 4
    _: KW_ONLY
    distance: str | int = "min"
    class_weight: Any = None
    pos_label: Any = None

    _state: _Neighbours = field(init=False)

    def _fit_one(self, training: Training, fold: Fold) -> FoldResult:
        n_references = check_count(self.n_references, "n_references")
        n_citers = check_count(self.n_citers, "n_citers", 0)
        rank = None if self.distance == "mean" else 1
        if self.distance not in ("min", "mean"):
            rank = check_count(self.distance, "distance, unless 'min' or 'mean',")
        sample = Sample.of(training, fold)
        if (count := len(sample.data.features)) > _MOST_INSTANCES:
            raise ValueError(
                f"CitationKNN compares all pairs of instances and takes at most {_MOST_INSTANCES:,}; these bags have "
                f"{count:,}. Use MILogistic, or BagSummary with any classifier."
            )
        data, votes = sample.without_copies()
        varies = sample.scaling.inverse_scale > 0
        spread = np.fmax.reduce(data.features).astype(float) - np.fmin.reduce(data.features)
        scaling = Scaling(sample.scaling.mean, varies / np.where(varies, spread, 1))
        points = Dataset.plain(standardised(data.features, scaling), data.sizes)
        reach = nearest_others(points, min(n_citers, len(votes)), rank) if n_citers else np.full(len(votes), -np.inf)
        return FoldResult(_Neighbours(points, scaling, votes, reach, min(n_references, len(votes)), rank))

    def _predict(self, data: Dataset) -> np.ndarray:
        return data.map_blocks(self._log_vote_shares)

    def _log_vote_shares(self, data: Dataset) -> np.ndarray:
        known, scaling, votes, reach, n_references, rank = self._state
        parts, totals = [block for _, block in in_blocks(known)], []
        for _, block in in_blocks(Dataset.plain(standardised(data.features, scaling), data.sizes)):
            distances = np.hstack([bag_distances(block, part, rank) for part in parts])
            radius = np.partition(distances, n_references - 1, axis=1)[:, [n_references - 1]]
            totals.append((1.0 * (distances <= radius + _TIE) + (distances <= reach + _TIE)) @ votes)
        # The extra vote leans by a hair to the earlier classes, which settles ties.
        n_classes = votes.shape[1]
        extra = min(1, votes.sum(axis=1).mean()) * (1 - 1e-9 * np.arange(n_classes)) / n_classes
        counts = np.concatenate(totals) + extra
        return np.log(counts / counts.sum(axis=1, keepdims=True))

    def _export_state(self) -> dict[str, Any]:
        points, scaling, votes, reach, n_references, rank = self._state
        saved = {"points": points.features, "sizes": points.sizes, "feature_scaling": scaling, "votes": votes}
        return saved | {"reach": reach, "n_references": n_references, "rank": rank}

    def _restore_state(self, saved: dict[str, Any]) -> _Neighbours:
        rest = (saved[name] for name in ("feature_scaling", "votes", "reach", "n_references", "rank"))
        return _Neighbours(Dataset.plain(saved["points"], saved["sizes"]), *rest)
