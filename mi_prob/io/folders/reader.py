"""Join a folder's files with what is known of their bags."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import one_array_per_bag
from mi_prob.bags import Bags
from mi_prob.io.folders.arrays import inspect_arrays
from mi_prob.io.folders.contents import Contents
from mi_prob.io.folders.label_files import read_labels
from mi_prob.io.folders.layout import Layout, is_unlabelled, listed, needs_table
from mi_prob.io.folders.listing import Kind, kind_of, stem_of
from mi_prob.io.folders.samples import SampleReader
from mi_prob.io.folders.tiles import tiles_from
from mi_prob.io.frames import from_frame
from mi_prob.io.roles import ALL_OTHERS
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
    layout = Layout.of(folder, labels, columns)
    rows, y, paths = _list_bags(layout, columns, read_table)
    if _are_tables(paths):
        if dataset is not None or in_memory is False:
            raise ValueError("dataset= and in_memory=False are for arrays and FCS files. Tables are always loaded.")
        reads_labels = y is None and layout.labels is None and not is_unlabelled(columns)
        reader = SampleReader(read_sample, text, columns, _with_roles(rows, columns), reads_labels)
        contents = reader.read_all(paths, skip_empty)
    else:
        contents = _inspect(layout, paths, columns, dataset, skip_empty)
    bags, y = _join(rows, y, contents, np.array(layout.features.ids_of(paths), object))
    if y is None and layout.labels is not None:
        per_bag = read_labels(layout.labels, list(map(str, bags.ids)), bags.sizes, columns["instance_labels"])
        bags, y = _labelled(bags, per_bag, columns)
    elif contents.labels is not None and bags.slides is None:
        bags, y = _labelled(bags, contents.labels, columns)
    if y is None and columns["instance_labels"]:
        raise ValueError("instance_labels=True needs a column of labels in each file, or a folder of them as labels=.")
    if in_memory is None:
        in_memory = np.prod(bags._instances.shape) * bags._instances.dtype.itemsize <= _MOST_BYTES_BY_DEFAULT
    return bags.load() if in_memory else bags, y


def _list_bags(layout: Layout, columns: dict[str, Any], read_table: Reader) -> tuple[Bags, Any, list[Path]]:
    """The table's rows as bags without features, their labels, and a file for each row."""
    features, table = layout.features, layout.table
    if table is None:
        paths = features.all_bags()
        if needs_table(columns) or (listed(columns["label"]) and not (layout.labels or _are_tables(paths))):
            raise ValueError(_NEEDS_TABLE)
        return Bags(np.zeros((len(paths), 1, 1))), None, paths

    def of_bags(names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
        nominal = [name for name in listed(given["nominal"]) if name in names or name in listed(given["covariates"])]
        label = [] if columns["instance_labels"] else given["label"]
        return given | {"drop": ALL_OTHERS, "instance_id": [], "coordinates": [], "nominal": nominal, "label": label}

    rows, y = read_table(table, columns | {"drop": of_bags, "instance_labels": False})
    paths = features.in_order_of(rows.ids if rows.slides is None else rows.slides, table)
    if layout.table_is_own and (unlisted := features.beside(paths)):
        caution(f"{table.name} has no row for {preview(map(features.below, unlisted))}, so they are left out.")
    return rows, y, paths


def _are_tables(paths: list[Path]) -> bool:
    examples = {kind_of(path) in (Kind.TABLE, Kind.TEXT): path.name for path in paths}
    if len(examples) > 1:
        raise ValueError(f"The bags' files must be all tables or all arrays, but {preview(examples.values())} differ.")
    return True in examples


def _with_roles(rows: Bags, columns: dict[str, Any]) -> list[Any]:
    if (roles := rows._roles) is None:
        return listed(columns["bag"])
    return [roles.bag, roles.slide, roles.label, roles.event, roles.groups, *roles.covariates]


def _inspect(layout: Layout, paths: list[Path], columns: dict[str, Any], dataset: Any, skip_empty: bool) -> Contents:
    if listed(columns["instance_id"]):
        raise ValueError("instance_id= is for tables of instances. Name the column of a bag's several files as slide=.")
    if any(path.is_dir() for path in paths):
        require("zarr", "zarr")
    places, is_asked_for = layout.coordinates(columns["coordinates"]), columns["coordinates"] is not None
    names = [layout.features.below(path.with_name(stem_of(path))) for path in paths]
    beside = [places and tiles_from(places, name, is_asked_for) for name in names]
    return inspect_arrays(paths, dataset, listed(columns["drop"]), skip_empty, beside)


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
    if isinstance(y, pd.DataFrame):
        return bags, y.iloc[kept].set_axis(pd.Index(bags.ids, name="bag"))
    return bags, None if y is None else y[kept]


def _labelled(bags: Bags, per_bag: list[Any], columns: dict[str, Any]) -> tuple[Bags, Any]:
    """Labels from files get the treatment of those in a table."""
    if columns["instance_labels"]:
        if absent := [name for name, own in zip(bags.ids, per_bag, strict=True) if own is None]:
            raise ValueError(f"The instances of the bags {preview(absent)} have no labels.")
        return bags, one_array_per_bag(bags.split(np.concatenate(per_bag)))
    table = pd.DataFrame({"bag": bags.ids, "label": per_bag})
    rows, y = from_frame(table, drop=ALL_OTHERS)
    return bags[pd.Index(bags.ids).get_indexer(rows.ids)], y
