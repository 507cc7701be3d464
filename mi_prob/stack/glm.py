"""A generalised linear model of the labels on some scores, whose slopes are not negative, and on the covariates."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from mi_prob.stack.losses import Loss

COVARIATE_PRIOR_SD = 2.5
_INTERCEPT_PRIOR_SD = 5.0


class GlmFit(NamedTuple):
    coef: np.ndarray
    sites: np.ndarray
    """The likelihood's own parameters."""
    covariance: np.ndarray
    """Of both, by Laplace's approximation."""
    loss: float
    """Without the coefficients' prior."""

    def predict(self, scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        return design_matrix(scores, covariates) @ self.coef


def design_matrix(scores: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """(bags, scores, coefficients). Each score has an intercept and coefficients of the covariates of its own."""
    count, width = scores.shape[:2]
    fixed = np.column_stack([np.ones(count), covariates])
    return np.concatenate([scores, np.einsum("kl,bc->bklc", np.eye(width), fixed).reshape(count, width, -1)], axis=2)


def fit_glm(
    scores: np.ndarray, covariates: np.ndarray, loss: Loss, usual: np.ndarray | float = 0.0, precision: float = 0
) -> GlmFit:
    """`scores` are (bags, scores, slopes). The slopes' prior is normal around `usual`, and cut off at 0."""
    design = design_matrix(scores, covariates)
    flat = design.reshape(-1, design.shape[2])
    _, width, n_slopes = scores.shape
    of_fixed = np.tile([_INTERCEPT_PRIOR_SD, *[COVARIATE_PRIOR_SD] * covariates.shape[1]], width) ** -2
    of_sites = np.zeros(loss.n_sites)  # The loss has their priors.
    precisions = np.concatenate([np.full(n_slopes, precision), of_fixed, of_sites])
    centre = np.concatenate([np.broadcast_to(usual, n_slopes), 0 * of_fixed, of_sites])

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        coef, sites = np.split(vector, [flat.shape[1]])
        found = loss(design @ coef, sites)
        gradient = np.concatenate([found.of_scores.ravel() @ flat, found.of_sites])
        return found.value + precisions @ (vector - centre) ** 2 / 2, gradient + precisions * (vector - centre)

    bounds = [(0, None)] * n_slopes + [(None, None)] * (len(centre) - n_slopes)
    options = {"ftol": 1e-15, "gtol": 1e-8, "maxcor": 30}
    best = optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    coef, sites = np.split(best, [flat.shape[1]])
    covariance = np.linalg.inv(loss.curvature(design, coef, sites) + np.diag(precisions))
    return GlmFit(coef, sites, covariance, loss(design @ coef, sites).value)
