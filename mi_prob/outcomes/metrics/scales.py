"""From a figure and its jackknife to an interval that respects the figure's range and skew."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special


class Spread(NamedTuple):
    """What the jackknife says of one figure."""

    variance: float
    """NaN if the figure is undefined without one of the groups."""
    lowest: float
    highest: float
    """The least and the most that one group adds to it."""
    n_groups: float
    cases_per_group: float

    def t(self, prob: float) -> float:
        return float(special.stdtrit(self.n_groups - 1, (1 + prob) / 2))

    def negated(self) -> Spread:
        return self._replace(lowest=-self.highest, highest=-self.lowest)


class Scale:
    """For a figure without bounds."""

    def interval(self, estimate: float, spread: Spread, prob: float) -> tuple[float, float]:
        reach = spread.t(prob) * np.sqrt(spread.variance)
        return estimate - reach, estimate + reach


@dataclass(frozen=True)
class Loss(Scale):
    """For a figure above 0, on the scale of its logarithm.

    A small cohort often lacks the rare bad case, and then understates both the loss and its variance. So the upper end
    allows for one more group as bad as the worst, as Fay and Feuer (1997) do for rates, and the lower end for one as
    good as the best.
    """

    of_a_mistake: float = 0.0
    """The least that this further group is taken to lose, where the cohort may hold no mistake at all."""
    times_the_worst: float = 1.0
    """More for a loss with a heavy tail."""

    def interval(self, estimate: float, spread: Spread, prob: float) -> tuple[float, float]:
        further = max(self.times_the_worst * spread.highest, self.of_a_mistake / spread.n_groups)
        lower = _stretched(estimate + spread.lowest, -spread.t(prob) * np.sqrt(spread.variance))
        upper = _stretched(estimate + further, spread.t(prob) * np.sqrt(spread.variance + further**2))
        return lower, upper


@dataclass(frozen=True)
class Gain(Scale):
    """For a figure that is its best value less a loss, such as R²."""

    best: float = 1.0
    loss: Loss = Loss()

    def interval(self, estimate: float, spread: Spread, prob: float) -> tuple[float, float]:
        lower, upper = self.loss.interval(self.best - estimate, spread.negated(), prob)
        return self.best - upper, self.best - lower


@dataclass(frozen=True)
class Share(Scale):
    """Clopper and Pearson's interval, for as many trials as would give the variance (Korn and Graubard 1998)."""

    trials: float
    """The most independent trials that the cases can be worth."""

    def interval(self, estimate: float, spread: Spread, prob: float) -> tuple[float, float]:
        if not spread.variance >= 0:
            return 0.0, 1.0
        if 0 < estimate < 1 and spread.variance > 0:
            trials = min(self.trials, estimate * (1 - estimate) / spread.variance)
        else:
            # Nothing shows how alike a group's cases are, so they count as one.
            trials = self.trials / spread.cases_per_group
        trials *= (special.ndtri((1 + prob) / 2) / spread.t(prob)) ** 2
        hits = estimate * trials
        misses = trials - hits
        lower = special.betaincinv(hits, misses + 1, (1 - prob) / 2) if hits > 0 else 0.0
        upper = special.betaincinv(hits + 1, misses, (1 + prob) / 2) if misses > 0 else 1.0
        return lower, upper


OF_SQUARES = Loss(times_the_worst=2.0)


def _stretched(value: float, reach: float) -> float:
    with np.errstate(over="ignore"):
        return value * np.exp(reach / value) if value > 0 else 0.0
