"""Classes in an order, under proportional odds: P(y ≤ k) = σ(c_k − score)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from sklearn.base import BaseEstimator

from mi_prob._support.checks import preview
from mi_prob._support.logspace import log_complement
from mi_prob._support.per_bag import check_classes, stated_order
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold
from mi_prob.outcomes.base import Column, Outcome
from mi_prob.outcomes.class_coding import ClassOutcome
from mi_prob.outcomes.metrics.classes import GradeMetrics
from mi_prob.outcomes.tables import GradeColumns

LOG_GAP_PRIOR_SD = 1.5


@dataclass(frozen=True)
class Ordered(ClassOutcome):
    """An instance has one score. The cutpoints add up to 0, so that the intercept stays what it is for two classes."""

    given_order: Sequence[Hashable] | None = field(default=None, compare=False)

    kind = "ordered classes"
    ratio_name = "odds_ratio"

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Ordered, np.ndarray]:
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
        outcome = self.of(classes, None, self.class_weight, order)
        return outcome, outcome.codes[indices]

    def before_any_labels(self) -> Ordered:
        if self.given_order is None:
            raise ValueError(
                "Before a fit, the grades are known only from order=. List them there, from the lowest up."
            )
        return self.of(np.unique(np.array(self.given_order)), None, None, self.given_order)

    def formulas(self) -> list[str]:
        return [f"P(y ≤ k) = σ(cutpoint k − η), for {' < '.join(map(str, self.classes[self.order]))}"]

    def priors_in_words(self) -> dict[str, str]:
        gaps = "flat" if self.has_flat_priors else f"LogNormal(0, {LOG_GAP_PRIOR_SD:g})"
        return {"cutpoints": f"from gaps ~ {gaps}, adding up to 0"}

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"class_order_": self.classes[self.order]}

    def of_fitted(self, model: BaseEstimator) -> Ordered:
        return self.of(model.classes_, None, self.class_weight, model.class_order_)

    @property
    def order(self) -> np.ndarray:
        return self._stated_order()

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        return (1 - np.sum((np.bincount(y, fold.weights) / fold.weights.sum()) ** 3)) / 3

    @property
    def axes(self) -> dict[str, Any]:
        names = self.labels(np.arange(self.n_classes))
        return {"class": names, "cutpoint": [f"{lower}|{upper}" for lower, upper in pairwise(names)]}

    def for_point_estimate(self) -> Outcome:
        return replace(self, has_flat_priors=True)

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        flat = dist.ImproperUniform(constraints.real, (), ())
        prior = flat if self.has_flat_priors else dist.Normal(0.0, LOG_GAP_PRIOR_SD)
        count = self.n_classes - 2
        log_gaps = numpyro.sample("log_gaps", prior.expand([count]).to_event(1)) if count else jnp.zeros(0)
        beyond = cutpoints_of(log_gaps, jnp) - predictor[:, None]
        # σ(b) − σ(a) = σ(b) σ(−a) (1 − exp(a − b)), which does not cancel in the tails.
        log_p = jnp.pad(jax.nn.log_sigmoid(beyond), [(0, 0), (0, 1)])
        log_p += jnp.pad(jax.nn.log_sigmoid(-beyond), [(0, 0), (1, 0)])
        return dist.Categorical(logits=log_p + jnp.pad(log_complement(-jnp.exp(log_gaps)), 1), validate_args=False)

    def reported(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if "log_gaps" not in params:
            return params
        others = {name: draws for name, draws in params.items() if name != "log_gaps"}
        return others | {"cutpoints": cutpoints_of(params["log_gaps"], np)}

    def scores_from(self, values: np.ndarray, bags: Bags) -> np.ndarray:
        """The mean, over the cutpoints, of the log-odds of lying above one."""
        up_to = np.logaddexp.accumulate(values, axis=1)[:, :-1]
        above = np.logaddexp.accumulate(values[:, ::-1], axis=1)[:, :-1]
        return above.mean(axis=1) - up_to.mean(axis=1)

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        grades = self.classes[self.order].tolist()
        return f"Score, from {grades[0]} to {grades[-1]}", super().scored(label)[1]

    @property
    def metrics(self) -> GradeMetrics:
        return GradeMetrics(self.classes, self.order, self.pos_label, self.stated)

    @property
    def columns(self) -> GradeColumns:
        return GradeColumns(self.classes, self.order)


def cutpoints_of(log_gaps: Any, xp: ModuleType) -> Any:
    places = xp.concatenate([xp.zeros((*log_gaps.shape[:-1], 1)), xp.cumsum(xp.exp(log_gaps), axis=-1)], axis=-1)
    return places - places.mean(axis=-1, keepdims=True)
