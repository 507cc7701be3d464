"""Group the rows of a table into bags."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import looks_measured, one_array_per_bag, stated_order, with_order
from mi_prob._support.times import time_table
from mi_prob.bags import Bags
from mi_prob.bags.columns import caution_of_spellings_in, columns_to_matrix, locate
from mi_prob.bags.container import GROUP_COLUMN
from mi_prob.bags.coordinates import COORDINATE_COLUMNS
from mi_prob.bags.from_lists import refuse_anndata

Column = str | int
Columns = Column | Sequence[Column] | None

# As `drop`: a table of bags has no features, and its columns without a role are kept aside.
ALL_OTHERS: Any = object()
# As `bag`: the table is one sample's, and so needs no column of bag ids.
ONE_SAMPLE: Any = object()

USUAL_NAMES = {"bag": ("bag", "bag_id"), "label": ("label", "class"), "instance_id": ("instance", "instance_id")}
_SINGLE = (*USUAL_NAMES, "event", "groups", "slide")
_MOST_LISTED = 50
_EVENT_NAMES = ("event", "status", "censored", "censorship")


@dataclass(frozen=True)
class Roles:
    """What each column of a table is for, by name."""

    bag: Hashable
    label: Hashable | None
    instance_id: Hashable | None
    covariates: list[Hashable]
    features: list[Hashable]
    nominal: list[Hashable]
    instance_labels: bool
    columns: list[Hashable]
    """All of them, in order."""
    event: Hashable | None = None
    """With it, the label is a time."""
    groups: Hashable | None = None
    slide: Hashable | None = None
    coordinates: Sequence[Hashable] = ()
    kept_aside: Sequence[Hashable] = ()

    @property
    def names(self) -> list[Hashable]:
        """The columns that stay as they are written."""
        single = (self.bag, self.instance_id, self.groups, self.slide)
        return [name for name in (*single, *self.kept_aside) if name is not None and name not in self.covariates]

    def with_covariates(self, names: Collection[Hashable]) -> Roles:
        """Those of `names` that have no other role are covariates, as their file says."""
        moved = [name for name in self.features if name in names]
        features = [name for name in self.features if name not in names]
        return replace(self, covariates=self.covariates + moved, features=features)


def from_frame(
    frame: Any,
    *,
    bag: Column | None = None,
    label: Column | None = None,
    event: Column | None = None,
    instance_id: Column | None = None,
    covariates: Columns = None,
    drop: Columns = None,
    nominal: Columns = None,
    instance_labels: bool = False,
    groups: Column | None = None,
    coordinates: Columns = None,
    slide: Column | None = None,
) -> tuple[Bags, Any]:
    """Make bags from a DataFrame with one row per instance. Returns the bags and their labels, or None.

    The frame may be of pandas, Polars or Arrow. A column is given by name or by position. Every column without another
    role is a feature. Labels are an array, or a Categorical if their column has an order that an array would lose.

    Parameters
    ----------
    bag : the column of bag ids, default one named `bag` or `bag_id`
        A bag's rows need not be adjacent. Bags come in order of first appearance.
    label : the column of bag labels, default one named `label` or `class` if there is one
    event : for survival, the column that is 1 where the event was seen and 0 where the bag is censored
        The label is then the time, default a column named `time`, and y is a DataFrame of "time" and "event".
    instance_id : the column of instance names, default one named `instance` or `instance_id` if there is one
    covariates : columns that have one value per bag
    drop : columns to leave out
    nominal : columns to take as categories whatever they hold
    instance_labels : whether each instance has a label of its own; the labels are then one array per bag
    groups : the column that says which bags belong together, such as a patient's; it may also be a covariate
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
    wanted = USUAL_NAMES["bag"] if bag is None else [bag] if isinstance(bag, str) else []
    if in_index := [name for name in wanted if name in frame.index.names and name not in frame.columns]:
        frame = frame.reset_index(in_index[0])
    given: Any = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "drop": drop}
    given |= {"event": event, "nominal": nominal, "groups": groups, "coordinates": coordinates, "slide": slide}
    roles = assign_roles(list(frame.columns), **given, instance_labels=instance_labels)
    return group_rows(frame, roles.with_covariates(frame.attrs.get("covariates", ())))


