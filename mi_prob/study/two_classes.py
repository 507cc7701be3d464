"""A search among several classes as one between two: those that are sought, and the reference."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mi_prob.bags import Bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.study.comparisons import class_named, read_labels


class AgainstReference(NamedTuple):
    model: Any
    chosen: np.ndarray
    """The positions of the bags that take part."""
    y: np.ndarray
    reference: Hashable

    @classmethod
    def of(cls, model: Any, bags: Bags, y: Any, label: Hashable, reference: Hashable) -> "AgainstReference":
        """Without a `label`, all other classes are sought together."""
        outcome, coded = read_labels(model, y, bags)
        if not outcome.is_classification:
            raise ValueError(f"reference= needs a classifier, but this model is of {outcome.kind}.")
        reference = class_named(reference, outcome, "reference")
        labels = outcome.labels(coded)
        sought = labels != reference if label is None else labels == class_named(label, outcome, "label")
        if (sought & (labels == reference)).any():
            raise ValueError(f"label= and reference= both name the class {reference!r}.")
        chosen = np.flatnonzero(sought | (labels == reference))
        positive, *others = pd.unique(labels[sought]).tolist()
        if others:
            positive = f"not {reference}"
            labels = np.where(sought, positive, str(reference))
        named = [key for key in model.get_params() if key.split("__")[-1] == "pos_label"]
        return cls(clone(model).set_params(**dict.fromkeys(named, positive)), chosen, labels[chosen], reference)

    def for_all(self, table: pd.DataFrame, bags: Bags) -> pd.DataFrame:
        """The other bags' instances have rows too, without scores."""
        whole = name_rows(bags)
        values = table.drop(columns=[*whole.columns, "found"]).set_axis(bags._rows(self.chosen))
        whole = whole.join(values).fillna({"q_value": 1.0})
        whole["found"] = whole.q_value <= table.attrs["fdr"]
        whole.attrs = table.attrs | {"reference": self.reference}
        return whole
