"""Read tables with one row per instance: CSV, TSV and Parquet."""

import csv
import gzip
import importlib.util
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.frames import as_pandas
from mi_prob.bags import Bags
from mi_prob.io.columns.bag_columns import Source
from mi_prob.io.columns.grouping import group_rows
from mi_prob.io.columns.layout import Layout
from mi_prob.io.columns.numbers import with_commas
from mi_prob.io.columns.parsing import MISSING, clean_text
from mi_prob.io.frames import read_frame
from mi_prob.io.header import ROWS_SEARCHED, find_start, roles_of_header, row_with_names, without_unnamed

Labelled = tuple[Bags, np.ndarray | None]

# Before 3.1, pandas's default parser drops all but the first 17 digits, leading zeros included.
_EXACT = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
_INDEX_VALUE_PAIRS = re.compile(r"[^\s,;|]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?")
_EXCELS_NOTE = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_ROWS_COMPARED = 20


class _Row(NamedTuple):
    """A row that holds something. Its `record` counts empty rows too, as pandas does."""

    line: int
    record: int
    cells: list[str]


def open_text(path: Path, encoding: str, newline: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, newline=newline)


def read_delimited(path: Path, columns: dict[str, Any], layout: Layout) -> Labelled:
    # A carriage return inside a quoted cell stays what it is.
    with open_text(path, layout.encoding, newline="") as file:
        sep, skipped = _find_table(file, columns, layout)
        file.seek(0)
        if (first := next(_filled_rows(file, sep, skipped), None)) is None:
            raise ValueError("The file has no rows.")
        cells = first.cells
        while layout.header and not cells[-1].strip():
            cells.pop()
        if layout.header and _lacks_row_names(file, sep, skipped, len(cells)):
            cells = ["", *cells]
        roles = roles_of_header(cells, columns, layout.header, f"line {first.line}")
        file.seek(0)
        rows = itertools.islice(_filled_rows(file, sep, skipped), int(layout.header), None)
        lines = _check_row_lengths(rows, len(cells), first.line)
        read = partial(_read_rows, file, sep, skipped, lines, roles.columns, layout.marks.decimal or ".")
        # Ids stay as written, and labels have rules of their own.
        table = read(numeric=set(roles.valued) - {*roles.labels, *roles.names})
        texts = [name for name in roles.valued if table[name].dtype.kind not in "biuf"]
        if layout.marks.decimal is None and any(
            len(with_commas(clean_text(table[name].drop_duplicates()))) for name in texts
        ):
            # The points that pandas took for decimal marks may mark thousands, which only their spelling can show.
            table = read(numeric={name for name in roles.valued if table[name].dtype.kind in "biu"})
    return group_rows(*without_unnamed(table, roles), Source.TEXT, layout.marks)


def _read_rows(
    file: IO[str],
    sep: str,
    skipped: int,
    lines: dict[int, int],
    names: list[Any],
    decimal: str,
    numeric: Collection[Any],
) -> pd.DataFrame:
    file.seek(0)
    for _ in range(skipped):
        file.readline()
    positions = range(len(names))
    table = pd.read_csv(
        file,
        sep=sep,
        header=None,
        names=positions,
        usecols=positions,
        skiprows=lambda record: record not in lines,
        skipinitialspace=True,
        dtype={position: str for position in positions if names[position] not in numeric},
        keep_default_na=False,
        na_values={position: MISSING if names[position] in numeric else [""] for position in positions},
        decimal=decimal,
        low_memory=False,
        **_EXACT,
    )
    if len(table) != len(lines):
        raise ValueError("The rows cannot be told apart; look for a stray quotation mark.")
    return table.set_axis(pd.Index(names, dtype=object), axis=1).set_axis(pd.Index(list(lines.values()), name="line"))


def read_parquet(path: Path, columns: dict[str, Any], layout: Layout) -> Labelled:
    require("pyarrow", "parquet")
    return read_frame(as_pandas(pd.read_parquet(path)), columns, layout.marks)


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{extra} files need {module}: install it, or this package with its [{extra}] extra.")


def _find_table(file: IO[str], columns: dict[str, Any], layout: Layout) -> tuple[str, int]:
    """The separator, and the number of lines above the table.

    It is the first that finds the named columns and cuts even rows. Commas come last, as they may be decimal marks.
    """
    sep, skipped = layout.sep, layout.skip_rows
    lines = list(itertools.islice(file, skipped, skipped + ROWS_SEARCHED))
    if lines and (note := _EXCELS_NOTE.fullmatch(lines[0])):
        sep, skipped, lines = sep or note[1], skipped + 1, lines[1:]
    if sep is None:
        _refuse_index_value_pairs([line for line in lines if line.strip()])
    fits = {
        each: _fit_of(_first_rows(lines, each), columns, layout.header) for each in sep or _possible_separators(lines)
    }
    best = max(fits, key=lambda each: fits[each][0])
    return best, skipped + fits[best][1]


