"""`explain` for a fitted NumPyro model, one draw at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.estimators.explain.request import Explanation, Question, adding_up, by_rule, in_proportion
from mi_prob.estimators.fitted import FittedModel
from mi_prob.models.pooling import attention
from mi_prob.posterior import interval

_MOST_DRAWS, _ROWS_PER_BLOCK = 400, 2**13

Draws = dict[str, np.ndarray]
"""By column, (draws, instances)."""


def explain_fit(
    fitted: FittedModel, data: Dataset, question: Question, share: Callable[[FittedModel, Dataset, Any, float], Draws]
) -> Explanation:
    """`share(fitted, bags, column, baseline)` works in the model's own units."""
    fold, outcome = fitted.fit.fold, fitted.problem.outcome
    origin, unit = float(np.squeeze(fold.in_target_units(fitted.problem.level(fold)))), fold.target_unit
    # A sum has its level in the bag's own intercept, and a score of 0 adds nothing to that.
    adds_up = getattr(fitted.problem.hyper.get("pooling"), "adds_up", False)
    usual = fitted.fit.params["offset"].mean() if adds_up and not outcome.is_multiclass else outcome.neutral_score
    baseline = usual if question.baseline is None else (question.baseline - origin) / unit
    step = -(-fitted.fit.n_draws // _MOST_DRAWS)
    fitted = replace(fitted, fit=fitted.fit._replace(params={k: v[::step] for k, v in fitted.fit.params.items()}))
    parts = []
    for _, block in data.at_mean_covariates().in_blocks(_ROWS_PER_BLOCK * (1 if fitted.fit.sampling else 32)):
        draws = share(fitted, block, question.column, baseline)
        draws["score"] = draws["score"] * unit + (0 if adds_up else origin)
        draws["contribution"] = draws["contribution"] * unit
        parts.append(_summary(draws, question.prob if fitted.fit.sampling else None))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Explanation(float(origin + baseline * unit), columns)


def _summary(draws: Draws, prob: float | None) -> dict[str, np.ndarray]:
    columns = {name: values.mean(axis=0) for name, values in draws.items()}
    if prob is None:
        return columns
    for name, values in draws.items():
        columns[f"{name}_lower"], columns[f"{name}_upper"] = interval(values, prob).T
    return columns


def by_pooling(fitted: FittedModel, data: Dataset, column: Any, baseline: float) -> Draws:
    """For a model that pools its instances' scores by the rule among its arguments."""
    rule, outcome = fitted.problem.for_prediction().hyper["pooling"], fitted.problem.outcome
    scores, further = instance_scores(fitted, data, column), {}
    if rule.records_attention:
        further["attention"] = fitted.recorded(data, attention.WEIGHTS)[:, :, column]
        shares = further["attention"] * (scores - baseline)
    elif rule.ridges:
        # Such a rule reads the features too, so it cannot be run on other scores alone.
        return by_proportion(fitted, data, column, baseline)
    elif rule.adds_up and not outcome.is_multiclass:
        left = (fitted.fit.params["offset"][:, None] - baseline) / data.sizes
        shares = scores + np.repeat(left, data.sizes, axis=1)
    else:
        sites = ({name: values[k] for name, values in fitted.fit.params.items()} for k in range(len(scores)))
        level = outcome.level(fitted.fit.fold) * rule.needs_probabilities
        pairs = zip(scores + level, sites, strict=True)
        shares = np.array([by_rule(rule, own, data, baseline + level, each) for own, each in pairs])
    if outcome.is_multiclass:
        # The classes are pooled jointly, so pooling one against the rest comes only close.
        departures = bag_scores(fitted, data, column) - baseline
        shares = np.array([adding_up(own, total, data) for own, total in zip(shares, departures, strict=True)])
    return {"score": scores, "contribution": shares, **further}


def by_proportion(fitted: FittedModel, data: Dataset, column: Any, baseline: float) -> Draws:
    """For a user's model, whose way from the instances' scores to the bag's is unknown."""
    scores = instance_scores(fitted, data, column)
    pairs = zip(scores, bag_scores(fitted, data, column) - baseline, strict=True)
    return {"score": scores, "contribution": np.array([in_proportion(*pair, data, baseline) for pair in pairs])}


def instance_scores(fitted: FittedModel, data: Dataset, column: Any) -> np.ndarray:
    outcome = fitted.problem.outcome
    recorded = fitted.recorded(data, outcome.instance_site)
    return recorded if recorded.ndim == 2 else recorded[..., outcome.codes[column]]


def bag_scores(fitted: FittedModel, data: Dataset, column: Any) -> np.ndarray:
    """(draws, bags), on the scale of the instances' scores."""
    outcome = fitted.problem.outcome
    if not outcome.is_multiclass and fitted.problem.records_bag_scores:
        return fitted.bag_scores(data)
    return outcome.as_score(fitted.fit.fold.standardised(fitted.draws(data)), column)
