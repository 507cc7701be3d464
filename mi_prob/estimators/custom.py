"""The engine's public door: a user's own NumPyro model as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_count
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.labels import LabelClassifier, LabelModel, flat_names
from mi_prob.estimators.regressor import LabelRegressor
from mi_prob.estimators.training import Training
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.models import logistic, regression
from mi_prob.posterior.named import spread_columns


class _UserModel(LabelModel):
    model: Any
    hyperparameters: Any
    init: Any
    n_starts: int
    dims: Any
    _default_model: Any

    def _problem(self, training: Training, sampled: bool) -> Problem:
        if self.model is not None and not callable(self.model):
            raise ValueError(f"model must be a function model(batch, y=None); got {self.model!r}.")
        return _UserProblem(
            self.model or self._default_model,
            dict(self.hyperparameters or {}),
            n_classes=len(training.classes) or None,
            n_starts=check_count(self.n_starts, "n_starts"),
            init={name: np.asarray(value, float) for name, value in (self.init or {}).items()},
            **self._solver_settings(),
        )

    def _dims(self, training: Training, params: Params) -> Mapping[str, Sequence[str | None]]:
        lengths = {
            "feature": training.data.features.shape[1],
            "covariate": training.data.covariates.shape[1],
            "class": len(training.classes),
        }
        dims: dict[str, Sequence[str | None]] = {
            name: [None] * draws.shape[1:].index(lengths["feature"]) + ["feature"]
            for name, draws in params.items()
            if lengths["feature"] in draws.shape[1:]
        }
        for name, given in (self.dims or {}).items():
            shape = params[name].shape[1:] if name in params else None
            if shape is None or len(given) != len(shape) or tuple(map(lengths.get, given, shape)) != shape:
                found = "is not a site of the model" if shape is None else f"has the shape {shape}"
                raise ValueError(f"dims gives {name!r} the axes {given!r}, but it {found}.")
            dims[name] = given
        return dims

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per entry of the fitted sites: the `estimate`, and with a posterior `sd`, `lower` and `upper`."""
        check_is_fitted(self)
        tables = [
            pd.DataFrame(
                {"estimate": draws.mean(axis=0).ravel(), **spread_columns(draws, prob)},
                flat_names(name, draws.shape[1:]),
            )
            for name, draws in self._state.in_user_units().items()
        ]
        return pd.concat(tables).rename_axis("parameter")


class BagClassifier(_UserModel, LabelClassifier):
    """Fit, predict and cross-validate a NumPyro model of your own.

    Parameters
    ----------
    model : function `model(batch, y=None, **hyperparameters)`, default `mi_prob.models.logistic`
        `batch` is a `Batch`. The unknowns are `sample` sites and the label is the site "y", with one entry per bag: a
        Bernoulli, where 1 is `pos_label_`, or a Categorical over `classes_`. For `predict_instances`, record the
        deterministic site "instance_logit". Weights, folds and standardisation are taken care of.
    hyperparameters : dict of keyword arguments for `model`
        New values of arrays and distributions reuse compiled code; anything else is compiled in.
    init : dict of starting values by site name
        Other unknowns start at a small random distance from 0, on an unconstrained scale.
    n_starts : how many random starts to try; the best objective wins
    inference : as in `MILogistic`
    dims : dict from site name to the names of its axes in `idata_`
        "feature", "covariate" and "class" get their labels. By default, a site's first axis that is as long as the
        features is "feature".
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : the positive class, default the last of the sorted classes
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds the starts and any draws

    Attributes
    ----------
    params_ : dict of the fitted sites, as the model sees them: they refer to standardised features
        With a posterior, their means; deterministic sites that do not depend on the bags are included.
    objective_ : the negative log joint density at the estimate
    classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_, encoded_feature_names_

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, mi_prob as mi
    >>> def summed(batch, y=None):
    ...     coef = numpyro.sample("coef", dist.Normal(0, 0.2).expand([batch.n_features]).to_event(1))
    ...     numpyro.sample("y", dist.Bernoulli(logits=batch.segment_sum(batch.dot(coef))), obs=y)
    >>> bags, y = mi.datasets.load_musk1()
    >>> BagClassifier(summed).fit(bags, y).params_["coef"].shape
    (166,)
    """

    _default_model = staticmethod(logistic)

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        *,
        hyperparameters: Mapping[str, Any] | None = None,
        init: Mapping[str, Any] | None = None,
        n_starts: int = 1,
        inference: Any = "map",
        dims: Mapping[str, Sequence[str]] | None = None,
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-7,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.hyperparameters = hyperparameters
        self.init = init
        self.n_starts = n_starts
        self.inference = inference
        self.dims = dims
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state


class BagRegressor(_UserModel, LabelRegressor):
    """`BagClassifier` for a measured label.

    Parameters
    ----------
    model : function `model(batch, y=None, **hyperparameters)`, default `mi_prob.models.regression`
        The site "y" has one entry per bag, and any distribution with a mean, such as a Normal or a Poisson. For
        `predict_instances`, record the deterministic site "instance_score".
    standardise_y : whether the model sees y standardised by the training bags; predictions are always in its own units
        By default, only `mi_prob.models.regression` does.
    hyperparameters, init, n_starts, inference, dims, max_iter, tol, random_state : as in `BagClassifier`

    Attributes
    ----------
    params_, objective_, converged_, n_iter_ : as in `BagClassifier`
    """

    _default_model = staticmethod(regression)

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        *,
        hyperparameters: Mapping[str, Any] | None = None,
        standardise_y: bool | None = None,
        init: Mapping[str, Any] | None = None,
        n_starts: int = 1,
        inference: Any = "map",
        dims: Mapping[str, Sequence[str]] | None = None,
        max_iter: int = 3000,
        tol: float = 1e-7,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.hyperparameters = hyperparameters
        self.standardise_y = standardise_y
        self.init = init
        self.n_starts = n_starts
        self.inference = inference
        self.dims = dims
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _standardises_y(self) -> bool:
        if self.standardise_y not in (None, True, False):
            raise ValueError(f"standardise_y must be True, False or None; got {self.standardise_y!r}.")
        return self.model in (None, regression) if self.standardise_y is None else self.standardise_y


@dataclass(frozen=True)
class _UserProblem(Problem):
    init: dict[str, np.ndarray] = field(default_factory=dict)

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        return {name: np.stack([value] * self.n_starts) for name, value in self.init.items()}
