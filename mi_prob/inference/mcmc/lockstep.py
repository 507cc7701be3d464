"""Hamiltonian Monte Carlo for many chains in lock step.

Only the leapfrog steps are compiled, with a single gradient in them. Random numbers, acceptance and all adaptation are
NumPy, since compiling them would take longer than running them.
"""

from typing import NamedTuple

import jax
import numpy as np

from mi_prob.inference.mcmc.leapfrog import Leap, Point
from mi_prob.inference.sites import NOT_FINITE

_DIVERGENT = 1000.0
LEAST_USUAL_STEP = 0.75
_SHARE_OF_SMALL_STEPS = 0.2


class Tuning(NamedTuple):
    """Each array has a leading axis of problems."""

    root: np.ndarray
    """It takes a standard normal to roughly the posterior's shape. A vector stands for a diagonal matrix."""
    step_size: np.ndarray
    duration: np.ndarray
    """The mean length of a trajectory, in time."""


class Chains:
    """`point` is where they are now, and `n_steps` counts each one's gradients."""

    def __init__(self, leap: Leap, starts: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> None:
        self._leap, self.rng, self.n_steps = leap, rng, 0
        self.point = self._at(starts, root)

    @property
    def are_finite(self) -> np.ndarray:
        return _are_finite(self.point)

    def need_finite(self) -> None:
        if not self.are_finite.all():
            raise ValueError(NOT_FINITE)

    def advance(self, tuning: Tuning, most_steps: int) -> dict[str, np.ndarray]:
        """One draw of every chain. Returns its (problems, chains) statistics."""
        old, rng, root = self.point, self.rng, tuning.root
        shape, usual = old.potential.shape, tuning.step_size * rng.uniform(LEAST_USUAL_STEP, 1.0)
        # A fixed length could come full circle in some direction.
        steps = np.minimum(tuning.duration / usual, most_steps / 1.5) * rng.uniform(0.5, 1.5)
        # A chain where the density curves sharply would refuse every step of the usual size, and stay there.
        size = usual[:, None] * np.where(rng.random(shape) < _SHARE_OF_SMALL_STEPS, 0.6 * 4 ** -rng.random(shape), 1)
        n_steps, momentum = np.maximum(np.round(steps), 1).astype(int), rng.normal(size=old.position.shape)
        new, late = jax.device_get(self._leap(old, momentum, root, size, n_steps))
        with np.errstate(all="ignore"):
            force = new.gradient * root[:, None] if root.ndim == 2 else new.gradient @ root
            before = old.potential + np.sum(momentum**2, axis=2) / 2
            after = new.potential + np.sum((late - size[..., None] / 2 * force) ** 2, axis=2) / 2
            error = np.where(np.isfinite(after), after - before, np.inf)
        chance = np.exp(-np.maximum(error, 0))
        moves = rng.random(shape) < chance
        self._take(new, moves)
        self.n_steps += int(n_steps.max())
        return {
            "lp": -self.point.potential,
            "energy": np.where(moves, after, before),
            "diverging": error > _DIVERGENT,
            "n_steps": np.broadcast_to(n_steps[:, None], shape),
            "acceptance_rate": chance,
            "step_size": size,
        }

    def hop(self, places: np.ndarray, root: np.ndarray) -> None:
        """Every chain tries to move by the difference between two of the (problems, places, size); see `hops.py`."""
        old, problems = self.point, np.arange(len(places))[:, None]
        origin, end = places[problems, self.rng.integers(places.shape[1], size=(2, *old.potential.shape))]
        new = self._at(old.position + (end - origin), root)
        moves = new.potential < old.potential + self.rng.exponential(size=old.potential.shape)
        self._take(new, moves & _are_finite(new))
        self.n_steps += 1

    def _at(self, positions: np.ndarray, root: np.ndarray) -> Point:
        # A step of size 0 fills in the gradient.
        blank = Point(positions, np.zeros_like(positions), np.zeros(positions.shape[:2]))
        return jax.device_get(self._leap(blank, blank.gradient, root, blank.potential, np.ones(len(root), int))[0])

    def _take(self, new: Point, moves: np.ndarray) -> None:
        pairs = zip(new, self.point, strict=True)
        self.point = Point(*(np.where(moves.T, fresh.T, kept.T).T for fresh, kept in pairs))


def _are_finite(point: Point) -> np.ndarray:
    return np.isfinite(point.potential) & np.isfinite(point.gradient).all(axis=2)
