"""A Gaussian process as the instance score."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mi_prob._support.checks import check_count, check_positive
from mi_prob.batch.spaces import squared_distances
from mi_prob.models.scores.base import INSTANCES_TO_LEARN_FROM, LearnedArrays, Scores

# Relative to the largest. Directions below it are mostly rounding error.
_LEAST_EIGENVALUE = 1e-8
# The basis keeps the principal axes that hold all but this share of the process's variance among the instances.
_SHARE_LEFT_OUT = 1e-3
# The kernel's weights: of the two spaces, and within each of a narrow and a linear term beside the broad one.
_OF_SPACES = (1.0, 0.3)
_NARROW, _LINEAR = 2.0, 0.5


@dataclass(frozen=True)
class Kernel(Scores):
    """Scores from a Gaussian process, in Nyström's approximation. `scores="kernel"` is `Kernel()`.

    Parameters
    ----------
    n_inducing : how many training instances span the process, up to 2,000. Time grows in proportion
    width : a factor on the kernels' length scales. At 1, they are the median distance between instances and half of it
    """

    n_inducing: int = 400
    width: float = 1.0

    def __post_init__(self) -> None:
        if check_count(self.n_inducing, "n_inducing") > INSTANCES_TO_LEARN_FROM:
            raise ValueError(f"n_inducing can be at most {INSTANCES_TO_LEARN_FROM:,}; got {self.n_inducing:,}.")
        check_positive(self.width, "width")

    def learn(self, instances: np.ndarray, deviations: np.ndarray, rng: np.random.Generator) -> LearnedArrays:
        first = np.sort(np.unique(instances, axis=0, return_index=True)[1])
        learned = {"points": instances[first[: self.n_inducing]], "deviations": deviations}
        learned["medians"] = np.array([_median_square(own) for own in _spaces(learned["points"], deviations)])
        eigenvalues, vectors = np.linalg.eigh(self._kernel(learned["points"], learned))
        kept = eigenvalues > _LEAST_EIGENVALUE * eigenvalues[-1]
        whitening = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        projection = whitening @ _principal_axes(self._kernel(instances, learned) @ whitening)
        # Few different widths, so that folds share their compiled code.
        n_columns = min(2 ** math.ceil(math.log2(projection.shape[1])), self.n_inducing)
        return learned | {"projection": np.pad(projection, [(0, 0), (0, n_columns - projection.shape[1])])}

    def basis(self, instances: np.ndarray, learned: LearnedArrays) -> np.ndarray:
        return self._kernel(instances, learned) @ learned["projection"]

    def _kernel(self, instances: np.ndarray, learned: LearnedArrays) -> np.ndarray:
        """(instances, inducing points)"""
        points, deviations = learned["points"], learned["deviations"]
        total = np.zeros((len(instances), len(points)))
        spaces = (_spaces(instances, deviations), _spaces(points, deviations), learned["medians"], _OF_SPACES)
        for rows, columns, median, weight in zip(*spaces, strict=True):
            products = rows @ columns.T
            broad = np.exp(squared_distances(rows, columns, products) / -(median * self.width**2))
            narrow = np.square(np.square(broad))
            total += weight * (broad + _NARROW * narrow + _LINEAR / median * products)
        return total


def _spaces(standardised: np.ndarray, deviations: np.ndarray) -> Iterator[np.ndarray]:
    """In the first, all features count alike and no outlying value decides. The second keeps their own units."""
    yield np.tanh(standardised / 2)
    yield standardised * (deviations / deviations.max())


def _median_square(points: np.ndarray) -> float:
    squares = squared_distances(points, points)[np.triu_indices(len(points), 1)]
    return float(np.median(squares[squares > 0])) if (squares > 0).any() else 1.0


def _principal_axes(values: np.ndarray) -> np.ndarray:
    """(columns, axes)"""
    centred = values - values.mean(axis=0)
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(centred.T @ centred))
    return axes[:, : 1 + np.searchsorted(np.cumsum(variances), (1 - _SHARE_LEFT_OUT) * variances.sum())]
