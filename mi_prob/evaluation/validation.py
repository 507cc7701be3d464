"""Cross-validation of one model."""

import time
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support.progress import progress_bar
from mi_prob.evaluation.by_label import ResultsByLabel
from mi_prob.evaluation.experiment import FOLD_COLUMNS, Experiment, for_one_label, plan, plan_each_label
from mi_prob.evaluation.folds import predictions_and_scores, run_folds
from mi_prob.outcomes import FoldPredictions
from mi_prob.outcomes.metrics.evaluation import named_scores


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

    Returns a `CVResult`, or for a regressor a `CVRegressionResult`. Its `table` has each metric with an interval. If y
    has a column for each of several labels, the result is a dict of such by label, whose `table` has a row per label.

    Parameters
    ----------
    model : an estimator of this library, or any scikit-learn estimator or pipeline that takes bags
    cv : a number of folds, "loo", a scikit-learn splitter, a list of (train, test) positions, or given splits
        A number of folds is stratified if the bags have classes. Given splits are one value per bag, or the names of
        one or more columns of such: each bag's fold, or words such as "train" and "test".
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
    >>> result = cross_validate(mi.MILogistic("geometric", ridge=2), *mi.datasets.load_musk1(), cv="loo")
    >>> round(result.error, 4)
    0.1304
    """
    settings = (cv, repeats, groups, scoring, random_state)
    if experiments := plan_each_label([model], bags, y, *settings):
        model = for_one_label(model)
        return ResultsByLabel(
            {name: run_experiment(model, own, n_jobs, progress, str(name)) for name, own in experiments.items()}
        )
    return run_experiment(model, plan([model], bags, y, *settings), n_jobs, progress, type(model).__name__)


def run_experiment(model: Any, experiment: Experiment, n_jobs: int | None, progress: bool | None, title: str) -> Any:
    started = time.perf_counter()
    with progress_bar(title, progress) as report:
        tested, further = zip(*run_folds(model, experiment, predictions_and_scores, n_jobs, report), strict=True)
    metrics = experiment.metrics.as_seen_by(model)
    splits = experiment.splits

    def measure(tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        return metrics.measure(tested, truth) | named_scores(metrics, experiment.named_scorers, tested, truth)

    held_out = experiment.held_out(tested)
    repeat_of = [own.repeat for own in held_out.sets]
    kept = np.full((repeat_of[-1] + 1, len(experiment.truth), *tested[0].kept.shape[1:]), np.nan)
    rows = []
    for number, (own, (train, test)) in enumerate(zip(held_out.sets, splits, strict=True)):
        kept[own.repeat, own.cases] = own.predictions.kept
        place = (own.repeat, number - repeat_of.index(own.repeat), len(train), len(test))
        figures = measure(own.predictions, experiment.truth[own.cases])
        rows.append(dict(zip(FOLD_COLUMNS, place, strict=True)) | figures | further[number])
    scores = pd.DataFrame(rows)
    pooled = held_out.per_repeat(measure)
    featureless = [metrics.baseline(experiment.truth_of(train), experiment.truth_of(test)) for train, test in splits]
    baseline = experiment.held_out(featureless).per_repeat(metrics.measure)
    with np.errstate(invalid="ignore"):  # A count that overflows has an infinite deviance, which has no spread.
        spread = pooled.std()
    means = pd.concat([pooled.mean(), spread.add_suffix("_sd"), baseline.mean().add_prefix("baseline_")])
    shared = {
        "further": {name: float((pooled if name in pooled else scores)[name].mean()) for name in experiment.scorers},
        "scores": scores,
        "splits": splits,
        "seconds": time.perf_counter() - started,
        "_metrics": metrics,
        "_held_out": held_out,
        "_scorers": experiment.named_scorers,
    }
    return metrics.result(means.to_dict() | shared, kept, experiment.truth)
