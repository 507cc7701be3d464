"""Bags with a known truth. Every simulator takes `sizes`, one number or the least and most instances in a bag."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro import handlers
from scipy.special import expit
from scipy.stats import qmc

from mi_prob import models
from mi_prob._checks import check_count, check_not_negative
from mi_prob.bags import Bags
from mi_prob.inference.prediction import predict_unscaled
from mi_prob.models.pooling import Learned, Pooling, for_prediction, positives_needed, resolve_pooling

__all__ = ["Simulation", "concepts", "rectangles", "two_level", "two_level_simple"]

Sizes = int | tuple[int, int]

_EDGE = 5.0
_POPULATION_POINTS = 512


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Bags, their labels, and what a model cannot see. What a simulator does not have is None."""

    bags: Bags
    y: np.ndarray
    params: dict[str, np.ndarray]
    """The true parameters, under the names of the fitted model's `params_`."""
    probabilities: np.ndarray | None = None
    """Each bag's true probability of label 1."""
    instance_probabilities: list[np.ndarray] | None = None
    instance_labels: list[np.ndarray] | None = None
    """Under noisy-or and `AtLeast` they decide the bag's label; otherwise it is drawn on its own."""
    boxes: np.ndarray | None = None
    """(bags, 2, features): the lower and the upper corner."""
    bag_means: np.ndarray | None = None
    bag_variances: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Simulation({self.bags!r}, class counts {np.bincount(self.y).tolist()})"


def rectangles(
    n_bags: int = 100,
    coef: ArrayLike = (3.0, 3.0),
    pooling: str | Pooling = "arithmetic",
    density: str = "uniform",
    *,
    intercept: float = 0.0,
    population: bool = False,
    t: float | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Each bag is a sample from a box, and its label comes from the logistic model.

    A box has its centre uniform on [−5, 5] and its sides uniform on [2, 6], in as many dimensions as `coef` has.

    Parameters
    ----------
    density : "uniform", or "triangular" for 0.2 − 0.04·|x| cut to the box, which then stays inside [−5, 5]
    population : pool over the box's density (by 512 quasi-random points) instead of over the sampled instances
        For arithmetic and geometric pooling only.
    t : for learned pooling, default 1

    Examples
    --------
    >>> sim = rectangles(1000, coef=[1, 2], pooling="geometric", density="triangular", random_state=0)
    >>> len(sim.bags), sim.boxes.shape
    (1000, (1000, 2, 2))
    """
    rule, rng = resolve_pooling(pooling), np.random.default_rng(random_state)
    if density not in ("uniform", "triangular"):
        raise ValueError(f"density must be 'uniform' or 'triangular'; got {density!r}.")
    if population and rule not in (models.arithmetic, models.geometric):
        raise ValueError("population=True needs arithmetic or geometric pooling.")
    if not isinstance(population, bool | np.bool_):
        raise ValueError(f"population must be True or False; got {population!r}.")
    params = {"coef": _finite(coef, "coef", 0, 1).ravel(), "intercept": _finite(intercept, "intercept", 0)}
    params |= _pooling_params(rule, t)
    counts, n_features = _draw_sizes(n_bags, sizes, rng), len(params["coef"])
    half_sides = rng.uniform(1, 3, (n_bags, n_features))
    centres = rng.uniform(-1, 1, half_sides.shape) * (_EDGE - half_sides * (density == "triangular"))
    boxes = np.stack([centres - half_sides, centres + half_sides], axis=1)
    instances = _in_boxes(np.repeat(boxes, counts, axis=0), rng.random((counts.sum(), n_features)), density)
    run = _runner(models.logistic, {"pooling": for_prediction(rule)}, params)
    probabilities, logit = run(instances, counts)
    if population:
        # Mirrored points make the mean of a uniform box exact.
        half = qmc.Sobol(n_features, seed=0).random(_POPULATION_POINTS // 2)
        points = np.concatenate([half, 1 - half])
        for first in range(0, n_bags, 2000):
            filled = _in_boxes(boxes[first : first + 2000, None], points, density)
            probabilities[first : first + 2000] = run(np.concatenate(filled), np.full(len(filled), len(points)))[0]
    return _labelled(Bags.from_flat(instances, counts), probabilities, logit, rule, rng, params=params, boxes=boxes)


def concepts(
    n_bags: int = 100,
    centers: ArrayLike = ((2.0, -1.0),),
    scales: ArrayLike = 0.7,
    pooling: str | Pooling = "noisy_or",
    *,
    t: float | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Instances uniform on [−5, 5], and labels from Diverse Density with the given (concepts, features) centres."""
    rule, rng = resolve_pooling(pooling), np.random.default_rng(random_state)
    params = _together(center=_finite(centers, "centers", 1, 2), scale=_finite(scales, "scales", 0, 1, 2))
    center, params = params["center"], params | _pooling_params(rule, t)
    counts = _draw_sizes(n_bags, sizes, rng)
    instances = rng.uniform(-_EDGE, _EDGE, (counts.sum(), center.shape[1]))
    run = _runner(models.diverse_density, {"pooling": for_prediction(rule), "n_concepts": len(center)}, params)
    probabilities, logit = run(instances, counts)
    return _labelled(Bags.from_flat(instances, counts), probabilities, logit, rule, rng, params=params)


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
    with jax.enable_x64(True):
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


@jax.jit
def _draw_hierarchy(seed: Any, bag_of_instance: Any, params: dict[str, Any]) -> dict[str, Any]:
    model = handlers.seed(models.two_level_hierarchy, jax.random.key(seed))
    return {name: site["value"] for name, site in handlers.trace(model).get_trace(bag_of_instance, **params).items()}


def _finite(value: Any, name: str, *dimensions: int) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not array.size or array.ndim not in dimensions or not np.isfinite(array).all():
        forms = " or ".join(
            ("a finite number", "a list of such", "a list of lists of such")[count] for count in dimensions
        )
        raise ValueError(f"{name} must be {forms}; got {value!r}.")
    return array


def _together(**arrays: np.ndarray) -> dict[str, np.ndarray]:
    """Broadcast to one matrix shape."""
    try:
        return dict(zip(arrays, map(np.array, np.broadcast_arrays(*np.atleast_2d(*arrays.values()))), strict=True))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"These shapes do not fit together: {shapes}.") from None


