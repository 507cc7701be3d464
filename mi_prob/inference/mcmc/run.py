"""The draws of chains in lock step, which start again with a new tuning if they diverge or are slow."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mi_prob.inference.density import Density, sites_at
from mi_prob.inference.mcmc.hops import places_of, stays_in
from mi_prob.inference.mcmc.lockstep import Chains, Tuning
from mi_prob.inference.mcmc.warmup import MOST_STEPS

DRAWS_PER_ROUND = 32
_SMALLER_STEP, _MOST_RESTARTS = 0.6, 4
# Efficiencies are effective sample sizes per draw.
_GOOD_EFFICIENCY, _EFFICIENCY_OF_MODES = 0.4, 0.025
_LEAST_STRETCH, _MOST_STRETCH_AT_ONCE, _MOST_STRETCH = 1.5, 3, 6
_MOST_HOPS_PER_STEP = 0.5


class Run:
    """`rounds` holds the sites' values and the statistics since the last start, as (problems, chains, draws, ...)."""

    def __init__(self, densities: Sequence[Density], chains: Chains, tuning: Tuning) -> None:
        self._densities, self._chains, self._tuning = densities, chains, tuning
        self._stays: list[np.ndarray] = []
        self._places = np.zeros(0)
        self._restarts, self._stretch, self._hops_per_step = 0, 1.0, 0.0
        self._start_again()

    @property
    def count(self) -> int:
        return len(self.rounds) * DRAWS_PER_ROUND

    @property
    def n_gradients(self) -> int:
        """Per chain, since the last start."""
        return self._chains.n_steps - self._gradients_before

    def advance(self) -> None:
        draws = [(self._draw(), self._chains.point.position) for _ in range(DRAWS_PER_ROUND)]
        stats, positions = jax.tree.map(lambda *parts: np.stack(parts, axis=2), *draws)
        self.rounds.append((sites_at(self._densities, positions), stats))
        self._stays.append(stays_in(positions))

    def _draw(self) -> dict[str, np.ndarray]:
        chains, tuning = self._chains, self._tuning
        steps = min(np.max(tuning.duration / tuning.step_size), MOST_STEPS)
        for _ in range(math.ceil(self._hops_per_step * steps)):
            chains.hop(self._places, tuning.root)
        return chains.advance(tuning, MOST_STEPS)

    def restarted_after_divergence(self) -> bool:
        diverged = self.rounds[-1][1]["diverging"].any(axis=(1, 2))
        if not diverged.any() or self._restarts == _MOST_RESTARTS:
            return False
        self._restarts += 1
        self._start_again(step_size=self._tuning.step_size * np.where(diverged, _SMALLER_STEP, 1))
        return True

    def stretch_for(self, efficiency: float) -> float:
        """A parameter that wanders gains the square of a longer trajectory."""
        return min(np.sqrt(_GOOD_EFFICIENCY / efficiency), _MOST_STRETCH_AT_ONCE, _MOST_STRETCH / self._stretch)

    def restarted_if_slow(self, efficiency: float) -> bool:
        """With longer trajectories, and with the more hops the more it looks as if the chains were in several modes."""
        if (longer := self.stretch_for(efficiency)) <= _LEAST_STRETCH:
            return False
        self._stretch *= longer
        self._hops_per_step = max(self._hops_per_step, _MOST_HOPS_PER_STEP * min(1, _EFFICIENCY_OF_MODES / efficiency))
        self._places = places_of(np.hstack(self._stays), self._tuning.root)
        self._start_again(duration=self._tuning.duration * longer)
        return True

    def _start_again(self, **changes: Any) -> None:
        self._tuning, self._gradients_before = self._tuning._replace(**changes), self._chains.n_steps
        self.rounds: list[Any] = []
