"""The empirical Bayes family of a user's own prior and likelihood, fitted by quadrature."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution, biject_to, constraints

from mi_prob.estimators.families import Arrays, Family, FamilyFit
from mi_prob.inference.calls import Call, Varying, take
from mi_prob.inference.engine import Report
from mi_prob.inference.minimise import Status, Stopping, has_converged
from mi_prob.inference.point import Curvature, Estimates, Task, maximise
from mi_prob.inference.separable import SeparableFit, SeparableFold
from mi_prob.inference.sites import find_space
from mi_prob.models.quadrature import (
    NODES,
    Expectations,
    Hierarchy,
    Observations,
    expected_log_prior,
    marginal,
    place_nodes,
)
from mi_prob.moments import Moments, Scaling
from mi_prob.preparation import Dataset


class Numerical(Family):
    """`prior` gives the kind of distribution and where its parameters start."""

    def __init__(self, prior: Distribution, likelihood: Any, by_em: bool) -> None:
        arguments = prior.get_args()
        if "scale_tril" in arguments:
            arguments = {name: value for name, value in arguments.items() if not name.endswith("_matrix")}
        rebuilds = arguments and set(arguments) <= set(inspect.signature(type(prior)).parameters)
        if not rebuilds or constraints.is_dependent(type(prior).support) or prior.support.is_discrete:
            raise ValueError(
                "The prior must be a plain continuous distribution whose support does not depend on its parameters, "
                "such as dist.Beta(1, 1)."
            )
        if (size := math.prod(biject_to(prior.support).inverse_shape(prior.shape()))) not in NODES:
            raise ValueError(f"Quadrature takes a θ of one or two dimensions; this prior has {size}.")
        self.init = {
            name: np.array(np.broadcast_to(value, prior.batch_shape) if not prior.event_dim else value, float)
            for name, value in arguments.items()
        }
        self.hierarchy = Hierarchy(
            type(prior), tuple((name, value.shape) for name, value in self.init.items()), likelihood
        )
        self.by_em, self.theta_size = by_em, size

    def check(self, values: np.ndarray) -> None:
        with jax.enable_x64(True):
            prior = self.hierarchy.prior(self.init)
            family = self.hierarchy.likelihood(prior.support.feasible_like(np.zeros(prior.shape())))
            if not isinstance(family, Distribution) or family.shape():
                raise ValueError("The likelihood must turn one θ into the NumPyro distribution of one number.")
            wrong = ~np.asarray(family.support(values)) & ~np.isnan(values)
        if wrong.any():
            raise ValueError(f"The value {values[wrong][0]:g} is impossible under {type(family).__name__}.")

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        varies = self.usable(moments, y, weights) & (standardising.inverse_scale > 0)
        return SeparableFold(weights, Scaling(np.zeros(len(varies)), 1.0 * varies), {}, {})

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return params

    def fit(
        self, data: Dataset, y: np.ndarray, folds: Sequence[SeparableFold], max_iter: int, tol: float, report: Report
    ) -> list[SeparableFit]:
        shape = (len(folds), y.max() + 1, data.features.shape[1])
        feature_of = np.indices(shape)[2].ravel()
        weights = np.array(
            [folds[f].weights * (y == c) * folds[f].scaling.inverse_scale[j] for f, c, j in np.ndindex(shape)]
        )
        batch = _observations(data, Varying(data.features.T.astype(float), feature_of), Varying.each(weights))
        limits = tol * weights.sum(axis=1)
        with jax.enable_x64(True):
            if self.by_em:
                runs = [self._em(take(batch, k), max_iter, limit) for k, limit in enumerate(limits)]
                found = jax.tree.map(lambda *parts: np.concatenate(parts), *(estimates for estimates, _ in runs))
                # A problem that has stopped keeps its last value.
                longest = max(len(path) for _, path in runs)
                self.path = np.sum([np.pad(path, (0, longest - len(path)), "edge") for _, path in runs], axis=0)
            else:
                found = self._maximise(
                    marginal, batch, self.init, Stopping(max_iter, Varying.each(limits), 1e-15), len(limits), report
                )
        if not np.isfinite(found.objective).all():
            raise ValueError(
                "The likelihood is not finite under this prior. Every θ in the prior's support must be valid for the "
                "likelihood, and the prior's parameters should start near the data."
            )
        found = jax.tree.map(lambda values: values.reshape(shape + values.shape[1:]), found)
        return [
            SeparableFit(f.params, f.objective, has_converged(f.status), f.n_iter)
            for f in map(found.pick, range(len(folds)))
        ]

    def _maximise(
        self,
        model: Any,
        batch: Any,
        start: Arrays,
        stopping: Stopping,
        count: int = 1,
        report: Report = lambda share: None,
    ) -> Estimates:
        call = Call.of(model, batch, None, {"hierarchy": self.hierarchy})
        task = Task(call, start, stopping._replace(ftol=Varying.each(np.full(count, stopping.ftol))))
        return maximise(task, find_space(take(call, 0)), count, 1, Curvature(memory=10), report=report)

    def _em(self, batch: Observations, max_iter: int, limit: float) -> tuple[Estimates, list[float]]:
        """It has converged when an M step finds nothing to do: the gradient there is the likelihood's own."""
        delta, path, status = self.init, [], Status.ITERATION_LIMIT
        while True:
            theta, shares, log_likelihood = _expect(self.hierarchy, 1, batch, delta)
            path.append(float(batch.weights @ np.asarray(log_likelihood)))
            if len(path) > max_iter:
                break
            step = self._maximise(
                expected_log_prior, Expectations(theta, shares, batch.weights), delta, Stopping(100, limit, 1e-15)
            )
            if not step.n_iter[0]:
                status = Status(int(step.status[0]))
                break
            delta = step.pick(0).params
        params = {name: values[None] for name, values in delta.items()}
        return Estimates(params, np.array([-path[-1]]), np.array([status]), np.array([len(path) - 1])), path

    def _posteriors(self, fitted: FamilyFit, data: Dataset, code: int, fineness: int) -> list[Any]:
        self.check(data.features)
        results = []
        with jax.enable_x64(True):
            for feature, values in enumerate(data.features.T):
                batch = _observations(
                    data, values.astype(float), np.full(len(data.sizes), fitted.fold.scaling.inverse_scale[feature])
                )
                delta = {name: estimates[code, feature] for name, estimates in fitted.fit.params.items()}
                results.append(jax.device_get(_expect(self.hierarchy, fineness, batch, delta)))
        return results

    def record(self, fitted: FamilyFit, data: Dataset, names: tuple[str, ...]) -> list[np.ndarray]:
        if names != ("feature_log_likelihood",):
            raise ValueError("With a prior and likelihood of your own, get the bags' posteriors from EmpiricalBayes.")
        per_class = [
            [part[2] for part in self._posteriors(fitted, data, code, 1)] for code in range(len(fitted.fit.objective))
        ]
        return [np.transpose(per_class, (0, 2, 1)) * fitted.fold.scaling.inverse_scale]

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float) -> list[np.ndarray]:
        # Quantiles need closer nodes than an integral does.
        fineness = 2 if self.hierarchy.prior(self.init).event_dim else 8
        per_feature = [
            _describe(theta, shares, prob) for theta, shares, _ in self._posteriors(fitted, data, 0, fineness)
        ]
        return list(np.stack(per_feature, axis=2))


