"""How far the combined scores may be from the true ones.

They miss in two ways. Their slope, level and covariates' effects come from few bags, and so do the members themselves.
The first error is that of a generalised linear model. The second shows in how far a training bag's own label moves its
score: in a Bayesian linear model, that is the score's posterior variance times the residual.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.effective_size import effective_share
from mi_prob.stack.glm import fit_glm
from mi_prob.stack.losses import Loss

_SLOPE_PRIOR_SD = 10.0
_LEAST_SPREAD = 1e-3
# The next three were chosen on simulations. Averaged members err less than each one's posterior says.
_SHARE_OF_INFLUENCE = 0.75
# With many bags, what remains is that no member has the truth's form. That error grows with the scores.
_RELATIVE_ERROR = 0.3
# Scores level off where the truth goes on falling. This is relative to the rarest class's frequency.
_LEAST_RESOLUTION = 0.02


class ScoreErrors(NamedTuple):
    coef: np.ndarray
    """Like the combiner's, and then its sites. They are not shrunk, since an interval must reach what the data say."""
    covariance: np.ndarray
    member_variance: float
    """Of each true score around the combined one, because the members are estimates too.

    For an interval of new counts, it is all that the held-out counts vary beyond their noise.
    """
    relative_error: float
    """That error's least standard deviation, as a share of what the members add to the score."""
    resolution: float = 0.0
    """The least probability that the training bags could tell from 0."""

    @classmethod
    def fit(
        cls,
        combiner: Combiner,
        held_out: np.ndarray,
        in_sample: np.ndarray,
        distinct: DistinctBags,
        loss: Loss,
        reach: float = np.inf,
    ) -> ScoreErrors:
        """From the members' (bags, scores, members) scores; `in_sample` may have only the first bags.

        The slope's prior is at most `reach` times as wide as the combiner's own slope.
        """
        covariates = distinct.covariates
        residuals = loss.residuals(combiner.predict(held_out, covariates), combiner.sites)
        combined = (held_out - combiner.centres.T) @ combiner.of_members
        spread = np.sqrt(np.average(np.mean(combined**2, axis=1), weights=loss.weights))
        inverse = 1 / spread if spread else 0.0
        prior_sd = min(_SLOPE_PRIOR_SD, reach * max(spread, _LEAST_SPREAD))
        fit = fit_glm(inverse * combined[..., None], covariates, loss.with_finite_optimum(), 0.0, prior_sd**-2)
        covariance = fit.covariance.copy()
        given_slope = np.linalg.inv(np.linalg.inv(covariance)[1:, 1:])
        # Alike labels within groups leave the level less certain than the slope.
        level_inflation = max(1, loss.weights.mean() / effective_share(distinct.weights, distinct.groups, residuals))
        covariance[1:, 1:] += (level_inflation - 1) * given_slope
        direction = inverse * combiner.of_members
        to_members = linalg.block_diag(direction[:, None], np.eye(len(given_slope)))
        first = slice(len(in_sample))
        moves = (in_sample - held_out[first]) @ (fit.coef[0] * direction)
        mistakes = float(loss.weights @ np.mean(residuals**2, axis=1))
        return cls(
            coef=to_members @ np.concatenate([fit.coef, fit.sites]),
            covariance=to_members @ covariance @ to_members.T,
            member_variance=_SHARE_OF_INFLUENCE * _influence(moves, residuals[first], loss.weights[first]),
            # Without a held-out mistake, nothing speaks against the members' form.
            relative_error=_RELATIVE_ERROR * (1 - 1 / max(mistakes, 1)),
        )

    def of_members(self, design: np.ndarray, n_members: int, n_scores: np.ndarray | float = 1.0) -> np.ndarray:
        """The variance of the members' error in `design @ coef`, which adds up `n_scores` scores."""
        from_members = design[..., :n_members] @ self.coef[:n_members]
        return np.maximum(self.member_variance * n_scores, (self.relative_error * from_members) ** 2)


def resolution_of(loss: Loss, rarest: float = 0.0) -> float:
    return float(max(1 / max(loss.weights.sum(), 2), _LEAST_RESOLUTION * rarest))


def within_resolution(ends: np.ndarray, resolution: float) -> np.ndarray:
    """Intervals of probabilities, whose ends are 0 or 1 where they cannot be told from that."""
    lower = np.where(ends[..., 0] < resolution, 0, ends[..., 0])
    upper = np.where(ends[..., 1] > 1 - resolution, 1, ends[..., 1])
    return np.stack([lower, upper], axis=-1)


def _influence(moves: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> float:
    """How far a bag's score moves, per unit of its held-out residual, when its label joins the training."""
    # Where classes never overlap the residuals vanish, but so few bags cannot show less noise than one mistake's.
    noise = max(np.average(np.mean(residuals**2, axis=1), weights=weights), 1 / weights.sum())
    shared = np.average(np.mean(moves * residuals, axis=1), weights=weights)
    # At most, all of the residual is signal that the members miss.
    return float(np.clip(shared, 0, 1) / noise)
