"""The arithmetic of a meta-regression. Given τ, the coefficients are normal, so only τ needs a grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import optimize, special, stats

from mi_prob.inference.compiling import float64

_N_DRAWS, _N_PROPOSALS, _LEAST_EFFECTIVE = 8000, 400_000, 1000
_N_NODES = 1500
# In asinh(τ / a typical standard error).
_REACH_BEYOND_THE_DATA = 6.0


def log_density(prior: Any, values: np.ndarray) -> np.ndarray:
    with float64():
        is_possible = np.asarray(prior.support(values))
        inside = np.where(is_possible, values, np.asarray(prior.support.feasible_like(values)))
        return np.where(is_possible, prior.log_prob(inside), -np.inf)


class _Given(NamedTuple):
    """For each τ."""

    mean: np.ndarray
    covariance: np.ndarray
    log_likelihood: np.ndarray
    """At that mean."""
    log_marginal: np.ndarray
    """With the coefficients integrated out, which under flat priors is the restricted likelihood."""


class Studies(NamedTuple):
    design: np.ndarray
    y: np.ndarray
    errors: np.ndarray

    @property
    def typical_error(self) -> float:
        return float(np.median(self.errors))

    def log_usual_prior(self, tau: np.ndarray) -> np.ndarray:
        """Flat in asinh(τ / s), as in `EmpiricalBayes`."""
        return -np.log(np.hypot(tau, self.typical_error))

    def given(self, taus: Any, means: Any = 0.0, precisions: Any = 0.0) -> _Given:
        """`means` and `precisions` are of the coefficients' normal priors."""
        units = np.abs(self.design).max(axis=0)
        design = self.design / units
        means, precisions = means * units, precisions / units**2
        weights = 1 / (self.errors**2 + np.reshape(taus, (-1, 1)) ** 2)
        information = (design.T * weights[:, None]) @ design + np.diag(precisions)
        covariance = np.linalg.inv(information)
        mean = np.einsum("tij,tj->ti", covariance, (weights * self.y) @ design + precisions * means)
        squares = np.sum(weights * (self.y - mean @ design.T) ** 2, axis=1) + (mean - means) ** 2 @ precisions
        log_likelihood = (np.log(weights).sum(axis=1) - squares) / 2
        log_marginal = log_likelihood - np.linalg.slogdet(information)[1] / 2
        return _Given(mean / units, covariance / np.outer(units, units), log_likelihood, log_marginal)

    def _edges(self, beyond: float = 0.0) -> np.ndarray:
        reach = np.arcsinh(np.ptp(self.y) / self.typical_error) + 1 + beyond
        return self.typical_error * np.sinh(np.linspace(0, reach, _N_NODES + 1))

    def _best_tau(self, is_restricted: bool) -> float:
        def loss(taus: Any) -> np.ndarray:
            return -(self.given(taus).log_marginal if is_restricted else self.given(taus).log_likelihood)

        edges = self._edges()
        if not (best := int(loss(edges)[:-1].argmin())):
            return 0.0
        near = (edges[best - 1], edges[best + 1])
        options = {"xatol": 1e-9 * edges[best]}
        return float(optimize.minimize_scalar(lambda tau: loss(tau)[0], bounds=near, options=options).x)

    def estimates(self, is_restricted: bool) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and τ, with the standard errors of the former."""
        at_best = self.given(tau := self._best_tau(is_restricted))
        return np.append(at_best.mean[0], tau), np.append(np.sqrt(np.diag(at_best.covariance[0])), np.nan)

    def may_all_agree(self, prob: float) -> bool:
        """Whether a likelihood-ratio test leaves a τ of 0."""
        at_zero, at_best = self.given([0, self._best_tau(True)]).log_marginal
        return bool(2 * (at_best - at_zero) < stats.chi2.ppf(prob, 1))

    def heterogeneity(self) -> list[float]:
        q = np.sum(((self.y - self.design @ self.given(0).mean[0]) / self.errors) ** 2)
        return [q, stats.chi2.sf(q, len(self.y) - self.design.shape[1])]

    def draws(self, priors: Sequence[Any], rng: np.random.Generator) -> np.ndarray:
        """(draws, coefficients + 1). There is a prior or None for each coefficient, and last for τ."""
        *of_coefficients, of_tau = priors
        means, precisions = np.transpose([_normal_near(prior) for prior in of_coefficients])
        others = {k: own for k, own in enumerate(of_coefficients) if own is not None and type(own) is not dist.Normal}
        edges = self._edges(_REACH_BEYOND_THE_DATA)
        if of_tau is not None:
            edges = _refined(edges, of_tau)
        taus = (edges[1:] + edges[:-1]) / 2
        given = self.given(taus, means, precisions)
        log_prior = self.log_usual_prior(taus) if of_tau is None else log_density(of_tau, taus)
        if not np.isfinite(log_prior).any() or (given.log_marginal + log_prior).argmax() == len(taus) - 1:
            raise ValueError("The prior of 'tau' rules out every value that suits these studies. Check its units.")
        count = _N_PROPOSALS if others else _N_DRAWS
        nodes = rng.choice(len(taus), count, p=special.softmax(given.log_marginal + log_prior + np.log(np.diff(edges))))
        roots, noise = np.linalg.cholesky(given.covariance), rng.normal(size=(len(means), count))
        coefs = given.mean[nodes] + sum(roots[nodes, :, k] * own[:, None] for k, own in enumerate(noise))
        draws = np.column_stack([coefs, rng.uniform(edges[nodes], edges[nodes + 1])])
        if not others:
            return draws
        log_weights = sum(
            log_density(own, coefs[:, k]) + precisions[k] * (coefs[:, k] - means[k]) ** 2 / 2
            for k, own in others.items()
        )
        weights = special.softmax(np.maximum(log_weights, -1e300))
        if not np.isfinite(log_weights).any() or 1 / np.sum(weights**2) < _LEAST_EFFECTIVE:
            raise ValueError("The coefficients' priors are too narrow or too far from the studies. Use normal ones.")
        return rng.choice(draws, _N_DRAWS, p=weights)


def _normal_near(prior: Any) -> tuple[float, float]:
    """A mean and a precision. Only a normal prior has one; any other reweighs the draws afterwards."""
    return (float(prior.loc), float(prior.scale) ** -2) if type(prior) is dist.Normal else (0.0, 0.0)


def _refined(edges: np.ndarray, prior: Any) -> np.ndarray:
    """With more nodes around the prior's mode, which may be narrow."""
    best = int(log_density(prior, (edges[1:] + edges[:-1]) / 2).argmax())
    return np.union1d(edges, np.linspace(edges[max(best - 2, 0)], edges[min(best + 3, len(edges) - 1)], 201)[1:-1])
