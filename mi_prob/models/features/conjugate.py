"""Empirical Bayes in closed form: each bag's θ comes from a prior whose parameters are fitted.

Like the two-level models, these take `BagStatistics`, `priors` and `flat`, and treat each class and feature
on its own.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import SoftLaplace, TransformedDistribution, transforms

from mi_prob._support.logspace import log_rising
from mi_prob.batch import BagStatistics
from mi_prob.models.features.two_level import VARIANCE_FLOOR, Positive, Priors, Sites, observe_features

# A soft Laplace prior of scale 2 on log τ² is a half-Cauchy on τ. It is flat near τ = 0, where a log-normal would keep
# τ from being as small as large bags can show. Two parameters that grow as τ shrinks each take half that slope.
BETWEEN_VARIANCE = Positive(0.3, 2, 1e-8, 1e4, SoftLaplace)
# Beyond these bounds, the prior is as good as two spikes or as a point.
SHAPE = Positive(2, 4, 1e-3, 1e12, SoftLaplace)
RATE = Positive(1, 4, 1e-12, 1e18, SoftLaplace)
WITHIN_VARIANCE = Positive(0.3, 3, VARIANCE_FLOOR**2, 1e4)


def normal_normal(
    batch: BagStatistics,
    y: Array | None = None,
    *,
    v: Any = None,
    n_classes: int = 1,
    priors: Priors = None,
    flat: bool = False,
) -> None:
    """θ ~ Normal(m, variance w); instances ~ Normal(θ, variance v), where v is fitted unless it is given.

    A given v leaves out the constant −(n/2) log 2πv.
    """
    _normal_normal(batch, Sites((n_classes, batch.n_features), y, priors, flat), v)


def restricted_normal_normal(batch: BagStatistics, y: None = None, *, v: Any = None, **settings: Any) -> None:
    """`normal_normal` for one class, whose maximum is REML's: the further term integrates m out under a flat prior."""
    sites = Sites((1, batch.n_features), y, settings.get("priors"), settings.get("flat", False))
    information = batch.weights @ _normal_normal(batch, sites, v)
    numpyro.factor("restriction", -jnp.log(jnp.where(information > 0, information, 1)).sum() / 2)


def known_errors(batch: BagStatistics, y: None = None, *, priors: Priors = None, **settings: Any) -> None:
    """`normal_normal` for one feature, with `priors` in the data's units."""
    normal_normal(batch, y, priors=_standardised(priors, batch), **settings)


def restricted_known_errors(batch: BagStatistics, y: None = None, *, priors: Priors = None, **settings: Any) -> None:
    restricted_normal_normal(batch, y, priors=_standardised(priors, batch), **settings)


def _standardised(priors: Priors, batch: BagStatistics) -> Priors:
    """The sites stay on the standardised scale, which the solver's tolerance and the samplers' first steps assume."""
    scale = batch.inverse_scale[0]
    changes = {"m": (-batch.shift[0] * scale, scale), "w": (0.0, scale**2)}
    return {
        name: TransformedDistribution(prior, transforms.AffineTransform(*changes[name], domain=prior.support))
        for name, prior in (priors or {}).items()
    }


def _normal_normal(batch: BagStatistics, sites: Sites, v: Any) -> Array:
    """Returns the precision with which each bag's mean measures m."""
    is_given = v is not None
    m, w = sites.location("m"), sites.positive("w", BETWEEN_VARIANCE)
    v = sites.given(v) if is_given else sites.positive("v", WITHIN_VARIANCE)
    n, mean, scatter = batch.standardised()
    squares = scatter / v + n * (mean - m) ** 2 / (v + n * w)
    observe_features(n, -((0 if is_given else n * jnp.log(2 * math.pi * v)) + jnp.log1p(n * w / v) + squares) / 2)
    numpyro.deterministic("bag_mean", (v * m + n * w * mean) / (v + n * w))
    numpyro.deterministic("bag_variance", jnp.broadcast_to(v, n.shape))
    return n / (v + n * w)


def beta_binomial(
    batch: BagStatistics, y: Array | None = None, *, n_classes: int = 1, priors: Priors = None, flat: bool = False
) -> None:
    """θ ~ Beta(alpha, beta); instances ~ Bernoulli(θ)."""
    sites = Sites((n_classes, batch.n_features), y, priors, flat)
    alpha, beta = sites.positive("alpha", SHAPE), sites.positive("beta", SHAPE)
    n, mean, _ = batch.standardised()
    ones, zeros, total = n * mean, n * (1 - mean), alpha + beta + n
    observe_features(n, log_rising(alpha, ones) + log_rising(beta, zeros) - log_rising(alpha + beta, n))
    numpyro.deterministic("bag_mean", (alpha + ones) / total)
    numpyro.deterministic("bag_variance", (alpha + ones) * (beta + zeros) / (total * (total + 1)))


def gamma_poisson(
    batch: BagStatistics, y: Array | None = None, *, n_classes: int = 1, priors: Priors = None, flat: bool = False
) -> None:
    """θ ~ Gamma(shape, rate); instances ~ Poisson(θ). The constant −Σ log x! is left out."""
    sites = Sites((n_classes, batch.n_features), y, priors, flat)
    shape, rate = sites.positive("shape", SHAPE), sites.positive("rate", RATE)
    n, mean, _ = batch.standardised()
    observe_features(n, log_rising(shape, n * mean) - shape * jnp.log1p(n / rate) - n * mean * jnp.log(rate + n))
    numpyro.deterministic("bag_variance", numpyro.deterministic("bag_mean", (shape + n * mean) / (rate + n)))
