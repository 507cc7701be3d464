"""Read the data that the flags describe, and find out what kind of labels it has."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._checks import is_per_instance, preview
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DATASETS
from mi_prob.io.frames import NameOrPosition

# With more distinct numbers than this, a label is taken as measured.
_MOST_CLASSES = 20


def load(options: Namespace, **changes: list[str]) -> tuple[Bags, np.ndarray | None]:
    reading = {name: getattr(options, name) for name in ("sep", "decimal", "encoding", "skip_rows", "sheet")}
    reading["sep"] = "\t" if options.sep in (r"\t", "tab") else options.sep
    reading["header"] = False if options.no_header else None
    reading["instance_labels"] = options.instance_labels or None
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


def load_grouped(options: Namespace) -> tuple[Bags, np.ndarray | None, np.ndarray]:
    """The groups are names, so a first reading takes them as it would instance ids: as written."""
    column, covariates, drop = options.groups, options.covariates or [], options.drop or []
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
