"""Labels that are a time, and whether an event ended it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import align_by_id


def as_time_table(y: Any) -> pd.DataFrame | None:
    """The columns "time" and "event", if y has such. scikit-survival's array has them under any names."""
    y = as_pandas(y)
    names: Any = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(names) == 2 and y.dtype[0].kind == "b":
        return pd.DataFrame({"time": y[names[1]], "event": y[names[0]]})
    if names or isinstance(y, pd.DataFrame | Mapping):
        found = {str(name).lower(): name for name in names or y}
        if {"time", "event"} <= found.keys():
            return pd.DataFrame({name: y[found[name]] for name in ("time", "event")})
    return None


def time_table(times: Any, events: Any, bags: Any) -> pd.DataFrame:
    """Checked, and indexed by the bags' ids."""
    times, events = check_times({"time": times, "event": events}, bags).T
    return pd.DataFrame({"time": times, "event": events > 0}, pd.Index(bags.ids, name="bag"))


def check_times(y: Any, bags: Any) -> np.ndarray:
    """(bags, 2): the time, and 1 for an event or 0 for censoring."""
    if (table := as_time_table(y)) is None:
        found = f"the columns {preview(y.columns)}" if hasattr(y, "columns") else f"a plain {type(y).__name__}"
        raise ValueError(
            f'Survival needs y as a DataFrame with the columns "time" and "event", or as scikit-survival\'s array; got '
            f"{found}. To read them from a file, pass its time as label= and its event as event=."
        )
    if len(table := align_by_id(table, bags, "labels")) != len(bags):
        raise ValueError(f"Got {len(table)} labels for {len(bags)} bags; give one per bag, not one per instance.")
    if table.time.dtype.kind in "mM":
        raise ValueError("The times must be numbers from the start of follow-up, such as (end - start).dt.days.")
    times, events = (pd.to_numeric(table[name].astype(object), errors="coerce").to_numpy(float) for name in table)
    faults = {
        "time": (~np.isfinite(times) | (times < 0), "a finite number that is not negative"),
        "event": (~np.isin(events, (0, 1)), "1 or True for an event, and 0 or False for censoring"),
    }
    for name, (is_wrong, rule) in faults.items():
        if is_wrong.any():
            value = preview(table[name].iloc[[is_wrong.argmax()]])
            raise ValueError(f"Bag {bags.ids[is_wrong.argmax()]} has the {name} {value}; it must be {rule}.")
    return np.column_stack([times, events])
