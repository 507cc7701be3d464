"""Metropolis–Hastings whose proposals come from a mixture fitted to earlier draws, for a few parameters.

It moves between modes in one step, and so gives each the weight that it has. It finds none that no draw has come near.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from scipy import stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from mi_prob._support.cautions import ONE_AT_A_TIME
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.density import map_in_lanes
from mi_prob.inference.sites import Space

_COMPONENTS, _DEGREES_OF_FREEDOM = 8, 5
_THINNING = 12


def jump(space: Space, call: Call, earlier: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
    """New (chains, draws, size) positions that go on from the earlier ones, and their statistics."""
    chains, draws, size = earlier.shape
    parts = _mixture(earlier.reshape(-1, size), rng)
    count = chains * draws * _THINNING
    drawn = np.stack([part.rvs(count, random_state=rng).reshape(count, size) for part in parts])
    proposed = drawn[rng.integers(len(parts), size=count), np.arange(count)].reshape(-1, chains, size)
    points = np.concatenate([earlier[None, :, -1], proposed])
    lp = -np.asarray(_potentials(space, call, points.reshape(-1, size))).reshape(-1, chains)
    lp = np.where(np.isfinite(lp), lp, -np.inf)
    log_ratio = lp - logsumexp([part.logpdf(points) for part in parts], axis=0)
    at, lanes = np.zeros(lp.shape, int), np.arange(chains)
    for step, threshold in enumerate(-rng.exponential(size=proposed.shape[:2]), start=1):
        at[step] = np.where(log_ratio[step] - log_ratio[at[step - 1], lanes] > threshold, step, at[step - 1])
    moved = (np.diff(at, axis=0) > 0).reshape(draws, _THINNING, chains).mean(axis=1).T
    kept = (at[_THINNING::_THINNING].T, lanes[:, None])
    # It has no momentum, but the problems' energies are added up, so each draw gets that of a random one.
    energy = rng.chisquare(size, moved.shape) / 2 - lp[kept]
    return points[kept], {"lp": lp[kept], "energy": energy, "acceptance_rate": moved}


def _mixture(points: np.ndarray, rng: np.random.Generator) -> list[Any]:
    """Its parts have heavy tails and equal weights, so that a mode with few draws is not neglected."""
    spread = points.std(axis=0) + 1e-12
    with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = GaussianMixture(_COMPONENTS, reg_covar=1e-5, random_state=rng.integers(2**31)).fit(points / spread)
    shapes = [*found.covariances_, 4 * np.eye(len(spread))]
    means = [*found.means_ * spread, points.mean(axis=0)]
    pairs = zip(means, shapes * np.outer(spread, spread), strict=True)
    return [stats.multivariate_t(mean, shape, _DEGREES_OF_FREEDOM, allow_singular=True) for mean, shape in pairs]


@compiled(1)
def _potentials(space: Space, call: Call, positions: Array) -> Array:
    return map_in_lanes(partial(space.negative_log_density, call), positions, 256)
