"""Take the covariates and the groups out of a cohort, and leave rows whose labels may be swapped under the null."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from mi_prob.study.covariates import Covariates, indicators
from mi_prob.study.redrawing import Swaps, alike_in_mean, fitted_spreads
from mi_prob.study.selection import orthonormal, select_terms

_BAGS_PER_STRATUM, _MOST_LEVELS_OF_SPREAD = 4, 12
_COMPONENTS_TOGETHER, _COMPONENTS_ALONE = 5, 3
_QUANTILE_OF_FULL_WEIGHT, _MOST_WEIGHT_TO_REFIT = 0.75, 0.7
_MOST_SHARE_LEFT, _LENIENT_LEVEL, _MOST_LENIENT_SHARE = 0.75, 0.03, 1 / 15


class Strata(NamedTuple):
    """Sets of rows that each have a mean of their own."""

    codes: np.ndarray
    """0, 1, ..."""
    constant: np.ndarray
    """What a constant is in the weighted rows, at a length of 1 in each stratum."""

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray) -> Strata:
        return cls(codes, weights / np.sqrt(np.bincount(codes, weights**2))[codes])

    def centred(self, values: np.ndarray) -> np.ndarray:
        constant = self.constant[:, None]
        return values - constant * (_members(self.codes).T @ (constant * values))[self.codes]

    def contrasts(self, centred: np.ndarray) -> np.ndarray:
        """The same sums of products from one row fewer in each stratum, by a Householder reflection."""
        first = np.unique(self.codes, return_index=True)[1]
        shift = centred[first] / (1 + self.constant[first, None])
        return np.delete(centred - self.constant[:, None] * shift[self.codes], first, axis=0)


class Adjusted(NamedTuple):
    """A least-squares fit of the strata and the covariates' terms, to rows that are weighted combinations of bags."""

    rows: sparse.csr_array
    """(rows, bags)"""
    strata: Strata
    basis: np.ndarray
    """Orthonormal columns that span what the strata leave of the terms."""

    @property
    def freedom(self) -> int:
        return len(self.basis) - int(self.strata.codes.max() + 1) - self.basis.shape[1]

    @property
    def leverages(self) -> np.ndarray:
        return self.strata.constant**2 + np.sum(self.basis**2, axis=1)

    def with_terms(self, terms: list[np.ndarray]) -> Adjusted:
        if not terms:
            return self
        return self._replace(basis=np.hstack([self.basis, orthonormal(self.residuals(np.hstack(terms)))]))

    def residuals(self, per_bag: np.ndarray) -> np.ndarray:
        return self.without_covariates(self.rows @ (per_bag - per_bag.mean(axis=0)))

    def without_covariates(self, per_row: np.ndarray) -> np.ndarray:
        centred = self.strata.centred(per_row)
        return centred - self.basis @ (self.basis.T @ centred)

    def uncorrelated(self, residuals: np.ndarray) -> np.ndarray:
        """The same sums of products from `freedom` rows (Theil 1965).

        Residuals add up to 0 in each stratum, so in a cross-validation the training rows would give the others away.
        """
        residuals = self.strata.contrasts(residuals)
        if not self.basis.size:
            return residuals
        basis = self.strata.contrasts(self.basis)
        dropped = linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
        left, lengths, right = np.linalg.svd(basis[dropped])
        correction = basis @ (right.T / (1 + lengths)) @ (left.T @ residuals[dropped])
        return np.delete(residuals - correction, dropped, axis=0)


class _Layer(NamedTuple):
    """Either the groups' means, or the bags' departures from them."""

    rows: sparse.csr_array
    """(rows, bags)"""
    places: sparse.csr_array
    """(rows, bags): the group or the bag whose covariates a row has."""
    strata: np.ndarray


def adjust(
    covariates: Covariates, labels: np.ndarray, sketch: np.ndarray, groups: np.ndarray
) -> tuple[Adjusted, Swaps]:
    """The rows are each group's mean, and then the bags' departures from it where a group's labels differ.

    `sketch` has a few columns that vary as the bags do. `groups` are 0, 1, ..., and without any each bag has its own.
    """
    centred = sketch - sketch.mean(axis=0)
    candidates = covariates.further_terms(labels, orthonormal(centred)[:, :1])
    fits = []
    swaps = []
    for layer in _layers(covariates, labels, groups):
        weights = np.ones(len(layer.strata))
        fit = _fit(layer, weights, covariates, candidates, labels, sketch)
        own = _swaps(fit, weights, layer.places, covariates, labels)
        # A few rows with noisy labels would decide the test. Those with quiet ones, as in a pure batch, gain no weight.
        weights = np.minimum(np.quantile(own.spreads, _QUANTILE_OF_FULL_WEIGHT) / own.spreads, 1)
        if weights.min() < _MOST_WEIGHT_TO_REFIT:
            fit = _fit(layer, weights, covariates, candidates, labels, sketch)
            own = _swaps(fit, weights, layer.places, covariates, labels)
        fits.append(fit)
        swaps.append(own)

    def joined(codes: list[np.ndarray]) -> np.ndarray:
        return pd.factorize(np.concatenate([own + k * len(groups) for k, own in enumerate(codes)]))[0]

    rows = sparse.vstack([own.rows for own in fits], "csr")
    constant = np.concatenate([own.strata.constant for own in fits])
    strata = Strata(joined([own.strata.codes for own in fits]), constant)
    adjusted = Adjusted(rows, strata, linalg.block_diag(*(own.basis for own in fits)))
    spreads = np.concatenate([own.spreads for own in swaps])
    return adjusted, Swaps.of(strata.codes, joined([own.sets for own in swaps]), spreads)


