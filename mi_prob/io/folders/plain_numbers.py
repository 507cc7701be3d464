"""A header above nothing but numbers, which NumPy reads several times faster than the reader of any table."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob.io.anndata import is_anndata
from mi_prob.io.columns.roles import Roles
from mi_prob.io.header import roles_of_header
from mi_prob.io.tables import open_text

_COMMA_NOT_OF_THOUSANDS = re.compile(r",(\d{1,2}|\d{4,})\b")


def read_plain_numbers(path: Path, columns: dict[str, Any], text: dict[str, Any]) -> tuple[pd.DataFrame, Roles] | None:
    """None for any other file, which that reader then reads or refuses."""
    is_text = not is_anndata(path) and path.suffix.lower() != ".parquet"
    if not (is_text and text["header"]) or text["skip_rows"] or text["thousands"]:
        return None
    with suppress(ValueError, csv.Error), open_text(path, text["encoding"]) as file:
        header = file.readline()
        sep = text["sep"] or max(",;\t", key=header.count)
        roles = roles_of_header(next(csv.reader([header], delimiter=sep)), columns, True, "line 1")
        if roles.names or roles.nominal or header.startswith("#"):
            return None
        lines: Any = file
        if sep != "," or text["decimal"] == ",":
            lines = _with_points(file.read(), sep, text["decimal"]).splitlines()
        values = np.loadtxt(lines, delimiter=sep, comments=None, quotechar='"', ndmin=2)
        table = pd.DataFrame(values, columns=pd.Index(roles.columns, object), copy=False)
        # Labels have rules of their own, which start from the text.
        return table if roles.label is None else table.astype({roles.label: str}), roles
    return None


def _with_points(rows: str, sep: str, decimal: str | None) -> str:
    if decimal == "," or (decimal is None and _COMMA_NOT_OF_THOUSANDS.search(rows)):
        if sep == "," or "." in rows:
            raise ValueError("Commas and points must be told apart cell by cell.")
        return rows.replace(",", ".")
    return rows
