"""A family's parameters as one unconstrained vector per class and feature, and derivatives along it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import biject_to, constraints

from mi_prob.generative.families import Arrays, FamilyFit
from mi_prob.inference.compiling import float64

# An estimate on the edge of its support has no finite coordinate.
_FARTHEST = 30.0


@dataclass(frozen=True)
class Coordinates:
    """A vector has the axes (draws, classes, features, size). A positive parameter's coordinate is its logarithm."""

    fitted: FamilyFit

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Each parameter's positions in the vector, in the shape that it has without its constraint."""
        family, places, size = self.fitted.family, {}, 0
        for name, values in family.as_declared(self.fitted.fold, self.fitted.fit.params).items():
            shape = biject_to(family.support(name)).inverse_shape(values.shape[3:])
            places[name] = size + np.arange(math.prod(shape)).reshape(shape)
            size += math.prod(shape)
        return places

    @cached_property
    def is_location(self) -> np.ndarray:
        """Per coordinate. A location has the data's units, while all others are on a scale like the logarithm."""
        support = self.fitted.family.support
        return np.concatenate([np.full(own.size, is_real(support(name))) for name, own in self.places.items()])

    def of(self, params: Arrays) -> np.ndarray:
        family, parts = self.fitted.family, []
        for name, values in family.as_declared(self.fitted.fold, params).items():
            part = _unconstrained(family.support(name), values)
            parts.append(part.reshape(*values.shape[:3], -1))
        return np.concatenate(parts, axis=3)

    def declared(self, vector: np.ndarray) -> Arrays:
        support = self.fitted.family.support
        return {name: _constrained(support(name), vector[..., own]) for name, own in self.places.items()}

    def fit_at(self, vector: np.ndarray) -> FamilyFit:
        params = self.fitted.family.from_declared(self.fitted.fold, self.declared(vector))
        return self.fitted.with_params(params)

    def log_prior(self, vector: np.ndarray) -> np.ndarray:
        """(draws, classes, features): the density of the parameters under those priors that the user gave."""
        total = np.zeros(vector.shape[:3])
        for name, prior in self.fitted.family.priors.items():
            with float64():
                total += _per_problem(prior.log_prob(_constrained(prior.support, vector[..., self.places[name]])))
        return total

    def log_jacobian(self, vector: np.ndarray) -> np.ndarray:
        """What turns `log_prior` into a density of the vector."""
        total = np.zeros(vector.shape[:3])
        for name, prior in self.fitted.family.priors.items():
            with float64():
                transform, part = biject_to(prior.support), vector[..., self.places[name]]
                total += _per_problem(transform.log_abs_det_jacobian(part, transform(part)))
        return total


def _per_problem(terms: ArrayLike) -> np.ndarray:
    return np.reshape(np.asarray(terms), (*np.shape(terms)[:3], -1)).sum(axis=3)


def is_real(support: constraints.Constraint) -> bool:
    return support is constraints.real or support is constraints.real_vector


def _constrained(support: constraints.Constraint, values: np.ndarray) -> np.ndarray:
    # The two usual cases stay in NumPy, since JAX would compile for each new shape.
    if is_real(support):
        return values
    if support is constraints.positive:
        return np.exp(np.minimum(values, 700))
    with float64():
        return np.asarray(biject_to(support)(values))


def _unconstrained(support: constraints.Constraint, values: np.ndarray) -> np.ndarray:
    if is_real(support):
        return values
    if support is constraints.positive:
        return np.log(np.maximum(values, 1e-300))
    with float64():
        return np.nan_to_num(np.asarray(biject_to(support).inv(values)), nan=0, posinf=_FARTHEST, neginf=-_FARTHEST)


def stencil(size: int) -> np.ndarray:
    """(points, size): the steps of central differences. No step, then each axis and each pair of axes, both ways."""
    axes = np.eye(size)
    forward = [*axes, *(first + second for first, second in itertools.combinations(axes, 2))]
    return np.array([np.zeros(size), *(sign * step for step in forward for sign in (1, -1))])


def slopes(values: np.ndarray, size: int) -> np.ndarray:
    """The gradient, on a new last axis, from a function's values at the points of `stencil`."""
    return np.moveaxis(values[1 : 2 * size + 1 : 2] - values[2 : 2 * size + 1 : 2], 0, -1) / 2


def hessian(values: np.ndarray, size: int) -> np.ndarray:
    """As `slopes`, on two new axes."""
    bends = values[1::2] + values[2::2] - 2 * values[0]
    found = np.empty((*values.shape[1:], size, size))
    found[..., range(size), range(size)] = np.moveaxis(bends[:size], 0, -1)
    for along_both, (i, j) in zip(bends[size:], itertools.combinations(range(size), 2), strict=True):
        found[..., i, j] = found[..., j, i] = (along_both - bends[i] - bends[j]) / 2
    return found
