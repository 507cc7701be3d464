"""What an empirical Bayes fit says of all bags together: the overall mean, how much bags differ, and a new bag."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import stats

from mi_prob.batch import Dataset, Encoding
from mi_prob.generative.families import Arrays, FamilyFit
from mi_prob.generative.importance_sampling import Nodes, plausible_values
from mi_prob.generative.shrinking import ShrinkingFamily
from mi_prob.posterior import Axis, NamedDraws, interval

_DRAWS = 2000
_WITHIN_ONE_SD = 0.6827
_SPREAD = ["sd", "lower", "upper"]


@dataclass(frozen=True)
class Population:
    """Figures of the training bags, which a point estimate does not keep."""

    uncertainty: np.ndarray | None
    """The sampling variance of a point estimate with τ² taken as known: REML's convention, and all in older files."""
    heterogeneity: Arrays
    nodes: Nodes | None = None
    """For a point estimate; a posterior has its own draws."""

    @classmethod
    def of(cls, fitted: FamilyFit, data: Dataset, design_effect: np.ndarray) -> Population:
        family = _family(fitted)
        heterogeneity = family.heterogeneity(fitted, data)
        if fitted.n_draws > 1:
            return cls(None, heterogeneity)
        variance = family.conventional_variance(fitted, data)
        nodes = plausible_values(family, fitted, data, design_effect)
        return cls(None if variance is None else variance * design_effect, heterogeneity, nodes)

    def export(self) -> dict[str, Any]:
        nodes = self.nodes and self.nodes._asdict()
        return {"uncertainty": self.uncertainty, "heterogeneity": self.heterogeneity, "nodes": nodes}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Population:
        nodes = Nodes(**saved["nodes"]) if saved.get("nodes") else None
        return cls(saved["uncertainty"], saved["heterogeneity"], nodes)

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float) -> list[np.ndarray]:
        """The mean, standard deviation and interval of each bag's θ."""
        family = _family(fitted)
        if self.nodes is None:
            return family.describe_bags(fitted, data, prob, self.uncertainty)
        estimate = family.describe_bags(fitted, data, None)[0]
        sd, lower, upper = family.spread_of_bags(self.nodes.as_posterior(fitted, _DRAWS), data, prob)
        return [estimate, sd, np.minimum(lower, estimate), np.maximum(upper, estimate)]

    def summary(self, fitted: FamilyFit, encoding: Encoding, prob: float) -> pd.DataFrame:
        def rows(draws: Arrays) -> pd.DataFrame:
            axes = {"feature": Axis(encoding.features.names)}
            return NamedDraws.of(draws, dict.fromkeys(draws, ("feature",)), axes).summary(prob)

        family = _family(fitted)
        mean, variance = family.moment_names
        quantities = _quantities(fitted)
        knows_spread = self.nodes is not None or fitted.n_draws > 1
        if not knows_spread and variance not in family.parameters:
            del quantities[variance]
        tables = {name: rows({name: draws}) for name, draws in quantities.items()}
        spreads = {} if self.nodes is None else _spreads(self.nodes, fitted, prob)
        if self.uncertainty is not None:
            spreads[mean] = family.spread_of_prior_mean(fitted, self.uncertainty, prob)
        if knows_spread:
            tables["new_bag"] = rows({"new_bag": quantities[mean].mean(axis=0, keepdims=True)})
            spreads["new_bag"] = self._new_bag(fitted, prob)
        for name, spread in spreads.items():
            tables[name] = tables[name].assign(**dict(zip(_SPREAD, map(np.ravel, spread), strict=True)))
        further = [rows({name: values[None]}) for name, values in self.heterogeneity.items()]
        return pd.concat([*tables.values(), *further])

    def _new_bag(self, fitted: FamilyFit, prob: float) -> list[np.ndarray]:
        """It is a bag without any values."""
        draws = fitted if self.nodes is None else self.nodes.as_posterior(fitted, _DRAWS)
        empty = Dataset(np.full((1, len(fitted.sd)), np.nan), np.zeros((1, 0)), np.ones(1, int))
        below, above = _family(fitted).describe_bags(draws, empty, _WITHIN_ONE_SD)[2:]
        return [(above - below) / 2, *_family(fitted).describe_bags(draws, empty, prob)[2:]]


def _family(fitted: FamilyFit) -> ShrinkingFamily:
    return cast(ShrinkingFamily, fitted.family)


def _quantities(fitted: FamilyFit) -> Arrays:
    """(draws, features, ...): δ, and the mean and variance of θ, which in the normal family are part of δ."""
    family = _family(fitted)
    delta = {name: own[:, 0] for name, own in fitted.in_user_units().items() if name not in fitted.fold.hyper}
    return delta | dict(zip(family.moment_names, family.moments_of_theta(fitted), strict=True))


def _spreads(nodes: Nodes, fitted: FamilyFit, prob: float) -> dict[str, list[np.ndarray]]:
    """Each quantity's standard error and interval. With few bags its variance is infinite, so quantiles give both."""
    estimates, spreads = _quantities(fitted), {}
    for name, at_nodes in _quantities(fitted.with_params(nodes.params)).items():
        draws = nodes.resampled(at_nodes, _DRAWS)
        # A heavy-tailed prior of the user's has an infinite variance.
        with np.errstate(invalid="ignore"):
            sd = np.ptp(interval(draws, _WITHIN_ONE_SD), axis=-1) / 2
            lower, upper = np.moveaxis(interval(draws, prob), -1, 0)
        spreads[name] = [sd, np.minimum(lower, estimates[name][0]), np.maximum(upper, estimates[name][0])]
    lower = spreads[_family(fitted).moment_names[1]][1]
    may_be_zero = _may_be_zero(nodes, prob)
    lower[may_be_zero.reshape(lower.shape) if may_be_zero.size == lower.size else may_be_zero.any(axis=1)] = 0
    return spreads


def _may_be_zero(nodes: Nodes, prob: float) -> np.ndarray:
    """An equal-tailed interval never holds τ = 0, even where that is the most likely value.

    So a likelihood-ratio test decides. On the scale on which the prior is flat, the nodes' density is the likelihood.
    """
    spread = np.arcsinh(np.sqrt(nodes.resampled(nodes.signal_to_noise, _DRAWS)))
    lowest = min((1 - prob) / 2, 0.05)
    deciles = np.quantile(spread, np.linspace(0, 1, 11), axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        at_zero = lowest / np.quantile(spread, lowest, axis=0)
        at_peak = 0.3 / np.min(deciles[3:] - deciles[:-3], axis=0)
        return 2 * np.log(at_peak / at_zero) <= stats.chi2.ppf(prob, 1)


def without_spread(fitted: FamilyFit, data: Dataset) -> np.ndarray:
    """Per feature. The solver stops short of a variance of 0, so it shows in the bags: all get the same estimate."""
    if fitted.n_draws > 1:
        return np.zeros(data.features.shape[1], bool)
    mean, sd = (values[fitted.weights > 0] for values in _family(fitted).describe_bags(fitted, data, 0.5)[:2])
    return (np.ptp(mean, axis=0) <= 0.05 * sd.min(axis=0)).reshape(mean.shape[1], -1).any(axis=1)
