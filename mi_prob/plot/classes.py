"""How a classifier ranks and decides held-out bags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from mi_prob._support.checks import preview
from mi_prob.outcomes.metrics.evaluation import Evaluation
from mi_prob.plot import style


def roc(result: Any, ax: Axes | None = None, *, label: Any = None) -> Axes:
    """The ROC curve of what `evaluate` or `cross_validate` returns, or of each in a dict, with the AUC's 95% interval.

    Repeats are averaged at each false positive rate, and a marker shows where `predict` decides. With more than two
    classes there is a curve for each against the rest, or for `label` alone.
    """
    named = result if isinstance(result, Mapping) else {None: result}
    curves = [(name, own, each) for name, own in named.items() for each in _classes_to_draw(own, label)]
    ax = style.axes(ax, "False positive rate (1 − specificity)", "True positive rate (sensitivity)", size=(4.8, 5.0))
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1)
    for position, (name, own, index) in enumerate(curves):
        classes = own._metrics.classes
        parts = [] if name is None else [style.plain(name, 30)]
        parts += [style.plain(f"class {classes[index]}", 30)] if len(classes) > 2 or name is None else []
        auc = "AUC {:.3f} ({:.3f} to {:.3f})".format(*own._auc_of(index))
        look = style.look(position)
        ax.plot(*_mean_curve(own, index), color=look["color"], label=f"{', '.join(parts)}: {auc}")
        ax.plot(*_decision(own, index), linestyle="", **look)
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    style.legend(ax)
    return ax


def _classes_to_draw(result: Any, label: Any) -> list[int]:
    if not isinstance(result, Evaluation) or "auc" not in result._metrics.figures:
        raise ValueError("plot.roc takes what evaluate or cross_validate returns for a classifier.")
    metrics: Any = result._metrics
    classes = metrics.classes.tolist()
    if label is not None and label not in classes:
        raise ValueError(f"label={label!r} is not among the classes {preview(classes)}.")
    present = np.unique(result._held_out.truth[result._held_out.tested_cases]).tolist()
    if label is None and len(classes) > 2:
        return present
    if (index := classes.index(metrics.pos_label if label is None else label)) not in present:
        raise ValueError(f"No tested bag has the class {classes[index]!r}.")
    return [index]


def _mean_curve(result: Any, index: int) -> tuple[np.ndarray, np.ndarray]:
    curves = []
    for own in result._held_out.pooled():
        is_positive = result._held_out.truth[own.cases] == index
        scores = result._metrics.scores_for(own.predictions, index)
        if np.isnan(scores).any():
            raise ValueError("The model gives neither probabilities nor scores, so it has no ROC curve.")
        if is_positive.any() and not is_positive.all():
            curves.append(roc_curve(is_positive, np.unique(scores, return_inverse=True)[1])[:2])
    corners = np.unique(np.concatenate([rates for rates, _ in curves]))
    # Just before and after each corner, since a curve may rise straight up there.
    grid = np.column_stack([corners - 1e-9, corners + 1e-9]).ravel()
    return grid.clip(0, 1), np.mean([np.interp(grid, *own) for own in curves], axis=0)


def _decision(result: Any, index: int) -> tuple[float, float]:
    sets = result._held_out.sets
    is_called = np.concatenate([own.predictions.predicted for own in sets]) == index
    is_positive = np.concatenate([result._held_out.truth[own.cases] for own in sets]) == index
    return is_called[~is_positive].mean(), is_called[is_positive].mean()


def confusion(result: Any, ax: Axes | None = None) -> Axes:
    """The confusion matrix of what `evaluate` or `cross_validate` returns, shaded by the share of each true class."""
    if not isinstance(result, Evaluation):
        raise ValueError("plot.confusion takes what evaluate or cross_validate returns for one label.")
    counts = result.confusion_matrix()
    shares = counts.to_numpy() / np.maximum(counts.to_numpy().sum(axis=1, keepdims=True), 1e-9)
    side = 2.4 + 0.7 * len(counts)
    ax = style.axes(ax, "Predicted", "True", size=(side + 0.4, side))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [style.plain(name, 24) for name in counts.index]
    slant: Any = {"rotation": 30, "ha": "right"} if max(map(len, names)) > 8 else {}
    ax.set_xticks(range(len(names)), names, **slant)
    ax.set_yticks(range(len(names)), names)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{round(counts.iat[row, column], 1):,.10g}\n{share:.0%}"
        ax.text(column, row, text, ha="center", va="center", color="white" if share > 0.55 else "black")
    ax.spines[:].set_visible(False)
    return ax
