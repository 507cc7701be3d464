"""What `EmpiricalBayes` needs of a family, beyond fitting it. Every fit here has one class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mi_prob.batch import Dataset
from mi_prob.generative.families import Family, FamilyFit


class ShrinkingFamily(Family):
    moment_names = ("mean", "variance")
    """What a summary calls the mean and the variance of θ."""
    points_per_round: tuple[int, ...] = (128, 128, 512)
    """For the importance sampling of δ. The last round's points are kept."""

    @property
    def spread_parameters(self) -> tuple[str, ...]:
        """Those that set the variance of θ."""
        return self.parameters

    def signal_to_noise(self, fitted: FamilyFit, data: Dataset) -> Callable[[FamilyFit], np.ndarray]:
        """From draws of δ to (draws, features, components): the variance of θ over that of a typical bag's error."""
        raise NotImplementedError

    def describe_bags(
        self, fitted: FamilyFit, data: Dataset, prob: float | None, uncertainty: Any = None
    ) -> list[np.ndarray]:
        """The mean, standard deviation and interval of each bag's θ. Without `prob`, only the mean is wanted.

        `uncertainty` is the sampling variance of a point estimate, as older files hold it.
        """
        raise NotImplementedError

    def spread_of_bags(self, draws: FamilyFit, data: Dataset, prob: float) -> list[np.ndarray]:
        """The standard deviation and interval of each bag's θ, over the values of δ around a point estimate."""
        return self.describe_bags(draws, data, prob)[1:]

    def moments_of_theta(self, fitted: FamilyFit) -> tuple[np.ndarray, np.ndarray]:
        """(draws, features, ...): its mean and variance over all bags."""
        raise NotImplementedError

    def conventional_variance(self, fitted: FamilyFit, data: Dataset) -> np.ndarray | None:
        """Per feature, that of the estimated mean, if the method comes with a standard error that is published."""
        return None

    def spread_of_prior_mean(self, fitted: FamilyFit, uncertainty: np.ndarray, prob: float) -> list[np.ndarray]:
        """From a sampling variance, the standard error of the mean of θ and the two ends of its interval."""
        raise NotImplementedError

    def replicate(self, fitted: FamilyFit, data: Dataset, seed: int) -> np.ndarray:
        """(draws, bags, features): the means of new bags of the same sizes."""
        raise NotImplementedError

    def heterogeneity(self, fitted: FamilyFit, data: Dataset) -> dict[str, np.ndarray]:
        """Further figures per feature, by their names in a summary."""
        return {}
