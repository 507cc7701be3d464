"""Attention pooling: a second linear score of each instance, its gate, says how much it counts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array

from mi_prob._support.checks import check_positive
from mi_prob.batch import Batch
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.distributions import Ridge, sample_array

WEIGHTS = "instance_attention"


def usual_gate_ridge(n_features: Any) -> Any:
    """Under it, the gates of a bag have a variance of about 2 whatever the number of features."""
    return n_features / 4


@dataclass(frozen=True)
class _KnownGates(Pooling):
    gates: Array

    def pool(self, scores: Array, batch: Batch) -> Array:
        powers = jnp.exp(self.gates - batch.repeat(batch.segment_max(jax.lax.stop_gradient(self.gates))))
        totals = batch.segment_sum(powers)
        numpyro.deterministic(WEIGHTS, powers / batch.repeat(totals))
        # Dividing per bag, and not per instance, halves the cost of a gradient.
        return batch.segment_sum(powers * scores) / totals


class _Gated(Pooling):
    treats_classes_alike = averages_scores = True

    def _gate_coef(self, shape: tuple[int, ...], batch: Batch) -> Array:
        raise NotImplementedError

    def pool(self, scores: Array, batch: Batch) -> Array:
        gates = batch.dot(self._gate_coef((*scores.shape[1:], batch.n_features), batch).T)
        return _KnownGates(gates).pool(scores, batch)

    def _products(self, batch: Batch, *coefs: Array) -> tuple[Array, Pooling]:
        if len(coefs) > 1:
            return super()._products(batch, *coefs)
        both = batch.dot(jnp.column_stack([*coefs, self._gate_coef(coefs[0].T.shape, batch).T]))
        scores, gates = (half.reshape(-1, *coefs[0].shape[1:]) for half in jnp.split(both, 2, axis=1))
        return scores, _KnownGates(gates)

    def _with_gate_ridge(self, ridge: Any) -> Pooling:
        return _WithPrior(Ridge(ridge))

    def _vague_priors(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Attention(_Gated):
    """Σ softmax(g)·z, where an instance's gate g = γᵀx says how much it counts and its score z what it does.

    γ = 0 is the mean. With several classes, each has its own gate. This is the pooling of MixMIL (Engelmann and others
    2024).

    Parameters
    ----------
    ridge : the penalty on the standardised γ, or "auto"
        An estimator chooses "auto" by cross-validation within the training bags. Elsewhere it is a quarter of the
        number of features.
    """

    ridge: float | str = "auto"

    def __post_init__(self) -> None:
        if self.ridge != "auto":
            check_positive(self.ridge, "The gate's ridge, unless 'auto',")

    @property
    def _gate_ridge(self) -> Any:
        return self.ridge

    def _gate_coef(self, shape: tuple[int, ...], batch: Batch) -> Array:
        ridge = usual_gate_ridge(jnp.maximum(batch.n_varying, 1)) if self.ridge == "auto" else self.ridge
        return sample_array("gate_coef", Ridge(ridge), *shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _WithPrior(_Gated):
    """The ridge is an argument of the compiled program, so it can differ between folds."""

    prior: Ridge
    noise: Any = None
    _gate_ridge = "given"

    def _relative_to(self, noise: Any) -> Pooling:
        return _WithPrior(self.prior, noise)

    def _gate_coef(self, shape: tuple[int, ...], batch: Batch) -> Array:
        if self.noise is None:
            return sample_array("gate_coef", self.prior, *shape)
        raw = sample_array("gate_coef_raw", self.prior, *shape)
        return numpyro.deterministic("gate_coef", math.sqrt(2) * self.noise * raw)
