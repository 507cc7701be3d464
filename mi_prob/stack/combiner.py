"""Combine the members' scores: a generalised linear model whose weights are not negative.

Each member is first calibrated on its own, which also shows how much it gains over the covariates alone. The weights of
the calibrated members are then fitted together, under a prior that is centred on a softmax of those gains. That shares
the weight among members that do about equally well, where plain stacking would pick among them by chance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from mi_prob.models.priors.linear import COVARIATE_PRIOR_SD, INTERCEPT_PRIOR_SD
from mi_prob.stack.losses import Loss

_SLOPE_PRIOR_SD = 3.0
_PRECISION_OF_WEIGHTS = 5.0
_TEMPERING = 1.5


class Combiner(NamedTuple):
    centres: np.ndarray
    """(members, scores)"""
    coef: np.ndarray
    """Of the members' centred scores, and then for each score of 1 and of the covariates."""
    covariance: np.ndarray
    weights: np.ndarray
    """Of the calibrated members; they add up to 1."""
    gains: np.ndarray
    """Each member's held-out log-likelihood, less that of the covariates alone."""
    signal: float
    """The posterior probability that any member knows something of the labels."""

    @classmethod
    def fit(cls, scores: np.ndarray, covariates: np.ndarray, loss: Loss) -> Combiner:
        """`scores` are the held-out (bags, scores, members)."""
        count, n_members = loss.weights.sum(), scores.shape[2]
        centres = np.average(scores, axis=0, weights=loss.weights)
        fixed, scores = _design(scores[..., :0], covariates), scores - centres
        alone = _fit(fixed[..., :0], fixed, loss)
        scores, slopes, gains, log_factors = _calibrated(scores, fixed, loss, alone)
        usual = special.softmax(gains * _TEMPERING / np.sqrt(count))
        joint = _fit(scores * slopes[1], fixed, loss, usual, _PRECISION_OF_WEIGHTS)
        own = joint.coef[:n_members] * (slopes[1] > 0)
        weights = own / own.sum() if own.any() else usual
        # The best of many members gains something by chance, so the members count as far as any signal is probable.
        signal = special.expit(special.logsumexp(log_factors) - np.log(n_members))
        coef = signal * joint.coef + (1 - signal) * np.concatenate([np.zeros(n_members), alone.coef])
        # Shrinking helps predictions, but an interval must also reach what the data alone would say.
        free = _fit(scores * slopes[1], fixed, loss, usual, 1.0)
        covariance = free.covariance + np.outer(coef - free.coef, coef - free.coef)
        units = np.concatenate([slopes.prod(axis=0), np.ones(len(alone.coef))])
        return cls(centres.T, coef * units, covariance * units * units[:, None], weights, gains, float(signal))

    def predict(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """(bags, scores)"""
        return _design(scores - self.centres.T, covariates) @ self.coef

    def spread(self, scores: np.ndarray, covariates: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(bags, directions): the standard deviation of `predict` along each of (bags, directions, scores)."""
        along = directions @ _design(scores - self.centres.T, covariates)
        return np.sqrt(np.maximum(np.sum(along @ self.covariance * along, axis=2), 0))

    @property
    def of_members(self) -> np.ndarray:
        return self.coef[: len(self.weights)]

    @property
    def of_covariates(self) -> np.ndarray:
        """(scores, covariates)"""
        return self.coef[len(self.weights) :].reshape(self.centres.shape[1], -1)[:, 1:]


class _Fit(NamedTuple):
    coef: np.ndarray
    covariance: np.ndarray
    loss: float
    """Without the prior."""


def _design(scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """(bags, scores, coefficients). Each score has an intercept and coefficients of the covariates of its own."""
    fixed, width = np.column_stack([np.ones(len(scores)), covariates]), scores.shape[1]
    return np.concatenate([scores, np.einsum("kl,bc->bklc", np.eye(width), fixed).reshape(len(fixed), width, -1)], 2)


def _calibrated(scores: np.ndarray, fixed: np.ndarray, loss: Loss, alone: _Fit) -> tuple[np.ndarray, ...]:
    """The standardised scores, the factors that gave them with their slopes, the gains, and log Bayes factors."""
    spread = np.sqrt(np.average(np.mean(scores**2, axis=1), axis=0, weights=loss.weights))
    inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9)
    scores = scores * inverse
    fits = [_fit(scores[..., [k]], fixed, loss, 0.0, _SLOPE_PRIOR_SD**-2) for k in range(len(inverse))]
    slopes, sds, gains = np.transpose(
        [(fit.coef[0], fit.covariance[0, 0] ** 0.5, alone.loss - fit.loss) for fit in fits]
    )
    # By Laplace's approximation, for a half-normal prior on the slope. Two bags that agree by chance each predict the
    # other, so held-out gains count that chance twice.
    log_factors = gains / 2 + np.log(2 * sds / _SLOPE_PRIOR_SD) + special.log_ndtr(slopes / sds)
    return scores, np.array([inverse, slopes]), gains, log_factors


def _fit(
    scores: np.ndarray, fixed: np.ndarray, loss: Loss, usual: np.ndarray | float = 0.0, precision: float = 0
) -> _Fit:
    design, count, width = np.concatenate([scores, fixed], axis=2), scores.shape[2], fixed.shape[1]
    of_fixed = np.tile([INTERCEPT_PRIOR_SD, *[COVARIATE_PRIOR_SD] * (fixed.shape[2] // width - 1)], width) ** -2
    precisions = np.concatenate([np.full(count, precision), of_fixed])
    centre, flat = np.concatenate([np.broadcast_to(usual, count), 0 * of_fixed]), design.reshape(-1, design.shape[2])

    def objective(coef: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = loss(design @ coef)
        return value + precisions @ (coef - centre) ** 2 / 2, slopes.ravel() @ flat + precisions * (coef - centre)

    bounds, options = [(0, None)] * count + [(None, None)] * len(of_fixed), {"ftol": 1e-15, "gtol": 1e-8, "maxcor": 30}
    coef = optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    curvature = flat.T @ (loss.curvature(design @ coef) @ design).reshape(flat.shape)
    return _Fit(coef, np.linalg.inv(curvature + np.diag(precisions)), loss(design @ coef)[0])
