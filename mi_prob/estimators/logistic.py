"""Multiple-instance logistic regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution, constraints
from sklearn.utils.validation import check_is_fitted

from mi_prob._checks import check_count, check_not_negative
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.labels import Fitted, LabelClassifier, check_poolable, check_prior, flat_entries, solver_trouble
from mi_prob.estimators.training import Training
from mi_prob.estimators.tuning import inner_log_loss
from mi_prob.inference import engine
from mi_prob.inference.calls import Varying
from mi_prob.inference.engine import Fit, Problem, Report, part_of
from mi_prob.inference.point import Curvature
from mi_prob.inference.sites import Space
from mi_prob.models.distributions import Ridge
from mi_prob.models.labels import COVARIATE_RIDGE, logistic
from mi_prob.models.pooling import Learned, Pooling, even_odds_logit, for_prediction, geometric, resolve_pooling
from mi_prob.preparation import Dataset, Fold

_DEFAULT_RIDGE = 2.0
# Strongest first, so that a tie goes to the simpler model.
_RIDGE_GRID = np.logspace(3, -2, 11)
_PROBE_RIDGE = 1e-4
_NO_MLE = (
    "The maximum likelihood estimate does not exist: some or all bags are separable, so the coefficients grow "
    "without limit. Use a ridge, such as ridge=2 or ridge='auto'."
)


class MILogistic(LabelClassifier):
    """Logistic regression for instances, pooled into the probability of the bag's label.

    The fit minimises −Σ log-likelihood + ridge · ‖β‖² on standardised features, with a free intercept.

    Parameters
    ----------
    pooling : "geometric", "arithmetic", "noisy_or", "most_likely", "learned", `AtLeast(r)` or your own function
    ridge : a number, or "auto"; default 2 unless `prior` is given
        0 gives the maximum likelihood estimate. "auto" chooses from 0.01 to 1,000 by the log loss of a 5-fold
        cross-validation within the training bags.
    quadratic : whether to add each standardised feature's square
    prior : NumPyro distribution of the standardised coefficients, in place of a ridge
    intercept_prior : NumPyro distribution, default flat
    covariate_prior : NumPyro distribution, default Normal(0, 2.5), or flat if `ridge=0`
    inference : "map"
    n_starts : how many starts to try
        Only geometric pooling is convex. The first start is at 0 and the others are random.
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : the positive class, default the last of the sorted classes
        It matters for rules that treat the classes differently, such as noisy-or.
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds the further starts and the folds of `ridge="auto"`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : shapes (1,) and (1, encoded features), in the features' own units
        An instance's log-odds of `pos_label_` are `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`.
    covariate_coef_, covariate_mean_ : the bag's log-odds gain `covariate_coef_ @ (u - covariate_mean_)`
    encoded_feature_names_ : the names of the coefficients; a nominal feature has one per level
    feature_importances_ : each standardised coefficient's size over the largest
    params_ : every fitted site, such as the learned pooling's "t"
    ridge_ : the ridge used, or None with a `prior`
    objective_ : the minimised objective; a prior enters it by its negative log density
    classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MILogistic(pooling="arithmetic").fit(bags, y)
    >>> model.predict_proba(bags[:2]).round(2).tolist()
    [[0.01, 0.99], [0.06, 0.94]]
    """

    def __init__(
        self,
        pooling: str | Pooling = "arithmetic",
        *,
        ridge: float | str | None = None,
        quadratic: bool = False,
        prior: Distribution | None = None,
        intercept_prior: Distribution | None = None,
        covariate_prior: Distribution | None = None,
        inference: Any = "map",
        n_starts: int = 1,
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 1000,
        tol: float = 3e-7,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.ridge = ridge
        self.quadratic = quadratic
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.covariate_prior = covariate_prior
        self.inference = inference
        self.n_starts = n_starts
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _problem(self, training: Training) -> LogisticProblem:
        pooling = resolve_pooling(self.pooling)
        check_poolable(self, training, pooling)
        if self.quadratic not in (True, False):
            raise ValueError(f"quadratic must be True or False; got {self.quadratic!r}.")
        defaults = {"prior": _DEFAULT_RIDGE, "intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}
        priors = {name: check_prior(self, name, ridge) for name, ridge in defaults.items()}
        return LogisticProblem(
            logistic,
            {"pooling": pooling, "quadratic": bool(self.quadratic), **priors},
            n_starts=check_count(self.n_starts, "n_starts"),
            predictive_hyper={"pooling": for_prediction(pooling)},
            # A bounded step costs the cube of the memory.
            curvature=Curvature(memory=10 if isinstance(pooling, Learned) else 30, flat_rest=True),
            bag_means=pooling == geometric and not self.quadratic,
            **self._solver_settings(),
        )

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        problem = self._problem(training)
        if self.prior is not None and self.ridge is not None:
            raise ValueError("Give ridge or prior, not both: a ridge is the prior Normal(0, 1/√(2·ridge)).")
        if isinstance(self.ridge, str) and self.ridge == "auto":
            # Only the ranking of the ridges matters here, and that needs fewer digits.
            rough = replace(problem, tol=max(problem.tol, 1e-5))
            losses = inner_log_loss(
                rough.with_ridges, _RIDGE_GRID, training, folds, problem.seed, part_of(report, 0.95)
            )
            ridges, report = _RIDGE_GRID[losses.argmin(axis=1)], part_of(report, 0.05)
        else:
            ridge = _DEFAULT_RIDGE if self.ridge is None else check_not_negative(self.ridge, "ridge, unless 'auto',")
            ridges = np.full(len(folds), ridge)
        is_mle = not ridges.any()
        penalised = (
            problem if self.prior is not None else problem.with_ridges(ridges, is_mle and self.covariate_prior is None)
        )
        fits = engine.fit_folds(penalised, training.data, training.y, folds, report)
        diverges = self._diverges(problem, training, fits) if is_mle else np.zeros(len(fits), bool)
        return [
            Outcome(
                Fitted(problem, fit, {"ridge_": float(ridge) if self.prior is None else None}),
                _NO_MLE if no_mle else solver_trouble(fit.status),
            )
            for fit, ridge, no_mle in zip(fits, ridges, diverges, strict=True)
        ]

    def _diverges(self, problem: LogisticProblem, training: Training, fits: list[Fit]) -> np.ndarray:
        """On separable bags the solver stops only because the gradient fades, and a tiny ridge pulls it far back.

        At a true maximum the log-odds hardly move. This also catches a level or a region that holds one class only.
        """
        probe = problem.with_ridges(np.full(len(fits), _PROBE_RIDGE), self.covariate_prior is None)
        folds = [fit.fold for fit in fits]
        pulled = engine.fit_folds(probe, training.data, training.y, folds, starts=[fit.params for fit in fits])
        ends, near = (engine.predict_folds(problem, each, training.data, instances=True) for each in (fits, pulled))
        assert ends.instance_logit is not None and near.instance_logit is not None
        offsets = np.cumsum(training.data.sizes) - training.data.sizes
        change = np.maximum(
            np.abs(np.diff(ends.log_proba - near.log_proba))[..., 0],
            np.maximum.reduceat(np.abs(ends.instance_logit - near.instance_logit), offsets, axis=1),
        )
        return ((change > 1) & (np.array([fold.weights for fold in folds]) > 0)).any(axis=1)

    def _publish(self) -> None:
        super()._publish()
        fit = self._state.fit
        self.intercept_ = self.params_["intercept"][None]
        self.coef_ = self.params_["coef"][None]
        self.quadratic_coef_ = self.params_.get("quadratic_coef", np.zeros_like(self.params_["coef"]))[None]
        self.covariate_coef_ = self.params_.get("covariate_coef", np.zeros(0))[None]
        self.covariate_mean_ = fit.fold.covariates.mean
        standardised = self._standardised()
        size = np.hypot(standardised["coef"], standardised.get("quadratic_coef", 0))
        self.feature_importances_ = size / (size.max() or 1)

    def _standardised(self) -> dict[str, np.ndarray]:
        """With 0 for a column that never varied, whatever the prior made of its coefficient."""
        fit = self._state.fit
        scalings = {
            "coef": fit.fold.features,
            "quadratic_coef": fit.fold.features,
            "covariate_coef": fit.fold.covariates,
        }
        return {
            name: draws.mean(axis=0) * (scalings[name].inverse_scale > 0 if name in scalings else 1)
            for name, draws in fit.params.items()
        }

    def summary(self) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`."""
        check_is_fitted(self)
        features, standardised = list(self.encoded_feature_names_), self._standardised()
        rows = {
            "intercept": ("intercept", ["intercept"]),
            "coef": ("feature", features),
            "quadratic_coef": ("square", [f"{name}^2" for name in features]),
            "covariate_coef": ("covariate", self._encoding.covariates.encoded_names),
        }
        rows |= {
            name: ("pooling", list(flat_entries({name: value})))
            for name, value in self.params_.items()
            if name not in rows
        }
        tables = [
            pd.DataFrame(
                {
                    "kind": kind,
                    "estimate": np.ravel(self.params_[site]),
                    "standardised": np.ravel(standardised[site]),
                    "importance": self.feature_importances_ if site == "coef" else np.nan,
                },
                index=pd.Index(names, name="parameter"),
            )
            for site, (kind, names) in rows.items()
            if site in self.params_
        ]
        return pd.concat(tables)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(frozen=True)
