"""Splits that come with the data, as a column with a value per bag."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_one_per_bag, column_of, id_text
from mi_prob._support.splits import Split
from mi_prob.bags import Bags

_TRAINING = {"train", "training"}
_VALIDATION = {"val", "valid", "validation", "dev"}
_TEST = {"test", "testing", "holdout"}


def with_given_splits(bags: Bags, cv: Any, groups: np.ndarray | None) -> tuple[Bags, Any]:
    """Turn columns into a list of splits, and take them from the covariates. Any other `cv` stays as it is."""
    if isinstance(cv, str):
        listed = [] if cv == "loo" else [cv]
    else:
        is_sequence = isinstance(cv, list | tuple | np.ndarray | pd.Series | pd.Categorical)
        listed = list(cv) if is_sequence and all(map(pd.api.types.is_scalar, cv)) else []
    if not listed:
        return bags, cv
    if len(listed) == len(bags) or not all(isinstance(name, str) for name in listed):
        columns = [cv]
    else:
        columns = [_named(bags, name) for name in listed]
        bags = _without_covariates(bags, listed)
    splits = [split for column in columns for split in _splits_of(check_one_per_bag(column, bags, "splits"))]
    if groups is not None and (
        shared := {name for train, test in splits for name in set(groups[train]) & set(groups[test])}
    ):
        caution(
            f"The given splits put {len(shared):,} groups, such as {preview(sorted(shared, key=str)[:3])}, among both "
            "the training and the test bags, which makes the figures too good. A number of folds keeps groups together."
        )
    return bags, splits


def among(cv: Any, known: np.ndarray, n_bags: int) -> Any:
    """Any list of splits, for the bags at these positions alone."""
    if not isinstance(cv, list | tuple):
        return cv
    splits = [[np.flatnonzero(np.isin(known, np.arange(n_bags)[part])) for part in split] for split in cv]
    return [split for split in splits if len(split[1])]


def _named(bags: Bags, name: str) -> np.ndarray:
    try:
        return column_of(bags, name, "cv")
    except ValueError as error:
        raise ValueError(f"cv must be a number of folds, 'loo', a splitter or a column's name. {error}") from None


def _without_covariates(bags: Bags, names: list[str]) -> Bags:
    if bags.covariates is None:
        return bags
    rest = bags.covariates.drop(columns=names, errors="ignore")
    bags = copy.copy(bags)
    bags.covariates = rest if len(rest.columns) else None
    return bags


def _splits_of(values: np.ndarray) -> list[Split]:
    """The models tune themselves within their training bags, so beside a test set a validation set trains too."""
    words = pd.Series([id_text(value).strip().lower() for value in values]).str.replace(r"[ _-]set$", "", regex=True)
    if not words.isin(_TRAINING).any():
        return _folds_of(values, words)
    if len(unknown := words[~words.isin(_TRAINING | _VALIDATION | _TEST)].unique()):
        raise ValueError(f"Beside 'train', the splits may say 'val' or 'test', but they also say {preview(unknown)}.")
    is_tested = words.isin(_TEST if words.isin(_TEST).any() else _VALIDATION).to_numpy()
    if not is_tested.any():
        raise ValueError("The splits say 'train' for every bag, and 'test' for none.")
    return [(np.flatnonzero(~is_tested), np.flatnonzero(is_tested))]


def _folds_of(values: np.ndarray, words: pd.Series) -> list[Split]:
    """Fold -1 is never tested, as in scikit-learn's PredefinedSplit."""
    if words.isin(_VALIDATION | _TEST).any() or words.str.contains("train").any():
        raise ValueError(f"The splits say {preview(pd.unique(values))}. Call them 'train' and 'test', or number folds.")
    folds = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
    if not folds.max():
        raise ValueError(f"The splits have only the value {preview(values[:1])}, and need at least two.")
    tested = np.unique(folds[~words.isin(["-1", "-1.0"])])
    if folds.max() == 1 and len(tested) == 2:
        caution(
            f"The splits' values {preview(pd.unique(values))} are taken as two folds, each of which is tested. For one "
            "test set, call them 'train' and 'test'."
        )
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in tested]
