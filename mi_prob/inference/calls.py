"""A model function with its arguments, as one pytree that can stand for many problems at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import FunctionType, NoneType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Distribution, constraints, transforms

from mi_prob.inference.compiling import meaning


@dataclass(frozen=True, eq=False)
class PerProblem:
    """An argument that differs between problems: problem i gets `values[index[i]]`. Any other argument is shared."""

    values: np.ndarray
    index: np.ndarray

    @classmethod
    def each(cls, values: np.ndarray) -> PerProblem:
        return cls(values, np.arange(len(values)))


@dataclass(frozen=True)
class _Constant:
    """A value that is compiled in. A user's objects compare only by type or code; `Call.meaning` tells them apart."""

    key: Any
    value: Any = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> _Constant:
        return cls((type(value), getattr(value, "__code__", None) if _holds_users_code(value) else value), value)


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
    meaning: str = field(default="", metadata={"static": True})
    """For a model that holds a user's code, a digest of what it computes, so that a change compiles it again."""

    @classmethod
    def of(cls, model: Callable[..., Any], batch: Any, y: Any, hyper: dict[str, Any]) -> Call:
        parts, structure = jax.tree.flatten((model, hyper), is_leaf=lambda part: isinstance(part, Distribution))
        is_traced = [isinstance(part, np.ndarray | jax.Array | Distribution | PerProblem) for part in parts]
        traced = [_as_floats(part) for part, flag in zip(parts, is_traced, strict=True) if flag]
        constants = tuple(None if flag else _Constant.of(part) for part, flag in zip(parts, is_traced, strict=True))
        call = cls(batch, y, traced, constants, structure)
        return replace(call, meaning=meaning(_sites, take(call, 0))) if _holds_users_code((model, hyper)) else call

    def __call__(self) -> Any:
        traced = iter(self.traced)
        parts = [next(traced) if constant is None else constant.value for constant in self.constants]
        model, hyper = jax.tree.unflatten(self.structure, parts)
        return model(self.batch, self.y, **hyper)


def _holds_users_code(tree: Any) -> bool:
    nodes: list[Any] = []
    jax.tree.leaves(tree, is_leaf=lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
    return not all(map(_is_built_in, nodes))


def _is_built_in(node: Any) -> bool:
    if isinstance(node, FunctionType):
        return node.__globals__.get("__name__", "").startswith("mi_prob.")
    package = type(node).__module__.partition(".")[0]
    if package in ("mi_prob", "numpyro") and isinstance(
        node, Distribution | transforms.Transform | constraints.Constraint
    ):
        return True
    if package == "mi_prob" and is_dataclass(node):
        return not _holds_users_code([getattr(node, each.name) for each in fields(node) if each.compare])
    is_plain = type(node) in (NoneType, bool, int, float, str, tuple, list, dict)
    return is_plain or isinstance(node, np.ndarray | np.generic | jax.Array)


def _sites(call: Call) -> dict[str, Any]:
    """All that the engine can read of a model, in order. It accepts any model; `find_space` has the checks."""

    def zeros(site: dict[str, Any]) -> Any:
        is_whole = site["name"] == "y" or getattr(site["fn"].support, "is_discrete", False)
        return jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]), int if is_whole else float)

    def if_latent(site: dict[str, Any]) -> Any:
        return zeros(site) if site["type"] == "sample" and site["value"] is None else None

    found = {}
    trace = handlers.trace(handlers.substitute(call, substitute_fn=if_latent)).get_trace()
    for position, (name, site) in enumerate(trace.items()):
        found[f"{position} {name} {site['type']} {site.get('is_observed')}"] = (site["value"], site.get("scale"))
        if site["type"] == "sample":
            parameters, structure = jax.tree.flatten(site["fn"])
            density = _density(site["fn"], site["value"]) if _holds_users_code(site["fn"]) else None
            found[f"{position} {structure} {type(site['fn'].support)}"] = (parameters, density)
    return found


def _density(distribution: Distribution, value: Any) -> Any:
    try:
        return distribution.log_prob(value)
    except TypeError:  # In prediction nothing says whether y is a class or measured, and integers stand in for it.
        return distribution.log_prob(jnp.asarray(value, float))


def _as_floats(part: Any) -> Any:
    """Normal(0, 1), Normal(0.0, 1.0) and one made in float32 should all run the same float64 program."""
    if not isinstance(part, Distribution):
        return part
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, PerProblem | bool) else np.asarray(leaf, float), part)


def varying_leaves(tree: Any) -> tuple[bool, ...]:
    return tuple(isinstance(leaf, PerProblem) for leaf in jax.tree.leaves(tree))


def take(tree: Any, problems: Any) -> Any:
    """The arguments of the given problems: for an array of them, the varying leaves get a leading axis."""

    def taken(leaf: Any) -> Any:
        return np.asarray(leaf.values)[leaf.index[problems]] if isinstance(leaf, PerProblem) else leaf

    return jax.tree.map(taken, tree)


def narrow(tree: Any, problems: np.ndarray) -> Any:
    """A new set of problems, each one of the old ones."""
    return jax.tree.map(
        lambda leaf: PerProblem(leaf.values, leaf.index[problems]) if isinstance(leaf, PerProblem) else leaf, tree
    )


def map_problems(function: Callable[..., Any], tree: Any, varying: tuple[bool, ...], *per_problem: Any) -> Any:
    """`function(tree, *per_problem)` under `vmap`, for a tree from `take`."""
    leaves, structure = jax.tree.flatten(tree)
    axes = [0 if flag else None for flag in varying]
    mapped = jax.vmap(lambda own, rest: function(jax.tree.unflatten(structure, own), *rest), in_axes=(axes, 0))
    return mapped(leaves, per_problem)
