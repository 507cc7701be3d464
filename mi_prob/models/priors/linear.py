"""All the priors of a linear model, as one object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from numpyro.distributions import Distribution

from mi_prob.models.priors.default import DefaultPrior
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.named import NamedPriors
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

    coef: Distribution | Shrinkage | DefaultPrior
    intercept: Distribution | None = None
    covariate: Distribution | None = None
    noise: Distribution | None = None
    of_rule: Mapping[str, Ridge | DefaultPrior] = field(default_factory=dict)
    """Of the pooling rule's own coefficients, by name."""
    weight_of_rule: float = 1.0
    """How much the priors of the rule's other sites count."""
    named: NamedPriors = field(default_factory=NamedPriors)
    """Those of single rows of the summary, which go before all the others."""

    @property
    def by_name(self) -> dict[str, Any]:
        return {SCORES: self.coef, **self.of_rule}

    @property
    def ridges(self) -> dict[str, Any]:
        """The strength of each prior on coefficients that is a ridge."""
        return {name: prior.strength for name, prior in self.by_name.items() if isinstance(prior, Ridge)}

    @property
    def defaults(self) -> dict[str, DefaultPrior]:
        """Each prior on coefficients that is the default one."""
        return {name: prior for name, prior in self.by_name.items() if isinstance(prior, DefaultPrior)}

    def with_ridges(self, ridges: Mapping[str, Any]) -> Priors:
        return self.with_named({name: Ridge(strength) for name, strength in ridges.items()})

    def with_named(self, priors: Mapping[str, Any]) -> Priors:
        by_name = self.by_name | dict(priors)
        return replace(self, coef=by_name.pop(SCORES), of_rule=by_name)

    def for_point_estimate(self) -> Priors:
        """By default its intercept is free."""
        return replace(
            self,
            intercept=Ridge(0) if self.intercept is None else self.intercept,
            covariate=Ridge(COVARIATE_RIDGE) if self.covariate is None else self.covariate,
        )


def scale_site(name: str) -> str:
    """That of the inferred scale of a named set of coefficients."""
    return "global_scale" if name == SCORES else f"{name}_scale"
