"""A label that counts: events over an exposure, or successes among trials. y is (bags, 2): the count, and its size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints
from scipy import special

from mi_prob._support.logspace import log_probabilities, log_rising
from mi_prob._support.per_bag import check_values
from mi_prob.bags import Bags
from mi_prob.batch import Batch, Fold, Layout
from mi_prob.batch.encoding import covariate
from mi_prob.outcomes.base import FoldPredictions, Outcome, ScoredOnALink

BAG_SIZE = "size"
_LARGEST_COUNT = 2**53


@dataclass(frozen=True)
class Poisson(ScoredOnALink, Outcome):
    """The mean is exposure · exp(score)."""

    size: Any = field(default=None, compare=False)
    """A covariate's name, "size" for the number of instances, or one number."""

    kind = "counts"
    figures = ("deviance", "d2", "rmse", "mae")
    baseline_name = "overall rate"
    ratio_name = "rate_ratio"
    role: ClassVar[str] = "exposure"

    def read(self, y: Any, bags: Bags) -> tuple[Outcome, np.ndarray]:
        counts, sizes = check_values(y, bags), self.sizes(bags)
        _refuse(bags, counts < 0, "has the count {:g}, which is negative", counts)
        _refuse(bags, counts % 1 > 0, "has the count {:g}, which is not a whole number", counts)
        _refuse(bags, counts > _LARGEST_COUNT, "has the count {:g}, which is too large to count exactly", counts)
        return self, np.column_stack([counts, sizes])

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

    def further_data(self, bags: Bags) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        return {self.role: self.sizes(bags)}, {}

    def unlabelled(self, bags: Bags) -> np.ndarray:
        return np.column_stack([np.zeros(len(bags)), self.sizes(bags)])

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0].astype(int)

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

    def level(self, fold: Fold) -> Any:
        return fold.learned["level"]

    def _link(self, rate: Any) -> Any:
        return np.log(rate) if rate else -np.inf

    def information(self, y: np.ndarray, fold: Fold) -> Any:
        return y[:, 1] * np.exp(self.level(fold))

    def residuals(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return y[:, 0] - y[:, 1] * np.divide(*weights @ y)

    def as_numbers(self, y: np.ndarray) -> np.ndarray:
        """The rate, whose mean does not depend on the exposure under any effect of the covariates."""
        return y[:, :1] / y[:, 1:]

    def _log_mean(self, predictor: Array, batch: Batch) -> Array:
        return predictor + batch.learned["level"] + jnp.log(batch.per_bag(self.role))

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        return _Poisson(jnp.exp(self._log_mean(predictor, batch)), validate_args=False)

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return np.exp(recorded)

    def simulate(self, fitted: Any, data: Any, seed: int) -> tuple[Any, np.ndarray]:
        return (drawn := fitted.replicates(data, seed)), drawn

    def score(self, model: Any, bags: Bags, y: Any, weights: np.ndarray | None) -> float:
        return self._explained(model.predict(bags), self.read(y, bags)[1], weights)

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        return self.tested(test_truth[:, 1] * np.divide(*training_truth.sum(axis=0)))

    def _deviances(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return 2 * special.kl_div(truth[:, 0], predicted)

    def _explained(self, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> float:
        """The share of the deviance of one rate for all bags."""
        at_one_rate = truth[:, 1] * np.divide(*np.average(truth, axis=0, weights=weights))
        own, plain = (np.average(self._deviances(each, truth), weights=weights) for each in (predicted, at_one_rate))
        return float(1 - own / plain) if plain > 1e-12 else np.nan

    def metrics(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        errors = tested.predicted - truth[:, 0]
        return {
            "deviance": float(self._deviances(tested.predicted, truth).mean()),
            "d2": self._explained(tested.predicted, truth),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[Any, np.ndarray]:
        return super().replay(tested, truth[:, 0])

    def scored(self, label: Any = None) -> tuple[str, Any]:
        return "Rate per unit of exposure", super().scored(label)[1]


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The variance is mean + dispersion · mean². It is scored by Poisson's deviance, so that the two compare."""

    def for_point_estimate(self) -> Outcome:
        return replace(self, has_flat_priors=True)

    def information(self, y: np.ndarray, fold: Fold) -> Any:
        means = super().information(y, fold)
        dispersion = max(0, np.average(((y[:, 0] - means) ** 2 - means) / means**2, weights=fold.weights))
        return means / (1 + dispersion * means)

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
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

    def read(self, y: Any, bags: Bags) -> tuple[Outcome, np.ndarray]:
        _, coded = super().read(y, bags)
        _refuse(bags, coded[:, 0] > coded[:, 1], "has {:g} successes, which is more than its {:g} trials", *coded.T)
        return self, coded

    def sizes(self, bags: Bags) -> np.ndarray:
        if self.size is None:
            raise ValueError("A binomial label needs trials=: a covariate's name, 'size' or one number.")
        sizes = super().sizes(bags)
        _refuse(bags, sizes % 1 > 0, "has {:g} trials, which is not a whole number", sizes)
        return sizes

    def _link(self, rate: Any) -> Any:
        return special.logit(rate)

    def information(self, y: np.ndarray, fold: Fold) -> Any:
        return y[:, 1] * special.expit(self.level(fold)) * special.expit(-self.level(fold))

    def likelihood(self, predictor: Array, scale: Any, batch: Batch) -> Distribution:
        return _Binomial(predictor + batch.learned["level"], batch.per_bag(self.role).astype(int), validate_args=False)

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return special.expit(recorded)

    def _deviances(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        successes, trials = truth.T
        return 2 * (special.kl_div(successes, predicted) + special.kl_div(trials - successes, trials - predicted))

    def scored(self, label: Any = None) -> tuple[str, Any]:
        return "Probability of a success", super().scored(label)[1]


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
