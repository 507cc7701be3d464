"""Read the data that the flags describe, and find out what kind of labels it has."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import is_per_instance
from mi_prob._support.progress import watched
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DATASETS, plain_name
from mi_prob.io.columns.roles import COLUMN_OPTIONS, NameOrPosition, as_list, find_columns
from mi_prob.io.folders import TABLE_NAMES
from mi_prob.io.paths import as_path

_PLAIN_OPTIONS = (
    *("decimal", "thousands", "encoding", "skip_rows", "sheet", "labels", "dataset", "features"),
    *("in_memory", "skip_empty", "skip_unlabelled", "event_value"),
)


def load(options: Namespace, adjust: Any = None, **changes: Any) -> tuple[Bags, Any]:
    """`adjust(names, roles)` gives the final roles of a table's columns."""
    reading = {name: getattr(options, name) for name in _PLAIN_OPTIONS}
    reading["sep"] = _separator(options.sep)
    reading["header"] = False if options.no_header else None
    reading["instance_labels"] = options.instance_labels or None
    reading["labels_options"] = options.labels_options and dict(map(_option_of_labels, options.labels_options))
    for name in (*COLUMN_OPTIONS, "drop", "nominal"):
        given = changes.get(name, getattr(options, name, None))
        means_none = given == [] and name in ("label", "groups")
        reading[name] = [NameOrPosition(column) for column in as_list(given)] if given or means_none else None
    if reading["censored"]:
        reading["event"] = None
    if adjust:
        drop = reading["drop"]
        reading["drop"] = lambda names, roles: adjust(names, roles | {"drop": drop})
    reading = {name: value for name, value in reading.items() if value is not None}
    if names_a_path(options.data):
        with watched("reading"):
            return mi.read_bags(options.data, **reading)
    if options.data.lower() not in DATASETS:
        raise ValueError(f"There is no file {options.data!r}, and the bundled data sets are {', '.join(DATASETS)}.")
    if any(value != [] for value in reading.values()):
        raise ValueError(f"{options.data} is a bundled data set, to which the flags for reading a file do not apply.")
    return getattr(mi.datasets, f"load_{options.data.lower()}")()


def _separator(typed: str | None) -> str | None:
    return "\t" if typed in (r"\t", "tab") else typed


def _option_of_labels(typed: str) -> tuple[str, Any]:
    name, is_pair, text = typed.partition("=")
    if not is_pair:
        raise ValueError(f"--labels-options takes NAME=VALUE; got {typed!r}.")
    match name := name.replace("-", "_"):
        case "sep":
            return name, _separator(text)
        case "header":
            return name, {"true": True, "false": False}.get(text.lower(), text)
        case "skip_rows" if text.isdigit():
            return name, int(text)
    return name, text


def load_labelled(options: Namespace, names: Sequence[str]) -> tuple[Bags, Any]:
    """For fitting the models of these names."""
    options.instance_labels |= "semi_mi" in map(plain_name, names)
    _add_implied_covariates(options)
    bags, y = load(options)
    if y is None:
        raise no_labels(options)
    return bags, y


def no_labels(options: Namespace) -> ValueError:
    return ValueError(f"{options.data} has no labels; name their column with --label.")


def has_several_labels(y: Any, options: Namespace) -> bool:
    return isinstance(y, pd.DataFrame) and not options.event


def each_label(bags: Bags, y: Any, options: Namespace) -> list[Any]:
    """The values of each, without the missing ones."""
    if not has_several_labels(y, options):
        return [y]
    from mi_prob.evaluation.by_label import split_labels  # A command with one label may not need JAX.

    return [label.values for label in split_labels(y, bags)]


def kind_of_labels(bags: Bags, y: Any, options: Namespace) -> str:
    from mi_prob.outcomes import guessed_outcome

    if len(kinds := sorted({guessed_outcome(own).kind for own in each_label(bags, y, options)})) > 1:
        raise ValueError(f"The labels are a mix of {' and '.join(kinds)}. Run the command for each kind on its own.")
    return kinds[0]


def folds_of(bags: Bags, options: Namespace, usual: tuple[int, int]) -> tuple[Any, int, str]:
    """`cv`, `repeats`, and both in words."""
    if options.splits:
        if options.cv is not None or options.repeats is not None:
            raise ValueError("--splits gives the folds, so it does not go with --cv or --repeats.")
        names = [_column_named(bags, typed) for typed in options.splits]
        return names, 1, f"the splits in {preview(names)}"
    if options.cv == "loo":
        return "loo", 1, "leave-one-out"
    cv, repeats = (
        own if given is None else given for given, own in zip((options.cv, options.repeats), usual, strict=True)
    )
    return cv, repeats, f"{repeats} x {cv} folds"