def assign_roles(
    names: list[Any],
    *,
    bag: Column | None,
    label: Column | None,
    event: Column | None,
    instance_id: Column | None,
    covariates: Columns,
    drop: Columns,
    nominal: Columns,
    instance_labels: bool,
    groups: Column | None,
    coordinates: Columns,
    slide: Column | None,
) -> Roles:
    further: dict[str, Any] = {"event": event, "groups": groups, "coordinates": coordinates, "slide": slide}
    if callable(drop):
        # The way to choose the roles once the columns are known.
        given = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, "nominal": nominal}
        return assign_roles(names, **drop(names, given | further), instance_labels=instance_labels)
    if repeated := [name for name, count in pd.Series(names, dtype=object).value_counts().items() if count > 1]:
        raise ValueError(f"Column names must differ; repeated: {preview(repeated)}.")
    if event is not None and instance_labels:
        raise ValueError("A survival time belongs to a bag, so event= does not go with instance_labels=True.")
    label = "time" if label is None and event is not None else label
    asked = {"bag": bag, "label": label, "instance_id": instance_id, "covariates": covariates, **further}
    asked["drop"] = None if drop is ALL_OTHERS else drop
    asked["bag"] = None if bag is ONE_SAMPLE else bag
    chosen = {option: find_columns(names, wanted, option) for option, wanted in asked.items()}
    taken: dict[Hashable, str] = {}
    for option, columns in chosen.items():
        if option in _SINGLE and len(columns) > 1:
            raise ValueError(f"{option} takes one column; got {preview(columns)}.")
        for name in columns:
            if option != "groups" and taken.setdefault(name, option) != option:
                raise ValueError(f"Column {name!r} is given both as {taken[name]} and as {option}.")
    taken = dict.fromkeys(chosen["groups"], "groups") | taken
    for option, written in as_written_by_us(names).items():
        if asked[option] is None:
            chosen[option] = [name for name in written if name not in taken]
            taken.update(dict.fromkeys(chosen[option], option))
    for option, usual in USUAL_NAMES.items():
        if asked[option] is None:
            chosen[option] = [name for name in names if str(name).lower() in usual]
            chosen[option] = [name for name in chosen[option] if taken.get(name, "groups") == "groups"]
            if len(chosen[option]) > 1:
                raise ValueError(
                    f"Columns {preview(chosen[option])} could each be the {option}; choose with {option}=."
                )
            taken.update(dict.fromkeys(chosen[option], option))
    if not chosen["bag"] and bag is not ONE_SAMPLE:
        raise MissingColumnError(f"Name the column of bag ids with bag=. The columns are {_listed(names)}.")
    features = [name for name in names if name not in taken and drop is not ALL_OTHERS]
    if not features and drop is not ALL_OTHERS:
        raise ValueError(f"No column is left for features among {preview(names)}.")
    single: Any = {option: next(iter(chosen[option]), None) for option in _SINGLE}
    lists: Any = {"covariates": chosen["covariates"], "nominal": find_columns(names, nominal, "nominal")}
    lists["coordinates"] = chosen["coordinates"]
    lists["kept_aside"] = [name for name in names if name not in taken and drop is ALL_OTHERS]
    return Roles(**single, **lists, features=features, instance_labels=instance_labels, columns=names)


def as_written_by_us(names: list[Any]) -> dict[str, list[str]]:
    """`Bags.to_frame` begins with these, and none of them may come back as a feature."""
    if names[:2] != ["bag", "instance"]:
        return {}
    coordinates = [name for name in COORDINATE_COLUMNS if name in names[2:6]]
    slide = ["slide"] if coordinates and names[2] == "slide" else []
    return {"coordinates": coordinates, "slide": slide, "groups": [GROUP_COLUMN] * (GROUP_COLUMN in names[2:7])}


class NameOrPosition(str):
    """A column as typed on a command line: digits give a position unless a column has that name."""


class MissingColumnError(ValueError):
    """A table lacks a column that was asked for."""


