"""How each feature's mean in a bag goes with the label, whatever the other features do."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.parallel import one_thread
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Encoding
from mi_prob.study.association import covariates_of
from mi_prob.study.comparisons import read_labels
from mi_prob.study.contrasts import Contrast, benjamini_hochberg


def feature_associations(
    model: Any, bags: Bags, y: Any, groups: np.ndarray | None, sets: Mapping[Hashable, list[int]]
) -> pd.DataFrame:
    """A row per set of features. Of its levels, features and classes the strongest counts, with Bonferroni's bound."""
    outcome, coded = read_labels(model, y, bags)
    encoding = Encoding.of(bags)
    moments = Dataset.of(bags, encoding).moments
    # A bag without any value of a feature gets the mean.
    means = pd.DataFrame(np.where(moments.count > 0, moments.mean, np.nan))
    means = (means - means.mean()).fillna(0).to_numpy() * (means.nunique() > 1).to_numpy()
    # The means of small bags may be so skewed that they seldom show their noise. All instances together do.
    within = np.sum(moments.count * moments.variance, axis=0) / np.maximum(moments.count.sum(axis=0), 1)
    noise = within / np.where(moments.count > 0, moments.count, np.inf)
    covariates = covariates_of(model, bags, outcome)
    with one_thread():
        found = [Contrast.of(own, covariates, groups, means).test(means, noise) for own in outcome.as_numbers(coded).T]
    correlations = np.array([own.correlation for own in found])
    p_values = np.array([own.p_value for own in found])
    classes = outcome.labels(np.arange(len(found))) if outcome.is_multiclass else None
    names = encoding.features.encoded_names
    widths = [len(bags.levels.get(name, [name])) for name in bags.feature_names]
    columns_of = [range(*ends) for ends in pairwise(np.cumsum([0, *widths]))]
    rows = []
    for members in sets.values():
        columns = [column for member in members for column in columns_of[member]]
        own = p_values[:, columns]
        label, column = np.unravel_index(own.argmin(), own.shape)
        parts = [names[columns[column]]] * (len(columns) > 1) + ([] if classes is None else [f"class {classes[label]}"])
        rows.append((correlations[label, columns[column]], min(1.0, own.min() * own.size), ", ".join(parts)))
    index = pd.Index(list(sets), name="feature", tupleize_cols=False)
    table = pd.DataFrame(rows, index, ["correlation", "p_value", "strongest"])
    table.insert(2, "q_value", benjamini_hochberg(table.p_value.to_numpy()))
    if outcome.kind == "classes" and classes is None:
        table.attrs["class"] = outcome.labels(np.array([1])).tolist()[0]
    return table if table.strongest.any() else table.drop(columns="strongest")
