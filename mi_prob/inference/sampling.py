"""The posterior or the prior of any `Problem`, for one weighting of the bags."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from mi_prob._support.progress import Report, part_of
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.layout import Layout
from mi_prob.batch.minibatches import Minibatches
from mi_prob.inference import draws, normal
from mi_prob.inference.calls import Call
from mi_prob.inference.draws import Draws
from mi_prob.inference.engine import check_space, find_optima
from mi_prob.inference.minimise import Status
from mi_prob.inference.problem import Fit, Problem, lanes_for
from mi_prob.inference.settings import NUTS, SVI, Laplace, Method
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.tracing import find_space

# A chain in a mode this far below the best, in log density, would hold a share of the draws that it has no claim to.
_NEGLIGIBLE = 5.0
_JITTER = 0.2
# An optimum so many standard deviations from an approximation is another mode.
_FAR = 5.0


class _Starts(NamedTuple):
    positions: np.ndarray
    """(starts, size), the best first."""
    status: Status = Status.SMALL_GRADIENT
    n_iter: int = 0
    optima: Params | None = None
    """All that are about as good as the best."""


def sample_posterior(
    problem: Problem, method: Method, data: Dataset, y: np.ndarray, fold: Fold, given: Params, report: Report
) -> Fit:
    """`given` holds starts, as from `Problem.starts`."""
    with jax.enable_x64(True):
        if isinstance(method, SVI):
            minibatches = Minibatches(data, y, fold, method.max_instances)
            batch, labels = next(minibatches.epoch(np.random.default_rng(problem.seed)))
        else:
            layout = Layout(data, 4, bag_means=problem.bag_means)
            batch, labels = layout.batch(fold), layout.labels(fold.standardised(y))
        call, lanes = Call.of(problem.model, batch, labels, problem.hyper), lanes_for(batch.n_instances)
        space = find_space(call).unconstrained()
        check_space(problem, space, given)
        if isinstance(method, Laplace):
            normal.check_size_for_laplace(space)
        count = method.chains if isinstance(method, NUTS) else 1
        if isinstance(method, Laplace) or (problem.count_starts(given) > 1 and not space.hierarchical):
            starts = _at_optima(problem, space, call, data, y, fold, given, count, part_of(report, 0.1))
        else:
            starts = _scattered(problem, space, call, given, count)
        positions, seed, report = starts.positions, problem.seed, part_of(report, 0.9 if starts.n_iter else 1)
        if isinstance(method, NUTS):
            # Chains must start apart for R-hat to mean anything.
            positions = positions + [_JITTER * Problem.noise(problem, count + k, space) for k in range(count)]
            found = draws.by_nuts(method, space, [call], positions[None], problem.target_accept, seed, lanes, report)
        elif isinstance(method, Laplace):
            found = draws.by_laplace(method, space, [call], positions, seed, lanes, report)
        else:
            found = _by_svi(method, space, call, minibatches, positions[0], seed, lanes, report)
    params = problem.without_symmetries({name: values[0] for name, values in found.params.items()})
    sampling = found.sampling
    if starts.optima and not isinstance(method, NUTS):
        sampling = sampling._replace(misses_a_mode=_misses_a_mode(problem, params, starts.optima))
    # Only the Laplace approximation rests on its start having converged.
    status = starts.status if isinstance(method, Laplace) else Status.SMALL_GRADIENT
    return Fit(params, fold, -sampling.stats["lp"].mean(), status, starts.n_iter, sampling)


def sample_prior(problem: Problem, data: Dataset, y: np.ndarray, fold: Fold, count: int) -> tuple[Problem, Fit]:
    """Also returns the problem with the number of classes that its model turns out to have."""
    with jax.enable_x64(True):
        smallest = data.sizes.argmin()
        one_bag = Layout(data.select(np.array([smallest])).load(), 1)
        batch = one_bag.batch(fold._replace(weights=fold.weights.sum(keepdims=True)))
        call = Call.of(problem.model, batch, one_bag.labels(y[[smallest]]), problem.hyper)
        space = find_space(call)
        params = draws.from_prior(space, call, count, problem.seed)
    problem = replace(problem, n_classes=problem.n_classes and (space.n_outcomes or problem.n_classes))
    return problem, Fit(params, fold, np.nan, Status.SMALL_GRADIENT, 0)


def _scattered(problem: Problem, space: Space, call: Call, given: Params, count: int) -> _Starts:
    first = {name: values[0] for name, values in given.items()}
    noises = [Problem.noise(problem, chain + (count > 1), space) for chain in range(count)]
    return _Starts(np.array([draws.place(space, call, first, noise) for noise in noises]))


def _at_optima(
    problem: Problem,
    space: Space,
    call: Call,
    data: Dataset,
    y: np.ndarray,
    fold: Fold,
    given: Params,
    count: int,
    report: Report,
) -> _Starts:
    """The best optimum, and then of those that are about as good, each time the farthest from the ones taken."""
    found, _ = find_optima(problem, data, y, [fold], report, [given], unconstrained=True)
    found = found.pick(np.argsort(np.nan_to_num(found.objective, nan=np.inf)))
    status = problem.final_status(found.status[0])
    good = found.pick(found.objective <= found.objective[0] + _NEGLIGIBLE)
    params = problem.without_symmetries(good.params)
    positions = np.array(
        [
            draws.place(space, call, {name: values[k] for name, values in params.items()}, np.zeros(space.size))
            for k in range(len(good.objective))
        ]
    )
    taken = [0]
    while len(taken) < min(count, len(positions)):
        taken.append(int(np.linalg.norm(positions[:, None] - positions[taken], axis=2).min(axis=1).argmax()))
    return _Starts(positions[np.resize(taken, count)], status, max(1, int(found.n_iter[0])), params)


def _misses_a_mode(problem: Problem, params: Params, optima: Params) -> bool:
    joined = problem.without_symmetries({name: np.concatenate([params[name], optima[name]]) for name in optima})
    pairs = (np.split(values, [len(params[name])]) for name, values in joined.items())
    return any((np.abs(modes - drawn.mean(axis=0)) > _FAR * drawn.std(axis=0) + 1e-9).any() for drawn, modes in pairs)


def _by_svi(
    settings: SVI,
    space: Space,
    call: Call,
    minibatches: Minibatches,
    start: np.ndarray,
    seed: int,
    lanes: int,
    report: Report,
) -> Draws:
    rng = np.random.default_rng([seed, 1])

    def epoch() -> Iterator[Call]:
        return (replace(call, batch=batch, y=labels) for batch, labels in minibatches.epoch(rng))

    if minibatches.is_whole:
        stream: Iterator[Call] = itertools.repeat(jax.device_put(call))
    else:
        stream = itertools.chain.from_iterable(epoch() for _ in itertools.count())
    guide = normal.variational(settings, space, stream, start, seed, report)
    return draws.from_guide(settings, guide, space, epoch(), seed + 1, lanes)
