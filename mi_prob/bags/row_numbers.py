"""Columns that only number or name a table's rows. In a table that is sorted by class, they give the label away."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

ROW_NAMES = "(row names)"
"""What a reader calls a first column that has no name."""

# What pandas, readr, Arrow and R's merge call an index that was saved.
_OF_AN_INDEX = re.compile(rf"|Unnamed: 0(\.\d+)*|\.\.\.1|__index_level_\d+__|[Rr]ow\.?names|{re.escape(ROW_NAMES)}_*")
# R, data.table, Spark and reset_index choose these, but so might someone for a measurement.
_PERHAPS_OF_AN_INDEX = re.compile(
    r"X(\.\d+)?|V1|_c0|\.\.\.\d+|Unnamed: \d+|level_\d|(?i:index|idx|id|#|n[or]\.?|row[ _.]?(id|n[or]|num|number)?)"
)
_FEWEST_ROWS = 6


def row_number_columns(frame: pd.DataFrame) -> list[Hashable]:
    """Both the name and the values must fit."""
    return [name for name in frame.columns if isinstance(name, str) and _is_index(name, frame)]


def _is_index(name: str, frame: pd.DataFrame) -> bool:
    is_sure = _OF_AN_INDEX.fullmatch(name)
    if not (is_sure or _PERHAPS_OF_AN_INDEX.fullmatch(name)):
        return False
    numbers = pd.to_numeric(frame[name].astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if is_sure:
        # R makes repeated row names differ as 7, 7.1, 7.2, so only longer fractions are a measurement.
        return bool(np.isnan(numbers).any() or np.mean(numbers == numbers.round(1)) > 0.5)
    return len(numbers) >= _FEWEST_ROWS and _counts(numbers)


def _counts(numbers: np.ndarray) -> bool:
    """Also after rows were dropped or sorted, or tables were stacked."""
    if not np.isfinite(numbers).all() or (numbers % 1).any() or (numbers < 0).any():
        return False
    steps, sorted_steps = np.diff(numbers), np.diff(np.sort(numbers))
    is_distinct_and_dense = (sorted_steps > 0).all() and numbers.max() <= 4 * len(numbers)
    return bool((steps > 0).all() or np.mean(steps == 1) > 0.6 or is_distinct_and_dense)
