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
from mi_prob.models.pooling.base import Pooling, WithProducts
from mi_prob.models.priors.distributions import Ridge, sample_array
from mi_prob.models.priors.linear import COVARIATE_PRIOR_SD, INTERCEPT_PRIOR_SD, Priors
from mi_prob.models.priors.shrinkage import Shrinkage, sample_coefficients
from mi_prob.outcomes import Outcome


def linear(
    batch: Batch,
    y: Array | None = None,
    *,
    outcome: Outcome,
    pooling: Pooling,
    priors: Priors,
    quadratic: bool = False,
    noise_scale: float | None = None,
    contributions: bool = False,
    bag_scores: bool = False,
) -> None:
    """y ~ outcome(pooling(intercept + coef·x [+ quadratic_coef·x²]) + covariate_coef·u)"""
    scale = outcome.sample_scale(priors.noise, noise_scale)
    intercept_prior = dist.Normal(0.0, INTERCEPT_PRIOR_SD) if priors.intercept is None else priors.intercept
    intercept = sample_array("intercept", intercept_prior, *outcome.shape)
    scores = jnp.broadcast_to(intercept, (batch.n_instances, *outcome.shape))
    adds_up = pooling.adds_up
    if pooling._reads_features:
        coefs = _coefficients(priors.coef, scale, quadratic, batch, outcome.shape)
        of_rule = _coefficients_of_rule(pooling, priors, scale, batch, outcome.shape)
        products, pooling = _products(batch, coefs, of_rule, pooling)
        scores = products + scores.astype(products.dtype)
    offset = sample_array("offset", intercept_prior, *outcome.shape) if adds_up else None
    with handlers.trace() as sites_of_rule, handlers.scale(scale=priors.weight_of_rule):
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
    observe(batch, y, outcome, pooled, priors.covariate, scale)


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


def _coefficients(
    prior: Distribution | Shrinkage, scale: Any, quadratic: bool, batch: Batch, leading: tuple[int, ...]
) -> list[Array]:
    if scale is None or not isinstance(prior, Ridge):
        return sample_coefficients(prior, quadratic, batch, *leading)
    names = ["coef", "quadratic_coef"] if quadratic else ["coef"]
    return [_relative_to_noise(name, prior, scale, *leading, batch.n_features) for name in names]


def _coefficients_of_rule(
    pooling: Pooling, priors: Priors, scale: Any, batch: Batch, leading: tuple[int, ...]
) -> dict[str, Array]:
    shape = (*leading, batch.n_features)
    if priors.of_rule and scale is not None and isinstance(priors.coef, Ridge):
        return {name: _relative_to_noise(f"{name}_coef", own, scale, *shape) for name, own in priors.of_rule.items()}
    of_rule = priors.of_rule or pooling._usual_priors(jnp.maximum(batch.n_varying, 1))
    return {name: sample_array(f"{name}_coef", prior, *shape) for name, prior in of_rule.items()}


def _relative_to_noise(name: str, ridge: Ridge, scale: Any, *shape: int) -> Array:
    """A ridge is measured against any noise, so that the MAP estimate is ridge regression's.

    With raw sites, the noise's own MAP estimate is its marginal one, which stays sound with more features than bags.
    """
    return numpyro.deterministic(name, math.sqrt(2) * scale * sample_array(f"{name}_raw", ridge, *shape))


def _products(batch: Batch, coefs: list[Array], of_rule: dict[str, Array], pooling: Pooling) -> tuple[Array, Pooling]:
    """The scores without their intercept, and the rule to pool them. Linear scores share one pass with the rule."""
    if not of_rule:
        return batch.dot(*(coef.T for coef in coefs)), pooling
    if len(coefs) > 1:
        scores = batch.dot(*(coef.T for coef in coefs))
        others = [batch.dot(coef.T) for coef in of_rule.values()]
    else:
        together = batch.dot(jnp.column_stack([coef.T for coef in (*coefs, *of_rule.values())]))
        parts = jnp.split(together, 1 + len(of_rule), axis=1)
        scores, *others = (part.reshape(-1, *coefs[0].shape[:-1]) for part in parts)
    return scores, WithProducts(pooling, dict(zip(of_rule, others, strict=True)))


def _parts_of(pooled: Array, scores: Array, slopes: Array, batch: Batch) -> Array:
    """Each score times the pooled score's slope in it. What that leaves over is shared by the slopes' sizes."""
    sizes = jnp.abs(slopes) + jnp.finfo(slopes.dtype).eps ** 2
    rest = (pooled - batch.segment_sum(slopes * scores)) / batch.segment_sum(sizes)
    return slopes * scores + sizes * batch.repeat(rest)
