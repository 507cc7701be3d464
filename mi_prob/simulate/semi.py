"""Labelled instances in bags."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from mi_prob import models
from mi_prob.bags import Bags
from mi_prob.inference import trace_queries
from mi_prob.inference.prediction import Query, predict_unscaled
from mi_prob.inference.problem import Problem
from mi_prob.outcomes import InstanceClasses
from mi_prob.simulate.common import Simulation, Sizes, draw_sizes, finite


def semi_mi(
    n_bags: int = 100,
    coef: ArrayLike = (1.0, -1.0),
    bag_sd: ArrayLike = 0.7,
    context_coef: ArrayLike | None = None,
    *,
    intercept: float = 0.0,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """The model of `SemiMILogistic`. Bags' centres are standard normal, and so are instances around their centre.

    `y` is one array of labels per bag, and `instance_probabilities` are the best that can be known without them.

    Parameters
    ----------
    bag_sd : the spread between bags of the intercept and then of each coefficient, or one number for all
    context_coef : (1 + features, features), how each of those moves with the bag's mean
        By default the intercept rises by 1 with the mean of each feature.
    """
    params = {"intercept": finite(intercept, "intercept", 0), "coef": finite(coef, "coef", 0, 1).ravel()}
    shape = (1 + len(params["coef"]), len(params["coef"]))
    context = np.eye(shape[0], 1) if context_coef is None else finite(context_coef, "context_coef", 0, 2)
    spread = finite(bag_sd, "bag_sd", 0, 1)
    if spread.shape not in ((), shape[:1]) or (spread < 0).any():
        raise ValueError(f"bag_sd must be one number or {shape[0]}, none negative; got {bag_sd!r}.")
    if context_coef is not None and context.shape not in ((), shape):
        raise ValueError(f"context_coef must be one number or have the shape {shape}; got {context.shape}.")
    params |= {"bag_sd": spread * np.ones(shape[0]), "context_coef": context * np.ones(shape)}
    rng = np.random.default_rng(random_state)
    counts = draw_sizes(n_bags, sizes, rng)
    instances = rng.normal(np.repeat(rng.normal(size=(n_bags, shape[1])), counts, axis=0))
    problem = Problem(models.semi_mi, {}, InstanceClasses())
    run = partial(predict_unscaled, problem, params, instances, counts, seed=rng.integers(2**31))
    bags = Bags.from_flat(instances, counts)
    both = (trace_queries.replicate, trace_queries.Recorded("instance_logit"))
    labels, logit = (run(Query(instances=each)).instances[0] for each in both)
    y = bags.split(labels)
    return Simulation(bags, y, params, instance_probabilities=bags.split(expit(logit)), instance_labels=y)
