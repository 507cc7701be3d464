"""What the models with a coefficient per feature share: the ridge or prior, its tuning, and the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_not_negative
from mi_prob._support.progress import Report, part_of
from mi_prob.batch.dataset import Fold
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.labels import Fitted, LabelModel, flat_names, solver_trouble
from mi_prob.estimators.training import Training
from mi_prob.estimators.tuning import inner_loss
from mi_prob.inference.calls import Varying
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.settings import NUTS, SVI, Method, resolve_inference
from mi_prob.inference.sites import Params, Space
from mi_prob.models.distributions import Ridge, check_distribution
from mi_prob.models.labels import COVARIATE_RIDGE
from mi_prob.models.shrinkage import HierarchicalNormal, Horseshoe, Shrinkage
from mi_prob.posterior.named import Effects, spread_columns

_SHRINKAGE = {"hierarchical": HierarchicalNormal(), "horseshoe": Horseshoe()}
_TARGET_ACCEPT = {HierarchicalNormal: 0.95, Horseshoe: 0.99}
_PER_FEATURE = ("coef", "quadratic_coef", "coef_local", "quadratic_coef_local")
_KINDS = {
    "intercept": "intercept",
    "offset": "intercept",
    "coef": "feature",
    "quadratic_coef": "square",
    "covariate_coef": "covariate",
    "global_scale": "prior",
    "slab_variance": "prior",
    "noise_scale": "noise",
    "df": "noise",
}


@dataclass(frozen=True)
class LinearProblem(Problem):
    def with_ridges(self, ridges: np.ndarray, on_covariates: bool = False) -> LinearProblem:
        """One ridge per fold."""
        names = ["prior", "covariate_prior"] if on_covariates else ["prior"]
        return replace(self, hyper=self.hyper | dict.fromkeys(names, Ridge(Varying.each(ridges))))

    def for_tuning(self) -> LinearProblem:
        """Only the ranking of the ridges matters there, and that needs fewer digits."""
        return replace(self, tol=max(self.tol, 1e-5))

    def noise(self, start: int, space: Space) -> np.ndarray:
        return super().noise(start, space) if start else np.zeros(space.size)

    def on_standardised_features(self, params: Params) -> Params:
        """The parameters to report, before any change of units."""
        return {name: draws for name, draws in params.items() if not name.endswith("coef_raw")}

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params, (mean, inverse_scale) = self.on_standardised_features(params), fold.features
        linear = params["coef"] * inverse_scale
        squared = params.get("quadratic_coef", 0 * linear) * inverse_scale**2
        converted = {
            "intercept": params["intercept"] - linear @ mean + squared @ mean**2,
            "coef": linear - 2 * squared * mean,
            "quadratic_coef": squared,
        }
        return covariates_in_user_units({name: converted.get(name, draws) for name, draws in params.items()}, fold)


def covariates_in_user_units(params: Params, fold: Fold) -> Params:
    if "covariate_coef" not in params:
        return params
    return params | {"covariate_coef": params["covariate_coef"] * fold.covariates.inverse_scale}


class LinearModel(LabelModel):
    ridge: Any
    prior: Any
    quadratic: bool
    covariate_prior: Any
    ridge_: float | None
    _default_ridge: float | str
    _ridge_grid: np.ndarray
    """Strongest first, so that a tie goes to the simpler model."""

    def _problem(self, training: Training, sampled: bool) -> LinearProblem:
        raise NotImplementedError

    def _linear_hyper(self, sampled: bool) -> dict[str, Any]:
        prior = self._coef_prior()
        if self.quadratic not in (True, False):
            raise ValueError(f"quadratic must be True or False; got {self.quadratic!r}.")
        if sampled and isinstance(prior, Ridge) and not prior.strength:
            raise ValueError("ridge=0 is a flat prior, under which a posterior may not exist. Use a ridge above 0.")
        others = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        return {"quadratic": bool(self.quadratic), **others, "prior": prior}

    def _solver_settings(self) -> dict[str, Any]:
        return super()._solver_settings() | {"target_accept": _TARGET_ACCEPT.get(type(self._coef_prior()), 0.8)}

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

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        method = resolve_inference(self.inference)
        problem = self._problem(training, method is not None)
        prior = problem.hyper["prior"]
        if isinstance(prior, Shrinkage) and not isinstance(method, NUTS | SVI):
            raise ValueError("A hierarchical or horseshoe prior has no useful mode; use inference='nuts' or 'svi'.")
        ridges = np.full(len(folds), prior.strength if self.prior is None else np.nan)
        if self._tunes_ridge():
            share = 0.95 if method is None else 0.2
            ridges, report = self._best_ridges(training, folds, part_of(report, share)), part_of(report, 1 - share)
        if method is not None:
            return [self._sample(problem, method, training, folds[0], ridges[0], report)]
        is_mle = not ridges.any()
        penalised = (
            problem.with_ridges(ridges, is_mle and self.covariate_prior is None) if self.prior is None else problem
        )
        fits = self._fit_problem(penalised, None, training, folds, report)
        troubles = self._troubles_without_ridge(problem, training, fits) if is_mle else [None] * len(fits)
        return [
            Outcome(Fitted(problem, fit, _chosen(ridge)), trouble or solver_trouble(fit.status))
            for fit, ridge, trouble in zip(fits, ridges, troubles, strict=True)
        ]

    def _troubles_without_ridge(self, problem: LinearProblem, training: Training, fits: list[Fit]) -> list[str | None]:
        raise NotImplementedError

    def _sample(
        self, problem: Problem, method: Method, training: Training, fold: Fold, ridge: float, report: Report
    ) -> Outcome:
        prior = Ridge(ridge) if self.prior is None else problem.hyper["prior"]
        if isinstance(prior, HierarchicalNormal):
            count = int(np.count_nonzero(fold.features.inverse_scale)) * (2 if self.quadratic else 1)
            prior = prior._for_data(fold.weights.sum(), count)
        problem = replace(problem, hyper=problem.hyper | {"prior": prior})
        [fit] = self._fit_problem(problem, method, training, [fold], report)
        if isinstance(prior, HierarchicalNormal):
            ridge = float(np.median(self._ridge_of(fit.params)))
        return Outcome(Fitted(problem, fit, _chosen(ridge)), solver_trouble(fit.status))

    def _ridge_of(self, params: Params) -> np.ndarray:
        """What each draw's hierarchical prior amounts to."""
        return 0.5 / params["global_scale"] ** 2

    def _best_ridges(self, training: Training, folds: Sequence[Fold], report: Report) -> np.ndarray:
        rough = self._problem(training, sampled=False).for_tuning()
        losses = inner_loss(rough.with_ridges, self._ridge_grid, self._loss, training, folds, rough.seed, report)
        return self._ridge_grid[losses.argmin(axis=1)]

    def _loss(self, fits: Sequence[Fit], predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(criteria, fits, bags), from the model's usual prediction."""
        raise NotImplementedError

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> Fitted:
        if self._tunes_ridge() and training is not getattr(self, "_training", None):
            raise ValueError("With ridge='auto' the labels choose the prior. Give a number, or prior='hierarchical'.")
        return super()._prior_state(training, fold, count, seed)

    def _dims(self, training: Training, params: Params) -> dict[str, list[str]]:
        leading = ["class"] if len(training.classes) > 2 else []
        dims = {name: [*leading, "feature"] for name in _PER_FEATURE}
        return dims | {"intercept": leading, "covariate_coef": [*leading, "covariate"]}

    def _publish(self) -> None:
        super()._publish()
        params, standardised = self.params_, self._standardised()
        self.intercept_, self.coef_ = self._shaped(params["intercept"]), self._shaped(params["coef"])
        self.quadratic_coef_ = self._shaped(params.get("quadratic_coef", np.zeros_like(params["coef"])))
        self.covariate_coef_ = self._shaped(params.get("covariate_coef", params["coef"][..., :0]))
        self.covariate_mean_ = self._state.fit.fold.covariates.mean
        size = np.linalg.norm(
            np.atleast_2d(np.hypot(standardised["coef"], standardised.get("quadratic_coef", 0))), axis=0
        )
        self.feature_importances_ = size / (size.max() or 1)

    def _shaped(self, values: np.ndarray) -> Any:
        """As scikit-learn has it."""
        return values[None] if len(self._order) == 2 else values[()]

    def _standardised(self) -> Params:
        return {name: draws.mean(axis=0) for name, draws in self._standardised_draws().items()}

    def _standardised_draws(self) -> Params:
        """With 0 for a column that never varied, whatever the prior made of its coefficient."""
        problem, fit, _ = self._state
        assert isinstance(problem, LinearProblem)
        features = fit.fold.features
        scalings = {"coef": features, "quadratic_coef": features, "covariate_coef": fit.fold.covariates}
        return {
            name: draws * (scalings[name].inverse_scale > 0 if name in scalings else 1)
            for name, draws in problem.on_standardised_features(fit.params).items()
        }

    def _effects(self) -> Effects:
        params, series = self._standardised_draws(), {}
        for site, term in {"coef": "linear", "quadratic_coef": "square"}.items():
            if site in params and params[site].ndim == 2:
                series[term] = params[site]
            elif site in params:
                suffix = f", {term}" * bool(self.quadratic)
                series |= {f"class {label}{suffix}": params[site][:, k] for k, label in enumerate(self.classes_)}
        return Effects("Feature", list(self.encoded_feature_names_), "Standardised coefficient", series)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`.

        With a posterior, the estimate is the mean, and has an `sd` and an equal-tailed interval, `lower` to `upper`.
        With more than two classes, the index is (class, parameter).
        """
        check_is_fitted(self)
        draws, standardised = self._state.in_user_units(), self._standardised()
        if len(self._order) <= 2:
            return self._table(draws, standardised, prob)

        def of_class(params: Params, code: int, axis: int) -> Params:
            return {name: v.take(code, axis) if v.ndim > axis else v for name, v in params.items()}

        tables = {
            label: self._table(of_class(draws, code, 1), of_class(standardised, code, 0), prob)
            for code, label in enumerate(self.classes_.tolist())
        }
        return pd.concat(tables, names=["class"])

    def _table(self, draws: Params, standardised: Params, prob: float) -> pd.DataFrame:
        features = list(self.encoded_feature_names_)
        names = {
            "coef": features,
            "quadratic_coef": [f"{name}^2" for name in features],
            "covariate_coef": self._encoding.covariates.encoded_names,
        }
        tables = [
            pd.DataFrame(
                {
                    "kind": _KINDS.get(site, "pooling"),
                    "estimate": np.ravel(draws[site].mean(axis=0)),
                    **spread_columns(draws[site], prob),
                    "standardised": np.ravel(standardised[site]),
                    "importance": self.feature_importances_ if site == "coef" else np.nan,
                },
                index=pd.Index(names.get(site) or flat_names(site, draws[site].shape[1:]), name="parameter"),
            )
            for site in dict.fromkeys([*_KINDS, *draws])
            if site in draws and not site.endswith("coef_local")
        ]
        return pd.concat(tables)


def _chosen(ridge: float) -> dict[str, Any]:
    return {"ridge_": None if np.isnan(ridge) else float(ridge)}
