"""The subcommands describe, compare and simulate. Each returns the text to print."""

import ast
import inspect
import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._support.checks import check_count, preview
from mi_prob._support.per_bag import is_per_instance, looks_measured, stated_order
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import (
    DEFAULT_MODEL,
    OF_SCORES,
    POOLINGS,
    can_stack,
    family_of,
    make_models,
)
from mi_prob.cli.data import (
    check_new_file,
    check_new_table,
    folds_of,
    has_several_labels,
    kind_of_labels,
    load,
    load_labelled,
    model_settings,
)
from mi_prob.cli.output import as_json, as_records, as_table, write_csv

_FORMATS = {
    "error": "{:.1%}",
    "error_sd": "{:.1%}",
    "rmse": "{:#.4g}",
    "rmse_sd": "{:#.2g}",
    "mae": "{:#.4g}",
    "seconds": "{:.1f}",
}
_HEADINGS = {
    "rps": "RPS",
    "d2": "D2",
    "auc": "AUC",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "r2": "R2",
    "mae": "MAE",
    "p_value": "p",
}


def describe(options: Namespace) -> str:
    bags, y = load(options)
    labels = y if has_several_labels(y, options) else None
    y = y if labels is None else None
    y = np.where(y.event, "event", "censored") if options.event and y is not None else y
    # Without classes, as with a measured label, there would be a row for nearly every bag.
    table = bags.describe(y if y is not None and not is_per_instance(y) and len(set(y.tolist())) <= 20 else None)
    covariates = [] if bags.covariates is None else list(bags.covariates.columns)
    if options.json:
        facts = {"bags": len(bags), "instances": int(bags.sizes.sum()), "features": bags.feature_names}
        return as_json(facts | {"nominal": bags.levels, "covariates": covariates, "classes": as_records(table)})
    lines = [f"{options.data}: {repr(bags).removeprefix('Bags(')[:-1]}", f"Features: {preview(bags.feature_names)}"]
    lines += [f"Nominal: {preview(bags.levels)}"] if bags.levels else []
    if labels is not None:
        lines += [f"Label {name!r}: {own.count():,} bags, {own.nunique():,} values" for name, own in labels.items()]
    elif y is None:
        lines.append("No labels; name their column with --label.")
    cells = table.map(lambda value: f"{value:,.10g}").rename(columns=lambda name: name.replace("_", " "))
    return "\n".join([*lines, "", as_table(cells)])


