"""The prior's log density at each draw, site by site."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import compiled
from mi_prob.inference.sites import STANDS_FOR, Params, run


def log_priors(call: Call, draws: Params) -> dict[str, np.ndarray]:
    """(draws, ...), with the site's own axes if its entries are independent.

    A site that is measured in another's units gives the density of what it stands for, under that name.
    """
    return jax.device_get(_log_priors(call, draws))


@compiled()
def _log_priors(call: Call, draws: Params) -> Params:
    return jax.lax.map(partial(_at, call), draws)


def _at(call: Call, values: Params) -> dict[str, Array]:
    found = {}
    for name, site in run(call, values).items():
        if site["type"] == "sample" and name in values and not site["is_observed"]:
            prior = site["fn"].base_dist if isinstance(site["fn"], dist.Independent) else site["fn"]
            reported, unit = site["infer"].get(STANDS_FOR, (name, 1.0))
            found[reported] = prior.log_prob(site["value"]) - jnp.log(unit)
    return found
