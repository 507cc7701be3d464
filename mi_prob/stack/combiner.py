"""Combine the members' scores: a generalised linear model whose weights are not negative.

Each member is first calibrated on its own, which also shows how much it gains over the covariates alone. The weights of
the calibrated members are then fitted together, under a prior that is centred on a softmax of those gains. That shares
the weight among members that do about equally well, where plain stacking would pick among them by chance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from mi_prob.stack.glm import GlmFit, design_matrix, fit_glm
from mi_prob.stack.losses import NO_SITES, Loss

# A few dozen bags tell little about slopes and weights. Under weaker priors, the score's scale follows their luck.
_SLOPE_PRIOR_SD = 1.5
_PRECISION_OF_WEIGHTS = 50.0
# The weights' prior knows nothing of how members complement each other, so it gives way beyond so many bags.
_MANY_BAGS = 1000
_TEMPERING = 1.5
# The members' slopes, the centre of the weights' prior and the signal each act about as one parameter.
_FREEDOM_OF_CALIBRATION = 3
# Random labels then seldom pass for a signal, also with few groups or heavy weights.
_PRIOR_ODDS_OF_SIGNAL = 1 / 3


class Combiner(NamedTuple):
    centres: np.ndarray
    """(members, scores)"""
    coef: np.ndarray
    """Of the members' centred scores, and then for each score of 1 and of the covariates."""
    weights: np.ndarray
    """Of the calibrated members; they add up to 1."""
    gains: np.ndarray
    """Each member's held-out log-likelihood, less that of the covariates alone."""
    signal: float
    """The posterior probability that any member knows something of the labels."""
    freedom: float
    """The effective number of parameters that were fitted to the held-out scores."""
    sites: np.ndarray = NO_SITES
    """The likelihood's own parameters."""

    @classmethod
    def fit(cls, scores: np.ndarray, covariates: np.ndarray, loss: Loss) -> Combiner:
        """`scores` are the held-out (bags, scores, members)."""
        n_members = scores.shape[2]
        centres = np.average(scores, axis=0, weights=loss.weights)
        alone = fit_glm(scores[..., :0], covariates, loss)
        scores, slopes, gains, log_factors = _calibrated(scores - centres, covariates, loss, alone)
        usual = special.softmax(gains * _TEMPERING / np.sqrt(loss.weights.sum()))
        precision = _PRECISION_OF_WEIGHTS / (1 + loss.weights.sum() / _MANY_BAGS)
        joint = fit_glm(scores * slopes[1], covariates, loss, usual, precision)
        own = joint.coef[:n_members] * (slopes[1] > 0)
        weights = own / own.sum() if own.any() else usual
        # The best of many members gains something by chance, so the members count as far as any signal is probable.
        signal = special.expit(special.logsumexp(log_factors) + np.log(_PRIOR_ODDS_OF_SIGNAL / n_members))
        coef = signal * joint.coef + (1 - signal) * np.concatenate([np.zeros(n_members), alone.coef])
        sites = signal * joint.sites + (1 - signal) * alone.sites
        units = np.concatenate([slopes.prod(axis=0), np.ones(len(alone.coef))])
        of_weights = np.sum(1 - precision * np.diag(joint.covariance)[:n_members])
        freedom = _FREEDOM_OF_CALIBRATION + of_weights + len(alone.coef)
        return cls(centres.T, coef * units, weights, gains, float(signal), float(freedom), sites)

    def predict(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """(bags, scores)"""
        return self.design(scores, covariates) @ self.coef

    def design(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """(bags, scores, coefficients)"""
        return design_matrix(scores - self.centres.T, covariates)

    @property
    def of_members(self) -> np.ndarray:
        return self.coef[: len(self.weights)]

    @property
    def of_covariates(self) -> np.ndarray:
        """(scores, covariates)"""
        return self.coef[len(self.weights) :].reshape(self.centres.shape[1], -1)[:, 1:]


def _calibrated(scores: np.ndarray, covariates: np.ndarray, loss: Loss, alone: GlmFit) -> tuple[np.ndarray, ...]:
    """The standardised scores, the factors that gave them with their slopes, the gains, and log Bayes factors."""
    spread = np.sqrt(np.average(np.mean(scores**2, axis=1), axis=0, weights=loss.weights))
    inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9)
    scores = scores * inverse
    fits = [fit_glm(scores[..., [k]], covariates, loss, 0.0, _SLOPE_PRIOR_SD**-2) for k in range(len(inverse))]
    slopes, sds, gains = np.transpose(
        [(fit.coef[0], fit.covariance[0, 0] ** 0.5, alone.loss - fit.loss) for fit in fits]
    )
    # By Laplace's approximation, for a half-normal prior on the slope. Two bags that agree by chance each predict the
    # other, so held-out gains count that chance twice.
    log_factors = gains / 2 + np.log(2 * sds / _SLOPE_PRIOR_SD) + special.log_ndtr(slopes / sds)
    return scores, np.array([inverse, slopes]), gains, log_factors
