"""The two-level distribution classifiers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mi_prob.bags import Bags
from mi_prob.bags.stored import blocks
from mi_prob.batch.moments import Scaling
from mi_prob.estimators.families import Family, NaiveBayes, TwoLevel, TwoLevelSimple
from mi_prob.estimators.generative import GenerativeClassifier


class TLD(GenerativeClassifier):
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
        (family, fold, fit), data, code = self._state.fitted, self._dataset(bags), self._order[label]
        params = {name: np.full((len(a), 1), draws[:, code, feature].mean()) for name, draws in fit.params.items()}
        params["log_a"] += np.log(a)[:, None]
        params["log_b"] += np.log(b)[:, None]
        fold = fold._replace(scaling=Scaling(*(part[[feature]] for part in fold.scaling)))
        column = replace(data, features=data.features[:, [feature]])
        parts = (column.part(*block) for block in blocks(column.sizes, 5000))
        return np.sum(
            [family.record(fold, params, part, ("feature_log_likelihood",))[0].sum(axis=(1, 2)) for part in parts],
            axis=0,
        )

    def _summary_columns(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A bag's variance has an expectation only if b > 2."""
        a, b = (draws[name].mean(axis=0, keepdims=True) for name in "ab")
        return draws | {"expected_variance": a / np.where(b > 2, b - 2, np.nan)}


class TLDSimple(GenerativeClassifier):
    """The mean of a bag of n instances ~ Normal(m, variance w + v/n), per class and feature.

    v is the class's pooled variance within bags. `params_` holds "m", "w" and "v"; the rest is as in `TLD`.
    """

    def _family(self) -> Family:
        return TwoLevelSimple()


class BagNaiveBayes(GenerativeClassifier):
    """Gaussian naive Bayes on the bags' means. `params_` holds the mean "m" and variance "w"; see `TLD`."""

    def _family(self) -> Family:
        return NaiveBayes()
