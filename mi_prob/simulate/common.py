"""What the simulators return, and the checks of their arguments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import check_count
from mi_prob._support.html import card
from mi_prob.bags import Bags

Sizes = int | tuple[int, int]


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Bags, their labels, and what a model cannot see. What a simulator does not have is None."""

    bags: Bags
    y: Any
    """A label per bag, or from `semi_mi` an array of them."""
    params: dict[str, np.ndarray]
    """The true parameters, under the names of the fitted model's `params_`."""
    probabilities: np.ndarray | None = None
    """Each bag's true probability of label 1; with more classes, a column for each."""
    instance_probabilities: list[np.ndarray] | None = None
    instance_labels: list[np.ndarray] | None = None
    """Under noisy-or and `AtLeast` they decide the bag's label; otherwise it is drawn on its own."""
    boxes: np.ndarray | None = None
    """(bags, 2, features): the lower and the upper corner."""
    bag_means: np.ndarray | None = None
    bag_variances: np.ndarray | None = None
    expected: np.ndarray | None = None
    """In regression, each bag's y without the noise; for survival, its log hazard ratio."""
    instance_scores: list[np.ndarray] | None = None

    def __repr__(self) -> str:
        if isinstance(self.y, pd.DataFrame):
            return f"Simulation({self.bags!r}, {self.y.event.sum():,} events)"
        if self.expected is not None:
            return f"Simulation({self.bags!r}, y from {self.y.min():.3g} to {self.y.max():.3g})"
        return f"Simulation({self.bags!r}, class counts {np.bincount(np.hstack(self.y)).tolist()})"

    def _repr_html_(self) -> str:
        truth = {name: np.array2string(values, precision=3, threshold=20) for name, values in self.params.items()}
        return card(repr(self), pd.DataFrame({"true value": truth}))


def finite(value: Any, name: str, *dimensions: int) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not array.size or array.ndim not in dimensions or not np.isfinite(array).all():
        forms = " or ".join(
            ("a finite number", "a list of such", "a list of lists of such")[count] for count in dimensions
        )
        raise ValueError(f"{name} must be {forms}; got {value!r}.")
    return array


def together(**arrays: np.ndarray) -> dict[str, np.ndarray]:
    """Broadcast to one matrix shape."""
    try:
        return dict(zip(arrays, map(np.array, np.broadcast_arrays(*np.atleast_2d(*arrays.values()))), strict=True))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"These shapes do not fit together: {shapes}.") from None


def draw_sizes(n_bags: int, sizes: Sizes, rng: np.random.Generator) -> np.ndarray:
    if np.shape(sizes) not in ((), (2,)):
        raise ValueError(f"sizes must be one number, or the least and the most; got {sizes!r}.")
    least, most = np.broadcast_to(sizes, 2).tolist()
    return rng.integers(
        check_count(least, "sizes"), check_count(most, "sizes", least) + 1, check_count(n_bags, "n_bags")
    )
