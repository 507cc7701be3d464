"""A stack's survival times. The risk is measured against the average training bag."""

import numpy as np
from scipy.special import ndtri

from mi_prob.estimators.intervals import holding
from mi_prob.outcomes.base import Column
from mi_prob.stack.fitted import FittedStack
from mi_prob.stack.labels.base import Inputs
from mi_prob.stack.labels.linked import LinkedLabels


class TimeLabels(LinkedLabels):
    """The combiner's scores and covariates are centred, so its intercept is that bag's and belongs to the baseline."""

    def expectation(self, stack: FittedStack, inputs: Inputs) -> np.ndarray:
        return self.as_score(stack, stack.combiner.predict(inputs.scores, inputs.covariates), ...)

    def interval(self, stack: FittedStack, inputs: Inputs, prob: float) -> np.ndarray:
        errors = stack.intervals
        assert errors is not None
        n_members = inputs.scores.shape[2]
        design = stack.combiner.design(inputs.scores, inputs.covariates)[:, 0]
        design[:, n_members] = 0
        own = slice(design.shape[1])
        variance = np.sum(design @ errors.covariance[own, own] * design, axis=1) + errors.of_members(design, n_members)
        half_width = ndtri((1 + prob) / 2) * np.sqrt(np.maximum(variance, 0))
        ends = (design @ errors.coef[own])[:, None] + half_width[:, None] * [-1, 1]
        return holding(ends, self.expectation(stack, inputs))

    def as_score(self, stack: FittedStack, combined: np.ndarray, column: Column) -> np.ndarray:
        return combined[:, 0] - stack.combiner.coef[len(stack.assumptions)]
