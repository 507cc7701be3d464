"""The columns that describe bags: ids, groups, labels, events and covariates. Every source's go through here."""

import re
from collections.abc import Callable, Collection
from enum import Enum, auto
from functools import partial

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text, looks_measured
from mi_prob._support.times import EVENT_RULE, as_events
from mi_prob.bags.columns import locate
from mi_prob.io.columns.numbers import Marks, find_marks, not_a_number, parse_numbers
from mi_prob.io.columns.parsing import (
    as_labels,
    as_values,
    clean_text,
    decoded,
    is_decorated_number,
    is_missing,
    is_placeholder,
    trimmed,
)
from mi_prob.io.columns.roles import Roles, as_list

_SAYS_NO_EVENT = re.compile(r"(?<!un)(?<!not )censor|\bcens\b|cnsr|alive|living|surviv(ed|or)|event ?free|\bno event")
# "death_censored" flags censoring, but "death_censored_graft_loss" an event.
_SAYS_EVENT = re.compile(r"(dead|death|died|deceased)(?! cens\w*$)")
_WORDS_OF_CODES = {"id", "code", "group", "class", "category", "bin", "band", "cluster", "leiden", "louvain"}
_WORDS_OF_PLACES = {"batch", "site", "center", "centre", "hospital", "scanner", "plate", "lane", "run", "pool", "chip"}
_WORDS_OF_AMOUNTS = {"age", "bmi", "weight", "height", "days", "weeks", "months", "years"}
_FEW_CLASSES = 5
_MOST_BANDS = 20
"""Such as 20-29 and 30-39. More different texts that begin with a number are amounts."""
_UNKNOWN = ("unknown", "missing", ".", "na", "nan")
# For a covariate or an event, these may mean zero.
_NO_LABEL = (*_UNKNOWN, "none", "-")


class Source(Enum):
    TEXT = auto()
    """CSV or a workbook, where any column may hold numbers as text."""
    FRAME = auto()
    """A DataFrame, Parquet or AnnData, whose columns have types, but often only by default."""
    DECLARED = auto()
    """ARFF, or Parquet that `write_bags` made: types and spellings are meant as they are."""


def as_names(column: pd.Series, source: Source) -> pd.Series:
    """Ids as they are written, but for padding and marks of a missing value."""

    def convert(values: pd.Series) -> pd.Series:
        text = _cleaned(values, source)
        missing = _is_missing(text, source)
        # It may be someone's initials, but not among numbered ids.
        if not text[~missing].str.contains(r"\d").all():
            missing &= ~text.isin(["NA"])
        is_text = values.map(lambda value: isinstance(value, str | bytes))
        return text.astype(object).where(is_text, values).mask(missing)

    return _by_value(column, convert) if _holds_text(column) else column


def with_values(frame: pd.DataFrame, roles: Roles, source: Source, marks: Marks, n_bags: int) -> pd.DataFrame:
    """Give each column that is still text its type. Only a text file's features need that."""
    of_instances = [*roles.features, *roles.coordinates] if source is Source.TEXT else []
    wanted = [name for name in (*roles.labels, roles.event, *roles.covariates, *of_instances) if name is not None]
    texts = {name: _Text(frame[name], source, roles) for name in wanted if _holds_text(frame[name])}
    if source is not Source.DECLARED:
        marks = find_marks((texts[name].distinct for name in roles.valued if name in texts), marks)
    frame = frame.copy(deep=False)
    for name, text in texts.items():
        if name == roles.label and roles.event is not None:
            values = _as_times(text.distinct, marks)
        elif name == roles.event:
            values = as_labels(text.distinct.mask(_is_unknown(text.distinct)), marks)
        elif name in roles.nominal or text.is_ordered:
            values = text.distinct
        elif name in roles.labels:
            values = _as_labels(text, source, marks, n_bags)
        elif name in roles.covariates:
            values = text.distinct if source is Source.DECLARED else _as_covariate(text, roles, marks, n_bags)
        else:
            values = as_values(text.distinct, marks)
        frame[name] = text.spread(values)
    if roles.event is not None:
        frame[roles.event] = _as_events(frame[roles.event], roles)
    return frame


