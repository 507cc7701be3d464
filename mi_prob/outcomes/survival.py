"""A time to an event, which may be censored on the right. y is (bags, 2): the time, and 1 for an event."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from mi_prob._support.times import check_times
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Dataset, Fold
from mi_prob.outcomes import event_times
from mi_prob.outcomes.base import Column, Outcome, Predictive
from mi_prob.outcomes.event_times import N_KNOTS, EventTime
from mi_prob.outcomes.metrics.survival import SurvivalMetrics
from mi_prob.outcomes.tables import LinkColumns
from mi_prob.outcomes.wild import warning_of_wild

LOG_SHAPE_PRIOR_SD, SHAPE_CHANGE_PRIOR_SD = 1.5, 0.5
# With fewer censored bags, folds need not balance them.
_FEWEST_CENSORED = 10
_MANY_TIES, _SHARE_OF_TIES = 8, 0.2


@dataclass(frozen=True)
class Survival(Outcome):
    """The score is a log hazard ratio, and the prediction: higher is sooner."""

    kind = "survival times"
    metrics = SurvivalMetrics()
    columns = LinkColumns("risk")
    methods = (*Outcome.methods, "predict_survival", "predict_survival_interval")
    intervals_hold_noise = False
    ratio_name = "hazard_ratio"

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Outcome, np.ndarray]:
        coded = check_times(y, bags)
        if not coded[:, 1].any():
            raise ValueError(f"All {len(coded)} bags are censored. Without any event there is nothing to learn.")
        return self, coded

    def warning(self, y: np.ndarray) -> str | None:
        if wild := warning_of_wild(y[:, 0], y[:, 0], "time"):
            return wild
        times, counts = np.unique(y[y[:, 1] > 0, 0], return_counts=True)
        if len(times) < 2 or counts.max() < max(_MANY_TIES, _SHARE_OF_TIES * counts.sum()):
            return None
        return (
            f"{counts.max()} of the {counts.sum()} events are at the time {times[counts.argmax()]:g}. Times count as "
            "exact, so coarse ones bias the survival curves, though hardly the hazard ratios. Give finer times."
        )

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return np.ones((len(bags), 2))

    def labels(self, y: np.ndarray) -> np.ndarray:
        """As scikit-survival has them."""
        return np.array(list(zip(y[:, 1], y[:, 0], strict=True)), [("event", bool), ("time", float)])

    def strata(self, y: np.ndarray) -> pd.Categorical | None:
        if np.sum(y[:, 1] == 0) < _FEWEST_CENSORED:
            return None
        return pd.Categorical.from_codes(y[:, 1].astype(int), ["censored", "event"])

    def scaled(self, fold: Fold, y: np.ndarray) -> Fold:
        return fold._replace(learned=event_times.spline_of(y[:, 0], y[:, 1], fold.weights))

    def without_labels(self, fold: Fold) -> Fold:
        """Times are then in units of their median."""
        times = np.log2(1 / np.linspace(0.01, 0.99, 99))
        return fold._replace(learned=event_times.spline_of(times, np.ones(99), np.ones(99)))

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        return np.average(y[:, 1], weights=fold.weights)

    def residuals(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Under a constant hazard."""
        time, events = weights @ y
        return y[:, 1] - y[:, 0] * events / time

    def as_numbers(self, y: np.ndarray) -> np.ndarray:
        """The scores of the log-rank test: the event less Nelson and Aalen's cumulative hazard."""
        _, places, counts = np.unique(y[:, 0], return_inverse=True, return_counts=True)
        hazards = np.bincount(places, y[:, 1]) / counts[::-1].cumsum()[::-1]
        return (y[:, 1] - hazards.cumsum()[places])[:, None]

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        log_shape = numpyro.sample("log_shape", dist.Normal(0.0, LOG_SHAPE_PRIOR_SD))
        changes = numpyro.sample("shape_changes", dist.Normal(0.0, SHAPE_CHANGE_PRIOR_SD).expand([N_KNOTS]).to_event(1))
        return EventTime(predictor, event_times.log_slopes(log_shape, changes, jnp), batch.learned)

    def expectation(self, label: Distribution) -> Array:
        if not isinstance(label, EventTime):
            raise ValueError('A model of survival must return each bag\'s score, and leave the site "y" undeclared.')
        return label.risk

    def curves(self, fitted: Any, data: Dataset, times: ArrayLike) -> Iterator[np.ndarray]:
        """For each time, the (draws, bags) probabilities of no event until then."""
        times = np.asarray(times, float)
        if times.ndim > 1 or not times.size or not (times >= 0).all():
            raise ValueError("times must be a number or a list of numbers, and none of them negative or missing.")
        params, risks = fitted.problem.as_used(fitted.fit.params, fitted.fit.fold), fitted.draws(data)
        slopes = np.exp(event_times.log_slopes(params["log_shape"], params["shape_changes"], np)).T
        with np.errstate(divide="ignore"):
            baseline = event_times.log_baseline(np.log(times.ravel()), slopes, fitted.fit.fold.learned, np)
        return (np.exp(-np.exp(np.minimum(risks + own[:, None], 700))) for own in baseline)

    def simulate(self, fitted: Predictive, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Times of events, without censoring."""
        return (times := fitted.replicates(data, seed)[..., 0]), times

    def observed(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"y": y[:, 0]}

    def censoring(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"y": y[:, 1].astype(int)}

    def as_observed(self, drawn: np.ndarray, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Follow-up ends as it does in `like`, by Kaplan and Meier's estimate. If none is censored, it never ends."""
        if like[:, 1].all():
            return np.column_stack([drawn, np.ones(len(drawn))])
        when, at_risk, ending = event_times.risk_table(like[:, 0], 1 - like[:, 1], np.ones(len(like)))
        ended = 1 - np.cumprod(1 - ending / at_risk)
        ends = np.append(when, like[:, 0].max())[np.searchsorted(ended, rng.random(len(drawn)))]
        return np.column_stack([np.minimum(drawn, ends), drawn <= ends])

    def formulas(self) -> list[str]:
        return ["P(no event until t) = exp(−H(t)·exp(η)), where log H is a linear spline in log t"]

    def priors_in_words(self) -> dict[str, str]:
        deviations = {"log_shape": LOG_SHAPE_PRIOR_SD, "shape_changes": SHAPE_CHANGE_PRIOR_SD}
        return {site: f"~ Normal(0, {sd:g})" for site, sd in deviations.items()}

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        return "Log hazard ratio", super().scored(label)[1]
