"""A model function with its arguments, as one pytree that can stand for many problems at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution


@dataclass(frozen=True, eq=False)
class Varying:
    """An argument that differs between problems: problem i gets `values[index[i]]`. Any other argument is shared."""

    values: np.ndarray
    index: np.ndarray

    @classmethod
    def each(cls, values: np.ndarray) -> Varying:
        return cls(values, np.arange(len(values)))


@dataclass(frozen=True, eq=False)
class _Constant:
    """A value that is compiled in. One that cannot be hashed is only the same as itself."""

    value: Any

    def _key(self) -> Any:
        return (type(self.value), self.value) if isinstance(self.value, Hashable) else id(self.value)

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key() == other._key()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Call:
    """`model(batch, y, **hyper)`.

    Arrays and the parameters of distributions are traced, so new values reuse compiled code. Everything else, such as
    a number, a flag or a pooling rule, is compiled in, and models can branch on it.
    """

    batch: Any
    y: Any
    traced: list[Any]
    constants: tuple[_Constant | None, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, model: Callable[..., Any], batch: Any, y: Any, hyper: dict[str, Any]) -> Call:
        parts, structure = jax.tree.flatten((model, hyper), is_leaf=lambda part: isinstance(part, Distribution))
        is_traced = [isinstance(part, np.ndarray | jax.Array | Distribution | Varying) for part in parts]
        traced = [_as_floats(part) for part, flag in zip(parts, is_traced, strict=True) if flag]
        constants = tuple(None if flag else _Constant(part) for part, flag in zip(parts, is_traced, strict=True))
        return cls(batch, y, traced, constants, structure)

    def __call__(self) -> Any:
        traced = iter(self.traced)
        parts = [next(traced) if constant is None else constant.value for constant in self.constants]
        model, hyper = jax.tree.unflatten(self.structure, parts)
        return model(self.batch, self.y, **hyper)


def _as_floats(part: Any) -> Any:
    """Normal(0, 1), Normal(0.0, 1.0) and one made in float32 should all run the same float64 program."""
    if not isinstance(part, Distribution):
        return part
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, Varying | bool) else np.asarray(leaf, float), part)


def varying_leaves(tree: Any) -> tuple[bool, ...]:
    return tuple(isinstance(leaf, Varying) for leaf in jax.tree.leaves(tree))


def take(tree: Any, problems: Any) -> Any:
    """The arguments of the given problems: for an array of them, the varying leaves get a leading axis."""
    return jax.tree.map(lambda leaf: leaf.values[leaf.index[problems]] if isinstance(leaf, Varying) else leaf, tree)


def narrow(tree: Any, problems: np.ndarray) -> Any:
    """A new set of problems, each one of the old ones."""
    return jax.tree.map(
        lambda leaf: Varying(leaf.values, leaf.index[problems]) if isinstance(leaf, Varying) else leaf, tree
    )


def map_problems(function: Callable[..., Any], tree: Any, varying: tuple[bool, ...], *per_problem: Any) -> Any:
    """`function(tree, *per_problem)` under `vmap`, for a tree from `take`."""
    leaves, structure = jax.tree.flatten(tree)
    axes = [0 if flag else None for flag in varying]
    mapped = jax.vmap(lambda own, rest: function(jax.tree.unflatten(structure, own), *rest), in_axes=(axes, 0))
    return mapped(leaves, per_problem)
