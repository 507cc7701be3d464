"""Numbers that are written as text, with their marks for decimals and thousands."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from mi_prob.bags.columns import locate

OTHER_MARK = {".": ",", ",": "."}

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_FIRST_GROUP = "[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2}"


class Marks(NamedTuple):
    """None where a mark is not known. Spaces and apostrophes can only mark thousands, and always do."""

    decimal: str | None = None
    thousands: str | None = None


def parse_numbers(text: pd.Series, marks: Marks) -> pd.Series:
    """NaN for what is not a number. A mark for thousands counts only before three digits, so 1,5 is never 15."""
    decimal = marks.decimal or "."
    numbers = _plain_numbers(text, decimal)
    if (unread := (text.notna() & numbers.isna()).to_numpy()).any():
        rest, between = text[unread], f"[{_SPACES}{marks.thousands or ''}]"
        is_grouped = rest.str.fullmatch(rf"{_FIRST_GROUP}(?:{between}\d{{3}})+(?:[{decimal}]\d*)?")
        numbers[unread] = _plain_numbers(
            rest.where(is_grouped).str.replace(between, "", regex=True), decimal
        ).to_numpy()
    return numbers


def _plain_numbers(text: pd.Series, decimal: str) -> pd.Series:
    spelled = text.str.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        spelled = spelled.mask(spelled.str.contains(".", regex=False, na=False)).str.replace(",", ".")
    is_number = pd.to_numeric(spelled, errors="coerce").notna()
    # Python's own conversion is exact to the last digit; to_numeric's is not.
    return pd.Series(
        spelled.where(is_number).to_numpy(object, na_value="nan").astype(float), text.index, name=text.name
    )


def with_commas(text: pd.Series) -> pd.Series:
    """The cells that would be a number under some choice of marks, and hold a comma or two points."""
    return text[text.str.fullmatch(rf"[^\w,]?[\d.{_SPACES}]*(?:,|\.\d{{3}}\.)[\d.,]+(?:[eE][+-]?\d+)?", na=False)]


def find_marks(columns: Iterable[pd.Series], given: Marks) -> Marks:
    """The marks that the numbers show, where they were not given. 1,250 by itself shows neither."""
    columns = list(columns)
    marked = [cells for cells in map(with_commas, columns) if len(cells)]
    if given.thousands or not marked:
        return given
    for decimal in [given.decimal] if given.decimal else OTHER_MARK:
        group = rf"[{OTHER_MARK[decimal]}]\d{{3}}"
        if _any_is(marked, rf"{_FIRST_GROUP}(?:{group})+(?:{group}|[{decimal}]\d+)"):
            return Marks(decimal, OTHER_MARK[decimal])
    if given.decimal == "," or (given.decimal is None and _shows_decimals(marked, ",")):
        return Marks(",")
    if given.decimal == "." or _shows_decimals(columns, "."):
        return Marks(".", ",")
    for cells in marked:
        if (is_doubtful := cells.str.fullmatch(rf"{_FIRST_GROUP},\d{{3}}")).any():
            raise ValueError(
                f"The comma in {cells[is_doubtful].iloc[0]!r} in {locate(is_doubtful)}, column {cells.name!r}, may "
                "mark decimals or thousands. Remove it, or read the file with decimal=',' or thousands=','."
            )
    return given


def _shows_decimals(columns: list[pd.Series], mark: str) -> bool:
    could_be_thousands = rf"{_FIRST_GROUP}[{mark}]\d{{3}}"
    others = (text[~text.str.fullmatch(could_be_thousands, na=True)] for text in columns)
    return _any_is(others, rf"[^\w.,]?[\d{_SPACES}]*[{mark}]\d+(?:[eE][+-]?\d+)?")


def _any_is(columns: Iterable[pd.Series], pattern: str) -> bool:
    return any(text.str.fullmatch(pattern, na=False).any() for text in columns)


def not_a_number(text: pd.Series, unread: pd.Series, otherwise: str = "") -> ValueError:
    value = text[unread].iloc[0]
    fix = "Correct it, or set decimal= or thousands=" if re.fullmatch(r"[-+]?[\d.,]+", value) else "Correct it"
    return ValueError(
        f"Column {text.name!r} holds {value!r} in {locate(unread)}, which is not a plain number. {fix}{otherwise}."
    )
