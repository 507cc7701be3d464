"""A measured label: linear instance scores, pooled, plus noise."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints, transforms

from mi_prob.batch import Batch
from mi_prob.models.distributions import Ridge, sample_array
from mi_prob.models.labels import INTERCEPT_PRIOR_SD, covariate_effect
from mi_prob.models.pooling import Learned, MostLikely, smooth_maximum
from mi_prob.models.shrinkage import Shrinkage, sample_coefficients

ScorePooling = str | MostLikely | Learned

_SMOOTH_RULES = {"max": MostLikely(200.0), "learned": Learned()}
# Without a floor, the density of labels that the model fits exactly has no maximum.
LEAST_NOISE = 1e-5


def regression(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: ScorePooling = "mean",
    noise: str = "normal",
    quadratic: bool = False,
    prior: Distribution | Shrinkage | None = None,
    intercept_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
    noise_prior: Distribution | None = None,
    noise_scale: float | None = None,
) -> None:
    """Multiple-instance regression of a standardised y on standardised features.

        z = intercept + coef·x [+ quadratic_coef·x²]
        y ~ Normal or StudentT(pooling(z) + covariate_coef·u, noise_scale)

    A sum has the site "offset" for the bag too. The default priors are Normal(0, noise_scale) on the coefficients,
    which is a ridge of 1, Normal(0, 5) on the intercept and the offset, Normal(0, 2.5) on the covariates' coefficients,
    HalfNormal(1) on the noise, and Gamma(2, 0.1) on the Student-t's "df" less 1. It records "instance_score", which is
    z, and "instance_contribution", which adds up to pooling(z) in each bag. A given `noise_scale` is fixed.
    """
    pooling = resolve_score_pooling(pooling)
    check_noise(noise)
    scale = noise_scale or jnp.hypot(numpyro.sample("noise_scale", noise_prior or dist.HalfNormal(1.0)), LEAST_NOISE)
    intercept_prior = intercept_prior or dist.Normal(0.0, INTERCEPT_PRIOR_SD)
    intercept = numpyro.sample("intercept", intercept_prior)
    score = intercept + batch.dot(*_coefficients(prior or Ridge(1.0), scale, quadratic, batch))
    if pooling == "sum":
        offset = numpyro.sample("offset", intercept_prior)
        pooled, contribution = offset + batch.segment_sum(score), score + batch.repeat(offset / batch.sizes)
    else:
        pooled, share = _average(score, pooling, batch)
        contribution = share * (score + batch.repeat(pooled - batch.segment_sum(share * score)))
    numpyro.deterministic("instance_score", score)
    numpyro.deterministic("instance_contribution", contribution)
    mean = pooled + covariate_effect(batch, covariate_prior)
    if noise == "normal":
        label = dist.Normal(mean, scale, validate_args=False)
    else:
        above_one = transforms.AffineTransform(1.0, 1.0, constraints.positive)
        df = numpyro.sample("df", dist.TransformedDistribution(dist.Gamma(2.0, 0.1), above_one))
        label = dist.StudentT(df, mean, scale, validate_args=False)
    with numpyro.plate("bag", batch.n_bags):
        numpyro.sample("y", label, obs=y)


def resolve_score_pooling(pooling: Any) -> ScorePooling:
    if isinstance(pooling, MostLikely | Learned):
        return pooling
    if isinstance(pooling, str) and pooling in ("mean", "sum", *_SMOOTH_RULES):
        return _SMOOTH_RULES.get(pooling, pooling)  # type: ignore[return-value]
    raise ValueError(
        f"For regression, pooling must be 'mean', 'sum', 'max', 'learned', MostLikely or Learned; got {pooling!r}."
    )


def check_noise(noise: Any) -> str:
    if noise not in ("normal", "student_t"):
        raise ValueError(f"noise must be 'normal' or 'student_t'; got {noise!r}.")
    return noise


def _coefficients(prior: Distribution | Shrinkage, scale: Any, quadratic: bool, batch: Batch) -> list[Array]:
    """A ridge is measured against the noise, so that the MAP estimate is ridge regression's.

    With raw sites, the noise's own MAP estimate is its marginal one, which stays sound with more features than bags.
    """
    if not isinstance(prior, Ridge):
        return sample_coefficients(prior, quadratic, batch)
    return [
        numpyro.deterministic(name, math.sqrt(2) * scale * sample_array(f"{name}_raw", prior, batch.n_features))
        for name in ["coef", "quadratic_coef"][: 1 + quadratic]
    ]


def _average(score: Array, pooling: ScorePooling, batch: Batch) -> tuple[Array, Array]:
    """The pooled score, and its derivative in each instance's, which adds up to 1 in each bag."""
    if isinstance(pooling, str):
        return batch.segment_mean(score), 1 / batch.repeat(batch.sizes)
    if isinstance(pooling, MostLikely) and math.isinf(pooling.sharpness):
        is_top = 1.0 * jnp.isclose(score, batch.repeat(top := batch.segment_max(score)), 1e-12, 1e-12)
        return top, is_top / batch.repeat(batch.segment_sum(is_top))
    t = pooling._sample_t() if isinstance(pooling, Learned) else pooling.sharpness
    return smooth_maximum(score, t, batch), jnp.exp(t * score - batch.repeat(batch.segment_logsumexp(t * score)))
