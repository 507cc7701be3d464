"""What a model keeps of its training bags, and when new bags depart enough from that for a warning.

One huge departure is enough. Smaller ones count only if most bags share them, or many columns of one bag.
"""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution, is_resampling
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Encoding, Moments
from mi_prob.estimators.new_data.pattern import Pattern
from mi_prob.estimators.new_data.ranges import Ranges
from mi_prob.estimators.new_data.sample import sampled_moments

_FEWEST_TRAINING_BAGS = 5
_SHARE_OF_BAGS, _FEWEST_BAGS = 0.5, 4
_SHARE_OF_COLUMNS, _FEWEST_COLUMNS = 0.3, 4
_DISTANCE_FOR_FEW_BAGS = 6.0
"""In multiples of the pattern's limit, where the new bags are too few to confirm each other."""

ALREADY_WARNED_OF: WeakSet[Bags] = WeakSet()
"""What a transformer made of bags that it warned of. The next step of its pipeline would only repeat that."""


class _Column(NamedTuple):
    noun: str
    name: str
    is_numeric: bool


class _Finding(NamedTuple):
    bags: np.ndarray
    columns: np.ndarray
    """The worst first."""
    example: str


class UsualBags(NamedTuple):
    ranges: Ranges
    pattern: Pattern | None

    @classmethod
    def of(
        cls, data: Dataset, encoding: Encoding, weights: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> UsualBags | None:
        """None for a member or a fold, which is never checked, and for too few bags to show what is usual."""
        used = np.arange(len(data.sizes)) if weights is None else np.flatnonzero(weights)
        if is_resampling() or len(used) < _FEWEST_TRAINING_BAGS:
            return None
        runs = (moments for _, moments in sampled_moments(data, used))
        training = Moments(*map(np.concatenate, zip(*runs, strict=True)))
        ranges = Ranges.of(training, np.array([column.is_numeric for column in _columns(encoding)], bool))
        if groups is not None:
            # Related bags resemble each other more than new ones will.
            is_first = ~pd.Series(groups[used]).duplicated().to_numpy()
            training = Moments(*(part[is_first] for part in training))
            ranges = ranges._replace(n_bags=max(int(is_first.sum()), _FEWEST_TRAINING_BAGS))
        return cls(ranges, Pattern.of(training, np.flatnonzero(ranges.is_dense[: data.features.shape[1]])))

    def export(self) -> dict[str, Any]:
        return {"ranges": self.ranges._asdict(), "pattern": self.pattern and self.pattern._asdict()}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> UsualBags:
        return cls(Ranges(**saved["ranges"]), saved["pattern"] and Pattern(**saved["pattern"]))


def caution_of_unusual_bags(usual: UsualBags | None, bags: Bags, data: Dataset, encoding: Encoding) -> bool:
    """Whether it warned."""
    if usual is None or is_resampling() or bags in ALREADY_WARNED_OF:
        return False
    columns = _columns(encoding)
    if (found := _find(usual, bags, data, columns)) is None:
        return False
    names: dict[str, dict[str, None]] = {}
    for position in found.columns:
        names.setdefault(columns[position].noun, {})[columns[position].name] = None
    listed = " and ".join(f"the {noun}{'s' * (len(own) > 1)} {preview(own)}" for noun, own in names.items())
    caution(
        f"New bags are unlike the training bags, so their predictions may be wrong: {preview(bags.ids[found.bags])} "
        f"({len(found.bags):,} of {len(bags):,}). They differ in {listed}. {found.example} Check that the units, "
        "the preprocessing, the encoder and the order of the columns are those of training."
    )
    return True


def _find(usual: UsualBags, bags: Bags, data: Dataset, columns: list[_Column]) -> _Finding | None:
    ranges, pattern = usual
    clear, huge = np.zeros((2, len(bags), len(columns)), bool)
    distances, blame = np.zeros(len(bags)), np.zeros(len(columns))
    is_feature = np.arange(len(columns)) < data.features.shape[1]
    for run, new in sampled_moments(data, np.arange(len(bags))):
        clear[run] = ranges.clear_departures(new)
        huge[run] = ranges.huge_departures(new, np.where(is_feature, data.sizes[run, None], 1))
        if pattern:
            distances[run], shares = pattern.departures(new)
            blame[pattern.columns] += shares

    if (cells := huge | _shared(clear, ranges)).any():
        counts = cells.sum(axis=0) + huge.sum(axis=0)
        worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        bag = np.argmax(1 * cells[:, worst[0]] + huge[:, worst[0]])
        [(_, example)] = sampled_moments(data, np.array([bag]))
        sentence = f"In bag {bags.ids[bag]}, {columns[worst[0]].name!r} {ranges.contrast(example, worst[0])}."
        return _Finding(np.flatnonzero(cells.any(axis=1)), worst, sentence)
    if _of_most_bags(is_far := distances > 1) or np.median(distances) > _DISTANCE_FOR_FEW_BAGS:
        worst = np.argsort(-blame, kind="stable")[: np.count_nonzero(blame >= blame.max() / 4)]
        return _Finding(np.flatnonzero(is_far), worst, "The features no longer vary together as they did.")
    return None


def _shared(clear: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Those of the (bags, columns) departures that most bags have, or many columns of a bag."""
    has_many = clear.sum(axis=1) >= max(_FEWEST_COLUMNS, _SHARE_OF_COLUMNS * ranges.is_used.sum())
    # One healthy bag in n lies beyond each end of a range of n others, and does so in all columns that go together.
    is_beyond_chance = has_many.sum() > 2 * len(clear) / ranges.n_bags
    return clear & (_of_most_bags(clear) | (has_many[:, None] & is_beyond_chance))


def _of_most_bags(departs: np.ndarray) -> Any:
    return departs.sum(axis=0) >= max(_FEWEST_BAGS, _SHARE_OF_BAGS * len(departs))


def _columns(encoding: Encoding) -> list[_Column]:
    """Those of the model, with an entry for each level of a nominal one."""
    return [
        _Column(schema.noun, name, name not in schema.levels)
        for schema in (encoding.features, encoding.covariates)
        for name in schema.names
        for _ in schema.levels.get(name, [None])
    ]
