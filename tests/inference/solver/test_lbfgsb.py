import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from mi_prob.inference import Status, lbfgsb
from mi_prob.inference.solver.directions import History, _cauchy_step, _low_rank_form

pytestmark = pytest.mark.usefixtures("x64")


def convex(x, hessian, centre, bend):
    return 0.5 * (x - centre) @ hessian @ (x - centre) + bend * jnp.sum(jnp.logaddexp(x, -x))


def wavy(x, hessian, centre, bend):
    valley = jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    return valley + bend * jnp.sum(jnp.sin(3 * x + centre))


def random_problems(size, count):
    """Condition numbers from 1 to 1e6; bounds on both sides, on one, on none, and a few that fix their variable."""
    rng = np.random.default_rng(size)
    problems = []
    for digits in np.linspace(0, 6, count):
        rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
        lower = rng.normal(-0.7, 0.7, size)
        upper = lower + rng.exponential(2, size) * (rng.random(size) > 0.05)
        lower, upper = np.where(rng.random(size) < 0.2, -np.inf, lower), np.where(rng.random(size) < 0.2, np.inf, upper)
        hessian = rotation * np.logspace(0, digits, size) @ rotation.T
        problems.append((rng.normal(0, 2, size), lower, upper, hessian, rng.normal(size=size), rng.integers(2) * 2.0))
    return problems


def solve_both_ways(function, problems):
    def solve(x0, lower, upper, *terms):
        return lbfgsb(lambda x: function(x, *terms), x0, lower, upper, max_iter=20_000)

    batch, alone = jax.jit(jax.vmap(solve))(*map(np.array, zip(*problems, strict=True))), jax.jit(solve)
    batch = jax.device_get(batch)
    for index, problem in enumerate(problems):
        yield problem, [jax.device_get(alone(*problem)), jax.tree.map(lambda leaf: leaf[index], batch)]  # noqa: B023


@pytest.mark.parametrize("size", [2, 8, pytest.param(30, marks=pytest.mark.thorough)])
def test_strictly_convex_problems_reach_scipys_minimum_and_active_set(size):
    evaluate = jax.jit(jax.value_and_grad(convex))
    for (x0, lower, upper, *terms), results in solve_both_ways(convex, random_problems(size, 40)):
        settings = {"ftol": 0, "gtol": 1e-10, "maxiter": 10**5, "maxfun": 10**5, "maxcor": 40}
        bounds = optimize.Bounds(lower, upper)
        scipys = optimize.minimize(evaluate, x0, tuple(terms), "L-BFGS-B", jac=True, bounds=bounds, options=settings)
        for result in results:
            assert result.converged
            assert result.fun <= scipys.fun + 1e-9 * max(1, scipys.fun)
            assert_allclose(result.x, scipys.x, atol=1e-4)
            assert_array_equal(result.x == lower, scipys.x == lower)
            assert_array_equal(result.x == upper, scipys.x == upper)


@pytest.mark.thorough
def test_other_problems_reach_a_small_projected_gradient():
    gradient = jax.jit(jax.grad(wavy))
    for (_, lower, upper, *terms), results in solve_both_ways(wavy, random_problems(8, 40)):
        for result in results:
            assert result.converged
            assert np.abs(np.clip(result.x - gradient(result.x, *terms), lower, upper) - result.x).max() < 1e-4


def test_the_cauchy_point_is_the_first_minimum_on_the_projected_path():
    rng = np.random.default_rng(0)
    cauchy = jax.jit(lambda history, *rest: _cauchy_step(*_low_rank_form(history, 0.7), 0.7, *rest)[0])
    for _ in range(30):
        s, root, gradient = rng.normal(size=(3, 6)), rng.normal(size=(6, 6)), rng.normal(size=6)
        y, model = s @ root @ root.T / 10, 0.7 * np.eye(6)
        for step, change in zip(s, y, strict=True):
            image = model @ step
            model += np.outer(change, change) / (change @ step) - np.outer(image, image) / (step @ image)
        lower, upper = -rng.exponential(size=6) * (rng.random(6) > 0.2), rng.exponential(size=6)
        path = np.clip(-np.geomspace(1e-4, 1e4, 200_000)[:, None] * gradient, lower, upper)
        values = path @ gradient + 0.5 * np.einsum("ti,ij,tj->t", path, model, path)
        expected = path[np.argmax(np.append(np.diff(values) >= 0, True))]
        assert_allclose(cauchy(History(s, y, 1 / (s * y).sum(axis=1)), gradient, lower, upper), expected, atol=1e-3)


def test_it_never_evaluates_outside_the_bounds():
    x0, lower, upper, *terms = random_problems(8, 3)[1]
    inside = []

    def watched(x):
        jax.debug.callback(inside.append, jnp.all((x >= lower) & (x <= upper)))
        return wavy(x, *terms)

    result = lbfgsb(watched, x0, lower, upper)
    jax.block_until_ready(result)
    jax.effects_barrier()
    assert len(inside) == result.n_eval > 10
    assert all(inside)


@pytest.mark.parametrize("lower", [None, 0.0])
def test_it_backs_off_from_values_that_are_not_finite(lower):
    x, _, converged, _ = lbfgsb(lambda x: jnp.sum(1000 * x - jnp.log(x)), np.array([0.5, 30.0]), lower)
    assert converged
    assert_allclose(x, 1e-3)


def test_it_says_why_it_stopped():
    limited = lbfgsb(lambda x: wavy(x, None, 0, 0), np.zeros(4), max_iter=3)
    assert (limited.status, limited.n_iter, limited.converged) == (Status.ITERATION_LIMIT, 3, False)
    assert "iteration limit" in limited.message
    assert lbfgsb(lambda x: jnp.log(x).sum(), -np.ones(2)).status == Status.INVALID_START
    wrong_gradient = lbfgsb(lambda x: jnp.sum(2 * jax.lax.stop_gradient(x**2) - x**2), np.ones(2))
    assert (wrong_gradient.status, wrong_gradient.converged) == (Status.LINE_SEARCH_FAILED, False)
    with pytest.raises(ValueError, match="lower bound"):
        lbfgsb(jnp.sum, np.ones(2), 1, 0)


def test_without_bounds_it_skips_their_machinery():
    def program(*bounds):
        return str(jax.make_jaxpr(lambda x: lbfgsb(lambda x: wavy(x, None, 0, 0), x, *bounds).x)(np.zeros(4)))

    assert "sort" in program(0.0)
    assert "sort[" not in program()


def test_float32_and_any_shape():
    with jax.enable_x64(False):
        result = lbfgsb(lambda x: wavy(x.ravel(), None, 0, 0), np.zeros((2, 2), int), upper=2)
    assert (result.x.dtype, result.x.shape, result.converged) == (np.float32, (2, 2), True)
    assert_allclose(result.x, 1, atol=1e-3)
