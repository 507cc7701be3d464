"""Priors that infer how strongly to shrink the coefficients. They need a sampler or SVI, as they have no useful mode.

Both are non-centred: the sampler sees the sites named *_raw, and the coefficients are those times a scale.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from mi_prob._support.checks import check_positive
from mi_prob.batch import Batch
from mi_prob.models.priors.distributions import check_positive_support, sample_array, sample_scaled


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HierarchicalNormal:
    """coef ~ Normal(0, global_scale), which is a ridge of 1/(2·global_scale²) that the data chooses.

    `scale_prior` is the distribution of the site "global_scale", by default HalfNormal(1).
    """

    scale_prior: Distribution | None = None

    def check(self) -> None:
        if self.scale_prior is not None:
            check_positive_support(self.scale_prior, "scale_prior")

    def sample(self, names: Sequence[str], batch: Batch, *leading: int) -> list[Array]:
        scale = numpyro.sample("global_scale", dist.HalfNormal(1.0) if self.scale_prior is None else self.scale_prior)
        # In units of the expected posterior deviation, raw values hardly depend on the scale.
        spread = jnp.sqrt(1 + self._information() * scale**2)
        return [_scaled_normal(name, scale / spread, (*leading, batch.n_features), spread) for name in names]

    def _information(self) -> Any:
        return 0.0

    def _with_information(self, information: Any) -> HierarchicalNormal:
        """The same prior, parametrised for a rough guess at the precision that the labels give each coefficient."""
        return _PartlyCentred(self.scale_prior, information)


def guess_information(n_bags: float, n_coefficients: int, may_be_none: bool = True) -> np.ndarray:
    """With under two bags to a coefficient the classes can be separated, and the labels hardly limit the scale."""
    share = max(0, 1 - 2 * n_coefficients / n_bags) if may_be_none else 1
    return np.array(share * n_bags / 10 * n_bags / (n_bags + 10 * n_coefficients))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _PartlyCentred(HierarchicalNormal):
    information: Any = 0.0

    def _information(self) -> Any:
        return self.information


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe (Piironen and Vehtari 2017): most coefficients near 0, and a few left alone.

    Parameters
    ----------
    n_relevant : a guess at how many coefficients matter; it is taken as at most half of them
    slab_scale, slab_df : the coefficients that escape shrinkage follow StudentT(slab_df, 0, slab_scale)
    """

    n_relevant: float = 5
    slab_scale: float = 2.0
    slab_df: float = 4.0

    def check(self) -> None:
        for name, value in vars(self).items():
            check_positive(value, name)

    def sample(self, names: Sequence[str], batch: Batch, *leading: int) -> list[Array]:
        total = len(names) * math.prod(leading) * jnp.maximum(batch.n_varying, 1)
        relevant = jnp.minimum(self.n_relevant, total / 2)
        # A label at even odds tells as much as a normal observation with a standard deviation of 2.
        expected = relevant / (total - relevant) * 2 / jnp.sqrt(batch._total_weight)
        overall = numpyro.sample("global_scale", dist.HalfCauchy(expected))
        half_df = self.slab_df / 2
        slab = numpyro.sample("slab_variance", dist.InverseGamma(half_df, half_df * self.slab_scale**2))
        shape = (*leading, batch.n_features)
        free = (overall * sample_array(f"{name}_local", dist.HalfCauchy(1.0), *shape) for name in names)
        return [
            _scaled_normal(name, scale * jax.lax.rsqrt(1 + scale**2 / slab), shape)
            for name, scale in zip(names, free, strict=True)
        ]


Shrinkage = HierarchicalNormal | Horseshoe


def sample_coefficients(
    prior: Distribution | Shrinkage, names: Sequence[str], batch: Batch, *leading: int
) -> list[Array]:
    """The named sites, each of shape (*leading, features)."""
    if isinstance(prior, Shrinkage):
        return prior.sample(names, batch, *leading)
    return [sample_array(name, prior, *leading, batch.n_features) for name in names]


def _scaled_normal(name: str, scale: Array, shape: tuple[int, ...], spread: Any = 1.0) -> Array:
    return sample_scaled(name, dist.Normal(0.0, spread), scale, *shape)
