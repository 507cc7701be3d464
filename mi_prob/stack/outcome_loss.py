"""The combiner's loss for any outcome with one score a bag. It runs the very likelihood that the linear models have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from mi_prob.batch import Batch, Dataset, Fold, Layout, Scaling
from mi_prob.estimators.fitted import FittedModel
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params, Space
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.tracing import find_space
from mi_prob.models.linear import observe
from mi_prob.models.priors.distributions import sample_array
from mi_prob.outcomes import Outcome
from mi_prob.stack.losses import Loss, Slopes, sum_of_squares

_COEF = "coef"
_NEWTON_STEPS = 30
_LONGEST_STEP = 1.0


def labels_given_rows(batch: Batch, y: Array | None = None, *, outcome: Outcome) -> None:
    """y ~ outcome(coef·row), where each bag is one row of numbers."""
    coef = sample_array(_COEF, dist.Normal(0.0, 1.0), batch.n_features)
    observe(batch, y, outcome, batch.segment_mean(batch.dot(coef)), None, outcome.sample_scale())


class Link(NamedTuple):
    """From bags' scores to the distribution of their labels."""

    outcome: Outcome
    learned: Mapping[str, np.ndarray]
    """What the likelihood took from the training labels, such as a spline's knots."""

    def fitted(self, coef: np.ndarray, sites: Params) -> FittedModel:
        """A model of `as_bags(rows)`, from (draws, columns) coefficients and as many draws of the sites."""
        fit = Fit({_COEF: coef, **sites}, self.fold(np.ones(1), coef.shape[1]))
        return FittedModel(self.problem, Solver(), fit)

    @property
    def problem(self) -> Problem:
        return Problem(labels_given_rows, {"outcome": self.outcome}, self.outcome)

    def fold(self, weights: np.ndarray, width: int) -> Fold:
        ones = np.ones(width)
        return Fold(weights, Scaling(0 * ones, ones), Scaling(ones[:0], ones[:0]), learned=self.learned)


def as_bags(rows: np.ndarray, per_bag: Mapping[str, np.ndarray]) -> Dataset:
    return replace(Dataset.plain(rows, np.ones(len(rows), int)), per_bag=dict(per_bag))


class Derivatives(NamedTuple):
    value: np.ndarray
    of_scores: np.ndarray
    of_sites: np.ndarray
    scores_twice: np.ndarray
    """The diagonal, since a bag's likelihood reads only its own score."""
    scores_and_sites: np.ndarray
    sites_twice: np.ndarray


@dataclass(frozen=True)
class OfOutcome(Loss):
    """It includes the priors of the sites. y is as the outcome codes it."""

    space: Space
    call: Call

    @classmethod
    def of(cls, link: Link, y: np.ndarray, weights: np.ndarray, per_bag: Mapping[str, np.ndarray]) -> OfOutcome:
        fold = link.fold(weights, 1)
        layout = Layout(as_bags(np.zeros((len(y), 1)), per_bag), 1, fold.origins)
        call = link.problem.call(layout, fold, y)
        return cls(y, weights, find_space(call).unconstrained(), call)

    @property
    def n_sites(self) -> int:
        return self.space.size - 1

    def __call__(self, scores: np.ndarray, sites: np.ndarray) -> Slopes:
        found = self._derivatives(scores, sites)
        return Slopes(float(found.value), found.of_scores[:, None], found.of_sites)

    def curvature(self, design: np.ndarray, coef: np.ndarray, sites: np.ndarray) -> np.ndarray:
        found = self._derivatives(design @ coef, sites)
        mixed = design[:, 0].T @ found.scores_and_sites
        of_coef = sum_of_squares(design, found.scores_twice[:, None, None])
        return np.block([[of_coef, mixed], [mixed.T, found.sites_twice]])

    def dispersion(self, scores: np.ndarray, sites: np.ndarray) -> float:
        """As in quasi-likelihood (Wedderburn 1974)."""
        slopes, curvatures = self._per_bag(scores, sites)
        return float(max(1, (self.weights @ slopes**2) / (self.weights @ curvatures)))

    def excess_variance(self, scores: np.ndarray, sites: np.ndarray) -> float:
        """Of the errors in these scores that would explain all of that dispersion."""
        shifts = self.own_shifts(scores, sites)[:, 0]
        curvatures = np.maximum(self._per_bag(scores, sites)[1], 0)
        # A shift keeps this share of its bag's error. The noise alone gives it the variance kept · (1 − kept).
        kept = curvatures / (1 + curvatures)
        return float(max(0, self.weights @ (shifts**2 - kept * (1 - kept)) / (self.weights @ kept**2)))

    def own_shifts(self, scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Like the scores: how far each bag's own label would move its score, under a standard normal prior.

        Unlike plain residuals, these are on the scale of the scores, and a wild count or a long time is not far out.
        """
        shifts = np.zeros(len(scores))
        for _ in range(_NEWTON_STEPS):
            slopes, curvatures = self._per_bag(scores + shifts[:, None], sites)
            shifts += np.clip((slopes - shifts) / (np.maximum(curvatures, 0) + 1), -_LONGEST_STEP, _LONGEST_STEP)
        return shifts[:, None]

    def named(self, sites: np.ndarray) -> Params:
        """From (draws, sites) vectors to the draws of each site, as the likelihood takes them."""
        found = jax.device_get(_named(self.space, self.call, sites))
        return {name: draws for name, draws in found.items() if name != _COEF}

    def _per_bag(self, scores: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of each bag's own log-likelihood, and its curvature."""
        found = self._derivatives(scores, sites)
        return -found.of_scores / self.weights, found.scores_twice / self.weights

    def _derivatives(self, scores: np.ndarray, sites: np.ndarray) -> Derivatives:
        count = len(scores)
        batch = self.call.batch
        weights = np.pad(self.weights, (0, batch.n_bags - count))
        rows = np.pad(scores[:, 0], (0, batch.n_instances - count))
        found = Derivatives(*map(np.asarray, _derivatives(self.space, self.call, weights, rows, sites)))
        return found._replace(
            of_scores=found.of_scores[:count],
            scores_twice=found.scores_twice[:count],
            scores_and_sites=found.scores_and_sites[:count],
        )


def _at_unit_coef(sites: Array) -> Array:
    return jnp.concatenate([jnp.ones(1), sites])


@compiled()
def _derivatives(space: Space, call: Call, weights: Array, scores: Array, sites: Array) -> tuple[Array, ...]:
    def loss(scores: Array, sites: Array) -> Array:
        batch = replace(call.batch, columns=replace(call.batch.columns, values=scores[:, None]), weights=weights)
        return space.negative_log_density(replace(call, batch=batch), _at_unit_coef(sites))

    def slopes(steps: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        """After one step of all scores together, and one of each site."""
        value, gradients = jax.value_and_grad(loss, (0, 1))(scores + steps[0], sites + steps[1:])
        return gradients, (value, *gradients)

    (of_scores, of_sites), first = jax.jacfwd(slopes, has_aux=True)(jnp.zeros(1 + len(sites)))
    return *first, of_scores[:, 0], of_scores[:, 1:], of_sites[:, 1:]


@compiled()
def _named(space: Space, call: Call, sites: Array) -> Params:
    return jax.vmap(lambda own: space.params(call, _at_unit_coef(own)))(sites)
