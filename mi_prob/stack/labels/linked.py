"""A stack's labels that follow from one score a bag through their own likelihood: grades, counts and times."""

from typing import cast

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from mi_prob.batch import Dataset, Fold
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.intervals import Spread, holding
from mi_prob.outcomes.base import Column
from mi_prob.stack.fitted import FittedLink, FittedStack
from mi_prob.stack.glm import fit_glm
from mi_prob.stack.intervals import ScoreErrors, resolution_of, within_resolution
from mi_prob.stack.labels.base import HeldOut, Inputs, Labels
from mi_prob.stack.losses import Loss
from mi_prob.stack.outcome_loss import Link, OfOutcome, as_bags

_DRAWS = 1024
# A few events leave the slope nearly free, and its exponential would give counts beyond all reason.
_REACH_FOR_LABELS = 2.0


class LinkedLabels(Labels):
    def loss(self, distinct: DistinctBags) -> Loss:
        training = distinct.training
        per_bag = {name: values[distinct.positions] for name, values in training.data.per_bag.items()}
        link = Link(self.outcome, distinct.fold.learned)
        return OfOutcome.of(link, training.y[distinct.positions], distinct.weights, per_bag)

    def responses(self, loss: Loss, distinct: DistinctBags) -> np.ndarray:
        no_members = np.zeros((len(loss.y), 1, 0))
        alone = fit_glm(no_members, distinct.covariates, loss)
        shifts = cast(OfOutcome, loss).own_shifts(alone.predict(no_members, distinct.covariates), alone.sites)
        return shifts - np.average(shifts, axis=0, weights=distinct.weights)

    def completed(self, stack: FittedStack, held_out: HeldOut) -> FittedStack:
        distinct = held_out.distinct
        loss = cast(OfOutcome, held_out.loss)
        combiner = stack.combiner
        is_for_labels = self.outcome.intervals_hold_noise
        reach = _REACH_FOR_LABELS if is_for_labels else np.inf
        errors = ScoreErrors.fit(combiner, held_out.scores, held_out.in_sample(), distinct, loss, reach)
        if is_for_labels:
            # For a new label, the held-out ones show all errors directly, and the likelihood's noise may hold them.
            scores = combiner.design(held_out.scores, distinct.covariates) @ errors.coef[: len(combiner.coef)]
            excess = loss.excess_variance(scores, errors.coef[len(combiner.coef) :])
            errors = errors._replace(member_variance=excess, relative_error=0.0)
        coef, sites = np.split(_normal_draws(errors), [len(combiner.coef) + 1], axis=1)
        named = loss.named(np.vstack([combiner.sites, sites]))
        link = FittedLink(
            learned=dict(distinct.fold.learned),
            sites={name: draws[:1] for name, draws in named.items()},
            drawn_coef=coef,
            drawn_sites={name: draws[1:] for name, draws in named.items()},
        )
        return stack._replace(intervals=errors._replace(resolution=resolution_of(loss)), link=link)

    def estimated(self, stack: FittedStack, inputs: Inputs) -> tuple[FittedModel, Dataset]:
        """A model of the labels at the combiner's estimate, and the bags as it takes them."""
        link = _link_of(stack)
        scores = stack.combiner.predict(inputs.scores, inputs.covariates)
        return Link(self.outcome, link.learned).fitted(np.ones((1, 1)), link.sites), as_bags(scores, inputs.per_bag)

    def drawn(self, stack: FittedStack, inputs: Inputs) -> tuple[FittedModel, Dataset]:
        """The same with draws. The first column of a bag's row is the size of the members' error."""
        link = _link_of(stack)
        design = stack.combiner.design(inputs.scores, inputs.covariates)
        variance = _errors_of(stack).of_members(design, inputs.scores.shape[2])
        rows = np.column_stack([np.sqrt(variance), design[:, 0]])
        return Link(self.outcome, link.learned).fitted(link.drawn_coef, link.drawn_sites), as_bags(rows, inputs.per_bag)

    def expectation(self, stack: FittedStack, inputs: Inputs) -> np.ndarray:
        model, bags = self.estimated(stack, inputs)
        return model.mean(bags)

    def interval(self, stack: FittedStack, inputs: Inputs, prob: float) -> np.ndarray:
        model, bags = self.drawn(stack, inputs)
        if self.outcome.intervals_hold_noise:
            return model.label_interval(bags, prob)
        [estimate] = self.outcome.predict_draws(self.expectation(stack, inputs)[None])
        return self.of_probabilities(stack, holding(Spread(model).of_expectations(bags, prob), estimate))

    def of_probabilities(self, stack: FittedStack, ends: np.ndarray) -> np.ndarray:
        return within_resolution(ends, _errors_of(stack).resolution)

    def as_score(self, stack: FittedStack, combined: np.ndarray, column: Column) -> np.ndarray:
        return combined[:, 0] + self.outcome.level(self._fold(stack))

    def instance_values(self, stack: FittedStack, scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.outcome.instance_scores(scores, self._fold(stack))

    def _fold(self, stack: FittedStack) -> Fold:
        return Link(self.outcome, _link_of(stack).learned).fold(stack.bag_weights, 1)


def _normal_draws(errors: ScoreErrors) -> np.ndarray:
    """A standard normal number, and then the coefficients and sites. Sobol's points leave little to chance."""
    variances, axes = np.linalg.eigh(errors.covariance)
    # The first of Sobol's dimensions are the most even, so they go to the largest variances.
    root = (axes * np.sqrt(np.maximum(variances, 0)))[:, ::-1]
    normal = ndtri(qmc.Sobol(1 + len(root), scramble=False).random(_DRAWS) + 0.5 / _DRAWS)
    return np.column_stack([normal[:, 0], errors.coef + normal[:, 1:] @ root.T])


def _link_of(stack: FittedStack) -> FittedLink:
    return cast(FittedLink, stack.link)


def _errors_of(stack: FittedStack) -> ScoreErrors:
    return cast(ScoreErrors, stack.intervals)
