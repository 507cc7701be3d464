"""What `evaluate` returns, and what every result of cross-validation offers too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer

from mi_prob._support.checks import check_count, check_probability
from mi_prob._support.html import card
from mi_prob.outcomes.metrics.held_out import FoldPredictions, HeldOutPredictions
from mi_prob.outcomes.metrics.risk_groups import p_value_of_groups, risk_groups

if TYPE_CHECKING:
    from mi_prob.outcomes.metrics.base import Metrics

USUAL_PROB = 0.95
# A result that is built from its figures alone has no intervals.
_NOT_GIVEN: Any = None


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """How well a model predicts bags that it did not see. The results of `cross_validate` have these members too."""

    _metrics: Metrics = field(default=_NOT_GIVEN, kw_only=True)
    _held_out: HeldOutPredictions = field(default=_NOT_GIVEN, kw_only=True)
    _scorers: dict[str, str] = field(default=_NOT_GIVEN, kw_only=True)

    @property
    def table(self) -> pd.DataFrame:
        """A row per metric: its `estimate`, and the `lower` and `upper` end of a 95% interval."""
        return self._usual_table.copy()

    @cached_property
    def _usual_table(self) -> pd.DataFrame:
        return self.intervals()

    def intervals(self, prob: float = USUAL_PROB) -> pd.DataFrame:
        """`table` at another level."""
        metrics = self._metrics

        def measure(tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
            own = metrics.measure(tested, truth) | metrics.details(tested, truth)
            return own | named_scores(metrics, self._scorers, tested, truth)

        return self._intervals_of(measure, check_probability(prob, "prob"))

    def _intervals_of(self, measure: Any, prob: float = USUAL_PROB) -> pd.DataFrame:
        # Each tested case once, with its first prediction.
        sets = self._held_out.sets
        cases, first = np.unique(np.concatenate([own.cases for own in sets]), return_index=True)
        predictions = FoldPredictions.joined(own.predictions for own in sets).take(first)
        scales = self._metrics.scales(predictions, self._held_out.truth[cases])
        scales |= {name: self._metrics.scale_of_scorer(own, scales) for name, own in self._scorers.items()}
        return self._held_out.intervals(measure, scales, prob)

    def _auc_of(self, index: int) -> np.ndarray:
        """Of one class against the rest, with its interval."""
        metrics: Any = self._metrics
        scale = metrics.auc_scale(self._held_out.truth[self._held_out.tested_cases] == index)
        return self._held_out.intervals(partial(metrics.auc_of, index), {"auc": scale}, USUAL_PROB).to_numpy()[0]

    def to_frame(self) -> pd.DataFrame:
        """A row per tested bag, with its `truth` and `prediction`. Cross-validation adds `repeat` and `fold`."""
        held_out = self._held_out
        repeats = [own.repeat for own in held_out.sets]
        parts = []
        for number, own in enumerate(held_out.sets):
            place = {"repeat": own.repeat, "fold": number - repeats.index(own.repeat)} if held_out.train_to_test else {}
            columns = self._metrics.as_columns(own.predictions, held_out.truth[own.cases])
            parts.append(pd.DataFrame({"bag": held_out.bag_ids[own.cases]} | place | columns))
        return pd.concat(parts, ignore_index=True)

    def confusion_matrix(self) -> pd.DataFrame:
        """For classes and grades: the counts, with true ones in rows and predicted ones in columns.

        They are averaged over any repeats.
        """
        metrics = self._need("classes", "ordered classes", "instances' labels", what="A confusion matrix")
        repeats = self._held_out.pooled()
        counts = np.zeros((len(metrics.classes),) * 2, int)
        for own in repeats:
            np.add.at(counts, (self._held_out.truth[own.cases], own.predictions.predicted), 1)
        names = metrics.classes[metrics.order]
        counts = counts[np.ix_(metrics.order, metrics.order)]
        values = counts if len(repeats) == 1 else counts / len(repeats)
        return pd.DataFrame(values, pd.Index(names, name="true"), pd.Index(names, name="predicted"))

    def risk_groups(self, n_groups: int = 3) -> pd.Series:
        """For survival: each tested bag's group, from 0 for the lowest risks. The groups have about equal sizes."""
        self._need("survival times", what="A risk group")
        groups = risk_groups(self._held_out, check_count(n_groups, "n_groups"))
        ids = self._held_out.bag_ids[self._held_out.tested_cases]
        return pd.Series(groups, pd.Index(ids, name="bag"), name="risk_group")

    def log_rank_p(self, n_groups: int = 3) -> float:
        """For survival: the p-value of the log-rank test for a trend over `risk_groups`.

        It respects groups of related bags, and allows for risks that were learned in cross-validation.
        """
        self._need("survival times", what="The log-rank test")
        return p_value_of_groups(self._held_out, check_count(n_groups, "n_groups", least=2))

    def _need(self, *kinds: str, what: str) -> Any:
        if self._metrics.kind not in kinds:
            raise ValueError(f"{what} is for {kinds[0]}, but this result is of {self._metrics.kind}.")
        return self._metrics

    def _title(self) -> str:
        cases = self._held_out.tested_cases
        n_bags, n_groups = (len(pd.unique(own[cases])) for own in (self._held_out.bag_ids, self._held_out.groups))
        title = f"{n_bags:,} bags" + f" in {n_groups:,} groups" * (n_groups < n_bags)
        metrics: Any = self._metrics
        is_binary = "auc" in metrics.figures and len(getattr(metrics, "classes", ())) == 2
        return title + (f", positive class {metrics.pos_label!r}" if is_binary else "")

    def __repr__(self) -> str:
        rows = self.table.rename_axis(None).to_string(float_format="{:.3f}".format)
        return f"Evaluation on {self._title()}, with {USUAL_PROB:.0%} intervals\n{rows}"

    def _repr_html_(self) -> str:
        return card(repr(self).partition("\n")[0], self.table.rename_axis(None))


def named_scores(
    metrics: Metrics, scorers: dict[str, str], tested: FoldPredictions, truth: np.ndarray
) -> dict[str, float]:
    """From scikit-learn's scorers by name, which need only predictions. NaN for a single case."""
    if not scorers or len(truth) == 1:
        return dict.fromkeys(scorers, np.nan)
    replay, labels = metrics.replay(tested, truth)
    return {name: get_scorer(scorer)(replay, labels, labels) for name, scorer in scorers.items()}


def side_by_side(table: pd.DataFrame, names: Sequence[str]) -> dict[str, float]:
    """The ends of these figures' intervals, as columns of one row."""
    return {f"{name}_{end}": table.at[name, end] for name in names for end in ("lower", "upper")}
