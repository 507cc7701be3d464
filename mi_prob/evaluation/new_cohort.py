"""A fitted model on bags that it has not seen."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.per_bag import check_groups, holds_event_times
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators.base import BagEstimator
from mi_prob.evaluation.by_label import ResultsByLabel
from mi_prob.evaluation.experiment import check_scoring, held_out_of
from mi_prob.evaluation.multi_output import MultiOutput
from mi_prob.outcomes import DeclaresOutcome, FoldPredictions, Metrics, Outcome, Survival, fitted_outcome
from mi_prob.outcomes.metrics.evaluation import Evaluation
from mi_prob.outcomes.metrics.held_out import TestSet


def evaluate(model: Any, bags: Any, y: ArrayLike, groups: ArrayLike | None = None, scoring: Any = None) -> Any:
    """Judge a fitted model on a new cohort. Returns an `Evaluation`, whose `table` has each metric with its interval.

    The model must not have been fitted to these bags, nor to others of their groups. For the training cohort, use
    `cross_validate`.

    Parameters
    ----------
    model : a fitted estimator or pipeline, for any kind of label
        For a `MultiOutput`, the result is a dict of evaluations by label, with a `table` that has a row per label.
    groups : one value per bag, or a column's name; default `bags.groups`. Related bags count as one in the intervals
    scoring : names of scikit-learn's scorers, for further rows

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = mi.MILogistic("geometric", ridge=2).fit(bags[::2], y[::2])
    >>> evaluate(model, bags[1::2], y[1::2]).table.columns.tolist()
    ['estimate', 'lower', 'upper']
    """
    bags = as_bags(bags)
    groups = check_groups(groups, bags)
    if isinstance(model, MultiOutput):
        return ResultsByLabel(
            {
                label.name: label.apply(evaluate, own, bags[label.known], label.values, label.of(groups), scoring)
                for own, label in model._with_labels(y, bags)
            }
        )
    metrics = outcome_for_new_bags(model, y).metrics
    truth = metrics.read(y, bags)
    scorers = check_scoring(scoring, metrics)
    if functions := [name for name, scorer in scorers.items() if callable(scorer)]:
        raise ValueError(f"evaluate takes scorers by name. Call the function {functions[0]!r} on the model yourself.")
    tested = TestSet(0, np.arange(len(truth)), predictions_of(model, bags, metrics))
    named = {name: str(scorer) for name, scorer in scorers.items()}
    return Evaluation(_metrics=metrics, _held_out=held_out_of([tested], metrics, truth, bags, groups), _scorers=named)


def outcome_for_new_bags(model: Any, y: Any) -> Outcome:
    if isinstance(model, type | pd.DataFrame) or not hasattr(model, "predict"):
        raise ValueError(f"Expected a fitted model that predicts labels; got {type(model).__name__}.")
    if hasattr(model, "__sklearn_tags__"):
        check_is_fitted(model, msg="The model is not fitted. Fit it to other bags first, or use cross_validate.")
    final = final_with_bags(model, None)[0]
    return Survival() if holds_event_times(y) and not isinstance(final, DeclaresOutcome) else fitted_outcome(final)


def predictions_of(model: Any, bags: Bags, metrics: Metrics) -> FoldPredictions:
    """One pass serves where the public methods would take three."""
    if isinstance(model, BagEstimator) and model._has_usual_methods():
        return model._outcome.metrics.tested(model._predict(model._dataset(bags)))
    return metrics.test(model, bags)
