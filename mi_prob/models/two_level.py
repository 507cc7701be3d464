"""Two-level distributions: each bag has parameters of its own, drawn from its class's distribution.

These are models of a bag's features given its class, each feature on its own. `y` holds the classes 0, 1, ..., and the
unknowns have the shape (classes, features). Positive unknowns are sampled as logarithms, uniform between bounds that
suit standardised features. Without bounds, the likelihood of real data often has no maximum: it grows for ever where
bags have no scatter, and a and b run off together where all bags have the same.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from mi_prob.models.distributions import Ridge
from mi_prob.models.labels import sample_array
from mi_prob.statistics import BagStatistics

VARIANCE_FLOOR = 1e-4


def two_level(batch: BagStatistics, y: Array | None = None, *, n_classes: int = 1) -> None:
    """TLD: `two_level_hierarchy` with each bag's mean and variance integrated out."""
    shape = (n_classes, batch.n_features)
    a = of_class(y, sample_positive("a", VARIANCE_FLOOR, 1e4, shape))
    b = of_class(y, sample_positive("b", 0.1, 1e3, shape))
    w = of_class(y, sample_positive("w", 1e-4, 1e4, shape))
    m = of_class(y, sample_array("m", Ridge(0.0), *shape))
    n, mean, scatter = batch.standardised()
    spread = a + scatter + n * (mean - m) ** 2 / (1 + n * w)
    normaliser = gammaln((b + n) / 2) - gammaln(b / 2) - n / 2 * math.log(math.pi)
    observe_features(n, normaliser + (b * jnp.log(a) - jnp.log1p(n * w) - (b + n) * jnp.log(spread)) / 2)
    numpyro.deterministic("bag_mean", (m + n * w * mean) / (1 + n * w))
    numpyro.deterministic("bag_variance", jnp.where(b + n > 2, spread / (b + n - 2), jnp.nan))


def two_level_simple(batch: BagStatistics, y: Array | None = None, *, v: Any = 0.0, n_classes: int = 1) -> None:
    """TLDSimple: a bag's mean ~ Normal(m, variance w + v/n), for a given v. With v = 0 it is naive Bayes."""
    shape = (n_classes, batch.n_features)
    w = of_class(y, sample_positive("w", VARIANCE_FLOOR, 1e4, shape))
    m = of_class(y, sample_array("m", Ridge(0.0), *shape))
    v = of_class(y, jnp.broadcast_to(v, shape))
    n, mean, _ = batch.standardised()
    variance = w + v / jnp.maximum(n, 1)
    observe_features(n, -(jnp.log(2 * math.pi * variance) + (mean - m) ** 2 / variance) / 2)
    numpyro.deterministic("bag_mean", m + (n > 0) * w / variance * (mean - m))
    numpyro.deterministic("bag_variance", jnp.broadcast_to(v, n.shape))


def two_level_hierarchy(bag_of_instance: Array, a: Array, b: Array, w: Array, m: Array, x: Array | None = None) -> None:
    """The process behind TLD, for (bags, features) arrays of a, b, w and m.

    variance ~ InverseGamma(b/2, a/2);  mean ~ Normal(m, variance w·variance);  instance ~ Normal(mean, variance)
    """
    variance = numpyro.sample("variance", dist.InverseGamma(b / 2, a / 2).to_event(2))
    mean = numpyro.sample("mean", dist.Normal(m, jnp.sqrt(w * variance)).to_event(2))
    numpyro.sample(
        "instances", dist.Normal(mean[bag_of_instance], jnp.sqrt(variance)[bag_of_instance]).to_event(2), obs=x
    )


def sample_positive(name: str, low: float, high: float, shape: tuple[int, ...]) -> Array:
    prior = dist.Uniform(math.log(low), math.log(high), validate_args=False)
    return jnp.exp(sample_array(f"log_{name}", prior, *shape))


def of_class(y: Array | None, per_class: Array) -> Array:
    return per_class[:1] if y is None else per_class[y]


def observe_features(count: Array, log_likelihood: Array) -> None:
    """Declare the per-bag site "x" from (bags, features) terms. A feature without values adds nothing."""
    terms = numpyro.deterministic("feature_log_likelihood", jnp.where(count > 0, log_likelihood, 0))
    numpyro.factor("x", terms.sum(axis=1))
