"""Multiple-instance linear regression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from mi_prob._support.checks import check_count
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.linear import LinearModel, LinearProblem
from mi_prob.estimators.regressor import LabelRegressor
from mi_prob.estimators.training import Training
from mi_prob.inference import engine, prediction, readouts
from mi_prob.inference.point import Curvature
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.models.distributions import ClosedExponential, Ridge, check_positive_support
from mi_prob.models.pooling import Learned
from mi_prob.models.regression import LEAST_NOISE, ScorePooling, check_noise, regression, resolve_score_pooling
from mi_prob.models.shrinkage import Shrinkage

_MOST_TUNING_STEPS = 150
_IN_UNITS_OF_Y = ("intercept", "offset", "coef", "quadratic_coef", "covariate_coef", "noise_scale")


class MIRegression(LinearModel, LabelRegressor):
    """Linear scores for the instances, pooled into the bag's expected value, plus noise.

    With mean pooling and normal noise, the fit is ridge regression on the bags' means: it minimises the squared errors
    plus ridge · ‖β‖² on standardised features. Priors refer to standardised features and a standardised y.

    Parameters
    ----------
    pooling : "mean", "sum", "max" or "learned"
        "max" is the smooth maximum (1/t) log mean exp(t z) at t = 200, or at another t as `MostLikely(t)`.
        "learned" fits t, so it ranges from the mean to the maximum.
    noise : "normal", or "student_t", which outlying labels disturb less; its degrees of freedom are fitted
    ridge : a number, or "auto", which is the default unless `prior` is given
        It is the prior Normal(0, noise/√ridge). "auto" chooses from 0.0001 to 10,000 by a 5-fold cross-validation
        within the training bags, of the squared error or for Student-t noise the absolute one.
    noise_prior : NumPyro distribution of the noise's scale, default HalfNormal(1)
    quadratic, prior, intercept_prior, covariate_prior, inference, n_starts, max_iter, tol, random_state :
        As in `MILogistic`.

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : an instance's score is `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`
    noise_scale_ : the noise's standard deviation, or the Student-t's scale, in the units of y
    params_ : every fitted site; also "offset", which is added once to a sum, "t" and "df"
    covariate_coef_, covariate_mean_, feature_importances_, ridge_, idata_, objective_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.regression(500, coef=[1, -2], noise_scale=0.5, random_state=0)
    >>> model = MIRegression(ridge=0).fit(sim.bags, sim.y)
    >>> model.coef_.round(1).tolist(), round(model.noise_scale_, 1)
    ([1.0, -2.0], 0.5)
    """

    _default_ridge = "auto"
    _ridge_grid = np.concatenate([np.logspace(4, -1, 11), np.logspace(-2, -4, 3)])

    def __init__(
        self,
        pooling: ScorePooling = "mean",
        *,
        noise: str = "normal",
        ridge: float | str | None = None,
        quadratic: bool = False,
        prior: Distribution | Shrinkage | str | None = None,
        intercept_prior: Distribution | None = None,
        covariate_prior: Distribution | None = None,
        noise_prior: Distribution | None = None,
        inference: Any = "map",
        n_starts: int = 1,
        max_iter: int = 3000,
        tol: float = 3e-7,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.noise = noise
        self.ridge = ridge
        self.quadratic = quadratic
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.covariate_prior = covariate_prior
        self.noise_prior = noise_prior
        self.inference = inference
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _problem(self, training: Training, sampled: bool) -> LinearProblem:
        pooling = resolve_score_pooling(self.pooling)
        if self.noise_prior is not None:
            check_positive_support(self.noise_prior, "noise_prior")
        hyper = {"pooling": pooling, "noise": check_noise(self.noise), "noise_prior": self.noise_prior}
        return RegressionProblem(
            regression,
            hyper | self._linear_hyper(sampled),
            n_classes=None,
            n_starts=check_count(self.n_starts, "n_starts"),
            curvature=Curvature(memory=10 if isinstance(pooling, Learned) else 30, flat_rest=True),
            has_kinks=math.isinf(getattr(pooling, "sharpness", 0)),
            bag_means=pooling == "mean" and not self.quadratic,
            **self._solver_settings(),
        )

    def _starts(self, problem: Problem, training: Training, folds: Sequence[Fold]) -> list[Params]:
        return least_squares_starts(problem, training, folds)

    def _loss(self, fits: Sequence[Fit], predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A ridge that is too strong inflates the noise long before it harms the predictions, so that counts too."""
        errors = fits[0].fold.in_target_units(predicted) - y
        if self.noise != "normal":
            return np.abs(errors)[None]
        claimed = np.array([[_noise_variance(fit) * fit.fold.target_unit**2] for fit in fits])
        return np.array(np.broadcast_arrays(errors**2, claimed))

    def _instance_scores(self, recorded: np.ndarray) -> np.ndarray:
        """The level of a sum is in its offset, and not in each score."""
        fit = self._state.fit
        return recorded * fit.fold.target_unit if "offset" in fit.params else super()._instance_scores(recorded)

    def _ridge_of(self, params: Params) -> np.ndarray:
        return (params["noise_scale"] / params["global_scale"]) ** 2

    def _troubles_without_ridge(self, problem: LinearProblem, training: Training, fits: list[Fit]) -> list[str | None]:
        def is_undetermined(fold: Fold) -> Any:
            count = np.count_nonzero(fold.features.inverse_scale) * (1 + self.quadratic)
            return count + np.count_nonzero(fold.covariates.inverse_scale) + 1 >= np.count_nonzero(fold.weights)

        advice = "There are no more bags than coefficients, so least squares has no one answer. Use ridge='auto'."
        return [advice if is_undetermined(fit.fold) else None for fit in fits]

    def _publish(self) -> None:
        super()._publish()
        self.noise_scale_ = float(self.params_["noise_scale"])

    def predict_contributions(self, bags: Any) -> list[np.ndarray]:
        """Each instance's part in its bag's prediction, as one array per bag.

        A bag's parts add up to its prediction less the training bags' mean y, apart from what covariates add. Under a
        smooth maximum, an instance's share is how much the prediction moves with its score.
        """
        data, (problem, fit, _) = self._dataset(bags), self._state
        query = prediction.Query(instances=readouts.Recorded("instance_contribution"))
        parts = prediction.mean_over_draws(problem, fit, data, query, lambda part: part.instances)
        return data.split(parts * fit.fold.target_unit)


