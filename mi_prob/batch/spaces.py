"""The scales on which instances and descriptions are compared, and distances in them."""

from typing import Any

import numpy as np

from mi_prob.batch.moments import Scaling

_LEAST_SHARE_OF_SPREAD = 0.3


def squash(features: np.ndarray, scaling: Scaling, dtype: Any = float) -> np.ndarray:
    """Nearly linear within two standard deviations, and bounded, so that no one outlying value decides a distance."""
    standardised = scaling.apply(features, dtype)
    standardised /= 2
    return np.tanh(standardised, out=standardised)


def typical_distance(centred: np.ndarray, shares: np.ndarray) -> float:
    """The root mean square distance between two rows that are drawn by their shares, or 1 if all rows are equal."""
    return float(np.sqrt(2 * shares @ np.einsum("ij,ij->i", centred, centred))) or 1.0


def squared_distances(points: np.ndarray, rows: np.ndarray, products: np.ndarray | None = None) -> np.ndarray:
    """(points, rows). A caller that has their inner products already can pass them."""
    squares = points @ (rows.T * -2) if products is None else products * -2
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    squares += np.einsum("ij,ij->i", rows, rows)
    return squares


def floored_spread(columns: np.ndarray, shares: np.ndarray, least: float) -> np.ndarray:
    """Standard deviations with a floor. A value that hardly varies in training would be enormous in a new bag."""
    spread = np.sqrt(shares @ (columns - shares @ columns) ** 2)
    return np.hypot(spread, _LEAST_SHARE_OF_SPREAD * spread.mean() + least)
