"""The linear model as a `Problem`: where its fit starts, and its parameters in the user's units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpyro.distributions import constraints

from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.covariates import against_reference, covariates_in_user_units, with_group_effects
from mi_prob.estimators.linear.rule_starts import starts_of_rule
from mi_prob.inference import trace_queries
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.prediction import Query, predict_folds
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.linear import linear
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import Priors
from mi_prob.models.priors.shrinkage import HierarchicalNormal, guess_information
from mi_prob.outcomes import Outcome

_PER_FEATURE = ("coef", "quadratic_coef", "coef_local", "quadratic_coef_local")


@dataclass(frozen=True)
class LinearProblem(Problem):
    @classmethod
    def of(cls, outcome: Outcome, pooling: Pooling, priors: Priors, quadratic: bool = False) -> Self:
        return cls(linear, {"outcome": outcome, "pooling": pooling, "priors": priors, "quadratic": quadratic}, outcome)

    @property
    def pooling(self) -> Pooling:
        return self.hyper["pooling"]

    @property
    def priors(self) -> Priors:
        return self.hyper["priors"]

    @property
    def sites_of_rule(self) -> list[str]:
        """Those of the pooling rule that have an entry per feature."""
        return [f"{name}_coef" for name in self.pooling.ridges]

    @property
    def site_suffix(self) -> str:
        """Of the coefficients' latent sites. A ridge is measured against any noise, through raw sites."""
        return "_raw" if self.outcome.has_noise_scale and isinstance(self.priors.coef, Ridge) else ""

    def n_coefficients(self, fold: Fold) -> int:
        per_feature = (1 + self.hyper["quadratic"]) * self.pooling._reads_features
        return per_feature * int(np.count_nonzero(fold.features.inverse_scale))

    @property
    def needs_only_bag_means(self) -> bool:
        return self.pooling.needs_only_bag_means and not self.hyper["quadratic"]

    @property
    def runs_in_blocks(self) -> bool:
        return True

    @property
    def records_bag_scores(self) -> bool:
        return True

    def with_priors(self, **changes: Any) -> Self:
        return self.with_hyper(priors=replace(self.priors, **changes))

    def with_ridges(self, ridges: Mapping[str, Any]) -> Self:
        """By name, each one number or a `PerProblem`."""
        return self.with_hyper(priors=self.priors.with_ridges(ridges))

    def for_fold(self, fold: Fold, ridges: Mapping[str, Any]) -> Self:
        """With the fold's ridges, or with a hierarchical prior in the form that suits its data."""
        problem = self.with_ridges(ridges)
        if not isinstance(prior := self.priors.coef, HierarchicalNormal):
            return problem
        information = guess_information(fold.weights.sum(), self.n_coefficients(fold))
        return problem.with_priors(coef=prior._with_information(information))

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

    def for_prediction(self) -> Self:
        """A probability comes from the rule itself, and a value from the smooth form that it was calibrated to."""
        return self.with_hyper(pooling=self.pooling._unsmoothed()) if self.outcome.has_probabilities else self

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        if self.pooling.ridges:
            return starts_of_rule(replace(target, problem=self), folds)
        return self._plain_starts(target, folds)

    def _plain_starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        prior = self.priors.intercept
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
        }
        converted |= {site: params[site] * inverse_scale for site in self.sites_of_rule}
        return covariates_in_user_units({name: converted.get(name, draws) for name, draws in params.items()}, fold)

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        leading = list(self.outcome.coordinates)
        dims = {name: [*leading, "feature"] for name in (*_PER_FEATURE, *self.sites_of_rule)}
        dims |= {"group_sd": ["group"], "group_effect": [*leading, "level"], "cutpoints": ["cutpoint"]}
        return dims | {"intercept": leading, "offset": leading, "covariate_coef": [*leading, "covariate"]}


def side_by_side(problems: Sequence[LinearProblem]) -> LinearProblem:
    """The problems of several folds as one, whose priors have a value for each."""

    def per_fold(values: Iterable[Any]) -> PerProblem:
        return PerProblem.each(np.array(list(values), float))

    first, priors = problems[0], [problem.priors for problem in problems]
    joint = first.with_ridges({name: per_fold(own.ridges[name] for own in priors) for name in first.priors.ridges})
    if not isinstance(prior := first.priors.coef, HierarchicalNormal):
        return joint
    information = per_fold(own.coef._information() for own in priors if isinstance(own.coef, HierarchicalNormal))
    return joint.with_priors(coef=prior._with_information(information))
