"""The empirical Bayes families that have a closed form."""

from typing import Any

import numpy as np
from scipy import special, stats

from mi_prob.batch import Dataset, Moments, Scaling
from mi_prob.generative.families import Arrays, ClassMoments, Family, FamilyFit
from mi_prob.inference.separable import SeparableFold
from mi_prob.models.conjugate import beta_binomial, gamma_poisson, normal_normal
from mi_prob.posterior import interval

_CELLS_PER_PASS = 2**21
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Conjugate(Family):
    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        """Each bag's θ as a SciPy distribution, in the user's units."""
        raise NotImplementedError

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mean of n instances."""
        raise NotImplementedError

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float | None) -> list[np.ndarray]:
        self.check(data)
        params, (count, mean, _) = fitted.in_user_units(), data.moments
        if fitted.n_draws == 1:
            posterior = self.posterior(params, count, mean)
            return [values[0] for values in (posterior.mean(), posterior.std(), *posterior.interval(prob or 0.5))]
        step, parts = max(1, _CELLS_PER_PASS // (fitted.n_draws * count.shape[1])), []
        for first in range(0, len(count), step):
            mixed = self.posterior(params, count[first : first + step], mean[first : first + step])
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
    model = staticmethod(normal_normal)
    parameters: tuple[str, ...] = ("m", "w", "v")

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
    """Random-effects meta-analysis. A value of variance se² weighs as much as 1/se² values of variance 1."""

    parameters = ("m", "w")

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return {name: values for name, values in super().start(moments)[0].items() if name != "log_v"}, {}

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        # Studies that agree exactly have no spread, but their errors still set a scale.
        by_errors = np.sqrt(np.average(moments.count, axis=0, weights=weights))
        inverse_scale = np.where(standardising.inverse_scale > 0, standardising.inverse_scale, by_errors)
        fold = super().fold(moments, y, weights, Scaling(standardising.mean, inverse_scale))
        return fold._replace(hyper={"v": fold.scaling.inverse_scale[None] ** 2})

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        assert data.precision is not None
        return data.sum_per_bag(np.where(np.isnan(data.features), 0, np.log(data.precision / (2 * np.pi)))) / 2


class _Counts(Conjugate):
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

    def _check_values(self, values: np.ndarray) -> None:
        if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
            raise ValueError(f"The beta_binomial family takes one 0 or 1 per instance; found {values[wrong][0]:g}.")

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        rate = np.clip(moments.centre, 0.01, 0.99)
        return {"log_alpha": np.log(4 * rate), "log_beta": np.log(4 * (1 - rate))}, {}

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

    def posterior(self, params: Arrays, n: np.ndarray, mean: np.ndarray) -> Any:
        return stats.gamma(params["shape"] + n * mean, scale=1 / (params["rate"] + n))

    def draw_means(self, theta: np.ndarray, params: Arrays, n: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(n * theta, 1e18)) / n

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        return -data.map_blocks(
            lambda part: part.sum_per_bag(special.gammaln(np.nan_to_num(part.features.astype(float)) + 1))
        )
