"""What a fitted model found: the instances and the features that mattered."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mi_prob._support.checks import check_count
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import as_bags
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.outcomes import fitted_outcome
from mi_prob.plot import style
from mi_prob.plot.study import held_out_importance
from mi_prob.posterior import interval


def instance_scores(
    model: Any,
    bags: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    max_bags: int = 20,
    label: Any = None,
    prob: float = 0.9,
) -> Axes:
    """A row per bag with its instances' scores, and a bar at the bag's own prediction.

    Rows run from the highest prediction to the lowest, spread over all bags. Each bag's top instance is named if
    instances have ids, and has an interval if there is a posterior. With more than two classes, `label` picks one, by
    default the last.
    """
    model, data = final_with_bags(model, as_bags(bags))
    style.need(model, "predict_instances", "instance_scores", "MIPrototypes")
    outcome = fitted_outcome(model)
    what, column = outcome.scored(label)
    of_bags = outcome.columns.bag_scores(model, data)
    if of_bags is None and isinstance(model, LinearModel):
        of_bags = model._bag_scores(data)
    of_bags = None if of_bags is None else of_bags[:, column]
    ranking = [-own.mean() for own in model.predict_instances(data)] if of_bags is None else -of_bags
    order = np.argsort(ranking, kind="stable")[style.spread_over(len(data), check_count(max_bags, "max_bags"))]
    shown = data[order]
    scores = [own[:, column] for own in model.predict_instances(shown)]
    has_intervals = getattr(model, "_posterior", None) and hasattr(model, "predict_instance_intervals")
    ends = model.predict_instance_intervals(shown, prob) if has_intervals else None
    ax = style.axes(ax, what, "Bag", shown.ids)
    flat, rows = np.concatenate(scores), np.repeat(np.arange(len(order)), shown.sizes)
    for group in style.instance_groups(data, y):
        group = group._replace(members=group.members[data._rows(order)])
        name = f"instance, {group.label}" if group.label else "instance"
        look: Any = {"color": group.colour, "marker": group.marker, "alpha": 0.6, "linewidths": 0}
        ax.scatter(flat[group.members], rows[group.members], 22, label=name, zorder=3, **look)
    if of_bags is not None:
        ax.scatter(of_bags[order], range(len(order)), 110, color="black", marker="|", label="bag", zorder=4)
    for row, own in enumerate(scores):
        top = own.argmax()
        if ends is not None:
            low, high = ends[row][top, column]
            legend = None if row else f"{prob:.0%} interval of the top one"
            ax.plot([low, high], [row, row], color=style.GREY, linewidth=1, label=legend)
        if shown.instance_ids is not None:
            name = "top: " + style.plain(shown.split(shown.instance_ids)[row][top], 20)
            ax.annotate(
                name, (1.01, row), xycoords=("axes fraction", "data"), va="center", fontsize="x-small", color=style.GREY
            )
    style.legend(ax)
    return ax


def importance(model: Any, ax: Axes | None = None, *, top: int = 15, prob: float = 0.9) -> Axes:
    """The features that matter most, with intervals if the model has a posterior of them.

    A linear model shows its standardised coefficients, Diverse Density its standardised scales, a two-level model how
    well each feature separates the classes, and a prototype model the effects of its prototypes.
    Covariates are left out; `summary()` or `covariate_coef_` has them. In place of the model it takes the table from
    `feature_importance`, and then shows each feature's own association too.
    """
    if isinstance(model, pd.DataFrame):
        return held_out_importance(model, ax, check_count(top, "top"))
    model = final_with_bags(model, None)[0]
    style.need(model, "_effects", "importance", "MILogistic")
    effects = model._effects()
    means = {name: draws.mean(axis=0) for name, draws in effects.draws.items()}
    order = np.argsort(-np.linalg.norm(list(means.values()), axis=0), kind="stable")[: check_count(top, "top")]
    has_spread = any(len(draws) > 1 for draws in effects.draws.values())
    is_signed = len(getattr(model, "classes_", ())) == 2 and any((values < 0).any() for values in means.values())
    xlabel = effects.quantity + (f" for class {model.pos_label_}" if is_signed else "")
    xlabel += f", with {prob:.0%} intervals" * has_spread
    ax = style.axes(ax, xlabel, effects.noun, [effects.names[k] for k in order])
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    for position, (name, draws) in enumerate(effects.draws.items()):
        rows, look = np.arange(len(order)) + 0.7 * ((position + 0.5) / len(means) - 0.5), style.look(position)
        if has_spread:
            ax.hlines(rows, *interval(draws[:, order], prob).T, color=look["color"], linewidth=1.5)
        ax.scatter(means[name][order], rows, 24, label=style.plain(name) if len(means) > 1 else None, zorder=3, **look)
    style.legend(ax)
    return ax
