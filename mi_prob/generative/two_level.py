"""The two-level distribution classifiers."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mi_prob.bags import Bags
from mi_prob.bags.stored import blocks
from mi_prob.batch import Scaling
from mi_prob.generative.classifier import GenerativeClassifier
from mi_prob.generative.families import Arrays, ClassMoments, Family
from mi_prob.models.two_level import VARIANCE_FLOOR, two_level, two_level_simple


class TwoLevel(Family):
    model = staticmethod(two_level)
    parameters = ("a", "b", "w", "m")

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

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        w = np.maximum(moments.between - moments.within * moments.inverse_size, 0.1 * moments.between)
        return {"log_w": np.log(np.maximum(w, VARIANCE_FLOOR)), "m": moments.centre}, {"v": moments.within}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {"m": mean + params["m"] * sd, "w": np.exp(params["log_w"]) * sd**2, "v": params["v"] * sd**2}


class NaiveBayes(TwoLevelSimple):
    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return super().start(moments._replace(within=np.zeros_like(moments.within)))

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {name: values for name, values in super().in_user_units(params, mean, sd).items() if name != "v"}


@dataclass(eq=False, repr=False)
class _TwoLevelClassifier(GenerativeClassifier):
    cut_point: float | str = "empirical"
    _: KW_ONLY
    priors: Mapping[str, Any] | None = None
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 500
    tol: float = 1e-7
    random_state: Any = 0


class TLD(_TwoLevelClassifier):
    """Each bag draws a mean and a variance from its class's distribution, and its instances from those.

    Per class and feature: variance v ~ InverseGamma(b/2, a/2), mean ~ Normal(m, variance w·v). It takes any number of
    classes, and numeric features only. A missing value is left out of its bag's statistics.

    Parameters
    ----------
    cut_point : "empirical" or a number
        For two classes, subtracted from the log-odds of `pos_label_` in every prediction. "empirical" takes the
        threshold with the fewest training errors.
    priors : dict from a parameter's name to its NumPyro distribution, on standardised features
        One that is not given is flat for a point estimate, and weakly informative for a posterior.
    inference : "map", "nuts", "laplace" or their settings
    class_weight, pos_label, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    params_ : "a", "b", "w" and "m", each (classes, features), in the features' own units
    cut_point_, class_prior_ : the threshold, and the classes' shares of the training bags
    feature_importances_ : `summary()`'s separation over the largest
    objective_ : the negative log-likelihood of the standardised training bags
    idata_, classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_
    """

    def _family(self) -> Family:
        return TwoLevel()

    def _log_likelihood_over(self, bags: Bags, label: int, feature: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of one feature under the class at this place in `classes_`, with the fit's a and b times these factors."""
        family, fold, fit = self._state.family, self._state.fold, self._state.fit
        data, code = self._dataset(bags), self._outcome.order[label]
        params = {name: np.full((len(a), 1), draws[:, code, feature].mean()) for name, draws in fit.params.items()}
        params["log_a"] += np.log(a)[:, None]
        params["log_b"] += np.log(b)[:, None]
        fold = fold._replace(scaling=Scaling(*(part[[feature]] for part in fold.scaling)))
        column = replace(data, features=data.features[:, [feature]])
        parts = (column.part(*block) for block in blocks(column.sizes, 5000))
        terms = (family.record(fold, params, part, ("feature_log_likelihood",))[0] for part in parts)
        return np.sum([each.sum(axis=(1, 2)) for each in terms], axis=0)

    def _summary_columns(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A bag's variance has an expectation only if b > 2."""
        a, b = (draws[name].mean(axis=0, keepdims=True) for name in "ab")
        return draws | {"expected_variance": a / np.where(b > 2, b - 2, np.nan)}


class TLDSimple(_TwoLevelClassifier):
    """The mean of a bag of n instances ~ Normal(m, variance w + v/n), per class and feature.

    v is the class's pooled variance within bags. `params_` holds "m", "w" and "v"; the rest is as in `TLD`.
    """

    def _family(self) -> Family:
        return TwoLevelSimple()


class BagNaiveBayes(_TwoLevelClassifier):
    """Gaussian naive Bayes on the bags' means. `params_` holds the mean "m" and variance "w"; see `TLD`."""

    def _family(self) -> Family:
        return NaiveBayes()
