"""All the priors of a linear model, as one object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from numpyro.distributions import Distribution

from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.shrinkage import Shrinkage

INTERCEPT_PRIOR_SD = 5.0
COVARIATE_PRIOR_SD = 2.5
COVARIATE_RIDGE = 0.5 / COVARIATE_PRIOR_SD**2
SCORES = "coef"
"""Among the names of ridges, that of the scores' coefficients. The others are a pooling rule's."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Priors:
    """They refer to standardised data. None stands for the model's own, which is proper."""

    coef: Distribution | Shrinkage
    intercept: Distribution | None = None
    covariate: Distribution | None = None
    noise: Distribution | None = None
    of_rule: dict[str, Ridge] = field(default_factory=dict)
    """Of the pooling rule's own coefficients, by name."""
    weight_of_rule: float = 1.0
    """How much the priors of the rule's other sites count."""

    @property
    def ridges(self) -> dict[str, Any]:
        """The strength of each prior on coefficients that is a ridge."""
        priors = {SCORES: self.coef, **self.of_rule}
        return {name: prior.strength for name, prior in priors.items() if isinstance(prior, Ridge)}

    def with_ridges(self, ridges: Mapping[str, Any]) -> Priors:
        given = {name: Ridge(strength) for name, strength in ridges.items()}
        coef = given.pop(SCORES, self.coef)
        return replace(self, coef=coef, of_rule=self.of_rule | given)

    def for_point_estimate(self) -> Priors:
        """By default its intercept is free."""
        return replace(
            self,
            intercept=Ridge(0) if self.intercept is None else self.intercept,
            covariate=Ridge(COVARIATE_RIDGE) if self.covariate is None else self.covariate,
        )
