"""A label that is one of two classes, or of several. The model sees codes, and the positive one of two is 1."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from numpyro.distributions import Distribution
from scipy.special import expit, logsumexp
from sklearn.metrics import accuracy_score

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob._support.per_bag import check_classes, check_one_per_bag, stated_order, with_order
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold
from mi_prob.outcomes import class_metrics
from mi_prob.outcomes.base import FoldPredictions, Outcome
from mi_prob.outcomes.results import CVResult, from_fields

_SCORERS_OF_TWO = ("f1", "jaccard", "precision", "recall", "roc_auc")
_SAYS_POSITIVE = re.compile(r"y|yes|t|true|pos|positive|\+?[1-9]\d*(\.0*)?")
_NEGATION = r"(no|non|not|un|in)[-_ ]?"


class BagLabel(dist.BernoulliLogits):
    """Bernoulli by log-odds. NumPyro's own has a wrong gradient at log-odds of exactly 0."""

    def log_prob(self, value: Array) -> Array:
        log_p, log_not_p = log_probabilities(self.logits)
        return jnp.where(value, log_p, log_not_p)


@dataclass(frozen=True)
class Classes(Outcome):
    """Two classes, with one log-odds per instance. Labels with more are read as `SeveralClasses`."""

    n_classes: int = 2
    classes: Any = field(default=None, compare=False)
    """Sorted; None until labels have been read."""
    pos_label: Any = field(default=None, compare=False)
    class_weight: Any = field(default=None, compare=False)
    stated: Any = field(default=None, compare=False)
    """The classes in the order that the labels gave them, if they did."""

    kind = "classes"
    figures: ClassVar[tuple[str, ...]] = ("error", "auc", "log_loss")
    baseline_name = "majority class"
    methods = (*Outcome.methods, "predict_proba", "predict_log_proba", "decision_function")
    intervals_hold_noise = False
    instance_site = "instance_logit"
    has_probabilities = True

    @property
    def order(self) -> np.ndarray:
        """The index in `classes` of each code."""
        is_flipped = self.n_classes == 2 and self.classes is not None and self.pos_label == self.classes.tolist()[0]
        return np.array([1, 0]) if is_flipped else np.arange(self.n_classes)

    @property
    def codes(self) -> np.ndarray:
        """The code of each class."""
        return np.argsort(self.order)

    def read(self, y: Any, bags: Bags) -> tuple[Classes, np.ndarray]:
        _, classes, indices = check_classes(y, bags)
        outcome = self._of(classes, self.pos_label, stated_order(y))
        return outcome, outcome.codes[indices]

    def _of(self, classes: np.ndarray, pos_label: Any, stated: Any = None) -> Classes:
        if pos_label is not None and pos_label not in classes.tolist():
            raise ValueError(f"pos_label={pos_label!r} is not among the classes {preview(classes)}.")
        stated = None if stated is None else sorted(classes.tolist(), key=list(stated).index)
        positive = (stated or classes.tolist())[-1] if pos_label is None else pos_label
        return self._type_for(classes)(len(classes), classes, positive, self.class_weight, stated)

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        return Classes if len(classes) == 2 else SeveralClasses

    def warning(self, y: np.ndarray) -> str | None:
        if self.n_classes <= max(10, 0.7 * len(y)):
            return None
        return f"The {len(y)} bags have {self.n_classes} classes. If the labels are measured, use a regressor."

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

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return np.zeros(len(bags), int)

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y if self.classes is None else self.classes[self.order][y]

    def as_given(self, y: np.ndarray) -> Any:
        return with_order(self.labels(y), self.stated)

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes, "pos_label_": self.pos_label}

    def of_fitted(self, model: Any) -> Classes:
        return self._of(model.classes_, getattr(model, "pos_label_", None))

    def strata(self, y: np.ndarray) -> pd.Categorical | None:
        return pd.Categorical.from_codes(y, self.classes[self.order])

    def weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        labels, totals = self.classes[self.order].tolist(), np.bincount(y, weights, minlength=self.n_classes)
        if self.class_weight is None:
            factors = np.ones(len(labels))
        elif isinstance(self.class_weight, Mapping):
            if unknown := [label for label in self.class_weight if label not in labels]:
                raise ValueError(f"class_weight names {preview(unknown)}, but the classes are {preview(self.classes)}.")
            factors = np.array([self.class_weight.get(label, 1) for label in labels], float)
            if not (np.isfinite(factors) & (factors >= 0)).all():
                raise ValueError(f"Class weights must be finite and not negative; got {self.class_weight!r}.")
        elif isinstance(self.class_weight, str) and self.class_weight == "balanced":
            factors = totals.mean() / np.where(totals > 0, totals, 1)
        else:
            raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {self.class_weight!r}.")
        if (absent := totals * factors == 0).any():
            raise ValueError(
                f"No bag of class {labels[absent.argmax()]!r} has a positive weight; every class needs one."
            )
        return weights * factors[y]

    def information(self, y: np.ndarray, fold: Fold) -> Any:
        shares = np.bincount(y, fold.weights) / fold.weights.sum()
        return np.mean(shares * (1 - shares))

    @property
    def axes(self) -> dict[str, Any]:
        return {"class": self.labels(np.arange(self.n_classes))}

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        return jnp.subtract(*rule.of_logits(scores, batch)), scores

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        return BagLabel(predictor, validate_args=False)

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        return {"intercept": rule._even_odds_logit(mean_size)}

    def check_site(self, n_values: int | None) -> None:
        if n_values != self.n_classes:
            allowed = "is not a class" if n_values is None else f"has {n_values} classes"
            raise ValueError(
                f'The labels have {self.n_classes} classes, but the model\'s site "y" {allowed}. Use a Bernoulli '
                "for two classes; for more, a Categorical or scikit-learn's OneVsRestClassifier."
            )

    def as_attribute(self, coefficients: np.ndarray) -> Any:
        return coefficients if self.shape else coefficients[None]

    def expectation(self, label: Distribution) -> Array:
        """(bags, codes): log probabilities."""
        count = len(label.enumerate_support(expand=False)) if label.has_enumerate_support else self.n_classes
        return label.log_prob(jnp.arange(count)[:, None]).T

    def average(self, passes: Iterable[np.ndarray], n_draws: int) -> np.ndarray:
        return reduce(np.logaddexp, (logsumexp(values, axis=0) for values in passes)) - np.log(n_draws)

    def predict(self, values: np.ndarray) -> np.ndarray:
        """From `predict_log_proba`."""
        return self.classes[values.argmax(axis=1)]

    def predict_draws(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values if self.shape else values[..., 1])

    @property
    def neutral_score(self) -> float:
        return -float(np.log(self.n_classes - 1)) if self.shape else 0.0

    def as_score(self, values: np.ndarray, column: Any) -> np.ndarray:
        """The log-odds of that class, or of the last code, against all others."""
        code = self.codes[column] if self.shape else values.shape[-1] - 1
        return values[..., code] - logsumexp(np.delete(values, code, axis=-1), axis=-1)

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return expit(recorded)

    def simulate(self, fitted: Any, data: Any, seed: int) -> tuple[Any, np.ndarray]:
        log_proba = fitted.draws(data)
        uniform = np.random.default_rng([seed, 2]).random((*log_proba.shape[:2], 1))
        codes = (np.exp(log_proba[..., :-1]).cumsum(axis=2) < uniform).sum(axis=2)
        return self.labels(codes), codes

    def truth(self, y: np.ndarray) -> np.ndarray:
        """Indices into `classes`."""
        return self.order[y]

    def can_judge_foreign(self, model: Any) -> bool:
        return not super().can_judge_foreign(model)

    def score(self, model: Any, bags: Bags, y: Any, weights: np.ndarray | None) -> float:
        return accuracy_score(check_one_per_bag(y, bags, "labels"), model.predict(bags), sample_weight=weights)

    def as_seen_by(self, model: Any) -> Classes:
        given = [value for key, value in model.get_params().items() if key.split("__")[-1] == "pos_label"]
        classes = self.classes.tolist()
        chosen = [label for label in classes if label in given]
        return replace(self, pos_label=chosen[0] if chosen else (self.stated or classes)[-1])

    def tested(self, values: np.ndarray) -> FoldPredictions:
        values = values[:, self.codes]
        return FoldPredictions(
            values.argmax(axis=1), np.exp(values), values if self.shape else values[:, 1] - values[:, 0]
        )

    def test(self, model: Any, bags: Bags) -> FoldPredictions:
        return class_metrics.predictions_of(model, bags, self.classes, np.asarray)

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        n_cases = len(test_truth)
        shares = np.bincount(training_truth, minlength=self.n_classes) / len(training_truth)
        return FoldPredictions(np.full(n_cases, shares.argmax()), np.tile(shares, (n_cases, 1)), np.zeros(n_cases))

    def metrics(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        return class_metrics.metrics(tested, truth)

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[Any, np.ndarray]:
        order = np.arange(self.n_classes) if self.shape else self.order
        return class_metrics.Replay(tested, order), order[truth]

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> CVResult:
        own = {"probabilities": kept, "classes": self.classes, "labels": self.classes[truth]}
        return from_fields(CVResult, fields | own | {"pos_label": self.pos_label})

    def are_same(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Classes may go by other names, but not by each other's."""
        pairs = set(zip(np.hstack(list(first)).tolist(), np.hstack(list(second)).tolist(), strict=True))
        ours, theirs = map(set, zip(*pairs, strict=True))
        return len(pairs) == len(ours) == len(theirs) and not (ours == theirs and any(a != b for a, b in pairs))

    def scored(self, label: Any = None) -> tuple[str, Any]:
        if label not in (None, self.pos_label):
            raise ValueError("label= chooses among three or more classes; two-class scores are those of pos_label_.")
        return f"Probability of class {self.pos_label}", ...

    def bag_scores(self, model: Any, bags: Bags) -> np.ndarray | None:
        if not hasattr(model, "predict_proba"):
            return None
        return model.predict_proba(bags)[:, slice(None) if self.shape else self.order[1]]

    def columns(self, scores: np.ndarray | None, ends: np.ndarray | None, name: str = "score") -> dict[str, Any]:
        return {} if scores is None else super().columns(scores, ends, f"probability_{self.pos_label}")


@dataclass(frozen=True)
class SeveralClasses(Classes):
    """An instance has a logit for each class. A rule pools their log-softmax, which no common shift changes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        if rule._positives_needed:
            raise ValueError(f"With several classes, pooling cannot be {rule!r}, which counts the instances of one.")
        log_p = jax.nn.log_softmax(scores)
        logit = log_p - log_complement(jnp.minimum(log_p, -1e-17))
        return rule._of_classes(log_p, logit, batch), logit

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        return dist.Categorical(logits=predictor, validate_args=False)

    def identified(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        shared = params.keys() & {"intercept", "coef", "quadratic_coef", "covariate_coef", "group_effect"}
        return params | {name: params[name] - params[name].mean(axis=1, keepdims=True) for name in shared}

    def is_positive(self, y: np.ndarray, label: Any = None) -> np.ndarray:
        return y == self.codes[self.scored(label)[1]] if self.shape else super().is_positive(y)

    def check_scorer(self, scorer: Any) -> None:
        if scorer in _SCORERS_OF_TWO:
            instead = "roc_auc_ovr" if scorer == "roc_auc" else f"{scorer}_macro"
            raise ValueError(f"The scorer {scorer!r} is for two classes; use {instead!r}.")

    def scored(self, label: Any = None) -> tuple[str, Any]:
        label = self.pos_label if label is None else label
        if label not in self.classes.tolist():
            raise ValueError(f"label={label!r} is not among the classes {preview(self.classes)}.")
        return f"Probability of class {label}", self.classes.tolist().index(label)

    def columns(self, scores: np.ndarray | None, ends: np.ndarray | None, name: str = "score") -> dict[str, Any]:
        found: dict[str, Any] = {}
        for k, label in enumerate(self.classes):
            found |= {} if scores is None else {f"probability_{label}": scores[:, k]}
            found |= {} if ends is None else {f"lower_{label}": ends[:, k, 0], f"upper_{label}": ends[:, k, 1]}
        return found


@dataclass(frozen=True)
class ClassesInOrder(Classes):
    """For a model to which the order of several classes may matter. Their codes follow any that the labels state."""

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        return Classes if len(classes) == 2 else SeveralClassesInOrder

    def of_fitted(self, model: Any) -> Classes:
        return self._of(model.classes_, model.pos_label_, getattr(model, "class_order_", None))


@dataclass(frozen=True)
class SeveralClassesInOrder(SeveralClasses):
    @property
    def order(self) -> np.ndarray:
        return np.array([self.classes.tolist().index(label) for label in self.stated or self.classes.tolist()])

    def check_order(self) -> None:
        if self.stated is None and self.classes.dtype.kind not in "biuf":
            caution(
                f"The model's label is ordered, but the labels state no order, so they are taken in sorted order: "
                f"{preview(self.classes)}. Give them as pd.Categorical(y, [lowest, ..., highest], ordered=True)."
            )

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"class_order_": self.classes[self.order]}

    def predict_draws(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values[..., self.codes])

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        has_classes = recorded.shape[2:] == self.shape
        return expit(recorded[..., self.codes] if has_classes else recorded)
