"""Diverse Density's scores. They are not linear in their parameters, so they bring their own sites and priors."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import AffineTransform

from mi_prob.batch import Batch
from mi_prob.inference.sites import FOR_CHAINS, innermost
from mi_prob.models.priors.distributions import sample_array

_CENTER_PRIOR_SD = 2.0
# On a centre, at a scale of 1. Only the speed of Markov chains depends on it.
_INFORMATION_PER_BAG = 0.3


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
    # Where a feature counts, its centre is pinned down, and elsewhere it has the prior's width. That makes a funnel.
    widths = (_CENTER_PRIOR_SD**-2 + _INFORMATION_PER_BAG * batch._total_weight * scales**2) ** -0.5
    center_prior = dist.Normal(0.0, _CENTER_PRIOR_SD) if center_prior is None else center_prior
    has_funnel = scale is None and innermost(center_prior.support) is constraints.real
    infer = {FOR_CHAINS: AffineTransform(0.0, widths)} if has_funnel else None
    center = sample_array("center", center_prior, *shape, infer=infer)
    distances = batch.squared_distance(center, scales)
    if n_concepts > 1:
        # The gradient of `min` rests on exact equality, and compiled code can get it wrong; see `Batch.segment_max`.
        distances = jnp.take_along_axis(distances, distances.argmin(axis=1, keepdims=True), axis=1)
    return -distances[:, 0]
