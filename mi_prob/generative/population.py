"""What an empirical Bayes fit says of all bags together: the overall mean, and how much the bags differ."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob.batch import Dataset, Encoding
from mi_prob.posterior import Axis, NamedDraws


class Population(NamedTuple):
    """Figures of the training bags, which a point estimate does not keep."""

    uncertainty: np.ndarray | None
    """As the family defines it; None for a posterior, whose draws carry it."""
    heterogeneity: dict[str, np.ndarray]

    @classmethod
    def of(cls, fitted: Any, data: Dataset) -> "Population":
        uncertainty = fitted.family.uncertainty(fitted, data) if fitted.n_draws == 1 else None
        return cls(uncertainty, fitted.family.heterogeneity(fitted, data))

    def summary(self, fitted: Any, encoding: Encoding, prob: float) -> pd.DataFrame:
        def rows(draws: dict[str, np.ndarray]) -> pd.DataFrame:
            axes = {"feature": Axis(encoding.features.names)}
            return NamedDraws.of(draws, dict.fromkeys(draws, ("feature",)), axes).summary(prob)

        family, of_delta = fitted.family, fitted.named_draws(encoding).summary(prob)
        # In the normal family the overall mean is a parameter already.
        mean = rows({"m" if "m" in family.parameters else "mean": family.prior_means(fitted)})
        if self.uncertainty is not None:
            spread = family.spread_of_prior_mean(fitted, self.uncertainty, prob)
            mean = mean.assign(**dict(zip(("sd", "lower", "upper"), map(np.ravel, spread), strict=True)))
        further = [rows({name: values[None]}) for name, values in self.heterogeneity.items()]
        of_delta = of_delta.drop(mean.index, errors="ignore")
        return pd.concat([mean, of_delta, *further] if "m" in family.parameters else [of_delta, mean, *further])


def without_spread(fitted: Any, data: Dataset) -> np.ndarray:
    """Per feature. The solver stops short of a variance of 0, so it shows in the bags: all get the same estimate."""
    if fitted.n_draws > 1:
        return np.zeros(data.features.shape[1], bool)
    mean, sd = (values[fitted.weights > 0] for values in fitted.family.describe_bags(fitted, data, 0.5)[:2])
    return (np.ptp(mean, axis=0) <= 0.05 * sd.min(axis=0)).reshape(mean.shape[1], -1).any(axis=1)
