"""The tables of `find_states` and `feature_importance`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mi_prob._support.checks import check_count
from mi_prob.plot import style

_WIDTH_OF_MARKERS = 60


def states(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 25) -> Axes:
    """The table from `find_states`: the `top` surest states' fold changes and intervals, filled where found."""
    if not {"state", "log_fold_change", "lower", "upper", "found"} <= set(getattr(table, "columns", ())) or table.empty:
        raise ValueError("plot.states takes rows of the table that mi.find_states returns.")
    by_state = table.groupby("state", sort=False, observed=True)
    surest = by_state.q_value.min().nsmallest(check_count(top, "top")).index
    order = by_state.log_fold_change.mean()[surest].sort_values(ascending=False).index
    shown = table[table.state.isin(order)]
    facts = table.attrs
    against = f" against class {facts['reference']}" if "reference" in facts else ""
    against += f" per sd of the {facts['trend']}" if "trend" in facts else ""
    xlabel = f"Log₂ fold change{against}" + (f", with {facts['prob']:.0%} intervals" if "prob" in facts else "")
    parts = list(shown.groupby("class", sort=False)) if "class" in shown else [(None, shown)]
    size = (8.5, 1.3 + len(order) * (0.16 + 0.1 * len(parts)))
    ax = style.axes(ax, xlabel, "State", order, size=size)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    values = shown[["log_fold_change", "lower", "upper"]].to_numpy()
    ends = np.r_[0, values[np.isfinite(values)]]
    limits = np.array([ends.min(), ends.max()]) + 0.06 * (np.ptp(ends) or 1) * np.array([-1, 1])
    for position, (name, own) in enumerate(parts):
        rows = order.get_indexer(own.state) + 0.7 * ((position + 0.5) / len(parts) - 0.5)
        look = style.look(position)
        # An interval without an end runs to the edge.
        ax.hlines(rows, own.lower.clip(*limits), own.upper.clip(*limits), color=look["color"], linewidth=1.5)
        faces = [look["color"] if found else "white" for found in own.found]
        ax.scatter(own.log_fold_change, rows, 30, faces, marker=look["marker"], edgecolors=look["color"], zorder=3)
        ax.plot([], [], label=None if name is None else style.plain(f"class {name}", 36), **look)
    ax.set_xlim(*limits)
    if "markers" in table:
        style.beside_rows(ax, by_state.markers.first()[order].fillna("").map(_whole_markers))
    line: Any = {"color": style.GREY, "marker": "o", "linestyle": ""}
    found = f"q ≤ {facts['fdr']:g}" if "fdr" in facts else "found"
    style.legend(ax, [(found, line), ("not found", line | {"markerfacecolor": "white"})])
    return ax


def _whole_markers(markers: str) -> str:
    """A cut through the list would join one marker's name to another's direction."""
    first = markers.split(", ")[0]
    return (
        markers
        if len(markers) <= _WIDTH_OF_MARKERS
        else markers[: max(len(first), markers.rfind(", ", 0, _WIDTH_OF_MARKERS))]
    )


def held_out_importance(table: pd.DataFrame, ax: Axes | None, top: int) -> Axes:
    if not {"importance", "lower", "upper", "correlation", "q_value"} <= set(table.columns):
        raise ValueError("plot.importance takes a fitted model, or the table that mi.feature_importance returns.")
    shown = table.nlargest(top, "importance")
    xlabel = f"Worsening of the held-out {style.figure_name(table.attrs.get('metric', 'metric'))} without it"
    xlabel += f", with {table.attrs['prob']:.0%} intervals" if "prob" in table.attrs else ""
    ax = style.axes(ax, xlabel, "Feature", shown.index, size=(8.5, 1.3 + 0.26 * len(shown)))
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.hlines(range(len(shown)), shown.lower, shown.upper, color=style.COLOURS[0], linewidth=1.5)
    ax.scatter(shown.importance, range(len(shown)), 24, zorder=3, **style.look(0))
    texts = [f"r = {own.correlation:+.2f}, q = {own.q_value:.1g}" for own in shown.itertuples()]
    if "strongest" in shown:
        texts = [f"{text} {own}" for text, own in zip(texts, shown.strongest, strict=True)]
    title = "Own association" + (f" with class {table.attrs['class']}" if "class" in table.attrs else "")
    style.beside_rows(ax, np.where(shown.correlation.isna(), "", texts), style.plain(title, 50))
    return ax
