"""A model's prediction, averaged over bags, with its interval."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_positive
from mi_prob.bags import Bags
from mi_prob.estimators.intervals import Spread, holding
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.estimators.linear.chosen_values import in_plain_sites
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.evaluation.new_cohort import outcome_for_new_bags, predictions_of
from mi_prob.outcomes import ClassOutcome, Outcome, Survival
from mi_prob.posterior import interval

_MOST_DRAWS = 1000
# A standard deviation, as a share of the curve's own. A kernel smooths bends away, which its posterior does not show.
_SMOOTHED_AWAY = 1 / 3


class Predictor(NamedTuple):
    model: Any
    outcome: Any
    spread: Spread | None
    at_mean: Spread | None
    """A posterior's mean, as one draw."""
    time: float | None

    @classmethod
    def of(cls, model: Any, time: float | None) -> "Predictor":
        outcome: Outcome = outcome_for_new_bags(model, None)
        if outcome.labels_instances:
            raise ValueError("effect is for a model of the bags' labels, and this one predicts the instances'.")
        if time is not None and not (isinstance(outcome, Survival) and hasattr(model, "predict_survival")):
            raise ValueError("time is for a model that has predict_survival.")
        spread = Spread.of(model._state) if isinstance(model, LabelModel) else None
        at_mean = None
        if spread and spread.centre is None:
            if isinstance(model, LinearModel):
                plain = in_plain_sites(spread.drawn)
                at_mean = Spread(
                    plain.with_params({site: own.mean(axis=0)[None] for site, own in plain.fit.params.items()})
                )
            chosen = slice(None, None, -(-spread.drawn.fit.n_draws // _MOST_DRAWS))
            spread = replace(spread, drawn=spread.drawn.only_draws(chosen))
        return cls(model, outcome, spread, at_mean, None if time is None else check_positive(time, "time"))

    @property
    def _shown(self) -> Any:
        """The positions among the sorted classes."""
        metrics = self.outcome.metrics
        is_binary = metrics.kind == "classes" and len(metrics.classes) == 2
        return [metrics.classes.tolist().index(metrics.pos_label)] if is_binary else metrics.order

    @property
    def classes(self) -> dict[str, Any]:
        has_several = isinstance(self.outcome, ClassOutcome) and len(self._shown) > 1
        return {"class": self.outcome.classes[self._shown]} if has_several else {}

    @property
    def title(self) -> str:
        if isinstance(self.outcome, Survival):
            return "log hazard ratio" if self.time is None else f"probability of no event until {self.time:g}"
        if not isinstance(self.outcome, ClassOutcome):
            return "predicted y"
        return "probability" if self.classes else f"probability of class {self.outcome.pos_label}"

    @property
    def is_probability(self) -> bool:
        return self.time is not None or isinstance(self.outcome, ClassOutcome)

    def misfit(self, along_a_feature: Iterable[Bags]) -> np.ndarray:
        """By how much a smooth score's curve may be off, beyond what its draws show."""
        if not (self.spread and self.spread.drawn.problem.is_nonparametric):
            return np.zeros(1)
        return _SMOOTHED_AWAY * np.std([self._replace(spread=None)(own)[0] for own in along_a_feature], axis=0)

    def columns(self, found: np.ndarray, misfit: np.ndarray, prob: float) -> dict[str, np.ndarray]:
        """From what a call gave, or a difference of two."""
        if not self.spread:
            return {"estimate": found[0], "lower": found[0] * np.nan, "upper": found[0] * np.nan}
        estimate, central, draws = found[0], found[1], found[2:]
        ends, middle = interval(draws, prob), np.median(draws, axis=0)[:, None]
        ends = middle + np.hypot(ends - middle, ndtri(0.5 + prob / 2) * misfit[:, None]) * [-1, 1]
        # Errors in the other coefficients flatten a mean of probabilities: once in the estimate, and twice in a draw.
        shifted = ends - 2 * (middle - central[:, None])
        ends = holding(holding(holding(ends, shifted[:, 0]), shifted[:, 1]), estimate)
        return {"estimate": estimate, "lower": ends[:, 0], "upper": ends[:, 1]}

    def __call__(self, bags: Bags) -> np.ndarray:
        """(rows, columns): the prediction; and with a spread, that of the central parameters and each draw's."""
        with resampling():
            if self.time is None:
                values = predictions_of(self.model, bags, self.outcome.metrics).kept[None]
            else:
                values = self.model.predict_survival(bags, [self.time]).T
            if self.spread:
                data = self.model._dataset(bags)
                central = self._draws(self.at_mean, data) if self.at_mean else values
                values = np.concatenate([values, central, self._draws(self.spread, data)])
        means = values.mean(axis=1)
        return means[:, self._shown] if isinstance(self.outcome, ClassOutcome) else means[:, None]

    def _draws(self, spread: Spread, data: Any) -> np.ndarray:
        if self.time is not None:
            return next(self.outcome.curves(*spread.drawn.with_new_levels(data), [self.time]))
        draws = spread.joint_draws(data)
        return self.outcome.metrics.tested(np.concatenate(draws)).kept.reshape(draws.shape)
