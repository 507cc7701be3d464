"""A measured label, with normal or Student-t noise."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints, transforms

from mi_prob.batch import Batch, Fold, Moments
from mi_prob.outcomes.base import Outcome
from mi_prob.outcomes.metrics.measured import MeasuredMetrics
from mi_prob.outcomes.wild import warning_of_wild

# Without a floor, the density of labels that the model fits exactly has no maximum.
LEAST_NOISE = 1e-5


@dataclass(frozen=True)
class Measured(Outcome):
    noise: str = "normal"
    is_standardised: bool = field(default=True, compare=False)

    kind = "measured labels"
    metrics = MeasuredMetrics()
    sharpness_of_max = 200.0
    has_noise_scale = True

    @property
    def has_normal_noise(self) -> bool:
        return self.noise == "normal"

    def warning(self, y: np.ndarray) -> str | None:
        is_sensitive = self.noise == "normal" and self.is_standardised
        return warning_of_wild(y, y, "label") if is_sensitive else None

    def scaled(self, fold: Fold, y: np.ndarray) -> Fold:
        if not self.is_standardised:
            return fold
        target = Moments.of(y[:, None], np.ones(len(y), int)).scaling(fold.weights)
        if not target.inverse_scale.all():
            raise ValueError(f"Every training bag has the label {target.mean.item():g}, so there is nothing to learn.")
        return fold._replace(target=target)

    def sample_scale(self, noise_prior: Distribution | None = None, noise_scale: float | None = None) -> Array | float:
        return noise_scale or jnp.hypot(numpyro.sample("noise_scale", noise_prior or dist.HalfNormal(1.0)), LEAST_NOISE)

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        if self.noise == "normal":
            return dist.Normal(predictor, scale, validate_args=False)
        if self.noise != "student_t":
            raise ValueError(f"For a measured label, noise must be 'normal' or 'student_t'; got {self.noise!r}.")
        above_one = transforms.AffineTransform(1.0, 1.0, constraints.positive)
        df = numpyro.sample("df", dist.TransformedDistribution(dist.Gamma(2.0, 0.1), above_one))
        return dist.StudentT(df, predictor, scale, validate_args=False)

    def formulas(self) -> list[str]:
        return ["y ~ Normal(η, noise_scale)" if self.has_normal_noise else "y ~ StudentT(df, η, noise_scale)"]

    def priors_in_words(self) -> dict[str, str]:
        return {"df": "~ 1 + Gamma(2, 0.1)"}

    def starts(self, rule: Any, mean_size: float) -> dict[str, float]:
        return {"df": 10.0} if self.noise == "student_t" else {}
