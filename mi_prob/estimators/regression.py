"""Multiple-instance linear regression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator, RegressorMixin

from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.fitted import Fitted
from mi_prob.estimators.linear import LinearModel
from mi_prob.estimators.linear_problem import LinearProblem, RegressionProblem, noise_variance
from mi_prob.estimators.training import Result
from mi_prob.inference.engine import Fit, LabelTarget, Params, predict_folds, usual
from mi_prob.models.distributions import check_positive_support
from mi_prob.models.pooling import Pooling
from mi_prob.models.shrinkage import Shrinkage
from mi_prob.outcomes import Measured, Outcome
from mi_prob.outcomes.measured import LEAST_NOISE

_MOST_TUNING_STEPS = 150
_NO_NOISE = (
    f"The labels are fitted exactly, so the noise lies on its floor of {LEAST_NOISE:g} times their spread, and "
    "the floor sets the intervals. Check that no feature is computed from the label."
)


@dataclass(eq=False, repr=False)
class MIRegression(LinearModel, RegressorMixin, BaseEstimator):
    """Linear scores for the instances, pooled into the bag's expected value, plus noise.

    With mean pooling and normal noise, the fit is ridge regression on the bags' means: it minimises the squared errors
    plus ridge · ‖β‖² on standardised features. Priors refer to standardised features and a standardised y.

    Parameters
    ----------
    pooling : "mean", "sum", "max", "learned" or your own `mi.models.Pooling`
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

    pooling: str | Pooling = "mean"
    _: KW_ONLY
    noise: str = "normal"
    ridge: float | str | None = None
    quadratic: bool = False
    prior: Distribution | Shrinkage | str | None = None
    intercept_prior: Distribution | None = None
    covariate_prior: Distribution | None = None
    noise_prior: Distribution | None = None
    inference: Any = "map"
    n_starts: int = 1
    max_iter: int = 3000
    tol: float = 3e-7
    random_state: Any = 0

    _problem_type = RegressionProblem
    _default_ridge = "auto"
    _ridge_grid = np.concatenate([np.logspace(4, -1, 11), np.logspace(-2, -4, 3)])

    def _kind_of_label(self) -> Outcome:
        return Measured(self.noise)

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> LinearProblem:
        if self.noise_prior is not None:
            check_positive_support(self.noise_prior, "noise_prior")
        return super()._problem(outcome, encoding, sampled).with_hyper(noise_prior=self.noise_prior)

    def _for_tuning(self, target: Any) -> LabelTarget:
        """Under normal noise and a ridge, the noise's size has no bearing on the fitted values."""
        problem = target.problem.least_squares() if self.noise == "normal" else LinearProblem.of(**target.problem.hyper)
        solver = target.solver._replace(max_iter=min(target.solver.max_iter, _MOST_TUNING_STEPS))
        return replace(target, problem=problem, solver=solver)

    def _loss(self, target: LabelTarget, fits: Sequence[Fit]) -> np.ndarray:
        """A ridge that is too strong inflates the noise long before it harms the predictions, so that counts too."""
        predicted = predict_folds(target.problem, fits, target.data, usual(target.problem)).bags
        errors = np.array([fit.fold.in_target_units(own) for fit, own in zip(fits, predicted, strict=True)]) - target.y
        if self.noise != "normal":
            return np.abs(errors)[None]
        claimed = np.array([[noise_variance(fit) * fit.fold.target_unit**2] for fit in fits])
        return np.array(np.broadcast_arrays(errors**2, claimed))

    def _ridge_of(self, params: Params) -> np.ndarray:
        return (params["noise_scale"] / params["global_scale"]) ** 2

    def _warnings_without_ridge(self, target: LabelTarget, fits: list[Fit]) -> list[str | None]:
        def is_undetermined(fold: Fold) -> Any:
            count = np.count_nonzero(fold.features.inverse_scale) * (1 + self.quadratic)
            return count + np.count_nonzero(fold.covariates.inverse_scale) + 1 >= np.count_nonzero(fold.weights)

        advice = "There are no more bags than coefficients, so least squares has no one answer. Use ridge='auto'."
        return [advice if is_undetermined(fit.fold) else None for fit in fits]

    def _result(self, state: Fitted, ridge: float, warning: str | None) -> Result:
        result = super()._result(state, ridge, warning)
        is_exact = np.abs(state.fit.params["noise_scale"]).mean() < LEAST_NOISE and not result.warning
        return result._replace(caution=_NO_NOISE) if is_exact else result

    def _publish(self) -> None:
        super()._publish()
        self.noise_scale_ = float(self.params_["noise_scale"])

    def predict_contributions(self, bags: Any) -> list[np.ndarray]:
        """Each instance's part in its bag's prediction, as one array per bag.

        A bag's parts add up to its prediction less the training bags' mean y, apart from what covariates add. Under a
        smooth maximum, an instance's share is how much the prediction moves with its score.
        """
        data, unit = self._dataset(bags), self._state.fit.fold.target_unit
        fitted = replace(self._state, problem=self._state.problem.with_hyper(contributions=True))
        return data.split(fitted.mean_of_site(data, "instance_contribution", lambda parts: parts * unit))
