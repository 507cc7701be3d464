"""The values of δ that the bags leave plausible, for the intervals of a point estimate.

They are weighted nodes of δ's posterior, under a reference prior that gives intervals their stated coverage. It is flat
in asinh(τ/s), where τ is the spread of θ and s the error of a typical bag. That is flat in τ where noise hides the
spread, and flat in log τ where it does not, which gives Student's intervals. In δ's other directions it is flat.

Each feature gets its own importance sampler, on quasi-random points, so the result needs no seed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from mi_prob.batch import Dataset
from mi_prob.generative.coordinates import Coordinates, hessian, slopes, stencil
from mi_prob.generative.families import Arrays, FamilyFit
from mi_prob.generative.shrinking import ShrinkingFamily

LogDensity = Callable[[np.ndarray], np.ndarray]
"""From (points, features, size) to (points, features)."""

# The likelihood always gets this many points, so that it is compiled once.
_POINTS_PER_PASS = 8
_PROPOSAL = stats.t(4)
# On a log scale, around the fit's start. A likelihood can be flat for ever, and far out it is lost in rounding.
_LOG_SD = 10.0
_LOG_REACH = 25.0
_MOST_STEPS = 60
_DIFFERENCE = 0.1
_STEP_LENGTHS = np.array([0, 3, 1, 1 / 2, 1 / 5, 1 / 20, 1 / 100, 1 / 1000])


class Nodes(NamedTuple):
    params: Arrays
    """(nodes, 1, features, ...), as a fit holds its draws."""
    shares: np.ndarray
    """(nodes, features)"""
    signal_to_noise: np.ndarray
    """(nodes, features, components): τ²/s²."""

    def resampled(self, values: np.ndarray, count: int) -> np.ndarray:
        """(count, features, ...) of equal weight, from (nodes, features, ...)."""
        levels = (np.arange(count) + 0.5) / count
        chosen = np.stack([np.searchsorted(own.cumsum(), levels) for own in self.shares.T], axis=1)
        return values[chosen, np.arange(chosen.shape[1])]

    def as_posterior(self, fitted: FamilyFit, count: int) -> FamilyFit:
        return fitted.with_params(
            {name: self.resampled(own[:, 0], count)[:, None] for name, own in self.params.items()}
        )


def plausible_values(family: ShrinkingFamily, fitted: FamilyFit, data: Dataset, design_effect: np.ndarray) -> Nodes:
    """`design_effect` divides each feature's log-likelihood."""
    coordinates = Coordinates(fitted)
    used = fitted.weights > 0
    signal_to_noise = family.signal_to_noise(fitted, data)
    origin = coordinates.of({name: values[None] for name, values in fitted.fold.start.items()})[0, 0]
    is_free = np.zeros(origin.shape[1], bool)
    for name in set(family.parameters) - set(family.priors):
        is_free[coordinates.places[name]] = True
    is_bounded = is_free & ~coordinates.is_location
    has_own_spread = bool(set(family.priors) & set(family.spread_parameters))

    def of_one_pass(points: np.ndarray) -> np.ndarray:
        distances = (points - origin) * is_bounded
        inside = np.where(np.abs(distances) > _LOG_REACH, origin, points)[:, None]
        at = coordinates.fit_at(inside)
        passes = at.passes(data, "feature_log_likelihood")
        total = np.concatenate([fitted.weights[used] @ terms[:, 0, used] for [terms] in passes]) / design_effect
        total += (coordinates.log_prior(inside) + coordinates.log_jacobian(inside))[:, 0]
        total -= np.sum(distances**2, axis=2) / (2 * _LOG_SD**2)
        if not has_own_spread:
            total -= np.log1p(1 / signal_to_noise(at)).sum(axis=2) / 2
        return np.where(np.isfinite(total) & (np.abs(distances) <= _LOG_REACH).all(axis=2), total, -np.inf)

    def log_density(points: np.ndarray) -> np.ndarray:
        return _in_passes(of_one_pass, points)

    with np.errstate(all="ignore"):
        starts = np.stack([coordinates.of(fitted.fit.params)[0, 0], origin])
        start = starts[log_density(starts).argmax(axis=0), np.arange(len(origin))]
        points, shares = _sample(log_density, *_normal_approximation(log_density, start), family.points_per_round)
        # A node without weight may lie where the model cannot be evaluated.
        points = np.where(shares[..., None] > 0, points, start)
        ratios = _in_passes(lambda some: signal_to_noise(coordinates.fit_at(some[:, None])), points)
    return Nodes(coordinates.fit_at(points[:, None]).fit.params, shares, ratios)


def _in_passes(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    firsts = range(0, len(points), _POINTS_PER_PASS)
    parts = [function(points[(first + np.arange(_POINTS_PER_PASS)) % len(points)]) for first in firsts]
    return np.concatenate(parts)[: len(points)]


def _normal_approximation(log_density: LogDensity, mode: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mode and covariance by Newton's method. It works along axes that it scales to one standard deviation."""
    n_features, size = mode.shape
    axes = np.tile(0.1 * np.eye(size), (n_features, 1, 1))
    is_done = np.zeros(n_features, bool)
    for _ in range(_MOST_STEPS):
        values = log_density(mode + _DIFFERENCE * np.einsum("fij,pj->pfi", axes, stencil(size)))
        is_finite = np.isfinite(values.sum(axis=0))
        values = np.where(is_finite, values, 0)
        curvatures, directions = np.linalg.eigh(-hessian(values, size) / _DIFFERENCE**2)
        # Where the density is straight the axes grow step by step, and next to an edge they shrink.
        curvatures = np.where(is_finite[:, None], np.maximum(np.abs(curvatures), 1 / 16), 100)
        directions = directions / np.sqrt(curvatures)[:, None]
        distance = np.einsum("fij,fi->fj", directions, slopes(values, size) / _DIFFERENCE)
        axes = np.where(is_done[:, None, None], axes, axes @ directions)
        trials = mode + _STEP_LENGTHS[:, None, None] * np.einsum("fij,fj->fi", axes, distance)
        best = np.where(is_done, 0, log_density(trials).argmax(axis=0))
        mode = trials[best, np.arange(n_features)]
        has_arrived = (best == 0) | (np.abs(distance).max(axis=1) < 0.01)
        is_done |= has_arrived & (np.abs(np.log(curvatures)).max(axis=1) < 0.5)
        if is_done.all():
            break
    return mode, axes @ axes.swapaxes(1, 2)


def _sample(
    log_density: LogDensity, centre: np.ndarray, covariance: np.ndarray, counts: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Points and their shares. Each round's heavy-tailed proposal has the moments that the one before found."""
    size = centre.shape[1]
    for count in counts:
        steps = _PROPOSAL.ppf(stats.qmc.Sobol(size, scramble=False).random(count) + 0.5 / count)
        axes = np.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(size)))
        points = centre + np.einsum("fij,pj->pfi", axes, steps)
        shares = softmax(log_density(points) - _PROPOSAL.logpdf(steps).sum(axis=1)[:, None], axis=0)
        centre = np.einsum("pf,pfi->fi", shares, points)
        # If few points have all the weight, they say little of the spread.
        kept = np.minimum(size * np.sum(shares**2, axis=0), 1)[:, None, None]
        found = np.einsum("pf,pfi,pfj->fij", shares, points - centre, points - centre)
        covariance = kept * covariance + (1 - kept) * found
    return points, shares
