"""What classes and grades share: the model sees each class as a code, and gives a probability for each code."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpyro.distributions import Distribution
from scipy.special import logsumexp

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import one_array_per_bag, with_order
from mi_prob.bags import Bags
from mi_prob.batch import Dataset
from mi_prob.outcomes.base import Column, Outcome, Predictive

ClassWeight = Mapping[Hashable, float] | str | None


@dataclass(frozen=True)
class ClassOutcome(Outcome):
    """A subclass adds `order` and the likelihood."""

    n_classes: int = 2
    classes: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    """Sorted; empty until labels have been read."""
    pos_label: Hashable = field(default=None, compare=False)
    class_weight: ClassWeight = field(default=None, compare=False)
    stated: list[Hashable] | None = field(default=None, compare=False)
    """The classes in the order that the labels gave them, if they did."""

    methods = (*Outcome.methods, "predict_proba", "predict_log_proba", "decision_function")
    intervals_hold_noise = False

    @classmethod
    def of(
        cls, classes: np.ndarray, pos_label: Hashable, class_weight: ClassWeight, order: Sequence[Hashable] | None
    ) -> Self:
        """The positive class is by default the last, in any `order` that is given."""
        if pos_label is not None and pos_label not in classes.tolist():
            raise ValueError(f"pos_label={pos_label!r} is not among the classes {preview(classes)}.")
        stated = None if order is None else sorted(classes.tolist(), key=list(order).index)
        positive = (stated or classes.tolist())[-1] if pos_label is None else pos_label
        return cls(len(classes), classes, positive, class_weight, stated)

    @property
    def order(self) -> np.ndarray:
        """The index in `classes` of each code."""
        raise NotImplementedError

    @property
    def codes(self) -> np.ndarray:
        """The code of each class."""
        return np.argsort(self.order)

    def _stated_order(self) -> np.ndarray:
        """The `order` under which the codes follow `stated`, or without that the sorted classes."""
        if self.stated is None:
            return np.arange(self.n_classes)
        return np.array([self.classes.tolist().index(label) for label in self.stated])

    def warning(self, y: np.ndarray) -> str | None:
        if self.n_classes <= max(10, 0.7 * len(y)):
            return None
        return f"The {len(y)} bags have {self.n_classes} classes. If the labels are measured, use a regressor."

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return np.zeros(len(bags), int)

    def coded(self, y: Any, bags: Bags) -> np.ndarray:
        """The new labels may lack a class."""
        codes = self.codes[self.metrics.read(y, bags)]
        return one_array_per_bag(bags.split(codes)) if self.labels_instances else codes

    def labels(self, y: np.ndarray) -> np.ndarray:
        return self.classes[self.order][y] if len(self.classes) else y

    def as_given(self, y: np.ndarray) -> np.ndarray | pd.Categorical:
        return with_order(self.labels(y), self.stated)

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes, "pos_label_": self.pos_label}

    def strata(self, y: np.ndarray) -> pd.Categorical | None:
        return pd.Categorical.from_codes(y, self.classes[self.order])

    def weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        labels = self.classes[self.order].tolist()
        totals = np.bincount(y, weights, minlength=self.n_classes)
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

    @property
    def axes(self) -> dict[str, Any]:
        return {"class": self.labels(np.arange(self.n_classes))}

    def check_site(self, n_values: int | None) -> None:
        if n_values != self.n_classes:
            allowed = "is not a class" if n_values is None else f"has {n_values} classes"
            raise ValueError(
                f'The labels have {self.n_classes} classes, but the model\'s site "y" {allowed}. Use a Bernoulli '
                "for two classes; for more, a Categorical or scikit-learn's OneVsRestClassifier."
            )

    def expectation(self, label: Distribution) -> Array:
        """(bags, codes): log probabilities."""
        count = len(label.enumerate_support(expand=False)) if label.has_enumerate_support else self.n_classes
        return label.log_prob(jnp.arange(count)[:, None]).T

    def average(self, passes: Iterable[np.ndarray], n_draws: int) -> np.ndarray:
        return reduce(np.logaddexp, (logsumexp(values, axis=0) for values in passes)) - np.log(n_draws)

    def predict_draws(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values[..., self.codes])

    def as_score(self, values: np.ndarray, column: Column) -> np.ndarray:
        """The log-odds of that class, or of the last code, against all others."""
        code = self.codes[column] if self.is_multiclass else values.shape[-1] - 1
        return values[..., code] - logsumexp(np.delete(values, code, axis=-1), axis=-1)

    def simulate(self, fitted: Predictive, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
        log_proba = fitted.draws(data)
        uniform = np.random.default_rng([seed, 2]).random((*log_proba.shape[:2], 1))
        codes = (np.exp(log_proba[..., :-1]).cumsum(axis=2) < uniform).sum(axis=2)
        return self.labels(codes), codes
