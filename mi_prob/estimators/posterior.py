"""The posterior that an estimator holds: its diagnosis, its form for ArviZ, and the bags that it is of."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.utils.validation import check_is_fitted

from mi_prob.bags.blank import allowing_blank
from mi_prob.bags.stored import are_same
from mi_prob.batch import Dataset, Encoding
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.state import BayesianState
from mi_prob.estimators.training import Training
from mi_prob.inference import NUTS
from mi_prob.inference.density import Sampling
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Diagnosis, NamedDraws, arviz, coordinate, interval
from mi_prob.posterior.approximation_check import Reading, agreement
from mi_prob.posterior.arviz import LeaveOneOut
from mi_prob.posterior.diagnosis import of_approximation, of_chains
from mi_prob.posterior.prior_share import note_on_shares, prior_shares

_CELLS_PER_BLOCK = 2**21
_MOST_INSTANCES_FOR_CHAINS = 10**6
_EVEN_WEIGHTS = 0.1
_PRIOR_DRAWS = 2000
# How independent problems' statistics make those of one joint draw.
_COMBINE: Any = {"lp": np.sum, "energy": np.sum, "log_weight": np.sum, "diverging": np.any, "n_steps": np.max}


@dataclass(eq=False)
class Posterior:
    """`fitted` holds the draws. It is a `FittedModel` for a model of labels, and a `FamilyFit` for one of features."""

    fitted: BayesianState
    training: Training
    diagnosis: Diagnosis

    @classmethod
    def of(cls, fitted: BayesianState, training: Training, warning: str | None = None, read: Any = None) -> Posterior:
        """`read(fitted, training)` gives the `Reading`s, beside the parameters, by which to judge an approximation."""

        def readings(each: Any) -> dict[str, Reading]:
            further = read(each, training) if read else {}
            return {"parameters": Reading(each.named_draws(training.encoding).entries())} | further

        sampling = fitted.fit.sampling
        if check := sampling.check:
            table = agreement(readings(fitted), readings(replace(cast(Any, fitted), fit=check.fit)), check.chains)
            is_large = training.bags.on_disk or training.data.sizes.sum() > _MOST_INSTANCES_FOR_CHAINS
            is_cheap = not hasattr(fitted, "problem") or fitted.problem.needs_only_bag_means
            found = of_approximation(sampling, table, is_large and not is_cheap)
        else:
            found = of_chains(fitted.named_draws(training.encoding), sampling)
        return cls(fitted, training, replace(found, problems=(warning, *found.problems)) if warning else found)

    def export(self) -> dict[str, Any]:
        training = self.training
        given = {"bags": training.bags, "y": training.y, "groups": training.groups}
        return given | {"precision": training.data.precision, "diagnosis": self.diagnosis}

    @classmethod
    def restored(cls, fitted: BayesianState, encoding: Encoding, outcome: Outcome, saved: dict[str, Any]) -> Posterior:
        # An earlier version fitted such bags, and the files of bags on disk may be gone.
        training = Training.of(allowing_blank(saved["bags"]), encoding, outcome, saved["y"], saved["groups"])
        training = replace(training, data=replace(training.data, precision=saved["precision"]))
        return cls(fitted, training, saved["diagnosis"])

    @property
    def sampling(self) -> Sampling:
        return self.fitted.fit.sampling

    @property
    def warning(self) -> str | None:
        return None if self.diagnosis.ok else self.diagnosis.verdict

    @property
    def used(self) -> np.ndarray:
        """The positions of the training bags that have a weight."""
        return np.flatnonzero(self.fitted.weights)

    def is_of(self, data: Dataset) -> bool:
        def arrays(each: Dataset) -> tuple[np.ndarray, ...]:
            precision = np.ones(0) if each.precision is None else each.precision
            return each.sizes, each.features, each.covariates, precision, *each.per_bag.values()

        return all(are_same(a, b) for a, b in zip(arrays(self.training.data), arrays(data), strict=True))

    def predict(self, data: Dataset) -> np.ndarray:
        return self.training.outcome.predict_draws(self.fitted.draws(data))

    def interval(self, data: Dataset, prob: float) -> np.ndarray:
        parts = self._in_blocks(np.arange(len(data.sizes)))
        return np.concatenate([interval(self.predict(data.select(part)), prob) for part in parts])

    def diagnose(self, notes: tuple[str, ...] = ()) -> Diagnosis:
        bags = pd.Index(self.training.bags.ids[self.used], name="bag")
        pareto_k = pd.Series(self.leave_one_out().pareto_k, bags, name="pareto_k")
        shares = self._prior_shares
        notes = self.diagnosis.notes + (() if shares is None else note_on_shares(shares)) + notes
        return replace(self.diagnosis, pareto_k=pareto_k, notes=notes, prior_share=shares)

    @cached_property
    def _prior_shares(self) -> pd.Series | None:
        """For a model of labels whose priors can be drawn from."""
        if not isinstance(self.fitted, FittedModel):
            return None
        try:
            prior = self.fitted.from_prior(self.training, _PRIOR_DRAWS, 0)
        except ValueError:
            return None
        return prior_shares(*(own.named_draws(self.training.encoding) for own in (self.fitted, prior)))

    @property
    def units(self) -> np.ndarray:
        """For each bag in use, the number of what is left out as one: its group, or itself."""
        groups = self.training.groups
        return np.arange(len(self.used)) if groups is None else pd.factorize(groups[self.used])[0]

    def leave_one_out(self) -> LeaveOneOut:
        """For each bag in use: its log predictive density without its unit, and that unit's Pareto k."""
        units, used = self.units, self.used
        elpd, pareto_k = np.empty((2, len(used)))
        n_blocks = len(self._in_blocks(used))
        for block in np.array_split(np.arange(units.max() + 1), min(n_blocks, units.max() + 1)):
            members = np.flatnonzero((units >= block[0]) & (units <= block[-1]))
            elpd[members], pareto_k[members] = self._without_units(used[members], units[members] - block[0])
        return LeaveOneOut(elpd, pareto_k)

    def _without_units(self, bags: np.ndarray, units: np.ndarray) -> LeaveOneOut:
        own = self.fitted.log_likelihood(self.training.data.select(bags), self.training.y[bags])
        removed = pd.DataFrame((own * self.fitted.weights[bags]).T).groupby(units).sum().to_numpy().T
        found = self._importance_sampled(removed)
        if removed.shape == own.shape:
            return found
        # Each bag is predicted on its own, under weights that are truncated as by Ionides (2008).
        log_weights = np.minimum(log_softmax(-removed, axis=0), -np.log(len(own)) / 2)
        return LeaveOneOut(logsumexp(log_softmax(log_weights, axis=0)[:, units] + own, axis=0), found.pareto_k[units])

    def log_likelihood(self, bags: np.ndarray) -> np.ndarray:
        """(draws, bags): each training bag's whole part in the density, which is what leaving it out removes."""
        training = self.training
        return self.fitted.log_likelihood(training.data.select(bags), training.y[bags]) * self.fitted.weights[bags]

    def _importance_sampled(self, log_likelihood: np.ndarray) -> LeaveOneOut:
        table = self.diagnosis.parameters
        efficiency = 1.0 if table is None else table.ess_bulk.mean() / len(log_likelihood)
        elpd, pareto_k = arviz.leave_one_out(log_likelihood, float(np.clip(efficiency, 0.05, 1)))
        # A label that every draw is nearly sure of has a heavy tail too, but of weights that are all about the same.
        weights = softmax(-log_likelihood, axis=0)
        is_even = weights.std(axis=0) <= _EVEN_WEIGHTS * weights.mean(axis=0)
        return LeaveOneOut(elpd, np.where(is_even & (pareto_k > arviz.HIGH_PARETO_K), 0, pareto_k))

    @cached_property
    def idata(self) -> Any:
        chains, (site, observed) = self.sampling.shape, self.fitted.observed(self.training)
        groups = {
            "posterior": self.fitted.named_draws(self.training.encoding).by_chain(chains[0]),
            "sample_stats": _joint_stats(self.sampling),
            "log_likelihood": {site: self.log_likelihood(self.used).reshape(*chains, -1)},
            "observed_data": {name: values[self.used] for name, values in observed.items()},
        }
        if censoring := self.training.outcome.censoring(self.training.y):
            groups["constant_data"] = {name: values[self.used] for name, values in censoring.items()}
        idata = arviz.from_groups(groups, *self._axes())
        if isinstance(self.fitted, FittedModel):
            by_site = self.fitted.log_priors(self.training)
            arviz.add_log_prior(idata, {name: own.reshape(chains) for name, own in by_site.items()})
        return idata

    def record_predictive(self, data: Dataset, draws: np.ndarray, prior: NamedDraws | None = None) -> None:
        """Add predictive draws to `idata` if they are of the training bags."""
        if not self.is_of(data):
            return
        [name, *_], draws = self.fitted.observed(self.training)[1], draws[:, self.used]
        if prior is None:
            groups = {"posterior_predictive": {name: draws.reshape(*self.sampling.shape, *draws.shape[1:])}}
        else:
            groups = {"prior": prior.by_chain(1), "prior_predictive": {name: draws[None]}}
        arviz.set_groups(self.idata, groups, *self._axes())

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
        draws, (site, observed) = self.fitted.named_draws(self.training.encoding), self.fitted.observed(self.training)
        dims = {name: ["bag", "feature"][: values.ndim] for name, values in observed.items()}
        bags = coordinate(self.training.bags.ids[self.used])
        dims |= {name: ["bag"] for name in self.training.outcome.censoring(self.training.y)}
        return draws.dims | dims | {site: ["bag"]}, draws.coords | {"bag": bags}

    def _in_blocks(self, bags: np.ndarray) -> list[np.ndarray]:
        """Few enough bags at a time to hold a value for every draw."""
        step = max(1, _CELLS_PER_BLOCK // int(np.prod(self.sampling.shape)))
        return np.split(bags, range(step, len(bags), step))

    def __getstate__(self) -> dict[str, Any]:
        # ArviZ's objects would tie a pickle to one line of ArviZ.
        return {name: value for name, value in vars(self).items() if name != "idata"}


def need_posterior(estimator: Any, what: str, error: type[Exception] = ValueError) -> Posterior:
    check_is_fitted(estimator)
    if estimator._posterior is None:
        raise error(f"{what} needs a posterior, but this is a point estimate. Fit with inference='mcmc'.")
    return estimator._posterior


def _joint_stats(sampling: Sampling) -> dict[str, np.ndarray]:
    stats = {name: _COMBINE.get(name, np.mean)(values, axis=0) for name, values in sampling.stats.items()}
    return stats | (
        {"tree_depth": np.log2(stats["n_steps"]).astype(int) + 1} if isinstance(sampling.method, NUTS) else {}
    )
