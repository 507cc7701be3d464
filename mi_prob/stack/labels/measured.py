"""A stack's measured labels: least squares, and intervals from the held-out errors."""

import numpy as np
from scipy import special

from mi_prob._support.cautions import caution
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.outcomes.base import Column
from mi_prob.stack.effective_size import effective_share
from mi_prob.stack.fitted import FittedStack
from mi_prob.stack.labels.base import HeldOut, Inputs, Labels
from mi_prob.stack.losses import Loss, OfValues


class MeasuredLabels(Labels):
    def loss(self, distinct: DistinctBags) -> Loss:
        return OfValues(distinct.fold.standardised(distinct.training.y[distinct.positions])[:, None], distinct.weights)

    def completed(self, stack: FittedStack, held_out: HeldOut) -> FittedStack:
        distinct = held_out.distinct
        errors = stack.combiner.predict(held_out.scores, distinct.covariates) - held_out.loss.y
        worth = effective_share(distinct.weights, distinct.groups, errors)
        return stack._replace(held_out_errors=errors, error_worth=worth)

    def expectation(self, stack: FittedStack, inputs: Inputs) -> np.ndarray:
        return self.as_score(stack, stack.combiner.predict(inputs.scores, inputs.covariates), ...)

    def interval(self, stack: FittedStack, inputs: Inputs, prob: float) -> np.ndarray:
        assert stack.held_out_errors is not None
        errors = np.abs(stack.held_out_errors[:, 0])
        count = len(errors)
        if (level := prob * (count + 1) / count) > 1:
            caution(f"{count} bags are too few for prob={prob}; this interval holds about {count / (count + 1):.0%}.")
        width = np.quantile(errors, min(level, 1), weights=stack.bag_weights, method="inverted_cdf")
        # The combiner was fitted to these errors, which makes them a little smaller than those of new bags.
        fitted = min(stack.combiner.freedom, count / 2)
        width *= np.sqrt((count + fitted) / (count - fitted)) / stack.label_scaling.inverse_scale.item()
        # A few groups show the errors' size less well than their number of bags suggests, as in Student's t.
        of_groups, of_bags = special.stdtrit([max(count * stack.error_worth - 1, 1), count - 1], (1 + prob) / 2)
        width *= of_groups / of_bags
        return self.expectation(stack, inputs)[:, None] + [-width, width]

    def as_score(self, stack: FittedStack, combined: np.ndarray, column: Column) -> np.ndarray:
        return stack.label_scaling.mean + combined[:, 0] / stack.label_scaling.inverse_scale
