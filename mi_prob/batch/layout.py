"""Build a `Batch`: centre the data once, pad it to a size class, and attach a fold's weights and scaling."""

from typing import Any

import jax
import numpy as np

from mi_prob._support.memory import aligned_zeros
from mi_prob.bags import as_bags
from mi_prob.batch.batch import COUNTS, Batch
from mi_prob.batch.blocks import size_class
from mi_prob.batch.columns import Columns
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.encoding import Encoding
from mi_prob.batch.moments import Scaling

_FEWEST_BAGS = 64
_FEWEST_ROWS = 256
_WITHOUT_A_COPY = (
    "This fit works on such a copy. MIStack and the linear models need none for a point estimate or with "
    "inference='svi'."
)


class Layout:
    """A data set in the form that compiled code takes, ready to be seen through any fold.

    The numbers of bags and rows are rounded up to a size class with padding of weight 0, so that data sets of similar
    size share compiled code. `padding` is the number of size classes per octave, the exact (bags, rows), or None.
    """

    def __init__(
        self,
        data: Dataset,
        padding: int | tuple[int, int] | None,
        origins: tuple[np.ndarray, np.ndarray] | None = None,
        bag_means: bool = False,
    ) -> None:
        """With `bag_means`, each bag shrinks to one row that any linear function takes to the bag's mean."""
        features = None if bag_means else np.asarray(data.features)  # Before any pass over bags that are on disk.
        self.origins = origins or (data.moments.origin(), data.covariate_moments.origin())
        sizes = np.ones_like(data.sizes) if bag_means else data.sizes
        sizes = sizes if padding is None else with_padding(sizes, padding)
        n_rows = int(sizes.sum())
        if features is None:
            observed = data.moments.count / data.sizes[:, None]
            means = _padded((data.moments.mean - self.origins[0]) * observed, n_rows)
            self._hold(data, sizes, (means, None if (observed == 1).all() else _padded(1 - observed, n_rows)), {})
        else:
            self._hold(data, sizes, _centred(features, self.origins[0], n_rows), data.per_instance)

    def _hold(self, data: Dataset, sizes: np.ndarray, features: tuple[Any, Any], per_instance: dict[str, Any]) -> None:
        """`sizes` and `features`, the values and where they are missing, have their padding already."""
        self.sizes, self._features = sizes, features
        self._covariates = _centred(data.covariates, self.origins[1], len(sizes))
        self._bag_data = {name: self.pad_bags(values, "edge") for name, values in data.per_bag.items()}
        self._instance_data = {name: self.pad_rows(values, "edge") for name, values in per_instance.items()}

    def pad_bags(self, values: np.ndarray, mode: str = "constant") -> np.ndarray:
        return _longer(values, len(self.sizes), mode)

    def pad_rows(self, values: np.ndarray, mode: str = "constant") -> np.ndarray:
        return _longer(values, self.sizes.sum(), mode)

    def batch(self, fold: Fold, wrap: Any = np.asarray) -> Batch:
        """`wrap` is applied to the arrays that depend on the fold."""

        def columns(stored: tuple[Any, Any], scaling: Scaling, origin: np.ndarray) -> Columns:
            return Columns(*stored, wrap(scaling.mean - origin), wrap(scaling.inverse_scale))

        owners = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        counts = self._instance_data.get(COUNTS)
        rest: Any = (owners, self.sizes if counts is None else np.bincount(owners, counts))
        rest += (wrap(np.ascontiguousarray(self.pad_bags(fold.weights.T).T)), self._bag_data, self._instance_data)
        rest += (jax.tree.map(wrap, dict(fold.learned)),)
        features = columns(self._features, fold.features, self.origins[0])
        return Batch(features, columns(self._covariates, fold.covariates, self.origins[1]), *rest)


def plain_batch(bags: Any, like: Any, per_bag: Any, per_instance: Any) -> Batch:
    bags = as_bags(bags)
    training = bags if like is None else as_bags(like)
    encoding = Encoding.of(training)
    fold = Dataset.of(training, encoding).fold(np.ones(len(training)))
    layout = Layout(Dataset.of(bags, encoding, per_bag, per_instance), None, fold.origins)
    return jax.device_put(layout.batch(fold._replace(weights=np.ones(len(bags)))))


def with_padding(sizes: np.ndarray, padding: int | tuple[int, int]) -> np.ndarray:
    """Padding bags have one row each, so that no pooling meets an empty bag; the last takes the rows left over."""

    def round_up(count: int, least: int, axis: int) -> int:
        if isinstance(padding, tuple):
            return padding[axis]
        if count <= least:
            return least
        if count <= 2 * least and padding <= 2:
            return 2 * least
        # On large data, compiling again is cheaper than carrying much padding.
        return size_class(count, padding if count < 2**14 else min(16, 4 * padding**2))

    n_bags = round_up(len(sizes) + 1, _FEWEST_BAGS, 0)
    padded = np.concatenate([sizes, np.ones(n_bags - len(sizes), sizes.dtype)])
    padded[-1] += round_up(padded.sum(), _FEWEST_ROWS, 1) - padded.sum()
    return padded


def _longer(values: np.ndarray, length: int, mode: Any) -> np.ndarray:
    return np.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1), mode)


def _padded(matrix: np.ndarray, n_rows: int) -> np.ndarray:
    padded = aligned_zeros(n_rows, matrix.shape[1], advice=_WITHOUT_A_COPY)
    padded[: len(matrix)] = matrix
    return padded


def _centred(matrix: np.ndarray, origin: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    values = aligned_zeros(n_rows, matrix.shape[1], advice=_WITHOUT_A_COPY)
    np.subtract(matrix, origin, out=values[: len(matrix)])
    if not np.isnan(values.sum()):
        return values, None
    missing = np.isnan(values)
    values[missing] = 0
    return values, _padded(missing, n_rows)
