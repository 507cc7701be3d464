"""Find a table's header below any titles and comments, and the names in it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from mi_prob.bags.row_numbers import ROW_NAMES, row_number_columns
from mi_prob.io.columns.parsing import clean_text
from mi_prob.io.columns.roles import (
    COLUMN_OPTIONS,
    ONE_SAMPLE,
    USUAL_NAMES,
    MissingColumnError,
    Roles,
    as_list,
    assign_roles,
)

ROWS_SEARCHED = 200
_ROWS_MEASURED = 10
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")

Row = Sequence[str]


def find_start(rows: Sequence[Row], columns: Mapping[str, Any], header: bool) -> int:
    """Which of the first filled rows begins the table: the first that holds the named columns, if any are named."""
    named = row_with_names(rows, columns) if header else None
    return _first_below_titles(rows, header) if named is None else named


def row_with_names(rows: Sequence[Row], columns: Mapping[str, Any]) -> int | None:
    of_bag, wanted = _bag_names(columns), _wanted_names(columns)
    best, found, widest_data = (0, False, False), None, 0
    for position, row in enumerate(rows):
        cells = {_without_hash(cell, wanted).lower() for cell in row} - {""}
        # Below rows of data, the name is only a value that happens to be spelled alike.
        if cells & (of_bag or wanted) and _width(row) > widest_data:
            fit = (len(cells & wanted), not _is_comment(row), len(cells) > 1)
            best, found = (fit, position) if fit > best else (best, found)
        elif not _is_comment(row) and _looks_like_data(row):
            widest_data = max(widest_data, _width(row))
            if widest_data >= len(rows[-1]) > 1:
                break
    return found


def _first_below_titles(rows: Sequence[Row], header: bool) -> int:
    widest = max((row for row in rows[-_ROWS_MEASURED:] if not _is_comment(row)), key=_width, default=[])
    for position, row in enumerate(rows[:-1]):
        below = rows[position + 1]
        if _is_comment(row):
            # NumPy writes its header as a comment, and an id may begin with #.
            is_in_table = len(row) == len(below) > 1 and (
                not header or (not _is_comment(below) and _looks_like_data(below))
            )
        elif header:
            is_in_table = _width(row) > 1 or _width(widest) == 1 or _indent(row) > _indent(widest)
        else:
            is_in_table = len(row) > 1 or len(widest) == 1
        if is_in_table:
            return position
    return len(rows) - 1 if len(rows) > 1 and (not header or _width(rows[-1]) > 1) else 0


def _bag_names(columns: Mapping[str, Any]) -> set[str]:
    return set(USUAL_NAMES["bag"]) if columns["bag"] is None else _names_among(as_list(columns["bag"]))


def _wanted_names(columns: Mapping[str, Any]) -> set[str]:
    named = _names_among([name for option in COLUMN_OPTIONS for name in as_list(columns[option])])
    return named | _bag_names(columns) | set(USUAL_NAMES["label"] if columns["label"] is None else ())


def _names_among(columns: list[Any]) -> set[str]:
    return {name.lower() for name in columns if isinstance(name, str) and not name.lstrip("-").isdigit()}


def _without_hash(cell: str, wanted: set[str]) -> str:
    cell = cell.strip()
    return cell.lstrip("# ") if cell.lower() not in wanted and cell.lstrip("# ").lower() in wanted else cell


def _is_comment(row: Row) -> bool:
    first = row[_indent(row)].strip()
    return first.startswith("#") and (first != "#" or _width(row) == 1)


def _width(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _indent(row: Row) -> int:
    return next((position for position, cell in enumerate(row) if cell.strip()), 0)


def _looks_like_data(row: Row) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in row) >= max(_width(row), 1)


def column_names(first_row: pd.Series, header: bool) -> list[Any]:
    """A column without a name goes by its position."""
    return [name if header and pd.notna(name) else position for position, name in enumerate(clean_text(first_row))]


def roles_of_header(cells: Row, columns: Mapping[str, Any], header: bool, where: str) -> Roles:
    wanted = _wanted_names(columns)
    names = column_names(pd.Series([_without_hash(cell, wanted) for cell in cells]), header)
    # Numbers can be names, such as wavelengths, but then the bag column has one that says so.
    is_named = columns["bag"] is ONE_SAMPLE or _bag_names(columns) & {str(name).lower() for name in names}
    if header and not is_named and _looks_like_data(cells):
        raise ValueError(
            f"The header in {where} looks like data. Pass header=False, or give bag= by name. If it is not the "
            "table's first row, set skip_rows=."
        )
    try:
        return assign_roles(names, columns)
    except MissingColumnError as error:
        hint = f" They come from {where}; if that is not the header, pass skip_rows=, header=False or sep=."
        raise MissingColumnError(f"{error}{hint if header else ''}") from None


def without_unnamed(table: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, Roles]:
    """Under a header, empty columns without a name are nothing, and filled ones at the left are row names."""
    first_named = next((position for position, name in enumerate(table.columns) if isinstance(name, str)), None)
    if first_named is None:
        return table, roles
    unnamed = [name for name in roles.features if isinstance(name, int)]
    filled = [name for name in unnamed if table[name].notna().any()]
    renamed = {name: ROW_NAMES + "_" * name for name in filled if name < first_named}
    table = table.rename(columns=renamed) if renamed else table
    row_names = row_number_columns(table[list(renamed.values())])
    if others := [name for name in filled if renamed.get(name) not in row_names]:
        raise ValueError(f"The column at position {others[0]} has no name. Name it, or pass drop=[{others[0]}].")
    return table, replace(roles, features=[*row_names, *roles.without_features(unnamed).features])
