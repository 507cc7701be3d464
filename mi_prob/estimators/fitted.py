"""A fitted model of labels, and all that can be predicted from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.bags.stored import blocks
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.estimators.training import FoldResult, Training
from mi_prob.estimators.uncertainty import Recipe, Uncertainty
from mi_prob.inference import prediction, trace_queries
from mi_prob.inference.density import Method, Sampling
from mi_prob.inference.log_prior import log_priors
from mi_prob.inference.prediction import Query, usual
from mi_prob.inference.problem import Fit, P, Problem
from mi_prob.inference.sites import OBSERVATION, Params
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.solver.minimise import Status, has_converged
from mi_prob.inference.target import LabelTarget, one_bag_call, sample_prior
from mi_prob.posterior import NamedDraws, interval

_REPLICATES = 8000
_BAGS_PER_PASS = 255


@dataclass(frozen=True)
class FittedModel(Generic[P]):
    problem: P
    solver: Solver
    fit: Fit
    uncertainty: Uncertainty | None = None
    """Of a point estimate."""

    @property
    def weights(self) -> np.ndarray:
        return self.fit.fold.weights

    def with_params(self, params: Params) -> Self:
        return replace(self, fit=self.fit._replace(params=params))

    def only_draws(self, chosen: Any) -> Self:
        return self.with_params({site: draws[chosen] for site, draws in self.fit.params.items()})

    def with_new_levels(self, data: Dataset) -> tuple[Self, Dataset]:
        """Where a bag's level of a group is new or missing, each draw gives it an effect from the population."""
        codes = data.per_bag.get(GROUP_CODES)
        if codes is None or (codes >= 0).all():
            return self, data
        fold, known = self.fit.fold, self.fit.params["group_effect_free"]
        n_groups = codes.shape[1]
        learned = {
            "group_information": np.append(fold.learned["group_information"], np.zeros(n_groups)),
            "group_of_level": np.append(fold.learned["group_of_level"], np.arange(n_groups)),
        }
        drawn = np.random.default_rng([self.solver.seed, 5]).normal(size=(*known.shape[:-1], n_groups))
        params = self.fit.params | {"group_effect_free": np.concatenate([known, drawn], axis=-1)}
        fit = self.fit._replace(params=params, fold=fold._replace(learned={**fold.learned, **learned}))
        codes = np.where(codes >= 0, codes, known.shape[-1] + np.arange(n_groups)).astype(codes.dtype)
        return replace(self, fit=fit), replace(data, per_bag=data.per_bag | {GROUP_CODES: codes})

    def in_user_units(self) -> Params:
        return self.problem.in_user_units(self.fit.params, self.fit.fold)

    def named_draws(self, encoding: Encoding) -> NamedDraws:
        reported = self.in_user_units().items()
        params = {name: draws for name, draws in reported if name in self.fit.params or np.ptp(draws, axis=0).any()}
        return NamedDraws.of(params, self.problem.dims(params, encoding), self.problem.axes(self.fit.fold, encoding))

    def observed(self, training: Training) -> tuple[str, dict[str, np.ndarray]]:
        return OBSERVATION, training.outcome.observed(training.y)

    def mean(self, data: Dataset) -> np.ndarray:
        def of_block(block: Dataset) -> np.ndarray:
            passes = (part.bags for part in self._passes(block, usual(self.problem)))
            return self.problem.outcome.average(passes, self.fit.n_draws)

        return self.fit.fold.in_target_units(data.map_blocks(of_block))

    def draws(self, data: Dataset) -> np.ndarray:
        return self.fit.fold.in_target_units(self._read(data, usual(self.problem)).bags)

    def replicates(self, data: Dataset, seed: int, per_instance: bool = False) -> np.ndarray:
        found = self._read(data, Query(**{"instances" if per_instance else "bags": trace_queries.replicate}), seed)
        return self.fit.fold.in_target_units(found.instances if per_instance else found.bags)

    def label_interval(self, data: Dataset, prob: float) -> np.ndarray:
        count = -(-_REPLICATES // self.fit.n_draws)
        query = Query(trace_queries.Replicates(count, is_stratified=not self.fit.sampling))
        parts = []
        for part, _ in blocks(np.ones_like(data.sizes), _BAGS_PER_PASS):
            values = self._read(data.select(np.arange(part.start, part.stop)), query, self.solver.seed).bags
            parts.append(interval(np.concatenate(values, axis=1).T, prob))
        return self.fit.fold.in_target_units(np.concatenate(parts))

    def instance_scores(self, data: Dataset) -> np.ndarray:
        return self.mean_of_site(data, self.problem.outcome.instance_site, self._as_scores)

    def mean_of_site(self, data: Dataset, name: str, convert: Any) -> np.ndarray:
        def total(block: Dataset) -> Any:
            passes = self._passes(block, Query(instances=trace_queries.Recorded(name)))
            return sum(convert(part.instances).sum(axis=0) for part in passes)

        return data.map_blocks(total) / self.fit.n_draws

    def bag_scores(self, data: Dataset) -> np.ndarray:
        """(draws, bags): the pooled scores, of a problem that `records_bag_scores`."""
        recording = replace(self, problem=self.problem.with_hyper(bag_scores=True))
        return recording._read(data, Query(trace_queries.Recorded("bag_score"))).bags

    def recorded(self, data: Dataset, name: str) -> np.ndarray:
        """(draws, instances, ...)"""
        return self._read(data, Query(instances=trace_queries.Recorded(name))).instances

    def instance_draws(self, data: Dataset) -> np.ndarray:
        return self._as_scores(self.recorded(data, self.problem.outcome.instance_site))

    def log_likelihood(self, data: Dataset, y: np.ndarray) -> np.ndarray:
        """In the labels' own units. Importance sampling needs the very likelihood that was sampled."""
        found = prediction.predict(self.problem, self.fit, data, Query(trace_queries.log_density), y)
        return found.bags - np.log(self.fit.fold.target_unit)

    def log_priors(self, training: Training) -> Params:
        """(draws,) by site."""
        call = one_bag_call(self.problem, training.data, training.y, self.fit.fold)
        found = self.problem.counted_in_prior(log_priors(call, self.fit.params))
        renamed = {"log_gaps": "cutpoints"}
        return {renamed.get(name, name): own.reshape(len(own), -1).sum(axis=1) for name, own in found.items()}

    def from_prior(self, training: Training, count: int, seed: int) -> FittedModel:
        return replace(self, fit=sample_prior(self.problem, training.data, training.y, self.fit.fold, count, seed))

    def _as_scores(self, recorded: np.ndarray) -> np.ndarray:
        return self.problem.instance_scores(recorded, self.fit.fold)

    def _passes(self, block: Dataset, query: Query) -> Iterator[prediction.Prediction]:
        return prediction.in_passes(self.problem.for_prediction(), self.fit, block, query)

    def _read(self, data: Dataset, query: Query, seed: int = 0) -> prediction.Prediction:
        return prediction.predict(self.problem.for_prediction(), self.fit, data, query, seed=seed)

    def export(self) -> dict[str, Any]:
        """The draws are of the model's sites, which refer to standardised data."""
        fit, fold = self.fit, self.fit.fold
        saved = {"feature_scaling": fold.features, "covariate_scaling": fold.covariates, "label_scaling": fold.target}
        saved_fit: dict[str, Any] = {
            "draws": fit.params,
            "sampling": fit.sampling and fit.sampling.export(),
            "seed": self.solver.seed,
        }
        saved_fit["uncertainty"] = self.uncertainty and self.uncertainty.export()
        return saved | saved_fit | {"weights": fold.weights, "learned": dict(fold.learned)}


def restore_fit(saved: dict[str, Any]) -> Fit:
    fold = Fold(saved["weights"], saved["feature_scaling"], saved["covariate_scaling"], saved["label_scaling"])
    fold = fold._replace(learned=saved.get("learned", {}))
    return Fit(saved["draws"], fold, sampling=Sampling.restored(saved["sampling"]))


def infer(
    method: Method, problem: Problem, solver: Solver, training: Training, folds: Sequence[Fold], report: Report
) -> list[FoldResult]:
    fits = method._infer(LabelTarget(problem, solver, problem.prepare(training.data), training.y), folds, report)
    states = [FittedModel(problem, solver, fit, Uncertainty.of(Recipe(training, solver, fit, problem))) for fit in fits]
    return [FoldResult(state, solver_warning(state.fit.status)) for state in states]


def predict_folds(states: Sequence[FittedModel], data: Dataset) -> np.ndarray:
    """(folds, bags, ...): `Fitted.mean` of each, in one batch if they are point estimates."""
    problem, fits = states[0].problem.for_prediction(), [state.fit for state in states]
    if fits[0].sampling:
        return np.stack([state.mean(data) for state in states])
    values = prediction.predict_folds(problem, fits, data, usual(problem)).bags
    return np.stack([fit.fold.in_target_units(own) for fit, own in zip(fits, values, strict=True)])


def solver_warning(status: Status) -> str | None:
    if has_converged(status):
        return None
    advice = " Raise max_iter, or use a stronger prior." if status == Status.ITERATION_LIMIT else ""
    return f"The fit did not converge: {status.message}.{advice}"
