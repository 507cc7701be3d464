"""The public models of a bag's label."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from mi_prob._support.logspace import log_complement
from mi_prob.batch import Batch
from mi_prob.models.linear import linear, observe
from mi_prob.models.pooling.rules import AnyPooling, resolve_pooling
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import Priors
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.models.scores.polynomial import polynomial
from mi_prob.models.scores.radial import radial_log_probabilities
from mi_prob.outcomes import Classes, Measured, Outcome
from mi_prob.outcomes.classes import SeveralClasses


def logistic(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: AnyPooling = "arithmetic",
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
    priors = Priors(prior or dist.Normal(0.0, 0.5), intercept_prior, covariate_prior)
    _linear(batch, y, Classes(), pooling, priors=priors, scores=polynomial(quadratic))


def softmax(
    batch: Batch,
    y: Array | None = None,
    *,
    n_classes: int,
    pooling: AnyPooling = "arithmetic",
    quadratic: bool = False,
    prior: Distribution | Shrinkage | None = None,
    intercept_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
) -> None:
    """`logistic` for labels 0 to `n_classes` − 1. Each site gains a leading axis of classes, with the same priors.

        geometric:  P = softmax(mean z)
        arithmetic: P = mean softmax(z)

    Any rule that does not count positive instances pools each class's probability, and the results are normalised.
    "instance_logit" holds each class's log-odds against all others.
    """
    priors = Priors(prior or dist.Normal(0.0, 0.5), intercept_prior, covariate_prior)
    _linear(batch, y, SeveralClasses(n_classes), pooling, priors=priors, scores=polynomial(quadratic))


def regression(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: AnyPooling = "mean",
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
    priors = Priors(prior or Ridge(1.0), intercept_prior, covariate_prior, noise_prior)
    outcome = Measured(noise)
    _linear(
        batch,
        y,
        outcome,
        pooling,
        priors=priors,
        scores=polynomial(quadratic),
        noise_scale=noise_scale,
        contributions=True,
    )


def _linear(batch: Batch, y: Array | None, outcome: Outcome, pooling: AnyPooling, **further: Any) -> None:
    linear(batch, y, outcome=outcome, pooling=resolve_pooling(pooling, outcome), **further)


def diverse_density(
    batch: Batch,
    y: Array | None = None,
    *,
    pooling: AnyPooling = "noisy_or",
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
    log_p = radial_log_probabilities(batch, n_concepts, scale, center_prior, scale_prior)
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
    pooling: AnyPooling = "arithmetic",
    covariate_prior: Distribution | None = None,
) -> None:
    """End a model: pool the instances' log probabilities, add the covariates and declare the site "y"."""
    pooled = resolve_pooling(pooling, Classes())(log_p, log_not_p, batch)
    observe(batch, y, Classes(), jnp.subtract(*pooled), covariate_prior)
