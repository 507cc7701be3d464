"""Pooling rules: how the scores of a bag's instances make the bag's. These work on the scores as they are.

The rules are frozen dataclasses, so that equal rules share compiled code.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution

from mi_prob._support.logspace import log_probabilities
from mi_prob.batch import Batch, along_rows
from mi_prob.models.priors.distributions import ClosedExponential, Ridge, sample_array


class Pooling:
    """Subclass this and write `pool` to get a rule for regression, two classes and several.

    Two classes pool the instances' log-odds, and several their log probabilities. A rule may have `numpyro.sample`
    sites of its own. Called as `rule(log_p, log_not_p, batch)`, any rule gives each bag's log P and log(1 − P).

    A rule that has coefficients of its own for the features names them in `ridges`, and writes `pool_with` in place of
    `pool`. The estimators fit, tune and report them.
    """

    needs_probabilities: ClassVar[bool] = False
    needs_only_bag_means: ClassVar[bool] = False
    treats_classes_alike: ClassVar[bool] = False
    """Whether negated scores give the negated result, so that it does not matter which class is the positive one."""
    averages_scores: ClassVar[bool] = False
    """Whether one infinite score, as of an instance at a concept's centre, spoils the fit."""
    adds_up: ClassVar[bool] = False
    """Whether it grows with the bag's size. The model then gives the bag an intercept too, the site "offset"."""
    bounded_sites: ClassVar[tuple[str, ...]] = ()
    records_attention: ClassVar[bool] = False
    """Whether it is a weighted mean of the scores, and records the weights as the site "instance_attention"."""
    formula: ClassVar[str] = "pool(z)"
    """The bag's score from its instances' scores, as a fitted model prints it."""
    _reads_features: ClassVar[bool] = True
    _picks_the_highest: ClassVar[bool] = False
    _sites_per_unit_of_score: ClassVar[tuple[str, ...]] = ()
    _emphasised_site: ClassVar[str | None] = None
    """For a rule that is made of sums: the coefficients whose products say which instances matter."""

    def __init_subclass__(cls) -> None:
        # A subclass may pool by more than sums, so it does not inherit the claim.
        cls._emphasised_site = vars(cls).get("_emphasised_site")

    @property
    def ridges(self) -> Mapping[str, float | str]:
        """For each set of the rule's own coefficients, its name and its ridge or "auto".

        The set "gate" is the site "gate_coef", and a fitted estimator has `gate_coef_` and `gate_ridge_`.
        """
        return {}

    def usual_ridge(self, n_features: Any) -> Any:
        """Where the search for an "auto" ridge begins. By default, the products then have a variance of about 2."""
        return n_features / 4

    def start(self, coef: np.ndarray, sign: float) -> Mapping[str, np.ndarray]:
        """Where the rule's own coefficients start, by name. The default is 0.

        `coef` has the scores' coefficients from a first fit, under a smooth maximum if `sign` is 1 and under a smooth
        minimum if it is −1.
        """
        return dict.fromkeys(self.ridges, np.zeros_like(coef))

    def pool(self, scores: Array, batch: Batch) -> Array:
        """From (instances, ...) to (bags, ...)."""
        if not self.ridges:
            raise NotImplementedError(f"{type(self).__name__} needs a method pool(self, scores, batch).")
        shape = (*scores.shape[1:], batch.n_features)
        products = {
            name: batch.dot(sample_array(f"{name}_coef", prior, *shape).T)
            for name, prior in self._usual_priors(jnp.maximum(batch.n_varying, 1)).items()
        }
        return self.pool_with(scores, products, batch)

    def pool_with(self, scores: Array, products: Mapping[str, Array], batch: Batch) -> Array:
        """`pool` for a rule with `ridges`. `products` has the features times each set, in the shape of `scores`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method pool_with(self, scores, products, batch).")

    def of_logits(self, logit: Array, batch: Batch) -> tuple[Array, Array]:
        """Each bag's log P and log(1 − P), from its instances' log-odds."""
        return log_probabilities(self.pool(logit, batch))

    def __call__(self, log_p: Array, log_not_p: Array, batch: Batch) -> tuple[Array, Array]:
        return self.of_logits(log_p - log_not_p, batch)

    def _usual_priors(self, n_features: Any) -> dict[str, Ridge]:
        """Of the rule's own coefficients, where nothing tunes them."""
        return {
            name: Ridge(self.usual_ridge(n_features) if ridge == "auto" else ridge)
            for name, ridge in self.ridges.items()
        }

    def _emphasis(self, coef: np.ndarray) -> np.ndarray:
        """From the emphasised site to coefficients whose products are about the logarithm of an instance's weight."""
        return coef

    def _of_classes(self, log_p: Array, logit: Array, batch: Batch) -> Array:
        """(bags, classes): log probabilities up to a constant per bag."""
        return self.pool(log_p, batch)

    @property
    def _positives_needed(self) -> int | None:
        """For a rule that counts positive instances, how many make a bag positive."""
        return None

    @property
    def _has_kinks(self) -> bool:
        return False

    def _special_case(self) -> tuple[Pooling, dict[str, float]] | None:
        """A simpler rule that this one contains, and the values of its sites at which it does."""
        return None

    def _unsmoothed(self) -> Pooling:
        """For a rule that is smoothed for fitting, what it stands for."""
        return self

    def _with_vague_priors(self) -> tuple[Pooling, float]:
        """The rule and a weight for its sites' priors, under which those hardly count."""
        return self, 1e-3

    def _pooled_variance(self, means: np.ndarray, within: np.ndarray, sizes: np.ndarray, shares: np.ndarray) -> Any:
        """How much the pooled value of each feature varies between bags, from their (bags, features) centred moments.

        A mean keeps 1/n of the variance within a bag. By default the rule keeps as much as a maximum does.
        """
        return shares @ (means**2 + within * (self._variance_kept(sizes) - 1 / sizes)[:, None])

    def _variance_kept(self, sizes: np.ndarray) -> np.ndarray:
        return np.maximum(1 / (1 + np.log(sizes)), 1 / sizes)

    def _damping(self, scatter: float) -> float:
        """By what factor standard errors grow where the scores vary `scatter` times more within bags than between."""
        return 1.0

    def _saturation(self, variance: float) -> float:
        """By what factor a label's information falls where the scores have this variance within a bag."""
        return 1.0

    def _lift(self, variance: Array, size: Array) -> Array:
        """If it picks the highest: about how far a bag's score lies above the mean of its normal scores."""
        return jnp.sqrt(1 + 1.5 * jnp.log(size) * variance) - 1

    def _even_odds_logit(self, size: float) -> float:
        """The log-odds at which a bag of `size` equal instances has P = ½."""
        return 0.0


