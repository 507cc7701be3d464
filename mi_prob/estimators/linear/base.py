"""What the estimators with a coefficient per feature share, whatever their outcome: the ridge or prior, and the fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.progress import Report, part_of
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.fitted import FittedModel, restore_fit, solver_warning
from mi_prob.estimators.linear import rows, special_case, summary
from mi_prob.estimators.linear.chosen_values import in_plain_sites, with_values, without_effects
from mi_prob.estimators.linear.default_priors import default_priors
from mi_prob.estimators.linear.description import describe
from mi_prob.estimators.linear.problem import LinearProblem, side_by_side
from mi_prob.estimators.linear.sampling import for_sampling
from mi_prob.estimators.linear.settings import LinearSettings
from mi_prob.estimators.linear.tuning import tune
from mi_prob.estimators.numpyro_estimator import LabelModel, check_bag_sizes
from mi_prob.estimators.training import FoldResult, Training, as_seed, need_a_varying_feature
from mi_prob.estimators.uncertainty import Recipe, Uncertainty
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.inference.problem import Fit
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.groups import OF_FEATURES
from mi_prob.models.pooling import attention
from mi_prob.models.priors.default import DefaultPrior, SampledDefaultPrior
from mi_prob.models.priors.linear import SCORES
from mi_prob.models.priors.shrinkage import HierarchicalNormal, Shrinkage, guess_information
from mi_prob.models.scores.base import Scores
from mi_prob.models.scores.basis import Basis, resolve_scores
from mi_prob.outcomes import ClassOutcome, Outcome
from mi_prob.posterior import Effects

_SHARE_OF_TUNING = 0.95
# Classes tell little of a basis's amplitude, and intervals that took its estimate as known would be too narrow.
_WIDER_FOR_INTERVALS = 1.7


class LinearModel(LabelModel):
    """A subclass declares its outcome and its parameters, among them `pooling`, `ridge`, `prior` and `quadratic`."""

    scores: str | Scores = "linear"
    ridge_: float | None
    _state: FittedModel[LinearProblem]
    _ridge_grid = np.logspace(3, -2, 11)
    """Strongest first, so that a tie goes to the simpler model."""

    def _settings(self, outcome: Outcome) -> LinearSettings:
        return LinearSettings.of(self, outcome)

    def _fit(  # type: ignore[override]
        self, settings: LinearSettings, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[FoldResult]:
        if not settings.scores._has_basis:
            return self._fit_coefficients(settings, training, folds, report)
        [fold] = folds
        basis, embedded = self._basis(settings.scores, training, fold)
        fold, seed = basis.fold(fold), as_seed(self.random_state)
        special = None if settings.by_name else special_case.chosen(settings, embedded, fold, seed)
        [result] = self._fit_coefficients(special or settings, embedded, [fold], report)
        if special:
            result = result._replace(state=special_case.as_general(result.state, settings.pooling))
        return [result._replace(state=_in_basis(result.state, basis, training))]

    def _basis(self, scores: Scores, training: Training, fold: Fold) -> tuple[Basis, Training]:
        need_a_varying_feature(fold)
        if OF_FEATURES in fold.learned:
            raise ValueError("Under these scores a feature has no slope that could vary by a group; a covariate has.")
        basis = Basis.of(scores, training.data, fold, as_seed(self.random_state))
        return basis, replace(training, data=basis.embed(training.data))

    def _fit_coefficients(
        self, settings: LinearSettings, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[FoldResult]:
        problem = settings.problem(training.encoding, settings.is_sampled)
        check_bag_sizes(settings.pooling, training)
        problem, folds = _with_priors_by_name(problem, settings, training, folds)
        if isinstance(settings.priors.coef, Shrinkage) and settings.method._needs_a_mode:
            raise ValueError("A hierarchical or horseshoe prior has no useful mode; use inference='mcmc' or 'svi'.")
        solver = settings.solver._replace(seed=as_seed(self.random_state))

        problems = [_for_fold(problem, settings, settings.inferred, training, fold) for fold in folds]
        if settings.tuned:
            ridges = tune(settings, self._ridge_grid, solver, training, folds, part_of(report, _SHARE_OF_TUNING))
            problems = [own.with_ridges(chosen) for own, chosen in zip(problems, ridges, strict=True)]
            report = part_of(report, 1 - _SHARE_OF_TUNING)
        if settings.inferred and settings.is_sampled:
            problems = for_sampling(problems, solver, training, folds)

        joint = side_by_side(problems) if settings.method._folds_per_pass > 1 else problems[0]
        if settings.is_unpenalised and settings.priors.covariate is None:
            joint = joint.with_priors(covariate=joint.priors.coef)
        target = LabelTarget(joint, solver, training.data, training.y, training.working_sets)
        fits = settings.method._infer(target, folds, report)

        warnings = self._warnings_without_ridge(target, fits) if settings.is_unpenalised else [None] * len(fits)
        results = []
        for own, fit, warning in zip(problems, fits, warnings, strict=True):
            uncertainty = Uncertainty.of(_recipe(settings, own, training, solver, fit))
            results.append(_result(FittedModel(own, solver, fit, uncertainty), warning))
        return results

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> LinearProblem:
        return self._settings(outcome).problem(encoding, sampled)

    def _can_batch_folds(self, bags: Bags) -> bool:
        """Each fold has a basis of its own."""
        return not resolve_scores(self.scores)._has_basis and super()._can_batch_folds(bags)

    def _spreads_passes(self, bags: Bags) -> bool:
        return bags.on_disk and resolve_inference(self.inference) is MAP

    def _scores_stand_alone(self) -> bool:
        return not self._state.problem.pooling.ridges

    def _labels_chose_settings(self) -> bool:
        """A file from an earlier release may hold a posterior under a tuned ridge."""
        as_fitted = clone(self).set_params(**self._fitted_with)
        return not set(as_fitted._settings(self._outcome).inferred) <= set(self._state.problem.priors.defaults)

    def _export_state(self) -> dict[str, Any]:
        prior = self._state.problem.priors.coef
        further: dict[str, Any] = {"information": prior._information()} if isinstance(prior, HierarchicalNormal) else {}
        defaults = {name: vars(prior) for name, prior in self._state.problem.priors.defaults.items()}
        further |= {"basis": basis.export()} if (basis := self._state.problem.basis) else {}
        return super()._export_state() | further | {"default_priors": defaults}

    def _restore_state(self, saved: dict[str, Any]) -> FittedModel[LinearProblem]:
        fit, settings = restore_fit(saved), self._settings(self._outcome)
        problem = settings.problem(self._encoding, sampled=fit.sampling is not None)
        kind = SampledDefaultPrior if fit.sampling else DefaultPrior
        problem = problem.with_named_priors(
            {name: kind(**own) for name, own in saved.get("default_priors", {}).items()}
        )
        if settings.by_name:
            given = (self._encoding, fit.params, fit.fold, "basis" in saved)
            problem = rows.with_priors_by_name(problem, settings.by_name, *given)
        ridges = {name: getattr(self, _ridge_attribute(name)) for name in problem.priors.ridges}
        problem = problem.with_ridges(ridges)
        if isinstance(prior := problem.priors.coef, HierarchicalNormal):
            # The draws mean something only with the guess that they were made under. A file may not state it.
            guess = guess_information(fit.fold.weights.sum(), problem.n_coefficients(fit.fold), may_be_none=False)
            problem = problem.with_priors(coef=prior._with_information(np.asarray(saved.get("information", guess))))
        if "basis" in saved:
            problem = replace(problem, basis=Basis.restored(settings.scores, saved["basis"]))
        solver = settings.solver._replace(seed=saved["seed"])
        return FittedModel(problem, solver, fit, Uncertainty.restored(saved.get("uncertainty")))

    def _warnings_without_ridge(self, target: LabelTarget[LinearProblem], fits: list[Fit]) -> list[str | None]:
        def is_undetermined(fold: Fold) -> bool:
            count = target.problem.n_coefficients(fold) + np.count_nonzero(fold.covariates.inverse_scale) + 1
            return bool(count >= np.count_nonzero(fold.weights))

        advice = "There are no more bags than coefficients, so the fit has no one answer. Use ridge='auto'."
        return [advice if is_undetermined(fit.fold) else None for fit in fits]

    def _prior(self, training: Training, count: int, seed: int) -> FittedModel:
        if not (scores := self._settings(training.outcome).scores)._has_basis:
            return super()._prior(training, count, seed)
        basis, embedded = self._basis(scores, training, training.without_labels())
        return _in_basis(super()._prior(embedded, count, seed), basis, training)

    def _prior_problem(self, training: Training, fold: Fold) -> tuple[LinearProblem, Fold]:
        settings = self._settings(training.outcome)
        problem = settings.problem(training.encoding, sampled=True)
        problem, [fold] = _with_priors_by_name(problem, settings, training, [fold])
        priors = default_priors(settings.tuned + settings.inferred, settings, training, fold)
        return problem.with_named_priors(priors).sampled_around({}), fold

    def _publish(self) -> None:
        super()._publish()
        if self._state.problem.basis:
            return
        params, shaped = self.params_, self._outcome.as_attribute
        self.intercept_, self.coef_ = shaped(params["intercept"]), shaped(params["coef"])
        self.quadratic_coef_ = shaped(params.get("quadratic_coef", np.zeros_like(params["coef"])))
        self.feature_importances_ = summary.importances(self._state)
        for site in self._state.problem.sites_of_rule:
            setattr(self, f"{site}_", shaped(params[site]))

    @available_if(lambda self: self.pooling == "attention" or getattr(self.pooling, "records_attention", False))
    def predict_attention(self, bags: Any) -> list[np.ndarray]:
        """How much each instance counts: per bag, weights that add up to 1. Several classes have a column each."""
        data = self._dataset(bags)
        return data.split(self._state.mean_of_site(data, attention.WEIGHTS, np.asarray))

    def _bag_scores(self, bags: Any) -> np.ndarray:
        """The pooled scores, in the form of `predict_instances`."""
        scores, fold = self._state.bag_scores(self._dataset(bags)), self._state.fit.fold
        return self._outcome.instance_scores(scores + self._outcome.level(fold), fold).mean(axis=0)

    def _effects(self) -> Effects:
        if self._state.problem.basis:
            raise ValueError(f"With scores={self.scores!r}, the features have no coefficients of their own.")
        return summary.effects(self._state, self._encoding)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`.

        Each has a standard error `sd` and an equal-tailed interval, `lower` to `upper`. With a posterior, the estimate
        is the mean. With more than two unordered classes, the index is (class, parameter). A nominal covariate's levels
        are contrasts with its first, whose kind is "reference". Two classes, grades, counts and survival add the
        exponentials per unit and per standard deviation, such as `odds_ratio` and `odds_ratio_per_sd`.
        """
        check_is_fitted(self)
        return summary.summary(self._state, self._encoding, prob)

    def simulate(self, bags: Any, params: Mapping[Any, float] | None = None, random_state: Any = None) -> Any:
        """Draw a label for each bag, in the form that `fit` takes. Survival times are not censored.

        `params` sets rows of `summary()`, in the data's units. The others are as fitted, or for a posterior from one of
        its draws. Before a fit, they are 0 and a noise is 1, and classes are 0 and 1. An intercept that is not named
        follows the coefficients, so that the mean instance keeps its score. A named spread draws its effects anew.
        """
        bags = as_bags(bags)
        rng = np.random.default_rng(None if random_state is None else as_seed(random_state))
        if hasattr(self, "_state"):
            data, encoding = self._dataset(bags), self._encoding
            plain = in_plain_sites(self._state.only_draws([rng.integers(self._state.fit.n_draws)]))
        else:
            outcome = self._kind_of_label().before_any_labels()
            training = Training.of(bags, self._encoding_of(bags, outcome), outcome, outcome.unlabelled(bags))
            data, encoding = training.data, training.encoding
            plain = without_effects(clone(self).set_params(ridge=1, prior=None, priors=None)._prior(training, 101, 0))
        plain = with_values(plain, params or {}, encoding, rng)
        plain = replace(plain, solver=plain.solver._replace(seed=int(rng.integers(2**31))))
        outcome = plain.problem.outcome
        drawn_labels = outcome.simulate(*plain.with_new_levels(data), int(rng.integers(2**31)))[1][0]
        return outcome.as_given(outcome.as_observed(drawn_labels, outcome.unlabelled(bags), rng))

    def __str__(self) -> str:
        """A fitted model's equations and priors."""
        return describe(type(self).__name__, self._state, self._encoding) if hasattr(self, "_state") else repr(self)

    def _repr_mimebundle_(self, **settings: Any) -> dict[str, str]:
        if not hasattr(self, "_state"):
            return super()._repr_mimebundle_(**settings)
        return {"text/plain": str(self), "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if not hasattr(self, "_state"):
            return super()._repr_html_
        return lambda: f"<pre>{escape(str(self))}</pre>"


def _with_priors_by_name(
    problem: LinearProblem, settings: LinearSettings, training: Training, folds: Sequence[Fold]
) -> tuple[LinearProblem, Sequence[Fold]]:
    if settings.by_name is None or (isinstance(settings.by_name, Mapping) and not settings.by_name):
        return problem, folds
    given = (training.encoding, rows.some_draw(problem, training, folds[0]), folds[0], settings.scores._has_basis)
    problem = rows.with_priors_by_name(problem, settings.by_name, *given)
    return problem, [rows.with_units(problem, fold) for fold in folds]


def _for_fold(
    problem: LinearProblem, settings: LinearSettings, inferred: Sequence[str], training: Training, fold: Fold
) -> LinearProblem:
    return problem.for_fold(fold).with_named_priors(default_priors(inferred, settings, training, fold))


def _in_basis(fitted: FittedModel, basis: Basis, training: Training) -> FittedModel:
    """From a model of embedded bags to one that embeds them itself, and keeps no embedded copy of `training`."""
    uncertainty = None
    if recipe := fitted.uncertainty and fitted.uncertainty.recipe:
        problem = replace(cast(LinearProblem, recipe.problem), basis=basis)
        if SCORES in problem.priors.defaults and isinstance(problem.outcome, ClassOutcome):
            problem = problem.with_wider_prior(recipe.fit.params, _WIDER_FOR_INTERVALS)
        uncertainty = Uncertainty.of(recipe._replace(training=training, problem=problem))
    return replace(fitted, problem=replace(fitted.problem, basis=basis), uncertainty=uncertainty)


def _recipe(settings: LinearSettings, problem: LinearProblem, training: Training, solver: Solver, fit: Fit) -> Recipe:
    if settings.pooling.adds_up and settings.priors.intercept is None:
        # In bags of one size, the labels cannot tell the instances' intercept from the bag's offset.
        problem = problem.with_priors(intercept=None)
    if settings.tuned:
        # A ridge that predicts best may be far too strong to say which coefficients are 0.
        with_default_priors = partial(_for_fold, problem, settings, settings.tuned)
        return Recipe(training, solver, fit, problem, instead=with_default_priors)
    if not settings.is_unpenalised:
        return Recipe(training, solver, fit, problem, settings.needs_effective_weights)
    flat = problem if settings.priors.covariate is not None else problem.with_priors(covariate=problem.priors.coef)
    count = problem.n_coefficients(fit.fold) + np.count_nonzero(fit.fold.covariates.inverse_scale) + 1
    share = max(1 - count / fit.fold.weights.sum(), 1e-3) if settings.outcome.has_noise_scale else 1
    return Recipe(training, solver, fit, flat, share_of_weights=share)


def _result(state: FittedModel[LinearProblem], warning: str | None) -> FoldResult:
    problem = state.problem
    chosen = {"ridge_": None} | {_ridge_attribute(name): float(own) for name, own in problem.priors.ridges.items()}
    chosen |= {
        _ridge_attribute(name): problem.equivalent_ridge(name, state.fit.params) for name in problem.priors.defaults
    }
    if isinstance(problem.priors.coef, HierarchicalNormal) and "global_scale" in state.fit.params:
        chosen["ridge_"] = float(np.median(problem.ridge_of(state.fit.params)))
    warning = warning or solver_warning(state.fit.status)
    return FoldResult(state, warning, chosen, caution=None if warning else problem.caution(state.fit))


def _ridge_attribute(name: str) -> str:
    return "ridge_" if name == SCORES else f"{name}_ridge_"
