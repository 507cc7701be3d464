"""What a fitted model predicts as one feature or covariate changes."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_positive, check_probability, preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators.intervals import Spread, holding
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.evaluation.new_cohort import outcome_for_new_bags, predictions_of
from mi_prob.outcomes import ClassOutcome, Outcome, Survival
from mi_prob.posterior import interval

_N_VALUES, _FEW_VALUES = 15, 5
_MOST_BAGS, _FEWEST_BAGS, _MOST_CELLS = 300, 30, 2**20
_MOST_DRAWS = 1000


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
    predictor = _Predictor.of(model, time)
    bags = as_bags(bags)
    if isinstance(model, LabelModel):
        model._dataset(bags)  # It checks them, and warns if they are unusual.
    if by == name or {name, by} & {"class", "estimate", "lower", "upper"}:
        raise ValueError("name and by must differ from each other, and from class, estimate, lower and upper.")
    varied = _Variable.of(bags, name)
    values = varied.usual_values(np.linspace(0.025, 0.975, _N_VALUES)) if values is None else varied.checked(values)
    sample = _sample_of(bags)
    parts = []
    for setting, own in _strata(bags, sample, by):
        base = 0 if reference is None else predictor(varied.set(own, *varied.checked([reference])))
        for value in values:
            found = predictor(varied.set(own, value)) - base
            ends = holding(interval(found[1:], prob), found[0]) if len(found) > 1 else np.full((1, 2), np.nan)
            columns = {"estimate": found[0], "lower": ends[:, 0], "upper": ends[:, 1]}
            columns = {key: np.broadcast_to(column, found[0].shape) for key, column in columns.items()}
            parts.append(pd.DataFrame({name: value} | setting | predictor.classes | columns))
    table = pd.concat(parts, ignore_index=True)
    table.attrs = {"predicted": predictor.title, "reference": reference, "prob": prob}
    return table


def _sample_of(bags: Bags) -> Bags:
    count = int(np.clip(_MOST_CELLS / (bags.sizes.mean() * bags.n_features), _FEWEST_BAGS, _MOST_BAGS))
    return bags[np.sort(np.random.default_rng(0).permutation(len(bags))[:count])].load()


def _strata(bags: Bags, sample: Bags, by: Hashable) -> list[tuple[dict[Hashable, Any], Bags]]:
    if by is None:
        return [({}, sample)]
    other = _Variable.of(bags, by)
    return [({by: value}, other.set(sample, value)) for value in other.usual_values(np.array([0.25, 0.5, 0.75]))]


class _Variable(NamedTuple):
    name: Any
    column: int | None
    """Of a feature."""
    levels: list[Any] | None
    of_bags: np.ndarray
    """A numeric one's value or mean in each bag that has any."""

    @classmethod
    def of(cls, bags: Bags, name: Any) -> "_Variable":
        covariates = pd.DataFrame() if bags.covariates is None else bags.covariates
        if (name in covariates) == (name in bags.feature_names):
            known = preview([*covariates, *bags.feature_names])
            raise ValueError(f"{name!r} must name exactly one covariate or feature; they are {known}.")
        if name in covariates:
            given = covariates[name].dropna()
            if given.dtype.kind in "iuf":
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


class _Predictor(NamedTuple):
    model: Any
    outcome: Any
    spread: Spread | None
    time: float | None

    @classmethod
    def of(cls, model: Any, time: float | None) -> "_Predictor":
        outcome: Outcome = outcome_for_new_bags(model, None)
        if outcome.labels_instances:
            raise ValueError("effect is for a model of the bags' labels, and this one predicts the instances'.")
        if time is not None and not (isinstance(outcome, Survival) and hasattr(model, "predict_survival")):
            raise ValueError("time is for a model that has predict_survival.")
        spread = Spread.of(model._state) if isinstance(model, LabelModel) else None
        if spread and spread.centre is None:
            chosen = slice(None, None, -(-spread.drawn.fit.n_draws // _MOST_DRAWS))
            thinned = {site: draws[chosen] for site, draws in spread.drawn.fit.params.items()}
            spread = replace(spread, drawn=spread.drawn.with_params(thinned))
        return cls(model, outcome, spread, None if time is None else check_positive(time, "time"))

    @property
    def _shown(self) -> Any:
        """The positions among the sorted classes."""
        metrics = self.outcome.metrics
        is_binary = metrics.kind == "classes" and len(metrics.classes) == 2
        return [metrics.classes.tolist().index(metrics.pos_label)] if is_binary else metrics.order

    @property
    def classes(self) -> dict[str, Any]:
        has_several = isinstance(self.outcome, ClassOutcome) and len(self._shown) > 1
        return {"class": self.outcome.classes[self._shown]} if has_several else {}

    @property
    def title(self) -> str:
        if isinstance(self.outcome, Survival):
            return "log hazard ratio" if self.time is None else f"probability of no event until {self.time:g}"
        if not isinstance(self.outcome, ClassOutcome):
            return "predicted y"
        return "probability" if self.classes else f"probability of class {self.outcome.pos_label}"

    def __call__(self, bags: Bags) -> np.ndarray:
        """(1 + draws, columns): the mean over the bags of the prediction, and then of each draw's."""
        with resampling():
            if self.time is None:
                values = predictions_of(self.model, bags, self.outcome.metrics).kept[None]
            else:
                values = self.model.predict_survival(bags, [self.time]).T
            if self.spread:
                values = np.concatenate([values, self._draws(self.spread, self.model._dataset(bags))])
        means = values.mean(axis=1)
        return means[:, self._shown] if isinstance(self.outcome, ClassOutcome) else means[:, None]

    def _draws(self, spread: Spread, data: Any) -> np.ndarray:
        if self.time is not None:
            return next(self.outcome.curves(*spread.drawn.with_new_levels(data), [self.time]))
        draws = spread.joint_draws(data)
        return self.outcome.metrics.tested(np.concatenate(draws)).kept.reshape(draws.shape)
