"""Classes in an order, under proportional odds: P(y ≤ k) = σ(c_k − score)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from mi_prob._support.checks import preview
from mi_prob._support.logspace import log_complement
from mi_prob._support.per_bag import check_classes, stated_order
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold
from mi_prob.outcomes import class_metrics
from mi_prob.outcomes.base import FoldPredictions, Outcome, ScoredOnALink
from mi_prob.outcomes.classes import Classes, SeveralClasses, SeveralClassesInOrder
from mi_prob.outcomes.results import CVFigures

LOG_GAP_PRIOR_SD = 1.5


@dataclass(frozen=True)
class Ordered(ScoredOnALink, SeveralClassesInOrder):
    """An instance has one score. The cutpoints add up to 0, so that the intercept stays what it is for two classes."""

    given_order: Any = field(default=None, compare=False)

    kind = "ordered classes"
    figures = ("rps", "error", "mae", "kappa", "log_loss")
    baseline_name = "class shares"
    instance_site = Outcome.instance_site
    has_probabilities = False
    ratio_name = "odds_ratio"

    def read(self, y: Any, bags: Bags) -> tuple[Classes, np.ndarray]:
        _, classes, indices = check_classes(y, bags, allow_fractions=True)
        order = stated_order(y) if self.given_order is None else self.given_order
        if order is None and classes.dtype.kind not in "biuf":
            raise ValueError(
                f"The labels are text without an order: {preview(classes)}. Pass order=[...] from the lowest class to "
                "the highest, or give the labels as an ordered Categorical."
            )
        order = classes.tolist() if order is None else order
        if isinstance(order, str | set) or len(set(order)) < len(order):
            raise ValueError(f"order must be a list of distinct classes, from the lowest up; got {order!r}.")
        for index, label in enumerate(classes.tolist()):
            if label not in list(order):
                bag = bags.ids[np.argmax(indices == index)]
                raise ValueError(f"Bag {bag} has the label {label!r}, which is not in the order {preview(order)}.")
        outcome = self._of(classes, None, order)
        return outcome, outcome.codes[indices]

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        return Ordered

    def of_fitted(self, model: Any) -> Classes:
        return self._of(model.classes_, None, model.class_order_)

    @property
    def order(self) -> np.ndarray:
        return np.arange(self.n_classes) if self.classes is None else super().order

    def information(self, y: np.ndarray, fold: Fold) -> Any:
        return (1 - np.sum((np.bincount(y, fold.weights) / fold.weights.sum()) ** 3)) / 3

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def axes(self) -> dict[str, Any]:
        names = self.labels(np.arange(self.n_classes))
        return {"class": names, "cutpoint": [f"{lower}|{upper}" for lower, upper in pairwise(names)]}

    def for_point_estimate(self) -> Outcome:
        return replace(self, has_flat_priors=True)

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        return rule.pool(scores, batch), scores

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        flat = dist.ImproperUniform(constraints.real, (), ())
        prior = flat if self.has_flat_priors else dist.Normal(0.0, LOG_GAP_PRIOR_SD)
        count = self.n_classes - 2
        log_gaps = numpyro.sample("log_gaps", prior.expand([count]).to_event(1)) if count else jnp.zeros(0)
        beyond = _cutpoints(log_gaps, jnp) - predictor[:, None]
        # σ(b) − σ(a) = σ(b) σ(−a) (1 − exp(a − b)), which does not cancel in the tails.
        log_p = jnp.pad(jax.nn.log_sigmoid(beyond), [(0, 0), (0, 1)])
        log_p += jnp.pad(jax.nn.log_sigmoid(-beyond), [(0, 0), (1, 0)])
        return dist.Categorical(logits=log_p + jnp.pad(log_complement(-jnp.exp(log_gaps)), 1), validate_args=False)

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        return {}

    def identified(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return params

    def reported(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if "log_gaps" not in params:
            return params
        others = {name: draws for name, draws in params.items() if name != "log_gaps"}
        return others | {"cutpoints": _cutpoints(params["log_gaps"], np)}

    def as_attribute(self, coefficients: np.ndarray) -> Any:
        return coefficients[()]

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return recorded

    def can_judge(self, other: Outcome) -> bool:
        return other.kind in (self.kind, Classes.kind)

    def as_seen_by(self, model: Any) -> Classes:
        return self

    def tested(self, values: np.ndarray) -> FoldPredictions:
        values = values[:, self.codes]
        return FoldPredictions(
            values.argmax(axis=1), np.exp(values), values if self.n_classes > 2 else values @ [-1, 1]
        )

    def metrics(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        """The ranked probability score is the mean squared error of the cumulative probabilities."""
        grades, predicted = self.codes[truth], self.codes[tested.predicted]
        misses = tested.kept[:, self.order].cumsum(axis=1) - (grades[:, None] <= np.arange(self.n_classes))
        by_chance = grades.var() + predicted.var() + (grades.mean() - predicted.mean()) ** 2
        plain = class_metrics.metrics(tested, truth)
        return {
            "rps": float(np.mean(misses[:, :-1] ** 2)),
            "error": plain["error"],
            "mae": float(np.abs(grades - predicted).mean()),
            "kappa": float(1 - np.mean((grades - predicted) ** 2) / by_chance) if by_chance else np.nan,
            "log_loss": plain["log_loss"],
        }

    def check_scorer(self, scorer: Any) -> None:
        if self.n_classes > 2:
            super().check_scorer(scorer)

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[Any, np.ndarray]:
        order = np.arange(self.n_classes) if self.n_classes > 2 else self.order
        return class_metrics.Replay(tested, order), order[truth]

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> Any:
        own = {"probabilities": kept, "classes": self.classes, "labels": self.classes[truth]}
        return CVFigures(self.figures, self.baseline_name, **fields, **own, pos_label=self.pos_label)

    def scored(self, label: Any = None) -> tuple[str, Any]:
        return f"Score, from {self.stated[0]} to {self.stated[-1]}", Outcome.scored(self, label)[1]

    def bag_columns(self, model: Any, bags: Bags, ends: np.ndarray | None) -> dict[str, Any]:
        order = self.order
        probabilities, ends = model.predict_proba(bags)[:, order], None if ends is None else ends[:, order]
        from_the_lowest = replace(self, classes=self.classes[order])
        return {"prediction": model.predict(bags)} | SeveralClasses.columns(from_the_lowest, probabilities, ends)

    def columns(self, scores: np.ndarray | None, ends: np.ndarray | None, name: str = "score") -> dict[str, Any]:
        return Outcome.columns(self, scores, ends, name)


def _cutpoints(log_gaps: Any, xp: Any) -> Any:
    places = xp.concatenate([xp.zeros((*log_gaps.shape[:-1], 1)), xp.cumsum(xp.exp(log_gaps), axis=-1)], axis=-1)
    return places - places.mean(axis=-1, keepdims=True)
