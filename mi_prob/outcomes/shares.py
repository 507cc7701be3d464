"""A label that is a share, from 0 to 1 with both ends."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from scipy import special

from mi_prob._support.logspace import log_probabilities
from mi_prob._support.per_bag import check_values
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold
from mi_prob.outcomes.base import Column, Outcome
from mi_prob.outcomes.measured import Measured

# Beyond these log-odds, a share rounds to 0 or 1 in the formulas below.
_MOST_LOGIT = 30.0
_LEAST_DISPERSION = 1e-8
# Under a weak ridge, more coefficients than bags could otherwise fit every label exactly.
_LEAST_SHARE_OF_VARIANCE = 1e-3


@dataclass(frozen=True)
class Share(Outcome):
    """Its mean is σ(score). It is compared and scored as any measured label is."""

    kind = Measured.kind
    metrics = Measured.metrics
    has_probabilities = True
    ratio_name = "odds_ratio"

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Outcome, np.ndarray]:
        shares = check_values(y, bags)
        if (is_outside := (shares < 0) | (shares > 1)).any():
            first = is_outside.argmax()
            raise ValueError(
                f"Bag {bags.ids[first]} has the label {shares[first]:g}, but a share lies between 0 and 1. Divide "
                "percentages by 100, or give counts with noise='binomial'."
            )
        if len(np.unique(shares)) == 2 and np.isin(shares, [0, 1]).all():
            raise ValueError("Every share is 0 or 1, so these are classes. Use MILogistic('arithmetic').")
        return self, shares

    def scaled(self, fold: Fold, y: np.ndarray) -> Fold:
        if not np.ptp(used := y[fold.weights > 0]):
            raise ValueError(f"Every training bag has the share {used[0]:g}, so there is nothing to learn.")
        # Shares of a few instances lie on a grid, and their ties must not pass for a fit without noise.
        step = np.diff(np.unique([0, 1, *used])).min()
        least = max(step**2 / 3, _LEAST_SHARE_OF_VARIANCE * used.var(), _LEAST_DISPERSION)
        return fold._replace(learned={"least_dispersion": np.array(least)})

    def without_labels(self, fold: Fold) -> Fold:
        return fold._replace(learned={"least_dispersion": np.array(_LEAST_DISPERSION)})

    def for_point_estimate(self) -> Outcome:
        return replace(self, has_flat_priors=True)

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        """A share of 0 or 1 is as a class that the fit is nearly sure of."""
        return y * (1 - y)

    def sample_scale(self, noise_prior: Distribution | None = None, noise_scale: float | None = None) -> Array:
        prior = dist.ImproperUniform(constraints.positive, (), ()) if self.has_flat_priors else dist.Gamma(0.5, 2.0)
        return numpyro.sample("dispersion", prior)

    def relative_noise(self, scale: Any) -> Array:
        return jnp.sqrt(scale / (1 + scale))

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        dispersion = scale + batch.learned["least_dispersion"]
        log_resolution = numpyro.sample("log_resolution", dist.Normal(3.0, 3.0))
        logits = jnp.clip(predictor, -_MOST_LOGIT, _MOST_LOGIT)
        return BetaWithEnds(logits, 1 / dispersion, jnp.exp(log_resolution))

    def formulas(self) -> list[str]:
        return ["y ~ Beta with the mean σ(η) and the precision 1 / dispersion, and with point masses at 0 and 1"]

    def priors_in_words(self) -> dict[str, str]:
        return {
            "dispersion": "~ flat" if self.has_flat_priors else "~ Gamma(0.5, 2)",
            "log_resolution": "~ Normal(3, 3)",
        }

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        return {"intercept": rule._even_odds_logit(mean_size), "dispersion": 0.3, "log_resolution": 3.0}

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return special.expit(recorded)

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        return "Probability of counting towards the share", super().scored(label)[1]


class BetaWithEnds(Distribution):
    """A share whose mean is p = σ(logits).

    It is exactly 0 or 1 as often as the share of successes in `resolution` + 1 trials would be. Otherwise it has the
    beta distribution of the given precision that keeps the mean.
    """

    support = constraints.unit_interval
    pytree_data_fields = ("logits", "precision", "resolution")

    def __init__(self, logits: Any, precision: Any, resolution: Any) -> None:
        self.logits, self.precision, self.resolution = logits, precision, resolution
        super().__init__(jnp.shape(logits), validate_args=False)

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(self.logits)

    def log_prob(self, value: Array) -> Array:
        log_one, log_zero, log_between, between = self._parts()
        is_between = (value > 0) & (value < 1)
        inside = log_between + between.log_prob(jnp.where(is_between, value, 0.5))
        return jnp.where(is_between, inside, jnp.where(value > 0, log_one, log_zero))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        log_one, log_zero, _, between = self._parts()
        for_ends, for_between = jax.random.split(key)
        chance = jax.random.uniform(for_ends, self.shape(sample_shape))
        drawn = jnp.where(chance < jnp.exp(log_zero), 0.0, between.sample(for_between, sample_shape))
        return jnp.where(1 - chance <= jnp.exp(log_one), 1.0, drawn)

    def _parts(self) -> tuple[Array, Array, Array, Distribution]:
        """The log probabilities of 1, of 0 and of the rest, and the distribution of the rest."""
        log_p, log_not_p = log_probabilities(self.logits)
        # What the ends leave of the mean p, and of 1 − p.
        left = [own + jnp.log(-jnp.expm1(self.resolution * own)) for own in (log_p, log_not_p)]
        log_between = jnp.logaddexp(*left)
        between = dist.Beta(*(self.precision * jnp.exp(own - log_between) for own in left), validate_args=False)
        return (self.resolution + 1) * log_p, (self.resolution + 1) * log_not_p, log_between, between
