"""Run a fitted `Problem` on bags, a block of bags and a few draws at a time, so that memory stays bounded."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob.batch import Dataset, Fold, Layout, Scaling
from mi_prob.inference.calls import Call, map_problems, take, varying_leaves
from mi_prob.inference.compiling import Effort, compiled
from mi_prob.inference.density import stack
from mi_prob.inference.passes import Passes
from mi_prob.inference.problem import Fit, Problem, lanes_for, padding_for
from mi_prob.inference.sites import Params, run
from mi_prob.inference.trace_queries import Expected, Readout, Recorded

_CELLS_PER_PASS = 2**21
# Draws × instances that are held at once for quantiles.
_CELLS_FOR_QUANTILES = 2**23
_FEWEST_FOR_QUANTILES = 100
_MOST_DRAWS_OF_LIGHT_WORK, _MOST_CELLS_OF_LIGHT_WORK = 16, 2**18


class Query(NamedTuple):
    """What to read for each bag and for each instance."""

    bags: Readout | None = None
    instances: Readout | None = None


class Prediction(NamedTuple):
    """The answer to a `Query`, as (draws, bags, ...) and (draws, instances, ...). What was not asked for is None."""

    bags: Any
    instances: Any


def usual(problem: Problem, instances: bool = False) -> Query:
    """The outcome's own prediction, and perhaps its site of instances."""
    return Query(Expected(problem.outcome), Recorded(problem.outcome.instance_site) if instances else None)


def predict(
    problem: Problem, fit: Fit, data: Dataset, query: Query, y: np.ndarray | None = None, seed: int = 0
) -> Prediction:
    """Every draw's prediction."""
    parts = [
        _join(list(in_passes(problem, fit, block, query, None if y is None else y[bags], [seed, bags.start])))
        for bags, block in data.in_blocks()
    ]
    return _join(parts, axis=1)


def predict_unscaled(
    problem: Problem, params: Params, instances: np.ndarray, sizes: np.ndarray, query: Query, seed: Any = 0
) -> Prediction:
    """Run a model at given values, on features as they are."""
    ones = np.ones(instances.shape[1])
    fold = Fold(np.ones(len(sizes)), Scaling(0 * ones, ones), Scaling(ones[:0], ones[:0]))
    fit = Fit({name: values[None] for name, values in params.items()}, fold)
    return predict(problem, fit, Dataset.plain(instances, sizes), query, seed=seed)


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


def predict_folds(problem: Problem, fits: Sequence[Fit], data: Dataset, query: Query, y: Any = None) -> Prediction:
    """Predict all of `data` from each point estimate. The fits take the place of draws."""
    data = problem.prepare(data)
    folds = stack([fit.fold._replace(weights=np.ones(len(data.sizes))) for fit in fits])
    params = _join([fit.params for fit in fits])
    if problem.runs_in_blocks and data.needs_blocks and (query.instances or not problem.needs_only_bag_means):
        with Passes(problem, data, folds, y).running() as run:
            parts = zip(run(_of_block, problem, params, query), data.blocks.plan, strict=True)
        return _join([_first(part, [run.stop - run.start for run in block[:2]]) for part, block in parts], axis=1)
    layout = Layout(data, padding_for(len(fits)), bag_means=problem.needs_only_bag_means and not query.instances)
    return _join(list(_run(problem, problem.call(layout, folds, y), params, _counts(data), query, [0])))


def _of_block(call: Call, problem: Problem, params: Params, query: Query) -> Prediction:
    return _join(list(_run(problem, call, params, (None, None), query, [0])))


def _first(found: Prediction, counts: Any, draws: slice = slice(None)) -> Prediction:
    """So many bags and instances, without the padding after them."""
    return Prediction(*(each if each is None else each[draws, :n] for each, n in zip(found, counts, strict=True)))


def in_passes(
    problem: Problem, fit: Fit, block: Dataset, query: Query, y: Any = None, seed: Any = (0,)
) -> Iterator[Prediction]:
    """One block's predictions, a few draws at a time."""
    block = problem.prepare(block)
    layout = Layout(block, 1, fit.fold.origins, bag_means=problem.needs_only_bag_means and not query.instances)
    call = problem.call(layout, fit.fold._replace(weights=np.ones(len(block.sizes))), y)
    return _run(problem, call, fit.params, _counts(block), query, seed)


def _counts(data: Dataset) -> tuple[int, int]:
    return len(data.sizes), len(data.features)


def _run(problem: Problem, call: Call, params: Params, counts: Any, query: Query, seed: Any) -> Iterator[Prediction]:
    n_draws = len(next(iter(params.values())))
    lanes = min(n_draws, lanes_for(call.batch.n_instances * math.prod(problem.outcome.shape), _CELLS_PER_PASS))
    seeds = np.random.default_rng(seed).integers(2**62, size=n_draws)
    # Many draws may be of labels, whose samplers loop.
    is_light = n_draws <= _MOST_DRAWS_OF_LIGHT_WORK and n_draws * call.batch.n_instances <= _MOST_CELLS_OF_LIGHT_WORK
    program = replace(_run_draws, effort=Effort.LEAST) if is_light else _run_draws
    for first in range(0, n_draws, lanes):
        draws, wanted = np.arange(first, first + lanes) % n_draws, slice(n_draws - first)
        drawn = {name: values[draws] for name, values in params.items()}
        found = jax.device_get(program(varying_leaves(call), query, take(call, draws), drawn, seeds[draws]))
        yield _first(found, counts, wanted)


def _join(parts: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=axis), *parts)


@compiled(2)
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
