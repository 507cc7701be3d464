"""The base class of every supervised estimator."""

import inspect
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.cautions import already_checked, caution
from mi_prob._support.checks import check_count, check_names, check_probability, preview
from mi_prob._support.per_bag import check_groups, check_weights
from mi_prob._support.progress import Report, progress_bar, silent, watched
from mi_prob._support.tags import taking_bags
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.blank import BlankBagsError
from mi_prob.bags.coordinates import name_rows
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.estimators import approximation_check
from mi_prob.estimators.effective_weights import with_effective_weights
from mi_prob.estimators.explain.request import Explanation, Question
from mi_prob.estimators.new_data.check import UsualBags, caution_of_unusual_bags
from mi_prob.estimators.parameters import parameters_of, with_settings_replaced
from mi_prob.estimators.posterior import Posterior, need_posterior
from mi_prob.estimators.screening import caution_of_wild_values
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.state import BayesianState, Predictor
from mi_prob.estimators.training import FoldResult, Training, as_seed
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.outcomes import Classes, ClassOutcome, Outcome
from mi_prob.posterior import Diagnosis, Effects

_NOTHING_VARIES = "Nothing varies among the training bags, so the model knows only the labels' distribution."


def if_offered(method: Any, needs_inference: bool = False) -> Any:
    """The method exists where the outcome offers it."""

    def is_offered(self: Any) -> bool:
        return method.__name__ in self._kind_of_label().methods and (hasattr(self, "inference") or not needs_inference)

    return available_if(is_offered)(method)


_if_offered_and_bayesian = partial(if_offered, needs_inference=True)
_if_bayesian = available_if(lambda self: hasattr(self, "inference"))


