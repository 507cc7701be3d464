"""A label that lies so far out that it is probably a mistake, such as a 999 for "unknown"."""

import numpy as np

from mi_prob.batch import Moments
from mi_prob.batch.outliers import wild_cells


def warning_of_wild(values: np.ndarray, shown: np.ndarray, noun: str) -> str | None:
    """`values` are compared, and the message gives one of `shown`."""
    if not (wild := wild_cells(Moments.of(values[:, None], np.ones(len(values), int)))):
        return None
    return (
        f"The {noun} at position {wild[0][0]} is {shown[wild[0][0]]:g}, so far beyond the others that it decides the "
        "fit. If it is a mistake or a code for a missing value, correct it or leave the bag out."
    )
