"""The empirical Bayes family of a user's own prior and likelihood, fitted by quadrature."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions import Distribution, biject_to, constraints
from scipy.special import ndtri

from mi_prob._support.progress import Report
from mi_prob.batch import Dataset, Moments, Scaling
from mi_prob.generative import delta_method
from mi_prob.generative.coordinates import is_real
from mi_prob.generative.families import Arrays, FamilyFit
from mi_prob.generative.shrinking import ShrinkingFamily
from mi_prob.inference.calls import Call, PerProblem, take
from mi_prob.inference.compiling import compiled, float64, meaning
from mi_prob.inference.per_feature.target import Problems, SeparableFit, SeparableFold, as_fits
from mi_prob.inference.solver.lanes import Curvature, Optima, Solver, Task, maximise
from mi_prob.inference.solver.minimise import Status, Stopping
from mi_prob.inference.tracing import find_space
from mi_prob.models.features import quadrature
from mi_prob.models.features.quadrature import (
    NODES,
    Expectations,
    Hierarchy,
    Observations,
    log_prob_of,
    marginal,
    moment_of,
    place_nodes,
)

_CURVATURE = Curvature(memory=10)
# By the dimension of θ: over how many draws of δ the bags' posteriors are mixed.
_DRAWS_FOR_BAGS = {1: 250, 2: 25}


class Numerical(ShrinkingFamily):
    """`prior` gives the kind of distribution and where its parameters start."""

    # Each point costs a quadrature.
    points_per_round = (64, 256)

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
        shapes = tuple((name, value.shape) for name, value in self.init.items())
        self.hierarchy = Hierarchy(type(prior), shapes, likelihood)
        self.by_em, self.theta_size, self.parameters = by_em, size, tuple(self.init)

    def _as_it_is_now(self) -> Hierarchy:
        """For compiled code. The likelihood is the user's, and may have changed."""

        def terms(delta: Arrays, value: Any) -> Any:
            prior = self.hierarchy.prior(delta)
            theta = jnp.full(prior.shape(), value)
            family = self.hierarchy.likelihood(theta)
            return {f"{type(prior)} {type(family)}": (prior.log_prob(theta), log_prob_of(family, value))}

        return replace(self.hierarchy, meaning=meaning(terms, self.init, np.zeros(())))

    def check(self, data: Dataset) -> None:
        values = np.asarray(data.features)
        with float64():
            prior = self.hierarchy.prior(self.init)
            family = self.hierarchy.likelihood(prior.support.feasible_like(np.zeros(prior.shape())))
            if not isinstance(family, Distribution) or family.shape():
                raise ValueError("The likelihood must turn one θ into the NumPyro distribution of one number.")
            wrong = ~np.asarray(family.support(values)) & ~np.isnan(values)
        if wrong.any():
            raise ValueError(f"The value {values[wrong][0]:g} is impossible under {type(family).__name__}.")

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        varies = self.usable(moments, y, weights) & (standardising.inverse_scale > 0)
        start = {name: np.broadcast_to(own, (y.max() + 1, len(varies), *own.shape)) for name, own in self.init.items()}
        return SeparableFold(weights, Scaling(np.zeros(len(varies)), 1.0 * varies), start, {})

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return params

    def as_declared(self, fold: SeparableFold, params: Arrays) -> Arrays:
        return {name: params[name] for name in self.parameters}

    def from_declared(self, fold: SeparableFold, declared: Arrays) -> Arrays:
        return declared

    def support(self, name: str) -> constraints.Constraint:
        return self.priors[name].support if name in self.priors else self.hierarchy.prior_type.arg_constraints[name]

    @property
    def spread_parameters(self) -> tuple[str, ...]:
        supports = self.hierarchy.prior_type.arg_constraints
        return tuple(name for name in self.parameters if not is_real(supports[name]))

    def check_prior(self, name: str, prior: Distribution) -> None:
        support = self.hierarchy.prior_type.arg_constraints[name]
        if support is constraints.positive and np.any(prior.support(-1e-9)):
            raise ValueError(f"The prior of {name!r} must be of positive numbers, such as dist.HalfNormal(1).")

    def _default_prior(self, name: str) -> Distribution:
        """Wide around the start: heavy-tailed for a location, whose units are unknown, else on a log-like scale."""
        start, support = self.init[name], self.hierarchy.prior_type.arg_constraints[name]
        if is_real(support):
            return dist.StudentT(3.0, start, 10 * np.maximum(np.abs(start), 1))
        transform = biject_to(support)
        centre = transform.inv(start)
        return dist.TransformedDistribution(dist.Normal(centre, 2.0).to_event(np.ndim(centre)), transform)

    def problems(self, data: Dataset, y: np.ndarray, folds: Sequence[SeparableFold], flat: bool) -> Problems:
        shape = (len(folds), y.max() + 1, data.features.shape[1])
        feature_of = np.indices(shape)[2].ravel()
        weights = np.array(
            [folds[f].weights * (y == c) * folds[f].scaling.inverse_scale[j] for f, c, j in np.ndindex(shape)]
        )
        weights *= np.reshape([fold.discounts(shape[1:]) for fold in folds], (-1, 1))
        batch = _observations(data, PerProblem(data.features.T.astype(float), feature_of), PerProblem.each(weights))
        with float64():
            priors = ({} if flat else {name: self._default_prior(name) for name in self.parameters}) | dict(self.priors)
            call = Call.of(marginal, batch, None, {"hierarchy": self._as_it_is_now(), "priors": priors})
        return Problems(call, self.init, weights.sum(axis=1), shape, 1, _CURVATURE)

    def stored(self, fit: SeparableFit) -> SeparableFit:
        return fit

    def maximise(self, problems: Problems, solver: Solver, report: Report) -> list[SeparableFit]:
        if not self.by_em:
            return super().maximise(problems, solver, report)
        limits = solver.tol * problems.total_weight
        runs = [self._em(take(problems.call.batch, k), solver.max_iter, limit) for k, limit in enumerate(limits)]
        found = jax.tree.map(lambda *parts: np.concatenate(parts), *(estimates for estimates, _ in runs))
        # A problem that has stopped keeps its last value.
        longest = max(len(path) for _, path in runs)
        padded = [np.pad(path, (0, longest - len(path)), "edge") for _, path in runs]
        paths = np.reshape(padded, (problems.shape[0], -1, longest))
        fits = zip(as_fits(found, problems.shape), paths.sum(axis=1), strict=True)
        return [fit._replace(path=path) for fit, path in fits]

    def _em(self, batch: Observations, max_iter: int, limit: float) -> tuple[Optima, list[float]]:
        """It has converged when an M step finds nothing to do: the gradient there is the likelihood's own."""
        delta, path, status, hierarchy = self.init, [], Status.ITERATION_LIMIT, self._as_it_is_now()
        while True:
            theta, shares, log_likelihood = _expect(hierarchy, 1, batch, delta)
            path.append(float(batch.weights @ np.asarray(log_likelihood)))
            if len(path) > max_iter:
                break
            hyper = {"hierarchy": hierarchy, "priors": self.priors}
            call = Call.of(quadrature.expected_log_prior, Expectations(theta, shares, batch.weights), None, hyper)
            stopping = Stopping(100, PerProblem.each(np.array([limit])), 1e-15)
            step = maximise(Task(call, delta, stopping), find_space(call), 1, 1, _CURVATURE)
            if not step.n_iter[0]:
                status = Status(int(step.status[0]))
                break
            delta = step.pick(0).params
        params = {name: values[None] for name, values in delta.items()}
        return Optima(params, np.array([-path[-1]]), np.array([status]), np.array([len(path) - 1])), path

    def _on_feature(self, fold: SeparableFold, params: Arrays, data: Dataset, feature: int, each: Any) -> Any:
        """`each(batch, deltas)` for one feature, where the deltas are the rows of `params`."""
        weights = np.full(len(data.sizes), fold.scaling.inverse_scale[feature])
        batch = _observations(data, data.features[:, feature].astype(float), weights)
        return jax.device_get(each(batch, {name: values[:, feature] for name, values in params.items()}))

    def record(self, fold: SeparableFold, params: Arrays, data: Dataset, names: tuple[str, ...]) -> list[np.ndarray]:
        if names != ("feature_log_likelihood",):
            raise ValueError("With a prior and likelihood of your own, get the bags' posteriors from EmpiricalBayes.")
        each = partial(_log_likelihood_of_each, self._as_it_is_now())
        per_feature = [self._on_feature(fold, params, data, feature, each) for feature in range(data.features.shape[1])]
        return [np.stack(per_feature, axis=2) * fold.scaling.inverse_scale]

    def _nodes(self, fitted: FamilyFit, data: Dataset) -> Iterator[tuple[Arrays, np.ndarray, np.ndarray]]:
        """Per feature: the first δ, and the nodes of all draws with their posterior probabilities."""
        # Quantiles need closer nodes than an integral does, unless the nodes of many draws mix.
        fineness = 1 if fitted.n_draws > 1 else 2 if self.hierarchy.prior(self.init).event_dim else 8
        step = max(1, fitted.n_draws // _DRAWS_FOR_BAGS[self.theta_size])
        params = {name: values[::step, 0] for name, values in fitted.fit.params.items()}
        each = partial(_expect_each, self._as_it_is_now(), fineness)
        for feature in range(data.features.shape[1]):
            theta, shares, _ = self._on_feature(fitted.fold, params, data, feature, each)
            yield _delta_of(fitted, feature), np.concatenate(theta), np.concatenate(shares) / len(shares)

    def signal_to_noise(self, fitted: FamilyFit, data: Dataset) -> Callable[[FamilyFit], np.ndarray]:
        """On the unconstrained scale of θ, where a bag's error is that of its likelihood around its estimate."""
        hierarchy, typical = self._as_it_is_now(), []
        for feature, (delta, theta, shares) in enumerate(self._nodes(fitted, data)):
            batch = _observations(data, data.features[:, feature].astype(float), fitted.weights)
            information = np.asarray(_information(hierarchy, batch, delta, theta, shares))
            is_informative = np.isfinite(information) & (information > 0) & (fitted.weights > 0)[:, None]
            weights = fitted.weights[:, None] * is_informative
            logs = np.log(np.where(is_informative, information, 1))
            typical.append(np.exp((weights * logs).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)))

        def ratio(draws: FamilyFit) -> np.ndarray:
            deltas = {name: np.concatenate(values[:, 0]) for name, values in draws.fit.params.items()}
            variances = np.asarray(_unconstrained_variances(hierarchy, deltas))
            return variances.reshape(draws.n_draws, len(typical), -1) * np.array(typical)

        return ratio

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float | None, uncertainty: Any = None) -> Any:
        self.check(data)
        per_feature, hierarchy = [], self._as_it_is_now()
        for feature, (delta, theta, shares) in enumerate(self._nodes(fitted, data)):
            per_feature.append(_describe(theta, shares, prob or 0.5))
            if uncertainty is not None:
                wider = np.asarray(delta_method.widened(hierarchy, delta, theta, shares, uncertainty[feature]))
                per_feature[-1][1:] = _describe(wider, shares, prob or 0.5)[1:]
        return list(np.stack(per_feature, axis=2))

    def moments_of_theta(self, fitted: FamilyFit) -> tuple[np.ndarray, np.ndarray]:
        deltas = {name: values[:, 0] for name, values in fitted.fit.params.items()}
        return jax.device_get(_moments_of_theta(self._as_it_is_now(), deltas))

    def spread_of_prior_mean(self, fitted: FamilyFit, uncertainty: np.ndarray, prob: float) -> list[np.ndarray]:
        spread = partial(delta_method.spread_of_mean, self._as_it_is_now())
        found = [spread(_delta_of(fitted, k), own, ndtri((1 + prob) / 2)) for k, own in enumerate(uncertainty)]
        return list(np.stack(jax.device_get(found), axis=1))

    def replicate(self, fitted: FamilyFit, data: Dataset, seed: int) -> np.ndarray:
        means, hierarchy = [], self._as_it_is_now()
        with float64():
            for feature, values in enumerate(data.features.T):
                batch = _observations(data, values.astype(float), np.ones(len(data.sizes)))
                deltas = {name: draws[:, 0, feature] for name, draws in fitted.fit.params.items()}
                keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), feature), fitted.n_draws)
                means.append(np.asarray(_replicate(hierarchy, batch, deltas, keys)))
        return np.stack(means, axis=2)


