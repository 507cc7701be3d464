"""Trace a model once to find its latent sites, and refuse what the engine would get wrong."""

import math
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import OrderedLogistic, biject_to, constraints
from numpyro.ops.provenance import eval_provenance

from mi_prob.batch import Batch
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.sites import KEEPS_A_MODE, OBSERVATION, Latent, Params, Site, Space, innermost, run, with_values


def find_space(call: Call) -> Space:
    """Trace the model once per shape of its arguments, without computing anything."""
    return _trace_space.shapes(call)


def latent_names(call: Call) -> list[str]:
    """Unlike `find_space`, it needs no labels."""
    return list(_latent_values.shapes(call))


@compiled()
def _latent_values(call: Call) -> Params:
    trace = handlers.trace(with_values(call, lambda site: jnp.ones(site["fn"].shape(site["kwargs"]["sample_shape"]))))
    sites = trace.get_trace().values()
    latents = [site for site in sites if site["type"] == "sample" and not site["is_observed"]]
    return {site["name"]: site["value"] for site in latents if site["name"] != OBSERVATION}


def site_shapes(call: Call) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in _site_values.shapes(call).items()}


def site_values(call: Call) -> Params:
    """With every latent site at 0."""
    return jax.device_get(_site_values(call))


@compiled()
def _site_values(call: Call) -> Params:
    trace = handlers.trace(with_values(call, lambda site: jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]))))
    return {name: site["value"] for name, site in trace.get_trace().items()}


@compiled()
def _trace_space(call: Call) -> Space:
    latents: list[Latent] = []
    size = 0

    def value_of(site: Site) -> Array:
        nonlocal size
        support = site["fn"].support
        if support.is_discrete:
            raise ValueError(f"The site {site['name']!r} is discrete and not observed; sum it out in the model.")
        transform = biject_to(support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
        latents.append(Latent(site["name"], _kind(innermost(support)), tuple(shape), size))
        size += math.prod(shape)
        return transform(jnp.zeros(shape))

    trace = handlers.trace(with_values(call, value_of)).get_trace()
    if not isinstance(call.batch, Batch):
        return Space(tuple(latents), (), None)
    _check_sites(trace, call.batch.weights.shape, size)
    _check_latents_are_shared(call, latents)
    values = {latent.name: trace[latent.name]["value"] for latent in latents}
    if call.batch.n_covariates:
        _check_covariates_are_used(call, values)
    _check_only_labels_are_observed(call, values, trace)
    label = trace[OBSERVATION]["fn"]
    # A binomial's values can be listed too, but they are counts, and how many there are is not known while tracing.
    is_class = label.has_enumerate_support and not hasattr(getattr(label, "base_dist", label), "total_count")
    n_outcomes = len(label.enumerate_support(expand=False)) if is_class else None
    is_ordered = isinstance(getattr(label, "base_dist", label), OrderedLogistic)
    scales = _hierarchical_scales(call, values, latents)
    return Space(tuple(latents), scales, n_outcomes, _derived(call, values), is_ordered)


def _derived(call: Call, values: Params) -> tuple[str, ...]:
    def recorded(batch: Any, y: Any, latents: Params) -> Params:
        sites = run(replace(call, batch=batch, y=y), latents)
        return {name: site["value"] for name, site in sites.items() if site["type"] == "deterministic"}

    sources = eval_provenance(recorded, batch=call.batch, y=call.y, latents=values)
    return tuple(name for name, inputs in sources.items() if inputs == {"latents"})


def _check_sites(trace: dict[str, Site], per_bag: tuple[int, ...], size: int) -> None:
    if params := [name for name, site in trace.items() if site["type"] == "param"]:
        raise ValueError(f"Declare {params[0]!r} with numpyro.sample and a prior; a rule's param sites are not fitted.")
    if OBSERVATION not in trace or not trace[OBSERVATION].get("is_observed"):
        raise ValueError(
            f"The model must end with numpyro.sample({OBSERVATION!r}, distribution, obs=y), or return each bag's score."
        )
    if (shape := trace[OBSERVATION]["fn"].batch_shape) != per_bag:
        raise ValueError(
            f"The distribution of {OBSERVATION!r} must have one entry per bag, batch shape (batch.n_bags,), which is "
            f"{per_bag} with padding; it has {shape}. Pool the instances with the batch's segment reductions."
        )
    if not size:
        raise ValueError("The model has no parameters to fit; declare them with numpyro.sample.")


def _check_latents_are_shared(call: Call, latents: list[Latent]) -> None:
    """A bag's place in a batch means nothing, so a parameter for each bag or instance would be given to others."""
    batch = call.batch
    if not any({batch.n_bags, batch.n_instances} & set(latent.shape) for latent in latents):
        return
    shapes = {latent.name: latent.shape for latent in latents}

    def value_of(site: Site) -> Array:
        transform = biject_to(site["fn"].support)
        shape = tuple(transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"])))
        if shape != shapes.get(site["name"]):
            raise ValueError(
                f"The site {site['name']!r} has an entry for each bag or instance, which a new bag would lack. "
                "Parameters must be shared by all bags; integrate this one out in the model."
            )
        return transform(jnp.zeros(shape))

    with_values(replace(call, batch=batch._with_another_bag(), y=None), value_of)()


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


def _hierarchical_scales(call: Call, values: Params, latents: list[Latent]) -> tuple[str, ...]:
    scales = [latent.name for latent in latents[:-1] if latent.kind != "free"]
    if not scales:
        return ()

    def log_priors(**params: Array) -> Params:
        sites = handlers.trace(handlers.substitute(call, params)).get_trace()
        checked = [name for name in params if not sites[name]["infer"].get(KEEPS_A_MODE)]
        return {name: sites[name]["fn"].log_prob(params[name]) for name in checked}

    parents = eval_provenance(log_priors, **values)
    return tuple(scale for scale in scales if any(scale in parents[name] for name in parents if name != scale))


def _kind(support: constraints.Constraint) -> Literal["free", "bounded", "transformed"]:
    if support is constraints.real:
        return "free"
    closed = isinstance(support, constraints.greater_than_eq | constraints.less_than_eq | constraints.interval)
    return "bounded" if closed and not isinstance(support, constraints.open_interval) else "transformed"
