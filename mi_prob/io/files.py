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

from mi_prob._support.checks import check_count
from mi_prob._support.per_bag import check_one_per_bag, has_several_per_bag, looks_measured, stated_order, with_order
from mi_prob._support.times import as_time_table, check_times
from mi_prob.bags import Bags, as_bags
from mi_prob.io.arff import read_arff
from mi_prob.io.arff_writer import format_arff
from mi_prob.io.folders import read_folder
from mi_prob.io.frames import ALL_OTHERS, Column, Columns
from mi_prob.io.matlab import read_matlab
from mi_prob.io.paths import as_path, writing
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
) -> tuple[Bags, Any]:
    """Read bags from a file or a folder. Returns the bags and their labels, or None if there are none.

    `.arff` is read as ARFF, `.parquet` as Parquet, `.xlsx` as a workbook, `.mat` as MATLAB variables and anything else
    as delimited text. ARFF and text may be gzipped (`.gz`). A table has one row per instance. A folder has one `.npy`
    or `.h5` file per bag, named by its id, and the options for tables then apply to its table of labels.

    Parameters
    ----------
    bag, label, event, instance_id, covariates, drop, nominal : columns, by name or position
        As in `from_frame`. Relational ARFF needs none: its first attribute is the bag id, its last the label, and any
        other outside the bag a covariate. In a MATLAB file, `bag`, `label` and `event` name variables.
    instance_labels : as in `from_frame`
    header : whether the first row holds the column names
    sep : the character between cells, default whichever of tab, `;`, `|` and `,` fits
    decimal : `"."` or `","`, default whichever the numbers show
    encoding : of a text file
    skip_rows : how many lines to pass over at the top, such as a title
    sheet : name or position of the sheet, if the workbook has several
    labels : for a folder, a table with a row per bag; default labels.csv in the folder, if there is one
    dataset : the matrix's name in a MATLAB file or in each HDF5 file; default "features", or the only matrix
    in_memory : whether to load a folder's bags or leave them on disk; by default they are loaded up to 2 GiB
    """
    path = as_path(path, " For a DataFrame, use from_frame.")
    columns = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "drop": drop}
    columns |= {"event": event, "nominal": nominal, "instance_labels": instance_labels}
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
    read = partial(_read_file, table=table, sep=sep, encoding=encoding, sheet=sheet, dataset=dataset)
    if not path.is_dir():
        if labels is not None or (dataset is not None and _format_of(path) != ".mat") or in_memory is False:
            raise ValueError(f"labels=, dataset= and in_memory=False are for a folder, which {path} is not.")
        return read(path, columns)
    if instance_labels or instance_id is not None or drop:
        raise ValueError(
            "A folder's table has one row per bag, and only its bag=, label=, event= and covariates= are read."
        )
    of_table = partial(read, columns=columns | {"drop": ALL_OTHERS, "instance_id": []})
    table_path = None if labels is None else as_path(labels)
    names_columns = any(np.size(each) for each in (label, event, covariates) if each is not None)
    needs_table = None if label is None and not names_columns else names_columns
    return read_folder(path, table_path, of_table, dataset, in_memory, needs_table)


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
            case ".mat":
                return read_matlab(path, columns, dataset)
            case ".xls" | ".ods" | ".json" | ".npy" | ".npz" | ".h5" | ".zip" as suffix:
                raise ValueError(
                    f"{suffix} files are not supported; use ARFF, CSV, TSV, Parquet, xlsx, mat or a folder of arrays."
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
    """Write bags, and their labels if given, as `.arff`, `.csv`, `.tsv` (each also with `.gz`) or `.parquet`.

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
    if (suffix := _format_of(path)) not in (".arff", *separators):
        raise ValueError(f"Cannot write {path.name}: the name must end in .arff, .csv, .tsv or .parquet.")
    labels = _label_columns(bags, y)
    if suffix == ".arff" and any(map(has_several_per_bag, labels.values())):
        raise ValueError("Relational ARFF holds one label per bag. Write labelled instances as .csv or .parquet.")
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
