"""Do the instances say anything about the label, beyond the covariates?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_count, check_names, preview
from mi_prob._support.html import card
from mi_prob._support.parallel import one_thread
from mi_prob._support.per_bag import check_groups
from mi_prob._support.progress import Report, progress_bar
from mi_prob._support.routing import innermost
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Encoding
from mi_prob.batch.encoding import covariate, group_terms
from mi_prob.descriptors.descriptions import DESCRIPTIONS, DISTINCT_DESCRIPTIONS, describe_training_bags
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.descriptors.regressions import Responses, one_of, ridge
from mi_prob.estimators.training import Training, as_seed
from mi_prob.evaluation.experiment import shared_outcome
from mi_prob.outcomes import Outcome
from mi_prob.study.adjusting import Adjusted, adjust, size_classes
from mi_prob.study.bag_sizes import of_one_size, sizes_give_labels_away
from mi_prob.study.covariates import Covariates
from mi_prob.study.redrawing import Flips, Swaps
from mi_prob.study.statistics import Single, Spread, Statistic, evidence, log_tails, p_value

_FEWEST_BAGS, _LEAST_FREEDOM = 8, 4
_GROUP_SIZE = "the number of bags in a group"
_WIDTH_OF_SKETCH = 32
_PROTOTYPES, _CELLS_PER_PASS, _FOLDS, _MOST_ROWS_FOR_EFFECT = 1000, 2**20, 10, 2000


@dataclass(frozen=True, repr=False, eq=False)
class Association:
    """The result of `association_test`."""

    p_value: float
    effect_size: float
    """The partial correlation of the label with its prediction from the instances, in held-out bags."""
    descriptions: pd.DataFrame
    """One row per description of the bags, the strongest first. Its `p_value` is adjusted for all of them."""
    covariates: list[str]
    n_bags: int
    n_groups: int
    n_permutations: int

    def __repr__(self) -> str:
        cohort = f"{self.n_bags:,} bags" + f" in {self.n_groups:,} groups" * (self.n_groups < self.n_bags)
        given = f", given {preview(self.covariates)}" * bool(self.covariates)
        return f"Association(p = {self.p_value:.2g}, partial correlation {self.effect_size:.2f}; {cohort}{given})"

    def _repr_html_(self) -> str:
        return card(repr(self), self.descriptions.head(3), "The strongest descriptions; `descriptions` has all.")


def association_test(
    model: Any,
    bags: Any,
    y: Any,
    groups: Any = None,
    *,
    n_permutations: int = 9999,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Association:
    """Test whether the instances say anything about the label beyond the bags' covariates.

    The bags are described without their labels, in the 15 ways of `MIStack`: by which kinds of instance they hold, how
    many of each, and so on. Each description gets a score test against what the covariates leave of the label. One
    permutation test judges them together, and swaps labels only between bags whose covariates make them alike. A bag's
    number of instances counts as a covariate.

    Parameters
    ----------
    model : an estimator or pipeline, fitted or not
        It says what kind of label y is, and a pipeline's first steps transform the instances, without the labels. Its
        pooling rule plays no part. The covariates in its `group_effects` are nominal, even as numbers. A stack
        whose `members` are all names of descriptions tests only those.
    groups : one value per bag, or a column's name; default `bags.groups`
        Related bags, such as one patient's. Labels are swapped between whole groups, and within each.
    n_permutations : the least possible p-value is 1 / (n_permutations + 1)
    random_state : seeds the sample of instances and the permutations
    progress : whether to show a progress bar; by default only in a terminal or a notebook

    Examples
    --------
    >>> import mi_prob as mi
    >>> association_test(mi.MIStack(), *mi.datasets.load_musk1(), n_permutations=999).p_value
    0.001
    """
    outcome, coded = shared_outcome([model]).read(y, bags := as_bags(bags))
    with progress_bar("association_test", progress) as report:
        count, seed = check_count(n_permutations, "n_permutations"), as_seed(random_state)
        return associate(
            model, bags, outcome, outcome.as_numbers(coded), check_groups(groups, bags), count, seed, report
        )


def associate(
    model: Any, bags: Bags, outcome: Outcome, labels: np.ndarray, groups: Any, count: int, seed: int, report: Report
) -> Association:
    rng = np.random.default_rng(seed)
    cohort = Described.of(model, bags, outcome, labels, groups, seed, rng)
    report(0.6)
    with one_thread():
        statistics, adjusted, swaps, residuals = cohort.adjusted(labels)
        p_values = p_values_of(statistics, adjusted, swaps, residuals, count, rng)
        report(0.3)
        effect = _held_out_correlation(statistics, adjusted, residuals, rng)
    descriptions = p_values.of_each.to_frame("p_value").rename_axis("description")
    descriptions["assumption"] = [DESCRIPTIONS[name].assumption for name in descriptions.index]
    sizes = len(bags), int(cohort.distinct.groups.max() + 1), count
    return Association(
        p_values.overall, effect, descriptions, [name for name in cohort.given if name != _GROUP_SIZE], *sizes
    )


class Described(NamedTuple):
    """The part of the test that any labels of these bags can share."""

    distinct: DistinctBags
    given: pd.DataFrame
    covariates: Covariates
    rows: dict[str, np.ndarray]
    """By description. A test uses them up, since they are large."""
    sketch: np.ndarray

    @classmethod
    def of(
        cls,
        model: Any,
        bags: Bags,
        outcome: Outcome,
        labels: np.ndarray,
        groups: Any,
        seed: int,
        rng: np.random.Generator,
    ) -> "Described":
        """The labels only tell copies of a bag apart, and show whether the bags' sizes give them away."""
        table = covariates_of(model, bags, outcome)
        if len(bags) < _FEWEST_BAGS or (groups is not None and len(set(groups.tolist())) < 2):
            found = f"{len(bags)} bags" + ("" if groups is None else f" in {len(set(groups.tolist()))} groups")
            raise ValueError(
                f"The test needs at least {_FEWEST_BAGS} bags, which are not all of one group; got {found}."
            )
        exposures = _exposures(outcome, bags)
        model, bags = _transformed(model, bags)
        if sizes_give_labels_away(bags.sizes, labels):
            bags = of_one_size(bags, np.random.default_rng(seed))
            caution(
                "The bags' numbers of instances go with the label so closely that they give it away. The test "
                f"therefore uses a sample of {bags.sizes[0]:,} from each bag, and may miss rare instances."
            )
        training = Training.of(bags, Encoding.of(bags), Outcome(), labels, groups)
        if not (fold := training.data.fold(np.ones(len(bags)))).features.inverse_scale.any():
            raise ValueError("No feature varies among the instances, so there is nothing to test.")
        distinct = DistinctBags.of(training, fold, rng)
        given = table.iloc[distinct.positions]
        # The mean of a larger group is less noisy, so groups can swap labels only with those of about their size.
        if np.ptp(of_groups := size_classes(distinct.groups)):
            given = given.assign(**{_GROUP_SIZE: pd.Categorical(of_groups)})
        covariates = Covariates.of(given, [own[distinct.positions] for own in (bags.sizes, *exposures)])
        with one_thread():
            rows = _described(_descriptions_for(model), distinct, seed)
            return cls(distinct, given, covariates, rows, _sketch(rows, rng))

    def adjusted(self, labels: np.ndarray) -> tuple[dict[str, Statistic], Adjusted, Swaps, np.ndarray]:
        """With the labels' residuals."""
        labels = labels[self.distinct.positions] / (labels.std() or 1)
        adjusted, swaps = adjust(self.covariates, labels, self.sketch, self.distinct.groups)
        residuals = _checked_residuals(adjusted, labels, self.given)
        return _statistics(self.rows, adjusted), adjusted, swaps, residuals


