"""By what factor each state's count differs with the label, relative to the states that do not change.

A logarithm of counts would need a constant for the zeros, and would then differ between large and small bags. So each
count is thinned to one depth, and scored by the chances that samples of 1, 1/e, 1/e², ... of that depth hold the state
at all. The sum of those grows like the logarithm, and its expectation does not depend on the bag's size. To test a fold
change, the bags that it would favour are thinned by that much more.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from mi_prob.study.contrasts import Contrast, Evidence

# Of the bags that decide a slope, this share may be too small for the common depth. Exactly a tenth would leave it to
# rounding which of two bags sets that depth.
_SHARE_TOO_SMALL = 0.0999
# At a greater depth, the few bags that nearly lack a state would decide its slope.
_MOST_MEAN_COUNT = 4.0
_RUNGS_BELOW_ONE = 3
_ALL_RUNGS = 1 / (1 - np.exp(-1))
_Z_OF_A_CHANGE, _ROUNDS = 2.0, 3
# On standard errors. Choosing the stable states from the same counts gave up to 12% of false finds for 10% without it.
_MARGIN = 1.05
_LEAST_MEAN_COUNT, _MOST_VOTERS = 2.0, 100
# In log₂ per unit of the label.
_STEPS_AWAY = 2.0 ** np.arange(-2, 5)
_HALVINGS = 12


class Changes(NamedTuple):
    log_fold_change: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray


def changes(
    counts: np.ndarray,
    votes: np.ndarray,
    labels: np.ndarray,
    covariates: pd.DataFrame,
    groups: np.ndarray | None,
    prob: float,
) -> Changes:
    """`counts` is (bags, states), and every bag and state has some. The stable states hold most of the `votes`."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    contrast = Contrast.of(labels, covariates, groups, np.log(shares + shares.mean(axis=0) / 10))
    votes = _of_common_states(votes, counts)
    is_stable = _stable_states(counts, votes, labels, contrast)
    usual = _Tests(counts, _reference_counts(counts, is_stable[:, None]), labels, contrast).changes(prob)
    allies = _allies(counts, votes, labels, contrast)
    # A state that agrees with a majority may be the stable one itself, if only imprecise states speak against it.
    references = np.where(votes @ allies > 0.5, allies, is_stable[:, None])
    other = _Tests(counts, _reference_counts(counts, references), labels, contrast).changes(prob)
    return Changes(
        usual.log_fold_change,
        np.minimum(usual.lower, other.lower),
        np.maximum(usual.upper, other.upper),
        np.maximum(usual.p_value, other.p_value),
    )


class _Tests(NamedTuple):
    counts: np.ndarray
    references: np.ndarray
    """(bags, states): what each count is measured against."""
    labels: np.ndarray
    contrast: Contrast

    def at(self, changes: np.ndarray) -> Evidence:
        """For each state, against the hypothesis that this is its log₂ fold change."""
        log_depths = np.log(self.references) + np.log(2) * np.outer(self.labels - self.labels.mean(), changes)
        weights = np.broadcast_to(self.contrast.weights[:, None] ** 2, log_depths.shape)
        common = np.quantile(log_depths, _SHARE_TOO_SMALL, axis=0, weights=weights, method="inverted_cdf")
        mean_rates = np.mean(self.counts * np.exp(np.clip(common - log_depths, -200, 200)), axis=0)
        common -= np.log(np.maximum(mean_rates / _MOST_MEAN_COUNT, 1))
        log_kept = np.clip(common - log_depths, -200, 200)
        # One more instance, shared by all bags, keeps the estimate finite for a state that one class lacks.
        further = np.exp(np.minimum(log_kept, 0)) * self.references / self.references.sum(axis=0)
        scores = _thinned_scores(self.counts, log_kept) + further
        # The noise of counting, which a few instances in all might not show.
        level = scores.mean(axis=0)
        return self.contrast.test(scores, np.exp(np.minimum(log_kept, 0)) * level * np.exp(-level) * _ALL_RUNGS)

    def changes(self, prob: float) -> Changes:
        estimates = self.estimates()
        z = _MARGIN * special.ndtri((1 + prob) / 2)
        lower = _first_crossing(lambda change: self.at(change).z - z, estimates, -1)
        upper = _first_crossing(lambda change: -self.at(change).z - z, estimates, 1)
        # A count of a few instances misstates a bag's depth, by a share of up to about its inverse.
        bias = np.abs(self.contrast.test(1 / self.references).slope) / np.log(2)
        least_z = np.maximum(0, np.maximum(self.at(bias).z, -self.at(-bias).z))
        return Changes(estimates, lower - bias, upper + bias, 2 * special.ndtr(-least_z / _MARGIN))

    def estimates(self) -> np.ndarray:
        none = np.zeros(self.counts.shape[1])
        signs = np.where(self.at(none).slope < 0, -1, 1)
        found = _first_crossing(lambda change: -signs * self.at(change).slope, none, signs)
        return np.clip(found, -_STEPS_AWAY[-1], _STEPS_AWAY[-1])