def find_columns(names: list[Any], wanted: Columns, option: str) -> list[Hashable]:
    if wanted is None:
        return []
    if isinstance(wanted, pd.Series | np.ndarray):
        raise ValueError(f"{option} takes names or positions of columns, not a {type(wanted).__name__} of values.")
    found = []
    for column in [wanted] if isinstance(wanted, str | int | np.integer) else wanted:
        if isinstance(column, NameOrPosition):
            column = int(column) if column not in names and re.fullmatch(r"-?\d+", column) else str(column)
        but_for_case = [name for name in names if isinstance(name, str) and name.lower() == str(column).lower()]
        if column in names:
            found.append(column)
        elif isinstance(column, str) and len(but_for_case) == 1:
            found.extend(but_for_case)
        elif isinstance(column, int | np.integer) and -len(names) <= column < len(names):
            found.append(names[column])
        else:
            raise MissingColumnError(f"There is no column {column!r} for {option}=. The columns are {_listed(names)}.")
    return list(dict.fromkeys(found))


def _listed(names: list[Any]) -> str:
    """A short table has few features, or none, and any of its columns may be the one that was meant."""
    return preview(names, _MOST_LISTED if len(names) <= _MOST_LISTED else 8)


def group_rows(frame: pd.DataFrame, roles: Roles, bag_of_row: np.ndarray | None = None) -> tuple[Bags, Any]:
    """Group by the bag column, or by `bag_of_row` where the file itself says which rows belong together."""
    if frame.empty:
        raise ValueError("The table has no rows.")
    bag_ids = pd.Series(0, frame.index) if roles.bag is None else frame[roles.bag]
    if (unnamed := bag_ids.isna()).any():
        raise ValueError(f"Column {roles.bag!r} has no bag id in {locate(unnamed)}.")
    is_flat = bag_of_row is None
    if bag_of_row is None:
        bag_of_row = pd.factorize(bag_ids)[0]
    order, sizes = np.argsort(bag_of_row, kind="stable"), np.bincount(bag_of_row)
    ids = bag_ids.to_numpy()[order[np.cumsum(sizes) - sizes]]
    # Bags looks at the covariates that are still text.
    caution_of_spellings_in(frame[[*roles.features, *(name for name in roles.covariates if name in roles.nominal)]])
    frame = frame.astype(dict.fromkeys(roles.nominal, "category")) if roles.nominal else frame
    instances, levels = (
        columns_to_matrix(frame[roles.features].iloc[order]) if roles.features else (np.zeros((len(frame), 1)), {})
    )
    covariates = {str(name): _one_value_per_bag(frame[name], bag_of_row, ids) for name in roles.covariates}
    bags = Bags.from_flat(
        instances,
        sizes,
        ids=ids,
        feature_names=[str(name) for name in roles.features] or None,
        levels=levels,
        instance_ids=None if roles.instance_id is None else frame[roles.instance_id].to_numpy()[order],
        covariates=covariates or None,
        coordinates=_coordinates(frame[list(roles.coordinates)])[order] if roles.coordinates else None,
        slides=None if roles.slide is None else frame[roles.slide].to_numpy()[order],
        groups=None if roles.groups is None else _groups_in(frame[roles.groups], bag_of_row, ids),
    )
    bags._other_columns = _constant_in_bags(frame[[*roles.kept_aside, *{roles.bag, roles.groups} - {None}]], bag_of_row)
    # Positions are not names: a file without a header may hold its features at other positions than the next one.
    bags.has_feature_names = not all(isinstance(name, int | np.integer) for name in roles.features)
    bags._roles = roles
    if roles.label is None or frame[roles.label].isna().all():
        return bags, None
    if roles.instance_labels:
        if (absent := frame[roles.label].isna()).any():
            raise ValueError(f"Column {roles.label!r} has no label in {locate(absent)}.")
        flat = frame[roles.label].astype(object).infer_objects().to_numpy()[order]
        return bags, one_array_per_bag(bags.split(with_order(flat, stated_order(frame[roles.label]))))
    if roles.event is not None:
        times, events = (_labels_in(frame[name], bag_of_row, ids) for name in (roles.label, roles.event))
        return bags, time_table(np.asarray(times), np.asarray(events), bags)
    advice = " If instances have labels of their own, pass instance_labels=True."
    labels = _labels_in(frame[roles.label], bag_of_row, ids, advice)
    if is_flat:
        _caution_of_other_labels(frame, roles, bags, set(labels.tolist()))
    if looks_measured(np.asarray(labels)):
        _caution_of_an_event(frame, roles, bag_of_row)
    return bags, labels


