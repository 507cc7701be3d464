"""What a model of the features sees: each bag's count, mean and scatter, and no instances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mi_prob.bags import as_bags
from mi_prob.batch.moments import Moments


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BagStatistics:
    """(bags, features) statistics of the values that are not missing. Read them through `standardised`."""

    count: Any
    mean: Any
    variance: Any
    weights: Any
    """Per bag."""
    shift: Any
    inverse_scale: Any
    """Per feature; 0 leaves the feature out."""

    @staticmethod
    def from_bags(bags: Any) -> BagStatistics:
        """Prepare numeric bags for calling a model yourself, in the data's own units."""
        bags = as_bags(bags)
        ones = np.ones(bags.n_features)
        return BagStatistics(*Moments.of(bags._instances, bags.sizes), np.ones(len(bags)), 0 * ones, ones)

    @property
    def n_features(self) -> int:
        return self.mean.shape[1]

    def standardised(self) -> tuple[Array, Array, Array]:
        """The count n, the mean and S² = Σ(x − mean)². All are 0 for a bag or a feature that is not in use."""
        used = (self.weights > 0)[:, None] & (self.inverse_scale > 0) & (self.count > 0)
        mean = (self.mean - self.shift) * self.inverse_scale
        scatter = self.count * self.variance * self.inverse_scale**2
        return jnp.where(used, self.count, 0), jnp.where(used, mean, 0), jnp.where(used, scatter, 0)
