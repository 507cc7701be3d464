"""Intervals for predictions, from a posterior's draws or from the approximation around a point estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_softmax, logit, ndtri

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_probability
from mi_prob.batch import Dataset
from mi_prob.estimators.fitted import FittedModel
from mi_prob.inference import prediction, trace_queries
from mi_prob.inference.sites import Params
from mi_prob.outcomes import ClassOutcome
from mi_prob.posterior import interval, spread_columns

_CELLS_PER_BLOCK = 2**21
_STEP = 1e-4
# A standard deviation, as a share of the log-odds. The stack's intervals have the same.
_RELATIVE_MISFIT = 0.3


@dataclass(frozen=True)
class Spread:
    """How far a model's parameters may be off."""

    drawn: FittedModel
    centre: FittedModel | None = None
    """For a point estimate, around which the scores are taken as linear in the parameters (the delta method).

    Normal draws lie far out in directions that the labels leave open, and any maximum of such scores would be too high.
    """
    estimate: FittedModel | None = None
    """The point estimate itself, which its intervals must hold. A tuned ridge may put it far from the centre."""
    n_bags: float = np.inf
    """How many independent bags the training bags are worth."""

    @classmethod
    def of(cls, fitted: FittedModel) -> Spread | None:
        if fitted.fit.sampling:
            return cls(fitted)
        if not (found := fitted.uncertainty and fitted.uncertainty.get()):
            return None
        fit = fitted.fit._replace(fold=fitted.fit.fold._replace(learned=found.learned))
        plain = FittedModel(fitted.problem.with_plain_sites(), fitted.solver, fit)
        return cls(plain.with_params(found.draws), plain.with_params(found.centre), fitted, found.n_bags)

    @classmethod
    def needed(cls, fitted: FittedModel, what: str) -> Spread:
        if (spread := cls.of(fitted)) is None:
            raise ValueError(f"{what} needs the parameters' uncertainty, but {_obstacle(fitted)}.")
        return spread

    def columns(self, draws: np.ndarray, estimate: np.ndarray, prob: float, prefix: str = "") -> dict[str, np.ndarray]:
        """A summary's, for a quantity computed from `drawn`. One that is exactly normal gets its exact interval."""
        found = spread_columns(draws, prob, prefix)
        if self.centre is None:
            return found
        first, mirrored = np.split(draws.reshape(len(draws), -1), 2)
        middle, sd = (first + mirrored) / 2, found[f"{prefix}sd"]
        is_normal = np.ptp(middle, axis=0) <= 1e-6 * sd
        for end, sign, outer in (("lower", -1, np.minimum), ("upper", 1, np.maximum)):
            exact = middle[0] + sign * ndtri(0.5 + prob / 2) * sd
            found[prefix + end] = outer(np.where(is_normal, exact, found[prefix + end]), estimate.ravel())
        return found

    def draws(self, data: Dataset) -> np.ndarray:
        """As `FittedModel.draws`, with an effect drawn for any new level of a group."""
        drawn, data = self.drawn.with_new_levels(data)
        if self.centre is None:
            return drawn.draws(data)
        values = _extrapolated(self._near(drawn).draws(data))
        return log_softmax(values, axis=-1) if isinstance(drawn.problem.outcome, ClassOutcome) else values

    def joint_draws(self, data: Dataset) -> np.ndarray:
        """As `draws`, for sums and differences over bags. Exact quantiles for each bag would add noise to those."""
        drawn, data = self.drawn.with_new_levels(data)
        if self.centre is None or self.drawn.problem.needs_only_bag_means:
            return drawn.draws(data)
        near = self._near(drawn).draws(data)
        values = near[:1] + (near[1:] - near[:1]) / _STEP
        return log_softmax(values, axis=-1) if isinstance(drawn.problem.outcome, ClassOutcome) else values

    def of_expectations(self, data: Dataset, prob: float) -> np.ndarray:
        step = max(1, _CELLS_PER_BLOCK // self.drawn.fit.n_draws)
        parts = np.split(np.arange(len(data.sizes)), range(step, len(data.sizes), step))
        convert = self.drawn.problem.outcome.predict_draws
        ends = np.concatenate([interval(convert(self.draws(data.select(part))), prob) for part in parts])
        if self.estimate is None:
            return ends
        problem, values = self.estimate.problem, convert(self.estimate.mean(data)[None])[0]
        if problem.is_nonparametric and problem.outcome.is_classification:
            return _allowing_for_misfit(ends, values, prob, self.n_bags)
        return holding(ends, values)

    def of_instances(self, data: Dataset, prob: float) -> np.ndarray:
        fitted = self.drawn if self.centre is None else self._near(self.drawn)

        def summary(recorded: np.ndarray) -> np.ndarray:
            values = recorded if self.centre is None else _extrapolated(recorded)
            return interval(fitted.problem.instance_scores(values, fitted.fit.fold), prob)

        site = trace_queries.Recorded(fitted.problem.outcome.instance_site)
        ends = prediction.summarise_instances(fitted.problem.for_prediction(), fitted.fit, data, site, summary)
        return ends if self.estimate is None else holding(ends, self.estimate.instance_scores(data))

    def _near(self, drawn: FittedModel) -> FittedModel:
        """The centre, and then a short step towards each draw."""
        assert self.centre is not None
        near: Params = {}
        for name, draws in drawn.fit.params.items():
            centre = self.centre.fit.params[name]
            # A new level's effect is centred on 0.
            centre = np.pad(
                centre, [(0, 0), *((0, a - b) for a, b in zip(draws.shape[1:], centre.shape[1:], strict=True))]
            )
            near[name] = np.concatenate([centre, centre + _STEP * (draws - centre)])
        return replace(drawn, fit=drawn.fit._replace(params=near))


def parameter_columns(fitted: FittedModel, prob: float) -> Callable[..., dict[str, np.ndarray]]:
    """A function from a parameter's name, and perhaps a prefix, to its columns of spread in a summary."""
    check_probability(prob, "prob")
    if (spread := Spread.of(fitted)) is None:
        return lambda name, prefix="": {}
    draws, estimates = spread.drawn.in_user_units(), fitted.in_user_units()
    return lambda name, prefix="": spread.columns(draws[name], estimates[name], prob, prefix)


def of_new_labels(fitted: FittedModel, data: Dataset, prob: float) -> np.ndarray:
    """(bags, 2), with the noise. A file from before point estimates had an uncertainty keeps its intervals."""
    spread = Spread.of(fitted)
    if spread is None and fitted.uncertainty:
        caution(f"These intervals leave out the parameters' uncertainty, since {_obstacle(fitted)}.")
    drawn, data = spread.drawn.with_new_levels(data) if spread else (fitted, data)
    return drawn.label_interval(data, prob)


def holding(ends: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The intervals, widened to hold these values."""
    return np.stack([np.minimum(ends[..., 0], values), np.maximum(ends[..., 1], values)], axis=-1)


def _allowing_for_misfit(ends: np.ndarray, probabilities: np.ndarray, prob: float, n_bags: float) -> np.ndarray:
    """A smooth score levels off where the truth goes on towards 0 or 1, and more bags do not mend that."""
    even_odds = 0.5 if probabilities.ndim == 1 else 1 / probabilities.shape[1]
    log_odds = logit(np.clip(probabilities, 1e-15, 1 - 1e-15))
    margin = ndtri(0.5 + prob / 2) * _RELATIVE_MISFIT * np.abs(log_odds - logit(even_odds))
    ends = holding(holding(ends, expit(log_odds - margin)), expit(log_odds + margin))
    lower, upper, resolution = ends[..., 0], ends[..., 1], 1 / max(n_bags, 2)
    return np.stack([np.where(lower < resolution, 0, lower), np.where(upper > 1 - resolution, 1, upper)], axis=-1)


def _extrapolated(near: np.ndarray) -> np.ndarray:
    """Linear in normal draws, they are normal. So each takes the exact quantile of its rank, which removes chance."""
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(near[1:] - near[:1]) / _STEP
    ranks = changes.argsort(axis=0).argsort(axis=0)
    levels = np.clip(np.linspace(0, 1, len(changes)), 0.5 / len(changes), 1 - 0.5 / len(changes))
    return near[:1] + changes.std(axis=0, ddof=1) * ndtri(levels)[ranks]


def _obstacle(fitted: FittedModel) -> str:
    known = fitted.uncertainty and fitted.uncertainty.obstacle
    return known or "this model is a member of an ensemble or was saved without it; fit it again"
