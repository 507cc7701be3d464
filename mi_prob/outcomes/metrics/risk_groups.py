"""Groups of bags by their held-out risks, and the log-rank test of those."""

import numpy as np
from scipy import special, stats

from mi_prob.outcomes.metrics.held_out import HeldOutPredictions

# Under the null hypothesis all of a held-out risk comes from the training bags. See `_share_from_training`.
_VARIANCE_OF_OVERLAP = 2.0


def groups_of_equal_size(risks: np.ndarray, count: int) -> np.ndarray:
    """From 0 for the lowest. Bags of equal risk stay together, which may leave fewer groups."""
    edges = np.quantile(risks, np.linspace(0, 1, count + 1)[1:-1])
    return np.unique(np.digitize(risks, edges, right=True), return_inverse=True)[1]


def risk_groups(held_out: HeldOutPredictions, count: int) -> np.ndarray:
    """Of the tested bags. Each fit has a baseline of its own, so a bag's risk is its rank in its fold."""
    totals, times_tested = np.zeros((2, len(held_out.truth)))
    for own in held_out.sets:
        totals[own.cases] += (stats.rankdata(own.predictions.ranking) - 0.5) / len(own.cases)
        times_tested[own.cases] += 1
    tested = held_out.tested_cases
    return groups_of_equal_size((totals[tested] / times_tested[tested]).round(12), count)


def p_value_of_groups(held_out: HeldOutPredictions, count: int) -> float:
    """Cross-validated risks often rank the wrong way by chance, which is no finding."""
    tested = held_out.tested_cases
    times, events = held_out.truth[tested].T
    z = log_rank(risk_groups(held_out, count), times, events, held_out.groups[tested])
    z = z / np.sqrt(_VARIANCE_OF_OVERLAP) if held_out.folds_overlap else abs(z)
    # The variance rests on the groups that have an event.
    freedom = max(1, len(np.unique(held_out.groups[tested][events > 0])) - 1)
    return float(min(1.0, 2 * special.stdtr(freedom, -z)))


def log_rank(scores: np.ndarray, times: np.ndarray, events: np.ndarray, groups: np.ndarray) -> float:
    """The z of the log-rank test for a trend. For related bags it takes Lin and Wei's variance, if that is larger."""
    place = np.unique(times, return_inverse=True)[1]

    def at_risk(values: np.ndarray) -> np.ndarray:
        return np.bincount(place, values)[::-1].cumsum()[::-1]

    count = at_risk(np.ones(len(times)))
    dying = np.bincount(place, events)
    mean = at_risk(scores) / count
    spread = at_risk(scores**2) / count - mean**2
    variance = np.sum(dying * spread * (count - dying) / np.maximum(count - 1, 1))
    observed = events * (scores - mean[place])
    if len(np.unique(groups)) < len(groups):
        hazard = dying / count
        expected = scores * hazard.cumsum()[place] - (hazard * mean).cumsum()[place]
        variance = max(variance, np.sum(np.bincount(groups, observed - expected) ** 2))
    return float(observed.sum() / np.sqrt(variance)) if variance > 1e-12 else 0.0
