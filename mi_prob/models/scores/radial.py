"""Diverse Density's scores. They are not linear in their parameters, so they bring their own sites and priors."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from mi_prob.batch import Batch
from mi_prob.models.priors.distributions import sample_array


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
    center = sample_array("center", dist.Normal(0.0, 2.0) if center_prior is None else center_prior, *shape)
    if scale is None:
        half_t = dist.FoldedDistribution(dist.StudentT(3.0, 0.0, unit))
        scales = sample_array("scale", half_t if scale_prior is None else scale_prior, *shape)
    else:
        scales = scale * unit
    distances = batch.squared_distance(center, scales)
    if n_concepts > 1:
        # The gradient of `min` rests on exact equality, and compiled code can get it wrong; see `Batch.segment_max`.
        distances = jnp.take_along_axis(distances, distances.argmin(axis=1, keepdims=True), axis=1)
    return -distances[:, 0]
