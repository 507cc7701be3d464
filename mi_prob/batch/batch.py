"""What a model function sees of the data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mi_prob.batch.columns import Columns

TOTAL_WEIGHT = "total_weight"
"""In the `learned` of a minibatch or block: that of all the training bags."""
COUNTS = "instance_counts"
"""In the `instance_data` of a working set: how many of its bag's instances each row stands for."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Bags as a JAX pytree: standardised features, and reductions from instances to bags.

    Features and covariates are standardised by the training bags, a missing value counts as the mean, and a nominal
    feature is one indicator per level. A batch may also hold held-out bags and padding. They have weight 0 and all
    their features read as 0, so a model treats them like any other bag; it must only not mix values across bags.

    Examples
    --------
    >>> batch = Batch.from_bags([[[1.0], [3.0]], [[2.0]]])
    >>> batch.segment_max(batch.dot(jnp.array([1.0]))).tolist()
    [1.0, 0.0]
    """

    columns: Columns
    covariate_columns: Columns
    segment_ids: Array
    """The bag of each instance. A bag's instances are adjacent."""
    sizes: Array
    weights: Array
    """How many times each bag counts. The engine applies them to the site "y"."""
    bag_data: dict[str, Array] = field(default_factory=dict)
    instance_data: dict[str, Array] = field(default_factory=dict)
    learned: dict[str, Array] = field(default_factory=dict)
    _tile: int = field(default=1, metadata={"static": True})
    """Every bag's rows are a multiple of this, so that most of a reduction runs along contiguous memory."""

    @staticmethod
    def from_bags(bags: Any, like: Any = None, *, per_bag: Any = None, per_instance: Any = None) -> Batch:
        """Prepare bags for calling a model yourself. For new bags, pass the training bags as `like`.

        `per_bag` and `per_instance` are dicts of further arrays, with a row for each bag or instance.
        """
        from mi_prob.batch.layout import plain_batch  # It builds on this module.

        return plain_batch(bags, like, *({} if each is None else dict(each) for each in (per_bag, per_instance)))

    @property
    def n_bags(self) -> int:
        return self.sizes.shape[0]

    @property
    def n_instances(self) -> int:
        return self.segment_ids.shape[0]

    @property
    def n_features(self) -> int:
        return self.columns.width

    @property
    def n_varying(self) -> Array:
        """How many features vary in training."""
        return jnp.sum(self.columns.inverse_scale > 0)

    @property
    def n_covariates(self) -> int:
        return self.covariate_columns.width

    @property
    def features(self) -> Array:
        """The standardised (instances, features) matrix. Each fold needs its own copy, so prefer `dot`."""
        return zero_unless(self._rows_in_use, self.columns.standardised())

    @property
    def covariates(self) -> Array:
        """The standardised (bags, covariates) matrix."""
        return zero_unless(self.weights > 0, self.covariate_columns.standardised())

    def per_bag(self, name: str) -> Array:
        """Further data with a row per bag, such as an exposure. It is not standardised."""
        return _in_use(self.weights > 0, self.bag_data, name)

    def per_instance(self, name: str) -> Array:
        """Further data with a row per instance, such as coordinates. It is not standardised."""
        return _in_use(self._rows_in_use, self.instance_data, name)

    def dot(self, coef: Array, squared: Array | None = None) -> Array:
        """`features @ coef`, plus `features**2 @ squared` if given. Takes vectors or (features, k) matrices."""
        product = self.columns.dot(coef) if squared is None else self.columns.polynomial(squared, coef)
        return zero_unless(self._rows_in_use, product.T)

    def _dots(self, *coefs: Array) -> list[Array]:
        return [zero_unless(self._rows_in_use, product.T) for product in self.columns.dots(coefs)]

    def squared_distance(self, center: Array, scale: Any = 1.0) -> Array:
        """‖scale ∘ (x − center)‖² for each instance. A (k, features) matrix of centres gives (instances, k).

        The result is at least 1e-12, so that log(1 − exp(−d²)) stays finite when a centre sits on an instance.
        """
        weight = jnp.broadcast_to(scale, jnp.shape(center)).T ** 2
        weight *= self.columns.per_column(self.columns.inverse_scale > 0, weight)
        center = jnp.asarray(center).T
        products = self.dot(-2 * weight * center, weight)
        distance = products + jnp.sum(weight * center**2, axis=0).astype(products.dtype)
        return jnp.maximum(distance, 0) + 1e-12

    def segment_sum(self, values: Array) -> Array:
        """Sum per-instance values, of shape (instances, ...), within each bag."""
        if COUNTS in self.instance_data:
            values = values * along_rows(self.instance_data[COUNTS], values)
        return self._reduce(jnp.sum, jax.ops.segment_sum, values)

    def _reduce(self, in_tiles: Any, in_bags: Any, values: Array) -> Array:
        if self._tile > 1:
            values = in_tiles(values.reshape(-1, self._tile, *values.shape[1:]), axis=1)
        owners = self.segment_ids[:: self._tile]
        return in_bags(values, owners, self.n_bags, indices_are_sorted=True, mode="promise_in_bounds")

    def segment_mean(self, values: Array) -> Array:
        return self.segment_sum(values) / along_rows(self.sizes, values)

    def segment_max(self, values: Array) -> Array:
        return _extreme((jnp.max, jax.ops.segment_max), self, values)

    def segment_min(self, values: Array) -> Array:
        return _extreme((jnp.min, jax.ops.segment_min), self, values)

    def segment_logsumexp(self, values: Array) -> Array:
        """log Σ exp within each bag, without overflow or underflow."""
        peak = self.segment_max(jax.lax.stop_gradient(values))
        peak = jnp.where(jnp.isfinite(peak), peak, 0)
        return peak + jnp.log(self.segment_sum(jnp.exp(values - self.repeat(peak))))

    def segment_softmax(self, values: Array) -> Array:
        """Per instance, exp(values) over its sum in the bag."""
        powers = jnp.exp(values - self.repeat(self.segment_max(jax.lax.stop_gradient(values))))
        return powers / self.repeat(self.segment_sum(powers))

    def repeat(self, per_bag: Array) -> Array:
        """Give each instance its bag's value."""
        owners = self.segment_ids[:: self._tile]
        per_tile = jnp.asarray(per_bag).at[owners].get(indices_are_sorted=True, mode="promise_in_bounds")
        return jnp.repeat(per_tile, self._tile, axis=0) if self._tile > 1 else per_tile

    def _with_another_bag(self) -> Batch:
        """A batch of another shape, for finding out what depends on that."""

        def longer(rows: Array) -> Array:
            return jnp.concatenate([rows, rows[-1:]])

        rest = (self.segment_ids, self.sizes, self.weights, self.bag_data, self.instance_data)
        longest: Any = (*jax.tree.map(longer, rest), self.learned)
        return Batch(self.columns.with_another_row(), self.covariate_columns.with_another_row(), *longest)

    def _one_per_bag(self, positions: Array) -> Batch:
        """Each bag shrunk to the instance at its position. Bags beyond the last position keep their first."""
        rows = jnp.cumsum(self.sizes) - self.sizes + jnp.pad(positions, (0, self.n_bags))[: self.n_bags]
        per_row = (self.columns.values, self.columns.missing, self.instance_data)
        values, missing, instance_data = jax.tree.map(lambda matrix: matrix[rows], per_row)
        segments = {"segment_ids": jnp.arange(self.n_bags), "sizes": jnp.ones_like(self.sizes)}
        columns = replace(self.columns, values=values, missing=missing)
        return replace(self, columns=columns, instance_data=instance_data, **segments)  # type: ignore[arg-type]

    @property
    def _total_weight(self) -> Array:
        return self.learned.get(TOTAL_WEIGHT, self.weights.sum())

    @property
    def _rows_in_use(self) -> Array:
        return self.repeat(self.weights > 0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _extreme(reduce: Any, batch: Batch, values: Array) -> Array:
    return batch._reduce(reduce[0], reduce[1], values)


@_extreme.defjvp
def _extreme_jvp(reduce: Any, primals: tuple[Batch, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    # JAX finds the extreme instance by exact equality, which fails when XLA computes a value twice and rounds it apart.
    batch, values = primals
    extreme = _extreme(reduce, batch, values)
    tolerance = 1e3 * jnp.finfo(values.dtype).eps
    share = jnp.isclose(values, batch.repeat(extreme), tolerance, tolerance).astype(values.dtype)
    return extreme, batch.segment_sum(share * tangents[1]) / jnp.maximum(batch.segment_sum(share), 1)


def along_rows(per_row: Array, like: Array) -> Array:
    return jnp.reshape(per_row, per_row.shape + (1,) * (jnp.ndim(like) - 1))


def zero_unless(keep: Array, values: Array) -> Array:
    """A weight of 0 does not hide an infinity or a NaN, so unused rows get a harmless value before any logarithm."""
    return jnp.where(along_rows(keep, values), values, 0)


def _in_use(keep: Array, further: dict[str, Array], name: str) -> Array:
    """Unused rows repeat the first that is in use, since 0 is not a valid value of everything."""
    if name not in further:
        raise KeyError(f"The batch has no further data {name!r}. Name a covariate in per_bag=, or use Batch.from_bags.")
    return jnp.where(along_rows(keep, further[name]), further[name], jnp.asarray(further[name])[keep.argmax()])
