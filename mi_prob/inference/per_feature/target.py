"""Fit a model of the features as one small problem per fold, class and feature, all in one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from mi_prob._support.progress import Report
from mi_prob.batch import BagStatistics, Moments, Scaling, size_class
from mi_prob.inference.calls import Call, PerProblem, narrow, take
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import Density, Sampling, Starts, from_prior, place
from mi_prob.inference.sites import Params, run
from mi_prob.inference.solver.lanes import Curvature, Optima, Solver, Task, maximise
from mi_prob.inference.solver.minimise import Status, Stopping, has_converged
from mi_prob.inference.tracing import find_space

_CELLS_PER_PASS = 2**14
_MOST_LANES = 64
_CURVATURE = Curvature(memory=6)
_JITTER = 0.1
_TARGET_ACCEPT = 0.9


class Problems(NamedTuple):
    """One problem for each entry of `shape`, which is (folds, classes, features)."""

    call: Call
    start: Params
    total_weight: np.ndarray
    """Of each problem's bags; 0 for a feature that is left out."""
    shape: tuple[int, ...]
    lanes: int
    curvature: Curvature = _CURVATURE

    def task(self, solver: Solver) -> Task:
        limits = PerProblem.each(solver.tol * np.where(self.total_weight > 0, self.total_weight, 1))
        return Task(self.call, self.start, Stopping(solver.max_iter, limits, 1e-15))

    def maximise(self, solver: Solver, report: Report) -> list[SeparableFit]:
        space, count = find_space(take(self.call, 0)), math.prod(self.shape)
        return as_fits(maximise(self.task(solver), space, count, self.lanes, self.curvature, report=report), self.shape)

    def density(self, solver: Solver) -> Density:
        """Of one fold."""
        if not len(used := np.flatnonzero(self.total_weight)):
            raise ValueError("No feature varies among the training bags, so there is nothing to infer.")
        task, space = narrow(self.task(solver), used), find_space(take(self.call, 0)).unconstrained()
        calls = [take(task.call, k) for k in range(len(used))]
        return _SeparableDensity(space, calls, self.lanes, solver.seed, _TARGET_ACCEPT, self, task)

    def sample_prior(self, count: int, seed: int) -> SeparableFit:
        """All problems have the same prior."""
        shape, call = self.shape[1:], take(self.call, 0)
        drawn = from_prior(find_space(call), call, count * math.prod(shape), seed)
        params = {name: values.reshape(count, *shape, *values.shape[1:]) for name, values in drawn.items()}
        return SeparableFit(params, np.ones(shape, bool), np.zeros(shape, int))


class SeparableFold(NamedTuple):
    """One fold's part in the problems. The dicts hold (classes, features) arrays."""

    weights: np.ndarray
    scaling: Scaling
    start: dict[str, np.ndarray]
    hyper: dict[str, np.ndarray]
    design_effect: np.ndarray | None = None
    """It divides each problem's weights, for a posterior of related bags."""

    def discounts(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.ones(shape) if self.design_effect is None else 1 / self.design_effect


class SeparableFit(NamedTuple):
    """The arrays' axes are (classes, features), after a leading one of draws for the parameters."""

    params: dict[str, np.ndarray]
    converged: np.ndarray
    n_iter: np.ndarray
    sampling: Sampling | None = None
    path: np.ndarray | None = None
    """For EM, the log-likelihood at each step."""
    stalled: Any = False
    """Where the solver found no better point, so that more steps would not help."""


@dataclass(frozen=True)
class _SeparableDensity(Density):
    """The draws of its independent problems are paired into those of one posterior."""

    problems: Problems
    task: Task

    def modes(self, report: Report) -> Starts:
        found = maximise(self.task, self.space, len(self.calls), self.lanes, self.problems.curvature, report=report)
        return Starts(self._placed(jax.tree.map(PerProblem.each, found.params)), found.status, found.n_iter)

    def starts(self, count: int, report: Report) -> Starts:
        zeros = np.zeros(len(self.calls), int)
        report(1)
        return Starts(self._placed(self.task.start).repeat(count, axis=1), zeros + Status.SMALL_GRADIENT, zeros)

    def _placed(self, values: Params) -> np.ndarray:
        zeros = np.zeros(self.space.size)
        return np.array([[place(self.space, call, take(values, k), zeros)] for k, call in enumerate(self.calls)])

    def jitter(self, count: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 1]).normal(0, _JITTER, (len(self.calls), count, self.space.size))

    def judged(self, params: Params) -> Params:
        return {name: np.exp(values) if name.startswith("log_") else values for name, values in params.items()}

    def as_fit(self, params: Params, sampling: Sampling, starts: Starts) -> SeparableFit:
        # A feature that is left out borrows a neighbour's values, which are finite and have no effect.
        source = np.maximum(np.cumsum(self.problems.total_weight > 0) - 1, 0).reshape(self.problems.shape[1:])
        params = {name: np.moveaxis(values[source], 2, 0) for name, values in params.items()}
        return SeparableFit(params, has_converged(starts.status)[source], starts.n_iter[source], sampling)