def _delta_of(fitted: FamilyFit, feature: int) -> Arrays:
    return {name: values[0, 0, feature] for name, values in fitted.fit.params.items()}


@compiled(1)
def _moments_of_theta(hierarchy: Hierarchy, deltas: Arrays) -> tuple[Array, Array]:
    def moments(delta: Arrays) -> tuple[Array, Array]:
        prior = hierarchy.prior(delta)
        return moment_of(prior, "mean"), moment_of(prior, "variance")

    return jax.vmap(jax.vmap(moments))(deltas)


@compiled(1)
def _unconstrained_variances(hierarchy: Hierarchy, deltas: Arrays) -> Array:
    """(deltas, components): those of θ's prior, which is the posterior of a bag without values."""
    empty = Observations(jnp.full(1, jnp.nan), jnp.zeros(1, int), jnp.ones(1))

    def variance(delta: Arrays) -> Array:
        theta, shares, _ = _expect.function(hierarchy, 1, empty, delta)
        nodes = biject_to(hierarchy.prior(delta).support).inv(theta).reshape(len(theta), -1)
        return shares[:, 0] @ (nodes - shares[:, 0] @ nodes) ** 2

    return lax.map(variance, deltas)


@compiled(1)
def _information(hierarchy: Hierarchy, batch: Observations, delta: Arrays, theta: Array, shares: Array) -> Array:
    """(bags, components): the curvature of each bag's log-likelihood at its posterior mean of unconstrained θ."""
    transform = biject_to(hierarchy.prior(delta).support)
    centres = jnp.einsum("nb,nb...->b...", shares, transform.inv(theta))

    def of_instance(centre: Array, value: Array) -> Array:
        def log_prob(flat: Array) -> Array:
            return log_prob_of(hierarchy.likelihood(transform(flat.reshape(centre.shape))), value)

        return jnp.where(jnp.isnan(value), 0, jnp.diag(jax.hessian(log_prob)(centre.ravel())))

    terms = jax.vmap(of_instance)(centres[batch.segment_ids], batch.values)
    return jnp.abs(jax.ops.segment_sum(terms, batch.segment_ids, len(batch.weights)))


