"""Search directions from the limited-memory BFGS model of the objective, without and with bounds.

The bounded step is that of Byrd, Lu, Nocedal and Zhu (1995) with the projection of Morales and Nocedal (2011).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class History(NamedTuple):
    """The latest steps s and changes of gradient y. An empty slot has `rho` = 1/(s·y) set to 0.

    It is a ring, since shifting it at every step would cost more than a small model's gradient.
    """

    s: Array
    y: Array
    rho: Array
    n_added: Any = 0

    def slot(self, age: Any) -> Array:
        """Age 0 is the newest."""
        return (self.n_added - 1 - age) % len(self.rho)

    def pair(self, age: Any) -> tuple[Array, Array, Array]:
        s, y, rho = (lax.dynamic_index_in_dim(part, self.slot(age), keepdims=False) for part in self[:3])
        return s, y, rho

    def add(self, s: Array, y: Array, rho: Array, wanted: Array) -> History:
        parts = (
            lax.dynamic_update_index_in_dim(part, jnp.where(wanted, new, oldest), self.slot(-1), 0)
            for part, new, oldest in zip(self[:3], (s, y, rho), self.pair(-1), strict=True)
        )
        return History(*parts, self.n_added + wanted)  # type: ignore[call-arg]


def unbounded_direction(history: History, theta: Array, gradient: Array) -> Array:
    """−B⁻¹g by the two-loop recursion, where B is θI updated by the history."""
    count, ages = jnp.minimum(history.n_added, len(history.rho)), jnp.arange(len(history.rho))

    def backward(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (q, alphas), (s, y, rho) = carry, history.pair(age)
        alpha = rho * jnp.sum(s * q)
        return q - alpha * y, jnp.where(ages == age, alpha, alphas)

    q, alphas = lax.fori_loop(0, count, backward, (-gradient, jnp.zeros_like(history.rho)))

    def forward(done: Array, r: Array) -> Array:
        s, y, rho = history.pair(age := count - 1 - done)
        return r + (alphas[age] - rho * jnp.sum(y * r)) * s

    return lax.fori_loop(0, count, forward, q / theta)


def bounded_direction(history: History, theta: Array, x: Array, gradient: Array, lower: Array, upper: Array) -> Array:
    """From x to the model's minimum over the variables that are free at the generalised Cauchy point."""
    basis, signs = _low_rank_form(history, theta)
    cauchy, free = _cauchy_step(basis, signs, theta, gradient, lower - x, upper - x)
    residual = jnp.where(free, gradient + theta * cauchy + (signs * (basis @ cauchy)) @ basis, 0)
    newton = -_solve_model(basis * free, signs, theta, residual)
    projected = jnp.clip(cauchy + newton, lower - x, upper - x)
    truncated = cauchy + jnp.minimum(1, jnp.min(room(cauchy, newton, lower - x, upper - x))) * newton
    return jnp.where(gradient @ projected < 0, projected, truncated)


def room(x: Array, direction: Array, lower: Array, upper: Array) -> Array:
    """For each variable, the step along `direction` at which it meets its bound."""
    return jnp.where(direction == 0, jnp.inf, (jnp.where(direction < 0, lower, upper) - x) / direction)


def _low_rank_form(history: History, theta: Array) -> tuple[Array, Array]:
    """Rows W and signs D with B = θI + WᵀDW. Each BFGS update adds one outer product and subtracts one."""
    memory = len(history.rho)
    signs = jnp.repeat(jnp.array([1, -1], history.s.dtype), memory)

    def add_pair(slot: Array, basis: Array) -> Array:
        s, y, rho = history.pair(memory - 1 - slot)
        image = theta * s + (signs * (basis @ s)) @ basis
        curvature = s @ image
        usable = (rho > 0) & (curvature > 0)
        added = jnp.where(usable, y * jnp.sqrt(rho), 0)
        removed = jnp.where(usable, image * lax.rsqrt(curvature), 0)
        basis = lax.dynamic_update_index_in_dim(basis, added, slot, 0)
        return lax.dynamic_update_index_in_dim(basis, removed, slot + memory, 0)

    return lax.fori_loop(0, memory, add_pair, jnp.zeros((2 * memory, history.s.shape[1]), history.s.dtype)), signs


def _cauchy_step(
    basis: Array, signs: Array, theta: Array, gradient: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """The step to the model's first minimum along the projected steepest descent path, and which variables stay free.

    The bounds are relative to x. The path bends wherever a variable meets its bound. Running sums give the model on
    every straight piece at once, in place of the usual walk from one bend to the next.
    """
    bends = jnp.where(lower == upper, 0, room(jnp.zeros_like(gradient), -gradient, lower, upper))
    order = jnp.argsort(bends)
    ends, velocity = bends[order], jnp.where(bends > 0, -gradient, 0)[order]
    starts = jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]])
    contribution = basis[:, order] * velocity
    settled = contribution * jnp.where(jnp.isinf(ends), 0, ends)
    # Piece k: the variables before k rest on their bounds, and the others still move.
    moving = lax.cumsum(contribution, axis=1, reverse=True)
    resting = jnp.cumsum(settled, axis=1) - settled
    speed = lax.cumsum(velocity**2, reverse=True)
    minimum = (speed - signs @ (moving * resting)) / (theta * speed + signs @ moving**2)
    minimum = jnp.where(speed > 0, minimum, starts)
    holds_minimum = jnp.maximum(minimum, starts) < ends
    time = jnp.min(jnp.where(holds_minimum, jnp.maximum(minimum, starts), ends[-1]))
    free = bends > time
    return jnp.where(free, -time * gradient, jnp.where(gradient > 0, lower, upper)), free


def _solve_model(basis: Array, signs: Array, theta: Array, vector: Array) -> Array:
    """(θI + WᵀDW)⁻¹v, directly or by Woodbury's identity, whichever has the smaller matrix."""
    rank, size = basis.shape
    if size <= rank:
        return _eliminate(theta * jnp.eye(size, dtype=basis.dtype) + (basis.T * signs) @ basis, vector)
    return (vector - _eliminate(jnp.diag(theta * signs) + basis @ basis.T, basis @ vector) @ basis) / theta


def _eliminate(matrix: Array, vector: Array) -> Array:
    """Gauss–Jordan elimination. Both systems above are (quasi-)definite, so they need no pivoting.

    For a batch of tiny systems this is much faster than a LAPACK call for each.
    """
    rows = jnp.arange(len(vector))[:, None]

    def clear_column(k: Array, system: Array) -> Array:
        pivot_row = system[k] / system[k, k]
        return jnp.where(rows == k, pivot_row, system - system[:, k, None] * pivot_row)

    return lax.fori_loop(0, len(vector), clear_column, jnp.column_stack([matrix, vector]))[:, -1]
