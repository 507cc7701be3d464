"""Fit a model of the features as one small problem per fold, class and feature, all in one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mi_prob.inference.calls import Call, Varying, take
from mi_prob.inference.engine import Report
from mi_prob.inference.minimise import Stopping, has_converged
from mi_prob.inference.point import Curvature, Task, maximise
from mi_prob.inference.sites import Params, find_space, run
from mi_prob.moments import Moments, Scaling
from mi_prob.preparation import size_class
from mi_prob.statistics import BagStatistics

_CELLS_PER_PASS = 2**14
_MOST_LANES = 64
_CURVATURE = Curvature(memory=6)


class SeparableFold(NamedTuple):
    """One fold's part in the problems. The dicts hold (classes, features) arrays."""

    weights: np.ndarray
    scaling: Scaling
    start: dict[str, np.ndarray]
    hyper: dict[str, np.ndarray]


class SeparableFit(NamedTuple):
    """Each array has the shape (classes, features)."""

    params: dict[str, np.ndarray]
    objective: np.ndarray
    converged: np.ndarray
    n_iter: np.ndarray


def fit_separately(
    model: Callable[..., Any],
    moments: Moments,
    y: np.ndarray,
    folds: Sequence[SeparableFold],
    max_iter: int,
    tol: float,
    report: Report,
) -> list[SeparableFit]:
    """Each problem runs `model` on one feature of the bags of one class."""
    shape = (len(folds), y.max() + 1, moments.mean.shape[1])
    fold_of, class_of, feature_of = np.indices(shape).reshape(3, -1)
    members = [np.flatnonzero(y == code) for code in range(shape[1])]
    length = size_class(max(32, *map(len, members)), 2 if len(folds) == 1 else 16)
    bags = np.array([np.resize(indices, length) for indices in members])
    is_member = np.arange(length) < np.array(list(map(len, members)))[:, None]
    weights = (np.array([fold.weights[bags] for fold in folds]) * is_member).reshape(-1, length)

    def column(values: np.ndarray) -> Varying:
        return Varying(values[bags].transpose(0, 2, 1).reshape(-1, length, 1), class_of * shape[2] + feature_of)

    def per_feature(*values: np.ndarray) -> Varying:
        return Varying(np.reshape(values, (-1, 1)), fold_of * shape[2] + feature_of)

    def per_problem(*values: np.ndarray) -> Varying:
        return Varying.each(np.reshape(values, (-1, 1, 1)))

    count, mean, variance = map(column, moments)
    shift, inverse_scale = jax.tree.map(per_feature, *(fold.scaling for fold in folds))
    batch = BagStatistics(count, mean, variance, Varying(weights, fold_of * shape[1] + class_of), shift, inverse_scale)
    start, hyper = jax.tree.map(per_problem, *((fold.start, fold.hyper) for fold in folds))
    stopping = Stopping(max_iter, Varying(tol * weights.sum(axis=1), fold_of * shape[1] + class_of), 1e-15)
    with jax.enable_x64(True):
        call = Call.of(model, batch, None, hyper)
        lanes = int(np.clip(_CELLS_PER_PASS // length, 1, _MOST_LANES))
        found = maximise(
            Task(call, start, stopping), find_space(take(call, 0)), len(fold_of), lanes, _CURVATURE, report=report
        )
    found = jax.tree.map(lambda values: values.reshape(shape), found)
    fits = map(found.pick, range(len(folds)))
    return [SeparableFit(fit.params, fit.objective, has_converged(fit.status), fit.n_iter) for fit in fits]


def record(
    model: Callable[..., Any], moments: Moments, scaling: Scaling, params: Params, hyper: Params, names: tuple[str, ...]
) -> list[np.ndarray]:
    """The model's named (bags, features) sites under each class, as (classes, bags, features) arrays."""
    n_bags = len(moments.mean)
    filler = size_class(max(64, n_bags), 2) - n_bags
    count, mean, variance = (np.pad(values, [(0, filler), (0, 0)]) for values in moments)
    batch = BagStatistics(count, mean, variance, np.ones(n_bags + filler), *scaling)
    with jax.enable_x64(True):
        return [np.asarray(values)[:, :n_bags] for values in _record(model, names, batch, params, hyper)]


@partial(jax.jit, static_argnames=("model", "names"))
def _record(
    model: Callable[..., Any], names: tuple[str, ...], batch: BagStatistics, params: Params, hyper: Params
) -> Any:
    def under_class(params: Params, hyper: Params) -> list[Any]:
        params, hyper = jax.tree.map(lambda values: values[None], (params, hyper))
        trace = run(Call.of(model, batch, None, hyper), params)
        return [trace[name]["value"] for name in names]

    return jax.vmap(under_class)(params, hyper)
