"""Empirical Bayes: learn from all bags the prior of each bag's own parameter."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob._support.per_bag import check_groups, check_weights
from mi_prob._support.progress import progress_bar
from mi_prob._support.tags import taking_bags
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Encoding
from mi_prob.estimators.new_data.check import UsualBags, caution_of_unusual_bags
from mi_prob.estimators.parameters import parameters_of, with_settings_replaced
from mi_prob.estimators.posterior import Posterior, need_posterior
from mi_prob.estimators.screening import caution_of_wild_values
from mi_prob.estimators.training import Training, as_seed, solver_of
from mi_prob.generative.bayes_classifier import resolve_family
from mi_prob.generative.classifier import refuse_nominal_and_covariates
from mi_prob.generative.conjugate import BetaBinomial, KnownErrors
from mi_prob.generative.families import Family
from mi_prob.generative.influence import Influence
from mi_prob.generative.measurements import Measurements
from mi_prob.generative.population import Population, without_spread
from mi_prob.generative.shrinking import ShrinkingFamily
from mi_prob.generative.units import Units
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.inference.per_feature.target import SeparableFold
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Diagnosis

_NO_SPREAD = (
    "The variance between bags is estimated on its bound of 0 for {}. The bags differ no more than chance explains, so "
    "all get the overall mean. The intervals allow that the variance may be larger."
)


@dataclass(eq=False, repr=False)
class EmpiricalBayes(TransformerMixin, BaseEstimator):
    """Each bag has its own θ ~ prior(δ), and its instances ~ likelihood(θ). δ maximises the marginal likelihood.

    It needs no labels, and treats each feature on its own. Values with known `standard_errors`, or successes with their
    `trials`, may also be a column or a DataFrame with one row per bag.

    Parameters
    ----------
    family : "normal", "beta_binomial" (0 and 1, or successes), "gamma_poisson" (counts), or (prior, likelihood)
        In a pair, `prior` is a NumPyro distribution of one or two dimensions, whose parameters are δ and start where
        they are; `likelihood` turns θ into the distribution of an instance.
        Example: `(dist.Beta(1, 1), dist.Bernoulli)`.
    method : "direct" for maximum likelihood, "reml" for the normal family's restricted one, or "em" for a pair
    priors, inference : as in `TLD`, but with known `standard_errors` the priors are in the data's units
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
    >>> EmpiricalBayes("beta_binomial").fit_transform([3, 0, 4, 1], trials=4).round(1).ravel().tolist()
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
        self,
        bags: Any,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        standard_errors: Any = None,
        trials: Any = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`y` is ignored. Known `standard_errors` make the normal family a random-effects meta-analysis.

        With `trials`, the beta-binomial family takes numbers of successes. Either is one number, one per bag, which
        holds for each of its instances, one array per bag, or the name of a column if `bags` is a DataFrame.

        `groups` marks related bags, which then count for less in every interval. It defaults to `bags.groups`.
        """
        method, solver = resolve_inference(self.inference), solver_of(self, as_seed(self.random_state))
        bags, family, data, fold = self._prepare(bags, sample_weight, standard_errors, trials)
        one_class = np.zeros(len(bags), int)
        training = Training(bags, Encoding.of(bags), data, Outcome(), one_class, check_groups(groups, bags))
        if data.precision is None:
            caution_of_wild_values(training, fold.weights)
        units = Units.of(one_class, fold.weights, training.groups)
        # A single group is itself the population.
        are_related = units.are_groups and units.count(0) > 1
        design_effect = np.ones((1, bags.n_features))
        if method is MAP or are_related:
            with progress_bar(type(MAP).__name__, MAP.progress) as report:
                [fitted] = family.fit(MAP, solver, data, one_class, [fold], report)
        if are_related:
            design_effect = Influence.of(fitted, data, units).design_effect()
            fold = fold._replace(design_effect=design_effect)
        if method is not MAP:
            with progress_bar(type(method).__name__, method.progress) as report:
                [fitted] = family.fit(method, solver, data, one_class, [fold], report)
        is_pooled = without_spread(fitted, data)
        # Near a variance of 0, what is left to gain is lost in the rounding of the prior's density.
        converged = fitted.fit.converged | (fitted.fit.stalled & is_pooled)
        fitted = replace(fitted, fit=fitted.fit._replace(converged=converged))
        self._fitted: Any = fitted
        self._encoding, self._fitted_with = training.encoding, parameters_of(self)
        self._usual_bags = UsualBags.of(data, training.encoding, fold.weights, training.groups)
        self._posterior = None if method is MAP else Posterior.of(cast(Any, fitted), training, fitted.warning)
        if warning := (self._posterior or fitted).warning:
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        if remark := family.caution(fitted, training):
            caution(remark)
        if is_pooled.any():
            caution(_NO_SPREAD.format(preview(np.array(bags.feature_names)[is_pooled])))
        self._population: Population | None = Population.of(fitted, data, design_effect[0])
        self.params_ = {name: values[0] for name, values in fitted.params().items() if name not in fold.hyper}
        self.converged_, self.n_iter_, self.n_features_in_ = not warning, int(fitted.fit.n_iter.max()), bags.n_features
        self.log_likelihood_ = float(fold.weights @ self._log_likelihood(data))
        self.log_likelihood_path_ = fitted.fit.path
        return self

    def set_params(self, **params: Any) -> Self:
        """As in `MILogistic`."""
        return super().set_params(**with_settings_replaced(self, params))

    def __sklearn_tags__(self) -> Any:
        return taking_bags(super().__sklearn_tags__())

    def _read(self, bags: Any, standard_errors: Any, trials: Any, family: Family) -> Measurements:
        if trials is not None and not isinstance(family, BetaBinomial):
            raise ValueError("trials need family='beta_binomial'.")
        return Measurements.read(bags, standard_errors, trials)

    def _prepare(
        self, bags: Any, sample_weight: Any, standard_errors: Any, trials: Any
    ) -> tuple[Bags, ShrinkingFamily, Dataset, SeparableFold]:
        family = resolve_family(self, standard_errors is not None)
        given = self._read(bags, standard_errors, trials, family)
        refuse_nominal_and_covariates(self, bags := given.bags)
        data, weights = given.dataset(Encoding.of(bags)), check_weights(sample_weight, bags)
        family.check(data)
        if self.method == "reml" and (weights @ (data.moments.count > 0) <= 1).any():
            raise ValueError("REML needs more than one bag, or weights that add up to more than 1.")
        if "v" in family.parameters and (data.moments.count[weights > 0] <= 1).all(axis=0).any():
            raise ValueError(
                "With one value per bag, the variances within and between bags cannot be told apart. "
                "Give standard_errors, or bags with more instances."
            )
        fold = family.fold(data.moments, np.zeros(len(bags), int), weights, data.moments.scaling(weights))
        if (constant := fold.scaling.inverse_scale == 0).any():
            raise ValueError(
                f"A feature that never varies has no prior to learn: {preview(np.array(bags.feature_names)[constant])}."
            )
        return bags, family.with_priors(self.priors), data, fold

    def _export(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"encoding": self._encoding, "posterior": self._posterior and self._posterior.export()}
        saved["population"] = self._population and self._population.export()
        return saved | self._fitted.export() | {"known_errors": isinstance(self._fitted.family, KnownErrors)}

    def _restore(self, saved: dict[str, Any]) -> None:
        family = resolve_family(self, saved["known_errors"])
        self._population = Population.restored(saved["population"]) if saved.get("population") else None
        self._fitted, self._encoding = family.with_priors(self.priors).restored(saved), saved["encoding"]
        drawn = saved["posterior"]
        self._posterior = drawn and Posterior.restored(self._fitted, self._encoding, Outcome(), drawn)

    @property
    def idata_(self) -> Any:
        """The posterior of δ for ArviZ, as in `MILogistic`."""
        return need_posterior(self, "idata_", AttributeError).idata

    def diagnose(self) -> Diagnosis:
        """As in `MILogistic`."""
        return need_posterior(self, "diagnose").diagnose()

    def score_samples(self, bags: Any, standard_errors: Any = None, trials: Any = None) -> np.ndarray:
        """Each bag's log marginal likelihood."""
        return self._log_likelihood(self._new_data(bags, standard_errors, trials)[1])

    def _log_likelihood(self, data: Dataset) -> np.ndarray:
        fitted = self._fitted
        sums = (np.logaddexp.reduce(terms[:, 0]) for [terms] in fitted.passes(data, "feature_log_likelihood"))
        per_feature = reduce(np.logaddexp, sums) - np.log(fitted.n_draws)
        return np.sum(per_feature + fitted.family.left_out(fitted, data), axis=1)

    def score(self, bags: Any, y: None = None, standard_errors: Any = None, trials: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(bags, standard_errors, trials).mean())

    def transform(self, bags: Any, standard_errors: Any = None, trials: Any = None) -> np.ndarray:
        """(bags, features): each bag's posterior mean of θ. A θ of two dimensions takes two columns."""
        _, data = self._new_data(bags, standard_errors, trials)
        return self._fitted.family.describe_bags(self._fitted, data, None)[0].reshape(len(data.sizes), -1)

    def fit_transform(
        self,
        bags: Any,
        y: None = None,
        sample_weight: Any = None,
        standard_errors: Any = None,
        trials: Any = None,
        groups: ArrayLike | None = None,
    ) -> np.ndarray:
        self.fit(bags, y, sample_weight, standard_errors, trials, groups)
        return self.transform(bags, standard_errors, trials)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns."""
        check_is_fitted(self)
        has_two = getattr(self._fitted.family, "theta_size", 1) == 2
        parts = ("[0]", "[1]") if has_two else ("",)
        return np.array([name + part for name in self._encoding.features.names for part in parts], dtype=object)

    def posterior(self, bags: Any, prob: float = 0.9, standard_errors: Any = None, trials: Any = None) -> pd.DataFrame:
        """One row per bag and feature: the `observed` mean, and θ's `mean`, `sd`, `lower` and `upper`.

        The interval is equal-tailed. It and `sd` include the uncertainty of all of δ, for a point estimate too.
        """
        check_probability(prob, "prob")
        bags, data = self._new_data(bags, standard_errors, trials)
        if self._posterior is None and not (self._population and self._population.nodes):
            caution("This model's file lacks some of the uncertainty of δ, so its intervals are too narrow. Refit it.")
        columns = (self._population or Population(None, {})).describe_bags(self._fitted, data, prob)
        axes = {"bag": bags.ids, "feature": self._encoding.features.names}
        if columns[0].ndim == 3:
            axes["component"] = np.arange(columns[0].shape[2])
        observed = np.where(data.moments.count > 0, data.moments.mean, np.nan)
        table = {"observed": np.repeat(observed, columns[0].size // observed.size)}
        table |= dict(zip(("mean", "sd", "lower", "upper"), map(np.ravel, columns), strict=True))
        return pd.DataFrame(table, pd.MultiIndex.from_product(list(axes.values()), names=list(axes)))

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per quantity and feature, with its `estimate`, its `sd` and an interval, `lower` to `upper`.

        The quantities are δ, the `mean` and `variance` of θ over all bags, which in the normal family are `m` and `w`,
        and the θ of a `new_bag`. Known standard errors add Cochran's `Q`, its `Q_p_value`, and `I2`, the share of Q
        beyond what chance explains.
        """
        check_probability(prob, "prob")
        check_is_fitted(self)
        if self._population is None:
            return self._fitted.named_draws(self._encoding).summary(prob)
        return self._population.summary(self._fitted, self._encoding, prob)

    def sample_posterior_predictive(
        self, bags: Any = None, random_state: Any = None, standard_errors: Any = None, trials: Any = None
    ) -> np.ndarray:
        """(draws, bags, features): the means of new bags of the same sizes, each with a new θ.

        For the training bags, which are the default, they are also added to `idata_`.
        """
        posterior = need_posterior(self, "sample_posterior_predictive")
        _check_bags_are_given(bags, standard_errors, trials)
        data = posterior.training.data if bags is None else self._new_data(bags, standard_errors, trials)[1]
        means = self._fitted.family.replicate(self._fitted, data, as_seed(random_state, self))
        posterior.record_predictive(data, means)
        return means

    def sample_prior_predictive(
        self,
        bags: Any = None,
        draws: int = 1000,
        random_state: Any = None,
        standard_errors: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """As `sample_posterior_predictive`, under the priors of δ for these bags. Given bags, it needs no fit."""
        _check_bags_are_given(bags, standard_errors, trials)
        if bags is None:
            data = need_posterior(self, "Leaving out the bags").training.data
            family, fold = self._fitted.family, self._fitted.fold
        else:
            _, family, data, fold = self._prepare(bags, None, standard_errors, trials)
        seed, one_class = as_seed(random_state, self), np.zeros(len(data.sizes), int)
        drawn = family.sample_prior(data, one_class, fold.weights, check_count(draws, "draws"), seed)
        means = family.replicate(drawn, data, seed + 1)
        if (posterior := getattr(self, "_posterior", None)) and posterior.is_of(data):
            posterior.record_predictive(data, means, drawn.named_draws(self._encoding))
        return means

    def _new_data(self, bags: Any, standard_errors: Any, trials: Any) -> tuple[Bags, Dataset]:
        check_is_fitted(self)
        if isinstance(self._fitted.family, KnownErrors) != (standard_errors is not None):
            raise ValueError("Give standard_errors here if, and only if, the model was fitted with them.")
        given = self._read(bags, standard_errors, trials, self._fitted.family)
        data = given.dataset(self._encoding)
        caution_of_unusual_bags(self._usual_bags, given.bags, data, self._encoding)
        return given.bags, data


def _check_bags_are_given(bags: Any, standard_errors: Any, trials: Any) -> None:
    if bags is None and (standard_errors is not None or trials is not None):
        name = "standard_errors" if trials is None else "trials"
        raise ValueError(f"{name} need the bags that they belong to; the training bags keep their own.")
