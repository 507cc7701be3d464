"""A NumPyro model's unknowns as one flat vector, and its weighted log density as a function of that vector."""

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
from numpyro.infer.util import log_density
from numpyro.ops.provenance import eval_provenance
from numpyro.primitives import Messenger

from mi_prob.batch import Batch
from mi_prob.inference.calls import Call

OBSERVATION = "y"
FEATURES = "x"
"""A model of the features given the class has this per-bag site instead."""

NOT_FINITE = (
    "The model's log density or its gradient is not finite at the start; check the model, its priors, "
    "and that it can give every value in the data."
)

Params = dict[str, Any]
Site = dict[str, Any]


@dataclass(frozen=True)
class Unknown:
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
    """Where each unknown lies in the flat vector."""

    unknowns: tuple[Unknown, ...]
    hierarchical: tuple[str, ...]
    """The scales, if any, on which other unknowns' priors depend."""
    n_outcomes: int | None
    """How many values the site "y" can take, if it is a class."""
    derived: tuple[str, ...] = ()
    """The deterministic sites that depend on the unknowns and not on the bags."""
    has_jacobian: bool = False

    def unconstrained(self) -> Space:
        """The space of samplers: it has no bounds, and its density is that of the flat vector itself."""
        unknowns = (replace(each, kind="transformed") if each.kind == "bounded" else each for each in self.unknowns)
        return replace(self, unknowns=tuple(unknowns), has_jacobian=True)

    @property
    def names(self) -> list[str]:
        return [unknown.name for unknown in self.unknowns]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(unknown.shape) for unknown in self.unknowns]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def negative_log_density(self, call: Call, vector: Array) -> Array:
        """Without the Jacobian term, its minimum is the MAP estimate."""
        if call.y is not None:
            used = call.batch.weights > 0
            call = replace(
                call, y=jnp.where(used if used.shape == call.y.shape else call.batch.repeat(used), call.y, 0)
            )
        log_jacobians: list[Array] = []
        model = _WeighBags(self._model_at(call, vector, log_jacobians), call.batch.weights)
        log_joint = log_density(model, (), {}, {})[0]
        return -(log_joint + sum(log_jacobians) if self.has_jacobian else log_joint)

    def params(self, call: Call, vector: Array, derived: bool = False) -> Params:
        further = self.derived if derived else ()
        if not further and all(unknown.kind != "transformed" for unknown in self.unknowns):
            return {unknown.name: unknown.of(vector) for unknown in self.unknowns}
        trace = handlers.trace(self._model_at(call, vector, [])).get_trace()
        return {name: jnp.asarray(trace[name]["value"], float) for name in (*self.names, *further)}

    def _model_at(self, call: Call, vector: Array, log_jacobians: list[Array]) -> Callable[[], Any]:
        """Running it adds to `log_jacobians`. A site's support may depend on earlier sites, so it is read there."""
        by_name = {unknown.name: unknown for unknown in self.unknowns}

        def value_of(site: Site) -> Array:
            unknown = by_name[site["name"]]
            part = unknown.of(vector)
            if unknown.kind != "transformed":
                return part
            transform = biject_to(site["fn"].support)
            value = transform(part)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(part, value)))
            return value

        return _with_values(call, value_of)

    def start(self, call: Call, given: Params, noise: Array) -> tuple[Array, tuple[Array, Array] | None]:
        """The flat start and its bounds. An unknown that is not `given` starts at `noise` on an unconstrained scale."""
        by_name = {unknown.name: unknown for unknown in self.unknowns}
        parts = []

        def value_of(site: Site) -> Array:
            unknown, support = by_name[site["name"]], site["fn"].support
            transform = biject_to(support)
            value = transform(unknown.of(noise))
            if unknown.name in given:
                value = jnp.broadcast_to(given[unknown.name], value.shape).astype(value.dtype)
            limits = _innermost(support) if unknown.kind == "bounded" else None
            flat = transform.inv(value) if unknown.kind == "transformed" else value
            if self.has_jacobian:
                # A start on or beyond the edge of the support has no place in this space.
                flat = jnp.where(jnp.isfinite(flat), flat, unknown.of(noise))
            triple = (flat, getattr(limits, "lower_bound", -jnp.inf), getattr(limits, "upper_bound", jnp.inf))
            parts.append([jnp.broadcast_to(jnp.asarray(part, float), unknown.shape).ravel() for part in triple])
            return value

        _with_values(call, value_of)()
        vector, lower, upper = (jnp.concatenate(column) for column in zip(*parts, strict=True))
        return vector, (lower, upper) if any(unknown.kind == "bounded" for unknown in self.unknowns) else None


