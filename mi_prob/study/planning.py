"""How many bags does a study need?"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from mi_prob._support.cautions import ONE_AT_A_TIME, resampling
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob._support.parallel import one_thread
from mi_prob._support.per_bag import check_groups
from mi_prob._support.progress import Report, part_of, progress_bar
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.estimators.linear.summary import summary
from mi_prob.estimators.training import as_seed
from mi_prob.study.association import Described, p_values_of
from mi_prob.study.pilot import Pilot

_LABELS_PER_COHORT, _REFITS_PER_COHORT = 25, 4
_FEWEST_BAGS, _MOST_BAGS = 8, 5000
_LEAST_ALPHA = 0.001


def power(
    model: Any,
    bags: Any,
    y: Any,
    n_bags: Any,
    *,
    alpha: float = 0.05,
    parameter: Any = None,
    prob: float = 0.9,
    groups: Any = None,
    n_simulations: int = 200,
    random_state: Any = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Plan a study from a pilot cohort, by simulating cohorts like it.

    Returns a row for each number of bags, with the columns

    - `power`: how often `association_test` gives p ≤ `alpha`, over all the signals that the pilot leaves plausible;
    - `lower`, `upper`: a rough range, from the power at the ends of the middle `prob` of those signals;
    - `width`, `coverage`: of the `prob` intervals of the numeric features' coefficients. The width is their median,
      per standard deviation of the feature. Coverage is NaN if the pilot's related bags share their labels.

    Parameters
    ----------
    model : `MILogistic`, `MIRegression`, `MIOrdinal` or `MISurvival`
        A copy is fitted to the pilot, and to a sixth of the simulated cohorts. So a point estimate is much quicker.
    n_bags : one or more sizes, from 8 to 5,000
    parameter : a row of `summary()`, for its own `width` in the data's units and its `coverage`
    groups : one value per bag, or a column's name; default `bags.groups`
    n_simulations : for each size. With 200, chance moves the power by up to about 3.5 points
    """
    if not isinstance(model, LinearModel):
        raise ValueError(
            f"power needs an MILogistic, MIRegression, MIOrdinal or MISurvival; got {type(model).__name__}."
        )
    sizes = [check_count(size, "n_bags", least=_FEWEST_BAGS) for size in np.ravel(n_bags).tolist()]
    if not sizes or max(sizes) > _MOST_BAGS or check_probability(alpha, "alpha") < _LEAST_ALPHA:
        raise ValueError(f"n_bags takes sizes of up to {_MOST_BAGS:,}, and alpha must be at least {_LEAST_ALPHA}.")
    check_probability(prob, "prob")
    count = -(-check_count(n_simulations, "n_simulations") // _LABELS_PER_COHORT) * _LABELS_PER_COHORT
    groups = check_groups(groups, bags := as_bags(bags))
    fitted = clone(model).fit(bags := bags.load(), y, groups=groups)
    if parameter is not None and parameter not in (known := fitted.summary().index.tolist()):
        raise ValueError(f"parameter must be a row of the summary, and those are {preview(known)}; got {parameter!r}.")
    units = np.arange(len(bags)) if groups is None else pd.factorize(groups)[0]
    pilot = Pilot(fitted, bags, fitted._outcome.coded(y, bags), units)
    rng = np.random.default_rng(as_seed(random_state))
    with progress_bar("power", progress) as report:
        with resampling():
            truths = pilot.truths(count, rng)
            stretched, signals = pilot.as_strong_as_seen(truths, int(rng.integers(2**31)))
        rows = []
        for size in sizes:
            part = part_of(report, size / sum(sizes))
            is_found, intervals = _simulate(pilot, truths, stretched, size, alpha, parameter, prob, rng, part)
            rows.append([is_found.mean(), *_range_of_power(is_found, signals, prob), *intervals])
    table = pd.DataFrame(rows, pd.Index(sizes, name="n_bags"), ["power", "lower", "upper", "width", "coverage"])
    return table.assign(coverage=np.nan) if pilot.groups_share_labels else table


def _simulate(
    pilot: Pilot,
    truths: FittedModel,
    stretched: FittedModel,
    size: int,
    alpha: float,
    parameter: Any,
    prob: float,
    rng: np.random.Generator,
    report: Report,
) -> tuple[np.ndarray, pd.Series]:
    """Describing bags takes longer than testing labels, so each cohort gets the labels of several draws."""
    outcome = truths.problem.outcome
    is_found, intervals = [], []
    for first in range(0, truths.fit.n_draws, _LABELS_PER_COHORT):
        seed = int(rng.integers(2**31))
        bags, sources = pilot.cohort(size, rng)
        with resampling():
            given = (pilot.model._dataset(bags), sources, np.asarray(bags.groups), seed)
        cohort = Described.of(pilot.model, bags, outcome, np.zeros((size, 1)), bags.groups, seed, rng)
        labels = pilot.labels(stretched.only_draws(slice(first, first + _LABELS_PER_COHORT)), *given)
        is_found += [_is_found(cohort, outcome.as_numbers(y), alpha, rng) for y in labels]
        refitted = truths.only_draws(slice(first, first + _REFITS_PER_COHORT))
        for number, y in enumerate(pilot.labels(refitted, *given)):
            intervals.append(_intervals(pilot.model, bags, y, refitted.only_draws([number]), parameter, prob))
        report(_LABELS_PER_COHORT / truths.fit.n_draws)
    table = pd.DataFrame(intervals)
    return np.array(is_found), pd.Series([table[0].dropna().median(), table[1].mean()])


def _is_found(cohort: Described, labels: np.ndarray, alpha: float, rng: np.random.Generator) -> bool:
    """A cohort that the test refuses, such as one of a single class, finds nothing."""
    try:
        with one_thread():
            parts = cohort._replace(rows=dict(cohort.rows)).adjusted(labels)
            return p_values_of(*parts, round(10 / alpha) - 1, rng).overall <= alpha
    except ValueError:
        return False


def _intervals(model: Any, bags: Bags, y: np.ndarray, truth: Any, parameter: Any, prob: float) -> tuple[float, float]:
    """Their width and coverage in one cohort, or NaN if it cannot be fitted."""
    true = summary(truth, model._encoding, prob)
    of_features = true.index[true.kind == "feature"]
    # The coefficient of one level of a nominal feature means nothing alone.
    is_numeric = of_features.get_level_values(-1).isin(bags.feature_names)
    chosen = of_features[is_numeric] if parameter is None else [parameter]
    if not len(chosen):
        return np.nan, np.nan
    try:
        with ONE_AT_A_TIME, warnings.catch_warnings():
            for category in (UserWarning, ConvergenceWarning):
                warnings.simplefilter("ignore", category)
            found = clone(model).fit(bags, model._outcome.as_given(y)).summary(prob).reindex(chosen)
    except ValueError:
        return np.nan, np.nan
    found, values = found.reindex(columns=["lower", "upper"]), true.estimate[chosen]
    widths = found.upper - found.lower
    if parameter is None:
        widths *= np.resize(pd.Series(truth.fit.fold.features.inverse_scale).replace(0, np.nan) ** -1, len(is_numeric))[
            is_numeric
        ]
    holds = ((found.lower <= values) & (values <= found.upper)).where(widths.notna()).astype(float)
    return (widths.dropna().median(), holds.mean())


def _range_of_power(is_found: np.ndarray, signals: np.ndarray, prob: float) -> np.ndarray:
    """From a logistic curve of the findings against the signals' strength, widened by the simulation's own error."""
    shares = np.array([0.5 - prob / 2, 0.5 + prob / 2])
    ends = np.full(2, mean := is_found.mean())
    if np.ptp(signals) and 0 < mean < 1:
        # The evidence grows as the square of an effect.
        roots = np.sqrt(signals - signals.min())[:, None] / np.sqrt(np.ptp(signals))
        curve = LogisticRegression(C=1000).fit(roots, is_found)
        ends = curve.predict_proba(np.quantile(roots, shares, axis=0))[:, 1]
    found = np.array([min(ends[0], mean), max(ends[1], mean)]) * len(is_found)
    return stats.beta.ppf(shares, found + 0.5, len(is_found) - found + 0.5).clip([0, mean], [mean, 1])
