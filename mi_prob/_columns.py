"""Between a DataFrame's typed columns and one numeric matrix with the levels of its nominal features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

Levels = dict[str, tuple[Any, ...]]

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
            nominal = pd.Categorical(column)
            matrix[:, position] = np.where(nominal.codes < 0, np.nan, nominal.codes)
            levels[str(name)] = tuple(nominal.categories.tolist())
        else:
            raise ValueError(f"Column {name!r} holds {contents} values. Convert it to numbers or text, or drop it.")
    return matrix, levels


def matrix_to_columns(matrix: np.ndarray, names: Sequence[str], levels: Levels) -> pd.DataFrame:
    frame = pd.DataFrame(matrix, columns=list(names), copy=True)
    for name, values in levels.items():
        frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), list(values))
    return frame
