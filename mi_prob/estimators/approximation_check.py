"""What a user will read from a posterior, for a sample of its training bags. An approximation is judged by that."""

from typing import Any

import numpy as np
import pandas as pd

from mi_prob.batch import Dataset
from mi_prob.estimators.training import Training
from mi_prob.posterior.approximation_check import Reading

_MOST_BAGS, _FEWEST_BAGS, _MOST_ROWS, _MOST_SCORES = 200, 8, 2**15, 1000
_NEGLIGIBLE_PROBABILITY, _MAY_BE_OFF = 0.02, 0.02


def predictions(fitted: Any, training: Training) -> dict[str, Reading]:
    if "predict_draws" not in training.outcome.methods:
        return {}
    bags = _sample(fitted, training)
    draws = training.outcome.predict_draws(fitted.draws(training.data.select(bags)))
    return {"predictions": _reading(draws, [f"bag {name}" for name in training.bags.ids[bags]], training)}


def instance_scores(fitted: Any, training: Training, scored_as: Any) -> dict[str, Reading]:
    bags = _sample(fitted, training)
    data: Dataset = training.data.select(bags).load().heads(_MOST_SCORES // len(bags))
    try:
        draws = fitted.instance_draws(scored_as(data))
    except ValueError:  # A user's model need not record any.
        return {}
    pairs = zip(training.bags.ids[bags], data.sizes, strict=True)
    names = [f"row {row} of bag {name}" for name, size in pairs for row in range(size)]
    return {"instance scores": _reading(draws, names, training)}


def _sample(fitted: Any, training: Training) -> np.ndarray:
    """A bag too large to afford is taken only if there are few others."""
    sizes, bags = training.data.sizes, np.random.default_rng(0).permutation(np.flatnonzero(fitted.weights))
    bags = bags[np.argsort(np.maximum(sizes[bags], _MOST_ROWS), kind="stable")[:_MOST_BAGS]]
    return np.sort(bags[: max(_FEWEST_BAGS, np.count_nonzero(np.cumsum(sizes[bags]) <= _MOST_ROWS))])


def _reading(draws: np.ndarray, names: list[str], training: Training) -> Reading:
    """Each of several classes counts on its own."""
    flat = draws.reshape(len(draws), -1)
    is_probability = "predict_proba" in training.outcome.methods and flat.min() >= 0 and flat.max() <= 1
    table = pd.DataFrame(flat, columns=np.repeat(names, flat.shape[1] // len(names)))
    return Reading(table, _NEGLIGIBLE_PROBABILITY * is_probability, _MAY_BE_OFF)
