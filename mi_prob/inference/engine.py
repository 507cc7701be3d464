"""Fit any `Problem` to any number of weightings of one data set, and predict from the fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob.inference.calls import Call, Varying, map_problems, narrow, take, varying_leaves
from mi_prob.inference.minimise import Status, Stopping
from mi_prob.inference.point import Curvature, Estimates, Task, maximise
from mi_prob.inference.sites import OBSERVATION, Params, Space, find_space, run
from mi_prob.moments import blocks
from mi_prob.preparation import Dataset, Fold, Layout

Report = Callable[[float], Any]

# Instances × problems in one pass. A few dozen float64 arrays of this size are alive at a time.
_CELLS_PER_PASS = 2**20
_MOST_LANES = 128
_CELLS_PER_PREDICTION = 2**21


@dataclass(frozen=True)
class Problem:
    """What the engine needs of a model. Subclasses say where to start and how to report the parameters."""

    model: Callable[..., Any]
    hyper: dict[str, Any]
    """The model's keyword arguments. A `Varying` leaf has one value per fold."""
    n_classes: int = 2
    n_starts: int = 1
    seed: int = 0
    max_iter: int = 1000
    tol: float = 1e-7
    """On the largest entry of the gradient, per bag."""
    curvature: Curvature = field(default_factory=Curvature)
    has_kinks: bool = False
    """Whether a maximum may lie on a kink, where the gradient never fades and the solver ends by finding no step."""
    screening: tuple[int, int] | None = None
    """(steps, survivors): a fold with more starts than survivors drops the worse ones after so many steps."""
    predictive_hyper: dict[str, Any] = field(default_factory=dict)
    """Arguments that differ in prediction."""
    bag_means: bool = False
    """Whether the likelihood sees a bag only through the mean of `batch.dot`, so that fitting needs no instances."""

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        """Values of some unknowns, with a leading axis of starts, from the bags of positive weight only."""
        return {}

    def noise(self, start: int, space: Space) -> np.ndarray:
        """Where the other unknowns start. Never exactly 0, where symmetric models have a saddle point."""
        spread = np.concatenate([np.full(size, max(size, 1) ** -0.5) for size in space.sizes])
        return np.random.default_rng([self.seed, start]).normal(0, spread * (1 if start else 0.1))

    def in_user_units(self, params: dict[str, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
        """Undo the standardisation, for parameters with a leading axis of draws."""
        return params


class Fit(NamedTuple):
    """A fitted model. Every parameter has a leading axis of draws, of length 1 for a point estimate."""

    params: dict[str, np.ndarray]
    fold: Fold
    objective: float
    status: Status
    n_iter: int


class Prediction(NamedTuple):
    log_proba: np.ndarray
    """(draws, bags, classes), where a class is a value of the site "y"."""
    instance_logit: np.ndarray | None
    """(draws, instances)"""


def fit_folds(
    problem: Problem,
    data: Dataset,
    y: np.ndarray,
    folds: Sequence[Fold],
    report: Report = lambda share: None,
    starts: Sequence[Params] | None = None,
) -> list[Fit]:
    """The best MAP estimate for each fold, over the problem's own starts unless others are given."""
    starts = starts or [problem.starts(data, y, fold) for fold in folds]
    counts = np.array([max(map(len, start.values()), default=problem.n_starts) for start in starts])
    fold_of = np.repeat(np.arange(len(folds)), counts)
    start_of = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    stacked = _stack(folds)
    with jax.enable_x64(True):
        # One fit at a time is usually one of many on similar data, as in scikit-learn's cross-validation, and gains
        # most from sharing compiled code. A batch of folds gains more from having little filler.
        layout = Layout(data, 2 if len(folds) == 1 else 16, bag_means=problem.bag_means)
        call = Call.of(problem.model, layout.batch(stacked, Varying.each), layout.pad(y), problem.hyper)
        stopping = Stopping(problem.max_iter, Varying.each(problem.tol * stacked.weights.sum(axis=1)), 1e-15)
        given = jax.tree.map(lambda *parts: Varying.each(np.concatenate(parts)), *starts)
        space = find_space(take(call, 0))
        _check_space(problem, space, given)
        lanes = _lanes(layout, _CELLS_PER_PASS)

        def solve(start: Params, fold_of: np.ndarray, max_iter: Any, share: float, noise: Any = None) -> Estimates:
            limits = narrow(stopping, fold_of)._replace(max_iter=Varying.each(np.full(len(fold_of), max_iter)))
            task = Task(narrow(call, fold_of), start, limits)
            return maximise(
                task, space, len(fold_of), lanes, problem.curvature, noise=noise, report=part_of(report, share)
            )

        def noise(index: int) -> np.ndarray:
            return problem.noise(start_of[index], space)

        steps, survivors = problem.screening or (0, counts.max())
        crowded = counts[fold_of] > survivors
        if not crowded.any():
            found = solve(given, fold_of, problem.max_iter, 1, noise)
        else:
            # The other folds take no step yet, so that each ends where it would if fitted alone.
            found = solve(given, fold_of, np.where(crowded, min(steps, problem.max_iter), 0), 0.5, noise)
            kept = _best_per_fold(found, fold_of, survivors)
            fold_of = fold_of[kept]
            found = solve(jax.tree.map(Varying.each, found.pick(kept).params), fold_of, problem.max_iter, 0.5)
    return [
        _as_fit(problem, found, best, fold) for best, fold in zip(_best_per_fold(found, fold_of, 1), folds, strict=True)
    ]


def part_of(report: Report, share: float) -> Report:
    """Progress on a step that is `share` of the whole."""
    return lambda done: report(done * share)


def _check_space(problem: Problem, space: Space, given: Params) -> None:
    if space.n_outcomes != problem.n_classes:
        allowed = "is not a class" if space.n_outcomes is None else f"has {space.n_outcomes} classes"
        raise ValueError(
            f'The labels have {problem.n_classes} classes, but the model\'s site "y" {allowed}. Use a Bernoulli '
            "for two classes; for more, a Categorical or scikit-learn's OneVsRestClassifier."
        )
    if strangers := set(given) - {unknown.name for unknown in space.unknowns}:
        raise ValueError(f"A starting value is given for {strangers.pop()!r}, which is not a site of the model.")


def predict(problem: Problem, fit: Fit, data: Dataset, instances: bool = False) -> Prediction:
    """Predict new bags, a block at a time so that memory stays bounded."""
    parts = []
    with jax.enable_x64(True):
        for bags, rows in blocks(data.sizes, _CELLS_PER_PREDICTION // max(data.features.shape[1], 8)):
            block = data.part(bags, rows)
            layout = Layout(block, 1, (fit.fold.features.mean, fit.fold.covariates.mean))
            batch = layout.batch(fit.fold._replace(weights=np.ones(len(block.sizes))))
            parts.append(_predict(problem, batch, fit.params, layout, block, instances))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *parts)


def predict_folds(problem: Problem, fits: Sequence[Fit], data: Dataset, instances: bool = False) -> Prediction:
    """Predict all of `data` from each point estimate. The fits take the place of draws."""
    folds = _stack([fit.fold._replace(weights=np.ones(len(data.sizes))) for fit in fits])
    params = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(fit.params for fit in fits))
    with jax.enable_x64(True):
        layout = Layout(data, 16, bag_means=problem.bag_means and not instances)
        return _predict(problem, layout.batch(folds, Varying.each), params, layout, data, instances)


def _predict(
    problem: Problem, batch: Any, params: Params, layout: Layout, data: Dataset, instances: bool
) -> Prediction:
    call = Call.of(problem.model, batch, None, problem.hyper | problem.predictive_hyper)
    n_draws = len(next(iter(params.values())))
    lanes = min(n_draws, _lanes(layout, _CELLS_PER_PREDICTION))
    parts = []
    for first in range(0, n_draws, lanes):
        draws = np.arange(first, first + lanes) % n_draws
        drawn = {name: values[draws] for name, values in params.items()}
        parts.append(
            jax.device_get(_run_draws(varying_leaves(call), problem.n_classes, instances, take(call, draws), drawn))
        )
    log_proba, logit = jax.tree.map(lambda *arrays: np.concatenate(arrays)[:n_draws], *parts)
    return Prediction(log_proba[:, : len(data.sizes)], None if logit is None else logit[:, : len(data.features)])


@partial(jax.jit, static_argnames=("varying", "n_classes", "instances"))
def _run_draws(varying: tuple[bool, ...], n_classes: int, instances: bool, call: Call, params: Params) -> Any:
    def run_one(call: Call, params: Params) -> tuple[Array, Array | None]:
        trace = run(call, params)
        log_proba = trace[OBSERVATION]["fn"].log_prob(jnp.arange(n_classes)[:, None]).T
        if not instances:
            return log_proba, None
        if jnp.shape(logit := trace.get("instance_logit", {}).get("value", 0)) != (call.batch.n_instances,):
            raise ValueError(
                'The model must record one value per instance with numpyro.deterministic("instance_logit", z).'
            )
        return log_proba, logit

    return map_problems(run_one, call, varying, params)


def _stack(folds: Sequence[Fold]) -> Fold:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *folds)


def _lanes(layout: Layout, cells: int) -> int:
    return int(np.clip(cells // layout.sizes.sum(), 1, _MOST_LANES))


def _best_per_fold(found: Estimates, fold_of: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((np.nan_to_num(found.objective, nan=np.inf), fold_of))
    return order[np.arange(len(order)) - np.searchsorted(fold_of, fold_of) < count]


def _as_fit(problem: Problem, found: Estimates, best: int, fold: Fold) -> Fit:
    status = Status(int(found.status[best]))
    if status == Status.INVALID_START:
        raise ValueError(
            "The model's log density or its gradient is not finite at the start; check the model and its priors."
        )
    if status == Status.LINE_SEARCH_FAILED and problem.has_kinks:
        status = Status.SMALL_DECREASE
    params = {name: values[[best]] for name, values in found.params.items()}
    return Fit(params, fold, float(found.objective[best]), status, int(found.n_iter[best]))
