"""Matrices that act as if they were standardised, in the layouts that suit each job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

_PARTS_OF_WINDOW = 16
_FEWEST_FOR_ONE_PASS = 100


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    """A matrix that acts as if it were standardised, x̃ = (x − shift) · inverse_scale with 0 where x is missing.

    The standardisation goes into the coefficients, so any number of folds share one copy of `values`. Products have
    the matrix's rows on their last axis, where pooling wants them, and `vmap` puts its lanes first.
    """

    values: Array
    """Roughly centred, and 0 where missing."""
    missing: Array | None
    shift: Array
    inverse_scale: Array
    """0 for a column that is constant in training, which therefore has no effect."""

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def dot(self, coef: Array) -> Array:
        """(x̃ @ coef)ᵀ"""
        coef = self.per_column(self.inverse_scale, coef) * coef
        return self._times(self.values, coef) - self._sum_observed(self.per_column(self.shift, coef) * coef)

    def dots(self, coefs: Sequence[Array]) -> list[Array]:
        """`dot` of several vectors or matrices of one shape, in one pass over the values."""
        return list(self.dot(jnp.column_stack(coefs)).reshape(len(coefs), *coefs[0].shape[1:], -1))

    def polynomial(self, squared: Array, linear: Any) -> Array:
        """(x̃² @ squared + x̃ @ linear)ᵀ, in two matrix products."""
        shift, inverse_scale = self.per_column(self.shift, squared), self.per_column(self.inverse_scale, squared)
        squared, linear = squared * inverse_scale**2, linear * inverse_scale
        constant = self._sum_observed(shift * (shift * squared - linear))
        return self._times(self.values**2, squared) + self._times(self.values, linear - 2 * shift * squared) + constant

    def standardised(self) -> Array:
        scaled = (self.values - self.shift) * self.inverse_scale
        return scaled if self.missing is None else scaled * (1 - self.missing)

    def with_another_row(self) -> Self:
        return replace(self, values=jnp.pad(self.values, ((0, 1), (0, 0))), missing=None)

    def per_column(self, values: Array, coef: Array) -> Array:
        """One value for each column, shaped to multiply the coefficients."""
        if jnp.ndim(coef) not in (1, 2) or len(coef) != len(values):
            raise ValueError(
                f"Expected one coefficient for each of {len(values)} columns; got shape {jnp.shape(coef)}."
            )
        return values if jnp.ndim(coef) == 1 else values[:, None]

    def _sum_observed(self, terms: Array) -> Array:
        total = terms.sum(axis=0).astype(self._result_type)[..., None]
        return total if self.missing is None else total - self._times(self.missing.astype(self.values.dtype), terms)

    @property
    def _result_type(self) -> Any:
        return self.values.dtype

    def _times(self, matrix: Array, coef: Array) -> Array:
        return jnp.tensordot(jnp.asarray(coef, matrix.dtype), matrix, (0, 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transposed(Columns):
    """`values` and `missing` are (columns, rows). Products with a dozen vectors then take a quarter less time."""

    @property
    def width(self) -> int:
        return self.values.shape[0]

    def dots(self, coefs: Sequence[Array]) -> list[Array]:
        # With few columns, joining the gradients costs more than a second pass.
        return super().dots(coefs) if self.width >= _FEWEST_FOR_ONE_PASS else [self.dot(coef) for coef in coefs]

    def standardised(self) -> Array:
        missing = None if self.missing is None else self.missing.T
        return Columns(self.values.T, missing, self.shift, self.inverse_scale).standardised()

    def with_another_row(self) -> Self:
        return replace(self, values=jnp.pad(self.values, ((0, 0), (0, 1))), missing=None)

    def _times(self, matrix: Array, coef: Array) -> Array:
        return _times_transposed(matrix, jnp.asarray(coef, matrix.dtype))


@jax.custom_vjp
def _times_transposed(matrix: Array, coef: Array) -> Array:
    return jnp.tensordot(coef, matrix, (0, 0))


# JAX's own gradient has the matrix as its second factor, and XLA then transposes it back at every call.
_times_transposed.defvjp(
    lambda matrix, coef: (_times_transposed(matrix, coef), matrix),
    lambda matrix, slopes: (None, jnp.tensordot(matrix, slopes, (1, slopes.ndim - 1))),
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window(Columns):
    """Rows of a larger matrix, multiplied in their own precision. The results are float64.

    JAX can share memory only from certain rows on, so the window may begin a little early. Those rows count as padding.
    """

    first_row: Array

    def standardised(self) -> Array:
        return jnp.roll(super().standardised(), -self.first_row, axis=0)

    @property
    def _result_type(self) -> Any:
        return float

    def _times(self, matrix: Array, coef: Array) -> Array:
        """In parts, so that the gradient's sum over the rows is finished in float64. XLA also runs that faster."""
        parts = matrix.reshape(math.gcd(len(matrix), _PARTS_OF_WINDOW), -1, matrix.shape[1])
        copies = jnp.broadcast_to(coef, (len(parts), *coef.shape)).astype(matrix.dtype)
        products = jnp.einsum("kd...,knd->...kn", copies, parts).reshape(*coef.shape[1:], len(matrix))
        return jnp.roll(products, -self.first_row, axis=-1).astype(float)
