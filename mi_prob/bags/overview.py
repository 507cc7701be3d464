"""Bags at a glance: their counts as a table, as a line of text and as a notebook's card."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support.checks import preview
from mi_prob._support.html import card
from mi_prob._support.per_bag import check_one_per_bag, holds_event_times
from mi_prob.bags.stored import blocks

_SHOWN_BAGS, _SHOWN_FEATURES = 5, 6


def count_by_class(bags: Any, y: ArrayLike | None) -> pd.DataFrame:
    groups: list[tuple[Any, np.ndarray]] = []
    if holds_event_times(y):
        raise ValueError("describe counts bags per class, so give it the events alone, such as y['event'].")
    if y is not None:
        labels = check_one_per_bag(y, bags, "labels")
        groups = [(label, labels == label) for label in np.unique(labels).tolist()]
    groups.append(("all", np.ones(len(bags), dtype=bool)))
    per_row = [np.isnan(bags._instances[rows]).sum(axis=1) for _, rows in blocks(bags.sizes, 2**14)]
    missing = np.add.reduceat(np.concatenate(per_row), bags._offsets[:-1])
    rows = [
        {
            "bags": members.sum(),
            "instances": bags.sizes[members].sum(),
            "min_size": bags.sizes[members].min(),
            "median_size": np.median(bags.sizes[members]),
            "max_size": bags.sizes[members].max(),
            "missing_values": missing[members].sum(),
        }
        for _, members in groups
    ]
    return pd.DataFrame(rows, index=pd.Index([label for label, _ in groups], name="class"))


def one_line(bags: Any) -> str:
    if not len(bags):
        return "Bags(0 bags)"
    low, high = bags.sizes.min(), bags.sizes.max()
    parts = [
        _count(len(bags), "bag"),
        _count(len(bags._instances), "instance"),
        f"{low:,} per bag" if low == high else f"{low:,} to {high:,} per bag",
        _count(bags.n_features, "feature") + (f" ({len(bags.levels)} nominal)" if bags.levels else ""),
    ]
    if bags.covariates is not None:
        parts.append(f"covariates {preview(bags.covariates.columns)}")
    parts += [] if bags.groups is None else [_count(len(pd.unique(bags.groups)), "group")]
    parts += ["with coordinates"] * (bags.coordinates is not None) + ["on disk"] * bags.on_disk
    return f"Bags({', '.join(parts)})"


def html_card(bags: Any) -> str:
    if not len(bags):
        return card(repr(bags))
    first = bags[:_SHOWN_BAGS]
    names = bags.feature_names[:_SHOWN_FEATURES]
    table = pd.DataFrame([pd.DataFrame(bag[:, :_SHOWN_FEATURES], columns=names).mean() for bag in first])
    table = table.drop(columns=list(bags.levels), errors="ignore").add_prefix("mean ")
    table.insert(0, "instances", first.sizes)
    table.index = pd.Index(first.ids, name="bag")
    note = f"The first {_count(len(first), 'bag')}; to_frame() has every instance."
    return card(repr(bags), pd.concat([table, first.covariates], axis=1), note)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
