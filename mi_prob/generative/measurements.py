"""Values that come with a standard error or a number of trials, as bags or as a table with a row per bag."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import align_by_id, check_one_per_bag, ids_of, is_per_instance
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.blank import allowing_blank, refuse_blank
from mi_prob.batch import Dataset, Encoding


class Measurements(NamedTuple):
    bags: Bags
    """With trials, they hold the shares of successes."""
    precision: np.ndarray | None

    @classmethod
    def read(cls, values: Any, standard_errors: Any, trials: Any) -> "Measurements":
        if standard_errors is None and trials is None:
            if isinstance(as_pandas(values), pd.DataFrame):
                raise ValueError(
                    "Got one DataFrame. With a row per bag, name its column of standard_errors= or trials=; with a row "
                    "per instance, use mi_prob.from_frame(frame, bag=...)."
                )
            return cls(as_bags(values), None)
        if trials is None:
            bags, errors = _bags_with(values, standard_errors, "standard_errors")
            errors = np.where(np.isnan(bags.instances), 1, errors)
            _refuse(bags, ~(np.isfinite(errors) & (errors > 0)), "standard_errors must be positive and finite", errors)
            return cls(bags, errors**-2.0)
        bags, trials = _bags_with(values, trials, "trials")
        successes = bags.instances.astype(float)
        trials = np.where(np.isnan(successes), 0, trials)
        _refuse(bags, ~(trials >= 0) | (trials % 1 > 0), "trials must be whole numbers that are not negative", trials)
        is_wrong = (successes < 0) | (successes > trials) | (successes % 1 > 0)
        _refuse(bags, is_wrong, "Successes must be whole numbers from 0 to their trials", successes)
        refuse_blank(bags, bags.instances)
        shares = allowing_blank(Bags(bags))  # A bag without trials has no share, and is no mistake.
        shares._instances = successes / np.where(trials > 0, trials, np.nan)
        return cls(shares, np.maximum(trials, 1))

    def dataset(self, encoding: Encoding) -> Dataset:
        data = Dataset.of(self.bags, encoding)
        if self.precision is None:
            return data
        # Each column of precisions goes wherever its feature does.
        as_features = Bags(self.bags)
        as_features._instances = self.precision
        return replace(data, precision=encoding.encode(as_features)[0])


def _bags_with(values: Any, given: Any, name: str) -> tuple[Bags, np.ndarray]:
    """The bags, and `given` as a matrix with a row per instance."""
    values = as_pandas(values)
    if isinstance(given, str):
        if given not in getattr(values, "columns", ()):
            found = f"its columns are {preview(values.columns)}" if hasattr(values, "columns") else "got no table"
            raise ValueError(f"{name}={given!r} must name a column of a DataFrame; {found}.")
        values, given = values.drop(columns=given), values[given]
    is_column = isinstance(values, list | tuple | dict | np.ndarray | pd.Series) and not is_per_instance(values)
    if is_column or isinstance(values, pd.DataFrame):
        table = pd.DataFrame(pd.Series(values) if isinstance(values, dict) else values)
        if texts := list(table.select_dtypes(exclude=["number", "bool"])):
            raise ValueError(
                f"Every column of the table is fitted, and {preview(texts)} hold no numbers. Select some, such as "
                "table[['effect', 'se']], and put the studies' names in the index."
            )
        has_index = isinstance(values, pd.Series | pd.DataFrame | dict)
        values = Bags.from_flat(table, np.ones(len(table), int), ids=ids_of(table.index) if has_index else None)
    bags = as_bags(values)
    given = align_by_id(given, bags, name) if np.iterable(given) else [given] * len(bags)
    if not is_per_instance(given):
        return bags, check_one_per_bag(np.asarray(given), bags, name).astype(float).repeat(bags.sizes)[:, None]
    if bags.has_feature_names:
        given = [_by_name(as_pandas(own), bags.feature_names, name) for own in given]
    arrays = [np.reshape(np.asarray(own, float), (len(own), -1)) for own in given]
    if list(map(len, arrays)) != bags.sizes.tolist() or {own.shape[1] for own in arrays} not in (
        {1},
        {bags.n_features},
    ):
        raise ValueError(f"{name} must be one value per bag, or one array per bag with a row per instance.")
    return bags, np.concatenate(arrays)


def _by_name(given: Any, features: list[str], name: str) -> Any:
    if not isinstance(given, pd.DataFrame) or given.shape[1] == 1:
        return given
    if set(map(str, given.columns)) != set(features):
        raise ValueError(f"The columns of {name} must be the features, {preview(features)}; got {preview(given)}.")
    return given.rename(columns=str)[features]


def _refuse(bags: Bags, is_wrong: np.ndarray, rule: str, values: np.ndarray) -> None:
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise ValueError(f"{rule}, but bag {np.repeat(bags.ids, bags.sizes)[row]} has {values[row, column]:g}.")
