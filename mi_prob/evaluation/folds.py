"""Run one estimator over the folds: as one batch if it offers that, and otherwise through joblib.

An estimator offers a batch with `_fit_folds(bags, y, train_sets, groups, report)`. That yields, per fold, the log
probabilities or the values of all bags and a function that returns the fitted model; or it returns None to
decline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import get_scorer

from mi_prob._support.parallel import cluster_size, run_jobs
from mi_prob._support.progress import Report, silent
from mi_prob._support.routing import fit_with
from mi_prob._support.splits import Split
from mi_prob.bags import Bags
from mi_prob.evaluation.experiment import Experiment


@dataclass(frozen=True)
class Tested:
    """One fold's predictions for its test cases. Columns follow the sorted classes."""

    predicted: np.ndarray
    """Indices of classes, or values."""
    probabilities: np.ndarray
    """NaN if the estimator gives none."""
    ranking: np.ndarray
    """Higher means more likely: (bags,) for the second of two classes, else (bags, classes)."""


Scored = tuple[Tested, dict[str, float]]


def run_folds(estimator: Any, experiment: Experiment, n_jobs: int | None, report: Report) -> Iterator[Scored]:
    """Each fold's predictions and its further scores."""
    splits, workers = experiment.splits, cluster_size()
    if (batched := _as_batch(experiment, estimator, splits, report)) is None:
        parts = [[split] for split in splits]
    elif workers:
        # Few parts, since a batch runs the faster the larger it is.
        parts = [
            splits[part[0] : part[-1] + 1] for part in np.array_split(range(len(splits)), min(workers, len(splits)))
        ]
    else:
        yield from batched
        return
    for scored in run_jobs(_run_part, experiment, [(estimator, part) for part in parts], n_jobs):
        report(len(scored) / len(splits))
        yield from scored


def _run_part(experiment: Experiment, estimator: Any, splits: list[Split]) -> list[Scored]:
    return list(
        _as_batch(experiment, estimator, splits, silent) or (_run_fold(estimator, experiment, each) for each in splits)
    )


def _as_batch(experiment: Experiment, estimator: Any, splits: list[Split], report: Report) -> Iterator[Scored] | None:
    """Nothing is fitted until the result is read."""
    if not hasattr(estimator, "_fit_folds"):
        return None
    batched = estimator._fit_folds(
        experiment.bags, experiment.y, [train for train, _ in splits], experiment.groups, report
    )
    read = of_values if experiment.is_regression else _of_log_proba
    return batched and (
        (read(values[test]), _own_scores(cache(fitted), experiment, test))
        for (values, fitted), (_, test) in zip(batched, splits, strict=True)
    )


def of_values(predicted: np.ndarray) -> Tested:
    return Tested(predicted, np.empty((len(predicted), 0)), predicted)


def _of_log_proba(values: np.ndarray) -> Tested:
    ranking = values[:, 1] - values[:, 0] if values.shape[1] == 2 else values
    return Tested(values.argmax(axis=1), np.exp(values), ranking)


def _run_fold(estimator: Any, experiment: Experiment, split: Split) -> Scored:
    train, test = split
    groups = None if experiment.groups is None else experiment.groups[train]
    model = fit_with(clone(estimator), experiment.bags[train], experiment.y[train], groups=groups)
    return _test(model, experiment, experiment.bags[test]), _own_scores(lambda: model, experiment, test)


def _test(model: Any, experiment: Experiment, bags: Bags) -> Tested:
    if experiment.is_regression:
        return of_values(np.asarray(model.predict(bags), float).reshape(len(bags)))
    classes, per_case = experiment.classes, np.concatenate if experiment.labels_instances else np.asarray
    predicted = per_case(model.predict(bags))
    if not np.isin(predicted, classes).all():
        raise ValueError(f"{type(model).__name__} predicted values that are not classes; is it a classifier?")
    probabilities = np.full((len(predicted), len(classes)), np.nan)
    if hasattr(model, "predict_proba"):
        probabilities = per_case(model.predict_proba(bags))[:, np.argsort(getattr(model, "classes_", classes))]
    if hasattr(model, "decision_function"):
        ranking = per_case(model.decision_function(bags))
    else:
        ranking = probabilities[:, 1] if len(classes) == 2 else probabilities
    return Tested(np.searchsorted(classes, predicted), probabilities, ranking)


def _own_scores(model: Callable[[], Any], experiment: Experiment, test: np.ndarray) -> dict[str, float]:
    """From the scorers that are functions, and so need the fitted model."""
    scorers = {name: scorer for name, scorer in experiment.scorers.items() if callable(scorer)}
    return {name: scorer(model(), experiment.bags[test], experiment.y[test]) for name, scorer in scorers.items()}


def positive_class(estimator: Any, experiment: Experiment) -> Any:
    """Any `pos_label` within the estimator, or the last class."""
    given = [value for key, value in estimator.get_params().items() if key.split("__")[-1] == "pos_label"]
    classes = experiment.classes.tolist()
    return next((label for label in classes if label in given), classes[-1])


def named_scores(estimator: Any, experiment: Experiment, tested: Tested, test: np.ndarray) -> dict[str, float]:
    """From the scorers given by name, which need only predictions. NaN for a single bag."""
    names = {name: scorer for name, scorer in experiment.scorers.items() if isinstance(scorer, str)}
    if not names or len(test) == 1:
        return dict.fromkeys(names, np.nan)
    flipped = len(experiment.classes) == 2 and positive_class(estimator, experiment) == experiment.classes[0]
    truth = experiment.truth[experiment.cases(test)]
    replay = _ReplayValues(tested) if experiment.is_regression else _Replay(tested, flipped)
    return {name: get_scorer(scorer)(replay, truth, 1 - truth if flipped else truth) for name, scorer in names.items()}


class _ReplayValues(RegressorMixin, BaseEstimator):
    def __init__(self, tested: Tested) -> None:
        self.tested = tested

    def predict(self, _: Any) -> np.ndarray:
        return self.tested.predicted


class _Replay(ClassifierMixin, BaseEstimator):
    """A fold's predictions with the positive class as 1, which is what scikit-learn's named scorers assume."""

    def __init__(self, tested: Tested, flipped: bool) -> None:
        self.tested, self.flipped = tested, flipped
        self.classes_ = np.arange(tested.probabilities.shape[1])

    def predict(self, _: Any) -> np.ndarray:
        return 1 - self.tested.predicted if self.flipped else self.tested.predicted

    def predict_proba(self, _: Any) -> np.ndarray:
        return self.tested.probabilities[:, ::-1] if self.flipped else self.tested.probabilities

    def decision_function(self, _: Any) -> np.ndarray:
        return -self.tested.ranking if self.flipped else self.tested.ranking
