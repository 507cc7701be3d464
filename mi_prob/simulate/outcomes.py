"""Grades, counts and survival times, from the pooled scores of `regression`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from mi_prob._support.checks import check_count, check_not_negative, check_positive
from mi_prob.bags import Bags
from mi_prob.models import Pooling
from mi_prob.simulate.classification import regression
from mi_prob.simulate.common import Simulation, Sizes, finite


def ordinal(
    n_bags: int = 100,
    coef: ArrayLike = (1.0, 0.5),
    pooling: str | Pooling = "mean",
    *,
    cutpoints: ArrayLike = (-2.0, 2.0),
    t: float | None = None,
    gate: ArrayLike | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Bags and scores as in `regression`, and the grades 0, 1, ... with P(y ≤ k) = σ(cutpoints[k] − pooled score).

    As in `MIOrdinal`, `params` has the cutpoints centred on 0, and the intercept that makes up for that.
    """
    cuts = finite(cutpoints, "cutpoints", 0, 1).ravel()
    if (np.diff(cuts) <= 0).any():
        raise ValueError(f"cutpoints must increase; got {cutpoints!r}.")
    sim, scores, rng = _scored(n_bags, coef, pooling, t, gate, sizes, random_state, -cuts.mean())
    at_most = expit(cuts - cuts.mean() - scores[:, None])
    y, probabilities = (rng.random((n_bags, 1)) > at_most).sum(axis=1), np.diff(at_most, prepend=0, append=1)
    return replace(sim, y=y, params=sim.params | {"cutpoints": cuts - cuts.mean()}, probabilities=probabilities)


def counts(
    n_bags: int = 100,
    coef: ArrayLike = (0.3, 0.2),
    pooling: str | Pooling = "mean",
    *,
    intercept: float = 0.0,
    dispersion: float = 0.0,
    trials: int | None = None,
    t: float | None = None,
    gate: ArrayLike | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Bags and scores as in `regression`, and counts from the model of `MIRegression`.

    Each bag has the covariate "exposure", uniform on [1, 5]. Its count is Poisson, or with a `dispersion` negative
    binomial. With `trials`, it has the covariate "trials" instead, from 1 to that number, and its count is binomial.
    """
    if check_not_negative(dispersion, "dispersion") and trials is not None:
        raise ValueError("Give dispersion or trials, not both.")
    sim, scores, rng = _scored(n_bags, coef, pooling, t, gate, sizes, random_state, intercept)
    if trials is not None:
        size: Any = rng.integers(1, check_count(trials, "trials") + 1, n_bags)
        y, bags = rng.binomial(size, expit(scores)), Bags(sim.bags, covariates={"trials": size})
        return replace(sim, bags=bags, y=y, expected=size * expit(scores))
    size = rng.uniform(1, 5, n_bags)
    if scores.max() > 30:
        raise ValueError(f"A pooled score of {scores.max():.0f} is too large a log rate. Use a smaller coef.")
    means = size * np.exp(scores)
    y = rng.poisson(means * (rng.gamma(1 / dispersion, dispersion, n_bags) if dispersion else 1))
    params = sim.params | ({"dispersion": np.array(dispersion, float)} if dispersion else {})
    return replace(sim, bags=Bags(sim.bags, covariates={"exposure": size}), y=y, params=params, expected=means)


def survival(
    n_bags: int = 100,
    coef: ArrayLike = (0.3, 0.2),
    pooling: str | Pooling = "mean",
    *,
    shape: float = 1.5,
    follow_up: float = 10.0,
    t: float | None = None,
    gate: ArrayLike | None = None,
    sizes: Sizes = (1, 20),
    random_state: Any = None,
) -> Simulation:
    """Bags and scores as in `regression`, and Weibull times with the cumulative hazard (time/3)^shape · exp(score).

    Each bag is censored at a time uniform on [0, follow_up]. y is a DataFrame of "time" and "event", and `expected`
    holds the true log hazard ratios.
    """
    sim, scores, rng = _scored(n_bags, coef, pooling, t, gate, sizes, random_state, 0.0)
    times = 3 * np.exp((np.log(rng.exponential(size=n_bags)) - scores) / check_positive(shape, "shape"))
    ends = rng.uniform(0, check_positive(follow_up, "follow_up"), n_bags)
    # The fitted intercept is relative to the training bags' own hazard, so it has no counterpart here.
    params = {name: values for name, values in sim.params.items() if name not in ("intercept", "offset")}
    y = pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    return replace(sim, y=y, params=params, expected=scores)


def _scored(
    n_bags: int, coef: Any, pooling: Any, t: Any, gate: Any, sizes: Sizes, random_state: Any, level: float
) -> tuple[Simulation, np.ndarray, np.random.Generator]:
    """Under a sum, the `level` is the bag's offset and not each instance's intercept."""
    rng, is_sum = np.random.default_rng(random_state), pooling == "sum" or getattr(pooling, "adds_up", False)
    settings: Any = {"t": t, "gate": gate, "sizes": sizes, "random_state": rng}
    sim = regression(n_bags, coef, pooling, intercept=0.0 if is_sum else level, **settings)
    params = {name: values for name, values in sim.params.items() if name != "noise_scale"}
    params |= {"offset": np.array(level, float)} if is_sum else {}
    return replace(sim, params=params, expected=None), np.asarray(sim.expected) + is_sum * level, rng
