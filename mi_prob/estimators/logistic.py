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
from mi_prob.estimators.labels import Fitted, flat_names, solver_trouble
from mi_prob.estimators.pooled import PooledClassifier, covariates_in_user_units
from mi_prob.estimators.training import Training
from mi_prob.estimators.tuning import inner_log_loss
from mi_prob.inference import engine
from mi_prob.inference.calls import Varying
from mi_prob.inference.point import Curvature
from mi_prob.inference.prediction import predict_folds
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.settings import NUTS, SVI, Method, resolve_inference
from mi_prob.inference.sites import Params, Space
from mi_prob.models.distributions import Ridge, check_distribution
from mi_prob.models.labels import COVARIATE_RIDGE, logistic
from mi_prob.models.pooling import Learned, Pooling, even_odds_logit, for_prediction, geometric
from mi_prob.models.shrinkage import HierarchicalNormal, Horseshoe, Shrinkage
from mi_prob.posterior.named import spread_columns
from mi_prob.preparation import Dataset, Fold
from mi_prob.progress import Report, part_of

_SHRINKAGE = {"hierarchical": HierarchicalNormal(), "horseshoe": Horseshoe()}
_TARGET_ACCEPT = {HierarchicalNormal: 0.95, Horseshoe: 0.99}
_DEFAULT_RIDGE = 2.0
# Strongest first, so that a tie goes to the simpler model.
_RIDGE_GRID = np.logspace(3, -2, 11)
_PROBE_RIDGE = 1e-4
_NO_MLE = (
    "The maximum likelihood estimate does not exist: some or all bags are separable, so the coefficients grow "
    "without limit. Use a ridge, such as ridge=2 or ridge='auto'."
)


