"""The part of a model that gives each instance its score."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mi_prob.batch import Scaling

LearnedArrays = Mapping[str, np.ndarray]
INSTANCES_TO_LEARN_FROM = 2000


class Scores:
    """Subclass this and write `basis` to get scores for every pooling rule, kind of label and inference method.

    An instance's score is `intercept + coef · basis(x)`. All coefficients share one normal prior, whose size is
    inferred, so the columns' relative sizes say how much each may matter. Both methods take NumPy arrays of
    standardised features, in which a missing value is 0.
    """

    # Otherwise the model reads the features themselves.
    _has_basis = True
    # One for each power of the columns, from the first.
    _sites: tuple[str, ...] = ("coef",)

    def learn(self, instances: np.ndarray, deviations: np.ndarray, rng: np.random.Generator) -> LearnedArrays:
        """Any arrays that `basis` needs. They are saved with the model.

        `instances` are up to 2,000 of the training bags', in random order, and each bag had the same chance to give
        one. `deviations` has each feature's standard deviation in its own units.
        """
        return {}

    def basis(self, instances: np.ndarray, learned: LearnedArrays) -> np.ndarray:
        """From (instances, features) to (instances, basis functions)."""
        raise NotImplementedError(f"{type(self).__name__} needs a method basis(self, instances, learned).")

    def _in_user_units(self, params: dict[str, Any], scaling: Scaling) -> dict[str, Any]:
        """The intercept and the coefficients, from those of the standardised columns."""
        coef = params["coef"] * scaling.inverse_scale
        return {"intercept": params["intercept"] - coef @ scaling.mean, "coef": coef}

    def __call__(self, *arguments: Any) -> np.ndarray:
        """As for any function of the user's, a saved model asks for it by name and holds none of its code."""
        return self.basis(*arguments)
