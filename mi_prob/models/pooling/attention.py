"""Attention pooling: a second linear score of each instance, its gate, says how much it counts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from mi_prob._support.checks import check_positive
from mi_prob.batch import Batch
from mi_prob.models.pooling.base import Pooling

WEIGHTS = "instance_attention"


@dataclass(frozen=True)
class Attention(Pooling):
    """Σ softmax(g)·z, where an instance's gate g = γᵀx says how much it counts and its score z what it does.

    γ = 0 is the mean. With several classes, each has its own gate. This is the pooling of MixMIL (Engelmann and others
    2024).

    Parameters
    ----------
    ridge : the penalty on the standardised γ, or "auto"
        A point estimate chooses "auto" by cross-validation within the training bags, and a posterior infers the gates'
        scale. In your own model it is a quarter of the number of features.
    """

    formula = "Σ softmax(gate·x)·z"
    ridge: float | str = "auto"
    treats_classes_alike = averages_scores = records_attention = True
    _emphasised_site = "gate_coef"

    def __post_init__(self) -> None:
        if self.ridge != "auto":
            check_positive(self.ridge, "The gate's ridge, unless 'auto',")

    @property
    def ridges(self) -> Mapping[str, float | str]:
        """Of its one set of coefficients, "gate"."""
        return {"gate": self.ridge}

    def start(self, coef: np.ndarray, sign: float) -> Mapping[str, np.ndarray]:
        """Gates that equal the effects are close to a smooth maximum."""
        return {"gate": sign * coef}

    def pool_with(self, scores: Array, products: Mapping[str, Array], batch: Batch) -> Array:
        """The mean of the scores, weighted by the softmax of the gates."""
        gates = products["gate"]
        powers = jnp.exp(gates - batch.repeat(batch.segment_max(jax.lax.stop_gradient(gates))))
        totals = batch.segment_sum(powers)
        numpyro.deterministic(WEIGHTS, powers / batch.repeat(totals))
        # Dividing per bag, and not per instance, halves the cost of a gradient.
        return batch.segment_sum(powers * scores) / totals
