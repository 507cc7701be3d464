"""How far what a user reads from an approximation lies from the same under Markov chains."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

_LEVELS = np.array([0.05, 0.5, 0.95])[:, None]
# The first is in posterior standard deviations, and the second in Monte Carlo errors.
_TOLERANCE, _MARGIN = 0.25, 3.0
_FALSE_ALARMS = 0.01


class Reading(NamedTuple):
    """Draws of quantities of one kind."""

    draws: pd.DataFrame
    negligible: float = 0.0
    """An error that matters to nobody, however narrow the posterior."""
    may_be_off: float = 0.0
    """The share of them."""


def agreement(own: dict[str, Reading], reference: dict[str, Reading], chains: int) -> pd.DataFrame:
    """A row per kind, as `Diagnosis.agreement` describes."""
    rows = {}
    for kind, reading in own.items():
        names = reading.draws.columns.intersection(reference[kind].draws.columns, sort=False)
        draws, others = (each.draws.loc[:, each.draws.columns.isin(names)] for each in (reading, reference[kind]))
        error, excess, sd = _errors(draws.to_numpy(), others.to_numpy(), chains)
        tolerance = np.maximum(_TOLERANCE * sd, reading.negligible)
        is_off = ~(excess <= tolerance)
        worst = int(np.argmax(error / tolerance * (is_off | ~is_off.any())))
        figures = {"checked": len(sd), "off": int(is_off.sum()), "agrees": bool(is_off.mean() <= reading.may_be_off)}
        rows[kind] = figures | {
            "worst": str(draws.columns[worst]),
            "error": float(error[worst]),
            "sd": float(sd[worst]),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _errors(draws: np.ndarray, reference: np.ndarray, chains: int) -> tuple[np.ndarray, ...]:
    """Of the median and a 90% interval's ends: the largest error, the same beyond Monte Carlo error, and the sd."""
    own, exact = (np.quantile(each, _LEVELS[:, 0], axis=0) for each in (draws, reference))
    sd = np.maximum((exact[2] - exact[0]) / 3.29, 1e-9 * np.abs(exact[1]) + 1e-300)
    # The chains are independent, so their means tell what the draws are worth.
    between = reference.reshape(chains, -1, reference.shape[1]).mean(axis=1).var(axis=0, ddof=1)
    worth = chains * reference.var(axis=0) / np.maximum(between, 1e-300)
    worth = 1 / (1 / np.clip(np.minimum(worth, np.median(worth)), chains, len(reference)) + 1 / len(draws))
    edge = np.full((1, reference.shape[1]), np.inf)
    ordered = np.vstack([-edge, np.sort(reference, axis=0), edge])

    def beyond(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """How far the approximation's quantiles lie outside these of the reference."""
        rows = (np.floor(np.clip(low, 0, 1) * (len(ordered) - 1)), np.ceil(np.clip(high, 0, 1) * (len(ordered) - 1)))
        low, high = (np.take_along_axis(ordered, each.astype(int), axis=0) for each in rows)
        return np.maximum(low - own, own - high)

    noise, count = _MARGIN * np.sqrt(_LEVELS * (1 - _LEVELS) / worth), np.floor(worth)
    # With few draws the tolerance no longer covers what chance does to one of many quantities.
    chance = _FALSE_ALARMS / (2 * own.size)
    is_real = beyond(*(find(chance, count, _LEVELS) / count for find in (stats.binom.ppf, stats.binom.isf))) > 0
    excess = np.where(is_real, beyond(_LEVELS - noise, _LEVELS + noise), 0).max(axis=0)
    return np.abs(own - exact).max(axis=0), np.where(np.isfinite(own).all(axis=0), excess, np.inf), sd
