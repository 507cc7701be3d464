"""Write tables: CSV, TSV and Parquet."""

import csv
from typing import Any

import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.io.columns.bag_columns import Source, as_names
from mi_prob.io.columns.parsing import escape_formula, is_missing, trimmed
from mi_prob.io.tables import require


def write_table(file: Any, bags: Bags, labels: dict[str, Any], sep: str | None) -> None:
    """Parquet if there is no separator."""
    check_ids(bags, Source.DECLARED if sep is None else Source.FRAME)
    frame = bags.to_frame(**labels)
    if bags.slides is not None and bags.coordinates is None:
        # A reader would take this column for a feature.
        frame["instance"] = frame.pop("slide").astype(str) + "/" + frame["instance"].astype(str)
    if sep is None:
        require("pyarrow", "parquet")
        frame.attrs["covariates"] = [] if bags.covariates is None else list(bags.covariates.columns)
        frame.to_parquet(file, index=False)
        return
    caution_of_missing_marks(frame.iloc[:, 2:])
    write_delimited(frame, file, sep)


def check_ids(bags: Bags, read_as: Source) -> None:
    """A table has only the ids to tell its bags apart."""
    ids = as_names(pd.Series(list(map(str, bags.ids)), dtype=object), read_as)
    if ids.isna().any():
        raise ValueError(f"The ids {preview(bags.ids[ids.isna()])} would be read as missing. Rename those bags.")
    if (repeated := ids.duplicated()).any():
        raise ValueError(f"Bags that share an id would merge in a table: {preview(ids[repeated].unique())}.")


def caution_of_missing_marks(frame: pd.DataFrame) -> None:
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        distinct = pd.Series(column.dropna().unique(), dtype=object)
        if len(lost := distinct[is_missing(trimmed(distinct))]):
            caution(f"Column {name!r} holds {preview(lost)}, which will be read as missing. Rename a true level.")


def write_delimited(frame: pd.DataFrame, file: Any, sep: str) -> Any:
    """Text stays one cell of text in a spreadsheet. Without a file, it returns the contents, for `print`."""
    frame = frame.rename(columns=escape_formula)
    texts = [name for name, kind in frame.dtypes.items() if kind.kind not in "biuf"]
    for name in texts:
        frame[name] = frame[name].astype(object).map(escape_formula)
    # Python before 3.13 quotes a carriage return only if its own lines end in one.
    has_return = any("\r" in str(text) for own in (frame.columns, *map(frame.get, texts)) for text in own.unique())
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    return frame.to_csv(file, sep=sep, index=False, quoting=quoting, lineterminator=None if file else "\n")
