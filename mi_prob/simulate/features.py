"""Features drawn given the class."""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro import handlers

from mi_prob import models
from mi_prob.bags import Bags
from mi_prob.inference.compiling import compiled
from mi_prob.simulate.common import Simulation, Sizes, draw_sizes, finite, together


def two_level(
    n_bags: int = 100,
    a: ArrayLike = 6.0,
    b: ArrayLike = 8.0,
    w: ArrayLike = 1.0,
    m: ArrayLike = ((0.0, 0.0), (1.0, 2.0)),
    *,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """TLD's hierarchy, with equally likely classes. The parameters broadcast to (classes, features)."""
    rng = np.random.default_rng(random_state)
    params, counts, y = _classes(n_bags, sizes, rng, m=m, a=a, b=b, w=w)
    if any((params[name] <= 0).any() for name in "abw"):
        raise ValueError("a, b and w must be positive.")
    per_bag = {name: values[y] for name, values in params.items()}
    drawn = jax.device_get(_draw_hierarchy(rng.integers(2**31), np.repeat(np.arange(n_bags), counts), per_bag))
    bags = Bags.from_flat(drawn["instances"], counts)
    return Simulation(bags, y, params, bag_means=drawn["mean"], bag_variances=drawn["variance"])


def two_level_simple(
    n_bags: int = 100,
    m: ArrayLike = ((0.0, 0.0), (1.0, 2.0)),
    w: ArrayLike = 1.0,
    v: ArrayLike = 1.0,
    *,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Bag means ~ Normal(m, variance w), and instances of variance v around them; per class and feature."""
    rng = np.random.default_rng(random_state)
    params, counts, y = _classes(n_bags, sizes, rng, m=m, w=w, v=v)
    if any((params[name] < 0).any() for name in "wv"):
        raise ValueError("w and v are variances and cannot be negative.")
    means, variances = rng.normal(params["m"][y], np.sqrt(params["w"][y])), params["v"][y]
    instances = rng.normal(np.repeat(means, counts, axis=0), np.repeat(np.sqrt(variances), counts, axis=0))
    return Simulation(Bags.from_flat(instances, counts), y, params, bag_means=means, bag_variances=variances)


@compiled()
def _draw_hierarchy(seed: Any, bag_of_instance: Any, params: dict[str, Any]) -> dict[str, Any]:
    model = handlers.seed(models.two_level_hierarchy, jax.random.key(seed))
    return {name: site["value"] for name, site in handlers.trace(model).get_trace(bag_of_instance, **params).items()}


def _classes(
    n_bags: int, sizes: Sizes, rng: np.random.Generator, **given: Any
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    params = together(**{name: finite(value, name, 0, 1, 2) for name, value in given.items()})
    if not any(np.ndim(value) == 2 for value in given.values()):
        raise ValueError("Give at least one parameter with a row per class, such as m=[[0], [3]].")
    counts = draw_sizes(n_bags, sizes, rng)
    return params, counts, rng.integers(len(params["m"]), size=n_bags)