def as_fits(found: Optima, shape: tuple[int, ...]) -> list[SeparableFit]:
    if not np.isfinite(found.objective).all():
        raise ValueError(
            "The likelihood is not finite under this prior. Every θ in the prior's support must be valid for the "
            "likelihood, and the prior's parameters should start near the data."
        )
    found = jax.tree.map(lambda values: values.reshape(shape + values.shape[1:]), found)
    fits = []
    for fit in map(found.pick, range(shape[0])):
        params, stalled = {name: own[None] for name, own in fit.params.items()}, fit.status == Status.LINE_SEARCH_FAILED
        fits.append(SeparableFit(params, has_converged(fit.status), fit.n_iter, stalled=stalled))
    return fits


def of_statistics(
    model: Callable[..., Any], moments: Moments, y: np.ndarray, folds: Sequence[SeparableFold], shared: Params
) -> Problems:
    """Each problem runs `model` on one feature of the bags of one class, so its sites have the shape (1, 1)."""
    shape = (len(folds), y.max() + 1, moments.mean.shape[1])
    fold_of, class_of, feature_of = np.indices(shape).reshape(3, -1)
    members = [np.flatnonzero(y == code) for code in range(shape[1])]
    length = size_class(max(32, *map(len, members)), 2 if len(folds) == 1 else 16)
    bags = np.array([np.resize(indices, length) for indices in members])
    is_member = np.arange(length) < np.array(list(map(len, members)))[:, None]
    weights = (np.array([fold.weights[bags] for fold in folds]) * is_member).reshape(-1, length)

    def column(values: np.ndarray) -> PerProblem:
        return PerProblem(values[bags].transpose(0, 2, 1).reshape(-1, length, 1), class_of * shape[2] + feature_of)

    def per_feature(*values: np.ndarray) -> PerProblem:
        return PerProblem(np.reshape(values, (-1, 1)), fold_of * shape[2] + feature_of)

    def per_problem(*values: np.ndarray) -> PerProblem:
        return PerProblem.each(np.reshape(values, (-1, 1, 1)))

    count, mean, variance = map(column, moments)
    shift, inverse_scale = jax.tree.map(per_feature, *(fold.scaling for fold in folds))
    of_problems = PerProblem(weights, fold_of * shape[1] + class_of)
    if any(fold.design_effect is not None for fold in folds):
        discounts = np.reshape([fold.discounts(shape[1:]) for fold in folds], (-1, 1))
        of_problems = PerProblem.each(weights[of_problems.index] * discounts)
    batch = BagStatistics(count, mean, variance, of_problems, shift, inverse_scale)
    start, hyper = jax.tree.map(per_problem, *((fold.start, fold.hyper) for fold in folds))
    in_use = np.array([fold.scaling.inverse_scale > 0 for fold in folds])[fold_of, feature_of]
    total_weight = of_problems.values.sum(axis=1)[of_problems.index] * in_use
    lanes = int(np.clip(_CELLS_PER_PASS // length, 1, _MOST_LANES))
    return Problems(Call.of(model, batch, None, hyper | shared), start, total_weight, shape, lanes)


def record(
    model: Callable[..., Any], moments: Moments, scaling: Scaling, params: Params, hyper: Params, names: tuple[str, ...]
) -> list[np.ndarray]:
    """The model's named (bags, features) sites under each class, as (classes, bags, features) arrays."""
    n_bags = len(moments.mean)
    padding = size_class(max(64, n_bags), 2) - n_bags
    count, mean, variance = (np.pad(values, [(0, padding), (0, 0)]) for values in moments)
    batch = BagStatistics(count, mean, variance, np.ones(n_bags + padding), *scaling)
    return [np.asarray(values)[:, :n_bags] for values in _record(model, names, batch, params, hyper)]


@compiled(2)
def _record(
    model: Callable[..., Any], names: tuple[str, ...], batch: BagStatistics, params: Params, hyper: Params
) -> Any:
    def under_class(params: Params, hyper: Params) -> list[Any]:
        params, hyper = jax.tree.map(lambda values: values[None], (params, hyper))
        trace = run(Call.of(model, batch, None, hyper), params)
        return [trace[name]["value"] for name in names]

    return jax.vmap(under_class)(params, hyper)
