"""Which instances mark the positive bags, at a stated false discovery rate?"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution, resampling
from mi_prob._support.checks import check_probability, preview
from mi_prob._support.per_bag import check_groups
from mi_prob._support.progress import part_of, progress_bar
from mi_prob._support.routing import final_with_bags, innermost
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators.training import as_seed
from mi_prob.evaluation.experiment import Experiment, plan
from mi_prob.evaluation.folds import HeldOut, run_folds
from mi_prob.outcomes import Outcome
from mi_prob.study.association import associate, covariates_of
from mi_prob.study.controls import Controls, against_empirical_null, effects_on_marks, terms_that_matter, typical_marks
from mi_prob.study.covariates import Covariates
from mi_prob.study.false_discoveries import q_values
from mi_prob.study.two_classes import AgainstReference

_MARK, _PERMUTATIONS, _CELLS_TO_MIX = "(mark)", 9999, 2**26
_LEAST_WEIGHT = 0.05
_SIGNIFICANT = 0.05
_MOST_SHARE_LEFT_OUT = 0.5


def find_instances(
    model: Any,
    bags: Any,
    y: Any,
    fdr: float = 0.1,
    *,
    groups: Any = None,
    cv: int = 5,
    label: Any = None,
    reference: Any = None,
    empirical_null: bool = True,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Find the instances that mark the positive bags. Returns the rows of `explain`, with `q_value` and `found`.

    Every bag is explained by a copy of the model that did not see it. The instances of the negative bags then show how
    often an ordinary instance scores as highly by chance. Of those that are `found`, a share of about `fdr` at most is
    expected to be ordinary. Only instances of positive bags can be found; the others have a `q_value` of 1.

    No q-value is below the p-value of `association_test`, which `attrs["p_value"]` holds. Nothing is found in a
    batch, or a range of a covariate, with many positive bags and no negative one; `attrs["bags_without_controls"]`
    lists those bags. If nothing is found although that p-value is significant, a warning says why.

    Parameters
    ----------
    model : an estimator that has `explain`, or a pipeline that ends in one
    y : the labels
        With more than two classes, the positive bags are those of `label`. For grades, measurements and rates they are
        those above the mean, and for survival those whose event came sooner than expected.
    groups : one value per bag, or a column's name; default `bags.groups`. A group stays in one fold
    cv : the number of folds
    reference : the class whose bags alone are the negative ones, such as the healthy
        Bags of a class that is neither that nor `label` get no scores. Without `label`, all other classes are positive.
    empirical_null : whether to allow for ordinary instances that score higher in positive bags than in negative ones
        Without it, whatever makes the positive bags differ counts as a finding. That finds more where the instances
        sought are most of their bags, but the rate no longer holds if an illness changes the ordinary ones too.
    random_state, n_jobs, progress : as in `cross_validate`
    """
    check_probability(fdr, "fdr")
    if not isinstance(cv, int | np.integer):
        raise ValueError(f"cv must be a number of folds; got {cv!r}.")
    seed = as_seed(random_state)
    if reference is not None:
        bags = as_bags(bags)
        groups = check_groups(groups, bags)
        two = AgainstReference.of(model, bags, y, label, reference)
        settings: Any = {"cv": cv, "empirical_null": empirical_null, "n_jobs": n_jobs, "progress": progress}
        own = None if groups is None else groups[two.chosen]
        table = find_instances(two.model, bags[two.chosen], two.y, fdr, groups=own, random_state=seed, **settings)
        return two.for_all(table, bags)
    experiment = plan([model], bags, y, cv, 1, groups, None, seed)
    if not hasattr(innermost(model), "explain"):
        raise ValueError(f"{type(innermost(model)).__name__} does not score instances. Use a model such as MIStack.")
    bags = experiment.bags
    outcome, coded = experiment.outcome.read(experiment.y, bags)
    outcome.scored(label)
    if label is None and getattr(innermost(model), "pos_label", "") is None and outcome.is_classification:
        _caution_of_class(innermost(model), outcome)
    positive, fold_of = outcome.is_positive(coded, label), np.empty(len(bags), int)
    for fold, (_, test) in enumerate(experiment.splits):
        fold_of[test] = fold
        if positive[test].all():
            raise ValueError(f"Fold {fold} has no negative bag to compare its instances with. Use a smaller cv=.")
    with progress_bar("find_instances", progress) as report:
        labels = outcome.as_numbers(coded)
        given = (experiment.groups, _PERMUTATIONS, seed, part_of(report, 0.1))
        p_value = associate(model, bags, outcome, labels, *given).p_value
        explained = partial(_explained, label=label, seed=seed)
        tables = list(run_folds(model, experiment, explained, n_jobs, part_of(report, 0.9)))
    rows = np.concatenate([bags._rows(test) for _, test in experiment.splits])
    table = pd.concat(tables, ignore_index=True).iloc[np.argsort(rows)].reset_index(drop=True)
    marks = table.pop(_MARK).to_numpy()
    typical = typical_marks(marks, bags.sizes)
    terms = terms_that_matter(Covariates.of(covariates_of(model, bags, outcome)), positive, typical)
    controls = Controls.of(terms, positive, bags.sizes, _trust_as_negative(outcome, labels))
    left_out = bags.ids[positive & ~controls.is_candidate].tolist()
    _caution_of_left_out(left_out, int(positive.sum()))
    found = np.ones(len(marks))
    if controls.is_candidate.any():
        if terms.size:
            marks = marks - np.repeat(effects_on_marks(terms, typical, positive, fold_of), bags.sizes)
        if empirical_null:
            marks = against_empirical_null(marks, bags.sizes, controls)
        units = np.arange(len(bags)) if experiment.groups is None else pd.factorize(experiment.groups)[0]
        found = q_values(marks, bags.sizes, controls, units)
    table["q_value"] = np.maximum(found, p_value)
    table["found"] = table.q_value <= fdr
    table.attrs = {"fdr": fdr, "p_value": p_value, "bags_without_controls": left_out} | {
        key: own for key, own in tables[0].attrs.items() if key == "label"
    }
    if p_value <= min(fdr, _SIGNIFICANT) and not table.found.any() and controls.is_candidate.any():
        _caution_of_nothing_found(p_value, found.min(), outcome)
    return table


