"""Read and write tables with one row per instance: CSV, TSV, xlsx and Parquet."""

import csv
import dataclasses
import gzip
import importlib.util
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.io.cells import MISSING, clean_text, escape_formula, interpret
from mi_prob.io.frames import USUAL_NAMES, MissingColumnError, Roles, assign_roles, from_frame, group_rows

Labelled = tuple[Bags, np.ndarray | None]


def open_text(path: Path, encoding: str, mode: str = "rt", newline: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding, newline=newline)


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
    with open_text(path, encoding) as file:
        sep = sep or _find_separator(itertools.islice(file, skip_rows, None))
        file.seek(0)
        rows = _filled_rows(file, sep, skip_rows)
        if (first := next(rows, None)) is None:
            raise ValueError("The file has no rows.")
        first_line, first_cells = first[0], first[2]
        while header and not first_cells[-1].strip():
            first_cells.pop()
        names = _column_names(pd.Series(first_cells), header)
        roles = _assign_roles(names, columns, header, f"line {first_line}")
        lines, records = _check_row_lengths(rows if header else itertools.chain([first], rows), len(names), first_line)
        file.seek(0)
        for _ in range(skip_rows):
            file.readline()
        wanted = set(records)
        # Ids stay as written, labels have rules of their own, and dropped columns need no parsing.
        numeric = {*roles.features, *roles.covariates} - set(roles.nominal)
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
        )
    if len(table) != len(lines):
        raise ValueError("The rows cannot be told apart; look for a stray quotation mark.")
    table = table.set_axis(pd.Index(names, dtype=object), axis=1).set_axis(pd.Index(lines, name="line"))
    return _finish(interpret(table, roles, decimal, parsed_text=True), roles)


def read_workbook(
    path: Path, columns: dict[str, Any], *, header: bool, sheet: str | int | None, decimal: str | None, skip_rows: int
) -> Labelled:
    _require("openpyxl", "xlsx")
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"This is not an xlsx workbook ({error}).") from None
    if sheet is None:
        filled = [name for name, cells in sheets.items() if not cells.empty]
        if len(filled) != 1:
            raise ValueError(
                f"The workbook has {len(filled)} sheets with data; choose among {preview(sheets)} with sheet=."
            )
        sheet = filled[0]
    sheet = sheet if sheet in sheets else {str(k): name for k, name in enumerate(sheets)}.get(str(sheet), sheet)
    if (cells := sheets.get(sheet)) is None:
        raise ValueError(f"There is no sheet {sheet!r}; the sheets are {preview(sheets)}.")
    stored = cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))
    cells = stored.iloc[skip_rows:].apply(clean_text)
    cells = cells.dropna(how="all")
    if cells.empty:
        raise ValueError("The sheet has no rows.")
    names = _column_names(cells.iloc[0], header)
    roles = _assign_roles(names, columns, header, f"row {cells.index[0]}")
    table = cells.iloc[int(header) :].set_axis(pd.Index(names, dtype=object), axis=1)
    for position, name in enumerate(names):
        filled = stored.loc[table.index[table[name].notna()], position]
        if filled.empty and isinstance(name, str):
            _refuse_uncomputed_formulas(path, sheet, position, name)
        elif name not in (roles.bag, roles.instance_id, roles.label, *roles.nominal) and set(map(type, filled)) <= {
            int,
            float,
        }:
            # A cell that is stored as a number has no decimal mark to interpret.
            table[name] = filled.astype(float)
    return _finish(interpret(table, roles, decimal, parsed_text=False), roles)


def _refuse_uncomputed_formulas(path: Path, sheet: Any, position: int, name: str) -> None:
    import openpyxl

    [cells] = openpyxl.load_workbook(path)[sheet].iter_cols(position + 1, position + 1)
    if any(cell.data_type == "f" for cell in cells):
        raise ValueError(f"Column {name!r} holds formulas without values. Open and save the file in a spreadsheet.")


