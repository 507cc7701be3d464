"""The linear model of a label: instance scores, a pooling rule and an outcome, in any combination."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution

from mi_prob.batch import Batch
from mi_prob.models.groups import group_effect
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.distributions import Ridge, sample_array
from mi_prob.models.priors.shrinkage import Shrinkage, sample_coefficients
from mi_prob.outcomes import Outcome

INTERCEPT_PRIOR_SD = 5.0
COVARIATE_PRIOR_SD = 2.5
COVARIATE_RIDGE = 0.5 / COVARIATE_PRIOR_SD**2


def linear(
    batch: Batch,
    y: Array | None = None,
    *,
    outcome: Outcome,
    pooling: Pooling,
    prior: Distribution | Shrinkage,
    quadratic: bool = False,
    intercept_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
    contributions: bool = False,
    bag_scores: bool = False,
    weight_of_rules_priors: float = 1.0,
    **of_outcome: Any,
) -> None:
    """y ~ outcome(pooling(intercept + coef·x [+ quadratic_coef·x²]) + covariate_coef·u)"""
    scale = outcome.sample_scale(**of_outcome)
    intercept_prior = dist.Normal(0.0, INTERCEPT_PRIOR_SD) if intercept_prior is None else intercept_prior
    intercept = sample_array("intercept", intercept_prior, *outcome.shape)
    scores = jnp.broadcast_to(intercept, (batch.n_instances, *outcome.shape))
    pooling = pooling._relative_to(scale) if isinstance(prior, Ridge) else pooling
    if pooling._reads_features:
        coefs = _coefficients(prior, scale, quadratic, batch, outcome.shape)
        products, pooling = pooling._products(batch, *(coef.T for coef in coefs))
        scores = products + scores.astype(products.dtype)
    offset = sample_array("offset", intercept_prior, *outcome.shape) if pooling.adds_up else None
    with handlers.trace() as sites_of_rule, handlers.scale(scale=weight_of_rules_priors):
        pooled, recorded = outcome.pool(pooling, scores, batch)
    if pooled.shape != (batch.n_bags, *outcome.shape):
        raise ValueError(f"pool must turn scores of shape {scores.shape} into one row per bag; it gave {pooled.shape}.")
    pooled = pooled.astype(float) + (0 if offset is None else offset)
    numpyro.deterministic(outcome.instance_site, recorded)
    if bag_scores:
        numpyro.deterministic("bag_score", pooled)
    if contributions:
        again = handlers.block(handlers.replay(pooling.pool, sites_of_rule))
        slopes = jax.grad(lambda scores: again(scores, batch).sum())(scores)
        numpyro.deterministic("instance_contribution", _parts_of(pooled, scores, slopes, batch))
    observe(batch, y, outcome, pooled, covariate_prior, scale)


def observe(
    batch: Batch, y: Any, outcome: Outcome, pooled: Array, covariate_prior: Distribution | None, scale: Any = None
) -> None:
    """Add the covariates' and groups' effects to the pooled scores, and declare the site "y"."""
    predictor = pooled + covariate_effect(batch, covariate_prior, *outcome.shape)
    label = outcome.likelihood(predictor + group_effect(batch, scale, *outcome.shape), scale, batch)
    with numpyro.plate("bag", batch.n_bags):
        numpyro.sample("y", label, obs=y)


def covariate_effect(batch: Batch, prior: Distribution | None, *leading: int) -> Any:
    """(bags, *leading), from the site "covariate_coef"; 0 without covariates."""
    if not batch.n_covariates:
        return 0.0
    prior = dist.Normal(0.0, COVARIATE_PRIOR_SD) if prior is None else prior
    return batch.covariates @ sample_array("covariate_coef", prior, *leading, batch.n_covariates).T


def _coefficients(prior: Any, scale: Any, quadratic: bool, batch: Batch, leading: tuple[int, ...]) -> list[Array]:
    """A ridge is measured against any noise, so that the MAP estimate is ridge regression's.

    With raw sites, the noise's own MAP estimate is its marginal one, which stays sound with more features than bags.
    """
    if scale is None or not isinstance(prior, Ridge):
        return sample_coefficients(prior, quadratic, batch, *leading)
    shape = (*leading, batch.n_features)
    return [
        numpyro.deterministic(name, math.sqrt(2) * scale * sample_array(f"{name}_raw", prior, *shape))
        for name in ["coef", "quadratic_coef"][: 1 + quadratic]
    ]


def _parts_of(pooled: Array, scores: Array, slopes: Array, batch: Batch) -> Array:
    """Each score times the pooled score's slope in it. What that leaves over is shared by the slopes' sizes."""
    sizes = jnp.abs(slopes) + jnp.finfo(slopes.dtype).eps ** 2
    rest = (pooled - batch.segment_sum(slopes * scores)) / batch.segment_sum(sizes)
    return slopes * scores + sizes * batch.repeat(rest)
