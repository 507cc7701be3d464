"""Wrap a user's own NumPyro model as a scikit-learn estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob.batch import Dataset, Encoding, Fold, Layout
from mi_prob.estimators.labels import LabelModel
from mi_prob.inference.engine import Params, Problem, site_shapes
from mi_prob.models import logistic, regression
from mi_prob.outcomes import ClassesInOrder, Measured, Outcome
from mi_prob.posterior import flat_names, spread_columns


class _UserModel(LabelModel):
    _reports_covariates = False

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> Problem:
        if self.model is not None and not callable(self.model):
            raise ValueError(f"model must be a function model(batch, y=None); got {self.model!r}.")
        init = {name: np.asarray(value, float) for name, value in (self.init or {}).items()}
        hyper = dict(self.hyperparameters or {})
        return _UserProblem(self.model or self._default_model, hyper, outcome, init, dict(self.dims or {}))

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per entry of the fitted sites: the `estimate`, and with a posterior `sd`, `lower` and `upper`."""
        check_is_fitted(self)
        tables = []
        for name, draws in self._state.in_user_units().items():
            columns = {"estimate": draws.mean(axis=0).ravel(), **spread_columns(draws, prob)}
            tables.append(pd.DataFrame(columns, flat_names(name, draws.shape[1:])))
        return pd.concat(tables).rename_axis("parameter")


@dataclass(eq=False, repr=False)
class BagClassifier(_UserModel, ClassifierMixin, BaseEstimator):
    """Fit, predict and cross-validate a NumPyro model of your own.

    Parameters
    ----------
    model : function `model(batch, y=None, **hyperparameters)`, default `mi_prob.models.logistic`
        `batch` is a `Batch`. The parameters are `sample` sites and the label is the site "y", with one entry per bag: a
        Bernoulli, where 1 is `pos_label_`, or a Categorical or an OrderedLogistic over `class_order_`. For
        `predict_instances`, record the deterministic site "instance_logit". Weights, folds and standardisation are
        taken care of.
    hyperparameters : dict of keyword arguments for `model`
        New values of arrays and distributions reuse compiled code; anything else is compiled in.
    init : dict of starting values by site name
        Other sites start at a small random distance from 0, on an unconstrained scale.
    n_starts : how many random starts to try; the best objective wins
    inference : as in `MILogistic`
    dims : dict from site name to the names of its axes in `idata_`
        "feature", "covariate" and "class" get their labels. By default, a site's first axis whose length the model
        takes from `batch.n_features` is "feature".
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : as in `MILogistic`
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds the starts and any draws

    Attributes
    ----------
    params_ : dict of the fitted sites, as the model sees them: they refer to standardised features
        With a posterior, their means; deterministic sites that do not depend on the bags are included.
    class_order_ : with several classes, those that the model sees as 0, 1, ...
        It is the order of labels that are an ordered Categorical, and otherwise `classes_`.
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

    model: Callable[..., Any] | None = None
    _: KW_ONLY
    hyperparameters: Mapping[str, Any] | None = None
    init: Mapping[str, Any] | None = None
    n_starts: int = 1
    inference: Any = "map"
    dims: Mapping[str, Sequence[str]] | None = None
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 1000
    tol: float = 1e-7
    random_state: Any = 0

    _default_model = staticmethod(logistic)

    def _kind_of_label(self) -> Outcome:
        return ClassesInOrder(pos_label=self.pos_label, class_weight=self.class_weight)

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return self.model is not None or "pooling" in (self.hyperparameters or {})


@dataclass(eq=False, repr=False)
class BagRegressor(_UserModel, RegressorMixin, BaseEstimator):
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

    model: Callable[..., Any] | None = None
    _: KW_ONLY
    hyperparameters: Mapping[str, Any] | None = None
    standardise_y: bool | None = None
    init: Mapping[str, Any] | None = None
    n_starts: int = 1
    inference: Any = "map"
    dims: Mapping[str, Sequence[str]] | None = None
    max_iter: int = 3000
    tol: float = 1e-7
    random_state: Any = 0

    _default_model = staticmethod(regression)

    def _kind_of_label(self) -> Outcome:
        if self.standardise_y not in (None, True, False):
            raise ValueError(f"standardise_y must be True, False or None; got {self.standardise_y!r}.")
        by_default = self.model in (None, regression)
        return Measured(is_standardised=by_default if self.standardise_y is None else self.standardise_y)


@dataclass(frozen=True)
class _UserProblem(Problem):
    init: dict[str, np.ndarray]
    given_dims: dict[str, Sequence[str]]

    def starts(self, target: Any, folds: Sequence[Fold]) -> list[Params]:
        return [{name: np.stack([value] * target.solver.n_starts) for name, value in self.init.items()}] * len(folds)

    def dims(self, params: Params, encoding: Encoding) -> Mapping[str, Sequence[str | None]]:
        axes = {"feature": encoding.features.encoded_names, "covariate": encoding.covariates.encoded_names}
        lengths = {name: len(labels) for name, labels in (axes | self.outcome.axes).items()}
        dims: dict[str, Any] = {}
        wider = self._shapes_with(lengths["feature"] + 1, lengths["covariate"])
        for name, draws in params.items():
            pairs = list(zip(draws.shape[1:], wider.get(name, ()), strict=False))
            if (grown := (lengths["feature"], lengths["feature"] + 1)) in pairs:
                dims[name] = [None] * pairs.index(grown) + ["feature"]
        for name, given in self.given_dims.items():
            shape = params[name].shape[1:] if name in params else None
            if shape is None or len(given) != len(shape) or tuple(map(lengths.get, given, shape)) != shape:
                found = "is not a site of the model" if shape is None else f"has the shape {shape}"
                raise ValueError(f"dims gives {name!r} the axes {given!r}, but it {found}.")
            dims[name] = given
        return dims

    def _shapes_with(self, n_features: int, n_covariates: int) -> dict[str, tuple[int, ...]]:
        """The sites' shapes on other data. A length alone does not show that an axis runs over the features."""
        data = Dataset(np.zeros((1, n_features)), np.zeros((1, n_covariates)), np.ones(1, int))
        try:
            return site_shapes(self.call(Layout(data, 1), data.fold(np.ones(1))))
        except Exception:  # A model that is written for one number of features may fail in any way on another.
            return {}