class _Text:
    """A column's distinct texts, each at the row where it first occurs. A million cells have few of them."""

    def __init__(self, column: pd.Series, source: Source, roles: Roles) -> None:
        self.column, self.source = column, source
        self.is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        self.is_ordered = self.is_categorical and column.cat.ordered
        values, self.codes = _distinct(column)
        text = _cleaned(values, source)
        missing = _is_missing(text, source)
        if source is Source.FRAME and column.name in roles.covariates and _are_codes(text[~missing]):
            missing &= ~text.isin(["NA"])
        self.distinct = text.mask(missing)

    def spread(self, values: pd.Series) -> pd.Series:
        """From a value for each distinct text to one for each row. Categories that stay text keep their order."""
        if values.dtype == "string":
            values = values.astype(object).where(values.notna(), np.nan)
            if self.is_categorical:
                levels = _cleaned(self.column.cat.categories.to_series(), self.source)
                levels = levels[~_is_missing(levels, self.source) | levels.isin(values.dropna())].drop_duplicates()
                values = values.astype(pd.CategoricalDtype(levels.tolist(), self.is_ordered))
        return values.iloc[self.codes].set_axis(self.column.index)


def _are_codes(text: pd.Series) -> bool:
    """Such as EU and APAC. Beside them NA is a region, if the source has a mark of its own for what is missing."""
    return bool(len(text) and text.str.fullmatch("[A-Z]{2,5}").all())


