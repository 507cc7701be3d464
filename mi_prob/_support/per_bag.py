"""Values that belong to bags, such as labels, weights, groups and covariates: their alignment and their checks."""

import re
import unicodedata
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import LARGEST_VALUE, preview
from mi_prob._support.frames import as_pandas

PLACEHOLDER = (
    r"\[?not[ _](?:available|applicable|evaluated|reported)\]?|'--|"
    r"\[(?:unknown|discrepancy|pending|completed|not submitted)\]"
)
"""For a missing value, in lower case, as in the clinical tables of TCGA and the GDC."""

_NO_CLASS = re.compile(f"{PLACEHOLDER}|nan|<na>|#?n/a")
_MOST_CLASSES = 20
_ANY_POSITIVE = "to call a bag positive if any instance is, pass [any(label == 1 for label in own) for own in {}]"


def align_by_id(values: Any, bags: Any, what: str) -> Any:
    """Put a dict, or a Series or DataFrame whose index holds the bags' ids, in the bags' order.

    Anything else is in that order already, and so is everything if the bags were given no ids.
    """
    if isinstance(values, Mapping) and hasattr(bags, "ids"):
        keys = pd.Index(list(values), name="id", tupleize_cols=False)
        return _by_id(pd.Series(one_array_per_bag(list(values.values())), keys), bags.ids, what)
    values = as_pandas(values)
    is_indexed = isinstance(values, pd.Series | pd.DataFrame) and getattr(bags, "has_ids", False)
    return _by_id(values, bags.ids, what) if is_indexed else values


def holds_ids(index: pd.Index) -> bool:
    """An unnamed integer index may be only what sorting or filtering left behind."""
    return any(name is not None for name in index.names) or index.dtype.kind not in "iu"


def ids_of(index: pd.Index) -> Any:
    """None if some are missing. The parts of a MultiIndex are joined, as in "patient/slide"."""
    if isinstance(index, pd.MultiIndex):
        return ["/".join(map(id_text, parts)) for parts in index]
    return None if index.hasnans else index


def _by_id(values: Any, bag_ids: np.ndarray, what: str) -> Any:
    ids, index = pd.Index(list(map(id_text, bag_ids))), values.index
    spellings = [ids_of(index), *map(index.get_level_values, range(index.nlevels))] if index.nlevels > 1 else [index]
    keys = max((pd.Index(list(map(id_text, each))) for each in spellings), key=lambda own: ids.isin(own).sum())
    known = ids.isin(keys)
    if keys.equals(ids):
        return values
    both = f"It holds {preview(values.index, 3)}, and the bags' ids are {preview(bag_ids, 3)}."
    if not holds_ids(values.index):
        # pandas turns the id 007 into 7.
        numbers = pd.to_numeric(ids, errors="coerce")
        is_reordering = len(index) == len(ids) and numbers.isin(index).all() and not (numbers == index).all()
        if is_reordering and not index.equals(pd.RangeIndex(len(index))):
            caution(
                f"The {what} are taken by position, though their index holds the bags' ids in another order. {both} "
                "To match by id, name the index with .rename_axis('bag'); to keep the positions, use .to_numpy()."
            )
        return values
    if not known.any():
        problem = f"The index of the {what} matches no bag id. {both}"
        advice = "Read the ids as text (dtype=str) and spell them alike, or use .to_numpy() if the order is the bags'."
        if any(name is not None for name in values.index.names):
            raise ValueError(f"{problem} {advice}")
        caution(f"{problem} They are taken by position. {advice}")
        return values
    if not known.all() or keys.has_duplicates:
        problem = "has some twice" if known.all() else f"lacks {preview(ids[~known])}"
        raise ValueError(f"The index of the {what} holds bag ids, but {problem}. It needs each bag's id once. {both}")
    return values.iloc[keys.get_indexer(ids)]


def id_text(name: Any) -> str:
    """A missing value elsewhere in its column turns the id 7 into 7.0, and file names may spell accents apart."""
    is_whole = isinstance(name, float | np.floating) and name % 1 == 0
    return unicodedata.normalize("NFC", str(int(name) if is_whole else name))


