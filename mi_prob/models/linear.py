"""The linear model of a label: instance scores, a pooling rule and an outcome, in any combination."""

import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution

from mi_prob.batch import Batch
from mi_prob.inference.sites import KEEPS_A_MODE
from mi_prob.models.groups import OF_FEATURES, group_effects, on_bags, on_instances
from mi_prob.models.pooling.base import Pooling, WithProducts
from mi_prob.models.priors.default import DefaultPrior
from mi_prob.models.priors.distributions import Ridge, sample_array, sample_scaled
from mi_prob.models.priors.linear import COVARIATE_PRIOR_SD, INTERCEPT_PRIOR_SD, SCORES, Priors, scale_site
from mi_prob.models.priors.named import Naming
from mi_prob.models.priors.shrinkage import Shrinkage, sample_coefficients
from mi_prob.models.scores.base import Scores
from mi_prob.outcomes import Outcome


def linear(
    batch: Batch,
    y: Array | None = None,
    *,
    outcome: Outcome,
    pooling: Pooling,
    priors: Priors,
    scores: Scores,
    noise_scale: float | None = None,
    contributions: bool = False,
    bag_scores: bool = False,
) -> None:
    """y ~ outcome(pooling(scores(x)) + covariate_coef·u)"""
    naming = Naming(priors.named, batch.learned, outcome)
    with naming:
        scale = outcome.sample_scale(priors.noise, noise_scale)
        z, pooling = _instance_scores(batch, outcome, pooling, priors, scores, scale, naming)
        of_groups = None
        if OF_FEATURES in batch.learned:
            of_groups = cast(Array, group_effects(batch, _of_scores(scale, outcome), *outcome.shape))
            z += on_instances(of_groups, batch).astype(z.dtype)
        pooled = _pooled(z, batch, outcome, pooling, priors, contributions)
        if bag_scores:
            pooled = numpyro.deterministic("bag_score", pooled)
        observe(batch, y, outcome, pooled, priors.covariate, scale, of_groups)


def _instance_scores(
    batch: Batch, outcome: Outcome, pooling: Pooling, priors: Priors, scores: Scores, scale: Any, naming: Naming
) -> tuple[Array, Pooling]:
    """With the rule to pool them, which has by then any products of its own."""
    follows_scores = isinstance(priors.coef, DefaultPrior) and priors.intercept is None and pooling._picks_the_highest
    if not follows_scores:
        intercept = sample_array("intercept", _intercept_prior(priors), *outcome.shape)
    products = jnp.zeros((batch.n_instances, *outcome.shape))
    if pooling._reads_features:
        coefs = _coefficients(priors.coef, outcome, scale, scores._sites, batch)
        coefs = naming.of_scores(**dict(zip(scores._sites, coefs, strict=True)))
        if follows_scores:
            intercept = _intercept_at_even_odds(cast(DefaultPrior, priors.coef), coefs[0], pooling)
        of_rule = _coefficients_of_rule(pooling, priors, _of_scores(scale, outcome), batch, outcome.shape)
        products, pooling = _products(batch, coefs, of_rule, pooling)
    [intercept] = naming.of_scores(intercept=intercept)
    return products + jnp.asarray(intercept, products.dtype), pooling


def _intercept_prior(priors: Priors) -> Distribution:
    return dist.Normal(0.0, INTERCEPT_PRIOR_SD) if priors.intercept is None else priors.intercept


def _pooled(z: Array, batch: Batch, outcome: Outcome, pooling: Pooling, priors: Priors, contributions: bool) -> Array:
    offset = sample_array("offset", _intercept_prior(priors), *outcome.shape) if pooling.adds_up else None
    with handlers.trace() as sites_of_rule, handlers.scale(scale=priors.weight_of_rule):
        pooled, recorded = outcome.pool(pooling, z, batch)
    if pooled.shape != (batch.n_bags, *outcome.shape):
        raise ValueError(f"pool must turn scores of shape {z.shape} into one row per bag; it gave {pooled.shape}.")
    pooled = pooled.astype(float) + (0 if offset is None else offset)
    numpyro.deterministic(outcome.instance_site, recorded)
    if contributions:
        again = handlers.block(handlers.replay(pooling.pool, sites_of_rule))
        slopes = jax.grad(lambda z: again(z, batch).sum())(z)
        numpyro.deterministic("instance_contribution", _parts_of(pooled, z, slopes, batch))
    return pooled