def _fit_of(rows: list[tuple[int, list[str]]], columns: dict[str, Any], header: bool) -> tuple[tuple[Any, ...], int]:
    """How well one separator's rows make a table, and how many lines lie above it."""
    if not rows:
        return (), 0
    cells = [own for _, own in rows]
    start = find_start(cells, columns, header)
    width, *below = map(len, cells[start : start + _ROWS_COMPARED])
    has_names = header and width > 1 and row_with_names(cells, columns) is not None
    # R leaves the row names out of the header.
    is_even = width > 1 and set(below) in ({width}, {width + 1}) and 2 * start <= len(rows)
    return (has_names, is_even, 0 if is_even else np.median(list(map(len, cells)))), rows[start][0]


def _possible_separators(lines: list[str]) -> list[str]:
    """Spaces are what R's write.table uses, with every name in quotation marks."""
    plain = [line for line in lines if line.strip() and not line.startswith("#")]
    if plain and re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', plain[0]):
        return [" "]
    return [sep for sep in "\t;|," if any(sep in line for line in plain)] or [","]


def _first_rows(lines: list[str], sep: str) -> list[tuple[int, list[str]]]:
    """Each filled row with the number of lines above it. A comment is one line, whatever quotation marks it has."""
    rows, above = [], 0
    while above < len(lines):
        reader = csv.reader(
            lines[above : above + 1 if lines[above].startswith("#") else None], delimiter=sep, skipinitialspace=True
        )
        try:
            cells = next(reader)
        except csv.Error:  # With the wrong separator, a long line is one cell beyond the module's limit.
            cells = [lines[above]]
        if any(map(str.strip, cells)):
            rows.append((above, cells))
        above += reader.line_num
    return rows


def _refuse_index_value_pairs(lines: list[str]) -> None:
    rows = [line.strip() for line in lines if not line.startswith("#")]
    if 2 * sum(bool(_INDEX_VALUE_PAIRS.fullmatch(row)) for row in rows) > len(rows):
        raise ValueError(
            "The rows hold index:value pairs, which is SVMlight's format and not a table. If each starts with its "
            "class and qid:BAG, read them with `X, y, ids = sklearn.datasets.load_svmlight_file(path, query_id=True); "
            "bags, y = mi.from_frame(pd.DataFrame(X.toarray()).assign(**{'bag': ids, 'label': y}))`. Rewrite any other "
            "start, such as INSTANCE:BAG:CLASS, in that form first."
        )


def _filled_rows(file: Iterable[str], sep: str, skip_rows: int) -> Iterator[_Row]:
    reader = csv.reader(itertools.islice(file, skip_rows, None), delimiter=sep, skipinitialspace=True)
    last_line = 0
    for record, cells in enumerate(reader):
        if reader.line_num > last_line + 1 and any(
            re.search("[\r\n]", cell) and cell.count(sep) >= len(cells) - 1 for cell in cells
        ):
            raise ValueError(f"A quotation mark in line {last_line + skip_rows + 1} swallows the rows below it.")
        last_line = reader.line_num
        if any(map(str.strip, cells)):
            yield _Row(reader.line_num + skip_rows, record, cells)


def _lacks_row_names(file: IO[str], sep: str, skipped: int, width: int) -> bool:
    """R's write.table begins each row with a name of its own, for which the header has no cell."""
    file.seek(0)
    is_quoted = next(itertools.islice(file, skipped, None)).startswith('"')
    file.seek(0)
    names, has_last_column = set(), False
    for row in itertools.islice(_filled_rows(file, sep, skipped), 1, None):
        if len(row.cells) != width + 1 or row.cells[0] in names:
            return False
        names.add(row.cells[0])
        last = row.cells[-1].strip()
        # Digits after a comma may be the decimals or thousands of the number before.
        has_last_column |= bool(last) and (sep != "," or is_quoted or not last.isdigit())
    return has_last_column


def _check_row_lengths(rows: Iterable[_Row], width: int, first_line: int) -> dict[int, int]:
    """Each record's line. pandas would fill a short row with missing values, which hides a truncated file."""
    lines: dict[int, int] = {}
    for line, record, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            is_one_short = not lines and len(cells) == width + 1
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but line {first_line} has {width}. "
                f"Correct the line, or pass skip_rows= if line {first_line} is not the header."
                + f" If the rows begin with row names, begin line {first_line} with an empty cell."
                * is_one_short
            )
        lines[record] = line
    if not lines:
        raise ValueError("The file has a header but no rows.")
    return lines
