"""Read a sheet of an xlsx workbook, at a cost that follows its filled cells and not its farthest one."""

import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.io.columns.bag_columns import Source
from mi_prob.io.columns.grouping import group_rows
from mi_prob.io.columns.layout import Layout
from mi_prob.io.columns.parsing import trimmed
from mi_prob.io.header import ROWS_SEARCHED, find_start, roles_of_header, row_with_names, without_unnamed
from mi_prob.io.tables import Labelled, require

_WIDEST_GAP = 100


def read_workbook(path: Path, columns: dict[str, Any], layout: Layout) -> Labelled:
    require("openpyxl", "xlsx")
    with _opened(path, formulas=False) as book:
        sheet = _only_sheet(book, columns) if layout.sheet is None else _named_sheet(book, layout.sheet)
        stored = _as_table(_filled_rows(book[sheet], layout.skip_rows))
    if (cells := stored.apply(trimmed).dropna(how="all")).empty:
        raise ValueError("The sheet has no rows.")
    first_rows = cells.head(ROWS_SEARCHED).fillna("").to_numpy().tolist()
    start = find_start(first_rows, columns, layout.header)
    roles = roles_of_header(first_rows[start], columns, layout.header, f"row {cells.index[start]}")
    table = cells.iloc[start + layout.header :].set_axis(pd.Index(roles.columns, dtype=object), axis=1)
    as_text, empty = (*roles.names, *roles.nominal), {}
    for position, name in enumerate(roles.columns):
        filled = stored.loc[table.index[table[name].notna()], position]
        kinds = set(map(type, filled))
        if filled.empty and isinstance(name, str):
            empty[position] = name
        elif name not in as_text and kinds <= {int, float} and (name not in roles.labels or float in kinds):
            # A cell that is stored as a number has no decimal mark to interpret.
            table[name] = filled.astype(float)
    if empty:
        _refuse_uncomputed_formulas(path, sheet, empty)
    return group_rows(*without_unnamed(table, roles), Source.TEXT, layout.marks)


def _opened(path: Path, formulas: bool) -> Any:
    import openpyxl

    try:
        return closing(openpyxl.load_workbook(path, read_only=True, data_only=not formulas, keep_links=False))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"This is not an xlsx workbook ({error}).") from None


def _only_sheet(book: Any, columns: dict[str, Any]) -> str:
    """The only one with data, or else the only one with the named columns."""
    tops = {sheet.title: list(islice(_filled_rows(sheet), ROWS_SEARCHED)) for sheet in book.worksheets}
    filled = {name: [[str(cell.value) for cell in row] for row in rows] for name, rows in tops.items() if rows}
    fitting = [name for name, rows in filled.items() if len(filled) == 1 or row_with_names(rows, columns) is not None]
    if len(fitting) != 1:
        raise ValueError(f"The workbook has {len(filled)} sheets with data; choose among {preview(tops)} with sheet=.")
    return fitting[0]


def _named_sheet(book: Any, wanted: str | int) -> str:
    names = [sheet.title for sheet in book.worksheets]
    known = {str(position): name for position, name in enumerate(names)}
    if (name := str(wanted) if wanted in names else known.get(str(wanted))) is None:
        raise ValueError(f"There is no sheet {wanted!r}; the sheets are {preview(names)}.")
    return name


def _filled_rows(sheet: Any, skip_rows: int = 0) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Otherwise every row would be as wide as the widest.
    rows = ([cell for cell in row if cell.value not in (None, "")] for row in sheet.iter_rows(min_row=skip_rows + 1))
    return filter(None, rows)


def _as_table(rows: Iterator[list[Any]]) -> pd.DataFrame:
    table, width = {}, 0
    for cells in rows:
        if cells[-1].column > max(width, len(cells)) + _WIDEST_GAP:
            raise ValueError(f"Cell {cells[-1].coordinate} lies far to the right of the table. Delete or move it.")
        width = max(width, cells[-1].column)
        values = table[cells[0].row] = [None] * width
        for cell in cells:
            values[cell.column - 1] = _value(cell)
    padded = [values + [None] * (width - len(values)) for values in table.values()]
    return pd.DataFrame(padded, pd.Index(list(table), name="row"), dtype=object)


def _value(cell: Any) -> Any:
    if cell.data_type == "e":
        return np.nan
    return int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value


def _refuse_uncomputed_formulas(path: Path, sheet: str, empty: dict[int, str]) -> None:
    with _opened(path, formulas=True) as book:
        formulas = {cell.column - 1 for row in _filled_rows(book[sheet]) for cell in row if cell.data_type == "f"}
    if names := [name for position, name in empty.items() if position in formulas]:
        raise ValueError(f"Column {names[0]!r} holds formulas without values. Open and save the file in a spreadsheet.")