def size_classes(groups: np.ndarray) -> np.ndarray:
    """Of each bag's group: 1, 2, 3, 4 or 5, 6 to 8 bags, and so on."""
    return np.round(np.log(np.bincount(groups)) / np.log(1.55)).astype(int)[groups]


def _layers(covariates: Covariates, labels: np.ndarray, groups: np.ndarray) -> list[_Layer]:
    members = _members(groups)
    means = sparse.csr_array(sparse.diags_array(1 / np.bincount(groups)) @ members.T)
    first = np.unique(groups, return_index=True)[1]
    shared = ~_varies_within(covariates.levels, groups).any(axis=0)
    layers = [_Layer(means, means, _crossed(np.zeros(len(first), int), covariates.levels[first][:, shared]))]
    if len(differ := np.flatnonzero(_varies_within(labels, groups)[groups].any(axis=1))):
        bags = sparse.eye_array(len(groups), format="csr")[differ]
        strata = _crossed(groups[differ], covariates.levels[differ])
        layers.append(_Layer(bags - members[differ] @ means, bags, strata))
    return layers


def _fit(
    layer: _Layer,
    weights: np.ndarray,
    covariates: Covariates,
    candidates: list[np.ndarray],
    labels: np.ndarray,
    sketch: np.ndarray,
) -> Adjusted:
    """A term that is left out misleads only if it moves both the labels and the bags, so either may choose it.

    This is the double selection of Belloni, Chernozhukov and Hansen (2014).
    """
    rows = sparse.csr_array(sparse.diags_array(weights) @ layer.rows)
    usual = Adjusted(rows, Strata.of(layer.strata, weights), np.empty((len(weights), 0)))
    usual = usual.with_terms([covariates.usual_terms(len(weights))])
    responses = [usual.residuals(labels)]
    if (components := orthonormal(usual.residuals(sketch))[:, :_COMPONENTS_TOGETHER]).size:
        responses += [components, *components.T[:_COMPONENTS_ALONE, :, None]]
    fit = usual.with_terms(select_terms(candidates, responses, usual.residuals, usual.freedom))
    if np.sum(fit.residuals(labels) ** 2) >= _MOST_SHARE_LEFT * np.sum(responses[0] ** 2):
        return fit
    # The usual terms were far from enough, and selection stops while a little of the effect is still left.
    lenient = (_LENIENT_LEVEL, _MOST_LENIENT_SHARE)
    return fit.with_terms(select_terms(candidates, [fit.residuals(labels)], fit.residuals, fit.freedom, *lenient))


def _swaps(
    fit: Adjusted, weights: np.ndarray, places: sparse.csr_array, covariates: Covariates, labels: np.ndarray
) -> Swaps:
    residuals = fit.residuals(labels)
    fitted = (fit.rows @ labels - residuals) / weights[:, None]
    numbers = np.hstack([places @ covariates.numbers, places @ covariates.sizes, fitted])
    nominal = [indicators(codes) for codes in covariates.levels.T if codes.max() < _MOST_LEVELS_OF_SPREAD]
    levels = places @ np.hstack([np.empty((len(labels), 0)), *nominal])
    departures = Strata.of(fit.strata.codes, np.ones(len(weights))).centred(fitted)
    sets = alike_in_mean(fit.strata.codes, departures, residuals / weights[:, None])
    return Swaps.of(fit.strata.codes, sets, fitted_spreads(residuals, fit.leverages, numbers, levels))


def _members(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _varies_within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(groups, columns)"""
    return pd.DataFrame(values).groupby(groups).nunique().to_numpy().reshape(groups.max() + 1, -1) > 1


def _crossed(strata: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Split the strata by the nominal covariates, those with most levels first, for as long as they stay large."""
    for codes in sorted(levels.T, key=lambda own: -len(np.unique(own))):
        finer = np.unique(np.c_[strata, codes], axis=0, return_inverse=True)[1].ravel()
        if not strata.any() or finer.max() < len(strata) / _BAGS_PER_STRATUM:
            strata = finer
    return pd.factorize(strata)[0]
