"""Read Weka's ARFF: relational files, where each row holds a whole bag, and flat ones with a row per instance."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.io.arff.syntax import Attribute, Contents, parse
from mi_prob.io.columns.bag_columns import Source
from mi_prob.io.columns.grouping import group_rows
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.parsing import as_labels, is_placeholder
from mi_prob.io.columns.roles import COLUMN_OPTIONS, USUAL_NAMES, Roles, as_list, assign_roles, is_survival

_IDS_COLUMN = "(instance ids)"


def read_arff(file: Iterable[str], columns: dict[str, Any]) -> tuple[Bags, np.ndarray | None]:
    contents = parse(file)
    if contents.inner is not None:
        return _read_relational(contents, contents.inner, columns)
    if columns["bag"] is None:
        raise ValueError("The file has no relational attribute. If each row is an instance, name its bag with bag=.")
    roles = assign_roles(list(contents.outer.columns), _without_numbers_as_ids(contents.outer, columns))
    return group_rows(_with_typed_roles(contents.outer, roles), roles, Source.DECLARED, Marks())


def unused_name(name: str, taken: Collection[str]) -> str:
    return unused_name(name + "_", taken) if name in taken else name


def _read_relational(contents: Contents, inner: pd.DataFrame, columns: dict[str, Any]) -> tuple[Bags, Any]:
    # The two scopes may share a name. The feature keeps it, and bag=, label= and covariates= mean the outer one.
    taken = {*inner.columns, *(attribute.name for attribute in contents.attributes)}
    renamed = {each.name: unused_name(each.name, taken) for each in contents.attributes if each.name in inner.columns}
    attributes = [replace(each, name=renamed.get(each.name, each.name)) for each in contents.attributes]
    for option in ("bag", "label", "event", "censored", "covariates"):
        if columns[option] is not None and renamed:
            columns = columns | {option: [renamed.get(name, name) for name in as_list(columns[option])]}

    place = [attribute.kind for attribute in attributes].index("relational")
    bag_of_row = np.repeat(np.arange(len(contents.sizes)), contents.sizes)
    outer = contents.outer.rename(columns=renamed).iloc[bag_of_row]
    table = pd.concat([outer.iloc[:, :place], inner, outer.iloc[:, place:]], axis=1)
    if place == 0:
        table.insert(0, attributes[0].name, bag_of_row)
    if list(map(len, contents.instance_ids)) == contents.sizes and columns["instance_id"] is None:
        table.insert(1, _IDS_COLUMN, [name for bag in contents.instance_ids for name in bag])
        columns = columns | {"instance_id": _IDS_COLUMN}

    roles = assign_roles(list(table.columns), _with_wekas_layout(attributes, _without_numbers_as_ids(table, columns)))
    _caution_of_other_labels(attributes, place, roles)
    return group_rows(
        _with_typed_roles(table, roles), roles.with_covariates(outer.columns), Source.DECLARED, Marks(), bag_of_row
    )


def _without_numbers_as_ids(table: pd.DataFrame, columns: dict[str, Any]) -> dict[str, Any]:
    """An attribute that is declared numeric is a feature, whatever its name."""
    usual = [kind for name, kind in table.dtypes.items() if name.lower() in USUAL_NAMES["instance_id"]]
    is_numeric = any(kind.kind == "f" for kind in usual)
    return columns | {"instance_id": []} if is_numeric and columns["instance_id"] is None else columns


def _with_wekas_layout(attributes: list[Attribute], columns: dict[str, Any]) -> dict[str, Any]:
    """The bag id is first and the class last. Otherwise the label may have a usual name, but not inside the bag."""
    named = [name for option in (*COLUMN_OPTIONS, "drop", "nominal") for name in as_list(columns[option])]
    free = [each.name for each in attributes[1:] if each.kind != "relational" and each.name not in named]
    if attributes[-1].name in free and -1 not in named and "-1" not in named:
        label = free[-1:]
    else:
        label = [name for name in free if name.lower() in USUAL_NAMES["label"] and name != attributes[-1].name]
    if is_survival(columns) and any(name.lower() == "time" for name in free):
        label = ["time"]
    defaults = {"bag": attributes[0].name, "label": label or (None if columns["instance_labels"] else [])}
    return columns | {option: wanted for option, wanted in defaults.items() if columns[option] is None}


def _caution_of_other_labels(attributes: list[Attribute], place: int, roles: Roles) -> None:
    """Files with several labels declare them side by side, and nearly always after the bag."""
    if roles.label is None:
        return
    levels = [each.levels for each in attributes[:place] if each.name == roles.label and each.levels]
    suspects = [*(each for each in attributes[:place] if each.levels in levels), *attributes[place + 1 :]]
    if others := [each.name for each in suspects if each.name in roles.features]:
        caution(
            f"The attributes {preview(others)} may be further labels beside {roles.label!r}, but are read as "
            f"covariates, from which a model predicts. Pass drop={others!r}, or name them as covariates= to keep them."
        )


def _with_typed_roles(table: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    for name in (*roles.labels, roles.event):
        if name is not None and table[name].dtype.kind != "f":
            table[name] = _as_classes(table[name].astype("category"))
    if table[roles.bag].dtype.kind == "f":
        table[roles.bag] = table[roles.bag].convert_dtypes()
    return table


def _as_classes(column: pd.Series) -> pd.Series:
    """Classes that spell numbers become those, unless that would merge two, or make them look measured."""
    levels, text = column.cat.categories.to_series().astype("string"), column.astype("string")
    levels, text = levels[~is_placeholder(levels)], text.mask(is_placeholder(text))
    converted = as_labels(levels, Marks())
    is_safe = converted.is_unique and (converted.dtype.kind != "f" or len(levels) <= 2)
    return as_labels(text, Marks()) if is_safe else text