def check_one_per_bag(values: Any, bags: Sized, what: str) -> np.ndarray:
    """`values` as a vector with an entry for every bag and none missing."""
    values, n_bags = align_by_id(values, bags, what), len(bags)
    if values is None:
        raise ValueError(f"Got no {what}; one per bag is needed.")
    if what == "labels" and holds_event_times(values):
        raise ValueError(
            "The labels are times with events, which this model does not take. Use MIStackSurvival or MISurvival."
        )
    if np.ma.is_masked(values):
        values = np.where(values.mask, None, values.data)
    try:
        # Through objects, since NumPy would turn the NaN in a list of strings into the text "nan".
        array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    except ValueError:
        raise ValueError(f"The {what} must be one value per bag, not arrays.") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or (array.dtype == object and any(np.ndim(value) for value in array[:1])):
        count = sum(np.size(value) for value in np.atleast_1d(array))
        advice = _advice_on_shape(array, bags) if what == "labels" else ""
        raise ValueError(f"Got {count} {what} for {n_bags} bags; give one value per bag, not an array.{advice}")
    if len(array) != n_bags:
        advice = _advice_on_shape(array, bags) if what == "labels" else ""
        raise ValueError(f"Got {len(array)} {what} for {n_bags} bags; give one per bag, not one per instance.{advice}")
    _refuse_missing(pd.isna(array), bags, what)
    return pd.Series(array).infer_objects().to_numpy() if array.dtype == object else array


def _refuse_missing(missing: np.ndarray, bags: Any, what: str, advice: str = "") -> None:
    if missing.any():
        first = _place(missing.argmax(), bags)
        raise ValueError(f"{missing.sum()} of the {what} are missing, the first {first}.{advice}")


def _place(position: Any, bags: Any) -> str:
    return f"at position {position}" + (f" (bag {bags.ids[position]})" if getattr(bags, "has_ids", False) else "")


def holds_event_times(y: Any) -> bool:
    names = getattr(getattr(y, "dtype", None), "names", None)
    return bool(names) or {"time", "event"} <= {str(name).lower() for name in getattr(y, "columns", ())}


def _advice_on_shape(labels: np.ndarray, bags: Any) -> str:
    sizes, advice = getattr(bags, "sizes", np.zeros(0)), ""
    lengths = [np.size(own) for own in np.atleast_1d(labels)]
    if lengths == sizes.tolist() or (set(lengths) == {1} and len(lengths) == sizes.sum()):
        source = "y" if len(lengths) == len(sizes) else "mi.Bags(bags).split(y)"
        advice += (
            f" If these are the instances' labels, SemiMILogistic takes them; or, {_ANY_POSITIVE.format(source)} with "
            "your positive class in place of 1."
        )
    if labels.ndim == 2 and len(labels) == len(bags):
        advice += " If each column is a label of its own, mi.MultiOutput(model) fits one model per column."
    return advice


def stated_order(y: Any) -> list[Any] | None:
    """The categories of an ordered Categorical, of a table's only column, or of the first bag's instances' labels."""
    if (isinstance(y, list) or (isinstance(y, np.ndarray) and y.ndim)) and len(y) and hasattr(y[0], "dtype"):
        y = y[0]
    y = as_pandas(y)
    kind = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else getattr(y, "dtype", None)
    return kind.categories.tolist() if isinstance(kind, pd.CategoricalDtype) and kind.ordered else None


def with_order(labels: np.ndarray, order: Sequence[Any] | None) -> Any:
    """An ordered Categorical, unless the labels have no order, or are numbers that say it themselves."""
    is_plain = order is None or (labels.dtype.kind in "biuf" and list(order) == sorted(order))
    return labels if is_plain else pd.Categorical(labels, order, ordered=True)


