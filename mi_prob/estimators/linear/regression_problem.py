"""The linear model of a measured label, whose ridge is relative to the noise and whose y is standardised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mi_prob.batch import Fold
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.inference.prediction import predict_folds, usual
from mi_prob.inference.problem import Fit
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.priors.distributions import Ridge
from mi_prob.outcomes import Measured
from mi_prob.outcomes.measured import LEAST_NOISE

_MOST_TUNING_STEPS = 150
_IN_UNITS_OF_Y = [
    "intercept",
    "offset",
    "coef",
    "quadratic_coef",
    "covariate_coef",
    "noise_scale",
    "group_sd",
    "group_effect",
]
_NO_NOISE = (
    f"The labels are fitted exactly, so the noise lies on its floor of {LEAST_NOISE:g} times their spread, and "
    "the floor sets the intervals. Check that no feature is computed from the label."
)


@dataclass(frozen=True)
class RegressionProblem(LinearProblem):
    def least_squares(self) -> LinearProblem:
        """The noise is fixed at the spread of y. That weakens the data, so the other priors are weakened too."""
        pooling, weight = self.pooling._with_vague_priors()
        priors = replace(self.priors, intercept=Ridge(0), covariate=Ridge(1e-4), weight_of_rule=weight)
        return LinearProblem.of(Measured(), pooling, priors, self.scores).with_hyper(noise_scale=1.0)

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        """With little noise, the raw coefficients and the noise lie in a long curved valley. This starts at its end."""
        if not isinstance(self.priors.coef, Ridge) or self.priors.defaults or target.solver.n_starts > 1:
            return super().starts(target, folds)
        starts = self._plain_starts(target, folds)
        for start, fit in zip(starts, replace(target, problem=self.least_squares()).maximise(folds), strict=True):
            scale = np.sqrt(min(noise_variance(fit), 1))
            start |= {name: values / (scale if name.endswith("_raw") else 1) for name, values in fit.params.items()}
            start["noise_scale"] = np.array([scale])
        return starts

    def for_tuning(self, target: LabelTarget) -> LabelTarget:
        """Under normal noise and a ridge, the noise's size has no bearing on the fitted values, unless groups have."""
        is_plain = self.outcome.has_normal_noise and isinstance(self.priors.coef, Ridge)
        is_plain &= GROUP_CODES not in target.data.per_bag
        problem = self.least_squares() if is_plain else LinearProblem.of(**self.hyper)
        solver = target.solver._replace(max_iter=min(target.solver.max_iter, _MOST_TUNING_STEPS))
        return replace(target, problem=problem, solver=solver)

    def held_out_losses(self, target: LabelTarget, fits: Sequence[Fit]) -> np.ndarray:
        """A ridge that is too strong inflates the noise long before it harms the predictions, so that counts too."""
        predicted = predict_folds(target.problem, fits, target.data, usual(target.problem)).bags
        errors = np.array([fit.fold.in_target_units(own) for fit, own in zip(fits, predicted, strict=True)]) - target.y
        if not self.outcome.has_normal_noise:
            return np.abs(errors)[None]
        claimed = np.array([[noise_variance(fit) * fit.fold.target_unit**2] for fit in fits])
        return np.array(np.broadcast_arrays(errors**2, claimed))

    def in_log_density(self, mean_loss: np.ndarray) -> np.ndarray:
        return np.log(mean_loss + LEAST_NOISE**4) / (2 if self.outcome.has_normal_noise else 1)

    def ridge_of(self, params: Params) -> np.ndarray:
        return (params["noise_scale"] / params["global_scale"]) ** 2

    def caution(self, fit: Fit) -> str | None:
        return _NO_NOISE if np.abs(fit.params["noise_scale"]).mean() < LEAST_NOISE else None

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        """The level of a sum is in its offset, and not in each score."""
        return recorded * fold.target_unit if self.pooling.adds_up else fold.in_target_units(recorded)

    def with_coefficients(self, params: Params) -> Params:
        scale = np.hypot(params["noise_scale"], LEAST_NOISE)
        coefs = {
            name.removesuffix("_raw"): math.sqrt(2) * scale[:, None] * draws
            for name, draws in params.items()
            if name.endswith("coef_raw") and name.removesuffix("_raw") not in params
        }
        return coefs | params

    def on_standardised_features(self, params: Params, fold: Fold) -> Params:
        scale = np.hypot(params["noise_scale"], LEAST_NOISE)
        return super().on_standardised_features(self.with_coefficients(params) | {"noise_scale": scale}, fold)

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params, unit = super().in_user_units(params, fold), fold.target_unit
        factors = dict.fromkeys(_IN_UNITS_OF_Y, unit) | dict.fromkeys(self.pooling._sites_per_unit_of_score, 1 / unit)
        scaled = {name: draws * factors.get(name, 1) for name, draws in params.items()}
        return scaled | {self.level_site: fold.in_target_units(params[self.level_site])}


def noise_variance(fit: Fit) -> float:
    """Its own, or what a fit under `least_squares` implies: its squared errors and its penalty, per bag."""
    if "noise_scale" in fit.params:
        return fit.params["noise_scale"].item() ** 2
    return max(2 * fit.objective / fit.fold.weights.sum() - math.log(2 * math.pi), LEAST_NOISE**2)
