"""Tables and columns of any make, such as Polars or Arrow, as plain pandas."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


def as_pandas(table: Any) -> Any:
    """A DataFrame or a Series whose columns NumPy backs. Anything that is not a table or a column stays as it is."""
    if isinstance(table, np.ndarray | list | tuple):
        return table
    if isinstance(table, pd.Series):
        return _with_plain_values(table) if isinstance(table.dtype, pd.ArrowDtype) else table
    if isinstance(table, pd.DataFrame):
        by_arrow = [position for position, kind in enumerate(table.dtypes) if isinstance(kind, pd.ArrowDtype)]
        table = table.copy(deep=False) if by_arrow else table
        for position in by_arrow:
            table.isetitem(position, _with_plain_values(table.iloc[:, position]))
        return table
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise ValueError(f"Got a {type(table).__name__}, which holds no values yet. Collect or compute it first.")
    if isinstance(wrapped, nw.DataFrame):
        return pd.DataFrame({column.name: _values(column) for column in wrapped.iter_columns()})
    return pd.Series(_values(wrapped), name=wrapped.name) if isinstance(wrapped, nw.Series) else table


def _with_plain_values(column: pd.Series) -> pd.Series:
    import pyarrow as pa  # It backs this column.

    values = _values(nw.from_native(pa.table({"values": column})["values"], series_only=True))
    return pd.Series(values, column.index, name=column.name)


def _values(column: Any) -> Any:
    """Column by column, since converting a whole Polars frame would need pyarrow."""
    if column.dtype in (nw.Enum, nw.Categorical):
        if nw.is_ordered_categorical(column):
            return pd.Categorical(column.to_list(), column.cat.get_categories().to_list(), ordered=True)
        return pd.Categorical(_objects(column))
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return np.asarray(column.fill_null(np.nan).to_numpy() if column.null_count() else column.to_numpy())
    return pd.Series(_objects(column)).infer_objects().to_numpy()


def _objects(column: Any) -> np.ndarray:
    return np.fromiter((None if value is pd.NA else value for value in column.to_list()), object, len(column))
