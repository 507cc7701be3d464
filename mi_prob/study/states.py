"""Which kinds of instance are more or less common, as the label differs?"""

from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_probability, preview
from mi_prob._support.parallel import one_thread
from mi_prob._support.per_bag import check_groups
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.estimators.training import as_seed
from mi_prob.study.abundance import changes
from mi_prob.study.association import covariates_of
from mi_prob.study.comparisons import Comparison, against_a_reference, read_labels
from mi_prob.study.contrasts import benjamini_hochberg
from mi_prob.study.state_codes import Instances, are_clusters, states_of, votes_of_clusters

_LARGEST_CAMP = 0.4
_TRENDS = {"survival times": "hazard", "ordered classes": "grade", "counts": "rate"}


def find_states(
    bags: Any,
    y: Any,
    states: Any = None,
    reference: Any = None,
    *,
    fdr: float = 0.1,
    groups: Any = None,
    model: Any = None,
    prob: float = 0.95,
    return_states: bool = False,
    random_state: Any = 0,
) -> Any:
    """Find the kinds of instance, such as cell types, that are more or less common in one class than in another.

    Bags are the units of replication, and their covariates are allowed for. Returns a row per state and class, the
    surest first, with the columns

    - `state`, and for classes `class`;
    - `log_fold_change`, `lower`, `upper`: the log₂ of the factor by which the state is more common than in the
      reference, relative to the states that do not change. For other labels it is per standard deviation of the label,
      and for survival a positive one goes with earlier events;
    - `p_value`, `q_value`, and `found` where that is at most `fdr`;
    - `share`, and for classes `reference_share`: the state's mean share of a bag;
    - `markers`: the features that set the state apart.

    Parameters
    ----------
    states : a state per instance, a nominal feature's name, a number of clusters to find, or None for up to 24
        A Series is matched by the instances' names, so pass `adata.obs["cell_type"]` as it is. One array per bag
        serves too. Instances whose state is missing are not counted.
    reference : the class with which each other is compared; of two, by default the first in sorted order
        Grades give one trend unless it is named.
    groups : one value per bag, or a column's name; default `bags.groups`
        Related bags, such as one patient's samples. Where their labels differ, they are compared as pairs.
    model : an estimator, which only says what kind of label y is; by default y says so itself
    prob : of the intervals
    return_states : whether to return a Series with each instance's state too, after the table
    random_state : seeds the clusters

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.cells(40, 8, random_state=0)
    >>> table = find_states(sim.bags, sim.y, states=sim.instance_labels)
    >>> table.loc[table.log_fold_change > 0, ["state", "found"]].values.tolist()
    [[True, True]]
    """
    check_probability(fdr, "fdr")
    check_probability(prob, "prob")
    bags = as_bags(bags)
    outcome, coded = read_labels(model, y, bags)
    reference, comparisons = against_a_reference(outcome, coded, reference)
    groups = check_groups(groups, bags)
    covariates = covariates_of(model, bags, outcome)
    instances = Instances(bags)
    with one_thread():
        codes = states_of(states, bags, instances, as_seed(random_state))
        counts = _counts(codes, bags)
        sums, sizes = instances.sums(codes)
        votes = votes_of_clusters(sums[:-1] / sizes[:-1]) if are_clusters(states) else np.ones(counts.shape[1])
        parts = [_rows(counts, votes, own, covariates, groups, prob) for own in comparisons]
    table = pd.concat(parts, ignore_index=True)
    table.insert(table.columns.get_loc("p_value") + 1, "q_value", benjamini_hochberg(table.p_value.to_numpy()))
    table.insert(table.columns.get_loc("q_value") + 1, "found", table.q_value <= fdr)
    markers = instances.markers(sums, sizes, states if isinstance(states, str) else None)
    table["markers"] = table.state.map(dict(zip(codes.categories, markers, strict=True)))
    _caution_of_two_camps(table)
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    table.attrs = {"fdr": fdr, "prob": prob}
    table.attrs |= {"trend": _TRENDS.get(outcome.kind, "label")} if reference is None else {"reference": reference}
    return (table, pd.Series(codes, name_rows(bags).instance, name="state")) if return_states else table


def _caution_of_two_camps(table: pd.DataFrame) -> None:
    for _, own in table.groupby("class") if "class" in table else [(None, table)]:
        signs = np.sign(own.log_fold_change[own.found]).value_counts()
        if len(signs) and signs.iloc[0] > max(1, _LARGEST_CAMP * len(own)):
            ways = ("grow", "shrank") if signs.index[0] > 0 else ("shrink", "grew")
            caution(
                f"{signs.iloc[0]} of the {len(own)} states {ways[0]} against the rest. Shares would look the same if "
                f"the rest {ways[1]}, so only the contrast between the two sets is sure."
            )


def _counts(states: pd.Categorical, bags: Bags) -> pd.DataFrame:
    """(bags, states)"""
    counts = np.array(
        [np.bincount(own[own >= 0], minlength=len(states.categories)) for own in bags.split(states.codes)]
    )
    if not (has_any := counts.any(axis=1)).all():
        raise ValueError(f"No instance of the bags {preview(bags.ids[~has_any])} has a state. Leave those bags out.")
    return pd.DataFrame(counts, columns=states.categories)


def _rows(
    counts: pd.DataFrame,
    votes: np.ndarray,
    comparison: Comparison,
    covariates: pd.DataFrame,
    groups: np.ndarray | None,
    prob: float,
) -> pd.DataFrame:
    """A state that neither class has gets no row."""
    chosen = comparison.bags
    counts = counts.iloc[chosen]
    votes = votes[counts.any()]
    counts = counts.loc[:, counts.any()]
    of_class = "" if comparison.label is None else f"Class {comparison.label!r}: "
    if counts.shape[1] < 2:
        raise ValueError(f"{of_class}The bags hold only the state {preview(counts)}, so no share can differ.")
    try:
        own = None if groups is None else groups[chosen]
        found = changes(counts.to_numpy(float), votes, comparison.values, covariates.iloc[chosen], own, prob)
    except ValueError as error:
        raise ValueError(f"{of_class}{error}") from None
    shares = counts.to_numpy() / counts.to_numpy().sum(axis=1, keepdims=True)
    if comparison.label is None:
        return pd.DataFrame({"state": counts.columns, **found._asdict(), "share": shares.mean(axis=0)})
    is_own = comparison.values > 0
    means = {"share": shares[is_own].mean(axis=0), "reference_share": shares[~is_own].mean(axis=0)}
    return pd.DataFrame({"state": counts.columns, "class": comparison.label, **found._asdict(), **means})
