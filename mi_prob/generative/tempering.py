"""Turn the log-odds of Bayes' rule, which counts correlated features many times over, into probabilities that hold.

A class that lies `gap` below the most likely one gets the log-odds −c·arctan(gap / (c·temperature)) against it, where
c·π/2 is that class's ceiling. So a small gap is divided by the temperature, and the most likely class stays so.
The ceiling is for features that hardly vary in a class, where one unusual value makes a gap of thousands.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from mi_prob.generative.coordinates import hessian, stencil

# Normal priors on the logarithms. They matter where the held-out bags are few, or are all classified correctly.
_TEMPERATURE_SD = 2.0
_USUAL_CEILING = 3.0
_COMMON_CEILING_SD = 1.0
_OWN_CEILING_SD = 0.7
_WIDEST_LOG = 30.0
_STEP = 1e-3


class Tempering(NamedTuple):
    temperature: np.ndarray
    """(draws,)"""
    ceilings: np.ndarray
    """(draws, classes): the most that the log-odds against each class can be. They may be infinite."""
    spread: float = 1.0
    """The factor on a draw's distance from the posterior mean. Evidence that is worth 1/T of its face value has 1/T of
    its variance, while dividing the draws by T would leave them only 1/T²."""

    @classmethod
    def fixed(cls, temperature: float, n_classes: int) -> Tempering:
        return cls(np.array([temperature], float), np.full((1, n_classes), np.inf))

    def log_probabilities(self, joint: np.ndarray, first_draw: int = 0) -> np.ndarray:
        """From (draws, bags, classes) log densities."""
        draws = (first_draw + np.arange(len(joint))) % len(self.temperature)
        gaps = (joint.max(axis=2, keepdims=True) - joint) / self.temperature[draws, None, None]
        if np.isfinite(self.ceilings).all():
            reach = self.ceilings[draws, None] * 2 / np.pi
            gaps = reach * np.arctan(gaps / reach)
        return log_softmax(-gaps, axis=2)


def redundancy(terms: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """How many times over the features count their evidence, from (classes, bags, features) log-likelihoods.

    It is the variance of their sum within the classes, over what that would be if they were independent.
    """
    # Otherwise one wild value would make up both variances.
    evidence = np.arcsinh(terms - terms.mean(axis=0))
    for code in range(len(terms)):
        evidence[:, y == code] -= np.average(evidence[:, y == code], axis=1, weights=weights[y == code])[:, None]
    together = np.sum(evidence.sum(axis=2) ** 2 @ weights)
    apart = np.sum((evidence**2).sum(axis=2) @ weights)
    return float(max(1, together / apart)) if apart > 0 else 1.0


def fit_tempering(
    joint: np.ndarray, y: np.ndarray, weights: np.ndarray, redundancy: float, n_draws: int, seed: int
) -> Tempering:
    """Minimise the log loss of held-out (bags, classes) log densities. For a posterior, draw around that minimum."""
    gaps = joint.max(axis=1, keepdims=True) - joint
    n_classes = gaps.shape[1]
    is_own = y[:, None] == np.arange(n_classes)
    centre = np.log([redundancy, *[_USUAL_CEILING] * n_classes])
    prior_covariance = np.diag([_TEMPERATURE_SD**2, *[_OWN_CEILING_SD**2] * n_classes])
    prior_covariance[1:, 1:] += _COMMON_CEILING_SD**2
    prior_precision = np.linalg.inv(prior_covariance)

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        reach = np.exp(logs[1:]) * 2 / np.pi
        ratios = np.minimum(gaps / np.exp(logs[0]) / reach, 1e100)
        logits = -reach * np.arctan(ratios)
        by_temperature = reach * ratios / (1 + ratios**2)
        log_p = log_softmax(logits, axis=1)
        residuals = weights[:, None] * (np.exp(log_p) - is_own)
        gradient = np.append(np.sum(residuals * by_temperature), np.sum(residuals * (logits + by_temperature), axis=0))
        pull = prior_precision @ (logs - centre)
        return pull @ (logs - centre) / 2 - weights @ log_p[is_own], gradient + pull

    # A temperature below 1 would claim more than Bayes' rule does.
    bounds = [(0, _WIDEST_LOG)] + [(-_WIDEST_LOG, _WIDEST_LOG)] * n_classes
    options = {"ftol": 1e-14, "gtol": 1e-8}
    best = minimize(loss_and_gradient, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    estimate = Tempering(np.exp(best[:1]), np.exp(best[None, 1:]))
    if n_draws == 1:
        return estimate
    tempered = np.ptp(estimate.log_probabilities(joint[None])[0], axis=1)
    typical_temperature = np.median(np.maximum(gaps.max(axis=1), 1e-9) / np.maximum(tempered, 1e-9))
    losses = np.array([loss_and_gradient(best + _STEP * step)[0] for step in stencil(len(best))])
    curvatures, axes = np.linalg.eigh(hessian(losses, len(best)) / _STEP**2)
    noise = np.random.default_rng([seed, 3]).normal(size=(n_draws, len(best)))
    logs = best + noise / np.sqrt(np.maximum(curvatures, _TEMPERATURE_SD**-2)) @ axes.T
    return Tempering(
        np.exp(np.maximum(logs[:, 0], 0)), np.exp(logs[:, 1:]), math.sqrt(max(typical_temperature, redundancy))
    )
