"""Run one estimator over the folds: as one batch if it offers that, and otherwise through joblib.

An estimator offers a batch with `_fit_folds(bags, y, train_sets, groups, report)`. That yields, per fold, the
predictions of all bags, or None to have the model tested, and a function that returns the fitted model. It returns None
to decline.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import get_scorer

from mi_prob._support.cautions import resampling
from mi_prob._support.parallel import cluster_size, run_jobs
from mi_prob._support.progress import Report, silent
from mi_prob._support.routing import fit_with
from mi_prob._support.splits import Split
from mi_prob.evaluation.experiment import Experiment
from mi_prob.outcomes import FoldPredictions, Metrics

Scored = tuple[FoldPredictions, dict[str, float]]


def run_folds(estimator: Any, experiment: Experiment, n_jobs: int | None, report: Report) -> Iterator[Scored]:
    """Each fold's predictions and its further scores."""
    splits, workers = experiment.splits, cluster_size()
    if (batched := _as_batch(experiment, estimator, splits, report)) is None:
        if hasattr(estimator, "_screen"):
            estimator._screen(experiment.bags, experiment.y)
        parts = [[split] for split in splits]
    elif workers and not (hasattr(estimator, "_spreads_passes") and estimator._spreads_passes(experiment.bags)):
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
    batched = _as_batch(experiment, estimator, splits, silent)
    return list(batched or (_run_fold(estimator, experiment, each) for each in splits))


def _as_batch(experiment: Experiment, estimator: Any, splits: list[Split], report: Report) -> Iterator[Scored] | None:
    """Nothing is fitted until the result is read."""
    if not hasattr(estimator, "_fit_folds"):
        return None
    train_sets = [train for train, _ in splits]
    batched = estimator._fit_folds(experiment.bags, experiment.y, train_sets, experiment.groups, report)
    return batched and (
        _scored(of_all, cache(fitted), experiment, test)
        for (of_all, fitted), (_, test) in zip(batched, splits, strict=True)
    )


def _scored(
    of_all: FoldPredictions | None, model: Callable[[], Any], experiment: Experiment, test: np.ndarray
) -> Scored:
    if of_all is not None:
        return FoldPredictions(*(part[test] for part in of_all)), _own_scores(model, experiment, test)
    with resampling():
        return experiment.metrics.test(model(), experiment.bags[test]), _own_scores(model, experiment, test)


def _run_fold(estimator: Any, experiment: Experiment, split: Split) -> Scored:
    train, test = split
    groups = None if experiment.groups is None else experiment.groups[train]
    with resampling() if hasattr(estimator, "_screen") else nullcontext():
        model = fit_with(clone(estimator), experiment.bags[train], experiment.y[train], groups=groups)
    return _scored(None, lambda: model, experiment, test)


def _own_scores(model: Callable[[], Any], experiment: Experiment, test: np.ndarray) -> dict[str, float]:
    """From the scorers that are functions, and so need the fitted model."""
    scorers = {name: scorer for name, scorer in experiment.scorers.items() if callable(scorer)}
    return {name: scorer(model(), experiment.bags[test], experiment.y[test]) for name, scorer in scorers.items()}


def named_scores(
    metrics: Metrics, experiment: Experiment, tested: FoldPredictions, test: np.ndarray
) -> dict[str, float]:
    """From the scorers given by name, which need only predictions. NaN for a single bag."""
    names = {name: scorer for name, scorer in experiment.scorers.items() if isinstance(scorer, str)}
    if not names or len(test) == 1:
        return dict.fromkeys(names, np.nan)
    replay, labels = metrics.replay(tested, experiment.truth_of(test))
    return {name: get_scorer(scorer)(replay, labels, labels) for name, scorer in names.items()}
