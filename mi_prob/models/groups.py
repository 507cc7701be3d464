"""Partially pooled intercepts and slopes: each level of a grouping covariate has an effect ~ Normal(0, sd).

The sites hold the effects in units of their expected posterior deviation, which follows from a rough figure of the
information that a level's bags carry. That leaves the posterior as it is. But its mode is then where the effects are
integrated out by Laplace's method, as in a mixed model, whereas with the effects themselves as sites
it would be sd = 0.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from mi_prob.batch import Batch
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.inference.sites import KEEPS_A_MODE, STANDS_FOR

OF_COVARIATES, OF_FEATURES = "group_slope_of_covariate", "group_slope_of_feature"
"""In `learned`, if there are such slopes: (groups, columns), with a 1 at the column whose slope varies."""
GROUP_UNITS = "group_inverse_scale"
"""In `learned`, if there are any slopes: for each group, the inverse scale of its column, or 1 for an intercept."""


def group_effects(batch: Batch, noise: Any, *leading: int) -> Array | None:
    """(bags, groups, *leading); 0 for a bag whose level is new."""
    if GROUP_CODES not in batch.bag_data:
        return None
    codes = batch.per_bag(GROUP_CODES)
    # Its density vanishes at 0, so that a few levels do not put the estimate there (Chung and others 2013).
    sd = numpyro.sample("group_sd", dist.Gamma(2.0, 2.0).expand(codes.shape[1:]).to_event(1))
    spread, unit = spread_and_unit(sd, noise, batch.learned)
    prior = dist.Normal(0.0, spread).expand((*leading, len(spread))).to_event(len(leading) + 1)
    infer = {KEEPS_A_MODE: True, STANDS_FOR: ("group_effect", unit)}
    effects = unit * numpyro.sample("group_effect_free", prior, infer=infer)
    return jnp.moveaxis(jnp.where(codes >= 0, effects[..., codes], 0), (-2, -1), (0, 1))


def on_bags(effects: Array | None, batch: Batch) -> Any:
    """(bags, *leading): the intercepts, and the slopes of covariates."""
    if effects is None:
        return 0.0
    if GROUP_UNITS not in batch.learned:
        return effects.sum(axis=1)
    is_slope = sum(batch.learned[name].sum(axis=1) for name in (OF_COVARIATES, OF_FEATURES) if name in batch.learned)
    factors = jnp.ones(effects.shape[:2]) - is_slope
    if OF_COVARIATES in batch.learned:
        factors += batch.covariates @ batch.learned[OF_COVARIATES].T
    return jnp.einsum("bg,bg...->b...", factors, effects)


def on_instances(effects: Array, batch: Batch) -> Array:
    """(instances, *leading): the slopes of features."""
    values = batch.dot(batch.learned[OF_FEATURES].T)
    return jnp.einsum("ig,ig...->i...", values, batch.repeat(effects).astype(values.dtype))


def spread_and_unit(sd: Any, noise: Any, learned: Mapping[str, Any]) -> tuple[Any, Any]:
    """Per level, the site's prior deviation, and the effect that 1 stands for."""
    own = sd[..., learned["group_of_level"]]
    spread = (1 + learned["group_information"] * (own / (1 if noise is None else noise)) ** 2) ** 0.5
    return spread, own / spread
