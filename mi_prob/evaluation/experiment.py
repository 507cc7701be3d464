"""The bags, labels and folds that all the models of a comparison share."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from mi_prob._support.per_bag import check_groups
from mi_prob._support.routing import innermost
from mi_prob._support.splits import Split, make_splits, number_repeats
from mi_prob.bags import Bags, as_bags
from mi_prob.evaluation.by_label import has_several_labels, split_labels
from mi_prob.evaluation.given_splits import among, with_given_splits
from mi_prob.evaluation.multi_output import MultiOutput
from mi_prob.outcomes import DeclaresOutcome, Metrics, Outcome, can_judge_model, declared_outcome
from mi_prob.outcomes.metrics.held_out import FoldPredictions, HeldOutPredictions, TestSet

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

    @property
    def named_scorers(self) -> dict[str, str]:
        return {name: scorer for name, scorer in self.scorers.items() if isinstance(scorer, str)}

    def truth_of(self, bags: np.ndarray) -> np.ndarray:
        return self.truth[self.metrics.cases(self.bags, bags)]

    def held_out(self, per_fold: Iterable[FoldPredictions]) -> HeldOutPredictions:
        folds = zip(number_repeats(self.splits).tolist(), self.splits, per_fold, strict=True)
        sets = [TestSet(repeat, self.metrics.cases(self.bags, test), own) for repeat, (_, test), own in folds]
        n_train, n_test = np.sum([(len(train), len(test)) for train, test in self.splits], axis=0)
        return held_out_of(sets, self.metrics, self.truth, self.bags, self.groups, n_train / n_test)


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
    if not outcome.labels_instances and has_several_labels(y, bags):
        raise ValueError("Each bag has several labels, but this takes one. Run it for each column of y.")
    outcome, coded = outcome.read(y, bags)
    labels = outcome.as_given(coded)
    balanced = outcome.strata(coded)
    strata = None if balanced is None else np.asarray(balanced)
    groups = check_groups(groups, bags)
    scorers = check_scoring(scoring, outcome.metrics)
    bags, cv = with_given_splits(bags, cv, groups)
    splits = make_splits(cv, repeats, bags, labels, strata, groups, random_state)
    experiment = Experiment(bags, labels, outcome, outcome.metrics.truth(coded), strata, groups, splits, scorers)
    outcome.metrics.check_folds(experiment.truth_of(test) for _, test in splits)
    return experiment


def plan_each_label(
    models: Iterable[BaseEstimator], bags: Any, y: Any, cv: Any, repeats: int, groups: Any, *settings: Any
) -> dict[Hashable, Experiment] | None:
    """None if there is one label. All are checked before any is fitted."""
    bags = as_bags(bags)
    models = list(map(for_one_label, models))
    if shared_outcome(models).labels_instances or not has_several_labels(y, bags):
        return None
    groups = check_groups(groups, bags)
    bags, cv = with_given_splits(bags, cv, groups)
    experiments = {}
    for label in split_labels(y, bags):
        own = bags if len(label.known) == len(bags) else bags[label.known]
        given = (label.values, among(cv, label.known, len(bags)), repeats, label.of(groups), *settings)
        experiments[label.name] = label.apply(plan, models, own, *given)
    return experiments


def for_one_label(model: Any) -> Any:
    if isinstance(model, MultiOutput):
        return model._model
    return model.estimator if isinstance(model, MultiOutputClassifier | MultiOutputRegressor) else model


def held_out_of(
    sets: list[TestSet],
    metrics: Metrics,
    truth: np.ndarray,
    bags: Bags,
    groups: np.ndarray | None,
    train_to_test: float = 0.0,
) -> HeldOutPredictions:
    owners = np.arange(len(bags)) if len(truth) == len(bags) else np.repeat(np.arange(len(bags)), bags.sizes)
    units = owners if groups is None else pd.factorize(groups)[0][owners]
    sets = metrics.comparable(sets, truth)
    return HeldOutPredictions(sets, metrics.pools_folds, truth, bags.ids[owners], units, train_to_test)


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


def check_scoring(scoring: Any, metrics: Metrics) -> Scorers:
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