def covariates_of(model: Any, bags: Bags, outcome: Outcome) -> pd.DataFrame:
    """With the model's `group_effects` as levels. An exposure or a number of trials is part of the label instead."""
    table = pd.DataFrame(index=range(len(bags))) if bags.covariates is None else bags.covariates
    for name in grouping_covariates(model, bags):
        table = table.assign(**{name: covariate(bags, name, "group_effects").astype("category")})
    return table.drop(columns=list(outcome.reserved), errors="ignore")


def grouping_covariates(model: Any, bags: Bags) -> list[str]:
    terms = check_names(getattr(innermost(model), "group_effects", None), "group_effects")
    return list(group_terms(terms, bags).values())


def _exposures(outcome: Outcome, bags: Bags) -> list[np.ndarray]:
    """The positive numbers that the outcome reads of each bag. A label's spread is apt to depend on them."""
    per_bag = map(np.asarray, outcome.further_data(bags)[0].values())
    return [own for own in per_bag if own.ndim == 1 and own.dtype.kind in "iuf" and (own > 0).all()]


def _transformed(model: Any, bags: Bags) -> tuple[Any, Bags]:
    """The model at the end of any pipeline, and the bags as it would get them."""
    model = getattr(model, "estimator", model) if hasattr(model, "_run_search") else model
    if not hasattr(model, "steps"):
        return model, bags
    for _, step in model.steps[:-1]:
        if hasattr(step, "fit_transform"):
            if not isinstance(seen := clone(step).fit_transform(bags), Bags):
                return None, Bags(np.asarray(seen)[:, None])
            bags = seen
    return _transformed(model[-1], bags)


def _descriptions_for(model: Any) -> list[str]:
    members = getattr(model, "members", None)
    are_named = isinstance(members, list | tuple) and all(
        isinstance(own, str) and own in DESCRIPTIONS for own in members
    )
    return list((are_named and members) or DISTINCT_DESCRIPTIONS)


