"""Bags from a DataFrame with one row per instance."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mi_prob._support.frames import as_pandas
from mi_prob.bags import Bags
from mi_prob.bags.from_lists import refuse_anndata
from mi_prob.io.columns.bag_columns import Source
from mi_prob.io.columns.default_roles import tell_of_default_groups
from mi_prob.io.columns.grouping import group_rows
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.roles import USUAL_NAMES, Column, Columns, as_list, assign_roles, check_event_value


def from_frame(
    frame: Any,
    *,
    bag: Column | None = None,
    label: Columns = None,
    event: Column | None = None,
    instance_id: Column | None = None,
    covariates: Columns = None,
    drop: Columns = None,
    nominal: Columns = None,
    instance_labels: bool = False,
    groups: Column | None = None,
    coordinates: Columns = None,
    slide: Column | None = None,
    censored: Column | None = None,
    event_value: Any = None,
    skip_unlabelled: bool = False,
) -> tuple[Bags, Any]:
    """Make bags from a DataFrame with one row per instance. Returns the bags and their labels, or None.

    The frame may be of pandas, Polars or Arrow. A column is given by name or by position. Every column without another
    role is a feature, except row numbers and patients' ids. Labels are an array, or a Categorical if their column has
    an order that an array would lose.

    Parameters
    ----------
    bag : the column of bag ids, default one named `bag` or `bag_id`
        A bag's rows need not be adjacent. Bags come in order of first appearance.
    label : the column of bag labels, default one named `label` or `class` if there is one
        With a list of columns, y is a DataFrame in which any label may be missing.
    event : for survival, the column that is 1 or Dead where the event was seen, and 0 or Alive where it was not
        The label is then the time, default a column named `time`, and y is a DataFrame of "time" and "event".
    censored : in place of `event`, a column that is 1 where the bag is censored
    event_value : the value or values of `event` that mean an event, such as 2 or "Relapse"; all others mean censoring
    skip_unlabelled : whether to leave out bags without a label, and rows without a bag, with a warning
    instance_id : the column of instance names, default one named `instance` or `instance_id` if there is one
    covariates : columns that have one value per bag
    drop : columns to leave out
    nominal : columns to take as categories whatever they hold
    instance_labels : whether each instance has a label of its own; the labels are then one array per bag
    groups : the column that says which bags belong together, such as a patient's; it may also be a covariate
        By default it is a column such as `case_id` or `donor` that repeats among the bags, and `[]` means none.
    coordinates : one to three columns that say where each instance lies
    slide : the column that names each instance's slide or image, where a bag has several

    Examples
    --------
    >>> frame = pd.DataFrame({"molecule": ["b", "a", "b"], "active": [1, 0, 1], "x": [0.1, 0.2, 0.3]})
    >>> bags, y = from_frame(frame, bag="molecule", label="active")
    >>> bags.ids.tolist(), bags.sizes.tolist(), y.tolist()
    (['b', 'a'], [2, 1], [1, 0])
    """
    refuse_anndata(frame)
    if not isinstance(frame := as_pandas(frame), pd.DataFrame):
        raise ValueError(f"from_frame takes a DataFrame of pandas, Polars or Arrow; got {type(frame).__name__}.")
    columns = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "drop": drop}
    columns |= {"event": event, "censored": censored, "event_value": event_value, "nominal": nominal}
    columns |= {"groups": groups, "coordinates": coordinates, "slide": slide}
    columns |= {"instance_labels": instance_labels, "skip_unlabelled": skip_unlabelled}
    check_event_value(columns)
    bags, y = read_frame(frame, columns, Marks())
    tell_of_default_groups(bags)
    return bags, y


def read_frame(frame: pd.DataFrame, columns: Mapping[str, Any], marks: Marks) -> tuple[Bags, Any]:
    wanted = [name for name in as_list(columns["bag"]) or USUAL_NAMES["bag"] if isinstance(name, str)]
    if in_index := [name for name in wanted if name in frame.index.names and name not in frame.columns]:
        frame = frame.reset_index(str(in_index[0]))
    roles = assign_roles(list(frame.columns), columns).with_covariates(frame.attrs.get("covariates", ()))
    # `write_bags` leaves this note in a Parquet file.
    return group_rows(frame, roles, Source.DECLARED if "covariates" in frame.attrs else Source.FRAME, marks)
