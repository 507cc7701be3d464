"""Folds of bags."""

from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, StratifiedGroupKFold, StratifiedKFold

from mi_prob._support.checks import check_count

Split = tuple[np.ndarray, np.ndarray]


def stratified_splits(
    y: np.ndarray, groups: np.ndarray | None, n_folds: int, repeats: int, random_state: Any
) -> list[Split]:
    """Repeat after repeat. Without groups these are the folds of scikit-learn's `RepeatedStratifiedKFold`."""
    if isinstance(random_state, np.random.Generator):
        random_state = random_state.integers(2**31)
    stream = random_state if isinstance(random_state, np.random.RandomState) else np.random.RandomState(random_state)
    splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(n_folds, shuffle=True, random_state=stream)
    # With few groups, a fold can be left without any.
    return [(train, test) for _ in range(repeats) for train, test in splitter.split(y, y, groups) if len(test)]


def make_splits(
    cv: Any,
    repeats: int,
    bags: Any,
    labels: np.ndarray,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
    random_state: Any,
) -> list[Split]:
    """The folds that `cross_validate`'s arguments ask for. `strata` are the bags' classes, if they have any."""
    y = np.zeros(len(labels), int) if strata is None else strata
    check_count(repeats, "repeats")
    if isinstance(cv, int | np.integer):
        _check_fold_count(check_count(cv, "cv", least=2), y, groups)
        splits = stratified_splits(y, groups, int(cv), repeats, random_state)
        if groups is None:
            return splits
    elif isinstance(cv, str):
        if cv != "loo":
            raise ValueError(f"cv must be a number of folds, 'loo' or a splitter; got {cv!r}.")
        splits = list(LeaveOneOut().split(y) if groups is None else LeaveOneGroupOut().split(y, y, groups))
    elif hasattr(cv, "split"):
        splits = list(cv.split(bags, labels, groups))
    elif np.iterable(cv):
        splits = list(cv)
    else:
        raise ValueError(f"cv must be a number of folds, 'loo', a splitter or a list of (train, test); got {cv!r}.")
    if not splits:
        raise ValueError("cv gave no folds that have test bags.")
    return [_check_split(number, split, y) for number, split in enumerate(splits)]


def number_repeats(splits: list[Split]) -> np.ndarray:
    """Each fold's repeat: a new one begins when a fold tests a bag that the current one already has.

    If such repeats differ in size, as with `ShuffleSplit`, they are accidents, and each fold is a repeat of its own.
    """
    repeat_of, repeat = [], 0
    tested: set[int] = set()
    for _, test in splits:
        if not tested.isdisjoint(test.tolist()):
            repeat, tested = repeat + 1, set()
        tested.update(test.tolist())
        repeat_of.append(repeat)
    sizes = np.bincount(repeat_of, [len(test) for _, test in splits])
    return np.array(repeat_of) if np.ptp(sizes) == 0 else np.arange(len(splits))


def _check_fold_count(n_folds: int, y: np.ndarray, groups: np.ndarray | None) -> None:
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) == 1 and n_folds > len(y):
        raise ValueError(f"{n_folds} folds need as many bags, but there are {len(y)}. Use fewer, or cv='loo'.")
    if n_folds > counts.min():
        listed = ", ".join(f"{label!r}: {count}" for label, count in zip(classes.tolist(), counts, strict=True))
        advice = "Use fewer, or cv='loo'." if counts.min() > 1 else "A class of one bag cannot be tested."
        if len(classes) > 4 and y.dtype.kind in "iuf":
            advice += " If the labels are measured, use a regressor, such as MIRegression."
        raise ValueError(f"{n_folds} folds need as many bags of each class, but the counts are {listed}. {advice}")
    if groups is not None and n_folds > (n_groups := len(set(groups.tolist()))):
        raise ValueError(f"{n_folds} folds need as many groups, but there are {n_groups}. Use fewer, or cv='loo'.")


def _check_split(number: int, split: Any, y: np.ndarray) -> Split:
    try:
        train, test = (np.arange(len(y))[np.asarray(part)] for part in split)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"Fold {number} is not a pair (train, test) of positions among {len(y)} bags: {error}"
        ) from None
    if not len(test) or np.isin(test, train).any():
        raise ValueError(f"Fold {number} must test at least one bag, and none that it trains on.")
    if not len(train):
        raise ValueError(f"Fold {number} has no training bag.")
    if absent := set(y.tolist()) - set(y[train].tolist()):
        raise ValueError(f"Fold {number} has no training bag of class {absent.pop()!r}; use other folds or groups.")
    return train, test
