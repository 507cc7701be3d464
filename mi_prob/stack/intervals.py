"""Intervals for a bag's true probability of each class.

The combined log-odds miss the true ones in two ways. Their slope, level and covariates' effects come from few bags, and
so do the members themselves. The first error is that of a logistic regression. The second shows in how far a training
bag's own label moves its score: in a Bayesian linear model, that is the score's posterior variance times the residual.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from mi_prob.stack.combiner import Combiner
from mi_prob.stack.glm import fit_glm
from mi_prob.stack.losses import Loss, OfClasses, log_odds_against_rest, log_probabilities, residuals_of

# Jeffreys' half a bag of each class. Without it, classes that never overlap would leave the regression no curvature.
_PSEUDO_BAGS = 0.5
_SLOPE_PRIOR_SD = 10.0
# The next three were chosen on simulations. Averaged members err less than each one's posterior says.
_SHARE_OF_INFLUENCE = 0.75
# With many bags, what remains is that no member has the truth's form. That error grows with the scores.
_RELATIVE_ERROR = 0.3
# Scores level off where the truth goes on falling. This is relative to the rarest class's frequency.
_LEAST_RESOLUTION = 0.02


class ProbabilityIntervals(NamedTuple):
    coef: np.ndarray
    """Like the combiner's, but not shrunk towards no signal, since an interval must reach what the data alone say."""
    covariance: np.ndarray
    member_variance: float
    """Of each true score around the combined one, because the members are estimates too."""
    relative_error: float
    """That error's least standard deviation, as a share of what the members add to the log-odds."""
    resolution: float
    """The least probability that the training bags could tell from 0."""

    @classmethod
    def fit(
        cls,
        combiner: Combiner,
        held_out: np.ndarray,
        in_sample: np.ndarray,
        covariates: np.ndarray,
        loss: Loss,
        level_inflation: float,
    ) -> ProbabilityIntervals:
        """From the members' (bags, scores, members) scores; `in_sample` may have only the first bags.

        `level_inflation` is how much more the intercepts and covariates' effects vary than the loss's weights imply.
        """
        combined = (held_out - combiner.centres.T) @ combiner.of_members
        spread = np.sqrt(np.average(np.mean(combined**2, axis=1), weights=loss.weights))
        inverse = 1 / spread if spread else 0.0
        fit = fit_glm(inverse * combined[..., None], covariates, _with_pseudo_bags(loss), precision=_SLOPE_PRIOR_SD**-2)
        covariance = fit.covariance.copy()
        given_slope = np.linalg.inv(np.linalg.inv(covariance)[1:, 1:])
        covariance[1:, 1:] += (level_inflation - 1) * given_slope
        direction = inverse * combiner.of_members
        to_members = linalg.block_diag(direction[:, None], np.eye(len(given_slope)))
        first = slice(len(in_sample))
        moves = (in_sample - held_out[first]) @ (fit.coef[0] * direction)
        residuals = residuals_of(combiner.predict(held_out, covariates), loss.y)
        mistakes = float(loss.weights @ np.mean(residuals**2, axis=1))
        return cls(
            coef=to_members @ fit.coef,
            covariance=to_members @ covariance @ to_members.T,
            member_variance=_SHARE_OF_INFLUENCE * _influence(moves, residuals[first], loss.weights[first]),
            # Without a held-out mistake, nothing speaks against the members' form.
            relative_error=_RELATIVE_ERROR * (1 - 1 / max(mistakes, 1)),
            resolution=_resolution(loss),
        )

    def ends(self, combiner: Combiner, members: np.ndarray, covariates: np.ndarray, prob: float) -> np.ndarray:
        """(bags, codes, 2), from the members' scores. They always hold the combiner's prediction."""
        design = combiner.design(members, covariates)
        scores = design @ self.coef
        log_p = log_probabilities(scores)
        is_own = np.eye(log_p.shape[1], dtype=bool)
        among_rest = special.softmax(np.where(is_own, -np.inf, log_p[:, None]), axis=2)
        slopes = (is_own - among_rest)[..., -scores.shape[1] :]
        along = slopes @ design
        variance = np.maximum(np.sum(along @ self.covariance * along, axis=2), 0)
        n_members = members.shape[2]
        from_members = along[..., :n_members] @ self.coef[:n_members]
        of_estimates = self.member_variance * np.sum(slopes**2, axis=2)
        variance += np.maximum(of_estimates, (self.relative_error * from_members) ** 2)
        half_width = special.ndtri((1 + prob) / 2) * np.sqrt(variance)
        centre = log_odds_against_rest(scores)
        point = log_odds_against_rest(design @ combiner.coef)
        lower = special.expit(np.minimum(centre - half_width, point))
        upper = special.expit(np.maximum(centre + half_width, point))
        lower[lower < self.resolution] = 0
        upper[upper > 1 - self.resolution] = 1
        return np.stack([lower, upper], axis=2)


def _with_pseudo_bags(loss: Loss) -> Loss:
    count = loss.weights.sum()
    n_classes = max(2, loss.y.shape[1])
    return OfClasses((count * loss.y + _PSEUDO_BAGS) / (count + n_classes * _PSEUDO_BAGS), loss.weights)


def _resolution(loss: Loss) -> float:
    frequencies = np.average(loss.y, axis=0, weights=loss.weights)
    rarest = min(frequencies.min(), 1 - frequencies.max())
    return float(max(1 / max(loss.weights.sum(), 2), _LEAST_RESOLUTION * rarest))


def _influence(moves: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> float:
    """How far a bag's score moves, per unit of its held-out residual, when its label joins the training."""
    # Where classes never overlap the residuals vanish, but so few bags cannot show less noise than one mistake's.
    noise = max(np.average(np.mean(residuals**2, axis=1), weights=weights), 1 / weights.sum())
    shared = np.average(np.mean(moves * residuals, axis=1), weights=weights)
    # At most, all of the residual is signal that the members miss.
    return float(np.clip(shared, 0, 1) / noise)
