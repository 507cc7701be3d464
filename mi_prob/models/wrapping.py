"""Around a user's model: fit its `numpyro.param` sites, and give the scores that it returns their outcome."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints

from mi_prob.batch import Batch
from mi_prob.inference.sites import OBSERVATION
from mi_prob.models.linear import observe
from mi_prob.outcomes import Outcome

_SCALE_OF_PARAMS = 100.0


def wrapped(
    batch: Batch,
    y: Array | None = None,
    *,
    model: Callable[..., Any],
    arguments: Mapping[str, Any],
    outcome: Outcome,
    has_params: bool,
    sampled: bool,
    fixed: Mapping[str, Array],
    bag_scores: bool = False,
) -> None:
    """Each array of a param becomes a sample site with a flat prior, unless it is among the `fixed`."""
    run = partial(model, batch, y, **arguments)
    if has_params:
        site = _nearly_flat_site if sampled else _flat_site
        values = _map_params(run, 0, lambda name, *rest: fixed[name] if name in fixed else site(name, *rest))
        run = handlers.block(handlers.substitute(run, values), hide_fn=lambda site: site["type"] == "param")
    with handlers.trace() as sites:
        scores = run()
    if OBSERVATION in sites or scores is None:
        return
    if jnp.shape(scores) != (batch.n_bags, *outcome.shape):
        wanted = "a row of scores, one for each class," if outcome.shape else "one score"
        raise ValueError(
            f"The model must return {wanted} per bag, the shape {(batch.n_bags, *outcome.shape)} with padding; it gave "
            f"{jnp.shape(scores)}. Pool the instances with the batch's segment reductions."
        )
    if bag_scores:
        numpyro.deterministic("bag_score", scores)
    observe(batch, y, outcome, scores, None, outcome.sample_scale())


def initial_params(batch: Batch, y: Array, *, model: Callable[..., Any], arguments: Any, seed: Array) -> None:
    """A model with only a deterministic site for each array of the params, at its initial value."""
    _map_params(partial(model, batch, y, **arguments), seed, lambda name, value, _: numpyro.deterministic(name, value))


def own_observation(batch: Batch, y: Array, *, model: Callable[..., Any], arguments: Any, seed: Array) -> None:
    """A model with one site if the user's declares "y" itself, and otherwise none."""
    if OBSERVATION in _sites_of(partial(model, batch, y, **arguments), seed):
        numpyro.deterministic(OBSERVATION, y)


def _sites_of(run: Callable[[], Any], seed: Any) -> dict[str, Any]:
    def stand_in(site: dict[str, Any]) -> Any:
        if site["type"] != "sample" or site["value"] is not None:
            return None
        shape = site["fn"].shape(site["kwargs"]["sample_shape"])
        return jnp.zeros(shape, int if site["name"] == OBSERVATION else float)

    with handlers.block(), handlers.trace() as sites, handlers.seed(rng_seed=jax.random.key(seed)):
        handlers.substitute(run, substitute_fn=stand_in)()
    return sites


def _map_params(run: Callable[[], Any], seed: Any, function: Callable[[str, Array, Any], Array]) -> dict[str, Any]:
    """`function(name, initial value, constraint)` of each array. A param may be a tree of them, as a network's is."""

    def of_site(name: str, site: dict[str, Any]) -> Any:
        constraint = site["kwargs"].get("constraint", constraints.real)
        return jax.tree.map_with_path(
            lambda path, value: function(name + jax.tree_util.keystr(path), jnp.asarray(value, float), constraint),
            site["value"],
        )

    return {name: of_site(name, site) for name, site in _sites_of(run, seed).items() if site["type"] == "param"}


def _flat_site(name: str, initial: Array, constraint: constraints.Constraint) -> Array:
    return numpyro.sample(name, dist.ImproperUniform(constraint, (), initial.shape))


def _nearly_flat_site(name: str, initial: Array, constraint: constraints.Constraint) -> Array:
    """A flat prior has no posterior if the labels leave a param open, as they do for the indicators of all levels."""
    value = _flat_site(name, initial, constraint)
    numpyro.factor(f"{name}_tails", -jnp.log1p((value / _SCALE_OF_PARAMS) ** 2).sum())
    return value
