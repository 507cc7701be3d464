"""NumPyro's NUTS kernel, run so that new data of the same shape reuses the compiled code.

Each chain is a job for a pool of threads. Under `vmap`, every chain would wait for the longest trajectory.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from joblib import cpu_count
from numpyro.infer.hmc import hmc

from mi_prob._support.checks import check_count, check_probability
from mi_prob._support.progress import Report, part_of
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled, on_device
from mi_prob.inference.density import SHARE_OF_STARTS, Density, Method, Sampling, Target, sites_at
from mi_prob.inference.mcmc.warmup import MOST_FOR_DENSE, warm_up
from mi_prob.inference.sites import NOT_FINITE, Space

# Control returns to Python about this often, for the progress bar and for Ctrl-C.
_SECONDS_PER_ROUND = 0.3
_MOST_PER_ROUND = 512
_MOST_FOR_DENSE_MASS = 20
_CHAINS_TO_PRECONDITION = 16

_Whitened = tuple[Call, Any]
"""A problem, and its preconditioner or None."""


@dataclass(frozen=True)
class NUTS(Method):
    """The No-U-Turn sampler: exact in the long run, and it shows when it has failed.

    Parameters
    ----------
    draws, warmup : per chain
    chains : they run side by side on the machine's cores
    target_accept : higher means smaller steps and fewer divergences
        By default 0.8, or more for a model that is known to need it.
    max_tree_depth : a draw takes at most 2 to this power steps
    dense_mass : whether warm-up learns correlations; by default if there are at most 1,000 parameters
    progress : whether to show a progress bar; by default only in a terminal or a notebook
    """

    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    target_accept: float | None = None
    max_tree_depth: int = 10
    dense_mass: bool | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, least in {"draws": 10, "warmup": 1, "chains": 1, "max_tree_depth": 1}.items():
            check_count(getattr(self, name), name, least)
        if self.target_accept is not None:
            check_probability(self.target_accept, "target_accept")

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        density = target.density(*folds).for_chains()
        settings = replace(self, target_accept=self.target_accept or density.target_accept)
        size, root, left = density.space.size, None, 1 - SHARE_OF_STARTS
        if self.dense_mass is not False and _MOST_FOR_DENSE_MASS < size <= MOST_FOR_DENSE:
            # Many chains in lock step learn the correlations far sooner than each chain's own warm-up could.
            starts = density.starts(max(self.chains, _CHAINS_TO_PRECONDITION), part_of(report, SHARE_OF_STARTS))
            chains, tuning = warm_up([density], [starts], min(150, self.warmup // 2), 0.8, part_of(report, 0.1))
            first, root, left = chains.point.position[:, : self.chains], tuning.root, left - 0.1
        else:
            starts = density.starts(self.chains, part_of(report, SHARE_OF_STARTS))
            first = starts.positions + density.jitter(self.chains)
        positions, stats = run_chains(settings, density, first, part_of(report, left), root)
        params = sites_at([density], positions.reshape(len(positions), -1, size))
        return [density.as_fit(params, Sampling(settings, stats), starts)]


class _Kernel(NamedTuple):
    """The settings that are compiled in."""

    warmup: int
    max_tree_depth: int
    dense_mass: bool


def run_chains(
    settings: NUTS, density: Density, starts: np.ndarray, report: Report, roots: np.ndarray | None = None
) -> tuple[np.ndarray, Any]:
    """From (problems, chains, size) starts: positions, and the sampler's statistics, as (problems, chains, draws).

    With each problem's preconditioner in `roots`, the chains move in the space that it takes to the positions.
    """
    space = density.space
    calls = list(zip(density.calls, [None] * len(starts) if roots is None else roots, strict=True))
    starts = starts if roots is None else np.linalg.solve(roots, starts.swapaxes(1, 2)).swapaxes(1, 2)
    dense = space.size <= _MOST_FOR_DENSE_MASS if settings.dense_mass is None else settings.dense_mass and roots is None
    kernel = _Kernel(settings.warmup, settings.max_tree_depth, bool(dense))
    target, total = np.float64(settings.target_accept), settings.warmup + settings.draws
    keys = np.random.default_rng(density.seed).integers(2**32, size=(*starts.shape[:2], 2), dtype=np.uint32)
    shapes = _state_shapes.shapes(space, kernel, calls[0], starts[0, 0], keys[0, 0])
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    cancelled, reporting = Event(), Lock()

    def run(index: tuple[int, ...]) -> Any:
        state = blank._replace(z=starts[index], rng_key=keys[index])
        done, count, rounds = 0, 2, []
        call = on_device(calls[index[0]])
        while done < total and not cancelled.is_set():
            count, began = min(count, total - done), time.perf_counter()
            state, record = _advance(space, kernel, call, state, target, np.int64(count))
            rounds.append(jax.tree.map(partial(_first, count), record))
            if not np.isfinite(state.potential_energy) or not np.isfinite(state.z_grad).all():
                raise ValueError(NOT_FINITE)
            with reporting:
                report(count / total / keys[..., 0].size)
            done += count
            pace = _SECONDS_PER_ROUND / (time.perf_counter() - began)
            count = int(np.clip(count * min(pace, 16), 1, _MOST_PER_ROUND))
        return rounds and jax.tree.map(lambda *parts: np.concatenate(parts)[settings.warmup :], *rounds)

    with ThreadPoolExecutor(cpu_count()) as pool:
        try:
            chains = list(pool.map(run, np.ndindex(starts.shape[:2])))
        finally:
            cancelled.set()
    return jax.tree.map(lambda *parts: np.reshape(parts, starts.shape[:2] + parts[0].shape), *chains)


def _first(count: int, values: Array) -> np.ndarray:
    return np.asarray(values)[:count].copy()


def _position(call: _Whitened, z: Array) -> Array:
    return z if call[1] is None else call[1] @ z


def _begin(space: Space, kernel: _Kernel, call: _Whitened, position: Array, key: Array, target: Any) -> tuple[Any, Any]:
    """The first state and the step function, which NumPyro configures as it makes that state."""
    init, step = hmc(lambda z: space.negative_log_density(call[0], _position(call, z)), algo="NUTS")
    state = init(
        position,
        kernel.warmup,
        dense_mass=kernel.dense_mass,
        target_accept_prob=target,
        max_tree_depth=kernel.max_tree_depth,
        trajectory_length=None,
        rng_key=key,
    )
    return state, step


@compiled(2)
def _state_shapes(space: Space, kernel: _Kernel, call: _Whitened, position: Array, key: Array) -> Any:
    return _begin(space, kernel, call, position, key, 0.8)[0]


@compiled(2)
def _advance(space: Space, kernel: _Kernel, call: _Whitened, state: Any, target: Array, count: Array) -> Any:
    """`count` more draws. A state that has made none needs only its position and key."""
    first, step = _begin(space, kernel, call, state.z, state.rng_key, target)
    state = jax.tree.map(partial(jnp.where, state.i == 0), first, state)

    def entry(state: Any) -> Any:
        return _position(call, state.z), {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }

    def draw(row: Array, carry: Any) -> Any:
        state = step(carry[0])
        return state, jax.tree.map(lambda rows, value: rows.at[row].set(value), carry[1], entry(state))

    record = jax.tree.map(lambda leaf: jnp.zeros((_MOST_PER_ROUND, *leaf.shape), leaf.dtype), entry(state))
    return lax.fori_loop(0, count, draw, (state, record))
