"""What to read from one run of a model. A readout takes the trace and a random key, and is compiled in."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from mi_prob.inference.sites import OBSERVATION, Site
from mi_prob.outcomes import Outcome

Trace = dict[str, Site]
Readout = Callable[[Trace, Array], Array]


@dataclass(frozen=True)
class Expected:
    """What the outcome predicts from the distribution of the site "y"."""

    outcome: Outcome

    def __call__(self, trace: Trace, key: Array) -> Array:
        return self.outcome.expectation(trace[OBSERVATION]["fn"])


def log_density(trace: Trace, key: Array) -> Array:
    """Of the labels that the model was called with."""
    return trace[OBSERVATION]["fn"].log_prob(trace[OBSERVATION]["value"])


def replicate(trace: Trace, key: Array) -> Array:
    return trace[OBSERVATION]["fn"].sample(key)


@dataclass(frozen=True)
class Replicates:
    """(bags, count): draws of "y", for quantiles."""

    count: int
    is_stratified: bool = False
    """Whether a few normal draws are spread evenly over the quantiles, alike for all bags."""

    def __call__(self, trace: Trace, key: Array) -> Array:
        label = trace[OBSERVATION]["fn"]
        if isinstance(label, dist.Normal) and self.count >= 1000:
            return label.icdf(((jnp.arange(self.count) + 0.5) / self.count)[:, None]).T
        if isinstance(label, dist.Normal) and self.is_stratified:
            return label.icdf(((jnp.arange(self.count) + jax.random.uniform(key)) / self.count)[:, None]).T
        return label.sample(key, (self.count,)).T


@dataclass(frozen=True)
class Recorded:
    """A deterministic site with a row per instance."""

    name: str

    def __call__(self, trace: Trace, key: Array) -> Array:
        return trace.get(self.name, {}).get("value", jnp.zeros(()))