def check_classes(y: Any, bags: Sized, allow_fractions: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Class labels as (the labels, their sorted classes, each label's index in those)."""
    labels = check_one_per_bag(y, bags, "labels")
    if marks := [text for text in pd.unique(labels) if isinstance(text, str) and _NO_CLASS.fullmatch(text.lower())]:
        advice = f" They are written as {preview(marks)}. Leave out those bags, or rename the class if it is one."
        _refuse_missing(pd.Series(labels).isin(marks).to_numpy(), bags, "labels", advice)
    found = _as_classes(labels, "bags")
    if not allow_fractions or len(found[1]) > _MOST_CLASSES:
        _refuse_fractions(found[1])
    return found


def check_instance_classes(y: Any, bags: Any, least: int = 2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `check_classes`, from one array of labels per bag. The results have an entry per instance."""
    if not is_per_instance(y):
        raise ValueError(
            "Instances with labels of their own need y as one array per bag; bags.split(labels) cuts a flat one."
        )
    flat = flatten_per_instance(y, bags, "y", object)
    found = _as_classes(check_one_per_bag(flat, flat, "instances' labels"), "instances", least)
    _refuse_fractions(found[1])
    return found


def is_per_instance(y: Any) -> bool:
    return np.iterable(y) and np.ndim(next(iter(_entries(y)), 0)) > 0


def has_several_per_bag(y: Any) -> bool:
    """Where either kind of labels is welcome, a column of them is one per bag."""
    return is_per_instance(y) and any(np.size(own) > 1 for own in _entries(y))


def _entries(values: Any) -> Any:
    return values.values() if isinstance(values, Mapping) else as_pandas(values)


def one_array_per_bag(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An array of arrays, so that it can be indexed by bags."""
    return np.fromiter(arrays, object, len(arrays))


def flatten_per_instance(values: Any, bags: Any, name: str, dtype: Any = None) -> np.ndarray:
    arrays = [np.asarray(value, dtype) for value in align_by_id(values, bags, f"arrays of {name}")]
    if len(arrays) != len(bags):
        raise ValueError(f"{name} needs one array per bag; got {len(arrays)} for {len(bags)} bags.")
    for position, (array, size) in enumerate(zip(arrays, bags.sizes, strict=True)):
        if array.shape != (size,):
            raise ValueError(f"{name}[{position}] has shape {array.shape}, but that bag has {size} instances.")
    return np.concatenate(arrays)


def check_values(y: Any, bags: Sized) -> np.ndarray:
    """Measured labels as floats."""
    labels = check_one_per_bag(y, bags, "labels")
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Regression needs numbers as labels; got {preview(pd.unique(labels), 3)}. Use a classifier.")
    values = labels.astype(float)
    if not (bounded := np.abs(values) <= LARGEST_VALUE).all():
        first = bounded.argmin()
        raise ValueError(f"The label {_place(first, bags)} is {values[first]:g}; it must be finite.")
    return values


def looks_measured(y: Any) -> bool:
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
    caution_of_spellings(classes, "The labels have classes")
    return labels, classes, codes


def _refuse_fractions(classes: np.ndarray) -> None:
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        raise ValueError(
            f"The labels are continuous ({preview(classes, 3)}), but a classifier needs classes. "
            "Use a regressor, such as MIRegression."
        )


def check_groups(groups: Any, bags: Sized) -> np.ndarray | None:
    if groups is None:
        return getattr(bags, "groups", None)
    checked = check_one_per_bag(
        column_of(bags, groups, "groups") if isinstance(groups, str) else groups, bags, "groups"
    )
    caution_of_spellings(pd.unique(checked), "The groups have names")
    return checked


def column_of(bags: Any, name: str, option: str) -> np.ndarray:
    tables = [table for part in ("_other_columns", "covariates") if (table := getattr(bags, part, None)) is not None]
    for table in tables:
        if name in table:
            return table[name].to_numpy()
    known = dict.fromkeys(column for table in tables for column in table)
    found = f"Those with one value per bag are {preview(known, 40)}." if known else "Name it when you read the bags."
    raise ValueError(f"The bags have no column {name!r} for {option}=. {found}")


def check_weights(weights: Any, bags: Sized) -> np.ndarray:
    """Bag weights as floats; ones if there are none."""
    if weights is None:
        return np.ones(len(bags))
    checked = check_one_per_bag(weights, bags, "sample weights").astype(float)
    if not np.isfinite(checked).all() or (checked < 0).any() or not checked.any():
        raise ValueError("Sample weights must be finite and not negative, and not all zero.")
    return checked


def caution_of_spellings(distinct: Any, subject: str, advice: str = "") -> None:
    """Of texts such as "red" and "Red", which were probably meant to be one."""
    by_letters: dict[str, list[str]] = {}
    for text in distinct:
        if isinstance(text, str):
            by_letters.setdefault(" ".join(unicodedata.normalize("NFKC", text).casefold().split()), []).append(text)
    if alike := [text for texts in by_letters.values() if len(texts) > 1 for text in texts]:
        caution(
            f"{subject} that differ only in case or spaces, and so count as different: {preview(alike)}. "
            f"Spell them alike{advice}."
        )
