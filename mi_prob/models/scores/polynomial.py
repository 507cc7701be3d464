"""Scores that are polynomials in the standardised features, so that each feature has coefficients of its own."""

from dataclasses import dataclass
from typing import Any

from mi_prob.batch import Scaling
from mi_prob.models.scores.base import Scores


@dataclass(frozen=True)
class Linear(Scores):
    """intercept + coef·x"""

    _has_basis = False


@dataclass(frozen=True)
class Quadratic(Linear):
    """intercept + coef·x + quadratic_coef·x²"""

    _sites = ("coef", "quadratic_coef")

    def _in_user_units(self, params: dict[str, Any], scaling: Scaling) -> dict[str, Any]:
        plain = super()._in_user_units(params, scaling)
        squared = params["quadratic_coef"] * scaling.inverse_scale**2
        return {
            "intercept": plain["intercept"] + squared @ scaling.mean**2,
            "coef": plain["coef"] - 2 * squared * scaling.mean,
            "quadratic_coef": squared,
        }


def polynomial(quadratic: Any) -> Linear:
    """From the public parameter of that name."""
    if quadratic not in (True, False):
        raise ValueError(f"quadratic must be True or False; got {quadratic!r}.")
    return Quadratic() if quadratic else Linear()
