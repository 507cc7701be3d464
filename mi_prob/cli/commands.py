"""What each subcommand does. Each returns the text to print."""

from __future__ import annotations

import ast
import inspect
import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._checks import check_classes, check_count, preview
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DATASETS, POOLINGS, make_model
from mi_prob.io.frames import NameOrPosition


def describe(options: Namespace) -> str:
    bags, y = _load(options)
    # Without classes, as with a measured label, there would be a row for nearly every bag.
    table = bags.describe(y if y is not None and len(set(y.tolist())) <= 20 else None)
    covariates = [] if bags.covariates is None else list(bags.covariates.columns)
    if options.json:
        facts = {"bags": len(bags), "instances": len(bags.instances), "features": bags.feature_names}
        return _json(facts | {"nominal": bags.levels, "covariates": covariates, "classes": _records(table)})
    lines = [f"{options.data}: {repr(bags).removeprefix('Bags(')[:-1]}", f"Features: {preview(bags.feature_names)}"]
    lines += [f"Nominal: {preview(bags.levels)}"] if bags.levels else []
    lines += ["No labels; name their column with --label."] if y is None else []
    cells = table.map(lambda value: f"{value:,.10g}").rename(columns=lambda name: name.replace("_", " "))
    return "\n".join([*lines, "", _table(cells)])


def compare(options: Namespace) -> str:
    bags, y, groups = _load_grouped(options) if options.groups else (*_load(options), None)
    if y is None:
        raise ValueError(f"{options.data} has no labels; name their column with --label.")
    classes = check_classes(y, bags)[1].tolist()
    by_text = {str(label).lower(): label for label in classes} | {str(label): label for label in classes}
    pos_label = (
        classes[-1]
        if options.pos_label is None
        else by_text.get(options.pos_label, by_text.get(options.pos_label.removesuffix(".0"), options.pos_label))
    )
    usual = [*POOLINGS, "at_least_2"] if (bags.sizes[y == pos_label] >= 2).all() else POOLINGS
    names = [name for given in options.models or usual for name in given.split(",")]
    models = {name: make_model(name, options.ridge, options.seed, pos_label) for name in names}
    repeats = 1 if options.cv == "loo" else options.repeats
    table = mi.compare(models, bags, y, options.cv, repeats, groups, options.scoring, options.seed)
    baseline = table.pop("baseline_error").iloc[0]
    if options.json:
        settings = {"data": options.data, "cv": options.cv, "repeats": repeats, "seed": options.seed}
        return _json(settings | {"pos_label": pos_label, "baseline_error": baseline, "models": _records(table)})
    table.loc["(majority class)", "error"] = baseline
    formats = {"error": "{:.1%}", "error_sd": "{:.1%}", "seconds": "{:.1f}"}
    cells = table.apply(lambda column: column.map(formats.get(column.name, "{:.3f}").format, na_action="ignore"))
    cells = cells.dropna(axis=1, how="all").fillna("")
    cells = cells.rename(columns={"error_sd": "sd", "auc": "AUC", "log_loss": "log loss", "p_value": "p"})
    protocol = "leave-one-out" if options.cv == "loo" else f"{repeats} x {options.cv} folds"
    lines = [f"{options.data}: {len(bags):,} bags, {protocol}, positive class {pos_label!r}", "", _table(cells)]
    lines += ["", "p: corrected resampled t-test of the error against the first model's."] if "p" in cells else []
    return "\n".join(lines)


def simulate(options: Namespace) -> str:
    if Path(options.output).expanduser().exists() and not options.force:
        raise ValueError(f"{options.output} exists; pass --force to replace it.")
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
        return _json({"file": options.output, "bags": len(sim.y), "params": params})
    return "\n".join(
        [f"Wrote {sim.bags!r} to {options.output}", *(f"{name}: {value}" for name, value in params.items())]
    )


def _load(options: Namespace, **changes: list[str]) -> tuple[Bags, np.ndarray | None]:
    reading = {name: getattr(options, name) for name in ("sep", "decimal", "encoding", "skip_rows", "sheet")}
    reading["sep"] = "\t" if options.sep in (r"\t", "tab") else options.sep
    reading["header"] = False if options.no_header else None
    for name in ("bag", "label", "instance_id", "covariates", "drop", "nominal"):
        given = changes.get(name, getattr(options, name)) or []
        reading[name] = [NameOrPosition(column) for column in ([given] if isinstance(given, str) else given)] or None
    reading = {name: value for name, value in reading.items() if value is not None}
    if Path(options.data).expanduser().is_file():
        return mi.read_bags(options.data, **reading)
    if options.data.lower() not in DATASETS:
        raise ValueError(f"There is no file {options.data!r}, and the bundled data sets are {', '.join(DATASETS)}.")
    if reading:
        raise ValueError(f"{options.data} is a bundled data set, to which the flags for reading a file do not apply.")
    return getattr(mi.datasets, f"load_{options.data.lower()}")()


def _load_grouped(options: Namespace) -> tuple[Bags, np.ndarray | None, np.ndarray]:
    """The groups are names, so a first reading takes them as it would instance ids: as written."""
    column, covariates, drop = options.groups, options.covariates or [], options.drop or []
    others = {"covariates": covariates, "drop": [*drop, *filter(None, [options.instance_id])]}
    try:
        named, _ = _load(options, instance_id=[column], **{k: [c for c in v if c != column] for k, v in others.items()})
    except ValueError as error:
        raise ValueError(
            str(error).replace("for instance_id=", "for --groups").replace("as instance_id", "as groups")
        ) from None
    assert named.instance_ids is not None
    values = [pd.unique(names) for names in named.split(named.instance_ids)]
    for bag, found in zip(named.ids, values, strict=True):
        if len(found) > 1:
            raise ValueError(f"Bag {bag} is in more than one group: {preview(found)}.")
    return *_load(options, drop=drop if column in covariates else [*drop, column]), np.concatenate(values)


def _table(cells: pd.DataFrame) -> str:
    """Names to the left and figures to the right."""
    rows = [[cells.index.name, *cells.columns], *([str(name), *row] for name, row in cells.iterrows())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.reset_index().to_json(orient="records", double_precision=15))


def _json(facts: dict[str, Any]) -> str:
    return json.dumps(facts, indent=2, default=str)