def read_parquet(path: Path, columns: dict[str, Any]) -> Labelled:
    _require("pyarrow", "parquet")
    return from_frame(pd.read_parquet(path), **columns)


def write_table(path: Path, bags: Bags, y: np.ndarray | None, sep: str | None) -> None:
    """Parquet if there is no separator."""
    ids = pd.Index(bags.ids)
    if ids.has_duplicates:
        raise ValueError(f"Bags that share an id would merge in a table: {preview(ids[ids.duplicated()].unique())}.")
    frame = bags.to_frame() if y is None else bags.to_frame(label=y)
    if sep is None:
        _require("pyarrow", "parquet")
        frame.attrs["covariates"] = [] if bags.covariates is None else list(bags.covariates.columns)
        frame.to_parquet(path, index=False)
        return
    write_delimited(frame, path, sep)


def write_delimited(frame: pd.DataFrame, path: Path | None, sep: str) -> Any:
    """Text stays text in a spreadsheet. Without a path, it returns the file's contents."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind not in "biuf":
            frame[name] = column.astype(object).map(escape_formula)
    return frame.rename(columns=escape_formula).to_csv(path, sep=sep, index=False)


def _require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{extra} files need {module}: install it, or this package with its [{extra}] extra.")


def _find_separator(lines: Iterator[str]) -> str:
    """The first candidate that cuts the first rows into equally many cells. Commas last: they may be decimal marks."""
    sample = list(itertools.islice((line for line in lines if line.strip()), 20))
    widths = {sep: [len(row) for row in csv.reader(sample, delimiter=sep)] or [0] for sep in "\t;|,"}
    even = [sep for sep, counts in widths.items() if min(counts) == max(counts) > 1]
    return even[0] if even else max(reversed(widths), key=lambda sep: np.median(widths[sep]))


def _filled_rows(file: IO[str], sep: str, skip_rows: int) -> Iterator[tuple[int, int, list[str]]]:
    """Line number, record number and cells of each row that holds something."""
    reader = csv.reader(itertools.islice(file, skip_rows, None), delimiter=sep, skipinitialspace=True)
    last_line = 0
    for record, cells in enumerate(reader):
        if reader.line_num > last_line + 1 and any(
            "\n" in cell and cell.count(sep) >= len(cells) - 1 for cell in cells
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


def _column_names(first_row: pd.Series, header: bool) -> list[Any]:
    """A column without a name goes by its position."""
    return [name if header and pd.notna(name) else position for position, name in enumerate(clean_text(first_row))]


def _assign_roles(names: list[Any], columns: dict[str, Any], header: bool, where: str) -> Roles:
    wanted = USUAL_NAMES["bag"] if columns["bag"] is None else np.ravel(columns["bag"]).tolist()
    if header and not any(isinstance(name, str) and not name.isdigit() and name in names for name in wanted):
        # Numbers can be names, such as wavelengths, but then the bag column has one that says so.
        spelled = pd.Series([name for name in names if isinstance(name, str)], dtype=str).str.replace(",", ".")
        if pd.to_numeric(spelled, errors="coerce").notna().mean() >= 0.5:
            raise ValueError(f"The header in {where} looks like data. Pass header=False, or give bag= by name.")
    try:
        return assign_roles(names, **columns)
    except MissingColumnError as error:
        hint = f" They come from {where}; if that is not the header, pass skip_rows=, header=False or sep=."
        raise MissingColumnError(f"{error}{hint if header else ''}") from None


def _finish(table: pd.DataFrame, roles: Roles) -> Labelled:
    if any(isinstance(name, str) for name in table.columns):
        unnamed = [name for name in roles.features if isinstance(name, int)]
        if filled := [name for name in unnamed if table[name].notna().any()]:
            raise ValueError(f"The column at position {filled[0]} has no name. Name it, or pass drop=[{filled[0]}].")
        roles = dataclasses.replace(roles, features=[name for name in roles.features if name not in unnamed])
    return group_rows(table, roles)
