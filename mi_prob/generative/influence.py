"""How each training bag moves a family's fit: from that come held-out likelihoods, design effects and standard errors.

The derivatives are central differences of the model's own compiled likelihood, so nothing more is compiled.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.generative.coordinates import Coordinates, hessian, slopes, stencil
from mi_prob.generative.families import FamilyFit
from mi_prob.generative.units import Units

_STEP = 1e-3
# Where two parameters run off together the likelihood is flat. A prior with a log sd of 2 keeps Newton's step short.
_DAMPING = 0.25
_MOST_LEVERAGE = 0.999
# A gradient that is this many of its standard errors from 0 shows that a bound has stopped the solver.
_PRESSES_ON_A_BOUND = 0.05


@dataclass(frozen=True)
class Influence:
    """Around a point estimate, in the family's `Coordinates`."""

    units: Units
    scores: np.ndarray
    """(classes, bags, features, size): each bag's gradient under each class, less the mean of that class's own."""
    curvatures: np.ndarray
    """(bags, features, size): the size of each bag's second derivatives under its own class."""
    information: np.ndarray
    """(classes, features, size, size): the observed information, as if all bags were independent."""
    is_on_bound: np.ndarray
    """(classes, features, size)"""
    is_location: np.ndarray

    @classmethod
    def of(cls, fitted: FamilyFit, data: Dataset, units: Units) -> Influence:
        coordinates = Coordinates(fitted)
        [centre] = coordinates.of(fitted.fit.params)
        size = centre.shape[2]
        steps = _STEP * np.where(coordinates.is_location, np.maximum(np.abs(centre), 1), 1)
        points = centre + stencil(size)[:, None, None] * steps
        class_weights = units.weights * (units.y == np.arange(len(centre))[:, None])
        totals = coordinates.log_prior(points)

        def terms_at(position: int) -> np.ndarray:
            """(classes, bags, features). It also adds each class's own to `totals`."""
            at = coordinates.fit_at(points[position, None])
            rows = {name: values[0] for name, values in at.fit.params.items()}
            terms = at.family.record(at.fold, rows, data, ("feature_log_likelihood",))[0][:, units.used]
            totals[position] += np.einsum("cb,cbf->cf", class_weights, terms)
            return terms

        own = (units.y, np.arange(len(units.y)))
        observed = data.moments.count[units.used] > 0
        counted = np.maximum(class_weights @ observed, 1e-300)
        here = terms_at(0)[own]
        scores = np.empty((len(centre), *here.shape, size))
        curvatures = np.empty((*here.shape, size))
        for axis in range(size):
            step = steps[:, None, :, axis]
            forward, backward = terms_at(2 * axis + 1), terms_at(2 * axis + 2)
            curvatures[..., axis] = np.abs(forward[own] + backward[own] - 2 * here) / step[units.y, 0] ** 2
            slope = (forward - backward) / (2 * step)
            # They add up to 0 unless the estimate lies on a bound, where the bags' common pull moves nothing.
            mean = np.einsum("cb,cbf->cf", class_weights, slope) / counted
            scores[..., axis] = slope - mean[:, None] * observed
        for position in range(2 * size + 1, len(points)):
            terms_at(position)
        information = -hessian(totals, size) / steps[..., None] / steps[..., None, :]
        errors = np.sqrt(np.einsum("cb,cbfd,cbfd->cfd", class_weights, scores, scores))
        is_on_bound = (np.abs(slopes(totals, size) / steps) > _PRESSES_ON_A_BOUND * errors) & ~coordinates.is_location
        return cls(units, scores, curvatures, information, is_on_bound, coordinates.is_location)

    def optimism(self) -> np.ndarray:
        """(classes, bags): by how much each bag's log-likelihood would fall in a fit without its unit.

        That fit is taken to lie one step of Newton's method away.
        """
        units = self.units
        is_free = ~self.is_on_bound
        both_free = is_free[..., None] & is_free[..., None, :]
        weight_of_one = np.bincount(units.y, units.weights) / np.bincount(units.y, units.repeats)
        damping = _DAMPING * weight_of_one[:, None, None] * ~self.is_location
        inverses = _inverse(self.information * both_free, damping) * both_free
        falls = []
        removed = units.held_out_weights
        for code, (scores, inverse) in enumerate(zip(self.scores, inverses, strict=True)):
            is_member = units.y == code
            whole = np.einsum("b,bfd->fd", units.weights * is_member, self.curvatures)
            whole += np.maximum(damping[code], 1e-300)
            leverage = np.max(units.totals(self.curvatures, removed * is_member) * (is_free[code] / whole), axis=2)
            moves = (units.totals(scores, removed * is_member).swapaxes(0, 1) @ inverse).swapaxes(0, 1)
            moves /= 1 - np.minimum(leverage, _MOST_LEVERAGE)[..., None]
            falls.append(np.einsum("bfd,bfd->b", scores, moves[units.unit_of]))
        return np.array(falls)

    def design_effect(self) -> np.ndarray:
        """(classes, features): how many of these bags are worth one independent bag (Kish 1965).

        It is the variance of the summed gradient between groups over that between bags, for the parameter that suffers
        most.
        """
        units, effects = self.units, np.ones(self.information.shape[:2])
        for code, scores in enumerate(self.scores if units.are_groups else ()):
            weights = units.weights * (units.y == code)
            sizes = units.totals(np.ones(len(weights)), weights)
            # If a group's bags were all the same.
            most = np.sum(sizes**2) / sizes.sum()
            if units.count(code) == 1:
                effects[code] = max(most, 1)
                continue
            # The gradients add up to 0, which hides this share of the variance between groups.
            hidden = most / sizes.sum()
            between = np.sum(units.totals(scores, weights) ** 2, axis=0) / (1 - hidden)
            within = np.einsum("b,bfd->fd", weights, scores**2)
            ratios = np.divide(between, within, out=np.ones_like(within), where=within > 0)
            effects[code] = np.clip(ratios.max(axis=1), 1, max(most, 1))
        return effects

    def standard_errors(self) -> np.ndarray:
        """(classes, features, size), allowing for groups. On a bound the curvature misleads, so the scores serve."""
        weights = self.units.weights * (self.units.y == np.arange(len(self.scores))[:, None])
        of_scores = np.einsum("cb,cbfi,cbfj->cfij", weights, self.scores, self.scores)
        information = np.where(np.any(self.is_on_bound, axis=2, keepdims=True)[..., None], of_scores, self.information)
        variances = np.diagonal(_inverse(information, np.zeros(len(self.is_location))), axis1=2, axis2=3)
        return np.sqrt(variances * self.design_effect()[..., None])


def _inverse(information: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A curvature of the wrong sign, which a bound can leave, counts by its size. `least` is added to the diagonal."""
    information = np.nan_to_num(information)
    scale = np.sqrt(np.abs(np.diagonal(information, axis1=-2, axis2=-1)) + least)
    scale[scale == 0] = 1
    outer = scale[..., None] * scale[..., None, :]
    curvatures, axes = np.linalg.eigh(information / outer)
    positive = (axes * (np.abs(curvatures) + 1e-9)[..., None, :]) @ axes.swapaxes(-1, -2)
    return np.linalg.inv(positive + least[..., None] * np.eye(least.shape[-1]) / outer) / outer
