"""A generalised linear model of the labels on some scores, whose slopes are not negative, and on the covariates."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from mi_prob.stack.losses import Loss

COVARIATE_PRIOR_SD = 2.5
_INTERCEPT_PRIOR_SD = 5.0


class GlmFit(NamedTuple):
    coef: np.ndarray
    covariance: np.ndarray
    """By Laplace's approximation."""
    loss: float
    """Without the prior."""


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
    precisions = np.concatenate([np.full(n_slopes, precision), of_fixed])
    centre = np.concatenate([np.broadcast_to(usual, n_slopes), 0 * of_fixed])

    def objective(coef: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = loss(design @ coef)
        return value + precisions @ (coef - centre) ** 2 / 2, slopes.ravel() @ flat + precisions * (coef - centre)

    bounds = [(0, None)] * n_slopes + [(None, None)] * len(of_fixed)
    options = {"ftol": 1e-15, "gtol": 1e-8, "maxcor": 30}
    coef = optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    curvature = flat.T @ (loss.curvature(design @ coef) @ design).reshape(flat.shape)
    return GlmFit(coef, np.linalg.inv(curvature + np.diag(precisions)), loss(design @ coef)[0])
