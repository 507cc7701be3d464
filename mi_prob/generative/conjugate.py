"""The empirical Bayes families that have a closed form."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from mi_prob.batch import Dataset, Moments, Scaling
from mi_prob.estimators.training import Training
from mi_prob.generative.families import Arrays, ClassMoments, FamilyFit, caution_of_single_instances
from mi_prob.generative.shrinking import ShrinkingFamily
from mi_prob.inference.per_feature.target import SeparableFold
from mi_prob.models.features.conjugate import (
    SHAPE,
    WITHIN_VARIANCE,
    beta_binomial,
    gamma_poisson,
    known_errors,
    normal_normal,
    restricted_known_errors,
    restricted_normal_normal,
)
from mi_prob.posterior import interval

_CELLS_PER_PASS = 2**21
_MANY_BAGS = 100
_DRAWS_FOR_MOMENTS = 250
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Conjugate(ShrinkingFamily):
    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        """Each bag's θ as a SciPy distribution, in the user's units."""
        raise NotImplementedError

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mean of n instances."""
        raise NotImplementedError

    def prior_moments(self, params: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean and variance of θ, and the expected variance of an instance around it."""
        raise NotImplementedError

    def with_moments(self, mean: np.ndarray, variance: np.ndarray) -> Any:
        """A SciPy distribution of the prior's kind."""
        raise NotImplementedError

    def signal_to_noise(self, fitted: FamilyFit, data: Dataset) -> Callable[[FamilyFit], np.ndarray]:
        count = data.moments.count
        weights = fitted.weights[:, None] * (count > 0)
        typical = np.exp(np.average(np.log(np.where(count > 0, count, 1)), axis=0, weights=weights))

        def ratio(draws: FamilyFit) -> np.ndarray:
            _, between, within = self.prior_moments(draws.in_user_units())
            return (typical * between / within)[:, 0, :, None]

        return ratio

    def moments_of_theta(self, fitted: FamilyFit) -> tuple[np.ndarray, np.ndarray]:
        mean, variance, _ = self.prior_moments(fitted.in_user_units())
        return mean[:, 0], variance[:, 0]

    def spread_of_prior_mean(self, fitted: FamilyFit, uncertainty: np.ndarray, prob: float) -> list[np.ndarray]:
        [mean], _ = self.moments_of_theta(fitted)
        return [np.sqrt(uncertainty), *self.with_moments(mean, uncertainty).interval(prob)]

    def spread_of_bags(self, draws: FamilyFit, data: Dataset, prob: float) -> list[np.ndarray]:
        """After many bags, θ's posteriors under each δ are alike enough that two moments describe their mixture."""
        if np.count_nonzero(draws.weights) < _MANY_BAGS:
            return super().spread_of_bags(draws, data, prob)
        thinning = draws.n_draws // _DRAWS_FOR_MOMENTS
        params = {name: values[::thinning] for name, values in draws.in_user_units().items()}
        parts = []
        for mixed in self._posteriors(params, data):
            means, variances = mixed.stats()
            variance = variances.mean(axis=0) + means.var(axis=0)
            parts.append([np.sqrt(variance), *self.with_moments(means.mean(axis=0), variance).interval(prob)])
        return list(np.concatenate(parts, axis=1))

    def _posteriors(self, params: Arrays, data: Dataset) -> Iterator[Any]:
        """Of a few bags at a time, under each draw."""
        count, mean, _ = data.moments
        step = max(1, _CELLS_PER_PASS // max(values.size for values in params.values()))
        for first in range(0, len(count), step):
            yield self.posterior(params, count[first : first + step], mean[first : first + step])

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float | None, uncertainty: Any = None) -> Any:
        self.check(data)
        params, (count, mean, _) = fitted.in_user_units(), data.moments
        if fitted.n_draws == 1:
            posterior = self.posterior(params, count, mean)
            if uncertainty is not None:
                # In each family a bag's estimate is linear in the prior's mean, with this weight.
                _, between, within = self.prior_moments(params)
                shrinkage = within / (within + count * between)
                posterior = self.with_moments(posterior.mean(), posterior.var() + shrinkage**2 * uncertainty)
            return [values[0] for values in (posterior.mean(), posterior.std(), *posterior.interval(prob or 0.5))]
        parts = []
        for mixed in self._posteriors(params, data):
            means = mixed.mean()
            if prob is None:
                parts.append([means.mean(axis=0)])
                continue
            sd = np.sqrt(mixed.var().mean(axis=0) + means.var(axis=0))
            # One θ per draw of δ, at evenly spread quantiles, which are the same for every bag.
            levels = (np.arange(fitted.n_draws) * _GOLDEN_RATIO + 0.5) % 1
            ends = interval(mixed.ppf(levels[:, None, None]), prob)
            parts.append([means.mean(axis=0), sd, ends[..., 0], ends[..., 1]])
        return list(np.concatenate(parts, axis=1))

    def replicate(self, fitted: FamilyFit, data: Dataset, seed: int) -> np.ndarray:
        params, count, rng = fitted.in_user_units(), data.moments.count, np.random.default_rng(seed)
        theta = self.posterior(params, 0 * count, 0 * count).rvs((fitted.n_draws, *count.shape), random_state=rng)
        return np.where(count > 0, self.draw_means(theta, params, np.where(count > 0, count, 1), rng), np.nan)


class NormalNormal(Conjugate):
    model: ClassVar[Any] = staticmethod(normal_normal)
    parameters: tuple[str, ...] = ("m", "w", "v")
    moment_names = ("m", "w")
    spread_parameters = ("w",)
    bounds: ClassVar = {"v": (WITHIN_VARIANCE.low, np.inf)}
    cause_of_bounds = "The instances of a bag hardly differ in them, and the true variance may be far smaller."

    def caution(self, fitted: FamilyFit, training: Training) -> str | None:
        single = caution_of_single_instances(fitted, training) if "v" in self.parameters else None
        return single or super().caution(fitted, training)

    def prior_moments(self, params: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return params["m"], params["w"], params["v"]

    def with_moments(self, mean: np.ndarray, variance: np.ndarray) -> Any:
        return stats.norm(mean, np.sqrt(variance))

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        between = np.maximum(moments.between, 1e-4)
        v = np.where(moments.inverse_size < 1 - 1e-9, np.maximum(moments.within, 1e-8), between / 2)
        return {"m": moments.centre, "log_w": np.log(between / 2), "log_v": np.log(v)}, {}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        v = params["v"] if "v" in params else np.exp(params["log_v"])
        return {"m": mean + params["m"] * sd, "w": np.exp(params["log_w"]) * sd**2, "v": v * sd**2}

    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        precision = 1 / params["w"] + n / params["v"]
        return stats.norm((params["m"] / params["w"] + n * mean / params["v"]) / precision, precision**-0.5)

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta, np.sqrt(params["v"] / n))

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        return -data.moments.count * np.log(fitted.sd)


class KnownErrors(NormalNormal):
    """Random-effects meta-analysis. A value of variance se² weighs as much as 1/se² values of variance 1.

    Priors are in the data's units, as the standard errors are.
    """

    model: ClassVar[Any] = staticmethod(known_errors)
    parameters = ("m", "w")

    def with_priors(self, priors: Any) -> Any:
        if isinstance(priors, dict) and "tau" in priors:
            raise ValueError("The priors here are of 'm' and of 'w', which is τ². MetaRegression takes one of 'tau'.")
        return super().with_priors(priors)

    def as_declared(self, fold: SeparableFold, params: Arrays) -> Arrays:
        mean, inverse_scale = fold.scaling
        return {"m": mean + params["m"] / inverse_scale, "w": np.exp(params["log_w"]) / inverse_scale**2}

    def from_declared(self, fold: SeparableFold, declared: Arrays) -> Arrays:
        mean, inverse_scale = fold.scaling
        standardised = {"m": (declared["m"] - mean) * inverse_scale, "w": declared["w"] * inverse_scale**2}
        return super().from_declared(fold, standardised)

    def sample_prior(self, data: Dataset, y: np.ndarray, weights: np.ndarray, count: int, seed: int) -> FamilyFit:
        """All features are drawn as the first one is, so a prior of the user's comes on that one's scale."""
        drawn = super().sample_prior(data, y, weights, count, seed)
        first = drawn.fold._replace(scaling=Scaling(*(part[:1] for part in drawn.fold.scaling)))
        rescaled = self.from_declared(drawn.fold, self.as_declared(first, drawn.fit.params))
        own = {site: values for site, values in rescaled.items() if site.removeprefix("log_") in self.priors}
        return drawn.with_params(drawn.fit.params | own)

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return {name: values for name, values in super().start(moments)[0].items() if name != "log_v"}, {}

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        # Studies that agree closely have no spread to speak of, but their errors still set a scale.
        by_errors = np.sqrt(np.average(moments.count, axis=0, weights=weights))
        inverse_scale = np.minimum(
            np.where(standardising.inverse_scale > 0, standardising.inverse_scale, np.inf), by_errors
        )
        fold = super().fold(moments, y, weights, Scaling(standardising.mean, inverse_scale))
        return fold._replace(hyper={"v": fold.scaling.inverse_scale[None] ** 2})

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        assert data.precision is not None
        return data.sum_per_bag(np.where(np.isnan(data.features), 0, np.log(data.precision / (2 * np.pi)))) / 2

    def heterogeneity(self, fitted: FamilyFit, data: Dataset) -> dict[str, np.ndarray]:
        """Cochran's Q with its p-value, and Higgins and Thompson's I², the share of Q beyond what chance explains."""
        precision, means = fitted.weights[:, None] * data.moments.count, data.moments.mean
        q = (precision * (means - np.average(means, axis=0, weights=precision)) ** 2).sum(axis=0)
        freedom = fitted.weights @ (data.moments.count > 0) - 1
        beyond_chance = np.maximum(q - freedom, 0) / np.where(q > 0, q, 1)
        return {"Q": q, "Q_p_value": stats.chi2.sf(q, freedom), "I2": beyond_chance}


class RestrictedNormalNormal(NormalNormal):
    model = staticmethod(restricted_normal_normal)


class RestrictedKnownErrors(KnownErrors):
    model = staticmethod(restricted_known_errors)

    def conventional_variance(self, fitted: FamilyFit, data: Dataset) -> np.ndarray:
        """Each study contributes its precision, given τ²."""
        count = data.moments.count
        return 1 / (fitted.weights @ (count / (1 + count * fitted.params()["w"])))


class _Counts(Conjugate):
    bounds: ClassVar = dict.fromkeys(("alpha", "beta", "shape"), (SHAPE.low, np.inf))
    cause_of_bounds = "Nearly every bag lies at an end of their range, such as all zeros."

    def check(self, data: Dataset) -> None:
        for _, block in data.in_blocks():
            self._check_values(block.features)

    def _check_values(self, values: np.ndarray) -> None:
        raise NotImplementedError

    def scaling(self, standardising: Scaling) -> Scaling:
        return Scaling(0 * standardising.mean, 1.0 * (standardising.inverse_scale > 0))

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {name.removeprefix("log_"): np.exp(values) for name, values in params.items()}


class BetaBinomial(_Counts):
    model = staticmethod(beta_binomial)
    parameters = ("alpha", "beta")

    def check(self, data: Dataset) -> None:
        """With trials, a value is a share of successes, and its precision is the number of trials."""
        if data.precision is None:
            super().check(data)

    def scaling(self, standardising: Scaling) -> Scaling:
        # Equal shares of successes still stand for zeros and ones that vary.
        return Scaling(0 * standardising.mean, 1.0 * ((standardising.mean > 0) & (standardising.mean < 1)))

    def _check_values(self, values: np.ndarray) -> None:
        if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
            raise ValueError(
                f"The beta_binomial family takes one 0 or 1 per instance; found {values[wrong][0]:g}. "
                "For numbers of successes, give EmpiricalBayes their trials=."
            )

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        rate = np.clip(moments.centre, 1e-9, 1 - 1e-9)
        total = 2 / np.minimum(rate, 1 - rate)
        return {"log_alpha": np.log(total * rate), "log_beta": np.log(total * (1 - rate))}, {}

    def prior_moments(self, params: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = params["alpha"] + params["beta"]
        between = params["alpha"] * params["beta"] / total**2 / (total + 1)
        return params["alpha"] / total, between, between * total

    def with_moments(self, mean: np.ndarray, variance: np.ndarray) -> Any:
        total = np.maximum(mean * (1 - mean) / variance - 1, SHAPE.low)
        return stats.beta(total * mean, total * (1 - mean))

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        if data.precision is None:
            return 0
        trials, successes = data.precision, data.precision * np.nan_to_num(data.features)
        return -data.sum_per_bag(np.log1p(trials) + special.betaln(successes + 1, trials - successes + 1))

    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        return stats.beta(params["alpha"] + n * mean, params["beta"] + n * (1 - mean))

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(n.astype(int), theta) / n


class GammaPoisson(_Counts):
    model = staticmethod(gamma_poisson)
    parameters = ("shape", "rate")

    def _check_values(self, values: np.ndarray) -> None:
        if (wrong := (values < 0) | (values % 1 > 0)).any():
            raise ValueError(f"The gamma_poisson family takes counts; found {values[wrong][0]:g}.")

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return {"log_shape": np.ones_like(moments.centre), "log_rate": 1 - np.log(np.maximum(moments.centre, 1e-3))}, {}

    def prior_moments(self, params: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = params["shape"] / params["rate"]
        return mean, mean / params["rate"], mean

    def with_moments(self, mean: np.ndarray, variance: np.ndarray) -> Any:
        return stats.gamma(mean**2 / variance, scale=variance / mean)

    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        return stats.gamma(params["shape"] + n * mean, scale=1 / (params["rate"] + n))

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(n * theta, 1e18)) / n

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        return -data.map_blocks(
            lambda part: part.sum_per_bag(special.gammaln(np.nan_to_num(part.features.astype(float)) + 1))
        )
