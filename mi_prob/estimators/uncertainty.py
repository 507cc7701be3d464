"""The uncertainty of a point estimate, by Laplace's approximation. It is worked out when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.cautions import is_resampling
from mi_prob.batch import Fold
from mi_prob.estimators.effective_weights import with_effective_weights
from mi_prob.estimators.training import Training
from mi_prob.inference.approximate.curvature import draws_around
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget

# The curvature costs the instances times the square of the parameters, and its inverse their cube.
_MOST_WORK, _MOST_PARAMETERS = 2e11, 4000
_TOO_LARGE = "the model is too large for that to be quick; use inference='svi'"
_CHANGED = "the training bags have changed since the fit; fit the model again"


class Approximation(NamedTuple):
    """The names are part of the saved format."""

    centre: Params
    draws: Params
    learned: dict[str, np.ndarray]
    """The fold's, under the effective weights."""
    n_bags: float = np.inf
    """The sum of those weights."""


class Recipe(NamedTuple):
    """What the approximation is worked out from."""

    training: Training
    solver: Solver
    fit: Fit
    problem: Problem
    has_effective_weights: bool = False
    share_of_weights: float = 1.0
    """Less than 1 where the estimate of the noise has ignored the degrees of freedom that the fit used."""
    instead: Callable[[Training, Fold], Problem] | None = None
    """What makes another problem for a fold, which is then fitted afresh."""


@dataclass(eq=False)
class Uncertainty:
    """It refers to the training bags until it is worked out, saved or pickled."""

    recipe: Recipe | None
    bag_means: np.ndarray | None = None
    """As they were in the fit, to notice a change."""
    found: Approximation | None = None
    obstacle: str | None = None
    """Why there is no approximation."""

    @classmethod
    def of(cls, recipe: Recipe) -> Uncertainty | None:
        """None for a posterior, and for a member of an ensemble."""
        if recipe.fit.sampling or is_resampling():
            return None
        # A new `Dataset` has none of the copies that the fit made.
        training = replace(recipe.training, data=replace(recipe.training.data))
        return cls(recipe._replace(training=training), recipe.training.data.moments.mean)

    def get(self) -> Approximation | None:
        if (recipe := self.recipe) is not None:
            self.obstacle = _obstacle(recipe, self.bag_means)
            self.found = None if self.obstacle else _approximate(recipe)
            self.recipe = self.bag_means = None
        return self.found

    def export(self) -> dict[str, Any]:
        found = self.get()
        parts = found and found._asdict()
        return {"approximation": parts, "obstacle": self.obstacle}

    @classmethod
    def restored(cls, saved: dict[str, Any] | None) -> Uncertainty | None:
        if saved is None:
            return None
        parts = saved["approximation"]
        return cls(None, None, parts and Approximation(**parts), saved["obstacle"])

    def __getstate__(self) -> dict[str, Any]:
        self.get()
        return vars(self)


def _obstacle(recipe: Recipe, bag_means: np.ndarray | None) -> str | None:
    data, problem = recipe.training.data, recipe.problem
    n_parameters = sum(values.size for values in recipe.fit.params.values())
    n_rows = len(data.sizes) if problem.needs_only_bag_means else data.sizes.sum()
    if n_parameters > _MOST_PARAMETERS or n_rows * float(n_parameters) ** 2 > _MOST_WORK:
        return _TOO_LARGE
    try:
        now = data.moments.mean
    except (OSError, ValueError):  # Their files are gone or differ.
        return _CHANGED
    return None if np.array_equal(now, np.asarray(bag_means)) else _CHANGED


def _approximate(recipe: Recipe) -> Approximation:
    training, fit = recipe.training, recipe.fit
    fold = fit.fold if recipe.has_effective_weights else with_effective_weights(training, fit.fold)
    prepared = replace(training, data=recipe.problem.prepare(training.data))
    problem = recipe.instead(prepared, fold) if recipe.instead else recipe.problem
    target = LabelTarget(problem, recipe.solver, prepared.data, training.y)
    if recipe.instead:
        [fit] = target.maximise([fold])
    elif fold is not fit.fold:
        [fit] = replace(target, solver=recipe.solver._replace(screening=None)).maximise([fold], starts=[fit.params])
    fit = fit._replace(fold=fold._replace(weights=fold.weights * recipe.share_of_weights))
    return Approximation(*draws_around(target, fit), dict(fold.learned), float(fold.weights.sum()))
