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
from numpyro.distributions.transforms import AffineTransform

from mi_prob.batch import Batch
from mi_prob.inference.sites import FOR_CHAINS, KEEPS_A_MODE
from mi_prob.models.groups import OF_FEATURES, group_effects, on_bags, on_instances
from mi_prob.models.pooling.base import Pooling, WithProducts
from mi_prob.models.priors.default import DefaultPrior, SampledDefaultPrior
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
    if not pooling._reads_features:
        [intercept] = naming.of_scores(intercept=sample_array("intercept", _intercept_prior(priors), *outcome.shape))
        return jnp.zeros((batch.n_instances, *outcome.shape)) + intercept, pooling
    sample = _under_default_prior if isinstance(priors.coef, DefaultPrior) else _under_given_prior
    intercept, coefs = sample(batch, outcome, pooling, priors, scores._sites, scale, naming)
    of_rule = _coefficients_of_rule(pooling, priors, _of_scores(scale, outcome), batch, outcome.shape)
    products, pooling = _products(batch, coefs, of_rule, pooling)
    [intercept] = naming.of_scores(intercept=intercept)
    return products + jnp.asarray(intercept, products.dtype), pooling


def _under_given_prior(
    batch: Batch, outcome: Outcome, pooling: Pooling, priors: Priors, names: Sequence[str], noise: Any, naming: Naming
) -> tuple[Array, list[Array]]:
    """The intercept and the scores' coefficients."""
    intercept = sample_array("intercept", _intercept_prior(priors), *outcome.shape)
    if outcome.has_noise_scale and isinstance(priors.coef, Ridge):
        coefs = [_relative_to_noise(name, priors.coef, noise, *outcome.shape, batch.n_features) for name in names]
    else:
        coefs = sample_coefficients(cast(Distribution | Shrinkage, priors.coef), names, batch, *outcome.shape)
    return intercept, naming.of_scores(**dict(zip(names, coefs, strict=True)))


def _under_default_prior(
    batch: Batch, outcome: Outcome, pooling: Pooling, priors: Priors, names: Sequence[str], noise: Any, naming: Naming
) -> tuple[Array, list[Array]]:
    prior, shape = cast(DefaultPrior, priors.coef), outcome.shape
    scale = prior.sample_scale(scale_site(SCORES))
    for_coefs = for_intercept = None
    # Under a mean, gradients cost next to nothing and classes are seldom told apart without error.
    if isinstance(prior, SampledDefaultPrior) and outcome.is_classification and not pooling.needs_only_bag_means:
        for_coefs, for_intercept = prior.for_chains(scale, batch._total_weight, *shape)
    coefs = prior.sample(names, scale, outcome.relative_noise(noise), *shape, infer=for_coefs)
    coefs = naming.of_scores(**dict(zip(names, coefs, strict=True)))
    if priors.intercept is not None:
        return sample_array("intercept", priors.intercept, *shape), coefs
    if pooling._picks_the_highest:
        return _intercept_at_even_odds(prior, coefs[0], pooling), coefs
    return sample_array("intercept", _intercept_prior(priors), *shape, infer=for_intercept), coefs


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
    infer = {KEEPS_A_MODE: True, FOR_CHAINS: AffineTransform(centre, 1.0)}
    return numpyro.sample("intercept", around_centre, infer=infer)


def _coefficients_of_rule(
    pooling: Pooling, priors: Priors, scale: Any, batch: Batch, leading: tuple[int, ...]
) -> dict[str, Array]:
    shape = (*leading, batch.n_features)
    is_relative = bool(priors.of_rule) and scale is not None and isinstance(priors.coef, Ridge)

    def sample(name: str, prior: Any) -> Array:
        site = f"{name}_coef"
        if isinstance(prior, DefaultPrior):
            return prior.sample([site], prior.sample_scale(scale_site(name)), None, *leading)[0]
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
        scores, *others = batch._dots(*(coef.T for coef in (*coefs, *of_rule.values())))
    return scores, WithProducts(pooling, dict(zip(of_rule, others, strict=True)))


def _parts_of(pooled: Array, scores: Array, slopes: Array, batch: Batch) -> Array:
    """Each score times the pooled score's slope in it. What that leaves over is shared by the slopes' sizes."""
    sizes = jnp.abs(slopes) + jnp.finfo(slopes.dtype).eps ** 2
    rest = (pooled - batch.segment_sum(slopes * scores)) / batch.segment_sum(sizes)
    return slopes * scores + sizes * batch.repeat(rest)
