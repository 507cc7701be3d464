"""What `EmpiricalBayes` needs of a family, beyond fitting it. Every fit here has one class."""

from typing import Any

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.generative.families import Family, FamilyFit


class ShrinkingFamily(Family):
    def uncertainty(self, fitted: FamilyFit, data: Dataset) -> np.ndarray:
        """Per feature, the sampling variance of a point estimate, in the form that the methods below take."""
        raise NotImplementedError

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float | None, uncertainty: Any = None) -> Any:
        """The mean, standard deviation and interval of each bag's θ. Without `prob`, only the mean is wanted."""
        raise NotImplementedError

    def prior_means(self, fitted: FamilyFit) -> np.ndarray:
        """(draws, features, ...): the mean of θ over all bags."""
        raise NotImplementedError

    def spread_of_prior_mean(self, fitted: FamilyFit, uncertainty: np.ndarray, prob: float) -> list[np.ndarray]:
        """For a point estimate, the standard error of that mean and the two ends of its interval."""
        raise NotImplementedError

    def replicate(self, fitted: FamilyFit, data: Dataset, seed: int) -> np.ndarray:
        """(draws, bags, features): the means of new bags of the same sizes."""
        raise NotImplementedError

    def heterogeneity(self, fitted: FamilyFit, data: Dataset) -> dict[str, np.ndarray]:
        """Further figures per feature, by their names in a summary."""
        return {}
