"""What every estimator with a posterior offers: `idata_` and `diagnose`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mi_prob.bags.stored import are_same
from mi_prob.batch.dataset import Dataset
from mi_prob.estimators.training import as_seed
from mi_prob.inference.draws import Sampling
from mi_prob.posterior import Diagnosis, arviz
from mi_prob.posterior.arviz import LeaveOneOut
from mi_prob.posterior.diagnosis import diagnose, with_problem
from mi_prob.posterior.named import NamedDraws, coordinate

_CELLS_PER_BLOCK = 2**21
# How independent problems' statistics make those of one joint draw.
_COMBINE: dict[str, Any] = {
    "lp": np.sum,
    "energy": np.sum,
    "log_weight": np.sum,
    "diverging": np.any,
    "n_steps": np.max,
}


class Posterior(NamedTuple):
    """What a fit with a posterior keeps beside its state."""

    draws: NamedDraws
    sampling: Sampling
    diagnosis: Diagnosis
    data: Dataset
    ids: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        draws: NamedDraws,
        sampling: Sampling,
        trouble: str | None,
        data: Dataset,
        ids: np.ndarray,
        weights: np.ndarray,
    ) -> Posterior:
        return cls(draws, sampling, with_problem(diagnose(draws, sampling), trouble), data, ids, weights)

    @property
    def trouble(self) -> str | None:
        return None if self.diagnosis.ok else self.diagnosis.verdict

    @property
    def used(self) -> np.ndarray:
        return self.weights > 0

    def in_blocks(self, bags: np.ndarray) -> list[np.ndarray]:
        """Few enough bags at a time to hold a value for every draw."""
        step = max(1, _CELLS_PER_BLOCK // int(np.prod(self.sampling.shape)))
        return np.split(bags, range(step, len(bags), step))

    def is_of(self, data: Dataset) -> bool:
        def arrays(each: Dataset) -> tuple[np.ndarray, ...]:
            return each.sizes, each.features, each.covariates, np.ones(0) if each.precision is None else each.precision

        return all(are_same(a, b) for a, b in zip(arrays(self.data), arrays(data), strict=True))


class WithPosterior:
    """A subclass calls `_keep` at the end of every fit."""

    random_state: Any
    _likelihood_site: str
    _posterior: Posterior | None

    def _log_likelihood(self, bags: np.ndarray) -> np.ndarray:
        """(draws, bags) for the training bags at these positions, before weights."""
        raise NotImplementedError

    def _observed(self) -> dict[str, np.ndarray]:
        """By name, arrays whose axes are bags and perhaps features."""
        raise NotImplementedError

    def _keep(self, posterior: Posterior | None) -> None:
        self._posterior, self._idata = posterior, None

    def _need_posterior(self, what: str, error: type[Exception] = ValueError) -> Posterior:
        check_is_fitted(self)
        if self._posterior is None:
            raise error(f"{what} needs a posterior, but this is a point estimate. Fit with inference='nuts'.")
        return self._posterior

    @property
    def idata_(self) -> Any:
        """The posterior for ArviZ: an `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
        posterior = self._need_posterior("idata_", AttributeError)
        if self._idata is None:
            chains = posterior.sampling.shape
            groups = {
                "posterior": posterior.draws.by_chain(chains[0]),
                "sample_stats": _joint_stats(posterior.sampling),
                "log_likelihood": {self._likelihood_site: self._weighted_log_likelihood().reshape(*chains, -1)},
                "observed_data": {name: values[posterior.used] for name, values in self._observed().items()},
            }
            self._idata = arviz.from_groups(groups, *self._axes(posterior))
        return self._idata

    def diagnose(self) -> Diagnosis:
        """R-hat, effective sample sizes, divergences and Pareto k, with a verdict and what to try."""
        posterior = self._need_posterior("diagnose")
        bags = pd.Index(posterior.ids[posterior.used], name="bag")
        blocks = posterior.in_blocks(np.flatnonzero(posterior.used))
        pareto_k = np.concatenate(
            [self._leave_one_out(self._weighted_log_likelihood(part)).pareto_k for part in blocks]
        )
        return replace(posterior.diagnosis, pareto_k=pd.Series(pareto_k, bags, name="pareto_k"), notes=self._notes())

    def _notes(self) -> tuple[str, ...]:
        return ()

    def _weighted_log_likelihood(self, bags: np.ndarray | None = None) -> np.ndarray:
        """Each bag's whole part in the density, which is what leaving it out removes."""
        posterior = self._need_posterior("The log-likelihood")
        bags = np.flatnonzero(posterior.used) if bags is None else bags
        return self._log_likelihood(bags) * posterior.weights[bags]

    def _leave_one_out(self, log_likelihood: np.ndarray) -> LeaveOneOut:
        table = self._need_posterior("Leave-one-out").diagnosis.parameters
        efficiency = 1.0 if table is None else table.ess_bulk.mean() / len(log_likelihood)
        return arviz.leave_one_out(log_likelihood, float(np.clip(efficiency, 0.05, 1)))

    def _axes(self, posterior: Posterior) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
        dims = {name: ["bag", "feature"][: values.ndim] for name, values in self._observed().items()}
        coords = posterior.draws.coords | {"bag": coordinate(posterior.ids[posterior.used])}
        return posterior.draws.dims | dims | {self._likelihood_site: ["bag"]}, coords

    def _record_predictive(self, data: Dataset, draws: np.ndarray, prior: NamedDraws | None = None) -> None:
        """Add predictive draws to `idata_` if they are of the training bags."""
        posterior = getattr(self, "_posterior", None)
        if posterior is None or not posterior.is_of(data):
            return
        [name], draws = self._observed(), draws[:, posterior.used]
        if prior is None:
            groups = {"posterior_predictive": {name: draws.reshape(*posterior.sampling.shape, *draws.shape[1:])}}
        else:
            groups = {"prior": prior.by_chain(1), "prior_predictive": {name: draws[None]}}
        arviz.set_groups(self.idata_, groups, *self._axes(posterior))

    def _seed(self, random_state: Any) -> int:
        return as_seed(self.random_state if random_state is None else random_state)

    def __getstate__(self) -> dict[str, Any]:
        # ArviZ's objects would tie a pickle to one line of ArviZ.
        state: Any = super().__getstate__()
        return state | {"_idata": None} if "_idata" in state else state


def _joint_stats(sampling: Sampling) -> dict[str, np.ndarray]:
    stats = {name: _COMBINE.get(name, np.mean)(values, axis=0) for name, values in sampling.stats.items()}
    return stats | ({"tree_depth": np.log2(stats["n_steps"]).astype(int) + 1} if "n_steps" in stats else {})