class BagEstimator(BaseEstimator):
    """A subclass declares its parameters, fits a list of folds and names its attributes. One fit is a list of one.

    An estimator that has the parameter `inference` can hold a `Posterior`.
    """

    _batches_folds = True
    _models_the_labels = False
    _two_classes_only = False
    _instead_of_two_classes = ""
    _posterior: Posterior | None = None
    _usual_bags: UsualBags | None = None
    _state: object
    """A subclass narrows this to its own type."""
    _outcome: Outcome

    def _kind_of_label(self) -> Outcome:
        return Classes(pos_label=self.pos_label, class_weight=self.class_weight)

    def _settings(self, outcome: Outcome) -> Settings:
        method = resolve_inference(getattr(self, "inference", "map"))
        return Settings(
            outcome=outcome,
            method=method,
            two_classes_only=self._two_classes_only,
            treats_classes_differently=self._treats_classes_differently(outcome),
            needs_effective_weights=self._models_the_labels and method is not MAP,
        )

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        raise NotImplementedError

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        """Whether swapping two classes would give another model, as it does when one instance decides."""
        return False

    def _publish(self) -> None:
        """Set the fitted attributes from `self._state`."""

    def _predict(self, data: Dataset) -> np.ndarray:
        """In the form of `Outcome.expectation`: for classes, the log probability of each code."""
        return cast(Predictor, self._state).mean(data)

    def _predict_folds(self, states: Sequence[Any], data: Dataset) -> np.ndarray:
        return np.stack([state.mean(data) for state in states])

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        """Needed if the estimator has `predict_instances`."""
        raise NotImplementedError

    def _scores_stand_alone(self) -> bool:
        """Whether an instance's score says how much it marks a class, whatever bag it is in."""
        return False

    def _prior(self, training: Training, count: int, seed: int) -> BayesianState:
        """A state with draws from the prior, for bags without labels."""
        raise NotImplementedError

    def _export_state(self) -> dict[str, Any]:
        """What a saved file needs beside the public parameters and attributes. Its keys are part of the format."""
        raise NotImplementedError

    def _restore_state(self, saved: dict[str, Any]) -> object:
        raise NotImplementedError

    def fit(
        self, bags: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit to `bags` (a `Bags`, or a list of 2-D arrays or DataFrames) and their labels.

        A `sample_weight` of 2 is the same as giving the bag twice, apart from any random draws. `groups` marks related
        bags, which count for less in intervals and stay together in any cross-validation inside the fit. It may name a
        column, and defaults to `bags.groups`.
        """
        training = self._read(bags, y, groups)
        settings = self._settings_for(training)
        fold = training.fold(check_weights(sample_weight, training.bags))
        caution_of_wild_values(training, fold.weights)
        with watched("fitting") as report:
            [result] = self._fit_and_diagnose(settings, training, [fold], report)
        if result.caution:
            caution(result.caution)
        if result.warning:
            warnings.warn(result.warning, ConvergenceWarning, stacklevel=2)
        self._usual_bags = UsualBags.of(training.data, training.encoding, fold.weights, training.groups)
        return self._adopt(training, result)

    def _read(self, bags: Any, y: Any, groups: Any) -> Training:
        bags = as_bags(bags)
        outcome, coded = self._kind_of_label().read(y, bags)
        training = Training.of(bags, self._encoding_of(bags, outcome), outcome, coded, check_groups(groups, bags))
        if warning := training.outcome.warning(training.y):
            caution(warning)
        return training

    def _settings_for(self, training: Training) -> Settings:
        """The settings, checked against the labels."""
        settings = self._settings(training.outcome)
        if settings.two_classes_only and training.outcome.is_multiclass:
            name, [classes] = " ".join(repr(self).split()), training.outcome.coordinates.values()
            raise ValueError(
                f"{name} takes two classes, but the labels have {len(classes)}: {preview(classes)}. "
                f"Use {self._instead_of_two_classes}sklearn.multiclass.OneVsRestClassifier({name})."
            )
        is_guessed = getattr(self, "pos_label", "") is None and settings.treats_classes_differently
        if is_guessed and (doubt := training.outcome.doubt_about_positive()):
            caution(doubt)
        return settings

    def _encoding_of(self, bags: Bags, outcome: Outcome) -> Encoding:
        grouped, per_bag = (check_names(getattr(self, name, None), name) for name in ("group_effects", "per_bag"))
        return Encoding.of(bags, grouped, per_bag, outcome.reserved)

    def _fit_and_diagnose(
        self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[FoldResult]:
        if settings.needs_effective_weights:
            folds = [with_effective_weights(training, fold) for fold in folds]
        fit = self._sample if settings.is_sampled else self._fit
        results = fit(settings, training, folds, report)
        return [
            result if training.varies_in(fold) else result._replace(caution=_NOTHING_VARIES)
            for result, fold in zip(results, folds, strict=True)
        ]

    def _sample(
        self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[FoldResult]:
        method = settings.method
        # Inside a longer job, that job's bar shows the progress.
        with progress_bar(type(method).__name__, method.progress if report is silent else False) as own:
            results = self._fit(settings, training, folds, own if report is silent else report)
        posteriors = [Posterior.of(result.state, training, result.warning, self._readings) for result in results]
        return [
            own._replace(warning=each.warning, posterior=each) for own, each in zip(results, posteriors, strict=True)
        ]

    def _readings(self, state: Any, training: Training) -> dict[str, Any]:
        return approximation_check.predictions(state, training)

    def _adopt(self, training: Training, result: FoldResult) -> Self:
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        self._state = result.state
        self._posterior = result.posterior
        self._fitted_with = parameters_of(self)
        self._encoding = training.encoding
        self._outcome = training.outcome
        self.__dict__.update(training.outcome.attributes(), **result.attributes)
        self.converged_ = result.warning is None
        self.n_features_in_ = training.bags.n_features
        if training.bags.has_feature_names:
            self.feature_names_in_ = np.array(training.bags.feature_names, dtype=object)
        self.encoded_feature_names_ = np.array(training.encoding.features.encoded_names, dtype=object)
        self._publish()
        return self

    def _can_batch_folds(self, bags: Bags) -> bool:
        """Whether cross-validation may go through `fit_folds`. A user's own `fit` or prediction rules it out."""
        return self._batches_folds and self._has_usual_methods()

    def _has_usual_methods(self) -> bool:
        public = ("fit", "predict", "predict_proba", "predict_log_proba", "decision_function")
        return all(inspect.getattr_static(self, name) is vars(BagEstimator)[name] for name in public)

    def _spreads_passes(self, bags: Bags) -> bool:
        """Whether a fit shares out the files among a cluster's workers, so that its folds should stay together."""
        return False

    def _fitted_clone(self, training: Training, result: FoldResult) -> Self:
        return clone(self)._adopt(training, result)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. Settings are reached like nested estimators, as in `inference__draws=500`."""
        return super().set_params(**with_settings_replaced(self, params))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """On the bags `X`: accuracy, R², the share of the deviance of counts that is explained, or the concordance."""
        check_is_fitted(self)
        bags = as_bags(X)
        weights = None if sample_weight is None else check_weights(sample_weight, bags)
        return self._outcome.metrics.score(self, bags, y, weights)

    @property
    def _classes(self) -> ClassOutcome:
        """The outcome of a fitted estimator of classes or grades."""
        return cast(ClassOutcome, self._outcome)

    def _dataset(self, bags: Any) -> Dataset:
        check_is_fitted(self)
        bags = as_bags(bags)
        data = Dataset.of(bags, self._encoding, *self._outcome.further_data(bags))
        caution_of_unusual_bags(self._usual_bags, bags, data, self._encoding)
        return data

    def predict(self, bags: Any) -> Any:
        """Each bag's most probable class, its expected y, or for survival its risk: a log hazard ratio."""
        if "predict_log_proba" not in self._kind_of_label().methods:
            return self._predict(self._dataset(bags))
        most_probable = self.predict_log_proba(bags).argmax(axis=1)
        return self._classes.classes[most_probable]

    @if_offered
    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays exact where that rounds to 0 or 1."""
        return self._predict(self._dataset(bags))[:, self._classes.codes]

    @if_offered
    def predict_proba(self, bags: Any) -> np.ndarray:
        """(bags, classes), in the order of `classes_`. A bag of nothing but NaN gets NaN, with a warning."""
        check_is_fitted(self)
        bags = as_bags(bags)
        try:
            return np.exp(self.predict_log_proba(bags))
        except BlankBagsError as blank:
            caution(f"{blank} The probabilities of such bags are NaN.")
            usable = np.delete(np.arange(len(bags)), blank.positions)
        probabilities = np.full((len(bags), len(self._classes.classes)), np.nan)
        if len(usable):
            probabilities[usable] = self.predict_proba(bags[usable])
        return probabilities

    @if_offered
    def decision_function(self, bags: Any) -> np.ndarray:
        """The log-odds of `classes_[1]`; with more than two classes, each one's log probability."""
        log_proba = self.predict_log_proba(bags)
        return log_proba[:, 1] - log_proba[:, 0] if log_proba.shape[1] == 2 else log_proba

    @available_if(lambda self: hasattr(self, "predict_instances"))
    def explain(
        self, bags: Any, *, label: Any = None, baseline: float | None = None, prob: float = 0.9
    ) -> pd.DataFrame:
        """One row per instance: its `bag`, its id `instance`, any coordinates, its `score` and its `contribution`.

        Both are log-odds of `pos_label_`, or with more than two classes of `label` against the others. For a measured
        label they are in its units, and for the other outcomes on the scale of the coefficients. A bag's contributions
        add up to its prediction on that scale, at the mean covariates, less the `baseline`, which the table's `attrs`
        hold. By default that is even odds or the training bags' level; `MIStack` takes a typical negative bag.

        Attention adds the column `attention`. A posterior gives means, and intervals such as `contribution_lower` to
        `contribution_upper`, from up to 400 of its draws.
        """
        data = self._dataset(bags := as_bags(bags))
        check_probability(prob, "prob")
        if baseline is not None and not (isinstance(baseline, Real) and np.isfinite(baseline)):
            raise ValueError(f"baseline must be a finite number on the scale of the scores; got {baseline!r}.")
        with already_checked():
            found = self._explain(bags, data, Question(self._outcome.scored(label)[1], baseline, prob))
        table = name_rows(bags).assign(**found.columns)
        table.attrs["baseline"] = float(found.baseline)
        if self._outcome.is_classification and hasattr(self, "pos_label_"):
            table.attrs["label"] = self.pos_label_ if label is None else label
        return table

    @_if_offered_and_bayesian
    def predict_draws(self, bags: Any) -> np.ndarray:
        """(draws, bags): each posterior draw's probability of `pos_label_`, or its expected y without the noise.

        With more than two classes, a last axis follows `classes_`. The mean is `predict_proba` or `predict`, except
        that each draw gives a new level of `group_effects` an effect from the population.
        """
        need_posterior(self, "predict_draws")
        state, data = self._drawn_for(self._dataset(bags))
        return self._outcome.predict_draws(state.draws(data))

    def _drawn_for(self, data: Dataset) -> tuple[BayesianState, Dataset]:
        """The state and the bags, with anything that must be drawn anew for these bags."""
        return cast(BayesianState, self._state), data

    @_if_offered_and_bayesian
    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an equal-tailed interval; with more than two classes, (bags, classes, 2).

        For classes it is that of the probability, and for survival of the risk. For a measured label or a count it is
        that of a new one, noise included, from 8,000 simulated values. It includes the parameters' uncertainty, which
        a point estimate takes from Laplace's approximation.
        """
        return self._interval(self._dataset(bags), check_probability(prob, "prob"))

    def _interval(self, data: Dataset, prob: float) -> np.ndarray:
        return need_posterior(self, "predict_interval").interval(data, prob)

    @property
    def idata_(self) -> Any:
        """The posterior for ArviZ: an `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
        return need_posterior(self, "idata_", AttributeError).idata

    @_if_bayesian
    def diagnose(self) -> Diagnosis:
        """R-hat, effective sample sizes, divergences and Pareto k, with a verdict and what to try."""
        return need_posterior(self, "diagnose").diagnose(self._notes())

    def _notes(self) -> tuple[str, ...]:
        return ()

    @_if_bayesian
    def sample_posterior_predictive(self, bags: Any = None, random_state: Any = None) -> np.ndarray:
        """(draws, bags): one simulated label per posterior draw and bag.

        For the training bags, which are the default, they are also added to `idata_`.
        """
        posterior = need_posterior(self, "sample_posterior_predictive")
        data = posterior.training.data if bags is None else self._dataset(bags)
        labels, observed = self._outcome.simulate(*self._drawn_for(data), as_seed(random_state, self))
        posterior.record_predictive(data, observed)
        return labels

    @_if_bayesian
    def sample_prior_predictive(self, bags: Any = None, draws: int = 1000, random_state: Any = None) -> np.ndarray:
        """(draws, bags): labels simulated under the priors that a posterior for these bags would have.

        It needs no fit, and then gives 1 for the positive class and 0 for the other, or standardised values. For the
        training bags of a posterior, which are the default, the draws and the prior's parameters are also added to
        `idata_`.
        """
        posterior, outcome = self._posterior, getattr(self, "_outcome", None) or self._kind_of_label()
        count, seed = check_count(draws, "draws"), as_seed(random_state, self)
        if bags is not None:
            bags = as_bags(bags)
            given = Training.of(bags, self._encoding_of(bags, outcome), outcome, outcome.unlabelled(bags))
            if not (posterior and posterior.is_of(given.data)):
                return outcome.simulate(self._prior(given, count, seed), given.data, seed)[0]
        if not posterior:
            raise ValueError("Give the bags to simulate labels for; only a posterior keeps its training bags.")
        state = posterior.fitted.from_prior(posterior.training, count, seed)
        labels, observed = outcome.simulate(state, posterior.training.data, seed)
        posterior.record_predictive(posterior.training.data, observed, state.named_draws(self._encoding))
        return labels

    def _effects(self) -> Effects:
        if not hasattr(self, "feature_importances_"):
            raise ValueError(f"{type(self).__name__} does not weigh its features.")
        draws = {"importance": self.feature_importances_[None]}
        return Effects("Feature", list(self.encoded_feature_names_), "Importance, relative to the largest", draws)

    def _export(self) -> dict[str, Any]:
        posterior = self._posterior and self._posterior.export()
        return {"encoding": self._encoding, "posterior": posterior} | self._export_state()

    def _restore(self, saved: dict[str, Any]) -> None:
        self._encoding, self._outcome = saved["encoding"], self._kind_of_label().of_fitted(self)
        self._state = self._restore_state(saved)
        drawn = saved["posterior"]
        state = cast(BayesianState, self._state)
        self._posterior = drawn and Posterior.restored(state, self._encoding, self._outcome, drawn)

    def __sklearn_tags__(self) -> Any:
        tags = taking_bags(super().__sklearn_tags__())
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = not self._two_classes_only
        return tags