def _column_named(bags: Bags, typed: str) -> str:
    if bags.covariates is not None and typed in bags.covariates:
        return typed
    names = getattr(bags._roles, "columns", [])
    return str(find_columns(names, NameOrPosition(typed), "covariates")[0]) if names else typed


def names_a_path(data: str) -> bool:
    """A folder that happens to be called musk1 does not hide the bundled set."""
    return as_path(data).is_file() or (as_path(data).is_dir() and data.lower() not in DATASETS)


def check_new_file(path: str, options: Namespace) -> None:
    """Before any long work."""
    target = as_path(path)
    inputs = [as_path(given) for name in ("data", "model_file", "labels") if (given := getattr(options, name, None))]
    inputs += [each / name for each in inputs if each.is_dir() for name in TABLE_NAMES]
    if target.exists() and any(each.exists() and each.samefile(target) for each in inputs):
        raise ValueError(f"{path} is an input of this command; write to another file.")
    if target.exists() and not options.force:
        raise ValueError(f"{path} exists; pass --force to replace it.")
    if not target.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")


def check_new_figure(path: str, options: Namespace) -> None:
    if as_path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"A figure is written as .png, .pdf or .svg, and {path} ends in none of those.")
    check_new_file(path, options)


def check_new_table(path: str, options: Namespace) -> None:
    if as_path(path).suffix.lower() in (".arff", ".h5ad", ".parquet", ".tsv", ".xls", ".xlsx"):
        raise ValueError(f"Results are written as CSV, so {path} should end in .csv.")
    check_new_file(path, options)


def class_named(typed: str | None, classes: list[Any]) -> Any:
    by_text = {str(label).lower(): label for label in classes} | {str(label): label for label in classes}
    return typed and by_text.get(typed, by_text.get(typed.removesuffix(".0"), typed))


def model_settings(bags: Bags, y: Any, options: Namespace) -> dict[str, Any]:
    """What the flags say of labels and covariates, in the data's own spelling; None for one that is not given."""
    flat = (
        []
        if options.event
        else [np.hstack(list(own)) if is_per_instance(own) else own for own in each_label(bags, y, options)]
    )
    classes = [label for own in flat for label in np.unique(own).tolist()]
    find = partial(class_named, classes=classes)

    def grades(typed: str) -> list[str]:
        return [typed] if find(typed) in classes else typed.split(",")

    covariate = partial(_column_named, bags)

    def size(typed: str | None) -> Any:
        if typed == "size" and typed in bags.feature_names:
            raise ValueError(
                "'size' could be the column of that name, or the bag's number of instances. Add --covariates size for "
                "the column, or --drop size."
            )
        return (
            covariate(str(typed)) if _names_a_column(typed) else typed if typed in (None, "size") else float(str(typed))
        )

    weights: Any = None if (given := options.class_weight) is None else "balanced"
    if given not in (None, ["balanced"]):
        try:
            weights = {find(name): float(value) for name, value in (each.rsplit("=", 1) for each in given)}
        except ValueError:
            raise ValueError(f"--class-weight takes balanced, or CLASS=WEIGHT; got {preview(given)}.") from None
    return {
        "pos_label": find(options.pos_label),
        "class_weight": weights,
        "order": options.order and [find(part) for each in options.order for part in grades(each)],
        "exposure": size(options.exposure),
        "trials": size(options.trials),
        "group_effects": options.group_effects
        and [typed if "|" in typed else covariate(typed) for typed in options.group_effects],
    }


def _add_implied_covariates(options: Namespace) -> None:
    """A column that a model's flag names need not be listed under --covariates too."""
    groups = [
        *dict.fromkeys(typed.rpartition("|")[2].strip() for typed in options.group_effects or []),
        *(getattr(options, "splits", None) or []),
    ]
    if implied := [*filter(_names_a_column, (options.exposure, options.trials)), *groups]:
        options.covariates = [*(options.covariates or []), *implied]
    if groups and names_a_path(options.data):
        options.nominal = [*(options.nominal or []), *groups]


def _names_a_column(size: str | None) -> bool:
    return size not in (None, "size") and not re.fullmatch(r"[\d.]+(e[+-]?\d+)?", str(size))
