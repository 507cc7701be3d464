"""The bags, labels and folds that all the models of a comparison share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer

from mi_prob._support.per_bag import check_groups, holds_event_times
from mi_prob._support.routing import innermost
from mi_prob._support.splits import Split, make_splits
from mi_prob.bags import Bags, as_bags
from mi_prob.outcomes import DeclaresOutcome, Metrics, Outcome, Survival, can_judge_model, declared_outcome

Scorers = dict[str, str | Callable[..., float]]

FOLD_COLUMNS = ("repeat", "fold", "n_train", "n_test")


@dataclass(frozen=True)
class Experiment:
    bags: Bags
    y: np.ndarray
    """Per bag, as the models take it."""
    outcome: Outcome
    truth: np.ndarray
    """Per case, as the outcome's metrics take it."""
    strata: np.ndarray | None
    groups: np.ndarray | None
    splits: list[Split]
    scorers: Scorers

    @property
    def metrics(self) -> Metrics:
        return self.outcome.metrics

    def truth_of(self, bags: np.ndarray) -> np.ndarray:
        return self.truth[self.metrics.cases(self.bags, bags)]


def plan(
    models: Iterable[BaseEstimator],
    bags: Any,
    y: Any,
    cv: Any,
    repeats: int,
    groups: Any,
    scoring: Any,
    random_state: Any,
) -> Experiment:
    bags = as_bags(bags)
    outcome = shared_outcome(list(models))
    _refuse_several_labels(y, bags, outcome)
    outcome, coded = outcome.read(y, bags)
    labels = outcome.as_given(coded)
    balanced = outcome.strata(coded)
    strata = None if balanced is None else np.asarray(balanced)
    groups = check_groups(groups, bags)
    scorers = _check_scoring(scoring, outcome.metrics)
    splits = make_splits(cv, repeats, bags, labels, strata, groups, random_state)
    experiment = Experiment(bags, labels, outcome, outcome.metrics.truth(coded), strata, groups, splits, scorers)
    outcome.metrics.check_folds(experiment.truth_of(test) for _, test in splits)
    return experiment


def _refuse_several_labels(y: Any, bags: Bags, outcome: Outcome) -> None:
    """A fit's advice to wrap the model would not help here, since the figures are those of one label."""
    if outcome.labels_instances or isinstance(outcome, Survival) or holds_event_times(y):
        return
    rows = y if isinstance(y, list | tuple) else np.asarray(y) if len(getattr(y, "shape", ())) == 2 else ()
    lengths = np.array([np.size(row) for row in rows])
    if len(lengths) == len(bags) and lengths.min() == lengths.max() > 1 and (lengths != bags.sizes).any():
        raise ValueError(
            f"Each bag has {lengths[0]} labels, but this cross-validation scores one. Run it for each column, or "
            "score them together with sklearn.model_selection.cross_validate and a model that takes several."
        )


def shared_outcome(models: list[BaseEstimator]) -> Outcome:
    """That of the first model whose metrics apply to all."""
    for model in models:
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise ValueError(f"Expected an estimator, such as MILogistic(); got {model!r}.")
    finals = sorted(map(innermost, models), key=lambda final: not isinstance(final, DeclaresOutcome))
    for outcome in map(declared_outcome, finals):
        if all(can_judge_model(outcome, final) for final in finals):
            return outcome
    first = declared_outcome(finals[0])
    other = next(declared_outcome(final) for final in finals if not can_judge_model(first, final))
    raise ValueError(f"Models of {first.kind} and of {other.kind} cannot be ranked together; compare each on its own.")


def _check_scoring(scoring: Any, metrics: Metrics) -> Scorers:
    if isinstance(scoring, Mapping):
        scorers = dict(scoring)
    else:
        is_one = isinstance(scoring, str) or callable(scoring)
        listed = [] if scoring is None else [scoring] if is_one else list(scoring)
        scorers = {scorer if isinstance(scorer, str) else "score": scorer for scorer in listed}
        if len(scorers) < len(listed):
            raise ValueError("Give several scorers distinct names, as a dict.")
    loss = metrics.figures[0]
    reserved = {*FOLD_COLUMNS, *metrics.figures, f"{loss}_sd", f"baseline_{loss}", "p_value", "seconds"}
    for name, scorer in scorers.items():
        get_scorer(scorer)
        metrics.check_scorer(scorer)
        # A scorer under its own name, such as "r2", means just what the standard column does.
        if name in reserved and name != scorer:
            raise ValueError(f"The name {name!r} is taken by a standard column; give that scorer another.")
    return scorers
