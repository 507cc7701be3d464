"""Run a fitted `Problem` on bags, a block of bags and a few draws at a time, so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout
from mi_prob.batch.moments import Scaling
from mi_prob.inference import readouts
from mi_prob.inference.calls import Call, Varying, map_problems, take, varying_leaves
from mi_prob.inference.minimise import Status
from mi_prob.inference.problem import Fit, Problem, lanes_for, stack_folds
from mi_prob.inference.readouts import INSTANCE_LOGIT, Readout, Recorded
from mi_prob.inference.sites import Params, run

_CELLS_PER_PASS = 2**21
# Draws × instances that are held at once for quantiles.
_CELLS_FOR_QUANTILES = 2**23
_FEWEST_FOR_QUANTILES = 100


class Query(NamedTuple):
    """What to read for each bag and for each instance."""

    bags: Readout | None = None
    instances: Readout | None = None


class Prediction(NamedTuple):
    """The answer to a `Query`, as (draws, bags, ...) and (draws, instances, ...). What was not asked for is None."""

    bags: Any
    instances: Any


def usual(problem: Problem, instances: Readout | None = None) -> Query:
    """Each class's log probability, or without classes the mean."""
    return Query(readouts.LogProba(problem.n_classes) if problem.n_classes else readouts.mean, instances)


def predict(
    problem: Problem, fit: Fit, data: Dataset, query: Query | None = None, y: np.ndarray | None = None, seed: int = 0
) -> Prediction:
    """Every draw's prediction. `y` is on the model's scale."""
    parts = [
        _join(list(_of_block(problem, fit, block, query, None if y is None else y[bags], [seed, bags.start])))
        for bags, block in data.in_blocks()
    ]
    return _join(parts, axis=1)


def predict_unscaled(
    model: Callable[..., Any],
    hyper: Params,
    params: Params,
    instances: np.ndarray,
    sizes: np.ndarray,
    query: Query | None = None,
    seed: Any = 0,
) -> Prediction:
    """Run a model at given values, on features as they are. By default it has classes and instance logits."""
    ones, problem = np.ones(instances.shape[1]), Problem(model, hyper, hyper.get("n_classes", 2))
    fold = Fold(np.ones(len(sizes)), Scaling(0 * ones, ones), Scaling(ones[:0], ones[:0]))
    fit = Fit({name: values[None] for name, values in params.items()}, fold, np.nan, Status.SMALL_GRADIENT, 0)
    data = Dataset.plain(instances, sizes)
    return predict(problem, fit, data, query or usual(problem, INSTANCE_LOGIT), seed=seed)


def mean_log_proba(problem: Problem, fit: Fit, data: Dataset) -> np.ndarray:
    """(bags, classes): the log of the mean probability over the draws."""
    totals = [
        logsumexp([logsumexp(part.bags, axis=0) for part in _of_block(problem, fit, block)], axis=0)
        for _, block in data.in_blocks()
    ]
    return np.concatenate(totals) - np.log(fit.n_draws)


def mean_over_draws(
    problem: Problem, fit: Fit, data: Dataset, query: Query, pick: Callable[[Prediction], np.ndarray]
) -> np.ndarray:
    totals = [
        sum(pick(part).sum(axis=0) for part in _of_block(problem, fit, block, query)) for _, block in data.in_blocks()
    ]
    return np.concatenate(totals) / fit.n_draws


def summarise_instances(
    problem: Problem, fit: Fit, data: Dataset, site: Recorded, summary: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply `summary` to the site's (draws, instances, ...) values. A bag too large for all draws gets every k-th."""
    parts = []
    for _, block in data.in_blocks(_CELLS_FOR_QUANTILES // fit.n_draws):
        kept = max(_FEWEST_FOR_QUANTILES, _CELLS_FOR_QUANTILES // len(block.features))
        thinned = {name: values[:: max(1, fit.n_draws // kept)] for name, values in fit.params.items()}
        parts.append(summary(predict(problem, fit._replace(params=thinned), block, Query(instances=site)).instances))
    return np.concatenate(parts)


def predict_folds(problem: Problem, fits: Sequence[Fit], data: Dataset, instances: Readout | None = None) -> Prediction:
    """Predict all of `data` from each point estimate. The fits take the place of draws."""
    folds = stack_folds([fit.fold._replace(weights=np.ones(len(data.sizes))) for fit in fits])
    with jax.enable_x64(True):
        layout = Layout(data, 16, bag_means=problem.bag_means and not instances)
    batch, params = layout.batch(folds, Varying.each), _join([fit.params for fit in fits])
    return _join(list(_in_passes(problem, batch, None, params, data, usual(problem, instances), [0])))


def _of_block(
    problem: Problem, fit: Fit, block: Dataset, query: Query | None = None, y: Any = None, seed: Any = (0,)
) -> Iterator[Prediction]:
    block, query = problem.prepare(block), query or usual(problem)
    origins = (fit.fold.features.mean, fit.fold.covariates.mean)
    with jax.enable_x64(True):
        layout = Layout(block, 1, origins, bag_means=problem.bag_means and not query.instances)
    batch = layout.batch(fit.fold._replace(weights=np.ones(len(block.sizes))))
    labels = None if y is None else layout.labels(y)
    return _in_passes(problem, batch, labels, fit.params, block, query, seed)


def _in_passes(
    problem: Problem, batch: Any, y: Any, params: Params, data: Dataset, query: Query, seed: Any
) -> Iterator[Prediction]:
    call = Call.of(problem.model, batch, y, problem.hyper | problem.predictive_hyper)
    n_draws = len(next(iter(params.values())))
    lanes = min(n_draws, lanes_for(batch.n_instances * max(1, (problem.n_classes or 0) - 1), _CELLS_PER_PASS))
    seeds = np.random.default_rng(seed).integers(2**62, size=n_draws)
    for first in range(0, n_draws, lanes):
        draws, wanted = np.arange(first, first + lanes) % n_draws, slice(n_draws - first)
        drawn = {name: values[draws] for name, values in params.items()}
        # Not held across a yield, where it would change the caller's precision.
        with jax.enable_x64(True):
            found = jax.device_get(_run_draws(varying_leaves(call), query, take(call, draws), drawn, seeds[draws]))
        counts = (len(data.sizes), len(data.features))
        yield Prediction(*(each if each is None else each[wanted, :n] for each, n in zip(found, counts, strict=True)))


def _join(parts: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=axis), *parts)


@partial(jax.jit, static_argnames=("varying", "query"))
def _run_draws(varying: tuple[bool, ...], query: Query, call: Call, params: Params, seeds: Array) -> Prediction:
    def run_one(call: Call, params: Params, seed: Array) -> Prediction:
        trace, key = run(call, params), jax.random.key(seed)
        found = Prediction(*(readout and readout(trace, key) for readout in query))
        if isinstance(query.instances, Recorded) and jnp.shape(found.instances)[:1] != (call.batch.n_instances,):
            raise ValueError(
                f'The model must record one value per instance with numpyro.deterministic("{query.instances.name}", z).'
            )
        return found

    return map_problems(run_one, call, varying, params, seeds)
