"""Standard errors and intervals for a classifier's point estimates, from the curvature of the likelihood."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import stats

from mi_prob.generative.coordinates import Coordinates
from mi_prob.generative.families import Arrays, FamilyFit
from mi_prob.generative.influence import Influence

_STEP = 1e-4


class StandardErrors(NamedTuple):
    of_coordinates: np.ndarray
    """(classes, features, size)"""
    n_units: np.ndarray
    """(classes,): the number of independent bags or groups."""

    @classmethod
    def of(cls, influence: Influence) -> StandardErrors:
        units = influence.units
        counts = np.bincount(units.y, units.weights)
        if units.are_groups:
            counts = np.array([units.count(code) for code in range(len(counts))], float)
        return cls(influence.standard_errors(), counts)

    def in_user_units(self, fitted: FamilyFit, prob: float) -> dict[str, Arrays]:
        """The "sd", "lower" and "upper" of each fitted parameter, as (classes, features, ...) arrays."""
        coordinates = Coordinates(fitted)
        centre = coordinates.of(fitted.fit.params)
        freedom = np.where(self.n_units > 1, self.n_units - 1, np.nan)[:, None, None]
        # Maximum likelihood divides by the number of bags, and not by the degrees of freedom.
        errors = self.of_coordinates * np.sqrt(1 + 1 / freedom)
        z = stats.t.ppf((1 + prob) / 2, freedom)

        def at(moves: np.ndarray) -> Arrays:
            moved = coordinates.fit_at(centre + np.nan_to_num(moves)).in_user_units()
            return {name: moved[name][0] for name in coordinates.places}

        def end(reach: np.ndarray, widest: np.ndarray | float) -> np.ndarray:
            """An error on the log scale beyond `widest` is taken as that of the parameter plus a constant.

            So it is for a variance between bags, which shows only in its sum with their noise, and may be 0.
            """
            of_sum = np.clip(errors, 1e-300, widest)
            ratio = 1 + errors / of_sum * np.expm1(reach * of_sum)
            return np.where(coordinates.is_location, reach * errors, np.log(np.maximum(ratio, 1e-300)))

        here, nearby = at(0 * errors), at(_STEP + 0 * errors)
        ends = at(end(-z, np.sqrt(2 / freedom))), at(end(z, 1.0))
        found: dict[str, Arrays] = {}
        for name, places in coordinates.places.items():
            if places.shape != here[name].shape[2:]:
                continue  # The entries of a simplex or a matrix have no coordinates of their own.
            own = errors[..., places]
            sd = np.abs(nearby[name] - here[name]) / _STEP * own
            lower, upper = np.sort([each[name] + 0 * own for each in ends], axis=0)
            found[name] = {"sd": sd, "lower": lower, "upper": upper}
        return found
