"""Diverse Density's scores. They are not linear in their parameters, so they bring their own sites and priors."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import AffineTransform

from mi_prob.batch import Batch
from mi_prob.inference.sites import FOR_CHAINS
from mi_prob.models.priors.distributions import sample_array

_CENTER_PRIOR_SD = 2.0
# Of a centre, the first at a scale of 1. Only the speed of Markov chains depends on them.
_INFORMATION_PER_BAG, _LEAST_UNIT = 0.3, 0.15


def radial_log_probabilities(
    batch: Batch,
    n_concepts: int,
    scale: Array | float | None,
    center_prior: Distribution | None,
    scale_prior: Distribution | None,
) -> Array:
    """Each instance's −‖scale ∘ (x − center)‖² for the nearest concept."""
    unit = 1 / jnp.sqrt(jnp.maximum(batch.n_varying, 1))
    shape = (n_concepts, batch.n_features)
    if scale is None:
        half_t = dist.FoldedDistribution(dist.StudentT(3.0, 0.0, unit))
        scales = sample_array("scale", half_t if scale_prior is None else scale_prior, *shape)
    else:
        scales = scale * unit
    if center_prior is None:
        infer = None if scale is not None else {FOR_CHAINS: _without_funnel(scales, batch._total_weight)}
        center = sample_array("center", dist.Normal(0.0, _CENTER_PRIOR_SD), *shape, infer=infer)
    else:
        center = sample_array("center", center_prior, *shape)
    distances = batch.squared_distance(center, scales)
    if n_concepts > 1:
        # The gradient of `min` rests on exact equality, and compiled code can get it wrong; see `Batch.segment_max`.
        distances = jnp.take_along_axis(distances, distances.argmin(axis=1, keepdims=True), axis=1)
    return -distances[:, 0]


def _without_funnel(scales: Array, n_bags: Array) -> AffineTransform:
    """Where a feature counts, its centre is pinned down, and elsewhere it has the prior's width."""
    variances = 1 / (_CENTER_PRIOR_SD**-2 + _INFORMATION_PER_BAG * n_bags * scales**2)
    # In ever narrower units, a centre that lies far from 0 would swing with its scale.
    return AffineTransform(0.0, jnp.sqrt(variances + _LEAST_UNIT**2))