def _holds_text(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if (contents := pd.api.types.infer_dtype(values)) in ("mixed", "mixed-integer"):
        return all(map(pd.api.types.is_scalar, values))
    return contents in ("string", "bytes")


def _distinct(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    _, first_rows, codes = np.unique(pd.factorize(column, use_na_sentinel=False)[0], True, True)
    return column.iloc[first_rows].astype(object), codes


def _by_value(column: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    values, codes = _distinct(column)
    return convert(values).iloc[codes].set_axis(column.index)


def _cleaned(values: pd.Series, source: Source) -> pd.Series:
    if source is Source.TEXT:
        return clean_text(values)
    text = values.astype(object).map(decoded).astype("string")
    return text if source is Source.DECLARED else trimmed(text)


def _is_missing(text: pd.Series, source: Source) -> pd.Series:
    return text.isna() | is_placeholder(text) if source is Source.DECLARED else is_missing(text)


def _is_unknown(text: pd.Series, words: Collection[str] = _UNKNOWN) -> pd.Series:
    """Missing among numbers and events. Among other words, it may be a class."""
    return text.str.lower().isin(words)


def _without_unknown(text: pd.Series, marks: Marks, words: Collection[str] = _UNKNOWN) -> pd.Series:
    known = text.mask(_is_unknown(text, words))
    return known if parse_numbers(known, marks).count() == known.count() > 0 else text


def _as_times(text: pd.Series, marks: Marks) -> pd.Series:
    text = text.mask(_is_unknown(text))
    times = parse_numbers(text, marks)
    if (unread := text.notna() & times.isna()).any():
        raise not_a_number(text, unread)
    return times


def _as_labels(text: _Text, source: Source, marks: Marks, n_bags: int) -> pd.Series:
    # Beside a single number, "-" or "none" is the other class.
    words = _NO_LABEL if text.distinct.nunique() > 2 else _UNKNOWN
    spelled = text.distinct if source is Source.DECLARED else _without_unknown(text.distinct, marks, words)
    numbers = parse_numbers(spelled, marks)
    if (unread := spelled.notna() & numbers.isna()).any():
        n_decorated = spelled[is_decorated_number(spelled)].nunique()
        are_amounts = n_decorated > max(2 * _FEW_CLASSES, n_bags / 2, spelled.nunique() / 2)
        if are_amounts or _are_measured(numbers, n_bags):
            raise not_a_number(spelled, unread, f", or pass nominal=[{spelled.name!r}] if the labels are classes")
    n_codes = spelled.str.removesuffix(".0").nunique()
    would_merge = not unread.any() and numbers.nunique() < n_codes and not _are_measured(numbers, n_bags)
    stays_text = source is Source.DECLARED or (source is Source.FRAME and would_merge)
    return spelled if stays_text else as_labels(spelled, marks)


def _are_measured(numbers: pd.Series, n_bags: int) -> bool:
    """Too many or too fine to be classes."""
    return looks_measured(numbers.dropna().to_numpy()) or numbers.nunique() > max(_FEW_CLASSES, n_bags / 2)


def _as_covariate(text: _Text, roles: Roles, marks: Marks, n_bags: int) -> pd.Series:
    spelled = _without_unknown(text.distinct, marks)
    numbers = parse_numbers(spelled, marks)
    groups_would_merge = spelled.name == roles.groups and numbers.nunique() < spelled.nunique()
    are_ids = text.is_categorical and spelled.name in (roles.groups, *roles.patients)
    are_levels = groups_would_merge or are_ids or _are_levels(text, spelled, numbers, n_bags)
    if spelled.name in roles.known_numbers or not are_levels:
        return as_values(spelled, marks, is_feature=False)
    # Levels that spell numbers must be declared, or Bags would refuse them.
    is_declared = text.is_categorical or numbers.isna().all()
    return text.distinct if is_declared else text.distinct.astype(object).astype("category")


def _are_levels(text: _Text, spelled: pd.Series, numbers: pd.Series, n_bags: int) -> bool:
    """AnnData stores all text as categories, so only their name and values tell batches 0, 1, 2 from ages."""
    if text.source is Source.TEXT:
        return False
    words = _words_of(spelled.name)
    if spelled.str.match(r"0\d", na=False).any() or _WORDS_OF_CODES.intersection(words):
        return True
    if text.is_categorical and 2 * numbers.count() <= spelled.count():
        return True
    if not numbers.count() and spelled.nunique() <= _MOST_BANDS:
        return True
    if _WORDS_OF_AMOUNTS.intersection(words):
        return False
    if _WORDS_OF_PLACES.intersection(words) and not (numbers % 1).any():
        return True
    distinct = np.unique(numbers.dropna())
    are_numbered = len(distinct) and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return text.is_categorical and bool(are_numbered or not _are_measured(numbers, n_bags))


def _words_of(name: object) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def _as_events(column: pd.Series, roles: Roles) -> pd.Series:
    """1 for an event, 0 for censoring, and NaN where it is missing."""
    convert = _events_by_rule if roles.event_value is None else _events_by_value
    return _by_value(column, partial(convert, roles=roles))


def _events_by_rule(values: pd.Series, roles: Roles) -> pd.Series:
    events = pd.Series(as_events(values, roles.marks_censoring), values.index)
    if (unread := values.notna() & events.isna()).any():
        rule = "1 for censoring and 0 for an event" if roles.marks_censoring else EVENT_RULE
        raise ValueError(
            f"Column {values.name!r} holds {preview(values[unread].iloc[:1])} in {locate(unread)}; it "
            f"must be {rule}. Or give it as event=, and say with event_value= which of {preview(values.dropna())} "
            "mean an event."
        )
    name = " ".join(_words_of(values.name))
    are_flags = not np.array_equal(events, as_events(values, True), equal_nan=True)
    if are_flags and _SAYS_NO_EVENT.search(name) and not _SAYS_EVENT.search(name):
        raise ValueError(
            f"The name of the column {values.name!r} says that 1 means no event, but event= takes 1 for one. Pass "
            f"censored={values.name!r} instead, or add event_value=1 if 1 does mean an event."
        )
    return events


def _events_by_value(values: pd.Series, roles: Roles) -> pd.Series:
    def spelling(value: object) -> str:
        text = id_text(value).lower().removesuffix(".0")
        return {"true": "1", "false": "0"}.get(text, text)

    spelled = values.map(spelling)
    if absent := [value for value in as_list(roles.event_value) if spelling(value) not in set(spelled)]:
        raise ValueError(
            f"event_value= names {preview(absent)}, but column {values.name!r} holds {preview(values.dropna())}."
        )
    return spelled.isin(list(map(spelling, as_list(roles.event_value)))).astype(float).where(values.notna())
