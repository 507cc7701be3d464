"""Each instance has a class of its own. y is an array with one array of codes per bag."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_instance_classes, one_array_per_bag, stated_order, with_order
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Layout
from mi_prob.outcomes.base import Predictive
from mi_prob.outcomes.classes import Classes
from mi_prob.outcomes.metrics.classes import InstanceMetrics
from mi_prob.outcomes.tables import InstanceClassColumns


@dataclass(frozen=True)
class InstanceClasses(Classes):
    kind = "instances' labels"
    methods = ()
    labels_instances = True

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Classes, np.ndarray]:
        _, classes, indices = check_instance_classes(y, bags)
        outcome = self._of(classes, self.pos_label, stated_order(y))
        return outcome, one_array_per_bag(bags.split(outcome.order[indices]))

    def _type_for(self, classes: np.ndarray) -> type[Classes]:
        if len(classes) > 2:
            raise ValueError(
                f"SemiMILogistic takes two classes, but the labels have {len(classes)}: {preview(classes)}. "
                "Fit one model per class, against the rest."
            )
        return InstanceClasses

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return one_array_per_bag([np.zeros(size, int) for size in bags.sizes])

    def labels(self, y: Any) -> np.ndarray:
        return one_array_per_bag([Classes.labels(self, codes) for codes in y])

    def as_given(self, y: np.ndarray) -> np.ndarray:
        return one_array_per_bag([with_order(own, self.stated) for own in self.labels(y)])

    def strata(self, y: np.ndarray) -> None:
        return None

    def weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(present := np.unique(np.hstack(list(y[weights > 0])))) < 2:
            raise ValueError(
                f"All instances of the bags with a weight are of class {preview(super().labels(present))}."
            )
        return weights

    def as_numbers(self, y: np.ndarray) -> np.ndarray:
        return np.array([[codes.mean()] for codes in y])

    def is_positive(self, y: np.ndarray, label: Hashable = None) -> np.ndarray:
        return self.as_numbers(y)[:, 0] > 0

    def observations(self, layout: Layout, y: np.ndarray) -> np.ndarray:
        return layout.pad_rows(np.concatenate(list(y)))

    @property
    def axes(self) -> dict[str, Any]:
        return {}

    def check_site(self, n_values: int | None) -> None:
        """The site holds all of a bag's labels."""

    def simulate(self, fitted: Predictive, data: Dataset, seed: int) -> tuple[Any, np.ndarray]:
        """The labels are one (draws, instances) array per bag."""
        codes = fitted.replicates(data, seed, per_instance=True).T
        return list(self.labels(own.T for own in data.split(codes))), data.sum_per_bag(codes).T

    def observed(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"positives": np.array([codes.sum() for codes in y])}

    @property
    def metrics(self) -> InstanceMetrics:
        return InstanceMetrics(self.classes, self.order, self.pos_label, self.stated)

    @property
    def columns(self) -> InstanceClassColumns:
        return InstanceClassColumns(self.classes, self.pos_label)
