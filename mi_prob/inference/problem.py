"""What the engine needs of a model, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.inference.draws import Sampling
from mi_prob.inference.minimise import Status
from mi_prob.inference.point import Curvature
from mi_prob.inference.sites import NOT_FINITE, Params, Space

# Instances × problems in one pass. A few dozen float64 arrays of this size are alive at a time.
_CELLS_PER_PASS = 2**20
_MOST_LANES = 128


@dataclass(frozen=True)
class Problem:
    """What the engine needs of a model. Subclasses say where to start and how to report the parameters."""

    model: Callable[..., Any]
    hyper: dict[str, Any]
    """The model's keyword arguments. A `Varying` leaf has one value per fold."""
    n_classes: int | None = 2
    """None if a bag's label is not a class."""
    n_starts: int = 1
    seed: int = 0
    max_iter: Any = 1000
    """One number, or one per fold."""
    tol: float = 1e-7
    """On the largest entry of the gradient, per bag."""
    curvature: Curvature = field(default_factory=Curvature)
    has_kinks: bool = False
    """Whether a maximum may lie on a kink, where the gradient never fades and the solver ends by finding no step."""
    screening: tuple[int, int] | None = None
    """(steps, survivors): a fold with more starts than survivors drops the worse ones after so many steps."""
    seeks_modes: bool = False
    """Whether screening also drops a start that has come close to a better one, to leave room for other modes."""
    predictive_hyper: dict[str, Any] = field(default_factory=dict)
    """Arguments that differ in prediction."""
    bag_means: bool = False
    """Whether the likelihood sees a bag only through the mean of `batch.dot`, so that fitting needs no instances."""
    target_accept: float = 0.8
    """For NUTS, unless the user sets it."""

    def prepare(self, data: Dataset) -> Dataset:
        """New bags as the model was fitted to see them."""
        return data

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        """Values of some unknowns, with a leading axis of starts, from the bags of positive weight only."""
        return {}

    def noise(self, start: int, space: Space) -> np.ndarray:
        """Where the other unknowns start. Never exactly 0, where symmetric models have a saddle point."""
        spread = np.concatenate([np.full(size, max(size, 1) ** -0.5) for size in space.sizes])
        return np.random.default_rng([self.seed, start]).normal(0, spread * (1 if start else 0.1))

    def in_user_units(self, params: dict[str, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
        """Undo the standardisation, for parameters with a leading axis of draws."""
        return params

    def without_symmetries(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Of the values that describe the same model, give all draws the same one."""
        return params

    def count_starts(self, given: Params) -> int:
        return max(map(len, given.values()), default=self.n_starts)

    def final_status(self, code: Any) -> Status:
        status = Status(int(code))
        if status == Status.INVALID_START:
            raise ValueError(NOT_FINITE)
        return Status.SMALL_DECREASE if status == Status.LINE_SEARCH_FAILED and self.has_kinks else status


class Fit(NamedTuple):
    """A fitted model. Every parameter has a leading axis of draws, of length 1 for a point estimate."""

    params: dict[str, np.ndarray]
    fold: Fold
    objective: float
    status: Status
    n_iter: int
    sampling: Sampling | None = None
    """None for a point estimate."""

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.params.values())))


def lanes_for(n_rows: int, cells: int = _CELLS_PER_PASS) -> int:
    """How many problems or draws to run side by side on data of this size."""
    return int(np.clip(cells // n_rows, 1, _MOST_LANES))


def stack_folds(folds: Sequence[Fold]) -> Fold:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *folds)
