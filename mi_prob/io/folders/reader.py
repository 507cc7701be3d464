"""Join a folder's files with what is known of their bags."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags import Bags
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.roles import ALL_OTHERS, COLUMN_OPTIONS, as_list
from mi_prob.io.folders.arrays import inspect_arrays
from mi_prob.io.folders.contents import Contents, chosen_among
from mi_prob.io.folders.label_files import read_labels
from mi_prob.io.folders.listing import Kind, kind_of, stem_of
from mi_prob.io.folders.parts import Parts, needs_table
from mi_prob.io.folders.samples import SampleReader
from mi_prob.io.folders.tiles import tiles_from
from mi_prob.io.frames import read_frame
from mi_prob.io.tables import require

Reader = Callable[[Path, dict[str, Any]], tuple[Bags, Any]]

_MOST_BYTES_BY_DEFAULT = 2 * 2**30
_NEEDS_TABLE = "Reading labels or covariates needs a table: put labels.csv in the folder, or pass labels=."


def read_folder(
    folder: Path,
    labels: Path | None,
    columns: dict[str, Any],
    *,
    read_table: Reader,
    read_sample: Reader,
    text: Any,
    dataset: str | None,
    in_memory: bool | None,
    skip_empty: bool,
) -> tuple[Bags, Any]:
    """`read_sample` reads a table of instances with the options `text`, and `read_table` the table of labels."""
    parts = Parts.of(folder, labels, columns)
    rows, y, paths = _list_bags(parts, columns, read_table)
    if y is None and len(as_list(columns["label"])) > 1:
        raise ValueError("In a folder, several labels need a table with a row per bag. Pass it as labels=.")
    if _are_tables(paths):
        if dataset is not None or in_memory is False:
            raise ValueError("dataset= and in_memory=False are for arrays and FCS files. Tables are always loaded.")
        has_labels = y is not None or parts.labels is not None
        of_samples = columns | ({"label": [], "instance_labels": False} if has_labels else {})
        of_samples |= {} if rows.groups is None else {"groups": []}
        reader = SampleReader(read_sample, text, of_samples, _with_roles(rows, columns))
        contents = reader.read_all(paths, skip_empty)
    else:
        contents = _inspect(parts, paths, columns, dataset, skip_empty)
    bags, y = _join(rows, y, contents, np.array(parts.features.ids_of(paths), object))
    owners = np.searchsorted(bags._offsets, np.cumsum(contents.sizes[contents.sizes > 0])) - 1
    if contents.patients is not None and bags.groups is None:
        _group_by(contents.patients, owners, bags, columns["groups"])
    if as_list(columns["groups"]) and bags.groups is None:
        raise ValueError(f"There is no column {preview(as_list(columns['groups']))} for groups=.")
    if y is None and parts.labels is not None:
        per_bag = read_labels(parts.labels, list(map(str, bags.ids)), bags.sizes, columns["instance_labels"])
        bags, y = _labelled(bags, np.arange(len(bags)), per_bag, columns)
    elif contents.labels is not None:
        bags, y = _labelled(bags, owners, contents.labels, columns)
    if y is None and columns["instance_labels"]:
        raise ValueError("instance_labels=True needs a column of labels in each file, or a folder of them as labels=.")
    if in_memory is None:
        in_memory = np.prod(bags._instances.shape) * bags._instances.dtype.itemsize <= _MOST_BYTES_BY_DEFAULT
    return bags.load() if in_memory else bags, y


def _list_bags(parts: Parts, columns: dict[str, Any], read_table: Reader) -> tuple[Bags, Any, list[Path]]:
    """The table's rows as bags without features, their labels, and a file for each row."""
    features, table = parts.features, parts.table
    if table is None:
        paths = features.all_bags()
        in_files = as_list(columns["groups"]) or (parts.labels is None and as_list(columns["label"]))
        if needs_table(columns) or (in_files and not _are_tables(paths)):
            raise ValueError(_NEEDS_TABLE)
        return Bags(np.zeros((len(paths), 1, 1))), None, paths

    def of_bags(names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
        nominal = [name for name in as_list(given["nominal"]) if name in names or name in as_list(given["covariates"])]
        label = [] if columns["instance_labels"] else given["label"]
        if _are_tables(features.files) and not chosen_among(names, as_list(given["groups"]), set()):
            given["groups"] = given["groups"] and []  # The samples may hold that column.
        return given | {"drop": ALL_OTHERS, "instance_id": [], "coordinates": [], "nominal": nominal, "label": label}

    rows, y = read_table(table, columns | {"drop": of_bags, "instance_labels": False})
    paths = features.in_order_of(rows.ids if rows.slides is None else rows.slides, table)
    unlabelled = [path for name in rows._roles.left_out for path in features.find(str(name))]
    if parts.table_is_own and (unlisted := features.beside(paths + unlabelled)):
        caution(f"{table.name} has no row for {preview(map(features.below, unlisted))}, so they are left out.")
    return rows, y, paths


def _are_tables(paths: list[Path]) -> bool:
    examples = {kind_of(path) in (Kind.TABLE, Kind.TEXT): path.name for path in paths}
    if len(examples) > 1:
        raise ValueError(f"The bags' files must be all tables or all arrays, but {preview(examples.values())} differ.")
    return True in examples


def _with_roles(rows: Bags, columns: dict[str, Any]) -> list[Any]:
    if (roles := rows._roles) is None:
        return as_list(columns["bag"])
    return [roles.bag, roles.slide, *roles.labels, roles.event, roles.groups, *roles.covariates]


def _inspect(parts: Parts, paths: list[Path], columns: dict[str, Any], dataset: Any, skip_empty: bool) -> Contents:
    if as_list(columns["instance_id"]):
        raise ValueError("instance_id= is for tables of instances. Name the column of a bag's several files as slide=.")
    if any(path.is_dir() for path in paths):
        require("zarr", "zarr")
    places, is_asked_for = parts.coordinates(columns["coordinates"]), columns["coordinates"] is not None
    names = [parts.features.below(path.with_name(stem_of(path))) for path in paths]
    beside = [tiles_from(places, name, is_asked_for) if places else None for name in names]
    return inspect_arrays(paths, dataset, as_list(columns["drop"]), skip_empty, beside)


def _join(rows: Bags, y: Any, contents: Contents, names: np.ndarray) -> tuple[Bags, Any]:
    """A bag whose files are all empty is left out."""
    has_slides = rows.slides is not None
    owners = np.repeat(np.arange(len(rows)), rows.sizes) if has_slides else np.arange(len(rows))
    sizes = np.bincount(owners, contents.sizes).astype(int)
    kept, filled = np.flatnonzero(sizes), np.flatnonzero(contents.sizes)
    rows = rows[kept]
    bags = Bags.from_flat(
        contents.instances,
        sizes[kept],
        ids=rows.ids if has_slides else names[kept],
        covariates=None if rows.covariates is None else rows.covariates.reset_index(drop=True),
        slides=pd.Categorical(names[filled]).repeat(contents.sizes[filled]) if has_slides else None,
        **contents.details,
    )
    bags.groups, bags._roles, bags._other_columns = rows.groups, rows._roles, rows._other_columns
    bags.tile_sizes = contents.tile_sizes
    bags._slide_facts = dict(zip(map(id_text, names[filled]), contents.slide_facts, strict=False))
    if isinstance(y, pd.DataFrame):
        return bags, y.iloc[kept].set_axis(pd.Index(bags.ids, name="bag"))
    return bags, None if y is None else y[kept]


def _group_by(patients: pd.Series, owners: np.ndarray, bags: Bags, groups: Any) -> None:
    """A column of patients in the samples' own files gets the treatment of one in a table."""
    table = patients.to_frame().assign(bag=bags.ids[owners])
    rows, _ = _as_table(table, groups=patients.name if as_list(groups) else groups)
    if rows.groups is not None:
        bags.groups = rows.groups
        bags._roles = replace(bags._roles or rows._roles, groups=patients.name, patients=rows._roles.patients)


def _labelled(bags: Bags, owners: np.ndarray, labels: list[Any], columns: dict[str, Any]) -> tuple[Bags, Any]:
    """`labels` has an entry for each file, and `owners` its bag. They get the treatment of those in a table."""
    if columns["instance_labels"]:
        sizes = bags.sizes[owners]
        labels = [[None] * size if own is None else own for own, size in zip(labels, sizes, strict=True)]
        owners, labels = np.repeat(owners, list(map(len, labels))), list(chain.from_iterable(labels))
    table = pd.DataFrame(
        {"bag": bags.ids[owners], "label": pd.Series(labels, dtype=object if None in labels else None)}
    )
    rows, y = _as_table(table, skip_unlabelled=columns["skip_unlabelled"], instance_labels=columns["instance_labels"])
    return bags[pd.Index(bags.ids).get_indexer(rows.ids)], y


def _as_table(table: pd.DataFrame, **options: Any) -> tuple[Bags, Any]:
    unset = dict.fromkeys((*COLUMN_OPTIONS, "nominal", "event_value", "instance_labels", "skip_unlabelled"))
    return read_frame(table, unset | {"drop": ALL_OTHERS} | options, Marks())