def _observations(data: Dataset, values: Any, weights: Any) -> Observations:
    return Observations(values, np.repeat(np.arange(len(data.sizes)), data.sizes), weights)  # type: ignore[arg-type]


@compiled(2)
def _expect(hierarchy: Hierarchy, fineness: int, batch: Observations, delta: Arrays) -> tuple[Any, Any, Any]:
    prior = hierarchy.prior(delta)
    theta, log_weight = place_nodes(batch, prior, hierarchy.likelihood, fineness)
    joint = log_weight + prior.log_prob(theta)
    return theta, jax.nn.softmax(joint, axis=0), jax.nn.logsumexp(joint, axis=0)


@compiled(2)
def _expect_each(hierarchy: Hierarchy, fineness: int, batch: Observations, deltas: Arrays) -> tuple[Any, Any, Any]:
    return lax.map(partial(_expect.function, hierarchy, fineness, batch), deltas)


@compiled(1)
def _log_likelihood_of_each(hierarchy: Hierarchy, batch: Observations, deltas: Arrays) -> Any:
    return lax.map(lambda delta: _expect.function(hierarchy, 1, batch, delta)[2], deltas)


@compiled(1)
def _replicate(hierarchy: Hierarchy, batch: Observations, deltas: Arrays, keys: Any) -> Any:
    total = partial(jax.ops.segment_sum, segment_ids=batch.segment_ids, num_segments=len(batch.weights))
    observed = 1.0 * ~jnp.isnan(batch.values)

    def means(pair: Any) -> Any:
        delta, keys = pair[0], jax.random.split(pair[1], len(observed) + 1)
        theta = hierarchy.prior(delta).sample(keys[0], batch.weights.shape)[batch.segment_ids]
        values = jax.vmap(lambda own, key: hierarchy.likelihood(own).sample(key))(theta, keys[1:])
        return total(values * observed) / total(observed)

    return lax.map(means, (deltas, keys))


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
