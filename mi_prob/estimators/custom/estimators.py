"""Wrap a user's own NumPyro model as a scikit-learn estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob.batch import Encoding
from mi_prob.estimators.custom.problem import UserProblem
from mi_prob.estimators.explain.fitted import by_proportion
from mi_prob.estimators.intervals import parameter_columns
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.inference.problem import Problem
from mi_prob.models import logistic, regression
from mi_prob.outcomes import ClassesInOrder, Measured, Ordered, Outcome, Survival, outcome_of_numbers
from mi_prob.posterior import flat_names


class _UserModel(LabelModel):
    _reports_covariates = False
    _share_out = staticmethod(by_proportion)

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> UserProblem:
        if self.model is not None and not callable(self.model):
            raise ValueError(f"model must be a function model(batch, y=None); got {self.model!r}.")
        if self.model is None and self.outcome is not None:
            raise ValueError(f"outcome={self.outcome!r} needs a model of your own.")
        init = {name: np.asarray(value, float) for name, value in (self.init or {}).items()}
        model, arguments = self.model or self._default_model, dict(self.hyperparameters or {})
        outcome = outcome if sampled else outcome.for_point_estimate()
        return UserProblem.of(model, arguments, outcome, encoding, init, dict(self.dims or {}), sampled)

    def _labels_chose_settings(self) -> bool:
        """A file from an earlier release may hold a posterior whose params were fixed."""
        return bool(self._state.problem.hyper["fixed"])

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"fixed_params": self._state.problem.hyper["fixed"]}

    def _restored_problem(self, saved: dict[str, Any], sampled: bool) -> Problem:
        return super()._restored_problem(saved, sampled).with_hyper(fixed=saved.get("fixed_params", {}))

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per entry of the fitted sites: the `estimate`, its `sd`, and `lower` and `upper`."""
        check_is_fitted(self)
        tables, spread_of = [], parameter_columns(self._state, prob)
        for name, draws in self._state.in_user_units().items():
            columns = {"estimate": draws.mean(axis=0).ravel(), **spread_of(name)}
            tables.append(pd.DataFrame(columns, flat_names(name, draws.shape[1:])))
        return pd.concat(tables).rename_axis("parameter")


@dataclass(eq=False, repr=False)
class BagClassifier(_UserModel, ClassifierMixin, BaseEstimator):
    """Fit, predict and cross-validate a NumPyro model of your own.

    Parameters
    ----------
    model : function `model(batch, y=None, **hyperparameters)`, default `mi_prob.models.logistic`
        `batch` is a `Batch`, and the parameters are `sample` or `param` sites. The model returns each bag's log-odds,
        or with several classes a row of logits, to which any covariates' effects are added. Or it declares the site "y"
        itself, with one entry per bag: a Bernoulli, where 1 is `pos_label_`, or a Categorical or an OrderedLogistic
        over `class_order_`. For `predict_instances`, record the deterministic site "instance_logit". Weights, folds and
        standardisation are taken care of.
    outcome, order : "ordered" for grades as in `MIOrdinal`, from one score per bag and the site "instance_score"
    per_bag : names of covariates that the model reads as they are, through `batch.per_bag(name)`
    hyperparameters : dict of keyword arguments for `model`
        New values of arrays and distributions reuse compiled code; anything else is compiled in.
    init : dict of starting values by site name
        A param starts at its initial value, and other sites near 0 on an unconstrained scale.
    n_starts : how many random starts to try; the best objective wins
    inference : as in `MILogistic`; a posterior samples the params too, under any `numpyro.factor` on them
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
    outcome: str | None = None
    order: Sequence[Any] | None = None
    per_bag: Sequence[str] | str | None = None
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
        if self.outcome == "ordered":
            return Ordered(class_weight=self.class_weight, given_order=self.order)
        if self.outcome is not None or self.order is not None:
            raise ValueError(f"outcome must be None, or 'ordered' with or without an order; got {self.outcome!r}.")
        return ClassesInOrder(pos_label=self.pos_label, class_weight=self.class_weight)

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return self.model is not None or "pooling" in (self.hyperparameters or {})


@dataclass(eq=False, repr=False)
class BagRegressor(_UserModel, RegressorMixin, BaseEstimator):
    """`BagClassifier` for a measured label, a count or a survival time.

    Parameters
    ----------
    model : function `model(batch, y=None, **hyperparameters)`, default `mi_prob.models.regression`
        It returns each bag's score, or declares the site "y" with any distribution that has a mean. For
        `predict_instances`, record the deterministic site "instance_score".
    outcome : any `noise` of `MIRegression`, or "survival"; default "normal"
        It checks and scores the labels, and is the likelihood of a returned score. Survival needs a returned score.
    exposure, trials : as in `MIRegression`; the model can read `batch.per_bag("exposure")` or `batch.per_bag("trials")`
    standardise_y : whether the model sees y standardised by the training bags; predictions are always in its own units
        By default, it does if `outcome` names a noise, and so does `mi_prob.models.regression`.
    per_bag, hyperparameters, init, n_starts, inference, dims, max_iter, tol, random_state : as in `BagClassifier`

    Attributes
    ----------
    params_, objective_, converged_, n_iter_ : as in `BagClassifier`
    """

    model: Callable[..., Any] | None = None
    _: KW_ONLY
    outcome: str | None = None
    exposure: str | float | None = None
    trials: str | int | None = None
    per_bag: Sequence[str] | str | None = None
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
        if self.outcome == "survival" and self.exposure is None and self.trials is None:
            outcome: Outcome = Survival()
        else:
            outcome = outcome_of_numbers(self.outcome or "normal", self.exposure, self.trials, "outcome")
        if not isinstance(outcome, Measured):
            if self.standardise_y:
                raise ValueError(f"A label of {outcome.kind} cannot be standardised.")
            return outcome
        by_default = self.model in (None, regression) or self.outcome is not None
        return replace(outcome, is_standardised=by_default if self.standardise_y is None else self.standardise_y)
