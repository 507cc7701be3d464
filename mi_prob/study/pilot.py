"""What a pilot cohort says of the cohorts that might follow it: their bags, and the parameters behind their labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob.bags import Bags
from mi_prob.batch import Dataset
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.linear.chosen_values import in_plain_sites
from mi_prob.study.association import Described

_FACTORS = np.r_[0, 2 ** np.arange(-3, 1.1, 0.5)]
_SHARE_FROM_ANOTHER = 0.5
_SECANT_STEPS = 3
_N_NULL = 300


class Pilot(NamedTuple):
    model: Any
    """Fitted to these bags."""
    bags: Bags
    y: np.ndarray
    """As the outcome codes it."""
    units: np.ndarray
    """Each bag's group, from 0."""

    @property
    def groups_share_labels(self) -> bool:
        first = np.unique(self.units, return_index=True)[1]
        return len(first) < len(self.units) and np.array_equal(self.y, self.y[first][self.units])

    def cohort(self, count: int, rng: np.random.Generator) -> tuple[Bags, np.ndarray]:
        """New bags, and the position of the pilot's bag that each is made from.

        Copies would have the same scores. So each group moves by a part of another's mean, keeping their covariance.
        """
        members = pd.Series(self.units).groupby(self.units).indices
        taken = np.concatenate([rng.permutation(len(members)) for _ in range(1 + count // len(self.units))])
        sources = np.concatenate([members[unit] for unit in taken])[:count]
        units = np.repeat(np.arange(len(taken)), [len(members[unit]) for unit in taken])[:count]
        old = self.bags[sources]
        means = pd.DataFrame(self.bags.instances).groupby(np.repeat(self.units, self.bags.sizes)).mean()
        gaps = (means - means.mean()).fillna(0).to_numpy() * ~np.isin(old.feature_names, list(old.levels))
        others = rng.choice([-1, 1], (len(taken), 1)) * gaps[rng.integers(len(gaps), size=len(taken))]
        moves = (np.sqrt(1 - _SHARE_FROM_ANOTHER**2) - 1) * gaps[taken] + _SHARE_FROM_ANOTHER * others
        instances = old.instances + np.repeat(moves[units], old.sizes, axis=0).astype(old.instances.dtype)
        covariates = None if old.covariates is None else old.covariates.reset_index(drop=True)
        names = old.feature_names if old.has_feature_names else None
        details = {"feature_names": names, "levels": old.levels, "covariates": covariates, "groups": units}
        return Bags.from_flat(instances, old.sizes, **details), sources

    def labels(
        self, truths: FittedModel, data: Dataset, sources: np.ndarray, units: np.ndarray, seed: int
    ) -> list[Any]:
        """A coded y for each draw."""
        outcome, rng = truths.problem.outcome, np.random.default_rng(seed)
        drawn = outcome.simulate(*truths.with_new_levels(data), seed)[1]
        labels = [outcome.as_observed(own, self.y[sources], rng) for own in drawn]
        first = np.unique(units, return_index=True)[1][units]
        return [own[first] for own in labels] if self.groups_share_labels else labels

    def truths(self, count: int, rng: np.random.Generator) -> tuple[FittedModel, np.ndarray]:
        """Draws of the parameters, and how strong each one's signal is.

        The labels say little of most directions, in which a posterior's draws are as large as the prior lets them be.
        So each draw is scaled until labels that it gives the pilot's bags show as much association as the real ones.
        """
        drawn = Spread.needed(self.model._state, "power").drawn
        chosen = np.resize(rng.permutation(drawn.fit.n_draws), count)
        plain = in_plain_sites(drawn.with_params({site: own[chosen] for site, own in drawn.fit.params.items()}))
        data, seed = self.model._dataset(self.bags), int(rng.integers(2**31))
        strength = _Strength.of(self, seed)
        found = []
        for factor in _FACTORS:
            scaled = _scaled(plain, np.full(count, factor), data)
            found.append(strength(self.labels(scaled, data, np.arange(len(self.y)), self.units, seed)))
        curves = np.maximum.accumulate(found).T
        [observed] = strength([self.y])
        truths = _scaled(plain, np.array([np.interp(observed, curve, _FACTORS) for curve in curves]), data)
        scores = truths.bag_scores(data)
        return truths, scores.std(axis=1).reshape(count, -1).mean(axis=1)


def _scaled(plain: FittedModel, factors: np.ndarray, data: Dataset) -> FittedModel:
    """With the features' coefficients multiplied, and an intercept that keeps the bags' mean score."""
    params, site = dict(plain.fit.params), plain.problem.level_site
    wanted = plain.bag_scores(data).mean(axis=1)
    for name in {"coef", "quadratic_coef"} & set(params):
        params[name] = (params[name].T * factors).T

    def excess(level: np.ndarray) -> np.ndarray:
        return plain.with_params(params | {site: level}).bag_scores(data).mean(axis=1) - wanted

    level, slope = params[site], 1.0
    miss = excess(level)
    for _ in range(_SECANT_STEPS):
        if np.abs(miss).max() < 1e-3:
            break
        step = -miss / slope
        level, before, miss = level + step, miss, excess(level + step)
        slope = np.maximum(np.divide(miss - before, step, out=np.ones_like(step), where=step != 0), 0.5)
    return replace(plain, fit=plain.fit._replace(params=params | {site: level}))


class _Strength(NamedTuple):
    """The mean z-score of the association test's statistics, on the pilot's bags."""

    outcome: Any
    positions: np.ndarray
    adjusted: Any
    statistics: list[Any]
    null: np.ndarray

    @classmethod
    def of(cls, pilot: Pilot, seed: int) -> _Strength:
        outcome, rng = pilot.model._outcome, np.random.default_rng(seed)
        labels = outcome.as_numbers(pilot.y)
        cohort = Described.of(pilot.model, pilot.bags, outcome, labels, pilot.units, seed, rng)
        statistics, adjusted, swaps, residuals = cohort.adjusted(labels)
        shuffled = np.array([adjusted.without_covariates(own) for own in swaps.redrawn(residuals, _N_NULL, rng)])
        null = np.vstack([own(shuffled) for own in statistics.values()])
        return cls(outcome, cohort.distinct.positions, adjusted, list(statistics.values()), null)

    def __call__(self, labels: list[np.ndarray]) -> np.ndarray:
        residuals = np.stack(
            [self.adjusted.residuals(self.outcome.as_numbers(y)[self.positions]).T for y in labels], -1
        )
        values = np.vstack([own(residuals) for own in self.statistics])
        return np.mean((values.T - self.null.mean(axis=1)) / (self.null.std(axis=1) + 1e-9), axis=1)
