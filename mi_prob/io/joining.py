"""Instances in one file, and what is known of their bags in another."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags import Bags
from mi_prob.io.anndata import is_anndata
from mi_prob.io.columns.roles import ALL_OTHERS, as_list, find_columns

Reader = Callable[[Path, dict[str, Any]], tuple[Bags, Any]]

_OF_BAGS = ("label", "event", "censored", "event_value", "covariates", "groups")


def read_joined(path: Path, table: Path, columns: dict[str, Any], read: Reader, read_table: Reader) -> tuple[Bags, Any]:
    """The bags follow the table's rows."""
    if columns["instance_labels"]:
        raise ValueError("labels= has a row per bag, so it does not go with instance_labels=True.")

    # A covariate or the groups that the table lacks may be a column of the instances, as a batch is in `obs`.
    elsewhere: dict[str, Any] = dict.fromkeys(_OF_BAGS)

    def of_bags(names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
        def is_absent(name: Any) -> bool:
            known = [str(own).lower() for own in names]
            return isinstance(name, str) and name.lower() not in known and not name.lstrip("-").isdigit()

        nominal = [name for name in as_list(given["nominal"]) if name in names]
        if absent := list(filter(is_absent, covariates := as_list(given["covariates"]))):
            given, elsewhere["covariates"] = (
                given | {"covariates": [own for own in covariates if own not in absent]},
                absent,
            )
        if not (groups := as_list(given["groups"])):
            elsewhere["groups"] = given["groups"]
        elif is_absent(groups[0]):
            given, elsewhere["groups"] = given | {"groups": []}, given["groups"]
        return given | {"drop": ALL_OTHERS, "instance_id": [], "coordinates": [], "slide": [], "nominal": nominal}

    listed, y = read_table(table, columns | {"drop": of_bags})
    roles = listed._roles
    used = [*roles.labels, roles.event, *roles.covariates, roles.groups]

    def of_instances(names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
        # A copy of the label among the instances' columns must not become a feature.
        repeated = [name for name in names if isinstance(name, str) and name in used and name != roles.bag]
        repeated += [name for name in names if str(name).lower() in ("label", "class")]
        given = columns["drop"](names, given) if callable(columns["drop"]) else given | {"drop": columns["drop"]}
        drop = [*find_columns(names, given["drop"], "drop"), *repeated]
        nominal = [name for name in as_list(given["nominal"]) if name not in roles.nominal]
        return given | elsewhere | {"label": [], "drop": drop, "nominal": nominal}

    nominal = [name for name in as_list(columns["nominal"]) if name in as_list(elsewhere["covariates"])]
    rest = {"nominal": nominal} if is_anndata(path) else {"drop": of_instances}
    bags, _ = read(path, columns | elsewhere | {"label": []} | rest)
    bags = bags[_positions(bags, listed, path, table)]
    parts = [own.covariates for own in (listed, bags) if own.covariates is not None]
    index = pd.Index(bags.ids, name="bag")
    covariates = pd.concat([part.set_axis(index) for part in parts], axis=1) if parts else None
    bags.covariates = None if covariates is None else covariates.loc[:, ~covariates.columns.duplicated()]
    bags.groups, bags._other_columns = bags.groups if listed.groups is None else listed.groups, listed._other_columns
    of_both = {"covariates": [*roles.covariates, *bags._roles.covariates], "groups": roles.groups or bags._roles.groups}
    of_both["patients"] = (bags._roles if listed.groups is None else roles).patients
    bags._roles = replace(
        bags._roles, label=roles.label, further_labels=roles.further_labels, event=roles.event, **of_both
    )
    return bags, y.set_axis(index) if isinstance(y, pd.DataFrame) else y


def _positions(bags: Bags, listed: Bags, path: Path, table: Path) -> Any:
    present, wanted = (pd.Index([id_text(name) for name in each.ids]) for each in (bags, listed))
    if present.has_duplicates:
        raise ValueError(f"Several bags of {path.name} have the id {present[present.duplicated()][0]!r}.")
    if len(absent := wanted[~wanted.isin(present)]):
        raise ValueError(
            f"{table.name} lists bags that have no instance: {preview(absent)}. The ids in {path.name} are "
            f"{preview(present, 3)}."
        )
    if len(unlisted := present[~present.isin([*wanted, *map(id_text, listed._roles.left_out)])]):
        caution(f"{table.name} has no row for the bags {preview(unlisted)}, so they are left out.")
    return present.get_indexer(wanted)