def _coordinates(columns: pd.DataFrame) -> np.ndarray:
    if others := [name for name, kind in columns.dtypes.items() if kind.kind not in "iuf"]:
        raise ValueError(f"Coordinates must be numbers, but {preview(others)} holds other values.")
    are_whole = all(kind.kind != "f" for kind in columns.dtypes) and columns.notna().all(axis=None)
    return columns.to_numpy(int) if are_whole else columns.to_numpy(float, na_value=np.nan)


def _constant_in_bags(columns: pd.DataFrame, bag_of_row: np.ndarray) -> pd.DataFrame:
    # Lists and the like cannot be compared.
    plain = [name for name, own in columns.items() if pd.api.types.infer_dtype(own) not in ("mixed", "unknown-array")]
    grouped = columns[plain].groupby(bag_of_row)
    return grouped.first().loc[:, grouped.nunique().max() == 1]


def _groups_in(column: pd.Series, bag_of_row: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return _one_value_per_bag(column, bag_of_row, ids, " A bag cannot be in more than one group.").to_numpy()


def _labels_in(column: pd.Series, bag_of_row: np.ndarray, ids: np.ndarray, advice: str = "") -> Any:
    labels = _one_value_per_bag(column, bag_of_row, ids, advice)
    if (unlabelled := labels.isna().to_numpy()).any():
        raise ValueError(
            f"Column {column.name!r} has no label for bag {preview(ids[unlabelled])}. "
            "Remove those bags, or drop the column to read all bags without labels."
        )
    return with_order(labels.astype(object).infer_objects().to_numpy().copy(), stated_order(labels))


def _caution_of_an_event(frame: pd.DataFrame, roles: Roles, bag_of_row: np.ndarray) -> None:
    for name in (*roles.features, *roles.covariates):
        is_named = str(name).lower() in _EVENT_NAMES and "time" in str(roles.label).lower()
        if is_named and frame[name].nunique() == 2 and frame[name].groupby(bag_of_row).nunique().max() == 1:
            caution(
                f"The label {roles.label!r} is read as a measurement, and {name!r} as something to predict it from. "
                "For survival times, name the column that is 1 for an event and 0 for censoring with event=."
            )


def _as_text(value: Any) -> str:
    return str(value).removesuffix(".0")


def _caution_of_other_labels(frame: pd.DataFrame, roles: Roles, bags: Bags, classes: set[Any]) -> None:
    """Of the features beside the label's column that look just like it: one of its two values in each bag."""
    if len(classes) != 2 or len(frame) < 2 * len(bags) or roles.label not in roles.columns:
        return

    spelled = set(map(_as_text, classes))

    def is_like_label(name: Hashable) -> bool:
        if name not in roles.features or name in roles.nominal or set(map(_as_text, frame[name].unique())) - spelled:
            return False
        values = bags.instances[:, roles.features.index(name)]
        return np.array_equal(values, np.repeat(values[bags._offsets[:-1]], bags.sizes))

    place = roles.columns.index(roles.label)
    sides = (roles.columns[:place][::-1], roles.columns[place + 1 :])
    if alike := [name for side in sides for name in takewhile(is_like_label, side) if frame[name].nunique() > 1]:
        caution(
            f"The columns {preview(alike)} look like further labels beside {roles.label!r}, but are read as features. "
            f"Pass drop={alike!r}, or name them as covariates= if they are known before the label is."
        )


def _one_value_per_bag(column: pd.Series, bag_of_row: np.ndarray, ids: np.ndarray, advice: str = "") -> pd.Series:
    grouped = column.groupby(bag_of_row)
    if (conflicts := grouped.nunique().to_numpy() > 1).any():
        bag = conflicts.argmax()
        values = column[bag_of_row == bag].dropna().unique()
        raise ValueError(f"Bag {ids[bag]} has more than one value of {column.name!r}: {preview(values)}.{advice}")
    return grouped.first().reset_index(drop=True)