def _checked_residuals(adjusted: Adjusted, labels: np.ndarray, covariates: pd.DataFrame) -> np.ndarray:
    if not np.ptp(labels, axis=0).any():
        raise ValueError("All bags have the same label, so there is nothing to test.")
    if np.abs(residuals := adjusted.residuals(labels)).max() < 1e-7 and covariates.size:
        raise ValueError(
            f"The covariates {preview(covariates)} give every bag's label away, as when each batch holds one class. "
            "No test can then tell their effect from the instances'."
        )
    if adjusted.freedom < _LEAST_FREEDOM:
        raise ValueError(
            f"There are too few bags for the test: the groups and covariates leave {adjusted.freedom} degrees of "
            f"freedom, and it needs {_LEAST_FREEDOM}. A group whose bags share a label counts as one bag."
        )
    return residuals


def _described(names: list[str], distinct: DistinctBags, seed: int) -> dict[str, np.ndarray]:
    described = describe_training_bags(names, distinct, _PROTOTYPES, seed)[1]
    for name in names:
        rows = described[name][distinct.positions]
        described[name] = rows * DESCRIPTIONS[name].factors(rows, np.ones(len(rows)))
    return described


def _sketch(described: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """A random projection of all the descriptions, in which each has the same weight."""
    return np.sum(
        [
            rows @ rng.normal(size=(rows.shape[1], _WIDTH_OF_SKETCH)) / (np.linalg.norm(rows.std(axis=0)) + 1e-6)
            for rows in described.values()
        ],
        axis=0,
    )


def _statistics(described: dict[str, np.ndarray], adjusted: Adjusted) -> dict[str, Statistic]:
    """Empties `described`, which is large."""
    found: dict[str, Statistic] = {}
    for name in list(described):
        rows = adjusted.residuals(described.pop(name))
        if np.abs(rows).max() > 1e-7:
            found[name] = Single(rows) if DESCRIPTIONS[name].regression is one_of else Spread.of(rows)
    if not found:
        raise ValueError("The bags differ only as their covariates do, so there is nothing to test.")
    return found


class _PValues(NamedTuple):
    overall: float
    of_each: pd.Series
    """By description, the strongest first. Each is adjusted for all of them."""


def p_values_of(
    statistics: Mapping[str, Statistic],
    adjusted: Adjusted,
    swaps: Swaps,
    residuals: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> _PValues:
    """Within strata alone, swapping is exact. With fitted terms it is not, and a finding must pass a second check."""
    nulls: list[Swaps | Flips] = [swaps]
    if adjusted.basis.size and Flips.suit(residuals):
        nulls.append(Flips(adjusted.leverages))
    found = []
    for null in nulls:
        by_name = _replicates(statistics, adjusted, null, residuals, count, rng)
        best = by_name[:, 1:].max(axis=0)
        of_each = pd.Series([p_value(np.r_[own, best], null.margin) for own in by_name[:, 0]], list(statistics))
        found.append(_PValues(p_value(evidence(-by_name), null.margin), of_each.iloc[np.argsort(-by_name[:, 0])]))
    return max(found, key=lambda own: own.overall)


def _replicates(
    statistics: Mapping[str, Statistic],
    adjusted: Adjusted,
    null: Swaps | Flips,
    residuals: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(descriptions, 1 + count): the evidence in the labels as they are, and then in each permutation.

    The redrawn residuals are adjusted again, as in Freedman and Lane (1983).
    """
    per_pass = max(1, _CELLS_PER_PASS // residuals.size)
    parts = [[own(residuals.T[..., None]) for own in statistics.values()]]
    for first in range(0, count, per_pass):
        redrawn = null.redrawn(residuals, min(per_pass, count - first), rng)
        shuffled = np.array([adjusted.without_covariates(column) for column in redrawn])
        parts.append([own(shuffled) for own in statistics.values()])
    return np.array([evidence(log_tails(np.hstack(own))) for own in zip(*parts, strict=True)])


def _held_out_correlation(
    statistics: Mapping[str, Statistic], adjusted: Adjusted, residuals: np.ndarray, rng: np.random.Generator
) -> float:
    """In each fold, the descriptions' regressions are averaged by their leave-one-out errors in the other folds."""
    widths = np.cumsum([own.rows.shape[1] for own in statistics.values()])
    table = adjusted.uncorrelated(np.hstack([*(own.rows for own in statistics.values()), residuals]))
    *described, labels = np.split(rng.permutation(table)[:_MOST_ROWS_FOR_EFFECT], widths, axis=1)
    fold_of, predicted = np.arange(len(labels)) % _FOLDS, np.zeros_like(labels)
    for fold in np.unique(fold_of):
        train, test = fold_of != fold, fold_of == fold
        # The adjusted rows have no intercept. Fitting one would move each prediction against its own label.
        targets = Responses(labels[train] - labels[train].mean(axis=0), np.ones(train.sum()), np.arange(train.sum()))
        found, errors = [], []
        for own, rows in zip(statistics.values(), described, strict=True):
            predictor, held_out = (one_of if isinstance(own, Single) else ridge)(rows[train], targets)
            found.append(rows[test] @ predictor.coef)
            errors.append(np.sum((held_out - targets.values) ** 2) + 1e-12)
        predicted[test] = np.tensordot(softmax(-np.log(errors) * train.sum() / 4), found, 1)
    return float(np.sum(predicted * labels) / (np.linalg.norm(predicted) * np.linalg.norm(labels) + 1e-300))
