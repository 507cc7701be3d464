"""A stack's classes: a logistic or softmax regression, and intervals for a bag's true probabilities."""

import numpy as np
from scipy import special

from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.outcomes.base import Column
from mi_prob.stack.fitted import FittedStack
from mi_prob.stack.intervals import ScoreErrors, resolution_of, within_resolution
from mi_prob.stack.labels.base import HeldOut, Inputs, Labels
from mi_prob.stack.losses import Loss, OfClasses, log_odds_against_rest, log_probabilities


class ClassLabels(Labels):
    def loss(self, distinct: DistinctBags) -> Loss:
        y = np.eye(distinct.training.y.max() + 1)[distinct.training.y[distinct.positions]]
        return OfClasses(y if self.outcome.shape else y[:, 1:], distinct.weights)

    def is_reference(self, loss: Loss) -> np.ndarray:
        return loss.y == 0

    def completed(self, stack: FittedStack, held_out: HeldOut) -> FittedStack:
        distinct, loss, scores, in_sample = held_out
        frequencies = np.average(loss.y, axis=0, weights=loss.weights)
        resolution = resolution_of(loss, rarest=min(frequencies.min(), 1 - frequencies.max()))
        errors = ScoreErrors.fit(stack.combiner, scores, in_sample(), distinct, loss)
        return stack._replace(intervals=errors._replace(resolution=resolution))

    def expectation(self, stack: FittedStack, inputs: Inputs) -> np.ndarray:
        return log_probabilities(stack.combiner.predict(inputs.scores, inputs.covariates))

    def interval(self, stack: FittedStack, inputs: Inputs, prob: float) -> np.ndarray:
        """Normal in each class's log-odds against the rest. It always holds the combiner's prediction."""
        errors = stack.intervals
        assert errors is not None
        design = stack.combiner.design(inputs.scores, inputs.covariates)
        scores = design @ errors.coef
        log_p = log_probabilities(scores)
        is_own = np.eye(log_p.shape[1], dtype=bool)
        among_rest = special.softmax(np.where(is_own, -np.inf, log_p[:, None]), axis=2)
        slopes = (is_own - among_rest)[..., -scores.shape[1] :]
        along = slopes @ design
        variance = np.maximum(np.sum(along @ errors.covariance * along, axis=2), 0)
        variance += errors.of_members(along, inputs.scores.shape[2], np.sum(slopes**2, axis=2))
        half_width = special.ndtri((1 + prob) / 2) * np.sqrt(variance)
        centre = log_odds_against_rest(scores)
        point = log_odds_against_rest(design @ stack.combiner.coef)
        log_odds = np.stack([np.minimum(centre - half_width, point), np.maximum(centre + half_width, point)], axis=2)
        ends = within_resolution(special.expit(log_odds), errors.resolution)
        return ends if self.outcome.shape else ends[:, 1]

    def as_score(self, stack: FittedStack, combined: np.ndarray, column: Column) -> np.ndarray:
        return self.outcome.as_score(log_probabilities(combined), column)

    def scores_start_at(self, predictions: np.ndarray, usual: float) -> np.ndarray:
        """An instance is the more likely to mark the class the more likely its bag is to have it."""
        return predictions
