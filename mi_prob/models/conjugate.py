"""Empirical Bayes in closed form: each bag's θ comes from a prior whose parameters are the unknowns.

Like the two-level models, these take `BagStatistics` and treat each class and feature on its own.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import gammaln

from mi_prob.models.distributions import Ridge
from mi_prob.models.labels import sample_array
from mi_prob.models.two_level import VARIANCE_FLOOR, observe_features, of_class, sample_positive
from mi_prob.statistics import BagStatistics

# Beyond these, the prior is as good as a point or as two spikes, and lnΓ differences lose their digits.
_SHAPES = (1e-3, 1e6)


def normal_normal(batch: BagStatistics, y: Array | None = None, *, v: Any = None, n_classes: int = 1) -> None:
    """θ ~ Normal(m, variance w); instances ~ Normal(θ, variance v), where v is an unknown unless it is given.

    A given v leaves out the constant −(n/2) log 2πv.
    """
    shape = (n_classes, batch.n_features)
    m = of_class(y, sample_array("m", Ridge(0.0), *shape))
    w = of_class(y, sample_positive("w", 1e-8, 1e4, shape))
    is_given = v is not None
    v = of_class(y, sample_positive("v", VARIANCE_FLOOR**2, 1e4, shape) if v is None else jnp.broadcast_to(v, shape))
    n, mean, scatter = batch.standardised()
    squares = scatter / v + n * (mean - m) ** 2 / (v + n * w)
    observe_features(n, -((0 if is_given else n * jnp.log(2 * math.pi * v)) + jnp.log1p(n * w / v) + squares) / 2)
    numpyro.deterministic("bag_mean", (v * m + n * w * mean) / (v + n * w))
    numpyro.deterministic("bag_variance", jnp.broadcast_to(v, n.shape))


def beta_binomial(batch: BagStatistics, y: Array | None = None, *, n_classes: int = 1) -> None:
    """θ ~ Beta(alpha, beta); instances ~ Bernoulli(θ)."""
    alpha, beta = (
        of_class(y, sample_positive(name, *_SHAPES, (n_classes, batch.n_features))) for name in ("alpha", "beta")
    )
    n, mean, _ = batch.standardised()
    ones, zeros, total = n * mean, n * (1 - mean), alpha + beta + n
    observe_features(n, _log_rising(alpha, ones) + _log_rising(beta, zeros) - _log_rising(alpha + beta, n))
    numpyro.deterministic("bag_mean", (alpha + ones) / total)
    numpyro.deterministic("bag_variance", (alpha + ones) * (beta + zeros) / (total * (total + 1)))


def gamma_poisson(batch: BagStatistics, y: Array | None = None, *, n_classes: int = 1) -> None:
    """θ ~ Gamma(shape, rate); instances ~ Poisson(θ). The constant −Σ log x! is left out."""
    size = (n_classes, batch.n_features)
    shape, rate = (
        of_class(y, sample_positive("shape", *_SHAPES, size)),
        of_class(y, sample_positive("rate", 1e-12, 1e12, size)),
    )
    n, mean, _ = batch.standardised()
    observe_features(n, _log_rising(shape, n * mean) - shape * jnp.log1p(n / rate) - n * mean * jnp.log(rate + n))
    numpyro.deterministic("bag_variance", numpyro.deterministic("bag_mean", (shape + n * mean) / (rate + n)))


def _log_rising(start: Array, count: Array) -> Array:
    return gammaln(start + count) - gammaln(start)
