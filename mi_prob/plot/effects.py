"""The table of `effect`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mi_prob.plot import style
from mi_prob.study import effects

_FEWEST_FOR_A_LINE = 6


def effect(model: Any, bags: Any, name: Hashable, ax: Axes | None = None, **settings: Any) -> Axes:
    """The mean prediction against one feature or covariate, with intervals. `settings` are those of `mi.effect`."""
    table = effects.effect(model, bags, name, **settings)
    facts = table.attrs
    ylabel = f"Mean {facts['predicted']}"
    if facts["reference"] is not None:
        ylabel = f"Change in the mean {facts['predicted']}\nfrom {name} = {_short(facts['reference'])}"
    ylabel += f"\nwith {facts['prob']:.0%} intervals" * bool(table.lower.notna().any())
    ax = style.axes(ax, str(name), ylabel)
    keys = list(table.columns[1:-3])
    series = list(table.groupby(keys, sort=False)) if keys else [((), table)]
    is_line = table[name].dtype.kind == "f" and table[name].nunique() >= _FEWEST_FOR_A_LINE
    for position, (values, own) in enumerate(series):
        label = style.plain(", ".join(f"{key} {_short(value)}" for key, value in zip(keys, values, strict=True)), 50)
        look: Any = style.look(position) | {"label": label or None}
        if is_line:
            own = own.sort_values(name)
            ax.fill_between(own[name], own.lower, own.upper, color=look["color"], alpha=0.18, linewidth=0)
            ax.plot(own[name], own.estimate, markevery=[-1], **look)
        else:
            places = np.arange(len(own)) + 0.5 * ((position + 0.5) / len(series) - 0.5)
            ax.vlines(places, own.lower, own.upper, color=look["color"])
            ax.plot(places, own.estimate, linestyle="", **look)
            ax.set_xticks(range(len(own)), [style.plain(_short(value), 24) for value in own[name]])
            ax.set_xlim(-0.5, len(own) - 0.5)
    if facts["reference"] is not None:
        ax.axhline(0, color=style.GREY, linewidth=0.8)
    style.legend(ax)
    return ax


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