def _thinned_scores(counts: np.ndarray, log_kept: np.ndarray) -> np.ndarray:
    """A bag that is too small lacks the first rungs, and is taken to hold at those depths what it holds at its own."""
    lacking = np.maximum(log_kept, 0)
    kept = np.exp(log_kept - lacking)
    scores = lacking * (counts > 0)
    n_rungs = int(np.log(max(1, np.max(counts * kept)))) + 1 + _RUNGS_BELOW_ONE
    for rung in range(n_rungs):
        scores -= np.expm1(counts * np.log1p(-kept * np.exp(-rung) * (1 - 1e-12)))
    # On all further rungs the chance is about the expected count.
    return scores + counts * kept * np.exp(-n_rungs) * _ALL_RUNGS


def _reference_counts(counts: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """For each state, a weighted count of the others that its column marks. The steadiest shares weigh most."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    means = shares.mean(axis=0)
    relative_variances = shares.var(axis=0) / means**2 + 1 / counts.mean(axis=0)
    others = (1 - np.eye(len(means))) * is_used
    others[:, ~others.any(axis=0)] = 1 - np.eye(len(means))[:, ~others.any(axis=0)]
    weights = others / (means * relative_variances)[:, None]
    # In units of one instance, so that the one that is added keeps the inverse of a small count unbiased.
    weights *= (means @ weights) / (means @ weights**2)
    return counts @ weights + 1


def _of_common_states(votes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scaled to add up to 1."""
    means = counts.mean(axis=0)
    is_common = means >= _LEAST_MEAN_COUNT
    may_vote = is_common if is_common.sum() >= 3 else np.ones(len(votes), bool)
    may_vote[np.argsort(-means, kind="stable")[_MOST_VOTERS:]] = False
    return votes * may_vote / votes[may_vote].sum()


def _allies(counts: np.ndarray, votes: np.ndarray, labels: np.ndarray, contrast: Contrast) -> np.ndarray:
    """(states, states): whether the row's state has a vote, and its ratio to the column's shows no change."""
    allies = np.eye(len(votes), dtype=bool)
    for state in np.flatnonzero(votes):
        references = np.broadcast_to(counts[:, [state]] + 1, counts.shape)
        allies[state] |= np.abs(_Tests(counts, references, labels, contrast).at(0 * votes).z) < _Z_OF_A_CHANGE
    return allies


def _median(values: np.ndarray, votes: np.ndarray) -> float:
    return float(np.quantile(values, [0.5 - 1e-9, 0.5 + 1e-9], weights=votes, method="inverted_cdf").mean())


def _stable_states(counts: np.ndarray, votes: np.ndarray, labels: np.ndarray, contrast: Contrast) -> np.ndarray:
    """Those that change as the median state does. Shares add up to 1, so all others seem to shrink when one grows."""
    totals = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    of_shares = _Tests(counts, totals, labels, contrast).estimates()
    distances = np.abs(of_shares - _median(of_shares, votes))
    nearer_half = (votes > 0) & (distances <= _median(distances, votes))
    is_stable = nearer_half
    for _ in range(_ROUNDS):
        z = _Tests(counts, _reference_counts(counts, is_stable[:, None]), labels, contrast).at(0 * of_shares).z
        is_stable = nearer_half | (np.abs(z) < _Z_OF_A_CHANGE)
    return is_stable


def _first_crossing(
    excess: Callable[[np.ndarray], np.ndarray], start: np.ndarray, sign: int | np.ndarray
) -> np.ndarray:
    """For each state, where `excess` first exceeds 0 on the way from the start in that direction, or infinity."""
    near = np.zeros(len(start))
    far = np.full(len(start), np.inf)
    for step in _STEPS_AWAY:
        if np.isfinite(far).all():
            break
        far = np.where(np.isinf(far) & (excess(start + sign * step) > 0), step, far)
        near = np.where(np.isinf(far), step, near)
    is_found = np.isfinite(far)
    far = np.where(is_found, far, near)
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        is_beyond = excess(start + sign * middle) > 0
        near = np.where(is_beyond, near, middle)
        far = np.where(is_beyond, middle, far)
    return start + sign * np.where(is_found, (near + far) / 2, np.inf)
