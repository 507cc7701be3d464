"""What a pilot cohort says of the cohorts that might follow it: their bags, and the parameters behind their labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from mi_prob.bags import Bags
from mi_prob.batch import Batch, Dataset
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.linear.chosen_values import in_plain_sites
from mi_prob.models.linear import linear
from mi_prob.study.association import Described
from mi_prob.study.statistics import evidence, log_tails

_FACTORS = np.r_[0, 2 ** np.arange(-3, 4.1, 0.5)]
_SHARE_FROM_ANOTHER = 0.5
_FACTOR, _CENTRE = "score_factor", "score_centre"
_N_NULL, _N_FURTHER = 1000, 12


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

    def truths(self, count: int, rng: np.random.Generator) -> FittedModel:
        """Draws of the parameters."""
        drawn = Spread.needed(self.model._state, "power").drawn
        chosen = np.resize(rng.permutation(drawn.fit.n_draws), count)
        return in_plain_sites(drawn.only_draws(chosen))

    def as_strong_as_seen(self, truths: FittedModel, seed: int) -> tuple[FittedModel, np.ndarray]:
        """With each draw's bag scores stretched, until its labels show as much association as the pilot's own.

        A draw has too much signal where the labels leave it to the prior, and too little where the model misses what
        the test sees. Also returns each draw's strength: its mean evidence under further labels.
        """
        data, strength = self.model._dataset(self.bags), _Strength.of(self, seed)
        scores = truths.bag_scores(data)
        model = replace(truths, problem=replace(truths.problem.with_hyper(bag_scores=True), model=_stretched))

        def with_factors(factors: np.ndarray) -> FittedModel:
            return model.with_params(truths.fit.params | {_FACTOR: factors, _CENTRE: scores.mean(axis=1)})

        given = (data, np.arange(len(self.y)), self.units)
        found = [strength(self.labels(with_factors(np.full(len(scores), own)), *given, seed)) for own in _FACTORS]
        [observed] = strength([self.y])
        factors = np.array([_first_to_reach(observed, curve) for curve in np.transpose(found)])
        stretched = with_factors(factors)
        again = [strength(self.labels(stretched, *given, seed + 1 + number)) for number in range(_N_FURTHER)]
        return stretched, np.mean(again, axis=0)


def _first_to_reach(observed: float, strengths: np.ndarray) -> float:
    """The factor, or failing that the one that comes nearest."""
    if not (is_enough := strengths >= observed).any():
        return _FACTORS[strengths.argmax()]
    pair = slice(max(is_enough.argmax() - 1, 0), is_enough.argmax() + 1)
    return float(np.interp(observed, strengths[pair], _FACTORS[pair]))


def _stretched(batch: Batch, y: Any = None, **parts: Any) -> None:
    """The two further sites are always given, so their priors play no part."""
    factor, centre = (numpyro.sample(name, dist.Normal()) for name in (_FACTOR, _CENTRE))

    def stretch(site: dict[str, Any]) -> Any:
        return centre + factor * (site["value"] - centre) if site["name"] == "bag_score" else None

    with numpyro.handlers.substitute(substitute_fn=stretch):
        linear(batch, y, **parts)


class _Strength(NamedTuple):
    """The association test's evidence, without its permutations, on the pilot's bags."""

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
        return evidence(log_tails(values, self.null))
