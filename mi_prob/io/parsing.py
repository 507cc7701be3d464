"""What the text in a table's cells means: a number, a category, a label or nothing."""

import re
from typing import Any

import pandas as pd

from mi_prob.bags.columns import locate
from mi_prob.io.frames import Roles

MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]

_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_COMMA_NUMBER = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
_COULD_BE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
# Amounts, percentages, dates and the like, which must not pass for categories.
_DECORATED_NUMBER = r"[(<>~=$€£¥+\-\s]*[.,]?\d"
_TRUTH = {"true": True, "false": False}


def escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `clean_text` removes it."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def clean_text(column: pd.Series) -> pd.Series:
    # An accent may be one character or two, even within one file, and both look the same.
    text = column.astype("string").str.normalize("NFC").str.strip().str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return text.mask(text.isin([""]))


def interpret(table: pd.DataFrame, roles: Roles, decimal: str | None, parsed_text: bool) -> pd.DataFrame:
    """Give each column that is still text its type. `decimal=None` lets the numbers show their decimal mark.

    `parsed_text` says that the numeric columns were parsed from text, and so with a decimal mark too.
    """
    changed = {name: clean_text(table[name]) for name in roles.names}
    valued = [name for name in (roles.label, roles.event) if name is not None]
    valued += [*roles.covariates, *roles.features, *roles.coordinates]
    texts = {name: clean_text(table[name]) for name in valued if table[name].dtype.kind not in "biuf"}
    texts = {name: text.mask(text.isin(MISSING)) for name, text in texts.items()}
    if decimal is None:
        decimal = _find_decimal_mark([text for name, text in texts.items() if name not in roles.nominal])
        with_point = [name for name in valued if name not in texts and (table[name].astype(float) % 1 > 0).any()]
        if decimal == "," and parsed_text and with_point:
            raise ValueError(
                f"Some columns have decimal commas, but {with_point[0]!r} has points. Use one decimal mark and no "
                "thousands separators, or pass nominal= or drop= for a column that does not hold numbers."
            )
    for name, text in texts.items():
        if name in roles.nominal:
            changed[name] = text
        else:
            changed[name] = (
                as_labels(text, decimal) if name in (roles.label, roles.event) else _as_values(text, decimal)
            )
    table = table.copy(deep=False)
    for name, column in changed.items():
        table[name] = column
    return table


def as_labels(text: pd.Series, decimal: str = ".") -> pd.Series:
    """Labels that all spell numbers or truth values become those, so that `1.` and `1` are one class."""
    numbers = _parse_numbers(text, decimal)
    if numbers.count() == text.count():
        are_whole = (numbers.dropna().abs() < 2**53).all() and not (numbers % 1).any()
        return numbers.astype("Int64") if are_whole else numbers
    truth = text.str.lower().map(_TRUTH)
    return truth.astype("boolean") if truth.count() == text.count() else text


def _as_values(text: pd.Series, decimal: str) -> pd.Series:
    numbers = _parse_numbers(text, decimal)
    unread = text.notna() & numbers.isna()
    if not unread.any():
        return numbers
    if (truth := text.str.lower().map(_TRUTH)).count() == text.count():
        return truth.astype(float)
    if numbers.notna().any() or text.dropna().str.match(_DECORATED_NUMBER).all():
        value = text[unread].iloc[0]
        fix = "set decimal= (thousands separators are not read)" if re.fullmatch(r"[-+\d.,]+", value) else "correct it"
        raise ValueError(
            f"Column {text.name!r} holds {value!r} in {locate(unread)}, which is not a plain number. Either {fix}, or "
            f"pass drop=[{text.name!r}], or nominal=[{text.name!r}] if the column holds categories."
        )
    return text


def _parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    spelled = text.str.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        spelled = spelled.mask(spelled.str.contains(".", regex=False, na=False)).str.replace(",", ".")
    is_number = pd.to_numeric(spelled, errors="coerce").notna()
    # Python's own conversion is exact to the last digit; to_numeric's is not.
    return pd.Series(
        spelled.where(is_number).to_numpy(object, na_value="nan").astype(float), text.index, name=text.name
    )


def _find_decimal_mark(columns: list[pd.Series]) -> str:
    doubtful = None
    for text in columns:
        has_comma = text.str.fullmatch(_COMMA_NUMBER, na=False)
        if not text[has_comma].str.fullmatch(_COULD_BE_THOUSANDS).all():
            return ","
        if has_comma.any() and doubtful is None:
            doubtful = f"{text[has_comma].iloc[0]!r} in {locate(has_comma)}, column {text.name!r}"
    if doubtful:
        raise ValueError(f"The comma in {doubtful} may mark decimals or thousands. Pass decimal=',' or remove it.")
    return "."