def observe(
    batch: Batch,
    y: Any,
    outcome: Outcome,
    pooled: Array,
    covariate_prior: Distribution | None,
    scale: Any = None,
    of_groups: Array | None = None,
) -> None:
    """Add the covariates' and groups' effects to the pooled scores, and declare the site "y"."""
    predictor = pooled + covariate_effect(batch, covariate_prior, *outcome.shape)
    if of_groups is None:
        of_groups = group_effects(batch, _of_scores(scale, outcome), *outcome.shape)
    predictor += on_bags(of_groups, batch)
    label = outcome.likelihood(predictor, scale, batch)
    with numpyro.plate("bag", batch.n_bags):
        numpyro.sample("y", label, obs=y)


def covariate_effect(batch: Batch, prior: Distribution | None, *leading: int) -> Any:
    """(bags, *leading), from the site "covariate_coef"; 0 without covariates."""
    if not batch.n_covariates:
        return 0.0
    prior = dist.Normal(0.0, COVARIATE_PRIOR_SD) if prior is None else prior
    return batch.covariates @ sample_array("covariate_coef", prior, *leading, batch.n_covariates).T


def _of_scores(scale: Any, outcome: Outcome) -> Any:
    """The size of a noise that adds to the scores, if there is one."""
    return scale if outcome.has_noise_scale else None


def _intercept_at_even_odds(prior: DefaultPrior, coef: Array, pooling: Pooling) -> Array:
    """The highest of many scores lies far above their mean, so an intercept near 0 would make every bag positive."""
    centre = -pooling._lift(coef**2 @ prior.within, prior.size)
    around_centre = dist.StudentT(3.0, centre, INTERCEPT_PRIOR_SD / 2).to_event(centre.ndim)
    return numpyro.sample("intercept", around_centre, infer={KEEPS_A_MODE: True})


def _coefficients(
    prior: Distribution | Shrinkage | DefaultPrior, outcome: Outcome, scale: Any, names: Sequence[str], batch: Batch
) -> list[Array]:
    leading = outcome.shape
    if isinstance(prior, DefaultPrior):
        return prior.sample(names, scale_site(SCORES), outcome.relative_noise(scale), *leading)
    if not outcome.has_noise_scale or not isinstance(prior, Ridge):
        return sample_coefficients(prior, names, batch, *leading)
    return [_relative_to_noise(name, prior, scale, *leading, batch.n_features) for name in names]


def _coefficients_of_rule(
    pooling: Pooling, priors: Priors, scale: Any, batch: Batch, leading: tuple[int, ...]
) -> dict[str, Array]:
    shape = (*leading, batch.n_features)
    is_relative = bool(priors.of_rule) and scale is not None and isinstance(priors.coef, Ridge)

    def sample(name: str, prior: Any) -> Array:
        site = f"{name}_coef"
        if isinstance(prior, DefaultPrior):
            return prior.sample([site], scale_site(name), None, *leading)[0]
        return _relative_to_noise(site, prior, scale, *shape) if is_relative else sample_array(site, prior, *shape)

    of_rule = priors.of_rule or pooling._usual_priors(jnp.maximum(batch.n_varying, 1))
    return {name: sample(name, prior) for name, prior in of_rule.items()}


def _relative_to_noise(name: str, ridge: Ridge, scale: Any, *shape: int) -> Array:
    """A ridge is measured against any noise, so that the MAP estimate is ridge regression's.

    With raw sites, the noise's own MAP estimate is its marginal one, which stays sound with more features than bags.
    """
    return sample_scaled(name, ridge, math.sqrt(2) * scale, *shape)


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
