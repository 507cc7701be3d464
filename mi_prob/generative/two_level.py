"""The two-level distribution classifiers."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from mi_prob.bags import Bags
from mi_prob.bags.stored import blocks
from mi_prob.batch import Dataset, Moments, Scaling
from mi_prob.estimators.training import Training
from mi_prob.generative.classifier import GenerativeClassifier
from mi_prob.generative.families import Arrays, ClassMoments, Family, FamilyFit, caution_of_single_instances
from mi_prob.generative.units import Units
from mi_prob.inference.per_feature.target import SeparableFold
from mi_prob.models.features.two_level import LARGEST_VARIANCE_RATIO, VARIANCE_FLOOR, two_level, two_level_simple


class TwoLevel(Family):
    model = staticmethod(two_level)
    parameters = ("a", "b", "w", "m")
    bounds: ClassVar = {"a": (VARIANCE_FLOOR, np.inf), "w": (0, LARGEST_VARIANCE_RATIO)}
    cause_of_bounds = (
        "Some bags hardly vary in them, as with rounded or sparse values, so they can outweigh all other features. "
        "If they were rounded, give the resolution. Otherwise use TLDSimple, or a model of the labels such as "
        "MILogistic."
    )

    def __init__(self, resolution: Any = None) -> None:
        self.resolution = resolution

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        fold = super().fold(moments, y, weights, standardising)
        if self.resolution is None:
            return fold
        steps = _steps(self.resolution, len(fold.scaling.mean)) * fold.scaling.inverse_scale
        return fold._replace(hyper={"resolution": np.tile(steps, (y.max() + 1, 1))})

    def caution(self, fitted: FamilyFit, training: Training) -> str | None:
        return caution_of_single_instances(fitted, training) or super().caution(fitted, training)

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        between = np.maximum(moments.between, VARIANCE_FLOOR)
        within = np.maximum(moments.within, 0.05 * between)
        logs = {"log_a": np.log(2 * within), "log_b": np.log(3) + 0 * within, "log_w": np.log(between / within)}
        return logs | {"m": moments.centre}, {}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        a, b, w = (np.exp(params[f"log_{name}"]) for name in "abw")
        return {"a": a * sd**2, "b": b, "w": w, "m": mean + params["m"] * sd}


class TwoLevelSimple(Family):
    model = staticmethod(two_level_simple)
    parameters = ("w", "m")
    bounds: ClassVar = {"w": (VARIANCE_FLOOR, np.inf)}
    cause_of_bounds = (
        "Some class hardly varies in them, so they can outweigh all other features. Drop them, or use a model of the "
        "labels such as MILogistic."
    )

    def on_bounds(self, fitted: FamilyFit, data: Dataset) -> dict[str, np.ndarray]:
        """A w of 0 is a sound estimate. Its floor misleads only where the instances hardly vary either."""
        is_narrow = fitted.fold.hyper["v"] < 100 * VARIANCE_FLOOR
        return {name: where & is_narrow for name, where in super().on_bounds(fitted, data).items()}

    def optimism(self, fitted: FamilyFit, data: Dataset, units: Units) -> np.ndarray:
        """That of the estimates by moments, from whose sums a unit can be subtracted.

        Unlike a step of Newton's method, this holds v out too, and is exact where one bag makes up a whole variance.
        """
        count, mean, variance = (part[units.used] for part in data.moments)
        shift, inverse_scale = fitted.fold.scaling
        is_observed = (count > 0) & (inverse_scale > 0)
        mean = (mean - shift) * inverse_scale
        inverse_size = 1 / np.maximum(count, 1)
        parts = [np.ones_like(mean), mean, mean**2, variance * inverse_scale**2, inverse_size]
        summands = np.stack(parts, axis=2) * is_observed[..., None]

        def log_likelihood(sums: np.ndarray) -> np.ndarray:
            _, centre, square, scatter, inverse = np.moveaxis(sums / np.maximum(sums[..., :1], 1e-300), -1, 0)
            within = np.maximum(scatter, 0) / np.where(inverse < 1 - 1e-9, 1 - inverse, np.inf)
            params, fixed = self.start(ClassMoments(centre, square - centre**2, within, inverse))
            spread = np.exp(params["log_w"]) + fixed["v"] * inverse_size
            return -(np.log(spread) + (mean - params["m"]) ** 2 / spread) / 2

        falls = []
        for code in range(units.y.max() + 1):
            whole = np.tensordot(units.weights * (units.y == code), summands, 1)
            rest = whole - units.totals(summands, units.held_out_weights * (units.y == code))[units.unit_of]
            rest = np.where(rest[..., :1] > 1e-9 * whole[..., :1], rest, whole)
            falls.append(np.sum((log_likelihood(whole) - log_likelihood(rest)) * is_observed, axis=1))
        return np.array(falls)

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        w = np.maximum(moments.between - moments.within * moments.inverse_size, 0.1 * moments.between)
        return {"log_w": np.log(np.maximum(w, VARIANCE_FLOOR)), "m": moments.centre}, {"v": moments.within}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {"m": mean + params["m"] * sd, "w": np.exp(params["log_w"]) * sd**2, "v": params["v"] * sd**2}


class WithoutConstantBags(TwoLevelSimple):
    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        # A bag of one value adds nothing to v, and otherwise counts like any other.
        as_single = moments._replace(count=np.where(moments.variance > 0, moments.count, np.minimum(moments.count, 1)))
        return super().fold(as_single, y, weights, standardising)


class NaiveBayes(TwoLevelSimple):
    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return super().start(moments._replace(within=np.zeros_like(moments.within)))

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {name: values for name, values in super().in_user_units(params, mean, sd).items() if name != "v"}


@dataclass(eq=False, repr=False)
class _TwoLevelClassifier(GenerativeClassifier):
    cut_point: float | str = "empirical"
    _: KW_ONLY
    temperature: float | str = "auto"
    priors: Mapping[str, Any] | None = None
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 500
    tol: float = 1e-7
    random_state: Any = 0


@dataclass(eq=False, repr=False)
class TLD(_TwoLevelClassifier):
    """Each bag draws a mean and a variance from its class's distribution, and its instances from those.

    Per class and feature: variance v ~ InverseGamma(b/2, a/2), mean ~ Normal(m, variance w·v). It takes any number of
    classes, and numeric features only. A missing value is left out of its bag's statistics.

    Parameters
    ----------
    cut_point : "empirical" or a number
        For two classes, subtracted from the log-odds of `pos_label_` before any tempering. "empirical" takes the
        threshold with the fewest training errors.
    temperature : "auto" or a positive number
        A number divides the log-odds, so 1 is Bayes' rule as it stands. "auto" learns the temperature, and a ceiling on
        the log-odds against each class, from held-out training bags. Neither changes a point estimate's decisions.
    priors : dict from a parameter's name to its NumPyro distribution, on standardised features
        One that is not given is flat for a point estimate, and weakly informative for a posterior.
    inference : "map", "mcmc", "nuts", "laplace" or their settings
    resolution : the step to which values were rounded, for all features or for each; 1 for whole numbers
        Rounding hides a variance of resolution²/12, so a bag of equal values then counts as having that much.
    class_weight : as in `MILogistic`; it changes the classes' shares, but not how much is known of each class
    pos_label, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    params_ : "a", "b", "w" and "m", each (classes, features), in the features' own units
    cut_point_, class_prior_ : the threshold, and the classes' shares of the training bags
    temperature_ : what divides small log-odds
    feature_importances_ : `summary()`'s separation over the largest
    objective_ : the negative log-likelihood of the standardised training bags
    idata_, classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_
    """

    resolution: Any = field(default=None, kw_only=True)

    def _family(self) -> Family:
        return TwoLevel(self.resolution)

    def _log_likelihood_over(self, bags: Bags, label: int, feature: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of one feature under the class at this place in `classes_`, with the fit's a and b times these factors."""
        family, fold, fit = self._state.family, self._state.fold, self._state.fit
        data, code = self._dataset(bags), self._outcome.order[label]
        params = {name: np.full((len(a), 1), draws[:, code, feature].mean()) for name, draws in fit.params.items()}
        params["log_a"] += np.log(a)[:, None]
        params["log_b"] += np.log(b)[:, None]
        hyper = {name: values[:1, [feature]] for name, values in fold.hyper.items()}
        fold = fold._replace(scaling=Scaling(*(part[[feature]] for part in fold.scaling)), hyper=hyper)
        column = replace(data, features=data.features[:, [feature]])
        parts = (column.part(*block) for block in blocks(column.sizes, 5000))
        terms = (family.record(fold, params, part, ("feature_log_likelihood",))[0] for part in parts)
        return np.sum([each.sum(axis=(1, 2)) for each in terms], axis=0)

    def _summary_columns(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A bag's variance has an expectation only if b > 2."""
        a, b = (draws[name].mean(axis=0, keepdims=True) for name in "ab")
        return draws | {"expected_variance": a / np.where(b > 2, b - 2, np.nan)}


@dataclass(eq=False, repr=False)
class TLDSimple(_TwoLevelClassifier):
    """The mean of a bag of n instances ~ Normal(m, variance w + v/n), per class and feature.

    v is the class's pooled variance within bags. `params_` holds "m", "w" and "v"; the rest is as in `TLD`.

    Parameters
    ----------
    skip_constant_bags : whether v leaves out the bags in which a feature does not vary
        That reproduces the thesis's leave-one-out error on Musk1, but biases v upwards.
    """

    skip_constant_bags: bool = field(default=False, kw_only=True)

    def _family(self) -> Family:
        if self.skip_constant_bags not in (True, False):
            raise ValueError(f"skip_constant_bags must be True or False; got {self.skip_constant_bags!r}.")
        return WithoutConstantBags() if self.skip_constant_bags else TwoLevelSimple()


class BagNaiveBayes(_TwoLevelClassifier):
    """Gaussian naive Bayes on the bags' means. `params_` holds the mean "m" and variance "w"; see `TLD`."""

    def _family(self) -> Family:
        return NaiveBayes()


def _steps(resolution: Any, n_features: int) -> np.ndarray:
    steps = np.asarray(resolution)
    is_numeric = steps.dtype.kind in "iuf" and steps.shape in ((), (n_features,))
    if not (is_numeric and np.isfinite(steps).all() and (steps >= 0).all()):
        raise ValueError(
            f"resolution must be a number of at least 0, or one for each of the {n_features} features; "
            f"got {resolution!r}."
        )
    return steps