class LogisticProblem(Problem):
    def with_ridges(self, ridges: np.ndarray, on_covariates: bool = False) -> LogisticProblem:
        """One ridge per fold."""
        names = ["prior", "covariate_prior"] if on_covariates else ["prior"]
        return replace(self, hyper=self.hyper | dict.fromkeys(names, Ridge(Varying.each(ridges))))

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        if self.hyper["intercept_prior"].support is not constraints.real:
            return {}
        mean_size = float(np.average(data.sizes, weights=fold.weights))
        return {"intercept": np.full(self.n_starts, even_odds_logit(self.hyper["pooling"], mean_size))}

    def noise(self, start: int, space: Space) -> np.ndarray:
        return super().noise(start, space) if start else np.zeros(space.size)

    def in_user_units(self, params: dict[str, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
        mean, inverse_scale = fold.features
        linear = params["coef"] * inverse_scale
        squared = params.get("quadratic_coef", 0 * linear) * inverse_scale**2
        converted = {
            "intercept": params["intercept"] - linear @ mean + squared @ mean**2,
            "coef": linear - 2 * squared * mean,
            "quadratic_coef": squared,
            "covariate_coef": params.get("covariate_coef", 0) * fold.covariates.inverse_scale,
        }
        return {name: converted.get(name, draws) for name, draws in params.items()}
