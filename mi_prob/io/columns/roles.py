"""What each column of a table is for, as far as the options and the columns' names say."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags.container import GROUP_COLUMN
from mi_prob.bags.coordinates import COORDINATE_COLUMNS

Column = str | int
Columns = Column | Sequence[Column] | None

# As `drop`: a table of bags has no features, and its columns without a role are kept aside.
ALL_OTHERS: Any = object()
# As `bag`: the table is one sample's, and so needs no column of bag ids.
ONE_SAMPLE: Any = object()

USUAL_NAMES = {"bag": ("bag", "bag_id"), "label": ("label", "class"), "instance_id": ("instance", "instance_id")}
COLUMN_OPTIONS = ("bag", "label", "instance_id", "covariates", "event", "censored", "groups", "coordinates", "slide")
_SINGLE = (*USUAL_NAMES, "event", "censored", "groups", "slide")
_MOST_LISTED = 50
# "case" alone often tells cases from controls. The last names are those of the GDC, REDCap and CDISC.
_PATIENT = re.compile(
    r"(patient|donor|subject|participant|individual)(id|identifier|barcode|no|num|number)?|case(id|barcode)|"
    r"bcrpatientbarcode|(cases?)?submitterid|casescaseid|recordid|u?subjid"
)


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
    further_labels: Sequence[Hashable] = ()
    """If there are several labels, all but the first."""
    event: Hashable | None = None
    """With it, the label is a time."""
    marks_censoring: bool = False
    """Whether 1 in the column `event` means that there was none."""
    event_value: Any = None
    groups: Hashable | None = None
    slide: Hashable | None = None
    coordinates: Sequence[Hashable] = ()
    kept_aside: Sequence[Hashable] = ()
    patients: Sequence[Hashable] = ()
    """The columns whose names suggest patients' ids, apart from one that was named as the groups."""
    seeks_groups: bool = False
    known_numbers: Collection[str] = ()
    """The columns that a fitted model reads as numbers, whatever they look like here."""
    skip_unlabelled: bool = False
    left_out: Sequence[Any] = ()
    """The ids of the bags that had no label, and the names of their slides."""

    @property
    def labels(self) -> list[Hashable]:
        return [] if self.label is None else [self.label, *self.further_labels]

    @property
    def names(self) -> list[Hashable]:
        """The columns whose spelling matters, so that a reader must not parse them as numbers."""
        single = (self.bag, self.instance_id, self.groups, self.slide)
        return [name for name in (*single, *self.kept_aside, *self.patients) if name is not None]

    @property
    def valued(self) -> list[Hashable]:
        """The columns that may hold numbers."""
        listed = (*self.labels, *self.covariates, *self.features, *self.coordinates)
        return [name for name in listed if name is not None and name not in self.nominal]

    def with_covariates(self, names: Collection[Hashable]) -> Roles:
        """Those of `names` that have no other role are covariates, as their file says."""
        moved = [name for name in self.features if name in names]
        return replace(self.without_features(moved), covariates=self.covariates + moved)

    def without_features(self, names: Collection[Hashable]) -> Roles:
        return replace(self, features=[name for name in self.features if name not in names])


def assign_roles(names: list[Any], options: Mapping[str, Any]) -> Roles:
    """`options` are those of `from_frame`. A function as "drop" gives the final ones, from the names and the others."""
    if callable(drop := options["drop"]):
        return assign_roles(names, drop(names, {**options, "drop": None}))
    if repeated := [name for name, count in pd.Series(names, dtype=object).value_counts().items() if count > 1]:
        raise ValueError(f"Column names must differ; repeated: {preview(repeated)}.")
    _check_survival(options)
    asked = {option: options[option] for option in COLUMN_OPTIONS} | {"drop": None if drop is ALL_OTHERS else drop}
    if asked["bag"] is ONE_SAMPLE:
        asked["bag"] = None
    if asked["label"] is None and is_survival(options):
        asked["label"] = "time"
    chosen = _choose(names, asked)
    if not chosen["bag"] and options["bag"] is not ONE_SAMPLE:
        raise MissingColumnError(f"Name the column of bag ids with bag=. The columns are {_listed(names)}.")
    taken = {name for columns in chosen.values() for name in columns}
    others = [name for name in names if name not in taken]
    if not others and drop is not ALL_OTHERS:
        raise ValueError(f"No column is left for features among {preview(names)}.")
    single: Any = {option: next(iter(chosen[option]), None) for option in _SINGLE}
    if (censored := single.pop("censored")) is not None:
        single["event"] = censored
    may_be_groups = [name for name in (*others, *chosen["covariates"]) if name not in chosen["groups"]]
    return Roles(
        **single,
        further_labels=chosen["label"][1:],
        covariates=chosen["covariates"],
        features=[] if drop is ALL_OTHERS else others,
        nominal=find_columns(names, options["nominal"], "nominal"),
        instance_labels=options["instance_labels"],
        columns=names,
        marks_censoring=censored is not None,
        event_value=options["event_value"],
        coordinates=chosen["coordinates"],
        kept_aside=others if drop is ALL_OTHERS else [],
        patients=[name for name in may_be_groups if names_patients(name)],
        seeks_groups=asked["groups"] is None and not chosen["groups"],
        known_numbers=options.get("known_numbers", ()),
        skip_unlabelled=options["skip_unlabelled"],
    )


def names_patients(name: Hashable) -> bool:
    return bool(_PATIENT.fullmatch(re.sub(r"[\W_]", "", str(name).lower())))


def is_survival(options: Mapping[str, Any]) -> bool:
    return options["event"] is not None or options["censored"] is not None


def check_event_value(options: Mapping[str, Any]) -> None:
    if options["event_value"] is not None and options["event"] is None:
        raise ValueError("event_value= says which values of a column mean an event; name that column with event=.")


def _check_survival(options: Mapping[str, Any]) -> None:
    if options["event"] is not None and options["censored"] is not None:
        raise ValueError("Give either event= or censored=, since each is the opposite of the other.")
    if len(as_list(options["label"])) > 1 and (is_survival(options) or options["instance_labels"]):
        raise ValueError("label takes one column with event=, censored= or instance_labels=True.")
    if is_survival(options) and options["instance_labels"]:
        raise ValueError("A survival time belongs to a bag, so event= does not go with instance_labels=True.")


def _choose(names: list[Any], asked: dict[str, Any]) -> dict[str, list[Any]]:
    """Each option's columns: those that were asked for, or else those with its usual names."""
    chosen: dict[str, list[Any]] = {option: find_columns(names, wanted, option) for option, wanted in asked.items()}
    taken: dict[Hashable, str] = {}
    for option, columns in chosen.items():
        if option in _SINGLE and option != "label" and len(columns) > 1:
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
    return chosen


def as_list(wanted: Any) -> list[Any]:
    """An option that takes nothing, one value or several."""
    return [] if wanted is None else [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)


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
