"""Empirical Bayes: learn from all bags the prior of each bag's own parameter."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_count, check_one_per_bag, check_probability, check_weights, preview
from mi_prob._support.progress import progress_bar
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Encoding
from mi_prob.estimators.posterior import Posterior, need_posterior
from mi_prob.estimators.training import Training, as_seed, settings_of, solver_of
from mi_prob.generative.classifier import GenerativeClassifier, refuse_nominal_and_covariates
from mi_prob.generative.conjugate import BetaBinomial, GammaPoisson, KnownErrors, NormalNormal
from mi_prob.generative.families import Family
from mi_prob.generative.numerical import Numerical
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.inference.separable import SeparableFold
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Diagnosis

_CLOSED_FORMS = {"normal": NormalNormal, "beta_binomial": BetaBinomial, "gamma_poisson": GammaPoisson}


@dataclass(eq=False, repr=False)
class EmpiricalBayes(TransformerMixin, BaseEstimator):
    """Each bag has its own θ ~ prior(δ), and its instances ~ likelihood(θ). δ maximises the marginal likelihood.

    It needs no labels, and treats each feature on its own.

    Parameters
    ----------
    family : "normal", "beta_binomial" (values 0 and 1), "gamma_poisson" (counts), or a pair (prior, likelihood)
        In a pair, `prior` is a NumPyro distribution of one or two dimensions, whose parameters are δ and start where
        they are; `likelihood` turns θ into the distribution of an instance.
        Example: `(dist.Beta(1, 1), dist.Bernoulli)`.
    method : "direct", or for a pair also "em"
    priors, inference : as in `TLD`. A posterior of δ carries its uncertainty into the bags' own posteriors.
    max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    params_ : δ by name, each with a leading axis of features
    idata_ : the posterior of δ, for ArviZ; `params_` is then its mean
    log_likelihood_ : the training bags' sum of `score_samples`
    log_likelihood_path_ : with EM, its value before each step and at the end

    Examples
    --------
    >>> batches = [[[1], [1], [1], [0]], [[0], [0], [0], [0]], [[1], [1], [1], [1]], [[0], [1], [0], [0]]]
    >>> EmpiricalBayes("beta_binomial").fit_transform(batches).round(1).ravel().tolist()
    [0.7, 0.1, 0.9, 0.3]
    """

    family: Any = "normal"
    _: KW_ONLY
    method: str = "direct"
    priors: Mapping[str, Any] | None = None
    inference: Any = "map"
    max_iter: int = 2000
    tol: float = 1e-7
    random_state: Any = 0

    def fit(
        self, bags: Any, y: None = None, sample_weight: ArrayLike | None = None, standard_errors: Any = None
    ) -> Self:
        """`y` is ignored. Known `standard_errors` make the normal family a random-effects meta-analysis.

        They are one number, one per bag, which holds for each of its instances, or one array per bag.
        """
        bags, method = as_bags(bags), resolve_inference(self.inference)
        solver = solver_of(self, as_seed(self.random_state))
        family, data, fold = self._prepare(bags, sample_weight, standard_errors)
        training = Training(bags, Encoding.of(bags), data, Outcome(), np.zeros(len(bags), int))
        with progress_bar(type(method).__name__, method.progress) as report:
            [fitted] = family.fit(method, solver, data, training.y, [fold], report)
        self._fitted, self._encoding, self._fitted_with = fitted, training.encoding, settings_of(self)
        self._posterior = None if method is MAP else Posterior.of(fitted, training, fitted.warning)
        if warning := (self._posterior or fitted).warning:
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        self.params_ = {name: values[0] for name, values in fitted.params().items() if name not in fold.hyper}
        self.converged_, self.n_iter_, self.n_features_in_ = not warning, int(fitted.fit.n_iter.max()), bags.n_features
        self.log_likelihood_ = float(fold.weights @ self.score_samples(bags, standard_errors))
        self.log_likelihood_path_ = fitted.fit.path
        return self

    def _prepare(self, bags: Bags, sample_weight: Any, standard_errors: Any) -> tuple[Family, Dataset, SeparableFold]:
        family = _resolve_family(self.family, self.method)
        refuse_nominal_and_covariates(self, bags)
        if standard_errors is not None:
            if self.family != "normal":
                raise ValueError("standard_errors need family='normal'.")
            family = KnownErrors()
        data, weights = _dataset(bags, Encoding.of(bags), standard_errors), check_weights(sample_weight, bags)
        family.check(data)
        if type(family) is NormalNormal and (data.moments.count[weights > 0] <= 1).all(axis=0).any():
            raise ValueError(
                "With one value per bag, the variances within and between bags cannot be told apart. "
                "Give standard_errors, or bags with more instances."
            )
        fold = family.fold(data.moments, np.zeros(len(bags), int), weights, data.moments.scaling(weights))
        if (constant := fold.scaling.inverse_scale == 0).any():
            raise ValueError(
                f"A feature that never varies has no prior to learn: {preview(np.array(bags.feature_names)[constant])}."
            )
        return family.with_priors(self.priors), data, fold

    def _export(self) -> dict[str, Any]:
        saved = {"encoding": self._encoding, "posterior": self._posterior and self._posterior.export()}
        return saved | self._fitted.export() | {"known_errors": isinstance(self._fitted.family, KnownErrors)}

    def _restore(self, saved: dict[str, Any]) -> None:
        family = KnownErrors() if saved["known_errors"] else _resolve_family(self.family, self.method)
        self._fitted, self._encoding = family.with_priors(self.priors).restored(saved), saved["encoding"]
        self._posterior = saved["posterior"] and Posterior.restored(self._fitted, Outcome(), saved["posterior"])

    @property
    def idata_(self) -> Any:
        """The posterior of δ for ArviZ, as in `MILogistic`."""
        return need_posterior(self, "idata_", AttributeError).idata

    def diagnose(self) -> Diagnosis:
        """As in `MILogistic`."""
        return need_posterior(self, "diagnose").diagnose()

    def score_samples(self, bags: Any, standard_errors: Any = None) -> np.ndarray:
        """Each bag's log marginal likelihood."""
        data, fitted = self._new_data(bags, standard_errors), self._fitted
        sums = (np.logaddexp.reduce(terms[:, 0]) for [terms] in fitted.passes(data, "feature_log_likelihood"))
        per_feature = reduce(np.logaddexp, sums) - np.log(fitted.n_draws)
        return np.sum(per_feature + fitted.family.left_out(fitted, data), axis=1)

    def score(self, bags: Any, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(bags).mean())

    def transform(self, bags: Any, standard_errors: Any = None) -> np.ndarray:
        """(bags, features): each bag's posterior mean of θ. A θ of two dimensions takes two columns."""
        data = self._new_data(bags, standard_errors)
        return self._fitted.family.describe_bags(self._fitted, data, None)[0].reshape(len(data.sizes), -1)

    def fit_transform(
        self, bags: Any, y: None = None, sample_weight: Any = None, standard_errors: Any = None
    ) -> np.ndarray:
        return self.fit(bags, y, sample_weight, standard_errors).transform(bags, standard_errors)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns."""
        check_is_fitted(self)
        has_two = getattr(self._fitted.family, "theta_size", 1) == 2
        parts = ("[0]", "[1]") if has_two else ("",)
        return np.array([name + part for name in self._encoding.features.names for part in parts], dtype=object)

    def posterior(self, bags: Any, prob: float = 0.9, standard_errors: Any = None) -> pd.DataFrame:
        """One row per bag and feature: the `observed` mean, and θ's `mean`, `sd`, `lower` and `upper`.

        The interval is equal-tailed. A point estimate takes δ as known, so with few bags its interval is too narrow.
        """
        check_probability(prob, "prob")
        bags = as_bags(bags)
        data = self._new_data(bags, standard_errors)
        columns = self._fitted.family.describe_bags(self._fitted, data, prob)
        axes = {"bag": bags.ids, "feature": self._encoding.features.names}
        if columns[0].ndim == 3:
            axes["component"] = np.arange(columns[0].shape[2])
        observed = np.where(data.moments.count > 0, data.moments.mean, np.nan)
        table = {"observed": np.repeat(observed, columns[0].size // observed.size)}
        table |= dict(zip(("mean", "sd", "lower", "upper"), map(np.ravel, columns), strict=True))
        return pd.DataFrame(table, pd.MultiIndex.from_product(list(axes.values()), names=list(axes)))

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per entry of δ and feature: the `estimate`, and with a posterior `sd`, `lower` and `upper`."""
        check_is_fitted(self)
        return self._fitted.named_draws(self._encoding).summary(prob)

    def sample_posterior_predictive(
        self, bags: Any = None, random_state: Any = None, standard_errors: Any = None
    ) -> np.ndarray:
        """(draws, bags, features): the means of new bags of the same sizes, each with a new θ.

        For the training bags, which are the default, they are also added to `idata_`.
        """
        posterior = need_posterior(self, "sample_posterior_predictive")
        _check_errors_have_bags(bags, standard_errors)
        data = posterior.training.data if bags is None else self._new_data(bags, standard_errors)
        means = self._fitted.family.replicate(self._fitted, data, as_seed(random_state, self))
        posterior.record_predictive(data, means)
        return means

    def sample_prior_predictive(
        self, bags: Any = None, draws: int = 1000, random_state: Any = None, standard_errors: Any = None
    ) -> np.ndarray:
        """As `sample_posterior_predictive`, under the priors of δ for these bags. Given bags, it needs no fit."""
        _check_errors_have_bags(bags, standard_errors)
        if bags is None:
            data = need_posterior(self, "Leaving out the bags").training.data
            family, fold = self._fitted.family, self._fitted.fold
        else:
            family, data, fold = self._prepare(as_bags(bags), None, standard_errors)
        seed, one_class = as_seed(random_state, self), np.zeros(len(data.sizes), int)
        drawn = family.sample_prior(data, one_class, fold.weights, check_count(draws, "draws"), seed)
        means = family.replicate(drawn, data, seed + 1)
        if (posterior := getattr(self, "_posterior", None)) and posterior.is_of(data):
            posterior.record_predictive(data, means, drawn.named_draws(self._encoding))
        return means

    def _new_data(self, bags: Any, standard_errors: Any) -> Dataset:
        check_is_fitted(self)
        if isinstance(self._fitted.family, KnownErrors) != (standard_errors is not None):
            raise ValueError("Give standard_errors here if, and only if, the model was fitted with them.")
        return _dataset(as_bags(bags), self._encoding, standard_errors)


