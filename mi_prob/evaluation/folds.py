"""Run one estimator over the folds: as one batch if it offers that, and otherwise through joblib.

An estimator offers a batch with `_fit_folds(bags, y, train_sets, groups, report)`. That yields, per fold, the log
probabilities of all bags and a function that returns the fitted model; or it returns None to decline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import get_scorer
from sklearn.utils.parallel import Parallel, delayed

from mi_prob._routing import fit_with
from mi_prob.bags import Bags
from mi_prob.splits import Split

Scorers = dict[str, str | Callable[..., float]]


@dataclass(frozen=True)
class Experiment:
    """What all the models of a comparison share."""

    bags: Bags
    y: np.ndarray
    classes: np.ndarray
    codes: np.ndarray
    groups: np.ndarray | None
    splits: list[Split]
    scorers: Scorers


@dataclass(frozen=True)
class Tested:
    """One fold's predictions for its test bags. Columns follow the sorted classes."""

    predicted: np.ndarray
    """Indices of classes."""
    probabilities: np.ndarray
    """NaN if the estimator gives none."""
    ranking: np.ndarray
    """Higher means more likely: (bags,) for the second of two classes, else (bags, classes)."""


def run_folds(
    estimator: Any, experiment: Experiment, n_jobs: int | None, report: Callable[[float], Any]
) -> Iterator[tuple[Tested, dict[str, float]]]:
    """Each fold's predictions and its further scores."""
    bags, y, splits = experiment.bags, experiment.y, experiment.splits
    batched = None
    if hasattr(estimator, "_fit_folds"):
        batched = estimator._fit_folds(bags, y, [train for train, _ in splits], experiment.groups, report)
    if batched is None:
        jobs = (delayed(_run_fold)(estimator, experiment, split) for split in splits)
        for result in Parallel(n_jobs, return_as="generator")(jobs):
            report(1 / len(splits))
            yield result
        return
    for (log_proba, fitted), (_, test) in zip(batched, splits, strict=True):
        values = log_proba[test]
        tested = Tested(
            values.argmax(axis=1), np.exp(values), values[:, 1] - values[:, 0] if values.shape[1] == 2 else values
        )
        yield tested, _own_scores(cache(fitted), experiment, test)


def check_scoring(scoring: Any) -> Scorers:
    if isinstance(scoring, Mapping):
        scorers = dict(scoring)
    else:
        listed = (
            [] if scoring is None else [scoring] if isinstance(scoring, str) or callable(scoring) else list(scoring)
        )
        scorers = {scorer if isinstance(scorer, str) else "score": scorer for scorer in listed}
        if len(scorers) < len(listed):
            raise ValueError("Give several scorers distinct names, as a dict.")
    for scorer in scorers.values():
        get_scorer(scorer)
    return scorers


def _run_fold(estimator: Any, experiment: Experiment, split: Split) -> tuple[Tested, dict[str, float]]:
    train, test = split
    groups = None if experiment.groups is None else experiment.groups[train]
    model = fit_with(clone(estimator), experiment.bags[train], experiment.y[train], groups=groups)
    bags, classes = experiment.bags[test], experiment.classes
    probabilities = np.full((len(test), len(classes)), np.nan)
    if hasattr(model, "predict_proba"):
        probabilities = np.asarray(model.predict_proba(bags))[:, np.argsort(getattr(model, "classes_", classes))]
    if hasattr(model, "decision_function"):
        ranking = np.asarray(model.decision_function(bags))
    else:
        ranking = probabilities[:, 1] if len(classes) == 2 else probabilities
    predicted = np.asarray(model.predict(bags))
    if not np.isin(predicted, classes).all():
        raise ValueError(f"{type(model).__name__} predicted values that are not classes; is it a classifier?")
    tested = Tested(np.searchsorted(classes, predicted), probabilities, ranking)
    return tested, _own_scores(lambda: model, experiment, test)


def _own_scores(model: Callable[[], Any], experiment: Experiment, test: np.ndarray) -> dict[str, float]:
    """From the scorers that are functions, and so need the fitted model."""
    scorers = {name: scorer for name, scorer in experiment.scorers.items() if callable(scorer)}
    return {name: scorer(model(), experiment.bags[test], experiment.y[test]) for name, scorer in scorers.items()}


def named_scores(estimator: Any, experiment: Experiment, tested: Tested, test: np.ndarray) -> dict[str, float]:
    """From the scorers given by name, which need only predictions. NaN for a single bag."""
    names = {name: scorer for name, scorer in experiment.scorers.items() if isinstance(scorer, str)}
    if not names or len(test) == 1:
        return dict.fromkeys(names, np.nan)
    positive = [value for key, value in estimator.get_params().items() if key.split("__")[-1] == "pos_label"]
    flipped = len(experiment.classes) == 2 and experiment.classes[0] in positive
    codes = 1 - experiment.codes[test] if flipped else experiment.codes[test]
    return {name: get_scorer(scorer)(_Replay(tested, flipped), test, codes) for name, scorer in names.items()}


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
