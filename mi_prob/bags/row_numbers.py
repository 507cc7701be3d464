"""Columns that only number or name a table's rows. In a table that is sorted by class, they give the label away."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

ROW_NAMES = "(row names)"
"""What a reader calls a first column that has no name."""

# What pandas, readr, Arrow and R's merge call an index that was saved.
_OF_AN_INDEX = re.compile(rf"|Unnamed: 0(\.\d+)*|\.\.\.1|__index_level_\d+__|[Rr]ow\.?names|{re.escape(ROW_NAMES)}_*")
# R, data.table, Spark, Excel, reset_index and cytometry's tools choose these, but so might someone for a measurement.
_PERHAPS_OF_AN_INDEX = re.compile(
    r"X(\.\d+)?|V1|_c0|\.\.\.\d+|Unnamed: \d+|level_\d|Column1|"
    r"(?i:index|idx|id|#|n[or]\.?|row|(row|cell|event|object)[ _.]?(#|id|n[or]|num|number))"
)
_SECOND_OF_A_PAIR = {"x": {"y"}, "v1": {"v2"}, "column1": {"column2"}, "row": {"col", "column"}}
_FEWEST_ROWS = 6
_FEWEST_WITHOUT_A_TIE = 30


def row_number_columns(frame: pd.DataFrame) -> list[Hashable]:
    """Both the name and the values must fit."""
    return [name for name in frame.columns if isinstance(name, str) and _is_index(name, frame)]


def _is_index(name: str, frame: pd.DataFrame) -> bool:
    is_sure = _OF_AN_INDEX.fullmatch(name)
    if not (is_sure or _PERHAPS_OF_AN_INDEX.fullmatch(name)):
        return False
    numbers = _numbers(frame[name])
    if is_sure:
        # R makes repeated row names differ as 7, 7.1, 7.2, so only longer fractions are a measurement.
        return bool(np.isnan(numbers).any() or np.mean(numbers == numbers.round(1)) > 0.5)
    if len(numbers) < _FEWEST_ROWS or not _are_whole(numbers):
        return False
    # An axis of a grid also counts, but starts again in each line.
    return bool((np.diff(numbers) > 0).all()) if _has_second_axis(name, frame) else _counts(numbers)


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.isfinite(numbers).all() and not (numbers % 1).any() and (numbers >= 0).all())


def _has_second_axis(name: str, frame: pd.DataFrame) -> bool:
    """A Y with two values is more likely the label."""
    seconds = [other for other in frame.columns if str(other).lower() in _SECOND_OF_A_PAIR.get(name.lower(), ())]
    return any(_are_whole(numbers := _numbers(frame[other])) and len(np.unique(numbers)) > 2 for other in seconds)


def _numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)


def _counts(numbers: np.ndarray) -> bool:
    """Also after rows were dropped, sampled or sorted, or tables were stacked."""
    steps, are_distinct = np.diff(numbers), len(np.unique(numbers)) == len(numbers)
    is_no_chance = numbers.max() <= 4 * len(numbers) or len(numbers) >= _FEWEST_WITHOUT_A_TIE
    return bool((steps > 0).all() or np.mean(steps == 1) > 0.6 or (are_distinct and is_no_chance))
