"""Roles that only a column's values can settle: row numbers are no feature, and patients' ids are the groups."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags import Bags
from mi_prob.bags.row_numbers import row_number_columns
from mi_prob.io.columns.bag_columns import Source, as_names
from mi_prob.io.columns.roles import Roles

_FLAGS = {"0", "1", "true", "false", "yes", "no", "y", "n"}


def without_row_numbers(frame: pd.DataFrame, roles: Roles) -> Roles:
    """Row names, such as cells' barcodes, serve as the instances' ids."""
    found = set(row_number_columns(frame)) - {*roles.known_numbers, *roles.nominal}
    found_features = [name for name in roles.features if name in found]
    named = [name for name in found_features if pd.to_numeric(frame[name].astype(object), errors="coerce").isna().all()]
    if roles.instance_id is None and named and frame[named[0]].notna().all():
        roles = replace(roles, instance_id=named[0])
    return _without(roles, found_features)


def with_default_groups(frame: pd.DataFrame, roles: Roles, source: Source, bag_of_row: np.ndarray) -> Roles:
    """No column of patients stays a feature. Of several, the groups are the one that joins the most bags."""
    counts = {}
    for name in roles.patients:
        grouped = as_names(frame[name], source).groupby(bag_of_row)
        patients = grouped.first()
        # A "donor" that varies within a molecule, or a "patient" that is yes or no, is something else.
        are_flags = {id_text(value).lower() for value in patients.dropna().unique()} <= _FLAGS
        if grouped.nunique().max() == 1 and not are_flags:
            counts[name] = patients.nunique() + patients.isna().sum()
    ids = [name for name in counts if name in roles.features and name not in (*roles.known_numbers, *roles.nominal)]
    roles = replace(_without(roles, ids), kept_aside=[*roles.kept_aside, *ids])
    repeating = [name for name, count in counts.items() if 1 < count <= bag_of_row.max()]
    return replace(roles, groups=min(repeating, key=counts.__getitem__)) if repeating and roles.seeks_groups else roles


def _without(roles: Roles, features: list[Hashable]) -> Roles:
    if features and len(features) == len(roles.features):
        raise ValueError(f"No column is left for features, since {preview(features)} holds only ids or row numbers.")
    return roles.without_features(features)


def tell_of_default_groups(bags: Bags) -> None:
    """Once the bags are final, since they may come from two tables."""
    roles = bags._roles
    if roles is None or bags.groups is None or roles.groups not in roles.patients:
        return
    if (n_groups := len(pd.unique(bags.groups))) < len(bags):
        caution(
            f"Column {roles.groups!r} puts the {len(bags):,} bags into {n_groups:,} groups, which folds, tests and "
            f"intervals will respect. Pass groups={roles.groups!r} to confirm that, or groups=[] if the bags are "
            "independent."
        )
