"""Checks of arguments that several parts of the library share."""

from collections.abc import Iterable, Sequence, Sized
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

# Squares of larger values overflow, and a variance needs them.
_LARGEST_VALUE = 1e150
_MOST_CLASSES = 20


def preview(values: Iterable[Any], limit: int = 8) -> str:
    """The first few values, for a message."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def align_by_id(values: Any, bags: Any, what: str) -> Any:
    """Put a Series or DataFrame whose index holds the bags' ids in their order; anything else is in that order.

    An unnamed integer index is only what sorting or filtering left behind, and says nothing of bags.
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or not getattr(bags, "has_ids", False):
        return values
    keys, ids = values.index.map(str), pd.Index(bags.ids).map(str)
    known = ids.isin(keys)
    if keys.equals(ids) or not known.any() or (values.index.name is None and values.index.dtype.kind in "iu"):
        return values
    if not known.all() or keys.has_duplicates:
        problem = "has some twice" if known.all() else f"lacks {preview(ids[~known])}"
        raise ValueError(f"The index of the {what} holds bag ids, but {problem}. It needs each bag's id once.")
    return values.iloc[keys.get_indexer(ids)]


def check_one_per_bag(values: Any, bags: Sized, what: str) -> np.ndarray:
    """`values` as a vector with an entry for every bag and none missing."""
    values, n_bags = align_by_id(values, bags, what), len(bags)
    if values is None:
        raise ValueError(f"Got no {what}; one per bag is needed.")
    try:
        # Through objects, since NumPy would turn the NaN in a list of strings into the text "nan".
        array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    except ValueError:
        raise ValueError(f"The {what} must be one value per bag, not arrays.") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or (array.dtype == object and any(np.ndim(value) for value in array[:1])):
        count = sum(np.size(value) for value in np.atleast_1d(array))
        advice = " SemiMILogistic takes a label for each instance." * (what == "labels")
        raise ValueError(f"Got {count} {what} for {n_bags} bags; give one value per bag, not an array.{advice}")
    if len(array) != n_bags:
        raise ValueError(f"Got {len(array)} {what} for {n_bags} bags; give one per bag, not one per instance.")
    if (missing := pd.isna(array)).any():
        raise ValueError(f"{missing.sum()} of the {what} are missing, the first at position {missing.argmax()}.")
    return pd.Series(array).infer_objects().to_numpy() if array.dtype == object else array


def check_classes(y: Any, bags: Sized) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Class labels as (the labels, their sorted classes, each label's index in those)."""
    return _as_classes(check_one_per_bag(y, bags, "labels"), "bags")


def check_instance_classes(y: Any, sizes: np.ndarray, least: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `check_classes`, from one array of labels per bag. The results have an entry per instance."""
    if not is_per_instance(y):
        raise ValueError(
            "Instances with labels of their own need y as one array per bag; bags.split(labels) cuts a flat one."
        )
    flat = flatten_per_instance([np.asarray(each, dtype=object) for each in y], sizes, "y")
    return _as_classes(check_one_per_bag(flat, flat, "instances' labels"), "instances", least)


def is_per_instance(y: Any) -> bool:
    return np.iterable(y) and np.ndim(next(iter(y), 0)) > 0


def has_several_per_bag(y: Any) -> bool:
    """Where either kind of labels is welcome, a column of them is one per bag."""
    return is_per_instance(y) and any(np.size(own) > 1 for own in y)


def one_array_per_bag(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An array of arrays, so that it can be indexed by bags."""
    return np.fromiter(arrays, object, len(arrays))


def flatten_per_instance(values: Any, sizes: np.ndarray, name: str) -> np.ndarray:
    arrays = [np.asarray(value) for value in values]
    if len(arrays) != len(sizes):
        raise ValueError(f"{name} needs one array per bag; got {len(arrays)} for {len(sizes)} bags.")
    for position, (array, size) in enumerate(zip(arrays, sizes, strict=True)):
        if array.shape != (size,):
            raise ValueError(f"{name}[{position}] has shape {array.shape}, but that bag has {size} instances.")
    return np.concatenate(arrays)


def check_values(y: Any, bags: Sized) -> np.ndarray:
    """Measured labels as floats."""
    labels = check_one_per_bag(y, bags, "labels")
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Regression needs numbers as labels; got {preview(pd.unique(labels), 3)}. Use a classifier.")
    values = labels.astype(float)
    if not (bounded := np.abs(values) <= _LARGEST_VALUE).all():
        raise ValueError(
            f"The label at position {bounded.argmin()} is {values[bounded.argmin()]:g}; it must be finite."
        )
    return values


def looks_measured(y: np.ndarray) -> bool:
    """For where no model says whether labels are classes."""
    distinct = np.unique(y) if y.dtype.kind in "iuf" else np.zeros(0)
    return len(distinct) > _MOST_CLASSES or (len(distinct) > 2 and bool((distinct % 1).any()))


def _as_classes(labels: np.ndarray, owners: str, least: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(f"The labels mix text and numbers: {preview(pd.unique(labels))}.") from None
    if len(classes) < least:
        raise ValueError(f"All {owners} belong to one class, {preview(classes)}; a classifier needs at least two.")
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        raise ValueError(
            f"The labels are continuous ({preview(classes, 3)}), but a classifier needs classes. "
            "Use a regressor, such as MIRegression."
        )
    return labels, classes, codes


def check_weights(weights: Any, bags: Sized) -> np.ndarray:
    """Bag weights as floats; ones if there are none."""
    if weights is None:
        return np.ones(len(bags))
    checked = check_one_per_bag(weights, bags, "sample weights").astype(float)
    if not np.isfinite(checked).all() or (checked < 0).any() or not checked.any():
        raise ValueError("Sample weights must be finite and not negative, and not all zero.")
    return checked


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
    if max(abs(float(extreme)) for extreme in extremes) <= _LARGEST_VALUE:
        return None
    row, column = np.argwhere(np.abs(matrix) > np.float64(_LARGEST_VALUE))[0]
    return row, column


def huge_message(bag: Any, where: str, value: float) -> str:
    what = "infinity" if np.isinf(value) else f"{value:g}, which is beyond ±{_LARGEST_VALUE:g},"
    return f"Bag {bag} holds {what} in {where}. Use NaN for a missing value."
