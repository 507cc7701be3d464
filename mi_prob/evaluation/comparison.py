"""Several models on the same folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mi_prob.evaluation.experiment import Experiment, for_one_label, plan, plan_each_label
from mi_prob.evaluation.validation import run_experiment
from mi_prob.outcomes.metrics.evaluation import side_by_side


def compare(
    models: Mapping[str, Any],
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
) -> pd.DataFrame:
    """Cross-validate a dict of named models on the same folds. The options are those of `cross_validate`.

    Returns one row per name, lowest error first and ties by log loss, with the columns

    - `error`, `error_sd`, `auc`, `log_loss`, and each further `scoring`, as in `CVResult`;
    - `p_value`: the corrected resampled t-test of this model's errors against the first row's, two-sided and not
      adjusted for the number of models;
    - `baseline_error`: the error of always predicting the training bags' most frequent class;
    - `seconds`, compilation included;
    - `error_lower`, `error_upper` and so on: the ends of each standard figure's 95% interval.

    Regressors get `rmse`, `rmse_sd`, `r2`, `mae` and `baseline_rmse` instead, and the test is of their squared errors.
    Grades are ranked by `rps`, counts by `deviance`, and survival times by `concordance`, highest first. With
    several labels, the rows are by label and name.
    """
    return compare_with_results(models, bags, y, (cv, repeats, groups, scoring, random_state), n_jobs, progress)[0]


def compare_with_results(
    models: Any, bags: Any, y: Any, settings: tuple[Any, ...], n_jobs: int | None = None, progress: bool | None = None
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The table, and the result of each of its rows. `settings` are the arguments from `cv` to `random_state`."""
    if not isinstance(models, Mapping) or not models:
        raise ValueError("compare takes a dict from names to estimators, such as {'a': MILogistic()}.")

    def run(experiment: Experiment) -> dict[Any, Any]:
        pairs = models.items()
        return {
            name: run_experiment(for_one_label(own), experiment, n_jobs, progress, str(name)) for name, own in pairs
        }

    if experiments := plan_each_label(models.values(), bags, y, *settings):
        by_label = {label: run(own) for label, own in experiments.items()}
        table = pd.concat({label: _ranked(own) for label, own in by_label.items()}, names=["label"])
        return table, {(label, name): by_label[label][name] for label, name in table.index}
    results = run(plan(models.values(), bags, y, *settings))
    return _ranked(results), results


def _ranked(results: dict[Any, Any]) -> pd.DataFrame:
    metrics = next(iter(results.values()))._metrics
    loss, *columns = metrics.figures

    def rank(name: str) -> tuple[float, float]:
        # Rounded, since equal error counts can differ in the last bit.
        first = float(f"{getattr(results[name], loss):.12g}")
        first *= -1 if metrics.higher_is_better else 1
        return first, np.nan_to_num(getattr(results[name], metrics.figures[-1]), nan=np.inf)

    ranked = sorted(results, key=rank)
    best = results[ranked[0]].scores
    test_to_train = best.n_test.sum() / best.n_train.sum()
    rows: list[dict[str, float]] = []
    for name in ranked:
        result = results[name]
        differences = metrics.fold_losses(result.scores) - metrics.fold_losses(best)
        differences = differences[np.isfinite(differences)]  # A fold may have no pair of times to rank.
        rows.append(
            {column: getattr(result, column) for column in (loss, f"{loss}_sd", *columns)}
            | result.further
            | {"p_value": corrected_t_test(differences, test_to_train) if rows else np.nan}
            | {column: getattr(result, column) for column in (f"baseline_{loss}", "seconds")}
            | side_by_side(result._intervals_of(metrics.measure), metrics.figures)
        )
    return pd.DataFrame(rows, index=pd.Index(ranked, name="model"))


def corrected_t_test(differences: np.ndarray, test_to_train: float) -> float:
    """The two-sided p-value of Nadeau and Bengio's corrected resampled t-test, from one difference per fold.

    Folds share training bags, so their differences vary less than independent ones would; `test_to_train`, the ratio of
    the sets' sizes, makes up for that.
    """
    if len(differences) < 2:
        return np.nan
    mean, variance = differences.mean(), differences.var(ddof=1)
    if variance == 0:
        return float(mean == 0)
    t = mean / np.sqrt((1 / len(differences) + test_to_train) * variance)
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))
