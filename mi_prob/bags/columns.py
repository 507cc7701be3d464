"""Between a DataFrame's typed columns and one numeric matrix with the levels of its nominal features."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import caution_of_spellings

Levels = dict[str, tuple[Any, ...]]

_MOST_LEVELS = 1000
_NUMERIC_CONTENTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def columns_to_matrix(frame: pd.DataFrame) -> tuple[np.ndarray, Levels]:
    """Numbers stay numbers; text and categories become codes. float32 stays float32 if every column is."""
    dtype = np.float32 if (frame.dtypes == np.float32).all() else np.float64
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes):
        return np.array(frame.to_numpy(dtype), order="C"), {}
    matrix, levels = np.empty(frame.shape, dtype), {}
    for position, (name, column) in enumerate(frame.items()):
        contents = pd.api.types.infer_dtype(column, skipna=True)
        if contents in _NUMERIC_CONTENTS or (contents != "categorical" and column.isna().all()):
            matrix[:, position] = column.to_numpy(dtype, na_value=np.nan)
        elif contents in ("categorical", "string"):
            if contents == "string":
                _check_text_feature(column)
            nominal = pd.Categorical(column)
            matrix[:, position] = np.where(nominal.codes < 0, np.nan, nominal.codes)
            levels[str(name)] = tuple(nominal.categories.tolist())
        else:
            raise ValueError(f"Column {name!r} holds {contents} values. Convert it to numbers or text, or drop it.")
    return matrix, levels


def caution_of_spellings_in(frame: pd.DataFrame) -> None:
    """A categorical dtype declares its levels, so only plain text is in doubt."""
    for position, kind in enumerate(frame.dtypes):
        if kind.kind in "OU" and not isinstance(kind, pd.CategoricalDtype):
            column, advice = frame.iloc[:, position], ", or give the column a categorical dtype if they do differ"
            caution_of_spellings(column.unique(), f"Column {column.name!r} has levels", advice)


def matrix_to_columns(matrix: np.ndarray, names: Sequence[str], levels: Levels) -> pd.DataFrame:
    frame = pd.DataFrame(matrix, columns=list(names), copy=True)
    for name, values in levels.items():
        frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), list(values))
    return frame


def check_names(names: Sequence[str] | None, n_features: int) -> list[str]:
    if names is None:
        return [f"x{column}" for column in range(n_features)]
    checked = [str(name) for name in names]
    if len(checked) != n_features:
        raise ValueError(f"Got {len(checked)} feature names for {n_features} features.")
    if repeated := [name for name, count in Counter(checked).items() if count > 1]:
        raise ValueError(f"Feature names must differ; repeated: {preview(repeated)}.")
    return checked


def locate(flagged: pd.Series) -> str:
    """Where the first flagged cell is: readers index their tables by line."""
    return f"{flagged.index.name or 'row'} {flagged.index[flagged.to_numpy().argmax()]}"


def _check_text_feature(column: pd.Series) -> None:
    """Text that is really numbers or names would become a crowd of meaningless indicators."""
    name, distinct, known = column.name, column.nunique(), column.count()
    is_number = pd.to_numeric(column, errors="coerce").notna()
    if is_number.any():
        is_text = column.notna() & ~is_number
        found = (
            f"the text {column[is_text].iloc[0]!r} in {locate(is_text)} among" if is_text.any() else "text that spells"
        )
        raise ValueError(
            f"Column {name!r} holds {found} numbers. Make it numeric, "
            f"or pass nominal=[{name!r}] if it holds categories."
        )
    if distinct > _MOST_LEVELS or (distinct > 3 and distinct == known) or (distinct > 50 and distinct > known / 2):
        raise ValueError(
            f"Column {name!r} holds {distinct:,} different texts in {known:,} rows, so it looks like names. Pass "
            f"drop=[{name!r}] or instance_id={name!r}, or nominal=[{name!r}] (or a categorical dtype) to keep it."
        )
