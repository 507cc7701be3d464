"""Read the data that the flags describe, and find out what kind of labels it has."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._checks import is_per_instance, preview
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DATASETS
from mi_prob.io.frames import USUAL_NAMES, IfPresent, NameOrPosition
from mi_prob.io.paths import as_path

# With more distinct numbers than this, a label is taken as measured.
_MOST_CLASSES = 20


def load(options: Namespace, **changes: list[str]) -> tuple[Bags, np.ndarray | None]:
    reading = {
        name: getattr(options, name)
        for name in ("sep", "decimal", "encoding", "skip_rows", "sheet", "labels", "dataset", "in_memory")
    }
    reading["sep"] = "\t" if options.sep in (r"\t", "tab") else options.sep
    reading["header"] = False if options.no_header else None
    reading["instance_labels"] = options.instance_labels or None
    for name in ("bag", "label", "instance_id", "covariates", "drop", "nominal"):
        given = changes.get(name, getattr(options, name)) or []
        listed = [given] if isinstance(given, str) else given
        reading[name] = [each if isinstance(each, IfPresent) else NameOrPosition(each) for each in listed] or (
            [] if name == "label" and name in changes else None
        )
    reading = {name: value for name, value in reading.items() if value is not None}
    if _is_path(options.data):
        return mi.read_bags(options.data, **reading)
    if options.data.lower() not in DATASETS:
        raise ValueError(f"There is no file {options.data!r}, and the bundled data sets are {', '.join(DATASETS)}.")
    if reading:
        raise ValueError(f"{options.data} is a bundled data set, to which the flags for reading a file do not apply.")
    return getattr(mi.datasets, f"load_{options.data.lower()}")()


def load_grouped(options: Namespace) -> tuple[Bags, np.ndarray | None, np.ndarray]:
    """The groups are names, so a first reading takes them as it would instance ids: as written."""
    column, covariates, drop = options.groups, options.covariates or [], options.drop or []
    if as_path(options.data).is_dir():
        return *load(options), load(options, label=[column], covariates=[])[1]  # type: ignore[return-value]
    others = {"covariates": covariates, "drop": [*drop, *filter(None, [options.instance_id])]}
    try:
        named, _ = load(options, instance_id=[column], **{k: [c for c in v if c != column] for k, v in others.items()})
    except ValueError as error:
        raise ValueError(
            str(error).replace("for instance_id=", "for --groups").replace("as instance_id", "as groups")
        ) from None
    assert named.instance_ids is not None
    values = [pd.unique(names) for names in named.split(named.instance_ids)]
    for bag, found in zip(named.ids, values, strict=True):
        if len(found) > 1:
            raise ValueError(f"Bag {bag} is in more than one group: {preview(found)}.")
    return *load(options, drop=drop if column in covariates else [*drop, column]), np.concatenate(values)


def _is_path(data: str) -> bool:
    """A folder that happens to be called musk1 does not hide the bundled set."""
    return as_path(data).is_file() or (as_path(data).is_dir() and data.lower() not in DATASETS)


def load_like(options: Namespace, model: Any) -> Bags:
    """Columns that the flags leave open get the roles that they had in training. Labels are not read."""
    if not _is_path(options.data):
        return load(options)[0]
    before = getattr(model, "_read_with", {})
    encoding = getattr(
        model[0] if hasattr(model, "steps") else getattr(model, "best_estimator_", model), "_encoding", None
    )
    features, covariates = (encoding.features, encoding.covariates) if encoding else (None, None)
    known = {
        "bag": [before.get("bag")],
        "instance_id": [before.get("instance_id")],
        "covariates": covariates.names if covariates else [],
        "nominal": [*features.levels, *covariates.levels] if features and covariates and features.named else [],
    }
    changes: dict[str, list[str]] = {
        flag: [IfPresent(name) for name in names if name] for flag, names in known.items() if not getattr(options, flag)
    }
    if as_path(options.data).is_dir():
        return load(options, **{flag: changes[flag] for flag in changes.keys() & {"bag", "covariates"}}, label=[])[0]
    used = {name.lower() for name in (*features.names, *covariates.names)} if features and covariates else set()
    labels = [options.label or before.get("label"), *(name for name in USUAL_NAMES["label"] if name not in used)]
    unread = [IfPresent(name) for name in (*labels, *(before.get("drop") or ())) if name]
    options.no_header |= before.get("no_header", False)
    return load(options, **changes, drop=[*(options.drop or ()), *unread], label=[])[0]


def check_new_file(path: str, options: Namespace) -> None:
    """Before any long work."""
    target = as_path(path)
    inputs = [as_path(getattr(options, name)) for name in ("data", "model_file") if hasattr(options, name)]
    if target.exists() and any(each.exists() and each.samefile(target) for each in inputs):
        raise ValueError(f"{path} is an input of this command; write to another file.")
    if target.exists() and not options.force:
        raise ValueError(f"{path} exists; pass --force to replace it.")
    if not target.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")


def need_labels(y: np.ndarray | None, options: Namespace) -> np.ndarray:
    if y is None:
        raise ValueError(f"{options.data} has no labels; name their column with --label.")
    return y


def looks_measured(y: np.ndarray) -> bool:
    distinct = np.unique(y) if y.dtype.kind in "iuf" else np.zeros(0)
    return len(distinct) > _MOST_CLASSES or (len(distinct) > 2 and bool((distinct % 1).any()))


def positive_class(y: np.ndarray, typed: str | None) -> Any:
    """The class that --pos-label spells, or the last."""
    classes = np.unique(np.hstack(list(y)) if is_per_instance(y) else y).tolist()
    if typed is None:
        return classes[-1]
    by_text = {str(label).lower(): label for label in classes} | {str(label): label for label in classes}
    return by_text.get(typed, by_text.get(typed.removesuffix(".0"), typed))
