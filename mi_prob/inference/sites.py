"""A NumPyro model's latent sites as one flat vector, and its weighted log density as a function of that vector."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger

from mi_prob.batch import zero_unless
from mi_prob.inference.calls import Call

OBSERVATION = "y"
FEATURES = "x"
"""A model of the features given the class has this per-bag site instead."""
KEEPS_A_MODE = "keeps_a_mode"
"""In a site's `infer`: its prior depends on a scale, but in a way that leaves the density a useful maximum."""
STANDS_FOR = "stands_for"
"""In a site's `infer`: the name of the quantity that it stands for, and by how much that changes per unit of it."""
FOR_CHAINS = "for_chains"
"""In a site's `infer`: a transform to its values from coordinates in which Markov chains mix better than in the usual.

It may depend on earlier sites. It changes no distribution, and nothing else sees those coordinates.
"""

NOT_FINITE = (
    "The model's log density or its gradient is not finite at the start; check the model, its priors, "
    "and that it can give every value in the data."
)

Params = dict[str, Any]
Site = dict[str, Any]


@dataclass(frozen=True)
class Latent:
    """A latent sample site. A closed interval becomes bounds for the solver; any other support is reparametrised."""

    name: str
    kind: Literal["free", "bounded", "transformed"]
    shape: tuple[int, ...]
    """In the solver's coordinates."""
    offset: int

    def of(self, vector: Array) -> Array:
        return vector[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Space:
    """Where each latent site lies in the flat vector."""

    latents: tuple[Latent, ...]
    hierarchical: tuple[str, ...]
    """The scales, if any, on which other sites' priors depend."""
    n_outcomes: int | None
    """How many values the site "y" can take, if it is a class."""
    derived: tuple[str, ...] = ()
    """The deterministic sites that depend on the latent sites and not on the bags."""
    is_ordered: bool = False
    """Whether the site "y" takes its classes to be in an order."""
    has_jacobian: bool = False
    is_for_chains: bool = False
    """Whether an unconstrained space takes the sites' own `FOR_CHAINS`."""

    def unconstrained(self) -> Space:
        """The space of samplers: it has no bounds, and its density is that of the flat vector itself."""
        latents = (replace(each, kind="transformed") if each.kind == "bounded" else each for each in self.latents)
        return replace(self, latents=tuple(latents), has_jacobian=True)

    @property
    def names(self) -> list[str]:
        return [latent.name for latent in self.latents]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(latent.shape) for latent in self.latents]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def negative_log_density(self, call: Call, vector: Array) -> Array:
        """Without the Jacobian term, its minimum is the MAP estimate."""
        if call.y is not None:
            used = call.batch.weights > 0
            call = replace(call, y=zero_unless(used if len(used) == len(call.y) else call.batch.repeat(used), call.y))
        log_jacobians: list[Array] = []
        model = WeighBags(self._model_at(call, vector, log_jacobians), call.batch.weights)
        log_joint = log_density(model, (), {}, {})[0]
        return -(log_joint + sum(log_jacobians) if self.has_jacobian else log_joint)

    def params(self, call: Call, vector: Array, derived: bool = False) -> Params:
        further = self.derived if derived else ()
        if not (further or self.is_for_chains or any(latent.kind == "transformed" for latent in self.latents)):
            return {latent.name: latent.of(vector) for latent in self.latents}
        trace = handlers.trace(self._model_at(call, vector, [])).get_trace()
        return {name: jnp.asarray(trace[name]["value"], float) for name in (*self.names, *further)}

    def _model_at(self, call: Call, vector: Array, log_jacobians: list[Array]) -> Callable[[], Any]:
        """Running it adds to `log_jacobians`. A site's support may depend on earlier sites, so it is read there."""
        by_name = {latent.name: latent for latent in self.latents}

        def value_of(site: Site) -> Array:
            latent = by_name[site["name"]]
            part = latent.of(vector)
            if (transform := self._transform(latent, site)) is None:
                return part
            value = transform(part)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(part, value)))
            return value

        return with_values(call, value_of)

    def _transform(self, latent: Latent, site: Site) -> Transform | None:
        """From the site's part of the vector to its value."""
        if self.is_for_chains and FOR_CHAINS in site["infer"]:
            return site["infer"][FOR_CHAINS]
        return biject_to(site["fn"].support) if latent.kind == "transformed" else None

    def start(self, call: Call, given: Params, noise: Array) -> tuple[Array, tuple[Array, Array] | None]:
        """The flat start and its bounds. A site that is not `given` starts at `noise` on an unconstrained scale."""
        by_name = {latent.name: latent for latent in self.latents}
        parts = []

        def value_of(site: Site) -> Array:
            latent, support = by_name[site["name"]], site["fn"].support
            value = biject_to(support)(latent.of(noise))
            if latent.name in given:
                value = jnp.broadcast_to(given[latent.name], value.shape).astype(value.dtype)
            limits = innermost(support) if latent.kind == "bounded" else None
            transform = self._transform(latent, site)
            flat = value if transform is None else transform.inv(value)
            if self.has_jacobian:
                # A start on or beyond the edge of the support has no place in this space.
                flat = jnp.where(jnp.isfinite(flat), flat, latent.of(noise))
            triple = (flat, getattr(limits, "lower_bound", -jnp.inf), getattr(limits, "upper_bound", jnp.inf))
            parts.append([jnp.broadcast_to(jnp.asarray(part, float), latent.shape).ravel() for part in triple])
            return value

        with_values(call, value_of)()
        vector, lower, upper = (jnp.concatenate(column) for column in zip(*parts, strict=True))
        return vector, (lower, upper) if any(latent.kind == "bounded" for latent in self.latents) else None


def with_values(call: Call, value_of: Callable[[Site], Array]) -> Callable[[], Any]:
    def substitute(site: Site) -> Array | None:
        is_latent = site["type"] == "sample" and not site["is_observed"] and site["value"] is None
        if is_latent and site["name"] == OBSERVATION:
            return jnp.zeros(site["fn"].shape(), int)
        return value_of(site) if is_latent else None

    return handlers.substitute(call, substitute_fn=substitute)


def run(call: Call, params: Params) -> dict[str, Site]:
    """The model's trace at the given values. An unobserved "y" keeps its distribution and is not sampled."""
    return handlers.trace(with_values(call, lambda site: params[site["name"]])).get_trace()


def draw_from_prior(space: Space, call: Call, key: Array) -> Params:
    keys = dict(zip(space.names, jax.random.split(key, len(space.names)), strict=True))

    def value_of(site: Site) -> Array:
        try:
            return site["fn"].sample(keys[site["name"]], site["kwargs"]["sample_shape"])
        except NotImplementedError:
            raise ValueError(f"The prior of {site['name']!r} has no way to make draws.") from None

    trace = handlers.trace(with_values(call, value_of)).get_trace()
    return {name: jnp.asarray(trace[name]["value"], float) for name in (*space.names, *space.derived)}


class WeighBags(Messenger):
    def __init__(self, fn: Callable[[], Any] | None, weights: Array) -> None:
        super().__init__(fn)
        self.weights = weights

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in (OBSERVATION, FEATURES) and site["is_observed"]:
            site["fn"] = site["fn"].mask(self.weights > 0)
            site["scale"] = self.weights if site["scale"] is None else self.weights * site["scale"]


def innermost(support: constraints.Constraint) -> constraints.Constraint:
    return innermost(support.base_constraint) if isinstance(support, constraints.independent) else support
