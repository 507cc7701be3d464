"""Labels that are a time, and whether an event ended it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import align_by_id

EVENT_RULE = "1, True or Dead for an event, and 0, False or Alive for censoring"

_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)
_DEATH = ("dead", "deceased", "died", "death")
_OTHER_EVENTS = (
    *("event", "uncensored", "progressed", "progression", "relapsed", "relapse"),
    *("recurred", "recurrence", "recurred/progressed"),
)
_NO_EVENT = ("alive", "living", "censored", "no event", "disease free", "diseasefree")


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
    times, events = pd.to_numeric(table.time.astype(object), errors="coerce").to_numpy(float), as_events(table.event)
    faults = {
        "time": (~np.isfinite(times) | (times < 0), "a finite number that is not negative"),
        "event": (np.isnan(events), EVENT_RULE),
    }
    for name, (is_wrong, rule) in faults.items():
        if is_wrong.any():
            value = preview(table[name].iloc[[is_wrong.argmax()]])
            raise ValueError(f"Bag {bags.ids[is_wrong.argmax()]} has the {name} {value}; it must be {rule}.")
    return np.column_stack([times, events])


def as_events(column: pd.Series, marks_censoring: bool = False) -> np.ndarray:
    """1 for an event, 0 for censoring and NaN for what is neither. `marks_censoring` turns flags round, not words."""
    if column.dtype.kind in "biuf":
        stated, flags = np.full(len(column), np.nan), column.to_numpy(float, na_value=np.nan)
    else:
        text = column.astype("string").fillna("").str.lower().astype(object)
        # cBioPortal writes both a flag and a word, as in 1:DECEASED.
        first, last = (text.str.split(":").str[end].str.strip() for end in (0, -1))
        stated = _stated_events(last)
        flags = np.fmax(first.map(_FLAGS).to_numpy(float), pd.to_numeric(first, errors="coerce").to_numpy(float))
    flags = np.where(np.isin(flags, (0, 1)), 1 - flags if marks_censoring else flags, np.nan)
    return np.where(np.isnan(stated), flags, stated)


def _stated_events(words: pd.Series) -> np.ndarray:
    """Beside deaths, a relapse may be the event, compete with it or be nothing, so it is left unread."""
    events = _DEATH if words.isin(_DEATH).any() else _OTHER_EVENTS
    return np.select([words.isin(events), words.isin(_NO_EVENT)], [1.0, 0.0], np.nan)
