"""Regressions on a description of the bags, whose held-out predictions cost little more than one fit.

Each returns a predictor and the (bags, scores) held-out predictions.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import softmax

from mi_prob.descriptors.evidence import ridge_log_evidence

_RIDGES = 2.0 ** np.arange(-9, 6.5, 0.5)
# A few dozen bags can often be fitted exactly by chance, and then the evidence alone favours far too weak a ridge.
_USUAL_RIDGE = 0.25
_SD_OF_LOG_RIDGE = 2.0
_MOST_LANDMARKS = 1000
_FEWEST_FOR_SINGLE = 300
_METRICS = {1: "cityblock", 2: "euclidean"}
_LEAST_VARIANCE = 1e-5
_RIDGE_OF_ONE = 4.0
_QUANTILES = (np.arange(24) + 0.5) / 24
# Values that differ by rounding alone must get the same rank.
_LEAST_STEP_WIDTH = 1e-5


class Responses(NamedTuple):
    values: np.ndarray
    """(bags, scores), with a weighted mean of 0."""
    weights: np.ndarray
    groups: np.ndarray
    """0, 1, ...: bags with the same number are held out together."""

    def sums_of_others(self, terms: np.ndarray) -> np.ndarray:
        """The weighted sum over the bags outside each group, and last over all."""
        sums = np.zeros((self.groups.max() + 2, terms.shape[1]))
        np.add.at(sums, self.groups, self.weights[:, None] * terms)
        return sums.sum(axis=0) - sums

    def level_of_others(self) -> np.ndarray:
        """Like the values: their mean outside each bag's group. It is lowest for the bags with the highest labels."""
        count = self.sums_of_others(np.ones((len(self.values), 1)))
        return (self.sums_of_others(self.values) / count)[self.groups]


