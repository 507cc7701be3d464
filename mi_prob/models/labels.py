"""Models of a bag's label: an instance model, a pooling rule and the bag's covariates."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob.batch import Batch
from mi_prob.models.distributions import BagLabel, sample_array
from mi_prob.models.pooling import LogitRule, Pooling, arithmetic, geometric, resolve_pooling
from mi_prob.models.shrinkage import Shrinkage, sample_coefficients

INTERCEPT_PRIOR_SD = 5.0
COVARIATE_PRIOR_SD = 2.5
COVARIATE_RIDGE = 0.5 / COVARIATE_PRIOR_SD**2


def logistic(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: str | Pooling = "arithmetic",
    quadratic: bool = False,
    prior: Distribution | Shrinkage | None = None,
    intercept_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
) -> None:
    """Multiple-instance logistic regression on standardised features, for labels 0 and 1.

        z = intercept + coef·x [+ quadratic_coef·x²]
        logit P = logit pooling(σ(z)) + covariate_coef·u
        y ~ Bernoulli(P)

    The default priors are Normal(0, 0.5) on the coefficients, which is a ridge of 2, Normal(0, 5) on the intercept and
    Normal(0, 2.5) on the covariates' coefficients.
    """
    prior = dist.Normal(0.0, 0.5) if prior is None else prior
    intercept = numpyro.sample(
        "intercept", dist.Normal(0.0, INTERCEPT_PRIOR_SD) if intercept_prior is None else intercept_prior
    )
    coefs = sample_coefficients(prior, quadratic, batch)
    logit = numpyro.deterministic("instance_logit", intercept + batch.dot(*coefs))
    rule = resolve_pooling(pooling)
    pooled = rule.of_logits(logit, batch) if isinstance(rule, LogitRule) else rule(*log_probabilities(logit), batch)
    _observe_pooled(batch, y, pooled, covariate_prior)


def softmax(
    batch: Batch,
    y: Array | None = None,
    *,
    n_classes: int,
    pooling: str | Pooling = "arithmetic",
    quadratic: bool = False,
    prior: Distribution | Shrinkage | None = None,
    intercept_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
) -> None:
    """`logistic` for labels 0 to `n_classes` − 1. Each site gains a leading axis of classes, with the same priors.

        geometric:  P = softmax(mean z)
        arithmetic: P = mean softmax(z)

    "instance_logit" holds each class's log-odds against all others.
    """
    if (rule := resolve_pooling(pooling)) not in (geometric, arithmetic):
        raise ValueError(f"With several classes, pooling must be 'geometric' or 'arithmetic'; got {pooling!r}.")
    intercept_prior = dist.Normal(0.0, INTERCEPT_PRIOR_SD) if intercept_prior is None else intercept_prior
    intercept = sample_array("intercept", intercept_prior, n_classes)
    coefs = sample_coefficients(dist.Normal(0.0, 0.5) if prior is None else prior, quadratic, batch, n_classes)
    logits = intercept + batch.dot(*(coef.T for coef in coefs))
    log_p = jax.nn.log_softmax(logits)
    numpyro.deterministic("instance_logit", log_p - log_complement(jnp.minimum(log_p, -1e-17)))
    pooled = batch.segment_mean(logits) if rule == geometric else batch.segment_logsumexp(log_p)
    pooled += covariate_effect(batch, covariate_prior, n_classes)
    with numpyro.plate("bag", batch.n_bags):
        numpyro.sample("y", dist.Categorical(logits=pooled, validate_args=False), obs=y)


def diverse_density(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: str | Pooling = "noisy_or",
    n_concepts: int = 1,
    scale: Array | float | None = None,
    center_prior: Distribution | None = None,
    scale_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
) -> None:
    """Diverse Density on standardised features: an instance is positive when it lies near a concept.

        p = max over concepts of exp(−‖scale ∘ (x − center)‖²)
        y ~ Bernoulli(pooling(p))

    A given `scale` is fixed, in units of 1/√d for d features. Otherwise it is a site like "center", of shape
    (concepts, features). The default priors are Normal(0, 2) on the centres and |StudentT(3, 0, 1/√d)| on the scales,
    whose tail lets a few features matter far more than the rest.
    """
    unit, shape = 1 / jnp.sqrt(jnp.maximum(batch.n_varying, 1)), (n_concepts, batch.n_features)
    center = sample_array("center", dist.Normal(0.0, 2.0) if center_prior is None else center_prior, *shape)
    if scale is None:
        half_t = dist.FoldedDistribution(dist.StudentT(3.0, 0.0, unit))
        scales = sample_array("scale", half_t if scale_prior is None else scale_prior, *shape)
    else:
        scales = scale * unit
    distances = batch.squared_distance(center, scales)
    if n_concepts > 1:
        # The gradient of `min` rests on exact equality, and compiled code can get it wrong; see `Batch.segment_max`.
        distances = jnp.take_along_axis(distances, distances.argmin(axis=1, keepdims=True), axis=1)
    log_p = -distances[:, 0]
    log_not_p = log_complement(log_p)
    numpyro.deterministic("instance_logit", log_p - log_not_p)
    observe_labels(batch, y, log_p, log_not_p, pooling=pooling, covariate_prior=covariate_prior)


def diverse_density_of_picks(batch: Batch, y: Array | None = None, *, picks: Array, **hyper: Any) -> None:
    """What EM-DD's second step fits: each bag stands for the one instance at its position in `picks`."""
    hyper["pooling"] = lambda log_p, log_not_p, batch: (log_p, log_not_p)
    diverse_density(batch._one_per_bag(picks), y, **hyper)


def observe_labels(
    batch: Batch,
    y: Array | None,
    log_p: Array,
    log_not_p: Array,
    *,
    pooling: str | Pooling = "arithmetic",
    covariate_prior: Distribution | None = None,
) -> None:
    """End a model: pool the instances' log probabilities, add the covariates and declare the site "y"."""
    _observe_pooled(batch, y, resolve_pooling(pooling)(log_p, log_not_p, batch), covariate_prior)


def covariate_effect(batch: Batch, prior: Distribution | None, *leading: int) -> Any:
    """(bags, *leading), from the site "covariate_coef"; 0 without covariates."""
    if not batch.n_covariates:
        return 0.0
    prior = dist.Normal(0.0, COVARIATE_PRIOR_SD) if prior is None else prior
    return batch.covariates @ sample_array("covariate_coef", prior, *leading, batch.n_covariates).T


def _observe_pooled(
    batch: Batch, y: Array | None, pooled: tuple[Array, Array], covariate_prior: Distribution | None
) -> None:
    if (
        not isinstance(pooled, tuple | list)
        or [getattr(part, "shape", None) for part in pooled] != [(batch.n_bags,)] * 2
    ):
        raise ValueError("A pooling function must return two arrays, log P and log(1 − P), with one entry per bag.")
    bag_logit = pooled[0] - pooled[1] + covariate_effect(batch, covariate_prior)
    with numpyro.plate("bag", batch.n_bags):
        numpyro.sample("y", BagLabel(bag_logit, validate_args=False), obs=y)