class MILogistic(PooledClassifier):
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
        With NUTS or SVI also "hierarchical", which infers the ridge, and "horseshoe", which selects features; or their
        settings, `HierarchicalNormal` and `Horseshoe`.
    intercept_prior : NumPyro distribution, default flat, or Normal(0, 5) for a posterior
    covariate_prior : NumPyro distribution, default Normal(0, 2.5), or flat if `ridge=0`
    inference : "map", or for a posterior "nuts", "laplace", "svi" or their settings, `NUTS`, `Laplace` and `SVI`
    n_starts : how many starts to try
        Only geometric pooling is convex. The first start is at 0 and the others are random.
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : the positive class, default the last of the sorted classes
        It matters for rules that treat the classes differently, such as noisy-or.
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds any draws, the further starts and the folds of `ridge="auto"`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : shapes (1,) and (1, encoded features), in the features' own units
        An instance's log-odds of `pos_label_` are `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`.
    covariate_coef_, covariate_mean_ : the bag's log-odds gain `covariate_coef_ @ (u - covariate_mean_)`
    encoded_feature_names_ : the names of the coefficients; a nominal feature has one per level
    feature_importances_ : each standardised coefficient's size over the largest
    params_ : every fitted site, such as the learned pooling's "t"
    ridge_ : the ridge used; its posterior median under the hierarchical prior, and None under any other
    idata_ : the posterior, for ArviZ; the attributes above are its means
    objective_ : the minimised objective; a prior enters it by its negative log density
        With a posterior, the draws' mean negative log density on the sampler's scale.
    classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MILogistic(pooling="arithmetic").fit(bags, y)
    >>> model.predict_proba(bags[:2]).round(2).tolist()
    [[0.01, 0.99], [0.06, 0.94]]
    """

    ridge_: float | None

    def __init__(
        self,
        pooling: str | Pooling = "arithmetic",
        *,
        ridge: float | str | None = None,
        quadratic: bool = False,
        prior: Distribution | Shrinkage | str | None = None,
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

    def _coef_prior(self) -> Distribution | Shrinkage:
        """With ridge="auto", a stand-in."""
        if self.prior is None:
            is_fixed = self.ridge is not None and not self._tunes_ridge()
            return Ridge(check_not_negative(self.ridge, "ridge, unless 'auto',") if is_fixed else _DEFAULT_RIDGE)
        if self.ridge is not None:
            raise ValueError("Give ridge or prior, not both: a ridge is the prior Normal(0, 1/√(2·ridge)).")
        prior = _SHRINKAGE.get(self.prior, self.prior) if isinstance(self.prior, str) else self.prior
        if not isinstance(prior, Shrinkage):
            return check_distribution(prior, "prior, unless 'hierarchical' or 'horseshoe',")
        prior.check()
        return prior

    def _tunes_ridge(self) -> bool:
        return isinstance(self.ridge, str) and self.ridge == "auto"

    def _problem(self, training: Training, sampled: bool) -> LogisticProblem:
        pooling, prior = self._checked_pooling(training), self._coef_prior()
        if self.quadratic not in (True, False):
            raise ValueError(f"quadratic must be True or False; got {self.quadratic!r}.")
        if sampled and isinstance(prior, Ridge) and not prior.strength:
            raise ValueError("ridge=0 is a flat prior, under which a posterior may not exist. Use a ridge above 0.")
        priors = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled) | {"prior": prior}
        return LogisticProblem(
            logistic,
            {"pooling": pooling, "quadratic": bool(self.quadratic), **priors},
            n_starts=check_count(self.n_starts, "n_starts"),
            predictive_hyper={"pooling": for_prediction(pooling)},
            # A bounded step costs the cube of the memory.
            curvature=Curvature(memory=10 if isinstance(pooling, Learned) else 30, flat_rest=True),
            target_accept=_TARGET_ACCEPT.get(type(prior), 0.8),
            bag_means=pooling == geometric and not self.quadratic,
            **self._solver_settings(),
        )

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
        diverges = self._diverges(problem, training, fits) if is_mle else np.zeros(len(fits), bool)
        return [
            Outcome(Fitted(problem, fit, _chosen(ridge)), _NO_MLE if no_mle else solver_trouble(fit.status))
            for fit, ridge, no_mle in zip(fits, ridges, diverges, strict=True)
        ]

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
            ridge = float(np.median(0.5 / fit.params["global_scale"] ** 2))
        return Outcome(Fitted(problem, fit, _chosen(ridge)), solver_trouble(fit.status))

    def _best_ridges(self, training: Training, folds: Sequence[Fold], report: Report) -> np.ndarray:
        problem = self._problem(training, sampled=False)
        # Only the ranking of the ridges matters here, and that needs fewer digits.
        rough = replace(problem, tol=max(problem.tol, 1e-5))
        losses = inner_log_loss(rough.with_ridges, _RIDGE_GRID, training, folds, problem.seed, report)
        return _RIDGE_GRID[losses.argmin(axis=1)]

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> Fitted:
        if self._tunes_ridge() and training is not getattr(self, "_training", None):
            raise ValueError("With ridge='auto' the labels choose the prior. Give a number, or prior='hierarchical'.")
        return super()._prior_state(training, fold, count, seed)

    def _notes(self) -> tuple[str, ...]:
        if self.prior is not None or self.ridge_ is None:
            return ()
        in_prior_sds = np.abs(self._standardised()["coef"]) * np.sqrt(2 * self.ridge_)
        if in_prior_sds.max() < 3:
            return ()
        return (
            f"The coefficient of {self.encoded_feature_names_[in_prior_sds.argmax()]!r} lies {in_prior_sds.max():.1f} "
            "prior standard deviations from 0, so the ridge may be holding it back. Try prior='hierarchical'.",
        )

    def _dims(self, training: Training, params: Params) -> dict[str, list[str]]:
        per_feature = ("coef", "quadratic_coef", "coef_local", "quadratic_coef_local")
        return {name: ["feature"] for name in per_feature} | {"covariate_coef": ["covariate"]}

    def _diverges(self, problem: LogisticProblem, training: Training, fits: list[Fit]) -> np.ndarray:
        """On separable bags the solver stops only because the gradient fades, and a tiny ridge pulls it far back.

        At a true maximum the log-odds hardly move. This also catches a level or a region that holds one class only.
        """
        probe = problem.with_ridges(np.full(len(fits), _PROBE_RIDGE), self.covariate_prior is None)
        folds = [fit.fold for fit in fits]
        pulled = engine.fit_folds(probe, training.data, training.y, folds, starts=[fit.params for fit in fits])
        ends, near = (predict_folds(problem, each, training.data, instances=True) for each in (fits, pulled))
        assert ends.instance_logit is not None and near.instance_logit is not None
        change = np.maximum(
            np.abs(np.diff(ends.log_proba - near.log_proba))[..., 0],
            np.maximum.reduceat(np.abs(ends.instance_logit - near.instance_logit), training.data.offsets, axis=1),
        )
        return ((change > 1) & (np.array([fold.weights for fold in folds]) > 0)).any(axis=1)

    def _publish(self) -> None:
        super()._publish()
        self.intercept_ = self.params_["intercept"][None]
        self.coef_ = self.params_["coef"][None]
        self.quadratic_coef_ = self.params_.get("quadratic_coef", np.zeros_like(self.params_["coef"]))[None]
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

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: its `kind`, its `estimate` in the data's units, `standardised`, and `importance`.

        With a posterior, the estimate is the mean, and has an `sd` and an equal-tailed interval, `lower` to `upper`.
        """
        check_is_fitted(self)
        features, standardised = list(self.encoded_feature_names_), self._standardised()
        draws = self._state.in_user_units()
        rows = {
            "intercept": ("intercept", ["intercept"]),
            "coef": ("feature", features),
            "quadratic_coef": ("square", [f"{name}^2" for name in features]),
            "covariate_coef": ("covariate", self._encoding.covariates.encoded_names),
        }
        rows |= {
            site: ("prior" if site in ("global_scale", "slab_variance") else "pooling", flat_names(site, value.shape))
            for site, value in self.params_.items()
            if site not in rows and not site.endswith("coef_local")
        }
        tables = [
            pd.DataFrame(
                {
                    "kind": kind,
                    "estimate": np.ravel(self.params_[site]),
                    **spread_columns(draws[site], prob),
                    "standardised": np.ravel(standardised[site]),
                    "importance": self.feature_importances_ if site == "coef" else np.nan,
                },
                index=pd.Index(names, name="parameter"),
            )
            for site, (kind, names) in rows.items()
            if site in self.params_
        ]
        return pd.concat(tables)


def _chosen(ridge: float) -> dict[str, Any]:
    return {"ridge_": None if np.isnan(ridge) else float(ridge)}


@dataclass(frozen=True)
class LogisticProblem(Problem):
    def with_ridges(self, ridges: np.ndarray, on_covariates: bool = False) -> LogisticProblem:
        """One ridge per fold."""
        names = ["prior", "covariate_prior"] if on_covariates else ["prior"]
        return replace(self, hyper=self.hyper | dict.fromkeys(names, Ridge(Varying.each(ridges))))

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        if (prior := self.hyper["intercept_prior"]) is not None and prior.support is not constraints.real:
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
        }
        reported = {name: converted.get(name, draws) for name, draws in params.items() if not name.endswith("coef_raw")}
        return covariates_in_user_units(reported, fold)
