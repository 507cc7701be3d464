"""Choose a reader or a writer by the file's name."""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support.cautions import caution
from mi_prob._support.per_bag import check_one_per_bag, has_several_per_bag, looks_measured, stated_order, with_order
from mi_prob._support.times import as_time_table, check_times
from mi_prob.bags import Bags, as_bags
from mi_prob.io.anndata import is_anndata, read_anndata, write_h5ad
from mi_prob.io.arff.reader import read_arff
from mi_prob.io.arff.writer import format_arff
from mi_prob.io.columns.default_roles import tell_of_default_groups
from mi_prob.io.columns.layout import Layout
from mi_prob.io.columns.roles import Column, Columns, check_event_value
from mi_prob.io.folders import holds_anndata, read_folder
from mi_prob.io.joining import read_joined
from mi_prob.io.matlab import read_matlab
from mi_prob.io.paths import as_path, replacing, writing
from mi_prob.io.table_writer import write_table
from mi_prob.io.tables import open_text, read_delimited, read_parquet
from mi_prob.io.workbooks import read_workbook

_WHAT_IS_READ = (
    "What is read: CSV, TSV, ARFF, Parquet, .xlsx, .mat, AnnData as .h5ad or Zarr, and a folder with one .npy, .h5, "
    ".fcs, CSV or Parquet file or Zarr store per bag."
)
_IN_A_FOLDER = "Put the files in a folder, one per bag, and read that."
_FROM_R = "In R, write the data with write.csv, or as .h5ad."
_NOT_READ = {
    **dict.fromkeys((".fcs", ".npy", ".h5", ".hdf5"), _IN_A_FOLDER),
    **dict.fromkeys((".rds", ".rda", ".rdata", ".h5seurat"), _FROM_R),
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "Save it as .xlsx."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"), "Unpack it first."),
    **dict.fromkeys(
        (".feather", ".arrow", ".json", ".pkl", ".pickle", ".sav", ".dta", ".sas7bdat"),
        "Load it with pandas, and use from_frame.",
    ),
    **dict.fromkeys((".npz", ".pt", ".pth"), "Load the arrays, and give them to Bags."),
    ".h5mu": "Write one modality with mudata.read(path)[name].write_h5ad(...).",
    ".loom": "Convert it to .h5ad.",
}
_OF_TEXT = ("", ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".arff")


