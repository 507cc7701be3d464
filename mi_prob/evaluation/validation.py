"""Cross-validation of one model."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support.progress import progress_bar
from mi_prob._support.splits import Split, number_repeats
from mi_prob.evaluation.experiment import FOLD_COLUMNS, Experiment, plan
from mi_prob.evaluation.folds import named_scores, predictions_and_scores, run_folds
from mi_prob.outcomes import FoldPredictions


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


def evaluate(model: Any, experiment: Experiment, n_jobs: int | None, progress: bool | None, title: str) -> Any:
    started = time.perf_counter()
    with progress_bar(title, progress) as report:
        tested, further = zip(*run_folds(model, experiment, predictions_and_scores, n_jobs, report), strict=True)
    metrics = experiment.metrics.as_seen_by(model)
    splits = experiment.splits
    repeat_of = number_repeats(splits)

    def standard(tested: FoldPredictions, test: np.ndarray) -> dict[str, float]:
        return metrics.measure(tested, experiment.truth_of(test))

    def measure(tested: FoldPredictions, test: np.ndarray) -> dict[str, float]:
        return standard(tested, test) | named_scores(metrics, experiment, tested, test)

    kept = np.full((repeat_of[-1] + 1, len(experiment.truth), *tested[0].kept.shape[1:]), np.nan)
    rows, featureless = [], []
    for number, (repeat, (train, test)) in enumerate(zip(repeat_of, splits, strict=True)):
        kept[repeat, metrics.cases(experiment.bags, test)] = tested[number].kept
        place = (repeat, number - np.searchsorted(repeat_of, repeat), len(train), len(test))
        rows.append(dict(zip(FOLD_COLUMNS, place, strict=True)) | measure(tested[number], test) | further[number])
        featureless.append(metrics.baseline(experiment.truth_of(train), experiment.truth_of(test)))
    per_repeat = _of_pooled_folds if metrics.pools_folds else _mean_of_folds
    pooled, scores = per_repeat(measure, tested, splits, repeat_of), pd.DataFrame(rows)
    baseline = per_repeat(standard, featureless, splits, repeat_of)
    with np.errstate(invalid="ignore"):  # A count that overflows has an infinite deviance, which has no spread.
        spread = pooled.std()
    figures = pd.concat([pooled.mean(), spread.add_suffix("_sd"), baseline.mean().add_prefix("baseline_")])
    shared = {
        "further": {name: float((pooled if name in pooled else scores)[name].mean()) for name in experiment.scorers},
        "scores": scores,
        "splits": splits,
        "seconds": time.perf_counter() - started,
    }
    return metrics.result(figures.to_dict() | shared, kept, experiment.truth)


def _mean_of_folds(
    measure: Callable[..., Any], tested: Any, splits: list[Split], repeat_of: np.ndarray
) -> pd.DataFrame:
    figures = pd.DataFrame(measure(own, test) for own, (_, test) in zip(tested, splits, strict=True))
    return figures.groupby(repeat_of).mean()


def _of_pooled_folds(
    measure: Callable[..., Any], tested: Any, splits: list[Split], repeat_of: np.ndarray
) -> pd.DataFrame:
    rows = []
    for repeat in range(repeat_of[-1] + 1):
        folds = np.flatnonzero(repeat_of == repeat)
        pooled = FoldPredictions(*map(np.concatenate, zip(*(tested[k] for k in folds), strict=True)))
        rows.append(measure(pooled, np.concatenate([splits[k][1] for k in folds])))
    return pd.DataFrame(rows)
