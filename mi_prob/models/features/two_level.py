"""Two-level distributions: each bag has parameters of its own, drawn from its class's distribution.

These are models of a bag's features given its class, each feature on its own. `y` holds the classes 0, 1, ..., and the
sites have the shape (classes, features). `priors` replaces any parameter's default prior, by name.

The defaults suit standardised features. A positive value is sampled as its logarithm, the site "log_" + name, between
bounds. Without them, the likelihood of real data often has no maximum: it grows for ever where bags have no scatter,
and a and b run off together where all bags have the same. `flat=True` makes the defaults flat, for maximum likelihood.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from mi_prob.batch import BagStatistics
from mi_prob.models.priors.distributions import Ridge, sample_array

VARIANCE_FLOOR = 1e-4
LARGEST_VARIANCE_RATIO = 1e4


Priors = Mapping[str, dist.Distribution] | None


class Positive(NamedTuple):
    """A prior for the logarithm of a positive value, cut off at two bounds."""

    median: float
    log_scale: float
    low: float
    high: float
    kind: type[dist.Distribution] = dist.Normal


class Sites(NamedTuple):
    """Declares (classes, features) sites, and gives each bag its class's values."""

    shape: tuple[int, int]
    y: Array | None
    priors: Priors
    flat: bool

    def location(self, name: str) -> Array:
        default = Ridge(0.0) if self.flat else dist.Normal(0.0, 5.0)
        return self.given(sample_array(name, (self.priors or {}).get(name, default), *self.shape))

    def positive(self, name: str, default: Positive) -> Array:
        if self.priors and name in self.priors:
            return self.given(sample_array(name, self.priors[name], *self.shape))
        centre, low, high = (math.log(value) for value in (default.median, default.low, default.high))
        if self.flat:
            prior = dist.Uniform(low, high, validate_args=False)
        else:
            whole = default.kind(centre, default.log_scale, validate_args=False)
            prior = dist.TruncatedDistribution(whole, low=low, high=high, validate_args=False)
        return self.given(jnp.exp(sample_array(f"log_{name}", prior, *self.shape)))

    def given(self, values: Any) -> Array:
        per_class = jnp.broadcast_to(values, self.shape)
        return per_class[:1] if self.y is None else per_class[self.y]


def two_level(
    batch: BagStatistics,
    y: Array | None = None,
    *,
    n_classes: int = 1,
    priors: Priors = None,
    flat: bool = False,
    resolution: Any = 0.0,
) -> None:
    """TLD: `two_level_hierarchy` with each bag's mean and variance integrated out.

    Values that were rounded to steps of `resolution` hide a variance of resolution²/12, and no bag gets less.
    """
    sites = Sites((n_classes, batch.n_features), y, priors, flat)
    a = sites.positive("a", Positive(2, 2, VARIANCE_FLOOR, 1e4))
    b = sites.positive("b", Positive(5, 1.5, 0.1, 1e3))
    w = sites.positive("w", Positive(1, 2, 1e-4, LARGEST_VARIANCE_RATIO))
    m = sites.location("m")
    n, mean, scatter = batch.standardised()
    scatter = jnp.maximum(scatter, (n - 1) * sites.given(resolution) ** 2 / 12)
    spread = a + scatter + n * (mean - m) ** 2 / (1 + n * w)
    normaliser = gammaln((b + n) / 2) - gammaln(b / 2) - n / 2 * math.log(math.pi)
    observe_features(n, normaliser + (b * jnp.log(a) - jnp.log1p(n * w) - (b + n) * jnp.log(spread)) / 2)
    numpyro.deterministic("bag_mean", (m + n * w * mean) / (1 + n * w))
    numpyro.deterministic("bag_variance", jnp.where(b + n > 2, spread / (b + n - 2), jnp.nan))


def two_level_simple(
    batch: BagStatistics,
    y: Array | None = None,
    *,
    v: Any = 0.0,
    n_classes: int = 1,
    priors: Priors = None,
    flat: bool = False,
) -> None:
    """TLDSimple: a bag's mean ~ Normal(m, variance w + v/n), for a given v. With v = 0 it is naive Bayes."""
    sites = Sites((n_classes, batch.n_features), y, priors, flat)
    w, m, v = sites.positive("w", Positive(0.3, 2, VARIANCE_FLOOR, 1e4)), sites.location("m"), sites.given(v)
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
    instances = dist.Normal(mean[bag_of_instance], jnp.sqrt(variance)[bag_of_instance])
    numpyro.sample("instances", instances.to_event(2), obs=x)


def observe_features(count: Array, log_likelihood: Array) -> None:
    """Declare the per-bag site "x" from (bags, features) terms. A feature without values adds nothing."""
    terms = numpyro.deterministic("feature_log_likelihood", jnp.where(count > 0, log_likelihood, 0))
    numpyro.factor("x", terms.sum(axis=1))
