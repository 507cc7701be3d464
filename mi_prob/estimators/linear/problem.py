"""The linear model as a `Problem`: where its fit starts, and its parameters in the user's units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.estimators.covariates import (
    against_reference,
    covariates_in_user_units,
    slopes_in_user_units,
    with_group_effects,
)
from mi_prob.estimators.linear.rule_starts import starts_of_rule, without_raw_sites
from mi_prob.inference import trace_queries
from mi_prob.inference.calls import PerProblem, take
from mi_prob.inference.prediction import Query, predict_folds
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.linear import linear
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.default import SampledDefaultPrior
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import SCORES, Priors, scale_site
from mi_prob.models.priors.named import OWN_SITE
from mi_prob.models.priors.shrinkage import HierarchicalNormal, guess_information
from mi_prob.models.scores.base import Scores
from mi_prob.models.scores.basis import Basis
from mi_prob.outcomes import Outcome


@dataclass(frozen=True)
class LinearProblem(Problem):
    basis: Basis | None = None
    """Where the scores are linear in basis functions, these take the features' place."""

    @classmethod
    def of(cls, outcome: Outcome, pooling: Pooling, priors: Priors, scores: Scores) -> Self:
        return cls(linear, {"outcome": outcome, "pooling": pooling, "priors": priors, "scores": scores}, outcome)

    @property
    def scores(self) -> Scores:
        return self.hyper["scores"]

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
        per_feature = len(self.scores._sites) * self.pooling._reads_features
        return per_feature * int(np.count_nonzero(fold.features.inverse_scale))

    @property
    def needs_only_bag_means(self) -> bool:
        return self.pooling.needs_only_bag_means and len(self.scores._sites) == 1

    @property
    def runs_in_blocks(self) -> bool:
        return True

    @property
    def sees_only_sums(self) -> bool:
        return self.pooling._emphasised_site is not None

    @property
    def runs_on_working_sets(self) -> bool:
        return self.sees_only_sums and len(self.scores._sites) == 1

    @property
    def starts_on_working_sets(self) -> bool:
        return self.runs_on_working_sets and bool(self.pooling.ridges)

    def emphasis(self, params: Params) -> np.ndarray:
        coef = without_raw_sites(params, self).get(cast(str, self.pooling._emphasised_site))
        return np.zeros(0) if coef is None else self.pooling._emphasis(coef)

    @property
    def is_nonparametric(self) -> bool:
        return self.basis is not None

    @property
    def records_bag_scores(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> Dataset:
        return self.basis.embed(data) if self.basis else data

    def with_priors(self, **changes: Any) -> Self:
        return self.with_hyper(priors=replace(self.priors, **changes))

    def with_ridges(self, ridges: Mapping[str, Any]) -> Self:
        """By name, each one number or a `PerProblem`."""
        return self.with_hyper(priors=self.priors.with_ridges(ridges))

    def with_named_priors(self, priors: Mapping[str, Any]) -> Self:
        return self.with_hyper(priors=self.priors.with_named(priors))

    def for_fold(self, fold: Fold) -> Self:
        """With any hierarchical prior in the form that suits the fold's data."""
        if not isinstance(prior := self.priors.coef, HierarchicalNormal):
            return self
        information = guess_information(fold.weights.sum(), self.n_coefficients(fold))
        return self.with_priors(coef=prior._with_information(information))

    def sampled_around(self, estimate: Params) -> Self:
        """With the default priors in the form for a posterior, whose chains start at any point estimate."""
        origins = {site: values[0] for site, values in estimate.items()}
        priors = self.priors.defaults.items()
        return self.with_named_priors({name: SampledDefaultPrior(**vars(own), origins=origins) for name, own in priors})

    def with_wider_prior(self, estimate: Params, factor: float) -> Self:
        """The scores' default prior then has, at this estimate, so many times its scale."""
        prior = self.priors.defaults[SCORES]
        scale = prior.scale(estimate[f"{scale_site(SCORES)}_raw"][0], np)
        return self.with_priors(coef=replace(prior, floor=np.asarray(prior.floor + (factor - 1) * scale)))

    def equivalent_ridge(self, name: str, params: Params) -> float:
        """The ridge that is as strong near 0 as a default prior is for a typical feature."""
        prior = self.priors.defaults[name]
        spread = np.median(prior.spread[prior.spread > 0]) if prior.spread.any() else 1
        scale = prior.scale(params[f"{scale_site(name)}_raw"], np) / spread
        return float(np.median(self.ridge_of({**params, "global_scale": scale})))

    def as_latent(self, plain: Params) -> Params:
        """Starts for the latent sites, from some that hold the coefficients themselves."""
        latent, noise = dict(plain), plain.get("noise_scale")
        for site in plain.keys() & {*self.scores._sites, *self.sites_of_rule}:
            prior = self.priors.of_rule.get(site.removesuffix("_coef"), self.priors.coef)
            if isinstance(prior, SampledDefaultPrior):
                own_noise = None if noise is None or site in self.sites_of_rule else np.median(noise)
                unit = prior.unit(prior.scale(0, np), own_noise, np, *self.outcome.shape)
                latent[f"{site}_raw"] = latent.pop(site) / unit
            elif isinstance(prior, Ridge) and self.site_suffix:
                latent[f"{site}_raw"] = latent.pop(site) / self.unit_of_raw_sites(plain)
        return latent

    def unit_of_raw_sites(self, params: Params) -> np.ndarray:
        """(draws, 1), under a ridge that is measured against the noise. A search over ridges holds the noise fixed."""
        noise = params["noise_scale"] if "noise_scale" in params else self.hyper["noise_scale"]
        return np.sqrt(2) * np.reshape(noise, (-1, 1))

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

    def with_plain_sites(self) -> Self:
        return self.with_named_priors(dict.fromkeys(self.priors.by_name, dist.Normal()))

    def for_prediction(self) -> Self:
        """A probability comes from the rule itself, and a value from the smooth form that it was calibrated to."""
        # All folds, and both forms of the default prior, then share one program.
        problem = self.with_plain_sites() if SCORES in self.priors.defaults else self
        return problem.with_hyper(pooling=self.pooling._unsmoothed()) if self.outcome.is_classification else problem

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        prior = next(iter(self.priors.defaults.values()), None)
        if isinstance(prior, SampledDefaultPrior) and prior.origins:
            return [self._at_origins(take(prior.origins, k)) for k in range(len(folds))]
        if self.pooling.ridges:
            return starts_of_rule(replace(target, problem=self), folds)
        return self._plain_starts(target, folds)

    def _at_origins(self, estimate: Params) -> Params:
        """The point estimate, at which the raw sites of the default priors are 0."""
        sites = list(self.scores._sites) if SCORES in self.priors.defaults else []
        sites += [f"{name}_coef" for name in self.priors.defaults if name != SCORES]
        start = {site: values[None] for site, values in estimate.items() if site not in sites}
        return start | {f"{site}_raw": 0 * estimate[site][None] for site in sites if site in estimate}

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

    def with_coefficients(self, params: Params) -> Params:
        """A point estimate may hold only their raw sites."""
        return params

    def as_used(self, params: Params, fold: Fold) -> Params:
        return self.priors.named.applied(params, fold.learned, self.outcome)

    def counted_in_prior(self, log_priors: Params) -> Params:
        """A named row's own density takes its entry's place."""
        found = {name: own.copy() for name, own in log_priors.items() if not name.startswith(OWN_SITE)}
        for number, row in enumerate(self.priors.named.rows):
            if row.overwrites and found[row.site].ndim == 1 + len(row.index):
                found[row.site][(slice(None), *row.index)] = log_priors[f"{OWN_SITE}{number}"]
            elif row.overwrites:
                found[row.site] += log_priors[f"{OWN_SITE}{number}"].reshape(-1, *[1] * (found[row.site].ndim - 1))
        return found

    def on_standardised_features(self, params: Params, fold: Fold) -> Params:
        """The parameters to report, before any change of units."""
        params = self.as_used(self.with_coefficients(params), fold)
        params = {name: draws for name, draws in params.items() if not name.endswith(("coef_raw", "scale_raw"))}
        params.setdefault("coef", np.zeros((*params["intercept"].shape, len(fold.features.mean))))
        params[self.level_site] = params[self.level_site] + self.outcome.level(fold)
        return self.outcome.identified(self.outcome.reported(with_group_effects(against_reference(params, fold), fold)))

    @property
    def level_site(self) -> str:
        """The site that moves every bag's score alike."""
        return "offset" if self.pooling.adds_up else "intercept"

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        params = self.on_standardised_features(params, fold)
        converted = self.scores._in_user_units(params, fold.features)
        converted |= {site: params[site] * fold.features.inverse_scale for site in self.sites_of_rule}
        return slopes_in_user_units(covariates_in_user_units(params | converted, fold), fold)

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        leading = list(self.outcome.coordinates)
        per_column = [*self.scores._sites, *(f"{site}_local" for site in self.scores._sites), *self.sites_of_rule]
        dims = {name: [*leading, "basis" if self.basis else "feature"] for name in per_column}
        dims |= {"group_sd": ["group"], "group_effect": [*leading, "level"], "cutpoints": ["cutpoint"]}
        return dims | {"intercept": leading, "offset": leading, "covariate_coef": [*leading, "covariate"]}

    def axes(self, fold: Fold, encoding: Encoding) -> dict[str, tuple[Any, Any]]:
        of_basis = {"basis": (np.arange(self.basis.width), slice(None))} if self.basis else {}
        return super().axes(fold, encoding) | of_basis


def side_by_side(problems: Sequence[LinearProblem]) -> LinearProblem:
    """The problems of several folds as one, whose priors have a value for each."""

    def per_fold(values: Iterable[Any]) -> PerProblem:
        return PerProblem.each(np.array(list(values), float))

    first, priors = problems[0], [problem.priors for problem in problems]
    joint = first.with_ridges({name: per_fold(own.ridges[name] for own in priors) for name in first.priors.ridges})
    defaults = jax.tree.map(lambda *values: per_fold(values), *(own.defaults for own in priors))
    joint = joint.with_named_priors(defaults)
    if not isinstance(prior := first.priors.coef, HierarchicalNormal):
        return joint
    information = per_fold(own.coef._information() for own in priors if isinstance(own.coef, HierarchicalNormal))
    return joint.with_priors(coef=prior._with_information(information))