def _least_squares(hyper: Params) -> Params:
    """The noise is fixed at the spread of y. That weakens the data, so the other priors are weakened too."""
    hyper = hyper | {"noise": "normal", "noise_scale": 1.0, "intercept_prior": Ridge(0), "covariate_prior": Ridge(1e-4)}
    return hyper | {"pooling": Learned(ClosedExponential(1e-3))} if isinstance(hyper.get("pooling"), Learned) else hyper


def _noise_variance(fit: Fit) -> float:
    """What a fit under `_least_squares` implies: its squared errors and its penalty, per bag."""
    return max(2 * fit.objective / fit.fold.weights.sum() - math.log(2 * math.pi), LEAST_NOISE**2)


def least_squares_starts(problem: Problem, training: Training, folds: Sequence[Fold]) -> list[Params]:
    """With little noise, the raw coefficients and the noise lie in a long curved valley. This starts at its end."""
    if not isinstance(problem.hyper["prior"], Ridge) or problem.n_starts > 1:
        return [problem.starts(training.data, training.y, fold) for fold in folds]
    fits, starts = (
        engine.fit_folds(replace(problem, hyper=_least_squares(problem.hyper)), training.data, training.y, folds),
        [],
    )
    for fit in fits:
        scale = np.sqrt(_noise_variance(fit))
        start = {name: values / (scale if name.endswith("_raw") else 1) for name, values in fit.params.items()}
        starts.append(start | {"noise_scale": np.array([scale])} | problem.starts(training.data, training.y, fit.fold))
    return starts


@dataclass(frozen=True)
class RegressionProblem(LinearProblem):
    def for_tuning(self) -> LinearProblem:
        """Under normal noise and a ridge, the noise's size has no bearing on the fitted values."""
        hyper = _least_squares(self.hyper) if self.hyper["noise"] == "normal" else self.hyper
        return replace(self, hyper=hyper, max_iter=min(self.max_iter, _MOST_TUNING_STEPS))

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> Params:
        return {"df": np.full(self.n_starts, 10.0)} if self.hyper["noise"] == "student_t" else {}

    def on_standardised_features(self, params: Params) -> Params:
        scale = np.hypot(params["noise_scale"], LEAST_NOISE)
        # A point estimate holds only the raw sites of a ridge.
        coefs = {
            name.removesuffix("_raw"): math.sqrt(2) * scale[:, None] * draws
            for name, draws in params.items()
            if name.endswith("coef_raw")
        }
        return super().on_standardised_features(coefs | params | {"noise_scale": scale})

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params, unit = super().in_user_units(params, fold), fold.target_unit
        factors = dict.fromkeys(_IN_UNITS_OF_Y, unit) | {"t": 1 / unit}
        level = "offset" if "offset" in params else "intercept"
        scaled = {name: draws * factors.get(name, 1) for name, draws in params.items()}
        return scaled | {level: fold.in_target_units(params[level])}