def _caution_of_nothing_found(p_value: float, least_q: float, outcome: Outcome) -> None:
    advice = " If several classes share a state, name the one without it as reference=." * outcome.is_multiclass
    caution(
        f"The bags differ (p = {p_value:.2g}), but no instance is found: the negative bags have nearly as many high "
        f"scores as the positive ones, and the lowest q-value is {max(least_q, p_value):.2g}. That happens when the "
        f"bags hold the same kinds of instance in other shares, or the positive ones lack a kind. find_states tests "
        f"for both.{advice}"
    )


def _trust_as_negative(outcome: Outcome, labels: np.ndarray) -> np.ndarray:
    """A bag just below the mean, or one censored early, may well hold the instances that are sought."""
    if outcome.is_classification:
        return np.ones(len(labels))
    distances = labels[:, 0] - labels[:, 0].mean()
    return np.abs(distances) + _LEAST_WEIGHT * distances.std()


def _caution_of_left_out(ids: list[Any], n_positive: int) -> None:
    if len(ids) > _MOST_SHARE_LEFT_OUT * n_positive:
        caution(
            f"No negative bags have covariates like those of {len(ids)} of the {n_positive} positive ones, so nothing "
            f"can be found in them: {preview(ids)}."
        )


def _caution_of_class(model: Any, outcome: Any) -> None:
    """A model that treats the classes differently says so itself."""
    if outcome.shape and not outcome.stated:
        caution(
            f"It looks for the instances of the class {outcome.pos_label!r}, which sorts last. Pass label= to choose."
        )
    elif not model._settings(outcome).treats_classes_differently and (doubt := outcome.doubt_about_positive()):
        caution(doubt)


def _explained(experiment: Experiment, fold: HeldOut, *, label: Any, seed: int) -> pd.DataFrame:
    """With a further column by which the instances of all these bags can be compared."""
    bags = experiment.bags[fold.test]
    with resampling():
        model, seen = final_with_bags(fold.model(), bags)
        if not np.array_equal(seen.sizes, bags.sizes):
            raise ValueError("The pipeline changes the number of instances, so they cannot be named.")
        table = model.explain(seen, label=label)
        marks = table.score.to_numpy() if model._scores_stand_alone() else _in_mixed_bags(model, seen, label, seed)
    # Each fold's model has a scale of its own.
    low, middle, high = np.quantile(marks, [0.1, 0.5, 0.9])
    return table.assign(**{_MARK: (marks - middle) / (high - low or marks.std() or 1)})


def _in_mixed_bags(model: Any, bags: Bags, label: Any, seed: int) -> np.ndarray:
    """Each instance's contribution once all are dealt out anew, so that it gains nothing from its own bag."""
    rng, marks = np.random.default_rng(seed), np.empty(bags.sizes.sum())
    n_parts = min(-(-len(marks) * bags.n_features // _CELLS_TO_MIX), max(1, len(bags) // 8))
    for chosen in np.array_split(rng.permutation(len(bags)), n_parts):
        part, rows = bags[chosen].load(), bags._rows(chosen)
        order = rng.permutation(len(rows))
        part._instances = part.instances[order]
        part._set_sizes(np.diff(np.linspace(0, len(rows), len(part) + 1).round().astype(int)))
        marks[rows[order]] = model.explain(part, label=label).contribution.to_numpy() * np.repeat(
            part.sizes, part.sizes
        )
    return marks
