"""Labels drawn given the bag."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike
from scipy.special import expit
from scipy.stats import qmc

from mi_prob import models
from mi_prob._support.checks import check_count, check_not_negative, check_positive
from mi_prob.bags import Bags
from mi_prob.inference import trace_queries
from mi_prob.inference.prediction import Query, predict_unscaled, usual
from mi_prob.inference.problem import Problem
from mi_prob.models import MostLikely, Pooling
from mi_prob.models.pooling.rules import AnyPooling, resolve_pooling
from mi_prob.outcomes import Classes, Measured
from mi_prob.simulate.common import Simulation, Sizes, draw_sizes, finite, together

_EDGE = 5.0
_POPULATION_POINTS = 512


def rectangles(
    n_bags: int = 100,
    coef: ArrayLike = (3.0, 3.0),
    pooling: AnyPooling = "arithmetic",
    density: str = "uniform",
    *,
    intercept: ArrayLike = 0.0,
    population: bool = False,
    t: float | None = None,
    gate: ArrayLike | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Each bag is a sample from a box, and its label comes from the logistic model.

    A box has its centre uniform on [−5, 5] and its sides uniform on [2, 6], in as many dimensions as `coef` has.

    Parameters
    ----------
    coef : one per feature, or for three or more classes a row of them per class
    density : "uniform", or "triangular" for 0.2 − 0.04·|x| cut to the box, which then stays inside [−5, 5]
    population : pool over the box's density (by 512 quasi-random points) instead of over the sampled instances
        For arithmetic and geometric pooling only.
    t : for learned pooling, default 1
    gate : for attention pooling, in the shape of `coef`; by default equal to it

    Examples
    --------
    >>> sim = rectangles(1000, coef=[1, 2], pooling="geometric", density="triangular", random_state=0)
    >>> len(sim.bags), sim.boxes.shape
    (1000, (1000, 2, 2))
    """
    rule, rng = resolve_pooling(pooling, Classes()), np.random.default_rng(random_state)
    if density not in ("uniform", "triangular"):
        raise ValueError(f"density must be 'uniform' or 'triangular'; got {density!r}.")
    if population and rule not in (models.arithmetic, models.geometric):
        raise ValueError("population=True needs arithmetic or geometric pooling.")
    if not isinstance(population, bool | np.bool_):
        raise ValueError(f"population must be True or False; got {population!r}.")
    weights = finite(coef, "coef", 0, 1, 2)
    hyper: dict[str, Any] = {"pooling": rule._unsmoothed()}
    if weights.ndim < 2:
        model: Any = models.logistic
        params = {"coef": weights.ravel(), "intercept": finite(intercept, "intercept", 0)}
    else:
        model, hyper = models.softmax, hyper | {"n_classes": check_count(len(weights), "The number of rows of coef", 3)}
        intercepts = together(coef=weights, intercept=finite(intercept, "intercept", 0, 1).reshape(-1, 1))["intercept"]
        params = {"coef": weights, "intercept": intercepts[:, 0]}
    params |= _pooling_params(rule, t) | _gate_params(rule, gate, params["coef"])
    params |= {"offset": 0 * params["intercept"]} if rule.adds_up else {}
    counts = draw_sizes(n_bags, sizes, rng)
    n_features = params["coef"].shape[-1]
    boxes, instances = _draw_boxes(counts, n_features, density, rng)
    run = _runner(model, hyper, params)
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
    pooling: AnyPooling = "noisy_or",
    *,
    t: float | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Instances uniform on [−5, 5], and labels from Diverse Density with the given (concepts, features) centres."""
    rule, rng = resolve_pooling(pooling, Classes()), np.random.default_rng(random_state)
    params = together(center=finite(centers, "centers", 1, 2), scale=finite(scales, "scales", 0, 1, 2))
    center, params = params["center"], params | _pooling_params(rule, t)
    counts = draw_sizes(n_bags, sizes, rng)
    instances = rng.uniform(-_EDGE, _EDGE, (counts.sum(), center.shape[1]))
    run = _runner(models.diverse_density, {"pooling": rule._unsmoothed(), "n_concepts": len(center)}, params)
    probabilities, logit = run(instances, counts)
    return _labelled(Bags.from_flat(instances, counts), probabilities, logit, rule, rng, params=params)


def regression(
    n_bags: int = 100,
    coef: ArrayLike = (1.0, 2.0),
    pooling: str | Pooling = "mean",
    *,
    intercept: float = 0.0,
    noise_scale: float = 1.0,
    df: float | None = None,
    t: float | None = None,
    gate: ArrayLike | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Bags as in `rectangles`, and a measured label from the model of `MIRegression`.

    The noise is normal, or with `df` Student-t. "max" is the true maximum, "learned" has `t`, by default 1, and
    "attention" has `gate`, by default equal to `coef`.
    """
    rule = MostLikely(np.inf) if pooling == "max" else resolve_pooling(pooling, Measured())
    params = {"coef": finite(coef, "coef", 0, 1).ravel(), "intercept": finite(intercept, "intercept", 0)}
    params |= {"noise_scale": np.array(check_not_negative(noise_scale, "noise_scale"))} | _pooling_params(rule, t)
    params |= _gate_params(rule, gate, params["coef"])
    params |= {"offset": np.zeros(())} if rule.adds_up else {}
    params |= {} if df is None else {"df": np.array(check_positive(df, "df"))}
    if df is not None and df <= 1:
        raise ValueError(f"df must be above 1, or y has no expected value; got {df!r}.")
    rng = np.random.default_rng(random_state)
    counts = draw_sizes(n_bags, sizes, rng)
    boxes, instances = _draw_boxes(counts, len(params["coef"]), "uniform", rng)
    hyper = {"pooling": rule, "noise": "normal" if df is None else "student_t", "prior": dist.Normal(0.0, 1.0)}
    problem = Problem(models.regression, hyper, Measured())
    run = partial(predict_unscaled, problem, params, instances, counts, seed=rng.integers(2**31))
    expected, scores = run(usual(problem, instances=True))
    bags, y = Bags.from_flat(instances, counts), run(Query(trace_queries.replicate)).bags[0]
    return Simulation(bags, y, params, boxes=boxes, expected=expected[0], instance_scores=bags.split(scores[0]))


