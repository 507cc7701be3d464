"""Cross-validation of one model."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._checks import check_classes, check_one_per_bag
from mi_prob.bags import as_bags
from mi_prob.evaluation import metrics
from mi_prob.evaluation.folds import Experiment, Tested, check_scoring, named_scores, run_folds
from mi_prob.progress import progress_bar
from mi_prob.splits import Split, make_splits, number_repeats

_FOLD_COLUMNS = ("repeat", "fold", "n_train", "n_test")
_RESERVED = {*_FOLD_COLUMNS, *metrics.NAMES, "error_sd", "p_value", "baseline_error", "seconds"}


@dataclass(frozen=True, repr=False, eq=False)
class CVResult:
    """Error, AUC and log loss are taken over each repeat's pooled test predictions, then averaged over repeats."""

    error: float
    """A fraction."""
    error_sd: float
    """Across repeats; NaN for one repeat."""
    auc: float
    log_loss: float
    baseline_error: float
    """Of predicting each training fold's most frequent class."""
    baseline_log_loss: float
    """Of predicting each training fold's class shares."""
    further: dict[str, float]
    """Each further `scoring`: pooled like the error if given by name, and otherwise the mean over folds."""
    scores: pd.DataFrame
    """One row per fold, with a column for each further `scoring`."""
    splits: list[Split]
    probabilities: np.ndarray
    """(repeats, bags, classes); NaN where a bag was not tested."""
    classes: np.ndarray
    seconds: float

    def __repr__(self) -> str:
        spread = "" if np.isnan(self.error_sd) else f" ± {self.error_sd:.1%}"
        return (
            f"CVResult(error {self.error:.1%}{spread}, AUC {self.auc:.3f}, log loss {self.log_loss:.3f}; "
            f"majority class {self.baseline_error:.1%}; {len(self.splits)} folds)"
        )


def cross_validate(
    model: Any,
    bags: Any,
    y: ArrayLike,
    cv: Any = 10,
    repeats: int = 10,
    groups: ArrayLike | None = None,
    scoring: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    progress: bool | None = None,
) -> CVResult:
    """Cross-validate a classifier of bags. Everything is learned from each fold's training bags alone.

    Parameters
    ----------
    model : an estimator of this library, or any scikit-learn classifier or pipeline that takes bags
    cv : a number of stratified folds, "loo", a scikit-learn splitter, or a list of (train, test) positions
    repeats : how often to draw a number of folds anew; any other `cv` is run once, as it is
    groups : one value per bag
        Bags of a group stay in one fold, also in the model's own tuning. With "loo", one group is left out at a time.
    scoring : a scikit-learn scorer or its name, or a list or dict of them, for further columns of `scores`
        Named scorers take the model's `pos_label_` as the positive class.
    random_state : seeds the folds
    n_jobs : joblib workers, for estimators whose folds do not run as one batch
    progress : whether to show a progress bar; by default only in a terminal or a notebook

    Examples
    --------
    >>> import mi_prob as mi
    >>> result = cross_validate(mi.MILogistic("geometric"), *mi.datasets.load_musk1(), cv="loo")
    >>> round(result.error, 4)
    0.1304
    """
    experiment = plan(bags, y, cv, repeats, groups, scoring, random_state)
    return evaluate(model, experiment, n_jobs, progress, type(model).__name__)


def plan(bags: Any, y: Any, cv: Any, repeats: int, groups: Any, scoring: Any, random_state: Any) -> Experiment:
    bags = as_bags(bags)
    labels, classes, codes = check_classes(y, bags)
    groups = None if groups is None else check_one_per_bag(groups, bags, "groups")
    scorers = check_scoring(scoring)
    if taken := _RESERVED & set(scorers):
        raise ValueError(f"The name {taken.pop()!r} is taken by a standard column; give that scorer another.")
    return Experiment(
        bags, labels, classes, codes, groups, make_splits(cv, repeats, bags, labels, groups, random_state), scorers
    )


def evaluate(model: Any, experiment: Experiment, n_jobs: int | None, progress: bool | None, title: str) -> CVResult:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise ValueError(f"Expected an estimator, such as MILogistic(); got {model!r}.")
    started = time.perf_counter()
    with progress_bar(title, progress) as report:
        tested, further = zip(*run_folds(model, experiment, n_jobs, report), strict=True)

    def standard(tested: Tested, test: np.ndarray) -> dict[str, float]:
        return metrics.measure(tested, experiment.codes[test])

    def measure(tested: Tested, test: np.ndarray) -> dict[str, float]:
        return standard(tested, test) | named_scores(model, experiment, tested, test)

    splits, repeat_of = experiment.splits, number_repeats(experiment.splits)
    probabilities = np.full((repeat_of[-1] + 1, len(experiment.y), len(experiment.classes)), np.nan)
    rows = []
    for number, (repeat, (train, test)) in enumerate(zip(repeat_of, splits, strict=True)):
        probabilities[repeat, test] = tested[number].probabilities
        place = (repeat, number - np.searchsorted(repeat_of, repeat), len(train), len(test))
        measured = measure(tested[number], test)
        rows.append(dict(zip(_FOLD_COLUMNS, place, strict=True)) | measured | further[number])
    pooled = _per_repeat(measure, tested, splits, repeat_of)
    scores = pd.DataFrame(rows)
    baseline = _per_repeat(standard, [_class_shares(experiment, split) for split in splits], splits, repeat_of)
    return CVResult(
        error=float(pooled.error.mean()),
        error_sd=float(pooled.error.std()),
        auc=float(pooled.auc.mean()),
        log_loss=float(pooled.log_loss.mean()),
        baseline_error=float(baseline.error.mean()),
        baseline_log_loss=float(baseline.log_loss.mean()),
        further={name: float((pooled if name in pooled else scores)[name].mean()) for name in experiment.scorers},
        scores=scores,
        splits=splits,
        probabilities=probabilities,
        classes=experiment.classes,
        seconds=time.perf_counter() - started,
    )


def _per_repeat(measure: Callable[..., Any], tested: Any, splits: list[Split], repeat_of: np.ndarray) -> pd.DataFrame:
    rows = []
    for repeat in range(repeat_of[-1] + 1):
        folds = np.flatnonzero(repeat_of == repeat)
        pooled = Tested(*(np.concatenate([getattr(tested[k], name) for k in folds]) for name in vars(tested[0])))
        rows.append(measure(pooled, np.concatenate([splits[k][1] for k in folds])))
    return pd.DataFrame(rows)


def _class_shares(experiment: Experiment, split: Split) -> Tested:
    train, test = split
    shares = np.tile(np.bincount(experiment.codes[train]) / len(train), (len(test), 1))
    return Tested(shares.argmax(axis=1), shares, np.zeros(len(test)))
