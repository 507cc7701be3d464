"""Estimators whose NumPyro model gives the distribution of a bag's label."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.progress import Report
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.estimators import approximation_check
from mi_prob.estimators.base import BagEstimator, if_offered
from mi_prob.estimators.explain.fitted import by_pooling, explain_fit
from mi_prob.estimators.explain.request import Explanation, Question
from mi_prob.estimators.export import NumPyroModel, to_numpyro
from mi_prob.estimators.fitted import FittedModel, infer, predict_folds, restore_fit
from mi_prob.estimators.intervals import Spread, of_new_labels
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.state import BayesianState
from mi_prob.estimators.training import FoldResult, Training, as_seed, solver_of
from mi_prob.estimators.uncertainty import Uncertainty
from mi_prob.inference.problem import Problem
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import sample_prior
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.distributions import Ridge, check_distribution
from mi_prob.outcomes import Outcome, Survival
from mi_prob.posterior import interval


class LabelModel(BagEstimator):
    """A subclass states its `Problem`, and the inference method does the rest."""

    _state: FittedModel[Problem]
    _models_the_labels = True
    _reports_covariates = True
    _share_out = staticmethod(by_pooling)

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> Problem:
        """It follows from the parameters alone. A problem that is to be `sampled` needs proper priors."""
        raise NotImplementedError

    def _solver(self, problem: Problem, seed: int, sampled: bool) -> Solver:
        return solver_of(self, seed)

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        problem = self._problem(settings.outcome, training.encoding, settings.is_sampled)
        solver = self._solver(problem, as_seed(self.random_state), settings.is_sampled)
        return infer(settings.method, problem, solver, training, folds, report)

    def _priors(self, point_ridges: Mapping[str, float], sampled: bool) -> dict[str, Any]:
        """The user's priors. One that is not given is the model's own if `sampled`, and otherwise a ridge."""
        defaults = {name: None if sampled else Ridge(ridge) for name, ridge in point_ridges.items()}
        given = {name: getattr(self, name, None) for name in defaults}
        return defaults | {name: check_distribution(prior, name) for name, prior in given.items() if prior is not None}

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's score, as one array per bag. Covariates play no part.

        It is the probability of `pos_label_`; with more classes, a column for each; and in regression, a value of y.
        For counts it is a rate or a probability, for grades a latent score, and for survival a log hazard ratio.
        For the prototype models it is the prediction for a bag of that one instance. `explain` says what each
        instance adds to its own bag.
        """
        data = self._dataset(bags)
        return data.split(self._state.instance_scores(self._scored_as(data)))

    def predict_instance_intervals(self, bags: Any, prob: float = 0.9) -> list[np.ndarray]:
        """The equal-tailed intervals of `predict_instances`, with their two ends on a further axis."""
        data = self._dataset(bags)
        spread = Spread.needed(self._state, "predict_instance_intervals")
        return data.split(spread.of_instances(self._scored_as(data), prob))

    @if_offered
    def predict_survival(self, bags: Any, times: ArrayLike) -> np.ndarray:
        """(bags, times): the probability of no event up to each time; with a posterior, its mean.

        Beyond the times of the training bags, the hazard follows its last piece.
        """
        return np.transpose([draws.mean(axis=0) for draws in self._survival_draws(bags, times)])

    def _survival_draws(self, bags: Any, times: ArrayLike) -> Iterator[np.ndarray]:
        data = self._dataset(bags)
        return cast(Survival, self._outcome).curves(self._state, data, times)

    @if_offered
    def predict_survival_interval(self, bags: Any, times: ArrayLike, prob: float = 0.9) -> np.ndarray:
        """(bags, times, 2): the equal-tailed interval of `predict_survival` at each time."""
        data = self._dataset(bags)
        drawn, data = Spread.needed(self._state, "predict_survival_interval").drawn.with_new_levels(data)
        curves = cast(Survival, self._outcome).curves(drawn, data, times)
        return np.stack([interval(draws, prob) for draws in curves], axis=1)

    def _interval(self, data: Dataset, prob: float) -> np.ndarray:
        if self._outcome.intervals_hold_noise:
            return of_new_labels(self._state, data, prob)
        return Spread.needed(self._state, "predict_interval").of_expectations(data, prob)

    def _drawn_for(self, data: Dataset) -> tuple[BayesianState, Dataset]:
        return self._state.with_new_levels(data)

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        return explain_fit(self._state, data, question, self._share_out)

    def _scored_as(self, data: Dataset) -> Dataset:
        """The bags in which the instances get their scores."""
        return data

    def _publish(self) -> None:
        self.objective_, self.n_iter_ = float(self._state.fit.objective), self._state.fit.n_iter
        self.params_ = {name: draws.mean(axis=0) for name, draws in self._state.in_user_units().items()}
        if self._reports_covariates:
            coef = self.params_.get("covariate_coef", np.zeros((*self._outcome.shape, 0)))
            self.covariate_coef_ = self._outcome.as_attribute(coef)
            self.covariate_mean_ = self._state.fit.fold.covariates.mean

    def _predict_folds(self, states: Sequence[FittedModel], data: Dataset) -> np.ndarray:
        return predict_folds(states, data)

    def _prior(self, training: Training, count: int, seed: int) -> FittedModel:
        fold = training.without_labels()
        if hasattr(self, "_state"):
            # The labels keep the units that they had in the fit.
            known = self._state.fit.fold
            of_labels = training.outcome.without_labels(fold._replace(learned={})).learned
            learned = {name: (known if name in of_labels else fold).learned[name] for name in fold.learned}
            fold = fold._replace(target=known.target, learned=learned)
        problem, fold = self._prior_problem(training, fold)
        return FittedModel(problem, Solver(), sample_prior(problem, training.data, training.y, fold, count, seed))

    def _prior_problem(self, training: Training, fold: Fold) -> tuple[Problem, Fold]:
        return self._problem(training.outcome, training.encoding, sampled=True), fold

    def to_numpyro(self, bags: Any = None, y: Any = None) -> NumPyroModel:
        """The fitted model as NumPyro's tools take it: its function `model`, its `args` and `kwargs`, and its `draws`.

        The draws are of the model's own sites, which refer to standardised features, and a point estimate is one draw.
        The site "y" is in the labels' units, with 1 for the positive class. `Predictive` draws it anew, and `NUTS`
        observes the labels in `kwargs["y"]`. The bags are by default a posterior's training bags, with their weights.
        """
        check_is_fitted(self)
        if bags is not None:
            data = self._dataset(bags := as_bags(bags))
            return to_numpyro(
                self._state, data, None if y is None else self._outcome.coded(y, bags), np.ones(len(bags))
            )
        if self._posterior is None or y is not None:
            raise ValueError("Pass the bags and any labels, as in to_numpyro(bags, y). Only a posterior keeps its own.")
        training, used = self._posterior.training, self._posterior.used
        return to_numpyro(self._state, training.data.subset(used), training.y[used], self._state.weights[used])

    def _export_state(self) -> dict[str, Any]:
        return self._state.export()

    def _restore_state(self, saved: dict[str, Any]) -> FittedModel:
        fit = restore_fit(saved)
        sampled = fit.sampling is not None
        uncertainty = Uncertainty.restored(saved.get("uncertainty"))
        problem = self._restored_problem(saved, sampled)
        return FittedModel(problem, self._solver(problem, saved["seed"], sampled), fit, uncertainty)

    def _restored_problem(self, saved: dict[str, Any], sampled: bool) -> Problem:
        return self._problem(self._outcome, self._encoding, sampled)

    def _readings(self, state: Any, training: Training) -> dict[str, Any]:
        return super()._readings(state, training) | approximation_check.instance_scores(
            state, training, self._scored_as
        )

    def _labels_chose_settings(self) -> bool:
        """Whether the fit learned anything from the labels that its posterior takes as known."""
        return False


def check_bag_sizes(pooling: Pooling, training: Training) -> None:
    """A positive bag must have room for the instances that the rule counts."""
    if not (r := pooling._positives_needed):
        return
    is_positive = training.y.reshape(len(training.y), -1)[:, 0] > 0
    if (too_small := is_positive & (training.data.sizes < r)).any():
        raise ValueError(
            f"Under {pooling}, a bag with fewer instances than r cannot be positive, but these are: "
            f"{preview(training.bags.ids[too_small])}. Lower r, or check pos_label."
        )
