"""Run one estimator over the folds: side by side if it can, and otherwise through joblib."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mi_prob._support.cautions import caution, resampling
from mi_prob._support.parallel import cluster_size, run_jobs
from mi_prob._support.progress import Report, silent
from mi_prob._support.splits import Split
from mi_prob.batch import Fold
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.held_out import fit_copy, fit_folds
from mi_prob.estimators.screening import caution_of_wild_values
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import Training
from mi_prob.evaluation.experiment import Experiment
from mi_prob.outcomes import FoldPredictions

Reading = TypeVar("Reading")


class HeldOut(NamedTuple):
    """One fold's fit, with the bags that it did not see."""

    test: np.ndarray
    model: Callable[[], Any]
    """Returns the fitted estimator, which is made only if it is asked for."""
    of_all_bags: FoldPredictions | None


def run_folds(
    estimator: Any,
    experiment: Experiment,
    read: Callable[[Experiment, HeldOut], Reading],
    n_jobs: int | None,
    report: Report,
) -> Iterator[Reading]:
    """What `read` takes from each fold. It runs where the fold was fitted, so that no model has to travel."""
    splits, workers = experiment.splits, cluster_size()
    if not _takes_folds_as_weights(estimator, experiment):
        if isinstance(estimator, BagEstimator):
            _prepare(estimator, experiment)
        parts = [[split] for split in splits]
    elif workers and not estimator._spreads_passes(experiment.bags):
        # Few parts, since a batch runs the faster the larger it is.
        parts = [
            splits[part[0] : part[-1] + 1] for part in np.array_split(range(len(splits)), min(workers, len(splits)))
        ]
    else:
        yield from (read(experiment, fold) for fold in _side_by_side(estimator, experiment, splits, report))
        return
    for readings in run_jobs(_run_part, experiment, [(estimator, part, read) for part in parts], n_jobs):
        report(len(readings) / len(splits))
        yield from readings


def _takes_folds_as_weights(estimator: Any, experiment: Experiment) -> bool:
    return isinstance(estimator, BagEstimator) and estimator._can_batch_folds(experiment.bags)


def _prepare(estimator: BagEstimator, experiment: Experiment) -> tuple[Settings, Training]:
    """It also gives the warnings about the whole data set, which the fits to its parts leave out."""
    training = estimator._read(experiment.bags, experiment.y, experiment.groups)
    settings = estimator._settings_for(training)
    caution_of_wild_values(training, np.ones(len(training.y)))
    return settings, training


def _run_part(
    experiment: Experiment, estimator: Any, splits: list[Split], read: Callable[[Experiment, HeldOut], Reading]
) -> list[Reading]:
    if _takes_folds_as_weights(estimator, experiment):
        return [read(experiment, fold) for fold in _side_by_side(estimator, experiment, splits, silent)]
    return [read(experiment, _on_its_own(estimator, experiment, split)) for split in splits]


def _on_its_own(estimator: Any, experiment: Experiment, split: Split) -> HeldOut:
    train, test = split
    with resampling() if isinstance(estimator, BagEstimator) else nullcontext():
        model = fit_copy(estimator, experiment.bags, experiment.y, train, groups=experiment.groups)
    return HeldOut(test, lambda: model, None)


def _side_by_side(
    estimator: BagEstimator, experiment: Experiment, splits: list[Split], report: Report
) -> Iterator[HeldOut]:
    settings, training = _prepare(estimator, experiment)

    def fold_of(split: Split) -> Fold:
        return training.fold(np.bincount(split[0], minlength=len(training.y)).astype(float))

    tests = (test for _, test in splits)
    cautions: list[str] = []
    failures: list[str] = []
    for results in fit_folds(estimator, settings, training, splits, fold_of, report):
        cautions += filter(None, (result.caution for result in results))
        failures += filter(None, (result.warning for result in results))
        predictions = estimator._predict_folds([result.state for result in results], training.data)
        for result, values in zip(results, predictions, strict=True):
            of_all_bags = training.outcome.metrics.tested(values)
            yield HeldOut(next(tests), cache(partial(estimator._fitted_clone, training, result)), of_all_bags)
    _warn_once(cautions, failures, len(splits))


def _warn_once(cautions: list[str], failures: list[str], n_folds: int) -> None:
    if cautions:
        caution(f"In {len(cautions)} of {n_folds} folds, such as this one: {cautions[0]}")
    by_cause: dict[str, list[str]] = {}
    for failure in failures:
        by_cause.setdefault(failure.splitlines()[0], []).append(failure)
    for alike in by_cause.values():
        example = alike[0].replace("\n", " In the first:\n", 1)
        warnings.warn(f"In {len(alike)} of {n_folds} folds: {example}", ConvergenceWarning, stacklevel=2)


def predictions_and_scores(experiment: Experiment, fold: HeldOut) -> tuple[FoldPredictions, dict[str, float]]:
    """The fold's predictions, and its scores from the scorers that are functions and so need the fitted model."""
    if fold.of_all_bags is not None:
        return fold.of_all_bags.take(fold.test), _own_scores(experiment, fold)
    with resampling():
        return experiment.metrics.test(fold.model(), experiment.bags[fold.test]), _own_scores(experiment, fold)


def _own_scores(experiment: Experiment, fold: HeldOut) -> dict[str, float]:
    return {
        name: scorer(fold.model(), experiment.bags[fold.test], experiment.y[fold.test])
        for name, scorer in experiment.scorers.items()
        if callable(scorer)
    }
