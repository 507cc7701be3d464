"""The linear model as a `Problem`: where its fit starts, and its parameters in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpyro.distributions import constraints

from mi_prob.batch import Encoding, Fold
from mi_prob.inference.engine import Fit, LabelTarget, Params, Problem, Varying
from mi_prob.models.distributions import Ridge
from mi_prob.models.linear import linear
from mi_prob.models.pooling import Pooling
from mi_prob.outcomes import Measured, Outcome
from mi_prob.outcomes.measured import LEAST_NOISE

_PER_FEATURE = ("coef", "quadratic_coef", "coef_local", "quadratic_coef_local")
_IN_UNITS_OF_Y = ("intercept", "offset", "coef", "quadratic_coef", "covariate_coef", "noise_scale")


@dataclass(frozen=True)
class LinearProblem(Problem):
    @classmethod
    def of(cls, outcome: Outcome, pooling: Pooling, **hyper: Any) -> Self:
        return cls(linear, {"outcome": outcome, "pooling": pooling, **hyper}, outcome)

    @property
    def pooling(self) -> Pooling:
        return self.hyper["pooling"]

    @property
    def needs_only_bag_means(self) -> bool:
        return self.pooling.needs_only_bag_means and not self.hyper.get("quadratic")

    def with_ridges(self, ridges: np.ndarray, on_covariates: bool = False) -> Self:
        """One ridge per fold."""
        names = ["prior", "covariate_prior"] if on_covariates else ["prior"]
        return self.with_hyper(**dict.fromkeys(names, Ridge(Varying.each(ridges))))

    def for_prediction(self) -> Problem:
        """A probability comes from the rule itself, and a value from the smooth form that it was calibrated to."""
        return self.with_hyper(pooling=self.pooling._unsmoothed()) if self.outcome.has_probabilities else self

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        prior = self.hyper["intercept_prior"]
        is_free = prior is None or prior.support is constraints.real

        def of_fold(fold: Fold) -> Params:
            given = self.outcome.starts(self.pooling, float(np.average(target.data.sizes, weights=fold.weights)))
            n_starts = target.solver.n_starts
            return {name: np.full(n_starts, value) for name, value in given.items() if is_free or name != "intercept"}

        return list(map(of_fold, folds))

    def on_standardised_features(self, params: Params) -> Params:
        """The parameters to report, before any change of units."""
        return self.outcome.identified({name: draws for name, draws in params.items() if not name.endswith("coef_raw")})

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params, (mean, inverse_scale) = self.on_standardised_features(params), fold.features
        plain = params["coef"] * inverse_scale
        squared = params.get("quadratic_coef", 0 * plain) * inverse_scale**2
        converted = {
            "intercept": params["intercept"] - plain @ mean + squared @ mean**2,
            "coef": plain - 2 * squared * mean,
            "quadratic_coef": squared,
        }
        return covariates_in_user_units({name: converted.get(name, draws) for name, draws in params.items()}, fold)

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        leading = list(self.outcome.coordinates)
        dims = {name: [*leading, "feature"] for name in _PER_FEATURE}
        return dims | {"intercept": leading, "offset": leading, "covariate_coef": [*leading, "covariate"]}


@dataclass(frozen=True)
class RegressionProblem(LinearProblem):
    """For `Measured`, whose ridge is relative to the noise and whose y is standardised."""

    def least_squares(self) -> LinearProblem:
        """The noise is fixed at the spread of y. That weakens the data, so the other priors are weakened too."""
        hyper = self.hyper | {"noise_scale": 1.0, "intercept_prior": Ridge(0), "covariate_prior": Ridge(1e-4)}
        return LinearProblem(linear, hyper | {"outcome": Measured()} | self.pooling._vague_priors(), Measured())

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        """With little noise, the raw coefficients and the noise lie in a long curved valley. This starts at its end."""
        starts = super().starts(target, folds)
        if not isinstance(self.hyper["prior"], Ridge) or target.solver.n_starts > 1:
            return starts
        for start, fit in zip(starts, replace(target, problem=self.least_squares()).maximise(folds), strict=True):
            scale = np.sqrt(noise_variance(fit))
            start |= {name: values / (scale if name.endswith("_raw") else 1) for name, values in fit.params.items()}
            start["noise_scale"] = np.array([scale])
        return starts

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        """The level of a sum is in its offset, and not in each score."""
        return recorded * fold.target_unit if self.pooling.adds_up else fold.in_target_units(recorded)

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
        factors = dict.fromkeys(_IN_UNITS_OF_Y, unit) | dict.fromkeys(self.pooling._sites_per_unit_of_score, 1 / unit)
        level = "offset" if "offset" in params else "intercept"
        scaled = {name: draws * factors.get(name, 1) for name, draws in params.items()}
        return scaled | {level: fold.in_target_units(params[level])}


def noise_variance(fit: Fit) -> float:
    """What a fit under `least_squares` implies: its squared errors and its penalty, per bag."""
    return max(2 * fit.objective / fit.fold.weights.sum() - math.log(2 * math.pi), LEAST_NOISE**2)


def covariates_in_user_units(params: Params, fold: Fold) -> Params:
    if "covariate_coef" not in params:
        return params
    return params | {"covariate_coef": params["covariate_coef"] * fold.covariates.inverse_scale}
