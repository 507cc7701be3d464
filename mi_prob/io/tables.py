"""Read tables with one row per instance: CSV, TSV and Parquet."""

import csv
import dataclasses
import gzip
import importlib.util
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from mi_prob.bags import Bags
from mi_prob.io.frames import ONE_SAMPLE, USUAL_NAMES, MissingColumnError, Roles, assign_roles, from_frame, group_rows
from mi_prob.io.parsing import MISSING, clean_text, interpret

Labelled = tuple[Bags, np.ndarray | None]

# Before 3.1, pandas's default parser drops all but the first 17 digits, leading zeros included.
_EXACT = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
_INDEX_VALUE_PAIRS = re.compile(r"[^\s,;|]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?")


def open_text(path: Path, encoding: str, newline: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline=newline)


def read_delimited(
    path: Path,
    columns: dict[str, Any],
    *,
    header: bool,
    sep: str | None,
    decimal: str | None,
    encoding: str,
    skip_rows: int,
) -> Labelled:
    # A carriage return inside a quoted cell stays what it is.
    with open_text(path, encoding, newline="") as file:
        sep = sep or _find_separator(itertools.islice(file, skip_rows, None))
        file.seek(0)
        rows = _filled_rows(file, sep, skip_rows)
        if (first := next(rows, None)) is None:
            raise ValueError("The file has no rows.")
        first_line, first_cells = first[0], first[2]
        while header and not first_cells[-1].strip():
            first_cells.pop()
        names = column_names(pd.Series(first_cells), header)
        roles = roles_of_header(names, columns, header, f"line {first_line}")
        lines, records = _check_row_lengths(rows if header else itertools.chain([first], rows), len(names), first_line)
        file.seek(0)
        for _ in range(skip_rows):
            file.readline()
        wanted = set(records)
        # Ids stay as written, labels have rules of their own, and dropped columns need no parsing.
        numeric = {*roles.features, *roles.covariates, *roles.coordinates} - set(roles.nominal)
        positions = range(len(names))
        table = pd.read_csv(
            file,
            sep=sep,
            header=None,
            names=positions,
            usecols=positions,
            skiprows=lambda record: record not in wanted,
            skipinitialspace=True,
            dtype={position: str for position in positions if names[position] not in numeric},
            keep_default_na=False,
            na_values={position: MISSING for position in positions if names[position] in numeric},
            decimal=decimal or ".",
            low_memory=False,
            **_EXACT,
        )
    if len(table) != len(lines):
        raise ValueError("The rows cannot be told apart; look for a stray quotation mark.")
    table = table.set_axis(pd.Index(names, dtype=object), axis=1).set_axis(pd.Index(lines, name="line"))
    return group_named(interpret(table, roles, decimal, parsed_text=True), roles)


def read_parquet(path: Path, columns: dict[str, Any]) -> Labelled:
    require("pyarrow", "parquet")
    return from_frame(pd.read_parquet(path), **columns)


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{extra} files need {module}: install it, or this package with its [{extra}] extra.")


def _find_separator(lines: Iterator[str]) -> str:
    """The first candidate that cuts the first rows into equally many cells. Commas last: they may be decimal marks."""
    sample = list(itertools.islice((line for line in lines if line.strip()), 20))
    _refuse_index_value_pairs(sample)
    widths = {sep: [len(row) for row in csv.reader(sample, delimiter=sep)] or [0] for sep in "\t;|,"}
    even = [sep for sep, counts in widths.items() if min(counts) == max(counts) > 1]
    return even[0] if even else max(reversed(widths), key=lambda sep: np.median(widths[sep]))


def _refuse_index_value_pairs(lines: list[str]) -> None:
    rows = [line.strip() for line in lines if not line.startswith("#")]
    if 2 * sum(bool(_INDEX_VALUE_PAIRS.fullmatch(row)) for row in rows) > len(rows):
        raise ValueError(
            "The rows hold index:value pairs, which is SVMlight's format and not a table. If each starts with its "
            "class and qid:BAG, read them with `X, y, ids = sklearn.datasets.load_svmlight_file(path, query_id=True); "
            "bags, y = mi.from_frame(pd.DataFrame(X.toarray()).assign(**{'bag': ids, 'label': y}))`. Rewrite any other "
            "start, such as INSTANCE:BAG:CLASS, in that form first."
        )


def _filled_rows(file: IO[str], sep: str, skip_rows: int) -> Iterator[tuple[int, int, list[str]]]:
    """Line number, record number and cells of each row that holds something."""
    reader = csv.reader(itertools.islice(file, skip_rows, None), delimiter=sep, skipinitialspace=True)
    last_line = 0
    for record, cells in enumerate(reader):
        if reader.line_num > last_line + 1 and any(
            re.search("[\r\n]", cell) and cell.count(sep) >= len(cells) - 1 for cell in cells
        ):
            raise ValueError(f"A quotation mark in line {last_line + skip_rows + 1} swallows the rows below it.")
        last_line = reader.line_num
        if any(map(str.strip, cells)):
            yield reader.line_num + skip_rows, record, cells


def _check_row_lengths(
    rows: Iterator[tuple[int, int, list[str]]], width: int, first_line: int
) -> tuple[list[int], list[int]]:
    """pandas would fill a short row with missing values, which hides a truncated file or a lost cell."""
    lines, records = [], []
    for line, record, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but line {first_line} has {width}. "
                "Correct the line, or pass skip_rows= if there is a title above the header."
            )
        lines.append(line)
        records.append(record)
    if not lines:
        raise ValueError("The file has a header but no rows.")
    return lines, records


def column_names(first_row: pd.Series, header: bool) -> list[Any]:
    """A column without a name goes by its position."""
    return [name if header and pd.notna(name) else position for position, name in enumerate(clean_text(first_row))]


def roles_of_header(names: list[Any], columns: dict[str, Any], header: bool, where: str) -> Roles:
    wanted = USUAL_NAMES["bag"] if columns["bag"] is None else np.ravel(columns["bag"]).tolist()
    has_bag_name = any(isinstance(name, str) and not name.isdigit() and name in names for name in wanted)
    if header and not has_bag_name and columns["bag"] is not ONE_SAMPLE:
        # Numbers can be names, such as wavelengths, but then the bag column has one that says so.
        spelled = pd.Series([name for name in names if isinstance(name, str)], dtype=str).str.replace(",", ".")
        if pd.to_numeric(spelled, errors="coerce").notna().mean() >= 0.5:
            raise ValueError(f"The header in {where} looks like data. Pass header=False, or give bag= by name.")
    try:
        return assign_roles(names, **columns)
    except MissingColumnError as error:
        hint = f" They come from {where}; if that is not the header, pass skip_rows=, header=False or sep=."
        raise MissingColumnError(f"{error}{hint if header else ''}") from None


def group_named(table: pd.DataFrame, roles: Roles) -> Labelled:
    if any(isinstance(name, str) for name in table.columns):
        unnamed = [name for name in roles.features if isinstance(name, int)]
        if filled := [name for name in unnamed if table[name].notna().any()]:
            raise ValueError(f"The column at position {filled[0]} has no name. Name it, or pass drop=[{filled[0]}].")
        roles = dataclasses.replace(roles, features=[name for name in roles.features if name not in unnamed])
    return group_rows(table, roles)