@dataclass(frozen=True)
class Geometric(Pooling):
    """The mean score. For classes P = σ(mean z): the bag's odds are the geometric mean of its instances' odds."""

    formula = "mean z"
    needs_only_bag_means = treats_classes_alike = averages_scores = True

    def pool(self, scores: Array, batch: Batch) -> Array:
        return batch.segment_mean(scores)

    def _variance_kept(self, sizes: np.ndarray) -> np.ndarray:
        return 1 / sizes


@dataclass(frozen=True)
class NoInstances(Geometric):
    """The scores are only the intercept, which leaves a model of the covariates."""

    formula = "z"
    _reads_features = False


@dataclass(frozen=True)
class Sum(Pooling):
    formula = "Σ z"
    treats_classes_alike = averages_scores = adds_up = True

    def pool(self, scores: Array, batch: Batch) -> Array:
        return batch.segment_sum(scores)

    def _pooled_variance(self, means: np.ndarray, within: np.ndarray, sizes: np.ndarray, shares: np.ndarray) -> Any:
        return shares @ (means * sizes[:, None]) ** 2


@dataclass(frozen=True)
class MostLikely(Pooling):
    """P = max p.

    Fitting uses the smooth maximum (1/k) log mean exp(k z) of the logits, with k = `sharpness`; it lies at most
    log(n)/k below the true one. Prediction uses the true maximum, as `sharpness=math.inf` does.
    """

    formula = "max z"
    sharpness: float = 20.0
    _picks_the_highest = True

    def __post_init__(self) -> None:
        if not isinstance(self.sharpness, Real) or not self.sharpness > 0:
            raise ValueError(f"sharpness must be a positive number; got {self.sharpness!r}.")

    def pool(self, scores: Array, batch: Batch) -> Array:
        return batch.segment_max(scores) if self._has_kinks else _log_mean_exp(scores, self.sharpness, batch)

    @property
    def _has_kinks(self) -> bool:
        return math.isinf(self.sharpness)

    def _unsmoothed(self) -> Pooling:
        return MostLikely(math.inf)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Learned(Pooling):
    """P = σ((1/t) log mean exp(t z)), with a learned t ≥ 0: t = 0 is geometric and t → ∞ is most-likely.

    `prior` is the distribution of t, by default Exponential(1).
    """

    formula = "(1/t) log mean exp(t·z)"
    prior: Distribution | None = None
    averages_scores = _picks_the_highest = True
    bounded_sites = _sites_per_unit_of_score = ("t",)

    def pool(self, scores: Array, batch: Batch) -> Array:
        t = numpyro.sample("t", ClosedExponential(1.0) if self.prior is None else self.prior)
        t, mean = jnp.asarray(t, scores.dtype), batch.segment_mean(scores)
        deviation = scores - batch.repeat(mean)
        # Near t = 0 the formula is 0/0, and its series in the cumulants takes over.
        near_zero = t < (1e-5 if scores.dtype == jnp.float64 else 3e-3)
        series = batch.segment_mean(deviation**2 * (t / 2 + t**2 / 6 * deviation))
        return mean + jnp.where(near_zero, series, _log_mean_exp(deviation, jnp.where(near_zero, 1, t), batch))

    def _variance_kept(self, sizes: np.ndarray) -> np.ndarray:
        """Midway between a mean and a maximum, as its lift is."""
        return np.sqrt(super()._variance_kept(sizes) / sizes)

    def _lift(self, variance: Array, size: Array) -> Array:
        return super()._lift(variance, size) / 2

    def _special_case(self) -> tuple[Pooling, dict[str, float]] | None:
        return (Geometric(), {"t": 0.0}) if self.prior is None else None

    def _with_vague_priors(self) -> tuple[Pooling, float]:
        return Learned(ClosedExponential(1e-3)), 1.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SoftExtreme(Pooling):
    """(1/t) log mean exp(t z): a smooth maximum, or for a negative t a smooth minimum."""

    t: Any
    _emphasised_site = "coef"

    def pool(self, scores: Array, batch: Batch) -> Array:
        return _log_mean_exp(scores, self.t, batch)

    def _emphasis(self, coef: np.ndarray) -> np.ndarray:
        return self.t * coef


@dataclass(frozen=True)
class WithProducts(Pooling):
    """A rule with coefficients of its own, once the model has multiplied them by the features."""

    rule: Pooling
    products: Mapping[str, Array]

    def pool(self, scores: Array, batch: Batch) -> Array:
        return self.rule.pool_with(scores, self.products, batch)


def _log_mean_exp(values: Array, t: Any, batch: Batch) -> Array:
    t = jnp.asarray(t, values.dtype)
    return (batch.segment_logsumexp(t * values) - along_rows(jnp.log(batch.sizes), values)) / t