def _pooling_params(rule: Pooling, t: float | None) -> dict[str, np.ndarray]:
    if isinstance(rule, Learned):
        return {"t": np.array(check_not_negative(1.0 if t is None else t, "t"))}
    if t is not None:
        raise ValueError("t needs pooling='learned'.")
    return {}


def _draw_sizes(n_bags: int, sizes: Sizes, rng: np.random.Generator) -> np.ndarray:
    if np.shape(sizes) not in ((), (2,)):
        raise ValueError(f"sizes must be one number, or the least and the most; got {sizes!r}.")
    least, most = np.broadcast_to(sizes, 2).tolist()
    return rng.integers(
        check_count(least, "sizes"), check_count(most, "sizes", least) + 1, check_count(n_bags, "n_bags")
    )


def _classes(
    n_bags: int, sizes: Sizes, rng: np.random.Generator, **given: Any
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    params = _together(**{name: _finite(value, name, 0, 1, 2) for name, value in given.items()})
    if not any(np.ndim(value) == 2 for value in given.values()):
        raise ValueError("Give at least one parameter with a row per class, such as m=[[0], [3]].")
    counts = _draw_sizes(n_bags, sizes, rng)
    return params, counts, rng.integers(len(params["m"]), size=n_bags)


def _in_boxes(boxes: np.ndarray, quantiles: np.ndarray, density: str) -> np.ndarray:
    low, high = boxes[..., 0, :], boxes[..., 1, :]
    if density == "uniform":
        return low + quantiles * (high - low)
    # The triangle's mass between 0 and x, signed, and its inverse.
    low, high = (x / _EDGE * (1 - np.abs(x) / (2 * _EDGE)) for x in (low, high))
    mass = low + quantiles * (high - low)
    return np.sign(mass) * _EDGE * (1 - np.sqrt(np.maximum(1 - 2 * np.abs(mass), 0)))


def _runner(model: Callable[..., None], hyper: dict[str, Any], params: dict[str, np.ndarray]) -> Callable[..., Any]:
    """The model that gets fitted, on unscaled features: from instances and sizes to bag probabilities and logits."""

    def run(instances: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_proba, logit = predict_unscaled(model, hyper, params, instances, counts)
        assert logit is not None
        return np.exp(log_proba[0, :, 1]), logit[0]

    return run


def _labelled(
    bags: Bags, probabilities: np.ndarray, logit: np.ndarray, rule: Pooling, rng: np.random.Generator, **truth: Any
) -> Simulation:
    labels = (rng.random(len(logit)) < expit(logit)).astype(int)
    if needed := positives_needed(rule):
        y = np.add.reduceat(labels, np.cumsum(bags.sizes) - bags.sizes) >= needed
    else:
        y = rng.random(len(bags)) < probabilities
    hidden: dict[str, Any] = {"instance_probabilities": bags.split(expit(logit)), "instance_labels": bags.split(labels)}
    return Simulation(bags, y.astype(int), probabilities=probabilities, **hidden, **truth)
