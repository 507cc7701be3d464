"""From the instances' contributions to the probability that each one marks its bag's class."""

import numpy as np
from scipy.special import expit

# An instance that contributes nothing gets 2%. The odds are even somewhat short of half way to a typical marker, since
# markers' contributions vary more than ordinary ones.
_STEEPNESS = 10.0
_EVEN_ODDS_AT = 0.4
_LEAST_EVIDENCE = 1.0


def marker_probabilities(contributions: np.ndarray, log_odds: float) -> np.ndarray:
    """For one bag: the probability that it has the class, times that of being one of the instances that give it."""
    # If a bag without evidence has the class after all, its markers could be any of its instances.
    contributions = contributions + max(0, _LEAST_EVIDENCE / len(contributions) - contributions.max())
    evidence = np.maximum(contributions, 0)
    # Weighted by the evidence, so that the many ordinary instances of a large bag do not count.
    of_typical_marker = np.average(evidence, weights=evidence)
    return expit(log_odds) * expit(_STEEPNESS * (contributions / of_typical_marker - _EVEN_ODDS_AT))
