"""Semi-MI: instances have labels of their own, and each bag its own coefficients, which are integrated out."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions import Distribution, constraints
from scipy.stats import qmc

from mi_prob.batch import Batch
from mi_prob.models.linear import covariate_effect
from mi_prob.models.priors.distributions import sample_array
from mi_prob.models.priors.linear import INTERCEPT_PRIOR_SD
from mi_prob.outcomes.classes import BagLabel

MOST_VARYING = 15
_POINTS = 32
_MOST_NEWTON_STEPS = 50


def semi_mi(
    batch: Batch,
    y: Array | None = None,
    *,
    varying: Any = None,
    context: bool = True,
    prior: Distribution | None = None,
    intercept_prior: Distribution | None = None,
    context_prior: Distribution | None = None,
    bag_sd_prior: Distribution | None = None,
    covariate_prior: Distribution | None = None,
) -> None:
    """Logistic regression with coefficients per bag, on standardised features. `y` has a 0 or 1 per instance.

        b ~ Normal(context_coef · bag's mean, bag_sd), for each bag
        y ~ Bernoulli(σ(intercept + coef·x + b·(1, x[varying]) + covariate_coef·u))

    `varying` holds the positions of the features whose coefficients differ between bags, by default all. The default
    priors are Normal(0, 0.5) on `coef` and `context_coef`, Normal(0, 5) on the intercept and HalfNormal(1) on `bag_sd`.
    "instance_logit" holds each instance's log-odds in a new bag, over all values of b.
    """
    features = batch.features
    design = jnp.column_stack([jnp.ones(batch.n_instances), features if varying is None else features[:, varying]])
    logit = numpyro.sample("intercept", intercept_prior or dist.Normal(0.0, INTERCEPT_PRIOR_SD))
    logit += batch.dot(sample_array("coef", prior or dist.Normal(0.0, 0.5), batch.n_features))
    if context:
        shape = (design.shape[1], batch.n_features)
        weights = sample_array("context_coef", context_prior or dist.Normal(0.0, 0.5), *shape)
        logit += jnp.sum(design * batch.repeat(batch.segment_mean(features) @ weights.T), axis=1)
    logit += batch.repeat(jnp.zeros(batch.n_bags) + covariate_effect(batch, covariate_prior))
    spread = design * sample_array("bag_sd", bag_sd_prior or dist.HalfNormal(1.0), design.shape[1])
    numpyro.deterministic("instance_logit", _marginal_logit(logit, jnp.sqrt(jnp.sum(spread**2, axis=1))))
    numpyro.sample("y", InstanceLabels(logit, spread, batch), obs=y)


class InstanceLabels(Distribution):
    """Labels ~ Bernoulli(σ(logit + spread·e)), with one standard normal vector e per bag.

    A value holds all instances' labels, and `log_prob` gives each bag's. The integral over e is Laplace's
    approximation, corrected by importance sampling at fixed points.
    """

    support = constraints.dependent
    pytree_data_fields = ("logit", "spread", "batch")

    def __init__(self, logit: Array, spread: Array, batch: Batch) -> None:
        self.logit, self.spread, self.batch = logit, spread, batch
        super().__init__((batch.n_bags,), (batch.n_instances,), validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        of_bags, of_labels = jax.random.split(key)
        effects = jax.random.normal(of_bags, (*sample_shape, self.batch.n_bags, self.spread.shape[1]))
        logit = self.logit + jnp.sum(self.spread * effects[..., self.batch.segment_ids, :], axis=-1)
        return jax.random.bernoulli(of_labels, jax.nn.sigmoid(logit)).astype(int)

    def log_prob(self, value: Array) -> Array:
        mode = lax.stop_gradient(self)._mode(value)
        # From the mode, a Newton step has the mode's first derivatives, and two have its second too.
        for _ in range(2):
            mode += self._newton_step(mode, value)
        root = _inverse_root(self._precision(mode))
        points = _points(mode.shape[1])
        log_weights = self._log_joint(mode[..., None] + root @ points.T, value) + (points**2).sum(axis=1) / 2
        log_volume = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        return jax.nn.logsumexp(log_weights, axis=1) - np.log(len(points)) + log_volume

    def _logits(self, effects: Array) -> Array:
        """(instances, points) from (bags, size, points)."""
        return self.logit[:, None] + jnp.sum(self.spread[..., None] * self.batch.repeat(effects), axis=1)

    def _log_joint(self, effects: Array, value: Array) -> Array:
        labels = BagLabel(self._logits(effects), validate_args=False).log_prob(value[:, None])
        return self.batch.segment_sum(labels) - jnp.sum(effects**2, axis=1) / 2

    def _precision(self, effects: Array) -> Array:
        p = jax.nn.sigmoid(self._logits(effects[..., None]))
        outer = (p * (1 - p) * self.spread)[:, :, None] * self.spread[:, None]
        return self.batch.segment_sum(outer) + jnp.eye(effects.shape[1])

    def _newton_step(self, effects: Array, value: Array) -> Array:
        residual = value[:, None] - jax.nn.sigmoid(self._logits(effects[..., None]))
        slope = self.batch.segment_sum(residual * self.spread) - effects
        root = _inverse_root(self._precision(effects))
        return jnp.sum(root * jnp.sum(root * slope[..., None], axis=1)[:, None], axis=2)

    def _mode(self, value: Array) -> Array:
        """Newton's method, in which a bag whose step went downhill tries a shorter one."""

        def improve(state: Any) -> Any:
            count, effects, height, length, _ = state
            step = self._newton_step(effects, value)
            tried = effects + length[:, None] * step
            new_height = self._log_joint(tried[..., None], value)[:, 0]
            better = new_height >= height - 1e-9
            effects, height = jnp.where(better[:, None], tried, effects), jnp.where(better, new_height, height)
            return count + 1, effects, height, jnp.where(better, 1, length / 4), jnp.abs(step).max()

        zero = jnp.zeros((self.batch.n_bags, self.spread.shape[1]))
        start = (0, zero, self._log_joint(zero[..., None], value)[:, 0], jnp.ones(len(zero)), jnp.inf)
        return lax.while_loop(lambda state: (state[0] < _MOST_NEWTON_STEPS) & (state[-1] > 1e-3), improve, start)[1]


def _inverse_root(precision: Array) -> Array:
    """The upper triangular R with R Rᵀ the inverse, for many small matrices, by Gram–Schmidt in their metric.

    LAPACK would take them one call at a time.
    """
    size = precision.shape[1]

    def next_column(root: Array, column: Array) -> tuple[Array, None]:
        unit = jnp.arange(size) == column
        overlap = jnp.sum(root * precision[:, :, column, None], axis=1)
        direction = unit - jnp.sum(root * overlap[:, None], axis=2)
        length = jnp.sqrt(precision[:, column, column] - jnp.sum(overlap**2, axis=1))
        return root + (direction / length[:, None])[..., None] * unit, None

    return lax.scan(next_column, jnp.zeros_like(precision), jnp.arange(size))[0]


@cache
def _points(size: int) -> np.ndarray:
    """Quasi-random normal points, mirrored and whitened, so that their first three moments are exact."""
    count = _POINTS // 2 * (1 if size <= 4 else 2)
    half = qmc.MultivariateNormalQMC(np.zeros(size), seed=0).random(count)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / count)).T
    return np.concatenate([half, -half])


def _marginal_logit(logit: Array, sd: Array) -> Array:
    """The log-odds of E σ(logit + sd·e), for standard normal e."""
    nodes = np.linspace(-6, 6, 61)
    odds = jnp.exp(jnp.clip(logit[:, None] + sd[:, None] * nodes, -60, 60))
    against = np.exp(-(nodes**2) / 2) / (1 + odds)
    return jnp.log(jnp.sum(odds * against, axis=1) / jnp.sum(against, axis=1))
