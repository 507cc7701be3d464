"""What the estimators with a coefficient per feature share, whatever their outcome: the ridge or prior, and the fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_not_negative
from mi_prob._support.progress import Report, part_of
from mi_prob.batch import Encoding, Fold
from mi_prob.estimators import linear_report
from mi_prob.estimators.fitted import Fitted, solver_warning
from mi_prob.estimators.labels import LabelModel, check_bag_sizes
from mi_prob.estimators.linear_problem import LinearProblem
from mi_prob.estimators.training import Result, Training, as_seed, solver_of
from mi_prob.estimators.tuning import inner_loss
from mi_prob.inference import readouts
from mi_prob.inference.engine import MAP, Curvature, Fit, LabelTarget, Params, Query, Solver, predict_folds
from mi_prob.models.distributions import Ridge, check_distribution
from mi_prob.models.linear import COVARIATE_RIDGE
from mi_prob.models.rules import resolve_pooling
from mi_prob.models.shrinkage import HierarchicalNormal, Horseshoe, Shrinkage
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Effects

_SHRINKAGE = {"hierarchical": HierarchicalNormal(), "horseshoe": Horseshoe()}
_TARGET_ACCEPT = {HierarchicalNormal: 0.95, Horseshoe: 0.99}


class LinearModel(LabelModel):
    """A subclass declares its outcome and its parameters, among them `pooling`, `ridge`, `prior` and `quadratic`."""

    ridge_: float | None
    _problem_type = LinearProblem
    _default_ridge: float | str = 2.0
    _ridge_grid = np.logspace(3, -2, 11)
    """Strongest first, so that a tie goes to the simpler model."""

    def _fit(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Result]:
        method, seed = self._method(), as_seed(self.random_state)
        problem = self._problem(training.outcome, training.encoding, sampled=method is not MAP)
        check_bag_sizes(problem.pooling, training)
        if isinstance(problem.hyper["prior"], Shrinkage) and method._needs_a_mode:
            raise ValueError("A hierarchical or horseshoe prior has no useful mode; use inference='nuts' or 'svi'.")
        target = LabelTarget(problem, self._solver(problem, seed), training.data, training.y)

        ridges = np.full(len(folds), problem.hyper["prior"].strength if self.prior is None else np.nan)
        if self._tunes_ridge():
            share = 0.95 if method is MAP else 0.2
            ridges = self._best_ridges(target, training, folds, part_of(report, share))
            report = part_of(report, 1 - share)
        is_mle = not ridges.any()
        problems = [self._with_prior(problem, ridge, fold) for ridge, fold in zip(ridges, folds, strict=True)]
        if method is MAP and self.prior is None:
            penalised = problem.with_ridges(ridges, is_mle and getattr(self, "covariate_prior", None) is None)
        else:
            penalised = problems[0]

        fits = method._infer(replace(target, problem=penalised), folds, report)

        warnings = self._warnings_without_ridge(target, fits) if is_mle else [None] * len(fits)
        states = [Fitted(own, target.solver, fit) for own, fit in zip(problems, fits, strict=True)]
        return list(map(self._result, states, ridges, warnings))

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> LinearProblem:
        pooling, prior = resolve_pooling(self.pooling, outcome), self._coef_prior()
        if self.quadratic not in (True, False):
            raise ValueError(f"quadratic must be True or False; got {self.quadratic!r}.")
        if sampled and isinstance(prior, Ridge) and not prior.strength:
            raise ValueError("ridge=0 is a flat prior, under which a posterior may not exist. Use a ridge above 0.")
        others = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        return self._problem_type.of(outcome, pooling, quadratic=bool(self.quadratic), prior=prior, **others)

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
            return Ridge(1.0 if self._tunes_ridge() else check_not_negative(self._ridge(), "ridge, unless 'auto',"))
        if self.ridge is not None:
            raise ValueError("Give ridge or prior, not both: a ridge is a normal prior.")
        prior = _SHRINKAGE.get(self.prior, self.prior) if isinstance(self.prior, str) else self.prior
        if not isinstance(prior, Shrinkage):
            return check_distribution(prior, "prior, unless 'hierarchical' or 'horseshoe',")
        prior.check()
        return prior

    def _ridge(self) -> Any:
        return self._default_ridge if self.ridge is None else self.ridge

    def _tunes_ridge(self) -> bool:
        return self.prior is None and isinstance(self._ridge(), str) and self._ridge() == "auto"

    def _with_prior(self, problem: LinearProblem, ridge: Any, fold: Fold) -> LinearProblem:
        """The problem of one fold, with its ridge, or with a hierarchical prior in the form that suits its data."""
        prior = Ridge(ridge) if self.prior is None else problem.hyper["prior"]
        if isinstance(prior, HierarchicalNormal):
            count = int(np.count_nonzero(fold.features.inverse_scale)) * (2 if self.quadratic else 1)
            prior = prior._for_data(fold.weights.sum(), count)
        return problem.with_hyper(prior=prior)

    def _restored_problem(self, saved: dict[str, Any], fold: Fold, sampled: bool) -> LinearProblem:
        return self._with_prior(self._problem(self._outcome, self._encoding, sampled), self.ridge_, fold)

    def _result(self, state: Fitted, ridge: float, warning: str | None) -> Result:
        if self.prior is not None and isinstance(self._coef_prior(), HierarchicalNormal):
            ridge = np.median(self._ridge_of(state.fit.params))
        chosen = {"ridge_": None if np.isnan(ridge) else float(ridge)}
        return Result(state, warning or solver_warning(state.fit.status), chosen)

    def _ridge_of(self, params: Params) -> np.ndarray:
        """What each draw's hierarchical prior amounts to."""
        return 0.5 / params["global_scale"] ** 2

    def _warnings_without_ridge(self, target: LabelTarget, fits: list[Fit]) -> list[str | None]:
        return [None] * len(fits)

    def _best_ridges(self, target: LabelTarget, training: Training, folds: Sequence[Fold], report: Report) -> Any:
        problem = self._problem(training.outcome, training.encoding, sampled=False)
        rough = self._for_tuning(replace(target, problem=problem))
        return self._ridge_grid[inner_loss(rough, self._ridge_grid, self._loss, training, folds, report).argmin(axis=1)]

    def _for_tuning(self, target: Any) -> LabelTarget:
        """Only the ranking of the ridges matters there, and that needs fewer digits."""
        return replace(target, solver=target.solver._replace(tol=max(target.solver.tol, 1e-5)))

    def _loss(self, target: LabelTarget, fits: Sequence[Fit]) -> np.ndarray:
        """(criteria, fits, bags)"""
        query = Query(readouts.log_density)
        return -predict_folds(target.problem.for_prediction(), fits, target.data, query, target.y).bags[None]

    def _prior(self, training: Training, count: int, seed: int) -> Fitted:
        if self._tunes_ridge():
            raise ValueError("With ridge='auto' the labels choose the prior. Give a number, or prior='hierarchical'.")
        return super()._prior(training, count, seed)

    def _publish(self) -> None:
        super()._publish()
        params, shaped = self.params_, self._outcome.as_attribute
        self.intercept_, self.coef_ = shaped(params["intercept"]), shaped(params["coef"])
        self.quadratic_coef_ = shaped(params.get("quadratic_coef", np.zeros_like(params["coef"])))
        self.feature_importances_ = linear_report.importances(self._state)

    def _effects(self) -> Effects:
        return linear_report.effects(self._state, self._encoding)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`.

        With a posterior, the estimate is the mean, and has an `sd` and an equal-tailed interval, `lower` to `upper`.
        With more than two classes, the index is (class, parameter).
        """
        check_is_fitted(self)
        return linear_report.summary(self._state, self._encoding, prob)
