"""Whether values of the bags go with one column of labels, beyond the covariates and with groups as the units."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mi_prob._support.checks import preview
from mi_prob.study.adjusting import Adjusted, adjust
from mi_prob.study.covariates import Covariates

_LEAST_FREEDOM = 3
_WIDTH_OF_SKETCH = 32


class Evidence(NamedTuple):
    """One value for each column that was tested."""

    slope: np.ndarray
    z: np.ndarray
    """A standard normal variable under the null hypothesis, with the sign of the slope."""
    correlation: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        return 2 * special.ndtr(-np.abs(self.z))


class Contrast(NamedTuple):
    """A t-test of a regression's slope, under the larger of two variances.

    The usual variance is too small if a rare class varies most, and the sandwich if a few skewed values happen to lie
    close together. Each holds where the other fails.
    """

    adjusted: Adjusted
    labels: np.ndarray
    """Per row: what the covariates leave of them."""
    of_groups: sparse.csr_array
    """(groups, rows): from residuals to scores whose squares add up to the sandwich variance."""
    of_rows: np.ndarray
    """From squared residuals to the usual variance."""
    sandwich_freedom: float

    @classmethod
    def of(
        cls, labels: np.ndarray, covariates: pd.DataFrame, groups: np.ndarray | None, values: np.ndarray
    ) -> Contrast:
        """`values` are the (bags, columns) that will be tested, or nearly. They help to choose terms."""
        units = np.arange(len(labels)) if groups is None else pd.factorize(groups)[0]
        if units.max() < 2:
            raise ValueError(f"A test needs at least 3 independent bags or groups; got {units.max() + 1}.")
        unit = labels.std()
        adjusted = adjust(Covariates.of(covariates), labels[:, None] / unit, _sketch(values), units)[0]
        left = adjusted.residuals(labels[:, None])[:, 0]
        if np.abs(left).max() < 1e-7 * unit:
            raise ValueError(
                f"The covariates {preview(covariates)} give every bag's label away, as when each batch holds one "
                "class. No test can then tell their effect from the instances'."
            )
        if adjusted.freedom - 1 < _LEAST_FREEDOM:
            raise ValueError(
                f"There are too few bags for a test: the groups and covariates leave {adjusted.freedom - 1} degrees of "
                f"freedom, and it needs {_LEAST_FREEDOM}. A group whose bags share a label counts as one bag."
            )
        of_groups, freedom = _sandwich(adjusted, left, units[adjusted.rows.indices[adjusted.rows.indptr[:-1]]])
        return cls(adjusted, left, of_groups, _usual(adjusted, left, units.max() + 1), freedom)

    @property
    def weights(self) -> np.ndarray:
        """How much each bag's values count in a slope, with their sign."""
        return self.adjusted.rows.T @ self.labels

    def test(self, values: np.ndarray, least_variances: np.ndarray | None = None) -> Evidence:
        """Both are (bags, columns). The second is noise that the values are known to have, whatever they show."""
        residuals = self.adjusted.residuals(values)
        scores = self.labels @ residuals
        slopes = scores / (self.labels @ self.labels)
        errors = residuals - np.outer(self.labels, slopes)
        usual = self.of_rows @ errors**2
        if least_variances is not None:
            usual = np.maximum(usual, self.weights**2 @ least_variances)
        sandwich = np.sum((self.of_groups @ errors) ** 2, axis=0)
        z = np.minimum(
            _as_normal(scores, usual, self.adjusted.freedom - 1), _as_normal(scores, sandwich, self.sandwich_freedom)
        )
        lengths = np.linalg.norm(residuals, axis=0)
        # What is left of a column that the covariates explain wholly is rounding.
        varies = lengths > 1e-9 * np.linalg.norm(values, axis=0)
        correlations = scores / (np.linalg.norm(self.labels) * np.where(varies, lengths, np.nan))
        return Evidence(slopes, np.sign(scores) * z * varies, correlations)


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    rates = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    return np.minimum.accumulate(np.minimum(rates, 1)[::-1])[::-1][np.argsort(order)]


def _sketch(values: np.ndarray) -> np.ndarray:
    standardised = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
    if values.shape[1] <= _WIDTH_OF_SKETCH:
        return standardised
    return (
        standardised @ np.random.default_rng(0).normal(size=(values.shape[1], _WIDTH_OF_SKETCH)) / len(values.T) ** 0.5
    )


def _sandwich(adjusted: Adjusted, labels: np.ndarray, groups: np.ndarray) -> tuple[sparse.csr_array, float]:
    """The fit shrinks each group's score, which is undone as in Bell and McCaffrey (2002). With the freedom."""
    rows = np.arange(len(labels))
    of_groups = sparse.csr_array((labels, (groups, rows)))
    strata = sparse.csr_array((adjusted.strata.constant, (rows, adjusted.strata.codes)))
    whole = np.bincount(groups, labels**2)
    fitted = (of_groups @ strata).power(2).sum(axis=1) + np.sum((of_groups @ adjusted.basis) ** 2, axis=1)
    fitted += whole**2 / whole.sum()
    factors = np.sqrt(whole / np.maximum(whole - fitted, 1e-6 * whole.max()))
    freedom = np.clip(whole.sum() ** 2 / np.sum(whole**2) - 1, 1, adjusted.freedom - 1)
    return sparse.csr_array(sparse.diags_array(factors) @ of_groups), float(freedom)


def _usual(adjusted: Adjusted, labels: np.ndarray, n_groups: int) -> np.ndarray:
    """The groups' means, which come first, and the departures from them each have a noise of their own."""
    layers = (np.arange(len(labels)) >= n_groups).astype(int)
    freedoms = np.bincount(layers, 1 - adjusted.leverages - labels**2 / (labels @ labels))
    return (np.bincount(layers, labels**2) / np.maximum(freedoms, 1e-6))[layers]


def _as_normal(scores: np.ndarray, variances: np.ndarray, freedom: float) -> np.ndarray:
    t = np.abs(scores) / np.sqrt(variances + 1e-300)
    return -special.ndtri(np.maximum(special.stdtr(freedom, -t), 1e-300))
