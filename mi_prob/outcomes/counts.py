"""A label that counts: events over an exposure, or successes among trials. y is (bags, 2): the count, and its size."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from scipy import special

from mi_prob._support.logspace import log_probabilities, log_rising
from mi_prob._support.per_bag import check_values
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Dataset, Fold, Layout
from mi_prob.batch.encoding import covariate
from mi_prob.outcomes.base import Column, Outcome, Predictive
from mi_prob.outcomes.metrics.counts import CountMetrics, binomial_deviances, poisson_deviances
from mi_prob.outcomes.tables import LinkColumns
from mi_prob.outcomes.wild import warning_of_wild

BAG_SIZE = "size"
_LARGEST_COUNT = 2**53
# A tree may predict a count of exactly 0, which has no score.
_LEAST_EXPECTED_COUNT = 1e-3


@dataclass(frozen=True)
class Poisson(Outcome):
    """The mean is exposure · exp(score)."""

    size: str | float | None = field(default=None, compare=False)
    """A covariate's name, "size" for the number of instances, or one number."""

    kind = "counts"
    columns = LinkColumns()
    ratio_name = "rate_ratio"
    role: ClassVar[str] = "exposure"

    def read(self, y: ArrayLike, bags: Bags) -> tuple[Outcome, np.ndarray]:
        return self, self._with_sizes(y, bags)

    def _with_sizes(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        counts = check_values(y, bags)
        sizes = self.sizes(bags)
        _refuse(bags, counts < 0, "has the count {:g}, which is negative", counts)
        _refuse(bags, counts % 1 > 0, "has the count {:g}, which is not a whole number", counts)
        _refuse(bags, counts > _LARGEST_COUNT, "has the count {:g}, which is too large to count exactly", counts)
        return np.column_stack([counts, sizes])

    def warning(self, y: np.ndarray) -> str | None:
        """Both the count and its rate must stand out, since a large or a tiny exposure explains either alone."""
        counts = y[:, 0]
        return warning_of_wild(counts / y[:, 1], counts, "count") and warning_of_wild(counts, counts, "count")

    def sizes(self, bags: Bags) -> np.ndarray:
        if isinstance(self.size, str):
            is_of_bag = self.size == BAG_SIZE and BAG_SIZE not in getattr(bags.covariates, "columns", ())
            values = bags.sizes if is_of_bag else covariate(bags, self.size, self.role)
            if values.dtype.kind not in "iuf":
                raise ValueError(f"The covariate {self.size!r} is the {self.role}, so it must hold numbers.")
        elif self.size is None or isinstance(self.size, Real):
            values = np.full(len(bags), 1 if self.size is None else self.size)
        else:
            raise ValueError(
                f"{self.role} must be a covariate's name, 'size' or one number, so that it follows its bags into folds "
                f"and predictions. Use Bags(bags, covariates={{'n': values}}) and {self.role}='n'."
            )
        sizes = np.asarray(values, float)
        _refuse(bags, ~(sizes > 0) | np.isinf(sizes), f"has the {self.role} {{:g}}, which must be above 0", sizes)
        return sizes

    @property
    def reserved(self) -> tuple[str, ...]:
        return (self.size,) if isinstance(self.size, str) else ()

    def further_data(self, bags: Bags) -> tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]:
        return {self.role: self.sizes(bags)}, {}

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return np.column_stack([np.zeros(len(bags)), self.sizes(bags)])

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0].astype(int)

    def as_observed(self, drawn: np.ndarray, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([drawn, like[:, 1]])

    def formulas(self) -> list[str]:
        return ["y ~ Poisson(exposure·exp(η))"]

    def observations(self, layout: Layout, y: np.ndarray) -> np.ndarray:
        return layout.pad_bags(self.labels(y))

    def observed(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"y": self.labels(y)}

    def scaled(self, fold: Fold, y: np.ndarray) -> Fold:
        total, size = fold.weights @ y
        if not np.isfinite(level := self._link(total / size)):
            count = "its number of trials" if total else "0"
            raise ValueError(f"Every training bag's count is {count}, so there is nothing to learn.")
        return fold._replace(learned={"level": np.asarray(level)})

    def without_labels(self, fold: Fold) -> Fold:
        return fold._replace(learned={"level": np.zeros(())})

    def level(self, fold: Fold) -> np.ndarray | float:
        return fold.learned["level"]

    def _link(self, rate: float) -> float:
        return np.log(rate) if rate else -np.inf

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        return y[:, 1] * np.exp(self.level(fold))

    def residuals(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return y[:, 0] - y[:, 1] * np.divide(*weights @ y)

    def as_numbers(self, y: np.ndarray) -> np.ndarray:
        """The rate, whose mean does not depend on the exposure under any effect of the covariates."""
        return y[:, :1] / y[:, 1:]

    def _log_mean(self, predictor: Array, batch: Batch) -> Array:
        return predictor + batch.learned["level"] + jnp.log(batch.per_bag(self.role))

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        return _Poisson(jnp.exp(self._log_mean(predictor, batch)), validate_args=False)

    def scores_from(self, values: np.ndarray, bags: Bags) -> np.ndarray:
        return np.log(np.maximum(values, _LEAST_EXPECTED_COUNT) / self.sizes(bags))

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return np.exp(recorded)

    def simulate(self, fitted: Predictive, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return (drawn := fitted.replicates(data, seed)), drawn

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        return "Rate per unit of exposure", super().scored(label)[1]

    @property
    def metrics(self) -> CountMetrics:
        return CountMetrics(poisson_deviances, self._with_sizes)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The variance is mean + dispersion · mean². It is scored by Poisson's deviance, so that the two compare."""

    def for_point_estimate(self) -> Outcome:
        return replace(self, has_flat_priors=True)

    def formulas(self) -> list[str]:
        return ["y ~ NegativeBinomial with the mean μ = exposure·exp(η) and the variance μ + dispersion·μ²"]

    def priors_in_words(self) -> dict[str, str]:
        return {"dispersion": "~ flat" if self.has_flat_priors else "~ Gamma(0.5, 0.5)"}

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        means = super().information(y, fold)
        dispersion = max(0, np.average(((y[:, 0] - means) ** 2 - means) / means**2, weights=fold.weights))
        return means / (1 + dispersion * means)

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        # The root of the dispersion, which is the bags' further coefficient of variation, is HalfNormal(1).
        prior = dist.ImproperUniform(constraints.positive, (), ()) if self.has_flat_priors else dist.Gamma(0.5, 0.5)
        concentration = 1 / numpyro.sample("dispersion", prior)
        rate = concentration * jnp.exp(-self._log_mean(predictor, batch))
        return _NegativeBinomial(concentration, rate, validate_args=False)


@dataclass(frozen=True)
class Binomial(Poisson):
    """Each trial succeeds with the probability σ(score)."""

    kind = "successes"
    ratio_name = "odds_ratio"
    role = "trials"
    has_probabilities = True

    def _with_sizes(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        coded = super()._with_sizes(y, bags)
        _refuse(bags, coded[:, 0] > coded[:, 1], "has {:g} successes, which is more than its {:g} trials", *coded.T)
        return coded

    def sizes(self, bags: Bags) -> np.ndarray:
        if self.size is None:
            raise ValueError("A binomial label needs trials=: a covariate's name, 'size' or one number.")
        sizes = super().sizes(bags)
        _refuse(bags, sizes % 1 > 0, "has {:g} trials, which is not a whole number", sizes)
        return sizes

    def formulas(self) -> list[str]:
        return ["y ~ Binomial(trials, σ(η))"]

    def _link(self, rate: float) -> float:
        return special.logit(rate)

    def information(self, y: np.ndarray, fold: Fold) -> np.ndarray | float:
        return y[:, 1] * special.expit(self.level(fold)) * special.expit(-self.level(fold))

    def pool(self, rule: Any, scores: Array, batch: Batch) -> tuple[Array, Array]:
        """An instance's probability includes the level, which the likelihood adds again."""
        level = jnp.asarray(batch.learned["level"] * rule.needs_probabilities, scores.dtype)
        return rule.pool(scores + level, batch) - level, scores

    def likelihood(self, predictor: Array, scale: Array | float | None, batch: Batch) -> Distribution:
        return _Binomial(predictor + batch.learned["level"], batch.per_bag(self.role).astype(int), validate_args=False)

    def scores_from(self, values: np.ndarray, bags: Bags) -> np.ndarray:
        successes, failures = np.maximum([values, self.sizes(bags) - values], _LEAST_EXPECTED_COUNT)
        return np.log(successes / failures)

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return special.expit(recorded)

    def scored(self, label: Hashable = None) -> tuple[str, Column]:
        return "Probability of a success", super().scored(label)[1]

    @property
    def metrics(self) -> CountMetrics:
        return CountMetrics(binomial_deviances, self._with_sizes)


def _refuse(bags: Bags, is_wrong: np.ndarray, fault: str, *values: np.ndarray) -> None:
    if is_wrong.any():
        first, others = is_wrong.argmax(), f" So do {is_wrong.sum() - 1:,} more bags." * int(is_wrong.sum() > 1)
        raise ValueError(f"Bag {bags.ids[first]} {fault.format(*(each[first] for each in values))}.{others}")


class _Poisson(dist.Poisson):
    def log_prob(self, value: Array) -> Array:
        # Measured from the saturated model, so that large counts lose no digits where the solver compares values.
        count = jnp.maximum(value, 1.0)
        excess = self.rate / count - 1
        saturated = count * (jnp.log(count) - 1) - gammaln(count + 1)
        return jnp.where(value > 0, saturated + count * (jnp.log(self.rate / count) - excess), -self.rate)


class _NegativeBinomial(dist.GammaPoisson):
    def log_prob(self, value: Array) -> Array:
        """NumPyro's own loses its digits as the dispersion goes to 0."""
        value = jnp.asarray(value, float)
        ways = log_rising(self.concentration, value) - gammaln(value + 1)
        return ways - self.concentration * jnp.log1p(1 / self.rate) - value * jnp.log1p(self.rate)


class _Binomial(dist.BinomialLogits):
    def log_prob(self, value: Array) -> Array:
        """NumPyro's own has a wrong gradient at log-odds of exactly 0."""
        (log_p, log_not_p), failures = log_probabilities(self.logits), self.total_count - value
        ways = gammaln(self.total_count + 1.0) - gammaln(value + 1.0) - gammaln(failures + 1.0)
        return ways + value * log_p + failures * log_not_p
