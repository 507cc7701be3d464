"""The results of cross-validation and comparison."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from mi_prob._support.checks import check_count, preview
from mi_prob._support.per_bag import is_per_instance
from mi_prob.outcomes.metrics.evaluation import Evaluation
from mi_prob.plot import style

_BASELINES = {"error": "majority class", "rmse": "predicting the mean", "concordance": "chance"}


def comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table from `compare` or `compare_loo`, best first, with error bars.

    The spread over repeats shows only how much the folds matter; `p_value` says whether models differ.
    """
    columns = list(getattr(table, "columns", ()))
    if figure := next((name for name in columns if f"{name}_sd" in columns), None):
        spread, meaning, xlabel = f"{figure}_sd", "sd over repeats", f"Cross-validated {style.figure_name(figure)}"
    elif "elpd_diff" in columns:
        figure, spread, meaning = "elpd_diff", "diff_se", "standard error"
        xlabel = "Leave-one-out log density below the best"
    else:
        raise ValueError("plot.comparison takes the table that mi.compare or mi.compare_loo returns.")
    baseline = _BASELINES.get(figure, "without features")
    is_reliable = table.get("reliable", pd.Series(True, table.index))
    names = [
        f"{', '.join(map(str, name)) if isinstance(name, tuple) else name}{'' if ok else ' (unreliable)'}"
        for name, ok in is_reliable.items()
    ]
    ax = style.axes(ax, xlabel + f" ± {meaning}" * bool(table[spread].notna().any()), "Model", names)
    ax.errorbar(
        table[figure], range(len(table)), xerr=table[spread].fillna(0), linestyle="", capsize=3, **style.look(0)
    )
    if f"baseline_{figure}" in table:
        ax.axvline(table[f"baseline_{figure}"].iloc[0], color=style.GREY, linestyle="--", linewidth=1, label=baseline)
        ax.set_xlim(left=None if figure == "concordance" else 0)
    if figure == "error":
        style.in_percent(ax.xaxis)
    style.legend(ax)
    return ax


def predictions(result: Any, ax: Axes | None = None) -> Axes:
    """Held-out predictions of a measurement or a count against the truth, from `evaluate` or `cross_validate`.

    Repeats are averaged. It also takes a dict of results by name.
    """
    named = result if isinstance(result, Mapping) else {None: result}
    if not all(isinstance(own, Evaluation) and "rmse" in own._metrics.figures for own in named.values()):
        raise ValueError("plot.predictions takes what evaluate or cross_validate returns for a regressor.")
    ax = style.axes(ax, "Predicted", "True", size=(4.8, 4.8))
    for position, (name, own) in enumerate(named.items()):
        cases = np.concatenate([each.cases for each in own._held_out.sets])
        means = own.to_frame().groupby(cases)[["prediction", "truth"]].mean()
        label = None if name is None else style.plain(name)
        ax.scatter(means.prediction, means.truth, 18, label=label, alpha=0.6, linewidths=0, **style.look(position))
    middle = means.truth.mean()
    ax.axline((middle, middle), slope=1, color=style.GREY, linestyle="--", linewidth=1)
    style.legend(ax)
    return ax


def calibration(predictions: Any, y: Any = None, ax: Axes | None = None, *, bins: int = 6, label: Any = None) -> Axes:
    """How often a class comes true, against its predicted probability, in bins of equally many bags.

    `predictions` is what `cross_validate` or `evaluate` returns, or a dict of such by name. It may also be
    `predict_proba` of bags that the model was not fitted to, with their `y` in the same order. It shows the class
    `label`; by default the positive one of two, and of more each bag's most probable. Bars are 90% binomial intervals.
    """
    named = predictions if isinstance(predictions, Mapping) else {None: predictions}
    named = {name: _Probabilities.of(own) if isinstance(own, Evaluation) else own for name, own in named.items()}
    curves = {name: _claims(each, y, label) for name, each in named.items()}
    whats = {curve[2] for curve in curves.values()}
    what = whats.pop() if len(whats) == 1 else "the positive class"
    ax = style.axes(ax, f"Predicted probability of {what}", "Share of cases in which it is true")
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1, label="calibrated")
    for position, (name, (claimed, is_true, _)) in enumerate(curves.items()):
        tested = ~np.isnan(claimed)
        repeats, claimed, is_true = tested.sum() / tested.any(axis=0).sum(), claimed[tested], is_true[tested]
        edges = np.quantile(claimed, np.linspace(0, 1, check_count(bins, "bins") + 1)[1:-1])
        table = pd.DataFrame({"claimed": claimed, "share": is_true}).groupby(np.digitize(claimed, edges))
        means, counts = table.mean(), table.size() / repeats  # Repeats test the same bags again.
        ends = stats.beta(means.share * counts + 0.5, (1 - means.share) * counts + 0.5).interval(0.9)
        look = style.look(position)
        ax.vlines(means.claimed, *ends, color=look["color"], alpha=0.5, linewidth=1)
        ax.plot(means.claimed, means.share, label="observed" if name is None else style.plain(name), **look)
    style.legend(ax)
    return ax


class _Probabilities(NamedTuple):
    probabilities: np.ndarray
    """(repeats, cases, classes), with NaN where a case was not tested."""
    labels: np.ndarray
    classes: np.ndarray
    pos_label: Any

    @classmethod
    def of(cls, result: Evaluation) -> "_Probabilities":
        metrics: Any = result._metrics
        if not hasattr(metrics, "classes"):
            raise ValueError(f"plot.calibration takes a classifier's result, and this one is of {metrics.kind}.")
        truth, repeats = result._held_out.truth, result._held_out.pooled()
        values = np.full((len(repeats), len(truth), len(metrics.classes)), np.nan)
        for own in repeats:
            values[own.repeat, own.cases] = own.predictions.kept
        return cls(values, metrics.classes[truth], metrics.classes, metrics.pos_label)


def _claims(predictions: Any, y: Any, label: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """(repeats, cases): a probability and whether its class is the true one; and which class that is."""
    if y is None and not hasattr(predictions, "labels"):
        raise ValueError("plot.calibration takes a classifier's CVResult, or probabilities and y.")
    labels = getattr(predictions, "labels", None)
    labels = (np.concatenate(list(y)) if is_per_instance(y) else np.asarray(y)) if labels is None else labels
    classes = getattr(predictions, "classes", np.unique(labels))
    if label is None and len(classes) == 2:
        label = getattr(predictions, "pos_label", None)
    values = getattr(predictions, "probabilities", predictions)
    values = np.vstack(values) if isinstance(values, list) and np.ndim(values[0]) == 2 else np.asarray(values)
    if values.ndim == 1:
        values = np.column_stack([1 - values, values][:: -1 if label == classes[0] else 1])
    if values.dtype.kind != "f" or values.shape[-2:] != (len(labels), len(classes)) or np.isnan(values).all():
        raise ValueError(
            f"plot.calibration takes a classifier's CVResult or probabilities of shape ({len(labels)}, {len(classes)})."
        )
    values = values.reshape(-1, *values.shape[-2:])
    if label is not None and label not in classes.tolist():
        raise ValueError(f"label={label!r} is not among the classes {preview(classes)}.")
    if label is not None or len(classes) == 2:
        k = 1 if label is None else classes.tolist().index(label)
        return values[..., k], np.broadcast_to(labels == classes[k], values.shape[:2]), f"class {classes[k]}"
    return values.max(axis=2), classes[values.argmax(axis=2)] == labels, "the most probable class"
