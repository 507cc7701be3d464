"""The linear model as a `Problem`: where its fit starts, and its parameters in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpyro.distributions import constraints

from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.covariates import against_reference, covariates_in_user_units, with_group_effects
from mi_prob.estimators.linear.gate_starts import gate_starts
from mi_prob.inference import trace_queries
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.prediction import Query, predict_folds
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.linear import linear
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.distributions import Ridge
from mi_prob.outcomes import Outcome

_PER_FEATURE = ("coef", "quadratic_coef", "gate_coef", "coef_local", "quadratic_coef_local")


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

    @property
    def runs_in_blocks(self) -> bool:
        return True

    @property
    def records_bag_scores(self) -> bool:
        return True

    def with_ridges(self, ridges: np.ndarray, on_covariates: bool = False) -> Self:
        """One ridge per fold."""
        names = ["prior", "covariate_prior"] if on_covariates else ["prior"]
        return self.with_hyper(**dict.fromkeys(names, Ridge(PerProblem.each(ridges))))

    def with_gate_ridges(self, ridges: np.ndarray) -> Self:
        return self.with_hyper(pooling=self.pooling._with_gate_ridge(PerProblem.each(ridges)))

    def for_tuning(self, target: LabelTarget) -> LabelTarget:
        """Only the ranking of the ridges matters there, and that needs fewer digits."""
        return replace(target, problem=self, solver=target.solver._replace(tol=max(target.solver.tol, 1e-5)))

    def held_out_losses(self, target: LabelTarget, fits: Sequence[Fit]) -> np.ndarray:
        """(criteria, fits, bags), for fits of `for_tuning`."""
        query = Query(trace_queries.log_density)
        return -predict_folds(target.problem.for_prediction(), fits, target.data, query, target.y).bags[None]

    def in_log_density(self, mean_loss: np.ndarray) -> np.ndarray:
        """A bag's negative log-likelihood, up to a constant."""
        return mean_loss

    def ridge_of(self, params: Params) -> np.ndarray:
        """What each draw's hierarchical prior amounts to."""
        return 0.5 / params["global_scale"] ** 2

    def caution(self, fit: Fit) -> str | None:
        return None

    def for_prediction(self) -> Problem:
        """A probability comes from the rule itself, and a value from the smooth form that it was calibrated to."""
        return self.with_hyper(pooling=self.pooling._unsmoothed()) if self.outcome.has_probabilities else self

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        if self.pooling._gate_ridge is None:
            return self._plain_starts(target, folds)
        return gate_starts(replace(target, problem=self), folds)

    def _plain_starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        prior = self.hyper["intercept_prior"]
        is_free = prior is None or prior.support is constraints.real

        def of_fold(fold: Fold) -> Params:
            given = self.outcome.starts(self.pooling, float(np.average(target.data.sizes, weights=fold.weights)))
            n_starts = target.solver.n_starts
            return {name: np.full(n_starts, value) for name, value in given.items() if is_free or name != "intercept"}

        return list(map(of_fold, folds))

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        """The level of a sum is in its offset, and not in each score."""
        return self.outcome.instance_scores(recorded + (0 if self.pooling.adds_up else self.outcome.level(fold)), fold)

    def on_standardised_features(self, params: Params, fold: Fold) -> Params:
        """The parameters to report, before any change of units."""
        params = {name: draws for name, draws in params.items() if not name.endswith("coef_raw")}
        params.setdefault("coef", np.zeros((*params["intercept"].shape, len(fold.features.mean))))
        params[self._level] = params[self._level] + self.outcome.level(fold)
        return self.outcome.identified(self.outcome.reported(with_group_effects(against_reference(params, fold), fold)))

    @property
    def _level(self) -> str:
        """The site that moves every bag's score alike."""
        return "offset" if self.pooling.adds_up else "intercept"

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params, (mean, inverse_scale) = self.on_standardised_features(params, fold), fold.features
        plain = params["coef"] * inverse_scale
        squared = params.get("quadratic_coef", 0 * plain) * inverse_scale**2
        converted = {
            "intercept": params["intercept"] - plain @ mean + squared @ mean**2,
            "coef": plain - 2 * squared * mean,
            "quadratic_coef": squared,
            "gate_coef": params.get("gate_coef", 0) * inverse_scale,
        }
        return covariates_in_user_units({name: converted.get(name, draws) for name, draws in params.items()}, fold)

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        leading = list(self.outcome.coordinates)
        dims = {name: [*leading, "feature"] for name in _PER_FEATURE}
        dims |= {"group_sd": ["group"], "group_effect": [*leading, "level"], "cutpoints": ["cutpoint"]}
        return dims | {"intercept": leading, "offset": leading, "covariate_coef": [*leading, "covariate"]}
