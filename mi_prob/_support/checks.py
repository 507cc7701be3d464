"""Checks of arguments that several parts of the library share."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

# Squares of larger values overflow, and a variance needs them.
LARGEST_VALUE = 1e150


def preview(values: Iterable[Any], limit: int = 8) -> str:
    """The first few values, for a message."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def check_count(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_probability(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1; got {value!r}.")
    return float(value)


def check_positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)


def check_not_negative(value: Any, name: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number that is not negative; got {value!r}.")
    return float(value)


def first_huge_cell(matrix: np.ndarray) -> tuple[int, int] | None:
    extremes = [np.fmin.reduce(matrix, axis=None, initial=0), np.fmax.reduce(matrix, axis=None, initial=0)]
    if max(abs(float(extreme)) for extreme in extremes) <= LARGEST_VALUE:
        return None
    row, column = np.argwhere(np.abs(matrix) > np.float64(LARGEST_VALUE))[0]
    return row, column


def huge_message(bag: Any, where: str, value: float) -> str:
    what = "infinity" if np.isinf(value) else f"{value:g}, which is beyond ±{LARGEST_VALUE:g},"
    return f"Bag {bag} holds {what} in {where}. Use NaN for a missing value."


def check_names(names: Any, option: str) -> list[str]:
    """None, one name of a covariate, or a list of them."""
    listed = [] if names is None else [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise ValueError(
            f"{option} takes the distinct names of covariates, not their values; got {preview(listed, 3)}."
        )
    return listed
