"""The subcommand evaluate."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import mi_prob as mi
from mi_prob._support.progress import watched
from mi_prob.cli.data import check_new_figure, check_new_table, folds_of, load_labelled, no_labels
from mi_prob.cli.fitting import model_of
from mi_prob.cli.like_training import load_like
from mi_prob.cli.output import as_json, as_records, as_table, write_csv, write_figure
from mi_prob.evaluation.by_label import ResultsByLabel
from mi_prob.io.paths import as_path

_FOR_FITTING = ("splits", "cv", "repeats", "ridge", "class_weight", "order", "exposure", "trials", "group_effects")


def evaluate(options: Namespace) -> str:
    for path in filter(None, (options.output, options.predictions)):
        check_new_table(path, options)
    if options.output and options.predictions and as_path(options.output) == as_path(options.predictions):
        raise ValueError("--output and --predictions name the same file.")
    if options.plot:
        check_new_figure(options.plot, options)
    is_saved = as_path(options.model_file).is_file() or "." in options.model_file
    result, method = (_on_a_new_cohort if is_saved else _cross_validated)(options)
    written = [write_csv(options.output, result.table.reset_index())] if options.output else []
    written += [write_csv(options.predictions, result.to_frame())] if options.predictions else []
    written += [_plot(options.plot, result)] if options.plot else []
    details = {} if isinstance(result, ResultsByLabel) else _details(result)
    if options.json:
        facts = {name: as_records(own) if isinstance(own, pd.DataFrame) else own for name, own in details.items()}
        return as_json({"data": options.data, "method": method, "table": as_records(result.table)} | facts)
    is_several = isinstance(result, ResultsByLabel)
    title = f"{len(result)} label" + "s" * (len(result) > 1) if is_several else result._title()
    table = (result._brief() if is_several else result.table).dropna(how="all")
    cells = table.map(
        lambda value: "" if pd.isna(value) else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
    )
    lines = [f"{options.data}: {title}, {method}, with 95% intervals", "", as_table(cells)]
    if "confusion_matrix" in details:
        counts = details["confusion_matrix"].round(1).map("{:,.10g}".format).rename(columns=str)
        lines += ["", as_table(counts.rename_axis("true \\ predicted"))]
    if "log_rank_p" in details:
        lines += ["", f"Log-rank test for a trend over three risk groups: p = {details['log_rank_p']:.2g}"]
    return "\n".join([*lines, *written])


def _on_a_new_cohort(options: Namespace) -> tuple[Any, str]:
    for name in (*_FOR_FITTING, "pos_label", "sensitivity"):
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} is for a model's name. A saved model is judged as it is.")
    model = mi.load(options.model_file, trusted=options.trusted or ())
    bags, y = load_like(options, model, labelled=True)
    if y is None:
        raise no_labels(options)
    if isinstance(model, mi.MultiOutput) and not isinstance(y, pd.DataFrame):
        y = pd.DataFrame({getattr(bags._roles, "label", None): y})
    with watched("predicting"):
        return mi.evaluate(model, bags, y, scoring=options.scoring), f"judged by {options.model_file}"


def _cross_validated(options: Namespace) -> tuple[Any, str]:
    options.model = options.model_file
    bags, y = load_labelled(options, [options.model])
    model = model_of(options.model, bags, y, options)
    cv, repeats, method = folds_of(bags, options, usual=(5, 1))
    return mi.cross_validate(model, bags, y, cv, repeats, None, options.scoring, options.seed), method


def _details(result: Any) -> dict[str, Any]:
    if hasattr(result._metrics, "classes"):
        return {"confusion_matrix": result.confusion_matrix()}
    return {"log_rank_p": result.log_rank_p()} if result._metrics.kind == "survival times" else {}


def _plot(path: str, result: Any) -> str:
    """The figures that the kind of label has, side by side."""
    is_several = isinstance(result, ResultsByLabel)
    metrics = (next(iter(result.values())) if is_several else result)._metrics
    plots: list[Callable[..., Any]] = [mi.plot.roc] if "auc" in metrics.figures else []
    if hasattr(metrics, "classes"):
        plots += [mi.plot.calibration] * _has_probabilities(result)
        plots += [] if is_several else [mi.plot.confusion]
    elif metrics.kind == "survival times":
        plots = [mi.plot.survival]
    else:
        plots = [mi.plot.predictions]
    return write_figure(path, [partial(plot, result) for plot in plots], (6.0, 5.5))


def _has_probabilities(result: Any) -> bool:
    return any(name.startswith("probability_") for name in result.to_frame())
