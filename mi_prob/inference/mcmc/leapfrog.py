"""Leapfrog steps of many chains at once, so that their gradients are one matrix product."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mi_prob.batch import Batch, repacking
from mi_prob.inference.calls import Call, map_problems
from mi_prob.inference.compiling import Effort, compiled, on_device
from mi_prob.inference.sites import Space


class Point(NamedTuple):
    """Each array has the leading axes (problems, chains)."""

    position: Any
    gradient: Any
    potential: Any


Leap = Callable[[Point, np.ndarray, np.ndarray, np.ndarray, np.ndarray], tuple[Point, Any]]
"""From a point, its momentum, and per problem a preconditioner, the chains' step sizes and a number of steps.

It gives the new point, and the momentum as it was in the middle of the last step.
"""


def side_by_side(space: Space, calls: Sequence[Call], in_tiles: bool = False) -> Leap:
    """One compiled loop for all problems. An array that they all share is held once."""
    batch = calls[0].batch
    if in_tiles and all(call.batch.columns.values is batch.columns.values for call in calls):
        tiled = repacking.in_tiles(batch)
        calls = [replace(call, batch=repacking.with_rows_of(tiled, call.batch)) for call in calls]
    columns = list(zip(*map(jax.tree.leaves, calls), strict=True))
    varying = tuple(any(leaf is not column[0] for leaf in column) for column in columns)
    leaves = [np.stack(column) if flag else column[0] for column, flag in zip(columns, varying, strict=True)]
    call = jax.tree.unflatten(jax.tree.structure(calls[0]), leaves)
    call = on_device(_changed(call, repacking.in_single_precision, repacking.transposed))
    last_root: list[Any] = [None, None]

    def leap(point: Point, momentum: np.ndarray, root: np.ndarray, size: np.ndarray, count: np.ndarray) -> Any:
        # The preconditioner is large and seldom changes.
        if root is not last_root[0]:
            last_root[:] = root, on_device(root)
        return _loop(space, varying, call, point, momentum, last_root[1], size, count)

    return leap


def streamed(space: Space, epoch: Callable[[], Iterable[Call]]) -> Leap:
    """For one problem, whose density is the mean over an epoch's minibatches."""

    def slope(position: np.ndarray) -> Any:
        calls = (_changed(call, repacking.in_single_precision) for call in epoch())
        parts = [jax.device_get(_slope(space, call, position)) for call in calls]
        return jax.tree.map(lambda *values: np.mean(values, axis=0), *parts)

    def leap(point: Point, momentum: np.ndarray, *tuning: np.ndarray) -> Any:
        point, momentum, (root, size, count) = jax.tree.map(lambda values: values[0], (point, momentum, tuning))
        with np.errstate(all="ignore"):
            for trip in range(count):
                point, momentum = _step(slope, point, momentum, root, size, 1.0 if trip else 0.5)
        return jax.tree.map(lambda values: values[None], (point, momentum))

    return leap


def _changed(call: Call, *changes: Callable[[Batch], Batch]) -> Call:
    # A user's model may count on float64.
    is_built_in = isinstance(call.batch, Batch) and not call.meaning
    for change in changes if is_built_in else ():
        call = replace(call, batch=change(call.batch))
    return call


def _step(slope: Callable[[Any], Any], point: Point, momentum: Any, root: Any, size: Any, kick: Any) -> Any:
    momentum = momentum - kick * size[:, None] * (point.gradient * root if root.ndim == 1 else point.gradient @ root)
    # This way round, XLA does not transpose the preconditioner at every step.
    position = point.position + size[:, None] * (momentum * root if root.ndim == 1 else (root @ momentum.T).T)
    potential, gradient = slope(position)
    return Point(position, gradient, potential), momentum


@compiled(1)
def _slope(space: Space, call: Call, positions: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(partial(space.negative_log_density, call)))(positions)


@compiled(2, Effort.MOST)
def _loop(space: Space, varying: tuple[bool, ...], calls: Call, point: Point, momentum: Array, *tuning: Array) -> Any:
    """A problem that has taken its steps waits for the others."""

    def step(trip: Array, call: Call, point: Point, momentum: Array, root: Array, size: Array, count: Array) -> Any:
        size, kick = jnp.where(trip < count, size, 0), jnp.where(trip == 0, 0.5, 1)
        return _step(partial(_slope.function, space, call), point, momentum, root, size, kick)

    return lax.fori_loop(
        0,
        tuning[2].max(),
        lambda trip, carry: map_problems(partial(step, trip), calls, varying, *carry, *tuning),
        (point, momentum),
    )
