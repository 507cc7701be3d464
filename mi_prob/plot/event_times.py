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
from mi_prob.plot import style
from mi_prob.posterior import interval

_NAMES = {1: ["all"], 2: ["low risk", "high risk"], 3: ["low risk", "middle", "high risk"]}
_TIMES = 100


def survival(model: Any, bags: Any, y: Any, ax: Axes | None = None, *, n_groups: int = 3, prob: float = 0.9) -> Axes:
    """Kaplan–Meier curves of equal groups of bags by their predicted risk, beside the model's mean curve for each.

    Ticks mark censored bags, and a posterior adds a band. Give bags that the model was not fitted to: on its training
    bags, the groups part even where there is nothing to find.
    """
    model, data = final_with_bags(model, as_bags(bags))
    style.need(model, "predict_survival", "survival", "MISurvival")
    check_probability(prob, "prob")
    (times, events), risks = check_times(y, data).T, model.predict(data)
    # Bags of equal risk stay together, which may leave fewer groups.
    edges = np.quantile(risks, np.linspace(0, 1, check_count(n_groups, "n_groups") + 1)[1:-1])
    group_of = np.unique(np.digitize(risks, edges, right=True), return_inverse=True)[1]
    count, grid = group_of.max() + 1, np.linspace(0, times.max(), _TIMES)
    shares = (group_of[:, None] == np.arange(count)) / np.bincount(group_of)
    curves = np.stack([draws @ shares for draws in model._survival_draws(data, grid)], -1)
    ax = style.axes(ax, "Time", "Share without an event")
    for k, name in enumerate(_NAMES.get(count) or [f"risk {k + 1} of {count}" for k in range(count)]):
        own, colour = group_of == k, colormaps["plasma"](0.7 * k / max(1, count - 1))
        steps, heights = _kaplan_meier(times[own], events[own])
        ax.step(steps, heights, where="post", color=colour, label=f"{name} ({own.sum():,} bags)")
        censored = times[own & (events == 0)]
        ax.scatter(
            censored, heights[np.searchsorted(steps, censored, "right") - 1], 20, color=colour, marker="|", lw=0.8
        )
        ax.plot(grid, curves[:, k].mean(axis=0), color=colour, linestyle="--", linewidth=1)
        if len(curves) > 1:
            ax.fill_between(grid, *interval(curves[:, k], prob).T, color=colour, alpha=0.15, linewidth=0)
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    style.in_percent(ax.yaxis)
    label = "model" + f", {prob:.0%} band" * (len(curves) > 1)
    model_line = (label, {"color": style.GREY, "linestyle": "--", "linewidth": 1})
    style.legend(ax, [("Kaplan–Meier", {"color": style.GREY, "linestyle": "-"}), model_line])
    return ax


def _kaplan_meier(times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From time 0 to the last time."""
    when, at_risk, dying = risk_table(times, events, np.ones(len(times)))
    heights = np.r_[1, np.cumprod(1 - dying / at_risk)]
    return np.r_[0, when, times.max()], np.r_[heights, heights[-1]]
