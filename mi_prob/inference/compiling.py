"""The one place that traces and compiles. It holds the precision, the tracing lock and the cache of compiled code."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import cache, lru_cache, partial
from hashlib import blake2b
from typing import Any

import jax
import numpy as np

from mi_prob._support.fork import refuse_after_fork
from mi_prob._support.memory import hand_back_freed
from mi_prob.batch.blocks import current_device

# A program holds up to some 1,000 memory mappings, and Linux allows a process 65,530.
_MOST_PROGRAMS = 64
_MOST_SHAPES = 256
# NumPyro's handlers share one stack, so only one thread at a time may run a model's Python code.
_TRACING = threading.RLock()
# A key's slot is a list that holds its value once that is built. The least recently used slots are dropped.
_program_slot: Any = lru_cache(_MOST_PROGRAMS)(lambda key: [])
_shapes_slot: Any = lru_cache(_MOST_SHAPES)(lambda key: [])


@contextmanager
def float64() -> Iterator[None]:
    """Around any use of JAX. For this thread only, it fixes the precision and whatever else would change a result."""
    refuse_after_fork()
    with (
        jax.enable_x64(True),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        # A GPU would otherwise round the factors of a float32 product to three digits.
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def on_device(tree: Any) -> Any:
    """For NumPy arrays that several calls will use."""
    with float64():
        return jax.tree.map(lambda leaf: jax.device_put(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def has_room_on_device(tree: Any) -> bool:
    """For these NumPy arrays, and as much again for the work. A CPU shares their memory, and states no limit."""
    memory = current_device().memory_stats() or {}
    free = memory.get("bytes_limit", np.inf) - memory.get("bytes_in_use", 0)
    return 2 * sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) < free


class Effort(Enum):
    """How much time a CPU's compiler should spend on making a program fast."""

    LEAST = 0
    """For one that does little work."""
    USUAL = 1
    """It compiles in half the time of the most, or less, and runs about as fast."""
    MOST = 2


@dataclass(frozen=True)
class Program:
    """A function that runs compiled, in float64. Its first `n_static` arguments are compiled in."""

    function: Callable[..., Any]
    n_static: int
    effort: Effort = Effort.USUAL

    def __call__(self, *arguments: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            with float64(), _TRACING:
                return self.function(*arguments)
        with float64():
            program = self._cached(_program_slot, self._compile, arguments)
            return program(*arguments[self.n_static :])

    def with_first(self, *first: Any) -> Callable[..., Any]:
        """For a loop whose further arguments keep their shapes. It looks up the compiled code only once."""
        program: list[Any] = []

        def call(*rest: Any) -> Any:
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                return self(*first, *rest)
            with float64():
                program[:] = program or [self._cached(_program_slot, self._compile, first + rest)]
                return program[0](*first[self.n_static :], *rest)

        return call

    def shapes(self, *arguments: Any) -> Any:
        """The shapes of the result, by tracing alone."""
        with float64():
            return self._cached(_shapes_slot, jax.eval_shape, arguments)

    def _cached(self, slot_of: Callable[[Any], list[Any]], build: Callable[..., Any], arguments: Any) -> Any:
        static, traced = arguments[: self.n_static], arguments[self.n_static :]
        leaves, structure = jax.tree.flatten(traced)
        device = jax.config.jax_default_device  # type: ignore[attr-defined]
        slot = slot_of((self, static, structure, tuple(map(jax.typeof, leaves)), device))
        if not slot:
            with _TRACING:
                # JAX's own caches go by the function, so with a new one they are neither stale nor kept for ever.
                slot[:] = slot or [build(jax.jit(partial(self.function, *static)), *traced)]
        return slot[0]

    def _compile(self, jitted: Any, *arguments: Any) -> Any:
        program = jitted.lower(*arguments).compile(_options(current_device().platform, self.effort))
        hand_back_freed()
        return program


def compiled(n_static: int = 0, effort: Effort = Effort.USUAL) -> Callable[[Callable[..., Any]], Program]:
    return partial(Program, n_static=n_static, effort=effort)


def _options(platform: str, effort: Effort) -> dict[str, Any]:
    """For one program. The user's own XLA_FLAGS come first."""
    wanted: dict[str, Any] = {}
    if platform == "gpu":
        # It would add up each bag's instances in a different order every time, and a seed would not repeat the draws.
        wanted["xla_gpu_deterministic_ops"] = True
    elif platform == "cpu":
        # That library's sums first write out whatever is broadcast into them, and take longer than the products.
        wanted["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        wanted |= {"xla_cpu_prefer_vector_width": 512} if effort is Effort.MOST else _with_less_effort(effort)
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in wanted.items() if name not in flags and _xla_knows(name, value)}


def _with_less_effort(effort: Effort) -> dict[str, Any]:
    return {
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_backend_optimization_level": effort.value,
    }


@cache
def _xla_knows(option: str, value: Any) -> bool:
    """Its options come and go between versions."""
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def meaning(function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of what the function computes now, with the current values of the globals and closures that it reads."""
    with float64(), _TRACING:
        traced, shapes = jax.make_jaxpr(partial(function), return_shape=True)(*arguments)
        digest = blake2b(f"{traced.jaxpr}{jax.tree.structure(shapes)}".encode())
        for value in _constants(traced):
            is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return digest.hexdigest()


def _constants(traced: Any) -> Iterator[Any]:
    """The values that a printed program leaves out or rounds."""
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        yield from (each.val for each in equation.invars if hasattr(each, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner) if hasattr(inner, "eqns") else ()
