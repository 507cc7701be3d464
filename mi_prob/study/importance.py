"""Which features does a model need, and which go with the label themselves?"""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob._support.per_bag import check_groups
from mi_prob._support.progress import Report, progress_bar, silent
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.blank import allowing_blank
from mi_prob.estimators.training import as_seed
from mi_prob.evaluation.experiment import Experiment, held_out_of, plan
from mi_prob.evaluation.folds import HeldOut, run_folds
from mi_prob.evaluation.new_cohort import outcome_for_new_bags, predictions_of
from mi_prob.outcomes import FoldPredictions, Metrics
from mi_prob.outcomes.metrics.held_out import HeldOutPredictions, TestSet
from mi_prob.study.feature_associations import feature_associations

_CELLS_IN_MEMORY = 2**26
_GAINS = ("auc", "r2", "d2", "kappa", "concordance")
_USUAL = ("auc", "r2", "d2")

FeatureSets = dict[Hashable, list[int]]


def feature_importance(
    model: Any,
    bags: Any,
    y: Any,
    *,
    features: Any = None,
    metric: str | None = None,
    cv: Any = 5,
    shuffles: int = 2,
    groups: Any = None,
    prob: float = 0.95,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """How much worse a model predicts held-out bags without each feature, and how each goes with the label on its own.

    Returns a row per feature, the most important first, with the columns

    - `importance`, `lower`, `upper`: by how much the metric worsens when each bag gets that feature from another bag.
      A feature whose information others carry too may have little;
    - `correlation`: of the bags' means of the feature with the label, given the covariates. No model and no other
      feature plays a part, so read an effect's direction here. A positive one goes with the positive class, which
      `attrs["class"]` names, and for survival with earlier events;
    - `p_value`, `q_value`: of that correlation;
    - `strongest`, where a row has several classes, levels or features: the one that `correlation` is of.

    Parameters
    ----------
    model : any estimator or pipeline, fitted or not. Copies of it are fitted to the folds
    features : the names of those to try, or a dict of named lists that are each replaced together; by default all
        Each row costs `shuffles` predictions of all the bags.
    metric : one of the standard figures; by default "auc", "r2", "d2" for counts, "rps" or "concordance"
    cv : as in `cross_validate`, or "prefit" if the model is fitted and the bags are a new cohort
    shuffles : how often each feature is replaced
    prob : of the intervals
    groups, random_state, n_jobs, progress : as in `cross_validate`
    """
    bags = as_bags(bags)
    check_probability(prob, "prob")
    sets = _feature_sets(features, bags)
    seed = as_seed(random_state)
    shuffled = partial(_with_shuffles, sets=sets, count=check_count(shuffles, "shuffles"), seed=seed)
    if is_fitted := isinstance(cv, str) and cv == "prefit":
        outcome = outcome_for_new_bags(model, y)
        truth = outcome.metrics.read(y, bags)
        groups = check_groups(groups, bags)
    else:
        experiment = plan([model], bags, y, cv, 1, groups, None, seed)
        if min(len(test) for _, test in experiment.splits) < 2:
            raise ValueError("Features are exchanged among the bags of a fold, so each needs two. Use fewer folds.")
        outcome, bags, groups = experiment.outcome, experiment.bags, experiment.groups
    metrics = outcome.metrics
    metric = _checked_metric(metric, metrics)
    associations = feature_associations(model, bags, y, groups, sets)
    with progress_bar("feature_importance", progress) as report:
        if is_fitted:
            tested = TestSet(0, np.arange(len(truth)), shuffled(model, bags, metrics, report=report))
            held_out = held_out_of([tested], metrics, truth, bags, groups)
        else:
            held_out = experiment.held_out(run_folds(model, experiment, partial(_of_fold, shuffled), n_jobs, report))
    importances = [_importance(held_out, metrics, metric, k, shuffles, prob) for k in range(len(sets))]
    table = pd.DataFrame(importances, associations.index, ["importance", "lower", "upper"]).join(associations)
    table = table.sort_values("importance", ascending=False, kind="stable")
    table.attrs = {"metric": metric, "prob": prob} | associations.attrs
    return table


def _checked_metric(metric: str | None, metrics: Metrics) -> str:
    if metric is None:
        return next((name for name in _USUAL if name in metrics.figures), metrics.figures[0])
    if metric not in metrics.figures:
        raise ValueError(f"For these labels, metric must be one of {preview(metrics.figures)}; got {metric!r}.")
    return metric


def _feature_sets(features: Any, bags: Bags) -> FeatureSets:
    def listed(names: Any) -> list[Any]:
        return [names] if isinstance(names, str) or not np.iterable(names) else list(names)

    names = bags.feature_names if features is None else listed(features)
    sets = {name: listed(features[name]) if isinstance(features, Mapping) else [name] for name in names}
    places = {name: place for place, name in enumerate(bags.feature_names)}
    if unknown := [name for members in sets.values() for name in members if name not in places]:
        raise ValueError(f"There is no feature {preview(unknown)}; the features are {preview(places)}.")
    if not sets or not all(sets.values()):
        raise ValueError("features must name at least one feature, and so must each of its lists.")
    return {name: [places[member] for member in members] for name, members in sets.items()}


def _of_fold(shuffled: Any, experiment: Experiment, fold: HeldOut) -> FoldPredictions:
    with resampling():
        return shuffled(fold.model(), experiment.bags[fold.test], experiment.metrics)


def _with_shuffles(
    model: Any, bags: Bags, metrics: Metrics, *, sets: FeatureSets, count: int, seed: int, report: Report = silent
) -> FoldPredictions:
    """With a last axis: the bags as they are, and then each shuffle of each set."""
    rng = np.random.default_rng(seed)
    n_parts = min(-(-bags.sizes.sum() * bags.n_features // _CELLS_IN_MEMORY), len(bags) // 2)
    parts = [np.sort(part) for part in np.array_split(rng.permutation(len(bags)), n_parts)]
    found = []
    for chosen in parts:
        part = bags[chosen].load()
        variants = [predictions_of(model, part, metrics)]
        donors = [_rows_of_other_bags(part, rng) for _ in range(count)]
        changed = allowing_blank(copy.copy(part))
        changed._instances = part.instances.copy()
        for columns in sets.values():
            for rows in donors:
                changed._instances[:, columns] = part.instances[rows[:, None], columns]
                with resampling():
                    variants.append(FoldPredictions(*map(np.array, predictions_of(model, changed, metrics))))
            changed._instances[:, columns] = part.instances[:, columns]
            report(1 / len(sets) / n_parts)
        found.append(FoldPredictions(*(np.stack(own, axis=-1) for own in zip(*variants, strict=True))))
    return FoldPredictions.joined(found).take(np.argsort(metrics.cases(bags, np.concatenate(parts))))


def _rows_of_other_bags(bags: Bags, rng: np.random.Generator) -> np.ndarray:
    """For each instance, a random one of its bag's donor. The bags give to each other in one ring."""
    ring = rng.permutation(len(bags))
    donors = np.roll(ring, 1)[np.argsort(ring)]
    pairs = zip(donors, bags.sizes, strict=True)
    return np.concatenate([bags._offsets[k] + np.resize(rng.permutation(bags.sizes[k]), size) for k, size in pairs])


def _importance(
    held_out: HeldOutPredictions, metrics: Metrics, metric: str, position: int, count: int, prob: float
) -> np.ndarray:
    variants = np.r_[0, 1 + position * count + np.arange(count)]
    sets = [
        own._replace(predictions=FoldPredictions(*(part[..., variants] for part in own.predictions)))
        for own in held_out.sets
    ]
    sign = -1 if metric in _GAINS or (metrics.higher_is_better and metric == metrics.figures[0]) else 1

    def measure(tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        each = (FoldPredictions(*(part[..., k] for part in tested)) for k in range(1 + count))
        whole, *without = (metrics.measure(own, truth)[metric] for own in each)
        return {metric: sign * (sum(without) / count - whole)}

    return replace(held_out, sets=sets).intervals(measure, {}, prob).to_numpy()[0]
