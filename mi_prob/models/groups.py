"""Partially pooled intercepts: each level of a grouping covariate has an effect ~ Normal(0, sd).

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

from mi_prob.batch import Batch
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.inference.sites import KEEPS_A_MODE


def group_effect(batch: Batch, noise: Any, *leading: int) -> Any:
    """(bags, *leading); 0 for a bag whose level is new."""
    if GROUP_CODES not in batch.bag_data:
        return 0.0
    codes = batch.per_bag(GROUP_CODES)
    # Its density vanishes at 0, so that a few levels do not put the estimate there (Chung and others 2013).
    sd = numpyro.sample("group_sd", dist.Gamma(2.0, 2.0).expand(codes.shape[1:]).to_event(1))
    spread, unit = spread_and_unit(sd, noise, batch.learned)
    prior = dist.Normal(0.0, spread).expand((*leading, len(spread))).to_event(len(leading) + 1)
    effects = unit * numpyro.sample("group_effect_free", prior, infer={KEEPS_A_MODE: True})
    return jnp.where(codes >= 0, effects[..., codes], 0).sum(axis=-1).T


def spread_and_unit(sd: Any, noise: Any, learned: Mapping[str, Any]) -> tuple[Any, Any]:
    """Per level, the site's prior deviation, and the effect that 1 stands for."""
    own = sd[..., learned["group_of_level"]]
    spread = (1 + learned["group_information"] * (own / (1 if noise is None else noise)) ** 2) ** 0.5
    return spread, own / spread
