"""Write tables: CSV, TSV and Parquet."""

import csv
from typing import Any

import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.container import GROUP_COLUMN
from mi_prob.io.parsing import MISSING, escape_formula
from mi_prob.io.tables import require


def write_table(file: Any, bags: Bags, labels: dict[str, Any], sep: str | None) -> None:
    """Parquet if there is no separator."""
    ids = pd.Index(bags.ids if sep is None else [str(name).strip() for name in bags.ids])
    if ids.has_duplicates:
        raise ValueError(f"Bags that share an id would merge in a table: {preview(ids[ids.duplicated()].unique())}.")
    frame = bags.to_frame(**labels)
    if bags.slides is not None and bags.coordinates is None:
        # A reader would take this column for a feature.
        frame["instance"] = frame.pop("slide").astype(str) + "/" + frame["instance"].astype(str)
    if sep is None:
        require("pyarrow", "parquet")
        frame.attrs["covariates"] = [] if bags.covariates is None else list(bags.covariates.columns)
        frame.to_parquet(file, index=False)
        return
    for name, column in (
        frame.iloc[:, 2:].drop(columns=GROUP_COLUMN, errors="ignore").select_dtypes(exclude=["number", "bool"]).items()
    ):
        if lost := [text for text in column.unique() if isinstance(text, str) and text.strip() in MISSING]:
            caution(f"Column {name!r} holds {preview(lost)}, which will be read as missing. ARFF and Parquet keep it.")
    write_delimited(frame, file, sep)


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
