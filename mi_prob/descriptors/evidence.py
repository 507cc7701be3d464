"""The marginal likelihood of a ridge regression, by which its penalty is chosen."""

import numpy as np


def ridge_log_evidence(errors: np.ndarray, inflation: np.ndarray, freedom: float) -> np.ndarray:
    """One value per penalty, exact up to a constant, with the noise's size set to its best.

    `inflation` is (penalties, components): the labels' variance along each principal component, over the noise's.
    `errors` is the labels' sum of squares after each component is divided by its inflation.
    """
    return -(freedom * np.log(errors / freedom + 1e-300) + np.log(inflation).sum(axis=1)) / 2
