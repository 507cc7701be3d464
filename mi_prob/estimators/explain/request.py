"""What `explain` asks of a model and gets back, and the ways to share a bag's prediction out among its instances."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.estimators.explain.cost_sharing import SHARES, share_out
from mi_prob.inference import trace_queries
from mi_prob.inference.prediction import Query, predict_unscaled
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.models.pooling.base import Geometric, Pooling
from mi_prob.outcomes import Outcome


class Question(NamedTuple):
    column: Any
    """The index into an instance's scores: `...`, or with several classes a position in `classes_`."""
    baseline: float | None
    prob: float


class Explanation(NamedTuple):
    baseline: float
    columns: Mapping[str, np.ndarray]
    """"score", "contribution" and any others, each with one value per instance."""


def by_rule(rule: Pooling, scores: np.ndarray, data: Dataset, baseline: float, sites: Params) -> np.ndarray:
    """The contributions add up to the pooled score less the baseline. `sites` has the values of the rule's own."""
    if isinstance(rule, Geometric):
        return (scores - baseline) / np.repeat(data.sizes, data.sizes)
    problem = Problem(share_out, {"rule": rule, "baseline": np.asarray(baseline, float)}, Outcome())
    query = Query(instances=trace_queries.Recorded(SHARES))
    # The engine counts draws by the parameters, so it needs one even for a rule that has none.
    return predict_unscaled(problem, {"(draw)": np.zeros(()), **sites}, scores[:, None], data.sizes, query).instances[0]


def in_proportion(scores: np.ndarray, departures: np.ndarray, data: Dataset, baseline: float) -> np.ndarray:
    """Where the rule is unknown: by how far each score lies beyond the baseline, on the side where its bag does."""
    beyond = np.maximum((scores - baseline) * np.repeat(np.sign(departures), data.sizes), 0)
    totals = data.sum_per_bag(beyond)
    rates = np.divide(departures, totals, out=np.zeros(len(totals)), where=totals > 0)
    return adding_up(beyond * np.repeat(rates, data.sizes), departures, data)


def adding_up(contributions: np.ndarray, departures: np.ndarray, data: Dataset) -> np.ndarray:
    """What the contributions leave of a bag's departure is spread evenly over its instances."""
    return contributions + np.repeat((departures - data.sum_per_bag(contributions)) / data.sizes, data.sizes)


def log_odds_of(probabilities: np.ndarray) -> np.ndarray:
    """Finite, since trees and votes give probabilities of exactly 0 and 1."""
    return np.log(np.maximum(probabilities, 1e-16) / np.maximum(1 - probabilities, 1e-16))


def of_pooled_scores(
    scores: np.ndarray, rule: Any, log_proba: np.ndarray, data: Dataset, outcome: Outcome, question: Question
) -> Explanation:
    """From the instances' log-odds, the bags' log probabilities by code, and the rule between them or None."""
    baseline = outcome.neutral_score if question.baseline is None else question.baseline
    departures = outcome.as_score(log_proba, question.column) - baseline
    if rule is None:
        contributions = in_proportion(scores, departures, data, baseline)
    else:
        contributions = adding_up(by_rule(rule, scores, data, baseline, {}), departures, data)
    return Explanation(baseline, {"score": scores, "contribution": contributions})
