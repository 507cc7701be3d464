"""The iterated-discrimination axis-parallel rectangle."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_not_negative, check_probability
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.classic import boxes
from mi_prob.classic.base import PlainClassifier, Sample, standardised, two_class_log_proba
from mi_prob.estimators.explain.request import Explanation, Question, of_pooled_scores
from mi_prob.estimators.training import FoldResult, Training
from mi_prob.models import MostLikely
from mi_prob.outcomes import Outcome

# Positive bags × their instances × features, with which one growth's time rises.
_MOST_WORK = 2e9
_FEWER_FEATURES = (1, 2, 3, 4, 6, 8, 12, 16)
_MOST_TO_NARROW = 3
_LEAST_WIDTH = 0.05
_ROUNDING = 1e-9


class _Rows(NamedTuple):
    values: np.ndarray
    weights: np.ndarray
    """Each row has its bag's."""

    @classmethod
    def of(cls, sample: Sample, bags: np.ndarray) -> "_Rows":
        data = sample.data.select(np.flatnonzero(bags))
        return cls(standardised(data.features, sample.scaling), np.repeat(sample.weights[bags], data.sizes))


class _Box(NamedTuple):
    """On the scaled features that vary."""

    features: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    widths: np.ndarray
    scaling: Scaling
    tight: Any = None
    """The bounds before widening, while fitting."""

    def depths(self, instances: np.ndarray) -> np.ndarray:
        """How far inside the nearest side each instance lies, in kernel widths; positive on the side itself."""
        beyond = boxes.outside(instances[:, self.features], self.lower, self.upper) - _ROUNDING
        return (-beyond / np.maximum(self.widths, _LEAST_WIDTH)).min(axis=1)


