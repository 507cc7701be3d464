"""L-BFGS-B as pure `init` and `step` functions, each step one evaluation of the objective."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from mi_prob._support.checks import check_count
from mi_prob.inference.solver import line_search
from mi_prob.inference.solver.directions import History, bounded_direction, room, unbounded_direction

Tree = TypeVar("Tree")
Bounds = tuple[Array, Array] | None

# One step without progress is common on an ill-conditioned problem; several in a row are not.
_STALLS_TO_STOP = 3


class Status(enum.IntEnum):
    """Why the solver stopped. The first two reasons count as convergence."""

    RUNNING = 0
    SMALL_GRADIENT = 1
    SMALL_DECREASE = 2
    ITERATION_LIMIT = 3
    LINE_SEARCH_FAILED = 4
    INVALID_START = 5

    @property
    def message(self) -> str:
        return (
            "the solver is still running",
            "the projected gradient is within the tolerance",
            "the objective no longer decreases",
            "the iteration limit was reached",
            "the line search found no lower point; the objective may not be smooth",
            "the objective or its gradient is not finite at the start, or the bounds cross",
        )[self]


def has_converged(status: Any) -> Any:
    return (status == int(Status.SMALL_GRADIENT)) | (status == int(Status.SMALL_DECREASE))


class Stopping(NamedTuple):
    max_iter: Any
    gtol: Any
    ftol: Any


class State(NamedTuple):
    x: Array
    value: Array
    gradient: Array
    history: History
    direction: Array
    search: line_search.Search
    n_iter: Array
    n_eval: Array
    n_stalls: Array
    status: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Minimum:
    """What `lbfgsb` found. It unpacks as `x, fun, converged, n_iter`."""

    x: Array
    fun: Array
    converged: Array
    n_iter: Array
    n_eval: Array
    grad: Array
    status: Array
    """A `Status` value."""

    def __iter__(self) -> Iterator[Array]:
        return iter((self.x, self.fun, self.converged, self.n_iter))

    @property
    def message(self) -> Any:
        """Why the solver stopped, in words; a list for a batch. Not available while tracing."""
        return np.array([status.message for status in Status])[np.asarray(self.status)].tolist()


def lbfgsb(
    fun: Callable[[Array], Any],
    x0: ArrayLike,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    *,
    max_iter: int = 5000,
    gtol: float | None = None,
    ftol: float | None = None,
    memory: int = 10,
) -> Minimum:
    """Minimise a JAX function within bounds. Works under `jit` and `vmap`.

    `fun` is never evaluated outside the bounds, and a step to where it or its gradient is not finite is shortened.
    The precision is JAX's current one: wrap the call in `with jax.enable_x64(True)` for float64.
    Matrix products use all of that precision, also those in `fun` that do not ask for less.

    Parameters
    ----------
    fun : a differentiable function from an array shaped like `x0` to a scalar
    x0 : the start, which is moved inside the bounds
    lower, upper : numbers or arrays, with ±inf for a free side
    max_iter : the most steps to take
    gtol : stop when no entry of the projected gradient exceeds this; default 1e-8 in float64 and 1e-5 in float32
    ftol : stop when three steps in a row lower `fun` by less than this share; default the machine's epsilon
    memory : how many past steps shape the curvature

    Examples
    --------
    >>> result = lbfgsb(lambda x: jnp.sum((x - jnp.array([-1.0, 2.0])) ** 2), jnp.ones(2), lower=0.0)
    >>> result.x.round(3).tolist(), result.message
    ([0.0, 2.0], 'the projected gradient is within the tolerance')
    """
    start = jnp.asarray(x0)
    start = start.astype(jnp.result_type(start, float))
    dtype, shape = start.dtype, start.shape

    def flat_bound(bound: ArrayLike | None, default: float) -> Array:
        return jnp.broadcast_to(jnp.asarray(default if bound is None else bound, dtype), shape).ravel()

    bounds = None if lower is None and upper is None else (flat_bound(lower, -jnp.inf), flat_bound(upper, jnp.inf))
    crossed = False if bounds is None else ~jnp.all(bounds[0] <= bounds[1])
    if not isinstance(crossed, jax.core.Tracer) and crossed:
        raise ValueError("Every lower bound must be a number no greater than its upper bound.")
    gtol = (1e-8 if dtype == np.float64 else 1e-5) if gtol is None else gtol
    stopping = Stopping(max_iter, gtol, jnp.finfo(dtype).eps if ftol is None else ftol)
    evaluate = jax.value_and_grad(lambda x: jnp.asarray(fun(x.reshape(shape)), dtype))
    # A GPU would otherwise round the factors of a float32 product to three digits, and line searches would fail.
    with jax.default_matmul_precision("highest"):
        end = lax.while_loop(
            lambda state: state.status == int(Status.RUNNING),
            lambda state: step(state, evaluate, bounds, stopping),
            init(start.ravel(), bounds, check_count(memory, "memory")),
        )
    x, gradient = end.x.reshape(shape), end.gradient.reshape(shape)
    return Minimum(x, end.value, has_converged(end.status), end.n_iter, end.n_eval, gradient, end.status)


def init(x0: Array, bounds: Bounds, memory: int) -> State:
    """Nothing is evaluated yet: the first `step` does that, so that the objective is compiled only once."""
    x = x0 if bounds is None else jnp.clip(x0, *bounds)
    zeros, infinity, count = jnp.zeros_like(x), jnp.array(jnp.inf, x.dtype), jnp.int32(0)
    slots = jnp.zeros((memory, len(x)), x.dtype)
    status = count if bounds is None else jnp.where(jnp.all(bounds[0] <= bounds[1]), count, int(Status.INVALID_START))
    search = line_search.start(infinity, -jnp.ones_like(infinity), infinity)
    history = History(slots, slots, slots[:, 0], count)
    return State(x, infinity, zeros, history, zeros, search, count, count, count, status)


def step(
    state: State,
    evaluate: Callable[[Array], tuple[Array, Array]],
    bounds: Bounds,
    stopping: Stopping,
    flat_rest: bool = False,
    precision: Any = None,
) -> State:
    """Evaluate the next trial point, then go on with the line search or move there and begin another.

    `flat_rest` suits objectives whose curvature is mostly that of a penalty. See `line_search.update` for `precision`.
    """
    trial = next_trial(state, bounds)
    value, gradient = evaluate(trial)
    is_first, had_no_history = state.n_eval == 0, state.history.pair(0)[2] == 0
    finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
    slope = gradient @ state.direction
    search, verdict = line_search.update(state.search, jnp.where(finite, value, jnp.inf), slope, precision)
    moved = is_first | verdict.accepted

    history = _remember(state.history, trial - state.x, gradient - state.gradient, verdict.accepted & ~is_first)
    # A failed search blames the curvature model first, and tries again from the same point along the gradient.
    history = history._replace(rho=jnp.where(verdict.failed, 0, history.rho))
    x, value, gradient = select(moved, (trial, value, gradient), (state.x, state.value, state.gradient))
    history, direction, new_search = _begin_search(history, x, value, gradient, bounds, flat_rest)
    direction, search = select(moved | verdict.failed, (direction, new_search), (state.direction, search))

    n_iter = state.n_iter + (moved & ~is_first)
    stalled = state.value - value <= stopping.ftol * jnp.abs(value)
    n_stalls = jnp.where(moved, jnp.where(stalled, state.n_stalls + 1, 0), state.n_stalls)
    reasons = [
        (is_first & ~finite, Status.INVALID_START),
        (jnp.max(jnp.abs(_projected_gradient(x, gradient, bounds))) <= stopping.gtol, Status.SMALL_GRADIENT),
        ((n_stalls >= _STALLS_TO_STOP) & verdict.wolfe, Status.SMALL_DECREASE),
        ((n_stalls >= _STALLS_TO_STOP) | (verdict.failed & had_no_history), Status.LINE_SEARCH_FAILED),
        (n_iter >= stopping.max_iter, Status.ITERATION_LIMIT),
    ]
    status = state.status
    for applies, reason in reversed(reasons):
        status = jnp.where(applies, int(reason), status)
    return State(x, value, gradient, history, direction, search, n_iter, state.n_eval + 1, n_stalls, status)


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_true, if_false)


def next_trial(state: State, bounds: Bounds) -> Array:
    x, direction, length = state.x, state.direction, state.search.step
    point = x + length * direction
    if bounds is None:
        return point
    # x + (bound − x) can round to either side of the bound, and an active variable must equal it exactly.
    arrived = length >= room(x, direction, *bounds)
    return jnp.where(arrived, jnp.where(direction < 0, *bounds), jnp.clip(point, *bounds))


def _projected_gradient(x: Array, gradient: Array, bounds: Bounds) -> Array:
    if bounds is None:
        return gradient
    return jnp.where(((x <= bounds[0]) & (gradient > 0)) | ((x >= bounds[1]) & (gradient < 0)), 0, gradient)


def _remember(history: History, s: Array, y: Array, wanted: Array) -> History:
    curvature = s @ y
    convex = curvature > jnp.finfo(s.dtype).eps * jnp.sqrt((s @ s) * (y @ y))
    return history.add(s, y, 1 / curvature, wanted & convex)


def _begin_search(
    history: History, x: Array, value: Array, gradient: Array, bounds: Bounds, flat_rest: bool
) -> tuple[History, Array, line_search.Search]:
    projected = _projected_gradient(x, gradient, bounds)
    length = jnp.linalg.norm(projected)
    # θ is the curvature in the directions that the history has not seen. s·y/s·s is the lower of the two usual
    # estimates, and saves a quarter of the steps when a penalty makes most directions equally flat. With no history,
    # θ puts the first trial one unit away.
    s, y, rho = history.pair(0)
    theta = jnp.where(rho > 0, 1 / (rho * (s @ s)) if flat_rest else rho * (y @ y), length)
    steepest = -projected / jnp.where(length > 0, length, 1)
    if bounds is None:
        direction = unbounded_direction(history, theta, gradient)
    else:
        direction = bounded_direction(history, theta, x, gradient, *bounds)
        steepest = jnp.clip(steepest, bounds[0] - x, bounds[1] - x)
    descends = jnp.isfinite(direction).all() & (gradient @ direction < 0)
    direction = jnp.where(descends, direction, jnp.nan_to_num(steepest))
    max_step = jnp.array(jnp.inf, x.dtype) if bounds is None else jnp.maximum(1, jnp.min(room(x, direction, *bounds)))
    history = history._replace(rho=jnp.where(descends, history.rho, 0))
    return history, direction, line_search.start(value, gradient @ direction, max_step)