class Linear(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.coef + self.intercept

    def slopes(self, rows: np.ndarray, reference: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Like `rows`. Times the departures from the reference, they add up to the prediction's along `direction`."""
        return np.broadcast_to(self.coef @ direction, rows.shape)


class KernelRidge(NamedTuple):
    """A Gaussian process with the kernel exp(−distance / unit)."""

    landmarks: np.ndarray
    power: int
    """Of the distance: 1 for Manhattan and 2 for Euclidean."""
    unit: float
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(-_distances(rows, self.landmarks, self.power) / self.unit) @ self.coef + self.intercept

    def slopes(self, rows: np.ndarray, reference: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """A distance to its power is a sum over the columns, so the kernel's secants in that make this exact."""
        own, usual = (_distances(each, self.landmarks, self.power) for each in (rows, reference[None]))
        gap = np.abs(own - usual) / self.unit + 1e-300
        secants = np.exp(-np.minimum(own, usual) / self.unit) * np.expm1(-gap) / gap / self.unit
        pulls = secants / (own + usual + 1e-12) ** (self.power - 1) * (self.coef @ direction)
        parts = [pull @ np.abs(row - self.landmarks) ** self.power for row, pull in zip(rows, pulls, strict=True)]
        changes = parts - pulls @ np.abs(reference - self.landmarks) ** self.power
        return _secants(changes, rows - reference)


class Ranks(NamedTuple):
    """Each column's smoothed ranks, from −½ to ½: the mean of a sloping step at each of some quantiles."""

    quantiles: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Ranks:
        return cls(np.quantile(rows, _QUANTILES, axis=0), rows.std(axis=0) / 4 + _LEAST_STEP_WIDTH)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros_like(rows)
        for quantile in self.quantiles:
            total += np.clip((rows - quantile) / self.widths, -0.5, 0.5)
        return total / len(self.quantiles)


class OnRanks(NamedTuple):
    ranks: Ranks
    process: KernelRidge

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.process.predict(self.ranks.apply(rows))

    def slopes(self, rows: np.ndarray, reference: np.ndarray, direction: np.ndarray) -> np.ndarray:
        own = self.ranks.apply(rows)
        usual = self.ranks.apply(reference)
        return self.process.slopes(own, usual, direction) * _secants(own - usual, rows - reference)


Predictor = Linear | KernelRidge | OnRanks


def ridge(rows: np.ndarray, responses: Responses) -> tuple[Linear, np.ndarray]:
    """Ridge regression, with the ridge that has the most evidence."""
    centre = responses.weights @ rows / len(rows)
    scaled = np.sqrt(responses.weights)[:, None] * (rows - centre)
    dual, held_out = _dual_ridge(*principal_components(scaled, _enough_precision(scaled)), responses)
    coef = scaled.T @ dual
    return Linear(coef, -centre @ coef), held_out


def _dual_ridge(basis: np.ndarray, variances: np.ndarray, responses: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the centred, weighted bags, whose principal components are given; and the held-out scores."""
    values, weights, groups = responses
    root = np.sqrt(weights)[:, None]
    unit = variances.sum() / len(values) or 1.0
    along = basis.T @ (root * values)
    shrunk = variances / (variances + unit * _RIDGES[:, None])
    errors = weights @ np.sum(values**2, axis=1) - shrunk @ np.sum(along**2, axis=1)
    evidence = ridge_log_evidence(np.maximum(errors, 1e-12), 1 / (1 - shrunk), len(values) - 1)
    log_prior = -((np.log(_RIDGES / _USUAL_RIDGE) / _SD_OF_LOG_RIDGE) ** 2) / 2
    best = np.argmax(evidence * max(1, values.shape[1] - 1) + log_prior)
    dual = basis @ (along / (variances + unit * _RIDGES[best])[:, None])
    hat_root = np.column_stack([basis * np.sqrt(shrunk[best]), root / np.sqrt(len(values))])
    residuals = root * values - basis @ (along * shrunk[best][:, None])
    return dual, values - _held_out_residuals(hat_root, residuals, groups) / root


def kernel_ridge(rows: np.ndarray, responses: Responses, power: int = 1) -> tuple[KernelRidge, np.ndarray]:
    """The bags come in random order. Beyond so many, the first stand in for the others (Nyström's method)."""
    landmarks = rows[:_MOST_LANDMARKS].copy()
    among = squareform(pdist(landmarks, _METRICS[power]))
    distances = np.vstack([among, _distances(rows[len(landmarks) :], landmarks, power)])
    unit = float(np.sqrt(np.mean(distances**2))) or 1.0
    kernel = np.exp(-distances / unit)
    linear, held_out = (_on_all if len(rows) == len(landmarks) else _on_landmarks)(kernel, responses)
    return KernelRidge(landmarks, power, unit, linear.coef, linear.intercept), held_out


def _on_all(kernel: np.ndarray, responses: Responses) -> tuple[Linear, np.ndarray]:
    """A square kernel holds the bags' products already, which saves one of two eigendecompositions."""
    shares = responses.weights / len(kernel)
    root = np.sqrt(responses.weights)[:, None]
    means = shares @ kernel
    centred = kernel - means - means[:, None] + means @ shares
    variances, basis = _eigenpairs((root * centred * root.T).astype(_enough_precision(kernel)))
    kept = variances > _LEAST_VARIANCE
    dual, held_out = _dual_ridge(basis[:, kept], variances[kept], responses)
    return Linear(root * dual, -means @ (root * dual)), held_out


def _on_landmarks(kernel: np.ndarray, responses: Responses) -> tuple[Linear, np.ndarray]:
    variances, axes = np.linalg.eigh(kernel[: kernel.shape[1]])
    kept = variances > _LEAST_VARIANCE
    whitening = axes[:, kept] / np.sqrt(variances[kept])
    linear, held_out = ridge(kernel @ whitening, responses)
    return Linear(whitening @ linear.coef, linear.intercept), held_out


def kernel_ridge_on_ranks(rows: np.ndarray, responses: Responses) -> tuple[OnRanks, np.ndarray]:
    """Like a forest, it does not mind skewed columns or a few wild bags."""
    ranks = Ranks.of(rows)
    process, held_out = kernel_ridge(ranks.apply(rows), responses)
    return OnRanks(ranks, process), held_out


def one_of(rows: np.ndarray, responses: Responses) -> tuple[Linear, np.ndarray]:
    """For each score just one column matters. The regressions on each column are averaged by their evidence."""
    values, weights, groups = responses
    centre = weights @ rows / len(rows)
    rows = rows - centre
    others = responses.sums_of_others
    count = others(np.ones((len(rows), 1)))
    mean = others(rows) / count
    squares = others(rows**2) - count * mean**2 + _RIDGE_OF_ONE
    coef = []
    held_out = []
    for y in values.T[..., None]:
        level = others(y) / count
        products = others(rows * y) - count * mean * level
        errors = np.maximum(others(y**2) - count * level**2 - products**2 / squares, 1e-12)
        slopes = products / squares * softmax(-((count - 1) * np.log(errors) + np.log(squares)) / 2, axis=1)
        held_out.append(level[groups, 0] + np.sum(slopes[groups] * (rows - mean[groups]), axis=1))
        coef.append(slopes[-1])
    return Linear(np.transpose(coef), -centre @ np.transpose(coef)), np.transpose(held_out)


def principal_components(rows: np.ndarray, dtype: Any = float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns and their sums of squares, at a cost that is cubic only in the shorter side."""
    is_wide = len(rows) <= rows.shape[1]
    rounded = rows.astype(dtype, copy=False)
    variances, axes = _eigenpairs(rounded @ rounded.T if is_wide else rounded.T @ rounded)
    kept = variances > 1e-10 * variances[-1] + 1e-20
    return axes[:, kept] if is_wide else rows @ (axes[:, kept] / np.sqrt(variances[kept])), variances[kept]


def _enough_precision(matrix: np.ndarray) -> Any:
    """Float32 halves the time that a large one takes, and its rounding lies far below the weakest ridge.

    That fails for a tall matrix, whose components are divided by their deviations.
    """
    return np.float32 if _FEWEST_FOR_SINGLE <= len(matrix) <= matrix.shape[1] else float


def _eigenpairs(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Worked out in the matrix's own precision, as NumPy would not."""
    values, vectors = linalg.eigh(symmetric, driver="evd")
    return values.astype(float), vectors.astype(float, copy=False)


def _held_out_residuals(hat_root: np.ndarray, residuals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(I − H)⁻¹ times the residuals within each group, where the hat matrix H is `hat_root` times its transpose."""
    found = residuals / np.maximum(1 - np.sum(hat_root**2, axis=1, keepdims=True), 1e-9)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        root = hat_root[groups == group]
        own = residuals[groups == group]
        if len(root) <= root.shape[1]:
            found[groups == group] = np.linalg.solve(np.eye(len(root)) - root @ root.T, own)
        else:
            found[groups == group] = own + root @ np.linalg.solve(np.eye(root.shape[1]) - root.T @ root, root.T @ own)
    return found


def _secants(changes: np.ndarray, departures: np.ndarray) -> np.ndarray:
    return np.divide(changes, departures, out=np.zeros_like(changes), where=np.abs(departures) > 1e-9)


def _distances(rows: np.ndarray, landmarks: np.ndarray, power: int) -> np.ndarray:
    return cdist(rows, landmarks, _METRICS[power])
