"""A label that is one of two classes, or of several. The model sees codes, and the positive one of two is 1."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution
from scipy.special import expit
from sklearn.base import BaseEstimator

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob._support.per_bag import check_classes, stated_order
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold
from mi_prob.outcomes.base import Column
from mi_prob.outcomes.class_coding import ClassOutcome
from mi_prob.outcomes.metrics.classes import ClassMetrics
from mi_prob.outcomes.tables import ClassColumns

_SAYS_POSITIVE = re.compile(r"y|yes|t|true|pos|positive|\+?[1-9]\d*(\.0*)?")
_NEGATION = r"(no|non|not|un|in)[-_ ]?"


class BagLabel(dist.BernoulliLogits):
    """Bernoulli by log-odds. NumPyro's own has a wrong gradient at log-odds of exactly 0."""

    def log_prob(self, value: Array) -> Array:
        log_p, log_not_p = log_probabilities(self.logits)
        return jnp.where(value, log_p, log_not_p)


@dataclass(frozen=True)
class Classes(ClassOutcome):
    """Two classes, with one log-odds per instance. Labels with more are read as `SeveralClasses`."""

    kind = "classes"
    instance_site = "instance_logit"
    ratio_name = "odds_ratio"
    is_classification = True
    has_probabilities = True

    @property
    def order(self) -> np.ndarray:
        is_flipped = len(self.classes) == 2 and self.pos_label == self.classes.tolist()[0]
        return np.array([1, 0]) if is_flipped else np.arange(self.n_classes)

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Classes, np.ndarray]:
        _, classes, indices = check_classes(y, bags)
        outcome = self._of(classes, self.pos_label, stated_order(y))
        return outcome, outcome.codes[indices]

    def _of(self, classes: np.ndarray, pos_label: Hashable, order: Sequence[Hashable] | None = None) -> Classes:
        return self._type_for(classes).of(classes, pos_label, self.class_weight, order)

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        return Classes if len(classes) == 2 else SeveralClasses

    def doubt_about_positive(self) -> str | None:
        """Why the class that sorts last may not be the one to find."""
        if self.n_classes > 2 or self.stated or not isinstance(self.pos_label, str):
            return None
        other = self.classes.tolist()[0]
        taken = self.pos_label.strip().casefold()
        if _SAYS_POSITIVE.fullmatch(taken) or re.fullmatch(_NEGATION + re.escape(taken), other.strip().casefold()):
            return None
        return (
            f"The class {self.pos_label!r} is taken as the positive one, only because it sorts last, and this model "
            f"looks for the instances that make a bag positive. Pass pos_label={other!r} or "
            f"pos_label={self.pos_label!r} to choose."
        )

    def of_fitted(self, model: BaseEstimator) -> Classes:
        return self._of(model.classes_, getattr(model, "pos_label_", None))

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        shares = np.bincount(y, fold.weights) / fold.weights.sum()
        return np.mean(shares * (1 - shares))

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        return jnp.subtract(*rule.of_logits(scores, batch)), scores

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        return BagLabel(predictor, validate_args=False)

    def formulas(self) -> list[str]:
        return ["y ~ Categorical(softmax(η))" if self.is_multiclass else f"P(y = {self.pos_label!r}) = σ(η)"]

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        return {"intercept": rule._even_odds_logit(mean_size)}

    def as_attribute(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients if self.is_multiclass else coefficients[None]

    def predict_draws(self, values: np.ndarray) -> np.ndarray:
        return super().predict_draws(values) if self.is_multiclass else np.exp(values[..., 1])

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return expit(recorded)

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        if label not in (None, self.pos_label):
            raise ValueError("label= chooses among three or more classes; two-class scores are those of pos_label_.")
        return f"Probability of class {self.pos_label}", ...

    @property
    def metrics(self) -> ClassMetrics:
        return ClassMetrics(self.classes, self.order, self.pos_label, self.stated)

    @property
    def columns(self) -> ClassColumns:
        return ClassColumns(self.classes, self.pos_label)


@dataclass(frozen=True)
class SeveralClasses(Classes):
    """An instance has a logit for each class. A rule pools their log-softmax, which no common shift changes."""

    is_multiclass = True

    def residuals(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return super().residuals(np.eye(self.n_classes)[y], weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        if rule._positives_needed:
            raise ValueError(f"With several classes, pooling cannot be {rule!r}, which counts the instances of one.")
        log_p = jax.nn.log_softmax(scores)
        logit = log_p - log_complement(jnp.minimum(log_p, -1e-17))
        return rule._of_classes(log_p, logit, batch), logit

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        return dist.Categorical(logits=predictor, validate_args=False)

    def identified(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        shared = params.keys() & {"intercept", "coef", "quadratic_coef", "covariate_coef", "group_effect"}
        return params | {name: params[name] - params[name].mean(axis=1, keepdims=True) for name in shared}

    def is_positive(self, y: np.ndarray, label: Hashable = None) -> np.ndarray:
        return y == self.codes[self.scored(label)[1]]

    @property
    def neutral_score(self) -> float:
        return -float(np.log(self.n_classes - 1))

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        label = self.pos_label if label is None else label
        if label not in self.classes.tolist():
            raise ValueError(f"label={label!r} is not among the classes {preview(self.classes)}.")
        return f"Probability of class {label}", self.classes.tolist().index(label)


@dataclass(frozen=True)
class ClassesInOrder(Classes):
    """For a model to which the order of several classes may matter. Their codes follow any that the labels state."""

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        return Classes if len(classes) == 2 else SeveralClassesInOrder

    def of_fitted(self, model: BaseEstimator) -> Classes:
        return self._of(model.classes_, model.pos_label_, getattr(model, "class_order_", None))


@dataclass(frozen=True)
class SeveralClassesInOrder(SeveralClasses):
    @property
    def order(self) -> np.ndarray:
        return self._stated_order()

    def check_order(self) -> None:
        if self.stated is None and self.classes.dtype.kind not in "biuf":
            caution(
                f"The model's label is ordered, but the labels state no order, so they are taken in sorted order: "
                f"{preview(self.classes)}. Give them as pd.Categorical(y, [lowest, ..., highest], ordered=True)."
            )

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"class_order_": self.classes[self.order]}

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        has_classes = recorded.shape[2:] == self.shape
        return expit(recorded[..., self.codes] if has_classes else recorded)
