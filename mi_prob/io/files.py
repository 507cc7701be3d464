"""Choose a reader or a writer by the file's name."""

import codecs
import csv
import gzip
import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_count
from mi_prob._support.per_bag import check_one_per_bag, has_several_per_bag, looks_measured, stated_order, with_order
from mi_prob._support.times import as_time_table, check_times
from mi_prob.bags import Bags, as_bags
from mi_prob.io.anndata import read_h5ad, write_h5ad
from mi_prob.io.arff.reader import read_arff
from mi_prob.io.arff.writer import format_arff
from mi_prob.io.folders import read_folder
from mi_prob.io.frames import Column, Columns
from mi_prob.io.joining import read_joined
from mi_prob.io.matlab import read_matlab
from mi_prob.io.paths import as_path, replacing, writing
from mi_prob.io.table_writer import write_table
from mi_prob.io.tables import open_text, read_delimited, read_parquet
from mi_prob.io.workbooks import read_workbook


def read_bags(
    path: str | os.PathLike[str],
    *,
    bag: Column | None = None,
    label: Column | None = None,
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
) -> tuple[Bags, Any]:
    """Read bags from a file or a folder. Returns the bags and their labels, or None if there are none.

    The name's ending gives the format: `.arff`, `.h5ad` for AnnData, `.parquet`, `.xlsx`, `.mat` for MATLAB, and
    anything else for delimited text. ARFF and text may be gzipped (`.gz`). A table has one row per instance. A folder
    has one `.npy` or `.h5` file per bag, named by its id, and the options for tables then apply to its table of labels.

    Parameters
    ----------
    bag, label, event, instance_id, covariates, drop, nominal, groups, coordinates : columns, by name or position
        As in `from_frame`. Relational ARFF needs none: its first attribute is the bag id, its last the label, and any
        other outside the bag a covariate. In a MATLAB file, `bag`, `label` and `event` name variables.
    instance_labels : as in `from_frame`
    header : whether the first row holds the column names
    sep : the character between cells, default whichever of tab, `;`, `|` and `,` fits
    decimal : `"."` or `","`, default whichever the numbers show
    encoding : of a text file
    skip_rows : how many lines to pass over at the top, such as a title
    sheet : name or position of the sheet, if the workbook has several
    labels : a table with a row per bag, which selects the bags and has their labels, covariates and groups
        For a folder, the default is its labels.csv, if it has one.
    dataset : the matrix's name in a MATLAB file or in each HDF5 file; default "features", or the only matrix
    in_memory : whether to load a folder's bags or leave them on disk; by default they are loaded up to 2 GiB
    skip_empty : whether to leave out a folder's files that have no instances, with a warning that names them
    features : the matrix of an `.h5ad` file, as in `from_anndata`; no other is read
    slide : where a bag has several slides, the column that names them; in a folder's table it names the files
    """
    path = as_path(path, " For a DataFrame, use from_frame.")
    columns = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "drop": drop}
    columns |= {"event": event, "nominal": nominal, "instance_labels": instance_labels}
    columns |= {"groups": groups, "coordinates": coordinates, "slide": slide}
    if not isinstance(header, bool):
        raise ValueError(f"header must be True or False; got {header!r}. For a header further down, use skip_rows=.")
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}.") from None
    check_count(skip_rows, "skip_rows", least=0)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character; got {sep!r}.")
    table: dict[str, Any] = {"header": header, "decimal": decimal, "skip_rows": skip_rows}
    if features is not None and _format_of(path) != ".h5ad":
        raise ValueError(f"features= chooses a matrix of an .h5ad file, which {path} is not.")
    read = partial(_read_file, table=table, sep=sep, encoding=encoding, sheet=sheet, dataset=features or dataset)
    table_path = None if labels is None else as_path(labels)
    if not path.is_dir():
        if (dataset is not None and _format_of(path) != ".mat") or in_memory is False:
            raise ValueError(f"dataset= and in_memory=False are for a folder, which {path} is not.")
        return read(path, columns) if table_path is None else read_joined(path, table_path, columns, read)
    text = table | {"sep": sep, "encoding": encoding}
    settings: Any = {"dataset": dataset, "in_memory": in_memory, "skip_empty": skip_empty}
    return read_folder(path, table_path, columns, read_table=read, read_sample=read, text=text, **settings)


def _read_file(
    path: Path, columns: dict[str, Any], table: dict[str, Any], sep: str | None, encoding: str, sheet: Any, dataset: Any
) -> tuple[Bags, np.ndarray | None]:
    try:
        match _format_of(path):
            case ".arff":
                with open_text(path, encoding) as file:
                    return read_arff(file, columns)
            case ".parquet" | ".pq":
                return read_parquet(path, columns)
            case ".xlsx" | ".xlsm":
                return read_workbook(path, columns, sheet=sheet, **table)
            case ".h5ad":
                return read_h5ad(path, columns, dataset)
            case ".mat":
                return read_matlab(path, columns, dataset)
            case ".xls" | ".ods" | ".json" | ".npy" | ".npz" | ".h5" | ".zip" as suffix:
                raise ValueError(
                    f"{suffix} files are not supported; use ARFF, CSV, TSV, Parquet, xlsx, mat, h5ad or a folder."
                )
            case _:
                return read_delimited(path, columns, sep=sep, encoding=encoding, **table)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text. "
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
    return {"label": y if has_several_per_bag(y) else with_order(check_one_per_bag(y, bags, "labels"), stated_order(y))}


def _is_numeric(labels: np.ndarray | None, asked: bool | None) -> bool:
    if labels is None or labels.dtype.kind not in "biuf":
        if asked:
            raise ValueError("numeric_label=True needs labels that are numbers.")
        return False
    return bool(looks_measured(labels) or (labels % 1).any() if asked is None else asked)


def _format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
