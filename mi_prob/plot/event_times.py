"""Survival curves by predicted risk."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from mi_prob._support.checks import check_count, check_probability
from mi_prob._support.routing import final_with_bags
from mi_prob._support.times import check_times
from mi_prob.bags import as_bags
from mi_prob.outcomes.event_times import risk_table
from mi_prob.outcomes.metrics.evaluation import Evaluation
from mi_prob.outcomes.metrics.risk_groups import groups_of_equal_size
from mi_prob.plot import style
from mi_prob.posterior import interval

_NAMES = {1: ["all"], 2: ["low risk", "high risk"], 3: ["low risk", "middle", "high risk"]}
_TIMES = 100
_POINTS_TO_NUMBERS, _POINTS_PER_LINE = 38, 12


def survival(
    model: Any, bags: Any = None, y: Any = None, ax: Axes | None = None, *, n_groups: int = 3, prob: float = 0.9
) -> Axes:
    """Kaplan–Meier curves of equal groups of bags by their predicted risk, with the numbers at risk.

    Give what `cross_validate` or `evaluate` returns, and it adds the p-value of `log_rank_p`. Or give a model, bags and
    their labels, and it adds the model's mean curve for each group, with a band for a posterior. Those must be bags
    that the model was not fitted to: on its training bags, the groups part even where there is nothing to find. Ticks
    mark censored bags.
    """
    if isinstance(model, Evaluation):
        if bags is not None or y is not None:
            raise ValueError("A result has its own bags and labels. Pass the axes as ax=.")
        return _of_result(model, ax, n_groups)
    if bags is None or y is None:
        raise ValueError("plot.survival takes the result of cross_validate or evaluate, or a model, bags and labels.")
    model, data = final_with_bags(model, as_bags(bags))
    style.need(model, "predict_survival", "survival", "MISurvival")
    check_probability(prob, "prob")
    times, events = check_times(y, data).T
    group_of = groups_of_equal_size(model.predict(data), check_count(n_groups, "n_groups"))
    count = group_of.max() + 1
    grid = np.linspace(0, times.max(), _TIMES)
    shares = (group_of[:, None] == np.arange(count)) / np.bincount(group_of)
    curves = np.stack([draws @ shares for draws in model._survival_draws(data, grid)], -1)
    ax = _observed(ax, times, events, group_of)
    for k, colour in enumerate(_colours(count)):
        ax.plot(grid, curves[:, k].mean(axis=0), color=colour, linestyle="--", linewidth=1)
        if len(curves) > 1:
            ax.fill_between(grid, *interval(curves[:, k], prob).T, color=colour, alpha=0.15, linewidth=0)
    label = "model" + f", {prob:.0%} band" * (len(curves) > 1)
    model_line = (label, {"color": style.GREY, "linestyle": "--", "linewidth": 1})
    style.legend(ax, [("Kaplan–Meier", {"color": style.GREY, "linestyle": "-"}), model_line])
    return ax


def _of_result(result: Evaluation, ax: Axes | None, n_groups: int) -> Axes:
    group_of = result.risk_groups(n_groups).to_numpy()
    times, events = result._held_out.truth[result._held_out.tested_cases].T
    ax = _observed(ax, times, events, group_of)
    if group_of.max():
        test = "Log-rank" + " trend" * bool(group_of.max() > 1)
        text = f"{test} p = {result.log_rank_p(n_groups):.2g}" + ", out of fold" * result._held_out.folds_overlap
        ax.text(0.02, 0.03, text, transform=ax.transAxes, fontsize="small")
    style.legend(ax)
    return ax


def _colours(count: int) -> list[Any]:
    return [colormaps["plasma"](0.7 * k / max(1, count - 1)) for k in range(count)]


def _observed(ax: Axes | None, times: np.ndarray, events: np.ndarray, group_of: np.ndarray) -> Axes:
    count = group_of.max() + 1
    names = _NAMES.get(count) or [f"risk {k + 1} of {count}" for k in range(count)]
    ax = style.axes(ax, "Time", "Share without an event", size=(6.4, 4.2 + 0.17 * count))
    ax.set(xlim=(0, 1.03 * times.max() or 1), ylim=(0, 1.02))
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= times.max()]
    ax.set_xticks(ticks)
    style.in_percent(ax.yaxis)
    _below(ax, "At risk", None, -1, style.GREY)
    for k, (name, colour) in enumerate(zip(names, _colours(count), strict=True)):
        own = group_of == k
        steps, heights = _kaplan_meier(times[own], events[own])
        ax.step(steps, heights, where="post", color=colour, label=f"{name} ({own.sum():,} bags)")
        censored = times[own & (events == 0)]
        at_censoring = heights[np.searchsorted(steps, censored, "right") - 1]
        ax.scatter(censored, at_censoring, 20, color=colour, marker="|", lw=0.8)
        _below(ax, name, None, k, colour)
        for tick in ticks:
            _below(ax, f"{np.sum(times[own] >= tick):,}", tick, k, colour)
    return ax


def _below(ax: Axes, text: str, time: float | None, line: int, colour: Any) -> None:
    """In the table under the axis. Without a time, it heads its line."""
    shift = (-18 if time is None else 0, -_POINTS_TO_NUMBERS - _POINTS_PER_LINE * line)
    place: Any = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "annotation_clip": False}
    align = "right" if time is None else "center"
    ax.annotate(text, (time or 0, 0), shift, ha=align, va="top", color=colour, fontsize="small", **place)


def _kaplan_meier(times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From time 0 to the last time."""
    when, at_risk, dying = risk_table(times, events, np.ones(len(times)))
    heights = np.r_[1, np.cumprod(1 - dying / at_risk)]
    return np.r_[0, when, times.max()], np.r_[heights, heights[-1]]