def read_bags(
    path: str | os.PathLike[str],
    *,
    bag: Column | None = None,
    label: Columns = None,
    event: Column | None = None,
    instance_id: Column | None = None,
    covariates: Columns = None,
    drop: Columns = None,
    nominal: Columns = None,
    instance_labels: bool = False,
    header: bool = True,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
    sheet: str | int | None = None,
    labels: str | os.PathLike[str] | None = None,
    dataset: str | None = None,
    in_memory: bool | None = None,
    skip_empty: bool = False,
    features: str | None = None,
    groups: Column | None = None,
    coordinates: Columns = None,
    slide: Column | None = None,
    censored: Column | None = None,
    event_value: Any = None,
    skip_unlabelled: bool = False,
    thousands: str | None = None,
    labels_options: Mapping[str, Any] | None = None,
) -> tuple[Bags, Any]:
    """Read bags from a file or a folder. Returns the bags and their labels, or None if there are none.

    The name's ending gives the format: `.arff`, `.h5ad` for AnnData, `.parquet`, `.xlsx`, `.mat` for MATLAB, and
    anything else for delimited text. ARFF and text may be gzipped (`.gz`). A table has one row per instance. A folder
    has one `.npy`, `.h5`, `.fcs`, CSV or Parquet file or Zarr store per bag, or is itself the Zarr store of an AnnData.

    Parameters
    ----------
    bag, label, event, censored, instance_id, covariates, drop, nominal, groups, coordinates : columns
        As in `from_frame`. Relational ARFF needs none: its first attribute is the bag id, its last the label, and any
        other outside the bag a covariate. In a MATLAB file, `bag`, `label` and `event` name variables.
    instance_labels, event_value, skip_unlabelled : as in `from_frame`
    header : whether a row holds the column names; it is the first that holds the named ones
    sep : the character between cells, default whichever of tab, `;`, `|` and `,` fits
    decimal, thousands : `"."` or `","`, default whichever the numbers show
    encoding : of a text file
    skip_rows : how many lines to pass over at the top, where the header is not found without
    sheet : name or position of the sheet, if the workbook has several
    labels : a table with a row per bag, which selects the bags and has their labels, covariates and groups
        For a folder, the default is its labels.csv, if it has one.
    labels_options : those of the options from `header` to `sheet` that differ for that table, as a dict
    dataset : the matrix's name in a MATLAB file or in each HDF5 file; default "features", or the only matrix
    in_memory : whether to load a folder's bags or leave them on disk; by default they are loaded up to 2 GiB
    skip_empty : whether to leave out a folder's files that have no instances, with a warning that names them
    features : the matrix of AnnData, as in `from_anndata`; no other is read
    slide : where a bag has several slides, the column that names them; in a folder's table it names the files
    """
    path = as_path(path, " For a DataFrame, use from_frame.")
    columns = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "drop": drop}
    columns |= {"event": event, "nominal": nominal, "instance_labels": instance_labels}
    columns |= {"groups": groups, "coordinates": coordinates, "slide": slide}
    columns |= {"censored": censored, "event_value": event_value, "skip_unlabelled": skip_unlabelled}
    check_event_value(columns)
    layout = Layout(header, sep, decimal, thousands, encoding, skip_rows, sheet)
    if features is not None and not holds_anndata(path):
        raise ValueError(
            f"features= chooses a matrix of an .h5ad file or of AnnData's Zarr store, which {path} is not."
        )
    if labels_options and labels is None and (is_anndata(path) or not path.is_dir()):
        raise ValueError("labels_options= is for the table that labels= names.")
    table_path = None if labels is None else as_path(labels)
    read = partial(_read_file, layout=layout, dataset=features or dataset)
    read_table = partial(_read_labels, layout=layout.of_labels(labels_options or {}))
    if path.is_dir() and not is_anndata(path):
        settings: Any = {"text": asdict(layout), "dataset": dataset, "in_memory": in_memory, "skip_empty": skip_empty}
        bags, y = read_folder(path, table_path, columns, read_table=read_table, read_sample=read, **settings)
    elif (dataset is not None and _format_of(path) != ".mat") or in_memory is False:
        raise ValueError(f"dataset= and in_memory=False are for a folder with a file per bag, which {path} is not.")
    elif table_path is None:
        bags, y = read(path, columns)
    else:
        bags, y = read_joined(path, table_path, columns, read, read_table)
    tell_of_default_groups(bags)
    return bags, y


def _read_labels(path: Path, columns: dict[str, Any], layout: Layout) -> tuple[Bags, Any]:
    try:
        return _read_file(path, columns, layout, None)
    except ValueError as error:
        are_set = {"sep": layout.sep, "skip_rows": layout.skip_rows, "header": not layout.header}
        suspects = ["encoding", "sheet", *(name for name, is_set in are_set.items() if is_set)]
        if not (option := re.search(rf"\b({'|'.join(suspects)})=", str(error))):
            raise
        raise ValueError(f"{error} For this table alone, give {option[1]!r} in labels_options=.") from None


