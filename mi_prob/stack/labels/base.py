"""The part of a stack that depends on the kind of label."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.descriptors.regressions import Responses, ridge
from mi_prob.outcomes import Outcome
from mi_prob.outcomes.base import Column
from mi_prob.stack.fitted import FittedStack
from mi_prob.stack.losses import Loss


class HeldOut(NamedTuple):
    """What the combiner was fitted to."""

    distinct: DistinctBags
    loss: Loss
    scores: np.ndarray
    """(bags, scores, members)"""
    in_sample: Callable[[], np.ndarray]
    """Gives the first bags' scores by the members that did see their labels."""


class Inputs(NamedTuple):
    """What the combiner and the likelihood read of some bags."""

    scores: np.ndarray
    """(bags, scores, members)"""
    covariates: np.ndarray
    """Standardised."""
    per_bag: Mapping[str, np.ndarray]


class Labels:
    """The defaults suit a label with one score a bag, of which an instance may have more or less."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def loss(self, distinct: DistinctBags) -> Loss:
        raise NotImplementedError

    def responses(self, loss: Loss, distinct: DistinctBags) -> np.ndarray:
        """(bags, scores): what the descriptions are regressed on. They get no credit for the covariates' effects."""
        y = loss.y - np.average(loss.y, axis=0, weights=distinct.weights)
        covariates = distinct.covariates
        if not covariates.shape[1]:
            return y
        predictor, _ = ridge(covariates, Responses(y, distinct.weights, distinct.groups))
        return y - predictor.predict(covariates)

    def is_reference(self, loss: Loss) -> np.ndarray:
        """(bags, scores): the bags against which `explain` measures the others."""
        return np.ones((len(loss.y), 1))

    def completed(self, stack: FittedStack, held_out: HeldOut) -> FittedStack:
        """With what its predictions and intervals need beside the combiner."""
        raise NotImplementedError

    def expectation(self, stack: FittedStack, inputs: Inputs) -> np.ndarray:
        """In the form of `Outcome.expectation`."""
        raise NotImplementedError

    def interval(self, stack: FittedStack, inputs: Inputs, prob: float) -> np.ndarray:
        raise NotImplementedError

    def as_score(self, stack: FittedStack, combined: np.ndarray, column: Column) -> np.ndarray:
        """What the contributions add up to."""
        raise NotImplementedError

    def scores_start_at(self, predictions: np.ndarray, usual: float) -> np.ndarray:
        """For each bag, the score of an instance that contributes nothing."""
        return np.full(len(predictions), usual)

    def instance_values(self, stack: FittedStack, scores: np.ndarray) -> np.ndarray:
        """From `explain`'s scores to those of `predict_instances`."""
        return scores