@dataclass(eq=False, repr=False)
class IteratedAPR(PlainClassifier):
    """A bag is positive if any instance lies in a box, which is grown to hold one instance of every positive bag.

    Growing the box and choosing the features that keep the negative instances out alternate until those stop changing.
    The box is then widened. The growth looks at no negative instance, so it can end among them. If training errors
    remain, it is repeated on the few features and within the intervals that put the most negative instances out, and
    the best box is kept. One wrong positive label stretches the box, so it suits clean labels.
    An instance's log-odds are its depth inside the box; they rank, but are not calibrated.

    Parameters
    ----------
    margin : in standard deviations; a feature puts an instance out if it does so by this much, or farthest of all
    tau : the share of a kernel at the box's centre that lies inside it; the lower, the wider the kernel
    epsilon : the share of a kernel estimate of the positive instances inside the box that its widened bounds leave out
    scale : "each" to standardise the features, "common" to divide all by one deviation, or "auto"
        The box's size adds up its sides, which means most if the features share a unit. "auto" takes them to do so if
        there are at least 20, and nine in ten standard deviations lie within a factor of 3 of the largest.
    class_weight, pos_label : as in `MILogistic`

    Attributes
    ----------
    lower_, upper_ : the bounds per encoded feature, in its own units; infinite for a feature that was not chosen
    support_ : whether each feature was chosen
    """

    margin: float = 1.25
    tau: float = 0.999
    epsilon: float = 0.01
    _: KW_ONLY
    scale: str = "auto"
    class_weight: Any = None
    pos_label: Any = None

    _state: _Box = field(init=False)
    _two_classes_only = True

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return True

    def _fit_one(self, training: Training, fold: Fold) -> FoldResult:
        check_not_negative(self.margin, "margin")
        check_probability(self.tau, "tau")
        check_probability(self.epsilon, "epsilon")
        sample = Sample.of(training, fold)
        # Copies of a bag would hold each other's instance in place.
        distinct, weights = sample.without_copies()
        if len(distinct.sizes) < len(sample.y):
            bags, y = np.nonzero(weights)
            sample = Sample(distinct.select(bags), y, weights[bags, y], sample.scaling)
        sample = sample._replace(scaling=self._scaling(sample.scaling))
        sizes, positive = sample.data.sizes, sample.y == 1
        if (work := float(positive.sum()) * sizes[positive].sum() * sample.data.features.shape[1]) > _MOST_WORK:
            raise ValueError(
                f"IteratedAPR takes at most {_MOST_WORK:.0e} positive bags × their instances × features, and these "
                f"bags come to {work:.1e}. Use MILogistic('noisy_or', quadratic=True), which also finds a region."
            )
        positives, negatives = (_Rows.of(sample, bags) for bags in (positive, ~positive))

        def errors(box: _Box) -> float:
            deepest = np.empty(len(sizes))
            for rows, bags in ((positives, positive), (negatives, ~positive)):
                deepest[bags] = np.maximum.reduceat(box.depths(rows.values), np.cumsum(sizes[bags]) - sizes[bags])
            return round(sample.weights @ ((deepest > 0) != positive), 9)

        features = np.arange(positives.values.shape[1])
        box = self._search(positives, sizes[positive], negatives, features, sample.scaling)
        if errors(box):
            for left, counts, features in _within_emptiest_intervals(positives, sizes[positive], negatives):
                found = self._search(left, counts, negatives, features, sample.scaling)
                # Over many features some side always can be drawn in, which would only fit the training bags.
                narrower = [_short_of_negatives(found, negatives)] if len(features) <= _MOST_TO_NARROW else []
                box = min(box, found, *narrower, key=errors)
                if not errors(box):
                    break
        return FoldResult(box)

    def _scaling(self, standardising: Scaling) -> Scaling:
        if self.scale not in ("auto", "each", "common"):
            raise ValueError(f"scale must be 'auto', 'each' or 'common'; got {self.scale!r}.")
        varies = standardising.inverse_scale > 0
        deviations = 1 / standardising.inverse_scale[varies]
        look_alike = len(deviations) >= 20 and 3 * np.quantile(deviations, 0.1) >= deviations.max()
        if self.scale == "each" or (self.scale == "auto" and not look_alike):
            return standardising
        return Scaling(standardising.mean, varies / np.sqrt(np.mean(deviations**2)))

    def _search(self, positives: _Rows, sizes: np.ndarray, negatives: _Rows, features: Any, scaling: Scaling) -> _Box:
        while True:
            tight = boxes.tight_box(positives.values[:, features], sizes)
            beyond = boxes.outside(negatives.values[:, features], *tight)
            kept = boxes.discriminate(beyond, negatives.weights, self.margin)
            if len(kept) in (0, len(features)):
                break
            features = features[kept]
        values = positives.values[:, features]
        pairs = zip(values.T, (boxes.outside(values, *tight) <= _ROUNDING).T, strict=True)
        bounds = [boxes.expand(own[inside], positives.weights[inside], self.tau, self.epsilon) for own, inside in pairs]
        lower, upper, widths = np.transpose(bounds)
        return _Box(features, lower, upper, widths, scaling, tight)

    def _depths(self, data: Dataset) -> np.ndarray:
        return data.map_blocks(lambda part: self._state.depths(standardised(part.features, self._state.scaling)))

    def _predict(self, data: Dataset) -> np.ndarray:
        return two_class_log_proba(np.maximum.reduceat(self._depths(data), data.offsets))

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's score, as one array per bag: above ½ inside the box."""
        data = self._dataset(bags)
        return data.split(expit(self._depths(data)))

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        return of_pooled_scores(
            self._depths(data), MostLikely(np.inf), self._predict(data), data, self._outcome, question
        )

    def _export_state(self) -> dict[str, Any]:
        features, lower, upper, widths, scaling, _ = self._state
        return {"chosen": features, "lower": lower, "upper": upper, "widths": widths, "feature_scaling": scaling}

    def _restore_state(self, saved: dict[str, Any]) -> _Box:
        return _Box(saved["chosen"], saved["lower"], saved["upper"], saved["widths"], saved["feature_scaling"])

    def _publish(self) -> None:
        box, (mean, inverse_scale) = self._state, self._state.scaling
        chosen = np.flatnonzero(inverse_scale)[box.features]
        self.support_ = np.isin(np.arange(len(mean)), chosen)
        self.lower_, self.upper_ = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)
        self.lower_[chosen], self.upper_[chosen] = mean[chosen] + [box.lower, box.upper] / inverse_scale[chosen]

    def summary(self) -> pd.DataFrame:
        """The chosen features, with their `lower` and `upper` bounds."""
        check_is_fitted(self)
        index = pd.Index(self.encoded_feature_names_, name="feature")
        return pd.DataFrame({"lower": self.lower_, "upper": self.upper_}, index)[self.support_]


def _short_of_negatives(box: _Box, negatives: _Rows) -> _Box:
    """Widening goes by the box's own length, so a long box beside a narrow background would swallow it.

    Each side stops halfway to the nearest negative instance that only the widening of that side let in.
    """
    values = negatives.values[box.depths(negatives.values) > 0][:, box.features]
    beyond = boxes.outside(values, *box.tight)
    decides = (beyond > _ROUNDING) & (beyond >= beyond.max(axis=1, keepdims=True))
    (low, high), gaps = box.tight, np.where(decides, beyond, np.inf)
    below, above = (gaps.min(axis=0, initial=np.inf, where=side) for side in (values < low, values > high))
    return box._replace(lower=np.maximum(box.lower, low - below / 2), upper=np.minimum(box.upper, high + above / 2))


def _within_emptiest_intervals(positives: _Rows, sizes: np.ndarray, negatives: _Rows) -> Iterator[Any]:
    """For ever more of the features that do best alone: the positive rows that fit, their counts, and the features."""
    bag_of = np.repeat(np.arange(len(sizes)), sizes)
    columns = zip(positives.values.T, negatives.values.T, strict=True)
    found = [boxes.emptiest_interval(own, bag_of, others, negatives.weights) for own, others in columns]
    inside, lower, upper = np.transpose(found)
    for count in sorted({min(count, len(inside)) for count in _FEWER_FEATURES}):
        features = np.sort(np.argsort(inside, kind="stable")[:count])
        fits = boxes.nearest_of_each_bag(positives.values[:, features], sizes, lower[features], upper[features])
        yield _Rows(*(part[fits] for part in positives)), np.bincount(bag_of[fits]), features
