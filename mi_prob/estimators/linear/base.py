"""What the estimators with a coefficient per feature share, whatever their outcome: the ridge or prior, and the fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_not_negative
from mi_prob._support.progress import Report, part_of
from mi_prob.bags import Bags
from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.fitted import FittedModel, solver_warning
from mi_prob.estimators.linear import summary
from mi_prob.estimators.linear.gate_tuning import best_gated_ridges
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.regression_problem import RegressionProblem
from mi_prob.estimators.linear.tuning import best_ridges
from mi_prob.estimators.numpyro_estimator import LabelModel, check_bag_sizes
from mi_prob.estimators.training import FoldResult, Training, as_seed, solver_of
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.methods import MAP
from mi_prob.inference.problem import Fit
from mi_prob.inference.solver.lanes import Curvature, Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.linear import COVARIATE_RIDGE
from mi_prob.models.pooling import attention
from mi_prob.models.pooling.attention import Attention, usual_gate_ridge
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.pooling.rules import resolve_pooling
from mi_prob.models.priors.distributions import Ridge, check_distribution
from mi_prob.models.priors.shrinkage import HierarchicalNormal, Horseshoe, Shrinkage, guess_information
from mi_prob.outcomes import Measured, Outcome
from mi_prob.posterior import Effects

_SHRINKAGE = {"hierarchical": HierarchicalNormal(), "horseshoe": Horseshoe()}
_TARGET_ACCEPT = {HierarchicalNormal: 0.95, Horseshoe: 0.99}


class LinearModel(LabelModel):
    """A subclass declares its outcome and its parameters, among them `pooling`, `ridge`, `prior` and `quadratic`."""

    ridge_: float | None
    _default_ridge: float | str = 2.0
    _ridge_grid = np.logspace(3, -2, 11)
    """Strongest first, so that a tie goes to the simpler model."""

    def _fit(self, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        method, seed = self._method(), as_seed(self.random_state)
        problem = self._problem(training.outcome, training.encoding, sampled=method is not MAP)
        check_bag_sizes(problem.pooling, training)
        if isinstance(problem.hyper["prior"], Shrinkage) and method._needs_a_mode:
            raise ValueError("A hierarchical or horseshoe prior has no useful mode; use inference='mcmc' or 'svi'.")
        target = LabelTarget(problem, self._solver(problem, seed), training.data, training.y)

        ridge = problem.hyper["prior"].strength if self.prior is None else None
        gate_ridge = None if self._tunes_gate() else self._rule()._gate_ridge
        chosen = np.tile(np.array([ridge, gate_ridge], float), (len(folds), 1))
        if any(tuned := (self._tunes_ridge(), self._tunes_gate())):
            share = 0.95 if method is MAP else 0.2
            chosen = np.where(tuned, self._best_ridges(tuned, target, training, folds, part_of(report, share)), chosen)
            report = part_of(report, 1 - share)
        ridges, gates = chosen.T
        is_mle = not ridges.any()
        problems = [self._with_priors(problem, *each) for each in zip(ridges, gates, folds, strict=True)]
        is_batch = method._folds_per_pass > 1
        penalised = problems[0].with_gate_ridges(gates) if is_batch else problems[0]
        if is_batch and self.prior is None:
            penalised = penalised.with_ridges(ridges, is_mle and getattr(self, "covariate_prior", None) is None)
        elif is_batch and isinstance(prior := problem.hyper["prior"], HierarchicalNormal):
            information = PerProblem.each(np.array([own.hyper["prior"].information for own in problems]))
            penalised = penalised.with_hyper(prior=prior._with_information(information))

        target = replace(target, problem=penalised)
        fits = method._infer(target, folds, report)

        warnings = self._warnings_without_ridge(target, fits) if is_mle else [None] * len(fits)
        states = [FittedModel(own, target.solver, fit) for own, fit in zip(problems, fits, strict=True)]
        return list(map(self._result, states, ridges, gates, warnings))

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> LinearProblem:
        pooling, prior = self._rule(), self._coef_prior()
        if self.quadratic not in (True, False):
            raise ValueError(f"quadratic must be True or False; got {self.quadratic!r}.")
        if sampled and isinstance(prior, Ridge) and not prior.strength:
            raise ValueError("ridge=0 is a flat prior, under which a posterior may not exist. Use a ridge above 0.")
        stand_in = usual_gate_ridge(len(encoding.features.encoded_names))
        pooling = pooling._with_gate_ridge(stand_in if self._tunes_gate() else pooling._gate_ridge)
        others = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        kind = RegressionProblem if isinstance(outcome, Measured) else LinearProblem
        outcome = outcome if sampled else outcome.for_point_estimate()
        return kind.of(outcome, pooling, quadratic=bool(self.quadratic), prior=prior, **others)

    def _spreads_passes(self, bags: Bags) -> bool:
        return bags.on_disk and self._method() is MAP

    def _rule(self) -> Pooling:
        return resolve_pooling(self.pooling, self._kind_of_label())

    def _solver(self, problem: Any, seed: int) -> Solver:
        return solver_of(self, seed)._replace(
            spreads=(0, 1),
            # A bounded step costs the cube of the memory.
            curvature=Curvature(memory=10 if problem.pooling.bounded_sites else 30, flat_rest=True),
            has_kinks=problem.pooling._has_kinks,
            target_accept=_TARGET_ACCEPT.get(type(self._coef_prior()), 0.8),
        )

    def _coef_prior(self) -> Distribution | Shrinkage:
        """With ridge="auto", a stand-in."""
        if self.prior is None:
            return Ridge(1.0 if self._is_auto() else check_not_negative(self._ridge(), "ridge, unless 'auto',"))
        if self.ridge is not None:
            raise ValueError("Give ridge or prior, not both: a ridge is a normal prior.")
        prior = _SHRINKAGE.get(self.prior, self.prior) if isinstance(self.prior, str) else self.prior
        if not isinstance(prior, Shrinkage):
            return check_distribution(prior, "prior, unless 'hierarchical' or 'horseshoe',")
        prior.check()
        return prior

    def _ridge(self) -> Any:
        if self.ridge is not None:
            return self.ridge
        return self._default_ridge if self._rule()._gate_ridge is None else "auto"

    def _is_auto(self) -> bool:
        return isinstance(self._ridge(), str) and self._ridge() == "auto"

    def _scores_stand_alone(self) -> bool:
        return self._rule()._gate_ridge is None

    def _tunes_ridge(self) -> bool:
        return self.prior is None and self._is_auto() and self._rule()._reads_features

    def _tunes_gate(self) -> bool:
        return self._rule()._gate_ridge == "auto"

    def _labels_chose_settings(self) -> bool:
        as_fitted = clone(self).set_params(**self._fitted_with)
        return as_fitted._tunes_ridge() or as_fitted._tunes_gate()

    def _with_priors(self, problem: LinearProblem, ridge: Any, gate_ridge: Any, fold: Fold) -> LinearProblem:
        """The problem of one fold, with its ridges, or with a hierarchical prior in the form that suits its data."""
        prior = Ridge(ridge) if self.prior is None else problem.hyper["prior"]
        if isinstance(prior, HierarchicalNormal):
            prior = prior._with_information(guess_information(*self._counts(fold)))
        return problem.with_hyper(prior=prior, pooling=problem.pooling._with_gate_ridge(gate_ridge))

    def _counts(self, fold: Fold) -> tuple[float, int]:
        """Of bags and coefficients."""
        return fold.weights.sum(), int(np.count_nonzero(fold.features.inverse_scale)) * (2 if self.quadratic else 1)

    def _export_state(self) -> dict[str, Any]:
        prior = self._state.problem.hyper["prior"]
        further = {"information": prior._information()} if isinstance(prior, HierarchicalNormal) else {}
        return super()._export_state() | further

    def _restored_problem(self, saved: dict[str, Any], fold: Fold, sampled: bool) -> LinearProblem:
        problem = self._problem(self._outcome, self._encoding, sampled)
        problem = self._with_priors(problem, self.ridge_, getattr(self, "gate_ridge_", None), fold)
        if not isinstance(prior := problem.hyper["prior"], HierarchicalNormal):
            return problem
        # The draws mean something only with the guess that they were made under. A file may not state it.
        information = saved.get("information", guess_information(*self._counts(fold), may_be_none=False))
        return problem.with_hyper(prior=prior._with_information(np.asarray(information)))

    def _result(self, state: FittedModel, ridge: float, gate_ridge: float, warning: str | None) -> FoldResult:
        if "global_scale" in state.fit.params and isinstance(self._coef_prior(), HierarchicalNormal):
            ridge = np.median(state.problem.ridge_of(state.fit.params))
        chosen = {"ridge_": None if np.isnan(ridge) else float(ridge)}
        chosen |= {} if np.isnan(gate_ridge) else {"gate_ridge_": float(gate_ridge)}
        warning = warning or solver_warning(state.fit.status)
        return FoldResult(state, warning, chosen, caution=None if warning else state.problem.caution(state.fit))

    def _warnings_without_ridge(self, target: LabelTarget, fits: list[Fit]) -> list[str | None]:
        def is_undetermined(fold: Fold) -> Any:
            count = np.count_nonzero(fold.features.inverse_scale) * (1 + self.quadratic) * self._rule()._reads_features
            return count + np.count_nonzero(fold.covariates.inverse_scale) + 1 >= np.count_nonzero(fold.weights)

        advice = "There are no more bags than coefficients, so the fit has no one answer. Use ridge='auto'."
        return [advice if is_undetermined(fit.fold) else None for fit in fits]

    def _best_ridges(
        self, tuned: Any, target: LabelTarget, training: Training, folds: Sequence[Fold], report: Report
    ) -> Any:
        problem = self._problem(training.outcome, training.encoding, sampled=False)
        if isinstance(problem.hyper["prior"], Shrinkage):
            problem = problem.with_hyper(prior=Ridge(2.0))
        if problem.pooling._gate_ridge is not None:
            return best_gated_ridges(problem, target, tuned, training, folds, report)
        return best_ridges(problem, target, self._ridge_grid, training, folds, report)[:, None]

    def _prior(self, training: Training, count: int, seed: int) -> FittedModel:
        if self._tunes_ridge():
            raise ValueError("With ridge='auto' the labels choose the prior. Give a number, or prior='hierarchical'.")
        return super()._prior(training, count, seed)

    def _publish(self) -> None:
        super()._publish()
        params, shaped = self.params_, self._outcome.as_attribute
        self.intercept_, self.coef_ = shaped(params["intercept"]), shaped(params["coef"])
        self.quadratic_coef_ = shaped(params.get("quadratic_coef", np.zeros_like(params["coef"])))
        self.feature_importances_ = summary.importances(self._state)
        if "gate_coef" in params:
            self.gate_coef_ = shaped(params["gate_coef"])

    @available_if(lambda self: self.pooling == "attention" or isinstance(self.pooling, Attention))
    def predict_attention(self, bags: Any) -> list[np.ndarray]:
        """How much each instance counts: per bag, weights that add up to 1. Several classes have a column each."""
        data = self._dataset(bags)
        return data.split(self._state.mean_of_site(data, attention.WEIGHTS, np.asarray))

    def _bag_scores(self, bags: Any) -> np.ndarray:
        """The pooled scores, in the form of `predict_instances`."""
        scores, fold = self._state.bag_scores(self._dataset(bags)), self._state.fit.fold
        return self._outcome.instance_scores(scores + self._outcome.level(fold), fold).mean(axis=0)

    def _effects(self) -> Effects:
        return summary.effects(self._state, self._encoding)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`.

        With a posterior, the estimate is the mean, and has an `sd` and an equal-tailed interval, `lower` to `upper`.
        With more than two unordered classes, the index is (class, parameter). A nominal covariate's levels are
        contrasts with its first, whose kind is "reference". Grades, counts and survival add the exponentials, such as
        `hazard_ratio`.
        """
        check_is_fitted(self)
        return summary.summary(self._state, self._encoding, prob)