def compare(options: Namespace) -> str:
    # The other subcommands do not wait for JAX.
    from mi_prob.evaluation.comparison import compare_with_results
    from mi_prob.evaluation.experiment import shared_outcome

    if options.predictions:
        check_new_table(options.predictions, options)
    names = [name for given in options.models or [] for name in given.split(",")]
    bags, y = load_labelled(options, names)
    settings = model_settings(bags, y, options)
    is_several = has_several_labels(y, options)
    if not names and is_several:
        names = [
            f"{family}_stack" if (family := family_of(options)) else DEFAULT_MODEL[kind_of_labels(bags, y, options)]
        ]
    elif not names:
        names = [
            *_stack_if_it_fits(y, bags.groups, options),
            *_usual_models(bags, y, settings["pos_label"], family_of(options)),
        ]
    models = make_models(names, options, settings)
    cv, repeats, method = folds_of(bags, options, usual=(10, 10))
    table, results = compare_with_results(models, bags, y, (cv, repeats, None, options.scoring, options.seed))
    written = []
    if options.predictions:
        parts = pd.concat({key: own.to_frame() for key, own in results.items()}, names=table.index.names)
        written.append(write_csv(options.predictions, parts.reset_index(table.index.names)))
    if is_several:
        if options.json:
            return as_json(
                {"data": options.data, "cv": cv, "repeats": repeats, "seed": options.seed, "models": as_records(table)}
            )
        cells = _cells(table).set_axis(
            pd.Index([f"{label}, {name}" for label, name in table.index], name="label, model")
        )
        return "\n".join([f"{options.data}: {len(bags):,} bags, {method}", "", as_table(cells), *written])
    outcome, _ = shared_outcome(list(models.values())).read(y, bags)
    loss = outcome.metrics.figures[0]
    classes = outcome.attributes().get("classes_", ())
    pos_label = outcome.attributes().get("pos_label_")
    baseline = table.pop(f"baseline_{loss}").iloc[0]
    if options.json:
        settings = {"data": options.data, "cv": cv, "repeats": repeats, "seed": options.seed}
        settings |= {"pos_label": pos_label} if len(classes) else {}
        return as_json(settings | {f"baseline_{loss}": baseline, "models": as_records(table)})
    table.loc[f"({outcome.metrics.baseline_name})", loss] = baseline
    cells = _cells(table)
    facts = [f"{len(bags):,} bags", method]
    if len(classes):
        facts.append(f"positive class {pos_label!r}" if len(classes) == 2 else f"{len(classes)} classes")
    lines = [f"{options.data}: {', '.join(facts)}", "", as_table(cells)]
    tested = "error" if loss == "rmse" else _HEADINGS.get(loss, loss)
    lines += ["", f"p: corrected resampled t-test of the {tested} against the first model's."] if "p" in cells else []
    return "\n".join([*lines, *written])


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    """Only the first figure and any AUC show their intervals, so that a row fits a terminal."""
    loss = table.columns[0]

    def as_text(column: pd.Series) -> pd.Series:
        name = re.sub("^baseline_|_lower$|_upper$", "", column.name)
        return column.map(_FORMATS.get(name, "{:.3f}").format, na_action="ignore").astype(object)

    cells = table.apply(as_text)
    shown = cells.drop(columns=cells.filter(regex="_lower$|_upper$").columns)
    for name in cells.columns.intersection([loss, "auc"]):
        ends = (
            cells[f"{name}_lower"].str.cat(cells[f"{name}_upper"], " to ") if cells[f"{name}_upper"].count() else None
        )
        shown[f"{_HEADINGS.get(name, name)} 95%"] = ends
    shown = shown.dropna(axis=1, how="all").fillna("")
    return shown.rename(columns=_HEADINGS | {f"{loss}_sd": "sd", f"baseline_{loss}": "baseline"})


def _stack_if_it_fits(y: Any, groups: Any, options: Namespace) -> list[str]:
    if not can_stack(len(y), groups, options) or is_per_instance(y):
        return []
    if family := family_of(options):
        return [f"{family}_stack"]
    return [DEFAULT_MODEL["measured labels" if looks_measured(y) else "classes"]]


def _usual_models(bags: Bags, y: np.ndarray, pos_label: Any, family: str | None) -> Sequence[str]:
    if family:
        return [f"{family}_{rule}" for rule in OF_SCORES]
    if is_per_instance(y):
        return ["semi_mi"]
    if looks_measured(y):
        return [f"regression_{rule}" for rule in OF_SCORES]
    if len(np.unique(y)) > 2:
        return ["geometric", "arithmetic"]
    pos_label = (stated_order(y) or np.unique(y))[-1] if pos_label is None else pos_label
    return [*POOLINGS, "at_least_2"] if (bags.sizes[y == pos_label] >= 2).all() else POOLINGS


def simulate(options: Namespace) -> str:
    check_new_file(options.output, options)
    simulator = getattr(mi.simulate, options.simulator)
    known = [name for name in inspect.signature(simulator).parameters if name not in ("n_bags", "random_state")]
    settings = {}
    for setting in options.set or []:
        name, _, text = setting.partition("=")
        if name not in known or not text:
            raise ValueError(f"--set takes NAME=VALUE with a name among {preview(known)}; got {setting!r}.")
        try:
            settings[name] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            settings[name] = text
    if match := re.fullmatch(r"(?:at_least_|AtLeast\()(\d+)\)?", str(settings.get("pooling"))):
        settings["pooling"] = mi.AtLeast(int(match[1]))
    sim = simulator(options.bags, random_state=check_count(options.seed, "--seed", least=0), **settings)
    mi.write_bags(options.output, sim.bags, sim.y)
    params = {name: values.tolist() for name, values in sim.params.items()}
    if options.json:
        return as_json({"file": options.output, "bags": len(sim.y), "params": params})
    truth = [f"{name}: {value}" for name, value in params.items()]
    return "\n".join([f"Wrote {sim.bags!r} to {options.output}", *truth])
