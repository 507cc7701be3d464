"""Tune chains in lock step: a preconditioner, a step size and a trajectory's length for each problem.

The preconditioner comes from the draws and their gradients together (Seyboldt, Carlson and Carpenter 2025). For a
normal posterior it is exact wherever the chains are, so it needs neither a mode nor chains that have converged.
"""

from collections.abc import Sequence

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.inference.density import Density, Starts
from mi_prob.inference.mcmc.leapfrog import Point, side_by_side
from mi_prob.inference.mcmc.lockstep import LEAST_USUAL_STEP, Chains, Tuning

# Each window's share of the warm-up, and its longest trajectory. The last tunes only the step size.
_WINDOWS = ((0.05, 4), (0.05, 8), (0.1, 8), (0.1, 16), (0.15, 32), (0.15, 64), (0.25, 128), (0.15, None))
MOST_STEPS = 256
MOST_FOR_DENSE = 1000
# In standard deviations of a chain's log density.
_FAR_BEHIND, _BEHIND = 6.0, 1.5
# Of the median chain's acceptance rate.
_SELDOM = 0.6


def warm_up(
    densities: Sequence[Density], starts: Sequence[Starts], count: int, target_accept: float, report: Report
) -> tuple[Chains, Tuning]:
    """The chains of all the densities' problems after `count` draws, and their tuning."""
    pairs = zip(densities, starts, strict=True)
    first = np.concatenate([own.positions + each.jitter(own.positions.shape[1]) for each, own in pairs])
    problems, _, size = first.shape
    root = np.tile(np.eye(size), (problems, 1, 1)) if size <= MOST_FOR_DENSE else np.ones((problems, size))
    calls = [call for each in densities for call in each.calls]
    leap = side_by_side(densities[0].space, calls, densities[0].runs_in_tiles)
    chains = Chains(leap, first, root, np.random.default_rng(densities[0].seed))
    chains.need_finite()
    steepness = np.sqrt(np.linalg.norm(chains.point.gradient, axis=2).mean(axis=1))
    tuning = Tuning(root, 0.5 / np.maximum(steepness, 1), np.full(problems, np.pi / 2))
    for share, most_steps in _WINDOWS:
        seen, log_sizes, rates = [chains.point], [], []
        for draw in range(max(4, round(share * count))):
            stats = chains.advance(tuning, most_steps or MOST_STEPS)
            rates.append(stats["acceptance_rate"])
            change = correction(stats, tuning, target_accept)
            # The last window takes ever smaller corrections.
            log_sizes.append(np.log(tuning.step_size) + change * (1.0 if most_steps else (1 + draw / 4) ** -0.5))
            tuning = tuning._replace(step_size=np.exp(log_sizes[-1]))
            seen.append(chains.point)
        report(share)
        if most_steps:
            window = Point(*(np.stack(values, axis=2) for values in zip(*seen, strict=True)))
            tuning = Tuning(*map(np.array, zip(*map(_refined, *window[:2], *tuning[:2]), strict=True)))
            chains.point = _without_stragglers(chains.point, window.potential, np.mean(rates, axis=0), chains.rng)
    chains.n_steps = 0
    return chains, tuning._replace(step_size=np.exp(np.mean(log_sizes[len(log_sizes) // 2 :], axis=0)))


def correction(stats: dict[str, np.ndarray], tuning: Tuning, target_accept: float) -> np.ndarray:
    """For each problem's log step size, from the chains whose last steps had the usual size."""
    is_usual = stats["step_size"] >= LEAST_USUAL_STEP * tuning.step_size[:, None]
    excess = np.sum((stats["acceptance_rate"] - target_accept) * is_usual, axis=1) / np.maximum(is_usual.sum(axis=1), 1)
    return np.clip(excess / (4 * (1 - target_accept)), -1, 1)


def _refined(positions: np.ndarray, gradients: np.ndarray, root: np.ndarray, step_size: float) -> tuple:
    """One problem's tuning, from its (chains, draws, size) window."""
    # Within chains, so that the distance between two modes does not count as spread.
    x, g = (values - values.mean(axis=1, keepdims=True) for values in (positions, gradients))
    x, g = (values.reshape(-1, len(root)) for values in (x, g))
    if not (x.any() and g.any()):
        return root, step_size, np.pi / 2
    if root.ndim == 1:
        change = (_regular(np.mean((x / root) ** 2, axis=0)) / _regular(np.mean((g * root) ** 2, axis=0))) ** 0.25
        white, root, largest = x / (root * change), root * change, change.max()
    else:
        x, g = np.linalg.solve(root, x.T).T, g @ root
        # Directions that the window hardly explored keep their scale.
        spread, slope = (own.T @ own / len(own) for own in (x, g))
        spread, slope = (own + _ridge(np.diag(own), len(x)) * np.eye(len(own)) for own in (spread, slope))
        half = _power(slope, 0.5)
        inverse_half = np.linalg.inv(half)
        change = _power(inverse_half @ _power(half @ spread @ half, 0.5) @ inverse_half, 0.5)
        white, root, largest = np.linalg.solve(change, x.T).T, root @ change, np.linalg.eigvalsh(change)[0]
    return root, min(step_size / largest, len(root) ** -0.25), np.pi / 2 * _widest(white)


def _ridge(variances: np.ndarray, count: int) -> float:
    return np.median(variances) * 0.1 * len(variances) / count + 1e-12 * variances.max()


def _regular(variances: np.ndarray) -> np.ndarray:
    return variances + 1e-12 * variances.max()


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(values, 1e-15 * values[-1]) ** exponent @ axes.T


def _widest(white: np.ndarray) -> float:
    """The largest deviation in any direction, and at least 1. Half the chains find it, and the others measure it."""
    first, second = np.array_split(white, 2)
    direction = first[np.abs(first).sum(axis=1).argmax()]
    for _ in range(20):
        direction = first.T @ (first @ direction)
        direction /= np.linalg.norm(direction) or 1
    return max(1.0, float(np.sqrt(np.mean((second @ direction) ** 2))))


def _without_stragglers(point: Point, potentials: np.ndarray, rates: np.ndarray, rng: np.random.Generator) -> Point:
    """A chain in a mode of no account, or still on its way, starts again where another is.

    It is far below the median chain. Or it is somewhat below and refuses most steps, so that its mode is narrow too.
    """
    recent = potentials[..., potentials.shape[2] // 2 :].mean(axis=2)
    behind = (recent - np.median(recent, axis=1, keepdims=True)) / np.sqrt(max(2, point.position.shape[2] / 2))
    is_stuck = rates < _SELDOM * np.median(rates, axis=1, keepdims=True)
    are_late = behind > np.where(is_stuck, _BEHIND, _FAR_BEHIND)
    source = np.array(
        [np.where(late, rng.choice(np.flatnonzero(~late), len(late)), np.arange(len(late))) for late in are_late]
    )
    return Point(*(values[np.arange(len(source))[:, None], source] for values in point))