@dataclass(eq=False, repr=False)
class EmpiricalBayesClassifier(GenerativeClassifier):
    """`EmpiricalBayes` with one δ per class, and Bayes' rule.

    `family` and `method` are as in `EmpiricalBayes`, and the rest as in `TLD`.
    """

    family: Any = "normal"
    cut_point: float | str = 0.0
    _: KW_ONLY
    method: str = "direct"
    priors: Mapping[str, Any] | None = None
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 2000
    tol: float = 1e-7
    random_state: Any = 0

    def _family(self) -> Family:
        return _resolve_family(self.family, self.method)


def _check_errors_have_bags(bags: Any, standard_errors: Any) -> None:
    if bags is None and standard_errors is not None:
        raise ValueError("standard_errors need the bags that they belong to; the training bags keep their own.")


def _resolve_family(family: Any, method: str) -> Family:
    if method not in ("direct", "em"):
        raise ValueError(f"method must be 'direct' or 'em'; got {method!r}.")
    if isinstance(family, str) and family in _CLOSED_FORMS:
        if method == "em":
            raise ValueError("A closed form is maximised directly; method='em' is for a pair (prior, likelihood).")
        return _CLOSED_FORMS[family]()
    match family:
        case (Distribution() as prior, likelihood) if callable(likelihood):
            return Numerical(prior, likelihood, by_em=method == "em")
    raise ValueError(f"family must be one of {preview(_CLOSED_FORMS)} or a pair (prior, likelihood); got {family!r}.")


def _dataset(bags: Bags, encoding: Encoding, standard_errors: Any) -> Dataset:
    data = Dataset.of(bags, encoding)
    if standard_errors is None:
        return data
    if not np.iterable(standard_errors):
        standard_errors = [standard_errors] * len(bags)
    if np.ndim(next(iter(standard_errors))):
        given = Bags([np.reshape(errors, (len(errors), -1)) for errors in standard_errors])
        if not np.array_equal(given.sizes, bags.sizes) or given.n_features not in (1, data.features.shape[1]):
            raise ValueError("standard_errors must be one value per bag, or one array per bag with a row per instance.")
        errors = given.instances
    else:
        errors = check_one_per_bag(standard_errors, bags, "standard errors").astype(float).repeat(bags.sizes)[:, None]
    errors = np.where(np.isnan(data.features), 1, errors)
    if not (np.isfinite(errors) & (errors > 0)).all():
        raise ValueError("standard_errors must be positive and finite.")
    return replace(data, precision=errors**-2.0)
