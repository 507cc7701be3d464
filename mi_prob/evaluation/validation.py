"""Cross-validation of one model."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support.progress import progress_bar
from mi_prob._support.splits import Split, number_repeats
from mi_prob.evaluation import metrics
from mi_prob.evaluation.experiment import FOLD_COLUMNS, Experiment, plan
from mi_prob.evaluation.folds import Tested, named_scores, of_values, positive_class, run_folds
from mi_prob.evaluation.results import CVRegressionResult, CVResult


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
) -> Any:
    """Cross-validate a model of bags. Everything is learned from each fold's training bags alone.

    Returns a `CVResult`, or for a regressor a `CVRegressionResult`.

    Parameters
    ----------
    model : an estimator of this library, or any scikit-learn estimator or pipeline that takes bags
    cv : a number of folds, "loo", a scikit-learn splitter, or a list of (train, test) positions
        A number of folds is stratified if the bags have classes.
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
    experiment = plan([model], bags, y, cv, repeats, groups, scoring, random_state)
    return evaluate(model, experiment, n_jobs, progress, type(model).__name__)


def evaluate(
    model: Any, experiment: Experiment, n_jobs: int | None, progress: bool | None, title: str
) -> CVResult | CVRegressionResult:
    started = time.perf_counter()
    with progress_bar(title, progress) as report:
        tested, further = zip(*run_folds(model, experiment, n_jobs, report), strict=True)

    def standard(tested: Tested, test: np.ndarray) -> dict[str, float]:
        measure = metrics.of_values if experiment.is_regression else metrics.of_classes
        return measure(tested, experiment.truth[experiment.cases(test)])

    def measure(tested: Tested, test: np.ndarray) -> dict[str, float]:
        return standard(tested, test) | named_scores(model, experiment, tested, test)

    splits, repeat_of = experiment.splits, number_repeats(experiment.splits)
    kept = [each.predicted if experiment.is_regression else each.probabilities for each in tested]
    predictions = np.full((repeat_of[-1] + 1, len(experiment.truth), *kept[0].shape[1:]), np.nan)
    rows = []
    for number, (repeat, (train, test)) in enumerate(zip(repeat_of, splits, strict=True)):
        predictions[repeat, experiment.cases(test)] = kept[number]
        place = (repeat, number - np.searchsorted(repeat_of, repeat), len(train), len(test))
        rows.append(dict(zip(FOLD_COLUMNS, place, strict=True)) | measure(tested[number], test) | further[number])
    pooled, scores = _per_repeat(measure, tested, splits, repeat_of), pd.DataFrame(rows)
    baseline = _per_repeat(standard, [_without_features(experiment, split) for split in splits], splits, repeat_of)
    mean, baseline = pooled.mean().to_dict(), baseline.mean().to_dict()
    shared: dict[str, Any] = {
        "further": {name: float((pooled if name in pooled else scores)[name].mean()) for name in experiment.scorers},
        "scores": scores,
        "splits": splits,
        "seconds": time.perf_counter() - started,
    }
    if experiment.is_regression:
        figures = (mean["rmse"], float(pooled.rmse.std()), mean["r2"], mean["mae"], baseline["rmse"])
        return CVRegressionResult(*figures, predictions=predictions, **shared)
    figures = (mean["error"], float(pooled.error.std()), mean["auc"], mean["log_loss"], baseline["error"])
    shared |= {"labels": experiment.classes[experiment.truth], "pos_label": positive_class(model, experiment)}
    return CVResult(*figures, baseline["log_loss"], probabilities=predictions, classes=experiment.classes, **shared)


def _per_repeat(measure: Callable[..., Any], tested: Any, splits: list[Split], repeat_of: np.ndarray) -> pd.DataFrame:
    rows = []
    for repeat in range(repeat_of[-1] + 1):
        folds = np.flatnonzero(repeat_of == repeat)
        pooled = Tested(*(np.concatenate([getattr(tested[k], name) for k in folds]) for name in vars(tested[0])))
        rows.append(measure(pooled, np.concatenate([splits[k][1] for k in folds])))
    return pd.DataFrame(rows)


def _without_features(experiment: Experiment, split: Split) -> Tested:
    train, test = (experiment.cases(part) for part in split)
    if experiment.is_regression:
        return of_values(np.full(len(test), experiment.truth[train].mean()))
    shares = np.bincount(experiment.truth[train], minlength=len(experiment.classes)) / len(train)
    return Tested(np.full(len(test), shares.argmax()), np.tile(shares, (len(test), 1)), np.zeros(len(test)))