def _draw_boxes(
    counts: np.ndarray, n_features: int, density: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    half_sides = rng.uniform(1, 3, (len(counts), n_features))
    centres = rng.uniform(-1, 1, half_sides.shape) * (_EDGE - half_sides * (density == "triangular"))
    boxes = np.stack([centres - half_sides, centres + half_sides], axis=1)
    return boxes, _in_boxes(np.repeat(boxes, counts, axis=0), rng.random((counts.sum(), n_features)), density)


def _pooling_params(rule: Pooling, t: float | None) -> dict[str, np.ndarray]:
    if "t" in rule.bounded_sites:
        return {"t": np.array(check_not_negative(1.0 if t is None else t, "t"))}
    if t is not None:
        raise ValueError("t needs pooling='learned'.")
    return {}


def _gate_params(rule: Pooling, gate: ArrayLike | None, coef: np.ndarray) -> dict[str, np.ndarray]:
    if "gate" not in rule.ridges:
        if gate is not None:
            raise ValueError("gate needs pooling='attention'.")
        return {}
    if (values := np.atleast_1d(finite(coef if gate is None else gate, "gate", 0, 1, 2))).shape != coef.shape:
        raise ValueError(f"gate must have the shape of coef, {coef.shape}; got {values.shape}.")
    return {"gate_coef": values}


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
        problem = Problem(model, hyper, Classes())
        log_proba, logit = predict_unscaled(problem, params, instances, counts, usual(problem, instances=True))
        return np.exp(log_proba[0, :, 1] if logit.ndim == 2 else log_proba[0]), logit[0]

    return run


def _labelled(
    bags: Bags, probabilities: np.ndarray, logit: np.ndarray, rule: Pooling, rng: np.random.Generator, **truth: Any
) -> Simulation:
    def draw(chances: np.ndarray) -> np.ndarray:
        uniform = rng.random(len(chances))
        return uniform < chances if chances.ndim == 1 else (uniform > chances[:, :-1].cumsum(axis=1).T).sum(axis=0)

    labels = draw(expit(logit)).astype(int)
    if needed := rule._positives_needed:
        y = np.add.reduceat(labels, np.cumsum(bags.sizes) - bags.sizes) >= needed
    else:
        y = draw(probabilities)
    hidden: dict[str, Any] = {"instance_probabilities": bags.split(expit(logit)), "instance_labels": bags.split(labels)}
    return Simulation(bags, y.astype(int), probabilities=probabilities, **hidden, **truth)
