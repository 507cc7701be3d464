"""What the text in a table's cells means: a number, a category, a label or nothing."""

import re
from typing import Any

import pandas as pd

from mi_prob._support.per_bag import PLACEHOLDER
from mi_prob.io.columns.numbers import Marks, not_a_number, parse_numbers

MISSING = [
    *("", "?", "NA", "N/A", "n/a", "N.A.", "n.a.", "NaN", "nan", "NAN", "<NA>", "NULL", "null", "'--"),
    *("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
]

_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
# Amounts, percentages, dates and the like, which must not pass for categories.
_DECORATED_NUMBER = r"[(<>≤≥~=$€£¥+\-\s]*[.,]?\d"
_TRUTH = {"true": True, "false": False}


def escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `clean_text` removes it."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def decoded(value: Any) -> Any:
    """HDF5's text of fixed length, as R writes it, arrives as bytes."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def trimmed(column: pd.Series) -> pd.Series:
    # An accent may be one character or two, even within one file, and both look the same.
    text = column.astype("string").str.normalize("NFC").str.strip()
    return text.mask(text.isin([""]))


def clean_text(column: pd.Series) -> pd.Series:
    """A column of a file that a spreadsheet may open."""
    return trimmed(column).str.replace(f"^'({_FORMULA})", r"\1", regex=True)


def is_placeholder(text: pd.Series) -> pd.Series:
    """Words for a missing value that nobody would choose as a name."""
    return text.str.lower().str.fullmatch(f"(?:{PLACEHOLDER})", na=False)


def is_missing(text: pd.Series) -> pd.Series:
    # Beside ++ and +-, it is a double negative.
    is_dash = text.isin(["--"]) & (not text.isin(["++", "+-", "-+"]).any())
    return text.isna() | text.isin(MISSING) | is_placeholder(text) | is_dash


def is_decorated_number(text: pd.Series) -> pd.Series:
    return text.str.match(_DECORATED_NUMBER, na=False)


def as_labels(text: pd.Series, marks: Marks) -> pd.Series:
    """Labels that all spell numbers or truth values become those, so that `1.` and `1` are one class."""
    numbers = parse_numbers(text, marks)
    if numbers.count() == text.count():
        are_whole = (numbers.dropna().abs() < 2**53).all() and not (numbers % 1).any()
        return numbers.astype("Int64") if are_whole else numbers
    truth = text.str.lower().map(_TRUTH)
    return truth.astype("boolean") if truth.count() == text.count() else text


def as_values(text: pd.Series, marks: Marks, is_feature: bool = True) -> pd.Series:
    """A feature or a covariate: numbers, or text that has none among it."""
    numbers = parse_numbers(text, marks)
    unread = text.notna() & numbers.isna()
    if not unread.any():
        return numbers
    if (truth := text.str.lower().map(_TRUTH)).count() == text.count():
        return truth.astype(float)
    if numbers.notna().any() or is_decorated_number(text.dropna()).all():
        drop = f"drop=[{text.name!r}], or " * is_feature
        raise not_a_number(text, unread, f", or pass {drop}nominal=[{text.name!r}] if the column holds categories")
    return text