def _observations(data: Dataset, values: Any, weights: Any) -> Observations:
    return Observations(values, np.repeat(np.arange(len(data.sizes)), data.sizes), weights)  # type: ignore[arg-type]


@partial(jax.jit, static_argnums=(0, 1))
def _expect(hierarchy: Hierarchy, fineness: int, batch: Observations, delta: Arrays) -> tuple[Any, Any, Any]:
    prior = hierarchy.prior(delta)
    theta, log_weight = place_nodes(batch, prior, hierarchy.likelihood, fineness)
    joint = log_weight + prior.log_prob(theta)
    return theta, jax.nn.softmax(joint, axis=0), jax.nn.logsumexp(joint, axis=0)


def _describe(theta: np.ndarray, shares: np.ndarray, prob: float) -> np.ndarray:
    """Mean, standard deviation and interval from weighted nodes."""
    shares = np.broadcast_to(shares.reshape(shares.shape + (1,) * (theta.ndim - 2)), theta.shape)
    mean = (shares * theta).sum(axis=0)
    ends = np.empty((2, *mean.shape))
    for index in np.ndindex(mean.shape):
        values, weights = theta[:, *index], shares[:, *index]
        values, level_of = np.unique(values, return_inverse=True)
        weights = np.bincount(level_of, weights)
        ends[:, *index] = np.interp([(1 - prob) / 2, (1 + prob) / 2], np.cumsum(weights) - weights / 2, values)
    return np.stack([mean, np.sqrt((shares * (theta - mean) ** 2).sum(axis=0)), *ends])
