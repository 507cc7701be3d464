"""What a fitted model predicts as one feature or covariate changes."""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.checks import check_probability, preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.study.association import grouping_covariates
from mi_prob.study.mean_predictions import Predictor

_N_VALUES, _FEW_VALUES = 15, 5
_MOST_BAGS, _FEWEST_BAGS, _MOST_CELLS = 300, 30, 2**20


def effect(
    model: Any,
    bags: Any,
    name: Hashable,
    values: Any = None,
    *,
    reference: Any = None,
    by: Hashable = None,
    time: float | None = None,
    prob: float = 0.9,
) -> pd.DataFrame:
    """The mean prediction for these bags, if all had the same value of one feature or covariate.

    Returns a row per value, with the `estimate` and the `lower` and `upper` end of its interval. For grades, or more
    than two classes, each `class` has a row. The ends are NaN for a model without draws of its parameters, such as a
    stack or a pipeline. A numeric feature is set by moving all of a bag's instances alike, until that is their mean.

    Parameters
    ----------
    values : by default its levels, or 15 values across the middle 95% of the bags
    reference : a value whose prediction is subtracted from each other's, which gives contrasts
    by : another feature or covariate, which is set to each of its levels or quartiles in turn
    time : for survival, to get the probability of no event until then in place of the log hazard ratio

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = mi.MILogistic("geometric", ridge=2).fit(bags, y)
    >>> effect(model, bags, "f1", [30, 50], reference=30).columns.tolist()
    ['f1', 'estimate', 'lower', 'upper']
    """
    check_probability(prob, "prob")
    predictor = Predictor.of(model, time)
    bags = as_bags(bags)
    if isinstance(model, LabelModel):
        model._dataset(bags)  # It checks them, and warns if they are unusual.
    if by == name or {name, by} & {"class", "estimate", "lower", "upper"}:
        raise ValueError("name and by must differ from each other, and from class, estimate, lower and upper.")
    grouping = grouping_covariates(model, bags)
    varied = _Variable.of(bags, name, name in grouping)
    usual = varied.usual_values(np.linspace(0.025, 0.975, _N_VALUES))
    values = usual if values is None else varied.checked(values)
    reference = None if reference is None else varied.checked([reference])[0]
    sample = _sample_of(bags)
    strata = [({}, sample)] if by is None else _strata(sample, _Variable.of(bags, by, by in grouping))
    parts = []
    for setting, own in strata:
        base = 0 if reference is None else predictor(varied.set(own, reference))
        # A covariate acts linearly.
        misfit = np.zeros(1) if varied.column is None else predictor.misfit(varied.set(own, value) for value in usual)
        for value in values:
            n_points = 1 if reference is None else 2 * (value != reference)
            columns = predictor.columns(predictor(varied.set(own, value)) - base, misfit * n_points**0.5, prob)
            parts.append(pd.DataFrame({name: value} | setting | predictor.classes | columns))
    table = pd.concat(parts, ignore_index=True)
    if predictor.is_probability:
        table[["lower", "upper"]] = table[["lower", "upper"]].clip(0 if reference is None else -1, 1)
    table.attrs = {"predicted": predictor.title, "reference": reference, "prob": prob}
    return table


def _sample_of(bags: Bags) -> Bags:
    count = int(np.clip(_MOST_CELLS / (bags.sizes.mean() * bags.n_features), _FEWEST_BAGS, _MOST_BAGS))
    return bags[np.sort(np.random.default_rng(0).permutation(len(bags))[:count])].load()


def _strata(sample: Bags, by: "_Variable") -> list[tuple[dict[Hashable, Any], Bags]]:
    return [({by.name: value}, by.set(sample, value)) for value in by.usual_values(np.array([0.25, 0.5, 0.75]))]


class _Variable(NamedTuple):
    name: Any
    column: int | None
    """Of a feature."""
    levels: list[Any] | None
    of_bags: np.ndarray
    """A numeric one's value or mean in each bag that has any."""

    @classmethod
    def of(cls, bags: Bags, name: Any, is_grouping: bool) -> "_Variable":
        covariates = pd.DataFrame() if bags.covariates is None else bags.covariates
        if (name in covariates) == (name in bags.feature_names):
            known = preview([*covariates, *bags.feature_names])
            raise ValueError(f"{name!r} must name exactly one covariate or feature; they are {known}.")
        if name in covariates:
            given = covariates[name].dropna()
            if given.dtype.kind in "iuf" and not is_grouping:
                return cls(name, None, None, given.to_numpy(float))
            return cls(name, None, pd.Categorical(given).remove_unused_categories().categories.tolist(), np.zeros(0))
        column = bags.feature_names.index(name)
        if name in bags.levels:
            return cls(name, column, list(bags.levels[name]), np.zeros(0))
        return cls(
            name, column, None, pd.Series([pd.Series(own[:, column]).mean() for own in bags]).dropna().to_numpy()
        )

    def usual_values(self, shares: np.ndarray) -> list[Any]:
        if self.levels is not None:
            return self.levels
        if len(distinct := np.unique(self.of_bags)) <= _FEW_VALUES:
            return distinct.tolist()
        ends = np.quantile(self.of_bags, shares)
        return (ends if len(shares) <= _FEW_VALUES else np.linspace(ends[0], ends[-1], len(shares))).tolist()

    def checked(self, values: Any) -> list[Any]:
        given = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
        if self.levels is None:
            numbers = pd.to_numeric(pd.Series(given, dtype=object), errors="coerce").to_numpy(float)
            if not len(numbers) or not np.isfinite(numbers).all():
                raise ValueError(f"{self.name!r} is numeric, and takes finite numbers; got {preview(given)}.")
            return numbers.tolist()
        known = {id_text(level): level for level in self.levels}
        if not given or any(id_text(value) not in known for value in given):
            raise ValueError(f"The levels of {self.name!r} are {preview(self.levels)}; got {preview(given)}.")
        return [known[id_text(value)] for value in given]

    def set(self, bags: Bags, value: Any) -> Bags:
        changed = copy.copy(bags)
        if self.column is None:
            table: Any = bags.covariates.copy()  # type: ignore[union-attr]
            table[self.name] = pd.Series(value, table.index, float if self.levels is None else table[self.name].dtype)
            changed.covariates = table
            return changed
        changed._instances = bags.instances.copy()
        own = pd.Series(bags.instances[:, self.column])
        within = (own - own.groupby(np.repeat(np.arange(len(bags)), bags.sizes)).transform("mean")).fillna(0)
        changed._instances[:, self.column] = within + value if self.levels is None else self.levels.index(value)
        return changed
