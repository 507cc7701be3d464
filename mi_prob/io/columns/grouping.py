"""Group the rows of a table into bags. Every reader of a table ends here."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text, looks_measured, one_array_per_bag, stated_order, with_order
from mi_prob._support.times import time_table
from mi_prob.bags import Bags
from mi_prob.bags.columns import caution_of_spellings_in, columns_to_matrix, locate
from mi_prob.io.columns.bag_columns import Source, as_names, with_values
from mi_prob.io.columns.default_roles import with_default_groups, without_row_numbers
from mi_prob.io.columns.further_labels import caution_of_an_event, caution_of_other_labels
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.parsing import clean_text, decoded
from mi_prob.io.columns.roles import Roles

# The ids and groups as they are written, since their own columns may also be read as numbers. They have a frame of
# their own, because pandas warns of a column that is added to a wide table whose columns it stores one by one.
_ID, _GROUP = "(bag id)", "(group)"


def group_rows(
    frame: pd.DataFrame, roles: Roles, source: Source, marks: Marks, bag_of_row: np.ndarray | None = None
) -> tuple[Bags, Any]:
    """Group by the bag column, or by `bag_of_row` where the file itself says which rows belong together."""
    if frame.empty:
        raise ValueError("The table has no rows.")
    is_flat, roles = bag_of_row is None, without_row_numbers(frame, roles)
    names = pd.DataFrame({_ID: 0 if roles.bag is None else as_names(frame[roles.bag], source)}, frame.index)
    frame = _with_clean_text(frame, roles, source)
    if bag_of_row is None:
        bag_of_row = pd.factorize(names[_ID])[0]
    if (unnamed := names[_ID].isna()).any():
        _refuse_or_tell_of_unnamed(frame, roles, unnamed)
        frame, names, bag_of_row = _without_rows(frame, names, bag_of_row, unnamed.to_numpy())
        if names[_ID].dtype.kind == "f":  # The gaps made floats of whole numbers.
            names = names.assign(**{_ID: names[_ID].convert_dtypes()})
    roles = with_default_groups(frame, roles, source, bag_of_row)
    names = names.assign(**{_GROUP: None if roles.groups is None else as_names(frame[roles.groups], source)})
    frame = with_values(frame, roles, source, marks, bag_of_row.max() + 1)
    if roles.label is None or frame[roles.labels].isna().all(axis=None):
        return _bags_of(frame, names, roles, source, bag_of_row), None
    if (unlabelled := _rows_of_unlabelled_bags(frame, names, roles, bag_of_row)).any():
        known_as = names[[_ID]] if roles.slide is None else names[[_ID]].assign(slide=frame[roles.slide])
        roles = replace(roles, left_out=tuple(pd.unique(known_as[unlabelled].to_numpy().ravel())))
        frame, names, bag_of_row = _without_rows(frame, names, bag_of_row, unlabelled)
    bags = _bags_of(frame, names, roles, source, bag_of_row)
    return bags, _labels_of(frame, bags, bag_of_row, is_flat)


def _with_clean_text(frame: pd.DataFrame, roles: Roles, source: Source) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name in {roles.instance_id, roles.slide} - {None}:
        if source is Source.TEXT:
            frame[name] = clean_text(frame[name])
    for name in {roles.instance_id, roles.slide, *(name for name in roles.features if source is Source.FRAME)} - {None}:
        if frame[name].dtype.kind in "OS" and isinstance(frame[name].iloc[frame[name].notna().argmax()], bytes):
            frame[name] = frame[name].map(decoded)
    return frame


def _without_rows(
    frame: pd.DataFrame, names: pd.DataFrame, bag_of_row: np.ndarray, rows: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    return frame[~rows], names[~rows], pd.factorize(bag_of_row[~rows])[0]


def _refuse_or_tell_of_unnamed(frame: pd.DataFrame, roles: Roles, unnamed: pd.Series) -> None:
    written = frame[roles.bag][unnamed].iloc[0]
    problem = f"Column {roles.bag!r} has no bag id in {locate(unnamed)}"
    problem += f", only {written!r}" if isinstance(written, str) and written.strip() else ""
    if unnamed.all():
        raise ValueError(f"{problem}, nor in any other row.")
    if not roles.skip_unlabelled:
        raise ValueError(f"{problem}. Pass skip_unlabelled=True to leave out such rows.")
    caution(f"{problem}. Such rows are left out, {unnamed.sum():,} in all.")


def _rows_of_unlabelled_bags(
    frame: pd.DataFrame, names: pd.DataFrame, roles: Roles, bag_of_row: np.ndarray
) -> np.ndarray:
    rows, problems = np.zeros(len(frame), bool), []
    for name in (name for name in (roles.label, roles.event) if name is not None):
        # Of several labels, a bag needs only one.
        absent = frame[[name, *roles.further_labels]].isna().all(axis=1)
        own = absent.groupby(bag_of_row).transform("any" if roles.instance_labels else "all").to_numpy(bool)
        if own.any():
            where = f" in {locate(absent)}," if roles.instance_labels else ""
            holder = f"None of {preview(roles.labels)} has a" if roles.further_labels else f"Column {name!r} has no"
            problems.append(f"{holder} label{where} for bag {preview(names[_ID][own].unique())}.")
        rows |= own
    if rows.all():
        raise ValueError(f"{' '.join(problems)} No bag is left with a label.")
    if problems and not roles.skip_unlabelled:
        raise ValueError(f"{' '.join(problems)} Pass skip_unlabelled=True to leave out such bags.")
    if problems:
        caution(f"{' '.join(problems)} Such bags are left out, {len(np.unique(bag_of_row[rows])):,} in all.")
    return rows


def _bags_of(frame: pd.DataFrame, names: pd.DataFrame, roles: Roles, source: Source, bag_of_row: np.ndarray) -> Bags:
    order, sizes = np.argsort(bag_of_row, kind="stable"), np.bincount(bag_of_row)
    ids = names[_ID].to_numpy()[order[np.cumsum(sizes) - sizes]]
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
        groups=None if roles.groups is None else _groups_in(names[_GROUP], roles, bag_of_row, ids),
    )
    others = _constant_in_bags(frame[list(roles.kept_aside)], bag_of_row)
    others = {name: as_names(column, source) for name, column in others.items()}
    others |= {name: own for name, own in ((roles.bag, ids), (roles.groups, bags.groups)) if name is not None}
    bags._other_columns = pd.DataFrame(others, range(len(bags)))
    # Positions are not names: a file without a header may hold its features at other positions than the next one.
    bags.has_feature_names = not all(isinstance(name, int | np.integer) for name in roles.features)
    bags._roles = roles
    bags._rows_were_moved = bool((np.diff(bag_of_row) < 0).any())
    return bags


def _labels_of(frame: pd.DataFrame, bags: Bags, bag_of_row: np.ndarray, is_flat: bool) -> Any:
    roles, ids = bags._roles, bags.ids
    if roles.instance_labels:
        flat = frame[roles.label].astype(object).infer_objects().to_numpy()[np.argsort(bag_of_row, kind="stable")]
        return one_array_per_bag(bags.split(with_order(flat, stated_order(frame[roles.label]))))
    if roles.event is not None:
        times, events = (_labels_in(frame[name], bag_of_row, ids) for name in (roles.label, roles.event))
        return time_table(np.asarray(times), np.asarray(events), bags)
    if roles.further_labels:
        columns = {name: _labels_in(frame[name], bag_of_row, ids) for name in roles.labels}
        return pd.DataFrame(columns, pd.Index(ids, name="bag"))
    advice = " If instances have labels of their own, pass instance_labels=True."
    labels = _labels_in(frame[roles.label], bag_of_row, ids, advice)
    if is_flat:
        caution_of_other_labels(frame, roles, bags, set(labels.tolist()))
    if looks_measured(np.asarray(labels)):
        caution_of_an_event(frame, roles, bag_of_row)
    return labels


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


def _groups_in(column: pd.Series, roles: Roles, bag_of_row: np.ndarray, ids: np.ndarray) -> np.ndarray:
    groups = _one_value_per_bag(
        column.rename(roles.groups), bag_of_row, ids, " A bag cannot be in more than one group."
    )
    if not (absent := groups.isna().to_numpy()).any():
        return groups.to_numpy()
    if roles.groups not in roles.patients:
        raise ValueError(f"Column {roles.groups!r} has no group for bag {preview(ids[absent])}. Give each one.")
    # Nobody asked for these groups, so a gap in them must not stop the reading.
    return np.where(absent, [f"(bag {name})" for name in ids], list(map(id_text, groups))).astype(object)


def _labels_in(column: pd.Series, bag_of_row: np.ndarray, ids: np.ndarray, advice: str = "") -> Any:
    labels = _one_value_per_bag(column, bag_of_row, ids, advice)
    values = pd.Series(np.where(labels.isna(), np.nan, labels.astype(object)))
    return with_order(values.infer_objects().to_numpy().copy(), stated_order(labels))


def _one_value_per_bag(column: pd.Series, bag_of_row: np.ndarray, ids: np.ndarray, advice: str = "") -> pd.Series:
    grouped = column.groupby(bag_of_row)
    if (conflicts := grouped.nunique().to_numpy() > 1).any():
        bag = conflicts.argmax()
        values = column[bag_of_row == bag].dropna().unique()
        raise ValueError(f"Bag {ids[bag]} has more than one value of {column.name!r}: {preview(values)}.{advice}")
    return grouped.first().reset_index(drop=True)
