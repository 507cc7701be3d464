"""The models of the features: their cut-point, TLD's likelihood, and empirical Bayes's shrinkage."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm, to_rgba
from matplotlib.ticker import LogLocator, NullLocator

from mi_prob._support.checks import check_count, preview
from mi_prob._support.per_bag import check_one_per_bag
from mi_prob.bags import as_bags
from mi_prob.plot import style

_GRID = 48
_DROPS = [0, 1, 3, 10, 30, 100, 300]


def cut_point(model: Any, bags: Any, y: Any, ax: Axes | None = None, *, bins: int = 30) -> Axes:
    """Each class's distribution of the log-odds by Bayes' rule, with the model's cut-point beside 0."""
    style.need(model, "cut_point_", "cut_point", "TLD")
    if len(model.classes_) != 2:
        raise ValueError("A cut-point needs two classes.")
    data = as_bags(bags)
    scores = model._log_odds_by_bayes_rule(data)
    # A few bags with enormous log-odds would squeeze all others into one bar.
    first, third = np.quantile(scores, [0.25, 0.75])
    low, high = max(scores.min(), first - 3 * (third - first)), min(scores.max(), third + 3 * (third - first))
    is_clipped = low > scores.min() or high < scores.max()
    ax = style.axes(
        ax, f"Log-odds of {model.pos_label_} by Bayes' rule" + " (outliers in the end bars)" * bool(is_clipped), "Bags"
    )
    edges = np.histogram_bin_edges([low, high], check_count(bins, "bins"))
    for position, group in enumerate(style.groups(data, y)):
        counts = np.histogram(np.clip(scores[group.members], low, high), edges)[0]
        fill: Any = {"facecolor": to_rgba(group.colour, 0.25), "edgecolor": group.colour, "hatch": "//" * position}
        ax.stairs(counts, edges, fill=True, linewidth=1.2, label=group.label, **fill)
    ax.axvline(0, color=style.GREY, linestyle=":", label="0")
    ax.axvline(model.cut_point_, color="black", label=f"cut-point {model.cut_point_:.3g}")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    style.legend(ax)
    return ax


def tld_likelihood(
    model: Any, bags: Any, y: Any, feature: Any = 0, ax: Axes | None = None, *, label: Any = None
) -> Axes:
    """The log-likelihood of one feature and class over a and b, with w and m at the fitted `TLD`'s values.

    `label` is the class, by default `pos_label_`. A long ridge means that the bags fix the ratio of a to b, which is
    the typical variance, but not how much their variances differ.
    """
    style.need(model, "_log_likelihood_over", "tld_likelihood", "TLD")
    data, classes = as_bags(bags), model.classes_.tolist()
    label = model.pos_label_ if label is None else label
    members = check_one_per_bag(y, data, "labels") == label
    if label not in classes or not members.any():
        raise ValueError(f"label={label!r} must be among the classes {preview(classes)}, and have bags.")
    column = style.numeric_column(model.encoded_feature_names_, feature)
    name, (a, b) = model.encoded_feature_names_[column], (model.params_[p][classes.index(label), column] for p in "ab")
    if np.isnan(a):
        raise ValueError(f"The model left out {name!r}, which does not vary.")
    factors = np.geomspace(1 / 8, 8, _GRID + 1)
    across, up = np.meshgrid(factors, factors)
    values = model._log_likelihood_over(data[members], classes.index(label), column, across.ravel(), up.ravel())
    ax = style.axes(ax, f"a, for {name} in class {label}", "b")
    drop = values.max() - values.reshape(up.shape)
    colours: Any = {"cmap": f"{style.SEQUENTIAL}_r", "norm": SymLogNorm(1, vmin=0, vmax=600)}
    filled = ax.contourf(a * across, b * up, drop, _DROPS, extend="max", **colours)
    ax.figure.colorbar(filled, ax=ax, label="Log-likelihood below its maximum", format="%g")
    ax.plot(a, b, "o", color="white", markeredgecolor="black", label=f"fit: a = {a:.3g}, b = {b:.3g}")
    ax.set(xscale="log", yscale="log")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    style.legend(ax)
    return ax


def shrinkage(
    model: Any,
    bags: Any,
    feature: Any = 0,
    ax: Axes | None = None,
    *,
    standard_errors: Any = None,
    trials: Any = None,
    prob: float = 0.9,
    max_bags: int = 25,
) -> Axes:
    """Each bag's observed mean, and the estimate and interval to which a fitted `EmpiricalBayes` shrinks it.

    Rows run from the highest observed mean to the lowest, spread over all bags, and give the bag's size.
    """
    style.need(model, "log_likelihood_", "shrinkage", "EmpiricalBayes")
    table = model.posterior(bags, prob, standard_errors, trials)
    data = model._new_data(bags, standard_errors, trials)[0]
    if "component" in table.index.names:
        table = table.xs(0, level="component")
    names = table.index.unique("feature")
    name = names[style.numeric_column(names, feature)]
    table = table.xs(name, level="feature").assign(count=data.sizes).sort_values("observed", ascending=False)
    table = table.iloc[style.spread_over(len(table), check_count(max_bags, "max_bags"))]
    has_sizes, rows = data.sizes.max() > 1, np.arange(len(table))
    labels = [f"{bag} ({count})" if has_sizes else bag for bag, count in table["count"].items()]
    ax = style.axes(ax, name, "Bag (instances)" if has_sizes else "Bag", labels)
    ax.hlines(rows, table.observed, table["mean"], color=style.COLOURS[1], linestyle=":", linewidth=1)
    ax.hlines(rows, table.lower, table.upper, color=style.COLOURS[0], linewidth=1.5)
    ax.scatter(table.observed, rows, 24, marker="x", color=style.COLOURS[1], label="observed mean", zorder=3)
    ax.scatter(table["mean"], rows, 24, label=f"estimate, {prob:.0%} interval", zorder=4, **style.look(0))
    style.legend(ax)
    return ax
