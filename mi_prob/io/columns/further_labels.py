"""Warnings of columns that are read as predictors, but look like a part of the label."""

from collections.abc import Hashable
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.io.columns.roles import Roles

_EVENT_NAMES = ("event", "status", "censored", "censorship")


def caution_of_an_event(frame: pd.DataFrame, roles: Roles, bag_of_row: np.ndarray) -> None:
    for name in (*roles.features, *roles.covariates):
        is_named = str(name).lower() in _EVENT_NAMES and "time" in str(roles.label).lower()
        if is_named and frame[name].nunique() == 2 and frame[name].groupby(bag_of_row).nunique().max() == 1:
            caution(
                f"The label {roles.label!r} is read as a measurement, and {name!r} as something to predict it from. "
                "For survival times, name it with event= if it is 1 for an event, or with censored= if that is 0."
            )


def _as_text(value: Any) -> str:
    return str(value).removesuffix(".0")


def caution_of_other_labels(frame: pd.DataFrame, roles: Roles, bags: Bags, classes: set[Any]) -> None:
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
            f"List them in label= too, pass drop={alike!r}, or name them as covariates= if they are known "
            "before the label is."
        )
