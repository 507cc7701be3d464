"""Curves over the number of bags or of rounds. The first two fit the models that they show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
from sklearn.base import clone

from mi_prob._support.checks import check_count, preview
from mi_prob._support.per_bag import check_one_per_bag
from mi_prob.bags import as_bags
from mi_prob.evaluation.experiment import Experiment, plan
from mi_prob.evaluation.validation import run_experiment
from mi_prob.plot import style


def recovery(
    models: Any,
    simulator: Callable[..., Any],
    n_bags: Sequence[int] = (50, 100, 200, 400, 800),
    ax: Axes | None = None,
    *,
    parameter: str = "coef",
    repeats: int = 5,
    random_state: Any = 0,
) -> Axes:
    """Estimates of a simulation's parameter against the number of bags: their median and range over `repeats`.

    Parameters
    ----------
    models : an estimator, a function from a `Simulation` to its estimate, or a dict of such by name
    simulator : called as `simulator(n, random_state=seed)`, such as `partial(mi.simulate.rectangles, coef=[1, 2])`
    parameter : a key of the simulation's `params` and the estimator's `params_`; each entry gets a line
    """
    named, rng, counts = _by_name(models), np.random.default_rng(random_state), _counts(n_bags)
    sims = [
        [simulator(n, random_state=int(rng.integers(2**31))) for _ in range(check_count(repeats, "repeats"))]
        for n in counts
    ]
    if parameter not in sims[0][0].params:
        raise ValueError(f"The simulation has no parameter {parameter!r}, only {preview(sims[0][0].params)}.")
    truth = np.ravel(sims[0][0].params[parameter])

    def estimate(model: Any, sim: Any) -> np.ndarray:
        if hasattr(model, "fit"):
            found = getattr(clone(model).fit(sim.bags, sim.y), "params_", {}).get(parameter, ())
        else:
            found = model(sim)
        if np.size(found) != len(truth):
            raise ValueError(f"{model!r} gives {np.size(found)} values for the {len(truth)} of {parameter!r}.")
        return np.ravel(found)

    estimates = {
        name: np.array([[estimate(model, sim) for sim in own] for own in sims]) for name, model in named.items()
    }
    ax = _over_bags(ax, f"Estimate of {parameter}: median and range", counts)
    for position, (name, values) in enumerate(estimates.items()):
        for entry, own in enumerate(np.moveaxis(values, 2, 0)):
            spread = (np.median(own, axis=1), own.min(axis=1), own.max(axis=1))
            _band(ax, counts, *spread, None if entry else name, position)
    for entry, value in enumerate(truth):
        ax.axhline(value, color="black", linestyle="--", linewidth=1, label=None if entry else "truth")
    style.legend(ax)
    return ax


def learning_curve(
    models: Any,
    bags: Any,
    y: Any,
    n_bags: Sequence[int] | None = None,
    ax: Axes | None = None,
    *,
    cv: Any = 5,
    repeats: int = 3,
    groups: Any = None,
    random_state: Any = 0,
) -> Axes:
    """The cross-validated error or RMSE, ± its sd over repeats, with only `n_bags` of each fold's training bags.

    `models` is an estimator or a dict of them by name, and the options are those of `cross_validate`.
    """
    named = _by_name(models)
    experiment = plan(named.values(), bags, y, cv, repeats, groups, None, random_state)
    most = min(len(train) for train, _ in experiment.splits)
    least = 4 if experiment.strata is None else 2 * len(set(experiment.strata))
    usual = np.geomspace(min(most, max(most / 8, 2 * least)), most, 5).round().astype(int)
    counts = _counts(usual if n_bags is None else n_bags)
    if counts[-1] > most or counts[0] < min(least, most):
        raise ValueError(f"n_bags must lie between {least} and the {most} training bags of a fold.")
    rng = np.random.default_rng(random_state)
    orders = [(_in_even_order(experiment, train, rng), test) for train, test in experiment.splits]
    smaller = [replace(experiment, splits=[(np.sort(train[:n]), test) for train, test in orders]) for n in counts]
    figure = experiment.metrics.figures[0]
    results = {
        name: [run_experiment(model, each, None, False, "") for each in smaller] for name, model in named.items()
    }
    ax = _over_bags(ax, f"Cross-validated {style.figure_name(figure)}", counts)
    for position, (name, own) in enumerate(results.items()):
        mean, sd = (np.nan_to_num([getattr(result, part) for result in own]) for part in (figure, f"{figure}_sd"))
        _band(ax, counts, mean, mean - sd, mean + sd, name, position)
    if figure == "error":
        style.in_percent(ax.yaxis)
    style.legend(ax)
    return ax


def _in_even_order(experiment: Experiment, train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffled so that every beginning has each class, in about its share."""
    train = rng.permutation(train)
    if experiment.strata is None:
        return train
    codes, place = experiment.strata[train], np.zeros(len(train))
    for code in np.unique(codes):
        place[codes == code] = np.linspace(0, 1, np.sum(codes == code), endpoint=False)
    return train[np.argsort(place, kind="stable")]


def boosting(model: Any, bags: Any, y: Any, ax: Axes | None = None, *, test: Any = None) -> Axes:
    """A fitted `MIAdaBoost`'s error after each round: on its training bags, and on `test=(bags, y)` if given."""
    style.need(model, "staged_predict", "boosting", "MIAdaBoost")
    curves = {"training": _staged_errors(model, bags, y)}
    curves |= {} if test is None else {"test": _staged_errors(model, *test)}
    curves |= {} if model.cv_errors_ is None else {"cross-validated": model.cv_errors_}
    ax = style.axes(ax, "Boosting round", "Error")
    for position, (name, errors) in enumerate(curves.items()):
        every = max(1, len(errors) // 10)
        rounds, look = np.arange(1, len(errors) + 1), style.look(position)
        ax.plot(rounds, errors, label=name, markevery=every, markersize=4, clip_on=False, **look)
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.in_percent(ax.yaxis)
    style.legend(ax)
    return ax


def _staged_errors(model: Any, bags: Any, y: Any) -> list[float]:
    data = as_bags(bags)
    labels = check_one_per_bag(y, data, "labels")
    return [float(np.mean(stage != labels)) for stage in model.staged_predict(data)]


def _by_name(models: Any) -> Mapping[Any, Any]:
    return models if isinstance(models, Mapping) else {getattr(models, "__name__", type(models).__name__): models}


def _counts(n_bags: Any) -> list[int]:
    return sorted({check_count(count, "Each of n_bags") for count in np.atleast_1d(n_bags).tolist()})


def _over_bags(ax: Axes | None, ylabel: str, counts: list[int]) -> Axes:
    ax = style.axes(ax, "Training bags", ylabel)
    ax.set_xscale("log")
    ax.set_xticks(counts, [f"{count:,}" for count in counts])
    ax.xaxis.set_minor_locator(NullLocator())
    return ax


def _band(ax: Axes, counts: list[int], middle: Any, low: Any, high: Any, name: Any, position: int) -> None:
    look = style.look(position)
    ax.fill_between(counts, low, high, color=look["color"], alpha=0.15, linewidth=0)
    ax.plot(counts, middle, label=None if name is None else style.plain(name), markersize=5, **look)