def find_space(call: Call) -> Space:
    """Trace the model once per shape of its arguments, without computing anything."""
    return _trace_space.eval_shape(call)


@jax.jit
def _trace_space(call: Call) -> Space:
    unknowns: list[Unknown] = []
    size = 0

    def value_of(site: Site) -> Array:
        nonlocal size
        support = site["fn"].support
        if support.is_discrete:
            raise ValueError(f"The site {site['name']!r} is discrete and not observed; sum it out in the model.")
        transform = biject_to(support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
        unknowns.append(Unknown(site["name"], _kind(_innermost(support)), tuple(shape), size))
        size += math.prod(shape)
        return transform(jnp.zeros(shape))

    trace = handlers.trace(_with_values(call, value_of)).get_trace()
    if not isinstance(call.batch, Batch):
        return Space(tuple(unknowns), (), None)
    _check_sites(trace, call.batch.weights.shape, size)
    _check_unknowns_are_shared(call, unknowns)
    values = {unknown.name: trace[unknown.name]["value"] for unknown in unknowns}
    if call.batch.n_covariates:
        _check_covariates_are_used(call, values)
    _check_only_labels_are_observed(call, values, trace)
    label = trace[OBSERVATION]["fn"]
    n_outcomes = len(label.enumerate_support(expand=False)) if label.has_enumerate_support else None
    return Space(tuple(unknowns), _hierarchical_scales(call, values, unknowns), n_outcomes, _derived(call, values))


def _derived(call: Call, values: Params) -> tuple[str, ...]:
    def recorded(batch: Any, y: Any, unknowns: Params) -> Params:
        sites = run(replace(call, batch=batch, y=y), unknowns)
        return {name: site["value"] for name, site in sites.items() if site["type"] == "deterministic"}

    sources = eval_provenance(recorded, batch=call.batch, y=call.y, unknowns=values)
    return tuple(name for name, inputs in sources.items() if inputs == {"unknowns"})


def _check_sites(trace: dict[str, Site], per_bag: tuple[int, ...], size: int) -> None:
    if params := [name for name, site in trace.items() if site["type"] == "param"]:
        raise ValueError(f"Declare {params[0]!r} with numpyro.sample and a prior; param sites are not fitted.")
    if OBSERVATION not in trace or not trace[OBSERVATION].get("is_observed"):
        raise ValueError(f"The model must end with numpyro.sample({OBSERVATION!r}, distribution, obs=y).")
    if (shape := trace[OBSERVATION]["fn"].batch_shape) != per_bag:
        raise ValueError(
            f"The distribution of {OBSERVATION!r} must have one entry per bag, batch shape (batch.n_bags,), which is "
            f"{per_bag} with filler; it has {shape}. Pool the instances with the batch's segment reductions."
        )
    if not size:
        raise ValueError("The model has no unknowns to fit; declare them with numpyro.sample.")


def _check_unknowns_are_shared(call: Call, unknowns: list[Unknown]) -> None:
    """A bag's place in a batch means nothing, so an unknown for each bag or instance would be given to others."""
    batch = call.batch
    if not any({batch.n_bags, batch.n_instances} & set(unknown.shape) for unknown in unknowns):
        return
    shapes = {unknown.name: unknown.shape for unknown in unknowns}

    def value_of(site: Site) -> Array:
        transform = biject_to(site["fn"].support)
        shape = tuple(transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"])))
        if shape != shapes.get(site["name"]):
            raise ValueError(
                f"The site {site['name']!r} has an entry for each bag or instance, which a new bag would lack. "
                "Unknowns must be shared by all bags; integrate this one out in the model."
            )
        return transform(jnp.zeros(shape))

    _with_values(replace(call, batch=batch._with_another_bag(), y=None), value_of)()


def _check_only_labels_are_observed(call: Call, values: Params, trace: dict[str, Site]) -> None:
    """Bag weights reach the site "y" alone, so any other term in the data would be fitted to held-out bags too."""
    others = [name for name, site in trace.items() if site.get("is_observed") and name != OBSERVATION]

    def log_terms(batch: Any, y: Any) -> Params:
        sites = run(replace(call, batch=batch, y=y), values)
        return {name: sites[name]["fn"].log_prob(sites[name]["value"]) for name in others}

    for name, sources in (eval_provenance(log_terms, batch=call.batch, y=call.y) if others else {}).items():
        if sources:
            raise ValueError(
                f'The site {name!r} depends on the data, but only "y" is weighted by folds; put the term there.'
            )


def _check_covariates_are_used(call: Call, values: Params) -> None:
    def log_likelihood(covariates: Any) -> Array:
        site = run(replace(call, batch=replace(call.batch, covariate_columns=covariates)), values)[OBSERVATION]
        return site["fn"].log_prob(site["value"])

    if not eval_provenance(log_likelihood, covariates=call.batch.covariate_columns):
        raise ValueError(
            "The bags have covariates, but the model never uses batch.covariates. Use them or leave them out."
        )


def _hierarchical_scales(call: Call, values: Params, unknowns: list[Unknown]) -> tuple[str, ...]:
    scales = [unknown.name for unknown in unknowns[:-1] if unknown.kind != "free"]
    if not scales:
        return ()

    def log_priors(**params: Array) -> Params:
        sites = handlers.trace(handlers.substitute(call, params)).get_trace()
        return {name: sites[name]["fn"].log_prob(value) for name, value in params.items()}

    parents = eval_provenance(log_priors, **values)
    return tuple(scale for scale in scales if any(scale in parents[name] for name in values if name != scale))


def _with_values(call: Call, value_of: Callable[[Site], Array]) -> Callable[[], Any]:
    def substitute(site: Site) -> Array | None:
        is_unknown = site["type"] == "sample" and not site["is_observed"] and site["value"] is None
        if is_unknown and site["name"] == OBSERVATION:
            return jnp.zeros(site["fn"].shape(), int)
        return value_of(site) if is_unknown else None

    return handlers.substitute(call, substitute_fn=substitute)


def run(call: Call, params: Params) -> dict[str, Site]:
    """The model's trace at the given values. An unobserved "y" keeps its distribution and is not sampled."""
    return handlers.trace(_with_values(call, lambda site: params[site["name"]])).get_trace()


def draw_from_prior(space: Space, call: Call, key: Array) -> Params:
    keys = dict(zip(space.names, jax.random.split(key, len(space.names)), strict=True))

    def value_of(site: Site) -> Array:
        try:
            return site["fn"].sample(keys[site["name"]], site["kwargs"]["sample_shape"])
        except NotImplementedError:
            raise ValueError(f"The prior of {site['name']!r} has no way to make draws.") from None

    trace = handlers.trace(_with_values(call, value_of)).get_trace()
    return {name: jnp.asarray(trace[name]["value"], float) for name in (*space.names, *space.derived)}


class _WeighBags(Messenger):
    def __init__(self, fn: Callable[[], Any], weights: Array) -> None:
        super().__init__(fn)
        self.weights = weights

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in (OBSERVATION, FEATURES) and site["is_observed"]:
            site["fn"] = site["fn"].mask(self.weights > 0)
            site["scale"] = self.weights if site["scale"] is None else self.weights * site["scale"]


def _innermost(support: constraints.Constraint) -> constraints.Constraint:
    return _innermost(support.base_constraint) if isinstance(support, constraints.independent) else support


def _kind(support: constraints.Constraint) -> Literal["free", "bounded", "transformed"]:
    if support is constraints.real:
        return "free"
    closed = isinstance(support, constraints.greater_than_eq | constraints.less_than_eq | constraints.interval)
    return "bounded" if closed and not isinstance(support, constraints.open_interval) else "transformed"
