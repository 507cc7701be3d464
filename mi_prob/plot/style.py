"""The one look of all plots. It is set on each axes, and never on matplotlib as a whole."""

from collections.abc import Sized
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_one_per_bag, flatten_per_instance, has_several_per_bag, looks_measured
from mi_prob._support.times import as_time_table, check_times
from mi_prob.bags import Bags

# Okabe and Ito's palette. Markers differ too, so that colour is never the only cue.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX*"
GREY = "#666666"
SEQUENTIAL = "cividis"
_LONGEST_NAME = 36


class Group(NamedTuple):
    """A class, or all bags if there are no labels."""

    label: str | None
    members: np.ndarray
    colour: str
    marker: str


def look(position: int) -> dict[str, Any]:
    return {"color": COLOURS[position % len(COLOURS)], "marker": MARKERS[position % len(MARKERS)]}


def axes(
    ax: Axes | None, xlabel: str, ylabel: str, rows: Any = None, *, size: tuple[float, float] | None = None
) -> Axes:
    """With `rows`, their names run down the vertical axis. `size` is of a new figure, in inches."""
    if ax is None:
        height = 4.0 if rows is None else max(2.0, 1.0 + 0.26 * len(rows))
        longest = 0 if rows is None else max(len(plain(name, _LONGEST_NAME)) for name in rows)
        ax = pyplot.subplots(figsize=size or (6.4 + 0.09 * max(longest - 6, 0), height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=plain(xlabel), ylabel=plain(ylabel))
    if rows is not None:
        ax.set_yticks(range(len(rows)), [plain(name, _LONGEST_NAME) for name in rows])
        ax.set_ylim(len(rows) - 0.4, -0.6)
        ax.grid(axis="y", color="#EEEEEE")
        ax.set_axisbelow(True)
    return ax


def legend(ax: Axes, extra: Any = ()) -> None:
    """Above the axes, where it hides nothing. `extra` are (label, line settings)."""
    handles = ax.get_legend_handles_labels()[0] + [Line2D([], [], label=label, **line) for label, line in extra]
    if handles:
        inches = min(ax.bbox.width / ax.figure.dpi, 5)
        columns = max(1, int(17 * inches) // (max(len(str(handle.get_label())) for handle in handles) + 6))
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2, "ncols": columns}
        ax.legend(handles=handles, frameon=False, fontsize="small", columnspacing=1.2, **place)


def beside_rows(ax: Axes, texts: Any, heading: str = "") -> None:
    """A note to the right of each row."""
    look: Any = {"fontsize": "small", "color": GREY}
    for row, text in enumerate(texts):
        ax.annotate(plain(text, 60), (1.02, row), xycoords=("axes fraction", "data"), va="center", **look)
    ax.annotate(heading, (1.02, 1.01), xycoords="axes fraction", va="bottom", **look)


def figure_name(column: str) -> str:
    return {"rmse": "RMSE", "auc": "AUC", "r2": "R²", "d2": "D²", "rps": "ranked probability score"}.get(
        column, column.replace("_", " ")
    )


def in_percent(axis: Any) -> None:
    axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def plain(name: Any, most: int = 200) -> str:
    """A user's name as text: matplotlib reads $ as mathematics, and hides a label that begins with _."""
    text = str(name) if len(str(name)) <= most else f"{str(name)[: most // 3]}…{str(name)[most // 3 + 1 - most :]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def groups(bags: Sized, y: Any) -> list[Group]:
    if y is None:
        return [Group(None, np.ones(len(bags), bool), COLOURS[0], MARKERS[0])]
    if as_time_table(y) is not None:
        events = check_times(y, bags)[:, 1]
        return [Group(name, events == k, *look(k).values()) for k, name in enumerate(("censored", "event"))]
    labels = check_one_per_bag(y, bags, "labels")
    classes = np.unique(labels).tolist()
    if looks_measured(labels):
        ends = np.unique(np.quantile(labels, [0, 1 / 3, 2 / 3, 1]))
        third, shades = np.digitize(labels, ends[1:-1]), ("#56B4E9", "#0072B2", "#000000")
        return [
            Group(f"y from {low:.3g} to {high:.3g}", third == k, shades[k], MARKERS[k])
            for k, (low, high) in enumerate(pairwise(ends))
        ]
    return [
        Group(plain(f"class {label}", _LONGEST_NAME), labels == label, *look(k).values())
        for k, label in enumerate(classes)
    ]


def instance_groups(bags: Bags, y: Any) -> list[Group]:
    """With members per instance, by the instances' own labels or else their bags'."""
    if as_time_table(y) is None and has_several_per_bag(y):
        return groups(bags._instances, flatten_per_instance(y, bags, "y"))
    return [group._replace(members=np.repeat(group.members, bags.sizes)) for group in groups(bags, y)]


def numeric_column(names: Any, feature: Any, levels: Any = ()) -> int:
    """The position of a feature that is given by name or position."""
    names = list(names)
    if isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
        feature = names[feature]
    if feature not in names:
        raise ValueError(f"There is no feature {feature!r}; the features are {preview(names)}.")
    if feature in levels:
        raise ValueError(f"The feature {feature!r} is nominal; choose a numeric one.")
    return names.index(feature)


def spread_over(count: int, most: int) -> np.ndarray:
    """Up to `most` positions, evenly spaced."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def need(model: Any, attribute: str, plot: str, example: str) -> None:
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if not hasattr(model, attribute):
        raise ValueError(f"plot.{plot} takes a fitted model such as {example}; got {type(model).__name__}.")