def _read_file(path: Path, columns: dict[str, Any], layout: Layout, dataset: Any) -> tuple[Bags, Any]:
    suffix = _format_of(path)
    try:
        if is_anndata(path):
            return read_anndata(path, columns, dataset, layout.marks)
        if suffix in _NOT_READ:
            raise ValueError(f"{suffix} files are not read directly. {_NOT_READ[suffix]} {_WHAT_IS_READ}")
        match suffix:
            case ".arff":
                with open_text(path, layout.encoding) as file:
                    return read_arff(file, columns)
            case ".parquet" | ".pq":
                return read_parquet(path, columns, layout)
            case ".xlsx" | ".xlsm":
                return read_workbook(path, columns, layout)
            case ".mat":
                return read_matlab(path, columns, dataset)
            case ".h5ad":
                raise ValueError("Unpack it first.")
            case _:
                return read_delimited(path, columns, layout)
    except UnicodeError:
        if suffix not in _OF_TEXT:
            raise ValueError(
                f"{path.name}: {suffix} files are not supported, unless they are text and you pass its encoding=. "
                f"{_WHAT_IS_READ}"
            ) from None
        raise ValueError(
            f"{path.name} is not {layout.encoding.removesuffix('-sig')} text. "
            "Save it as UTF-8, or pass its encoding=, such as 'cp1252' or 'utf-16'."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path.name} is not a whole gzip file ({error}).") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None


def write_bags(
    path: str | os.PathLike[str], bags: Any, y: ArrayLike | None = None, *, numeric_label: bool | None = None
) -> None:
    """Write bags and any labels as `.arff`, `.csv`, `.tsv` (each also with `.gz`), `.parquet` or `.h5ad`.

    A table gets the columns of `Bags.to_frame` and `label`, and also takes one array of labels per bag. In CSV and TSV,
    text that a spreadsheet would run as a formula gets an apostrophe in front, which `read_bags` takes off again. An
    existing file is replaced only once the new one is whole. Survival times become the columns `time` and `event`,
    which `read_bags(path, event="event")` reads back.

    Parameters
    ----------
    numeric_label : whether ARFF declares the label numeric, for regression, or nominal
        By default it is numeric if it has fractions, or more than 20 different numbers.
    """
    path, bags = as_path(path), as_bags(bags)
    separators = {".csv": ",", ".tsv": "\t", ".parquet": None}
    if (suffix := _format_of(path)) not in (".arff", ".h5ad", *separators):
        raise ValueError(f"Cannot write {path.name}: the name must end in .arff, .csv, .tsv, .parquet or .h5ad.")
    labels = _label_columns(bags, y)
    if suffix == ".arff" and any(map(has_several_per_bag, labels.values())):
        raise ValueError("Relational ARFF holds one label per bag. Write labelled instances as .csv or .parquet.")
    if suffix == ".arff" and (bags.coordinates is not None or bags.groups is not None or bags.slides is not None):
        caution(
            "ARFF has no place for coordinates, slides or groups, so they are left out. The other formats keep them."
        )
    if suffix == ".h5ad":
        with replacing(path) as draft:
            write_h5ad(draft, bags, labels)
        return
    with writing(path, is_text=suffix != ".parquet") as file:
        if suffix in separators:
            write_table(file, bags, labels, separators[suffix])
        else:
            is_numeric = "time" in labels or _is_numeric(labels.get("label"), numeric_label)
            file.writelines(format_arff(bags, labels, path.name.split(".")[0], is_numeric))


def _label_columns(bags: Bags, y: Any) -> dict[str, Any]:
    if y is None:
        return {}
    if as_time_table(y) is not None:
        times, events = check_times(y, bags).T
        return {"event": events.astype(int), "time": times}
    if isinstance(y, pd.DataFrame) and y.shape[1] > 1:
        raise ValueError("write_bags takes one label. Write the bags alone, and y.to_csv(...) to read as labels=.")
    return {"label": y if has_several_per_bag(y) else with_order(check_one_per_bag(y, bags, "labels"), stated_order(y))}


def _is_numeric(labels: np.ndarray | None, asked: bool | None) -> bool:
    if labels is None or labels.dtype.kind not in "biuf":
        if asked:
            raise ValueError("numeric_label=True needs labels that are numbers.")
        return False
    return bool(looks_measured(labels) or (labels % 1).any() if asked is None else asked)


def _format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
