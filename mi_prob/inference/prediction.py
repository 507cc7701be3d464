"""Run a fitted `Problem` on bags, a block of bags and a few draws at a time, so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logsumexp

from mi_prob.inference.calls import Call, Varying, map_problems, take, varying_leaves
from mi_prob.inference.minimise import Status
from mi_prob.inference.problem import Fit, Problem, lanes_for, stack_folds
from mi_prob.inference.sites import OBSERVATION, Params, run
from mi_prob.moments import Scaling, blocks
from mi_prob.preparation import Dataset, Fold, Layout

_CELLS_PER_PASS = 2**21
# Draws × instances that are held at once for quantiles.
_CELLS_FOR_QUANTILES = 2**23
_FEWEST_FOR_QUANTILES = 100


class Prediction(NamedTuple):
    log_proba: np.ndarray
    """(draws, bags, classes), where a class is a value of the site "y"."""
    instance_logit: np.ndarray | None
    """(draws, instances)"""


def predict(problem: Problem, fit: Fit, data: Dataset, instances: bool = False) -> Prediction:
    """Every draw's prediction."""
    parts = [_join(list(_of_block(problem, fit, block, instances))) for block in _blocks(data)]
    return _join(parts, axis=1)


def predict_unscaled(
    model: Callable[..., Any], hyper: Params, params: Params, instances: np.ndarray, sizes: np.ndarray
) -> Prediction:
    """Run a model at given values, on features as they are."""
    ones = np.ones(instances.shape[1])
    fold = Fold(np.ones(len(sizes)), Scaling(0 * ones, ones), Scaling(ones[:0], ones[:0]))
    fit = Fit({name: values[None] for name, values in params.items()}, fold, np.nan, Status.SMALL_GRADIENT, 0)
    return predict(Problem(model, hyper), fit, Dataset(instances, np.empty((len(sizes), 0)), sizes), instances=True)


def mean_log_proba(problem: Problem, fit: Fit, data: Dataset) -> np.ndarray:
    """(bags, classes): the log of the mean probability over the draws."""

    def total(block: Dataset) -> np.ndarray:
        sums = np.full((len(block.sizes), problem.n_classes), -np.inf)
        for part in _of_block(problem, fit, block, False):
            sums = np.logaddexp(sums, logsumexp(part.log_proba, axis=0))
        return sums

    return np.concatenate([total(block) for block in _blocks(data)]) - np.log(fit.n_draws)


def mean_instance_proba(problem: Problem, fit: Fit, data: Dataset) -> np.ndarray:
    totals = [
        sum(expit(part.instance_logit).sum(axis=0) for part in _of_block(problem, fit, block, True))
        for block in _blocks(data)
    ]
    return np.concatenate(totals) / fit.n_draws


def summarise_instances(
    problem: Problem, fit: Fit, data: Dataset, summary: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply `summary` to (draws, instances) probabilities. A bag too large for all the draws gets every k-th."""
    parts = []
    for block in _blocks(data, _CELLS_FOR_QUANTILES // fit.n_draws):
        kept = max(_FEWEST_FOR_QUANTILES, _CELLS_FOR_QUANTILES // len(block.features))
        thinned = {name: values[:: max(1, fit.n_draws // kept)] for name, values in fit.params.items()}
        parts.append(summary(expit(predict(problem, fit._replace(params=thinned), block, True).instance_logit)))
    return np.concatenate(parts)


def predict_folds(problem: Problem, fits: Sequence[Fit], data: Dataset, instances: bool = False) -> Prediction:
    """Predict all of `data` from each point estimate. The fits take the place of draws."""
    folds = stack_folds([fit.fold._replace(weights=np.ones(len(data.sizes))) for fit in fits])
    with jax.enable_x64(True):
        layout = Layout(data, 16, bag_means=problem.bag_means and not instances)
    params = _join([fit.params for fit in fits])
    return _join(list(_in_passes(problem, layout.batch(folds, Varying.each), params, data, instances)))


def _blocks(data: Dataset, most_rows: int = _CELLS_PER_PASS) -> Iterator[Dataset]:
    most_rows = min(most_rows, _CELLS_PER_PASS // max(data.features.shape[1], 8))
    return (data.part(bags, rows) for bags, rows in blocks(data.sizes, most_rows))


def _of_block(problem: Problem, fit: Fit, block: Dataset, instances: bool) -> Iterator[Prediction]:
    with jax.enable_x64(True):
        layout = Layout(block, 1, (fit.fold.features.mean, fit.fold.covariates.mean))
    batch = layout.batch(fit.fold._replace(weights=np.ones(len(block.sizes))))
    return _in_passes(problem, batch, fit.params, block, instances)


def _in_passes(problem: Problem, batch: Any, params: Params, data: Dataset, instances: bool) -> Iterator[Prediction]:
    call = Call.of(problem.model, batch, None, problem.hyper | problem.predictive_hyper)
    n_draws = len(next(iter(params.values())))
    lanes = min(n_draws, lanes_for(batch.n_instances, _CELLS_PER_PASS))
    for first in range(0, n_draws, lanes):
        draws, wanted = np.arange(first, first + lanes) % n_draws, slice(n_draws - first)
        drawn = {name: values[draws] for name, values in params.items()}
        # Not held across a yield, where it would change the caller's precision.
        with jax.enable_x64(True):
            log_proba, logit = jax.device_get(
                _run_draws(varying_leaves(call), problem.n_classes, instances, take(call, draws), drawn)
            )
        yield Prediction(
            log_proba[wanted, : len(data.sizes)], None if logit is None else logit[wanted, : len(data.features)]
        )


def _join(parts: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=axis), *parts)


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
