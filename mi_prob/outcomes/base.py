"""The likelihood of a kind of label, with the coding of the labels. The defaults suit one number per bag."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator

from mi_prob._support.per_bag import check_values
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Dataset, Fold, Layout
from mi_prob.outcomes.metrics import Metrics
from mi_prob.outcomes.tables import Columns

Column = int | EllipsisType
"""The index into one instance's scores: `...`, or with several classes a position among the sorted classes."""


class Predictive(Protocol):
    """A fitted model, as far as an outcome needs it to simulate labels."""

    def draws(self, data: Dataset) -> np.ndarray: ...

    def replicates(self, data: Dataset, seed: int, per_instance: bool = False) -> np.ndarray: ...


@dataclass(frozen=True)
class Outcome:
    """A new kind of label needs `likelihood` and `metrics`, and overrides whatever else differs.

    Equal outcomes share compiled code, so a field that the likelihood does not read needs `compare=False`.
    """

    kind: ClassVar[str] = "numbers"
    """Models can be compared if this is the same."""
    methods: ClassVar[tuple[str, ...]] = ("predict_draws", "predict_interval")
    """The estimator's methods that make sense, beside `predict`."""
    intervals_hold_noise: ClassVar[bool] = True
    """Whether `predict_interval` is for a new label, or for the expectation that `predict_draws` gives."""
    instance_site: ClassVar[str] = "instance_score"
    labels_instances: ClassVar[bool] = False
    is_classification: ClassVar[bool] = False
    """Whether the labels are classes, of which an instance's score is for one. Grades are not."""
    is_multiclass: ClassVar[bool] = False
    """Whether it is a classification with more than two classes, so that an instance has a score for each."""
    has_probabilities: ClassVar[bool] = False
    """Whether an instance's score stands for a probability, as some pooling rules need."""
    sharpness_of_max: ClassVar[float] = 20.0
    """Of the smooth maximum that `pooling="max"` stands for, on the scale of the scores."""
    has_noise_scale: ClassVar[bool] = False
    """Whether `sample_scale` declares the site "noise_scale"."""
    ratio_name: ClassVar[str | None] = None
    """What the exponential of a coefficient is."""
    has_flat_priors: bool = field(default=False, kw_only=True)
    """Whether the likelihood's own sites are left to the data, as suits a point estimate."""

    # Labels. Below, `y` is the labels as `read` coded them.

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Outcome, np.ndarray]:
        """Check a user's labels. Returns the outcome with what they showed, such as the classes, and y."""
        return self, check_values(y, bags)

    def warning(self, y: np.ndarray) -> str | None:
        """Why the labels may be wrong, or of another kind."""
        return None

    def doubt_about_positive(self) -> str | None:
        return None

    def unlabelled(self, bags: Bags) -> np.ndarray:
        """A stand-in for y, to simulate from the prior."""
        return np.zeros(len(bags))

    def before_any_labels(self) -> Outcome:
        """With all that the estimator's parameters say of the labels, such as the grades."""
        return self

    def coded(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        """New labels, coded as those that were read."""
        return self.read(y, bags)[1]

    def as_observed(self, drawn: np.ndarray, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A y from one row of what `simulate` gives second. `like` is a y of the same bags, for all but the label."""
        return drawn

    def labels(self, y: np.ndarray) -> np.ndarray:
        """Back in the user's own terms."""
        return y

    def as_given(self, y: np.ndarray) -> np.ndarray | pd.Categorical:
        """In a form from which another estimator reads all that this did, such as the classes' order."""
        return self.labels(y)

    def attributes(self) -> dict[str, Any]:
        """A fitted estimator's attributes that describe its labels."""
        return {}

    def of_fitted(self, model: BaseEstimator) -> Outcome:
        """What `read` gave, again from those attributes."""
        return self

    def strata(self, y: np.ndarray) -> pd.Categorical | None:
        """What folds should balance."""
        return None

    def weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The bags' final weights."""
        return weights

    def scaled(self, fold: Fold, y: np.ndarray) -> Fold:
        """The fold with any standardisation of y, and whatever else the likelihood learns from the labels."""
        return fold

    def without_labels(self, fold: Fold) -> Fold:
        """A stand-in for `scaled`, to simulate from the prior."""
        return fold

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        """Roughly the curvature of a bag's log-likelihood in its score, for a noise of 1."""
        return 1.0

    def residuals(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(bags, *shape): roughly how much higher each bag's score would be than one that all share, in any units."""
        return y - np.average(y, axis=0, weights=weights)

    def as_numbers(self, y: np.ndarray) -> np.ndarray:
        """(bags, columns), for tests of association: what a bag with a higher score has more of, on average."""
        return self.residuals(y, np.ones(len(y))).reshape(len(y), -1)

    def is_positive(self, y: np.ndarray, label: Hashable = None) -> np.ndarray:
        """The bags in which to look for the instances that raise the score that `label` chooses."""
        values = self.as_numbers(y)
        return (values - values.mean(axis=0))[:, 0] > 0

    @property
    def reserved(self) -> tuple[str, ...]:
        """The covariates that `further_data` reads, and that get no coefficient."""
        return ()

    def further_data(self, bags: Bags) -> tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]:
        """What the model reads through `batch.per_bag` and `batch.per_instance`, in training and in prediction."""
        return {}, {}

    def observations(self, layout: Layout, y: np.ndarray) -> np.ndarray:
        """What the model gets as y."""
        return layout.pad_bags(y)

    # The likelihood

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one instance's scores."""
        return ()

    @property
    def axes(self) -> dict[str, Any]:
        """By name, the labels of the axes that sites may have on account of the outcome."""
        return {}

    @property
    def coordinates(self) -> dict[str, Any]:
        """The first of `axes`: one for each axis of `shape`."""
        return dict(list(self.axes.items())[: len(self.shape)])

    @property
    def has_normal_noise(self) -> bool:
        """Whether the fit under a ridge is that of least squares."""
        return False

    def for_point_estimate(self) -> Outcome:
        return self

    def sample_scale(
        self, noise_prior: Distribution | None = None, noise_scale: float | None = None
    ) -> Array | float | None:
        """Any size of the noise. With `has_noise_scale`, ridges are measured against it. A given one is fixed."""
        return None

    def relative_noise(self, scale: Any) -> Array | float | None:
        """From that size, the noise in units of the one that `information` assumes."""
        return scale

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        """The bags' pooled scores, and the value of `instance_site`."""
        return rule.pool(scores, batch), scores

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        """Each bag's distribution of y, from its pooled scores plus the covariates' effect. It may have sites."""
        raise NotImplementedError

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        """Where some sites should start."""
        return {}

    def check_site(self, n_values: int | None) -> None:
        """Refuse a model whose site "y" has the wrong number of values. None stands for infinitely many."""

    def check_order(self) -> None:
        """For a model whose site "y" takes its values to be in an order."""

    def identified(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A linear model's draws, without any part of which the labels say nothing."""
        return params

    def reported(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """With the likelihood's own sites in the form that a user reads."""
        return params

    def level(self, fold: Fold) -> np.ndarray | float:
        """What the likelihood adds to every bag's score, so that the intercept's prior suits any units."""
        return 0.0

    def as_attribute(self, coefficients: np.ndarray) -> Any:
        """In the shape that scikit-learn gives them."""
        return coefficients[()]

    # Predictions. `values` are in the form of `expectation`.

    def expectation(self, label: Distribution) -> Array:
        try:
            return jnp.broadcast_to(label.mean, label.shape())
        except NotImplementedError:
            raise ValueError(f'The distribution of "y", a {type(label).__name__}, has no mean to predict.') from None

    def average(self, passes: Iterable[np.ndarray], n_draws: int) -> np.ndarray:
        """Over all draws, which come a few at a time."""
        return np.asarray(sum(values.sum(axis=0) for values in passes)) / n_draws

    def predict_draws(self, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def neutral_score(self) -> float:
        """The score that says nothing either way, before any `level`."""
        return 0.0

    def as_score(self, values: np.ndarray, column: Column) -> np.ndarray:
        """One number per bag, on the scale of the instances' scores as far as the values tell it."""
        return values

    def scores_from(self, values: np.ndarray, bags: Bags) -> np.ndarray:
        """With one score a bag: those, with any `level`, that give these values. They may be any model's."""
        return values

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return fold.in_target_units(recorded)

    def simulate(self, fitted: Predictive, data: Dataset, seed: int) -> tuple[Any, np.ndarray]:
        """A label per draw: as the user gets them, and as the (draws, bags) counterpart of `observed`."""
        drawn = fitted.replicates(data, seed)
        return self.labels(drawn), drawn

    def observed(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """For ArviZ."""
        return {"y": y}

    def censoring(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """For ArviZ's constant data: by each name in `observed`, 1 for a value that was seen and 0 for a bound."""
        return {}

    def formulas(self) -> list[str]:
        """The likelihood in words, from the bag's score η."""
        return [f"y ~ {type(self).__name__}(η)"]

    def priors_in_words(self) -> dict[str, str]:
        """Of the likelihood's own sites, as they are reported."""
        return {}

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        """What the instances' scores are, and the index into one instance's scores that `label` chooses."""
        if label is not None:
            raise ValueError("label= chooses among three or more classes.")
        return "Predicted y", ...

    # The other two things that depend on the kind of label

    @property
    def metrics(self) -> Metrics:
        raise NotImplementedError

    @property
    def columns(self) -> Columns:
        return Columns()
