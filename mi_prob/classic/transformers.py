"""Pipeline steps: from bags to a table, and from bags to bags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import align_by_id, check_one_per_bag
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Encoding

_STATISTICS = ("mean", "min", "max", "std", "size")


@dataclass(eq=False, repr=False)
class BagSummary(TransformerMixin, BaseEstimator):
    """One row per bag, so that any scikit-learn model can end a pipeline.

    Each statistic gives a column per encoded feature, and "size" one column; the covariates come last. Missing values
    are left out, and a bag that has no value of a feature gets the training mean. "std" divides by the bag's size.

    Parameters
    ----------
    statistics : any of "mean", "min", "max", "std" and "size"

    Examples
    --------
    >>> BagSummary(["min", "max", "size"]).fit_transform([[[1.0], [3.0]], [[2.0]]]).tolist()
    [[1.0, 3.0, 2.0], [2.0, 2.0, 1.0]]
    """

    statistics: Sequence[str] | str = _STATISTICS

    def fit(self, bags: Any, y: Any = None) -> Self:
        """`y` is not used, but it must be in the bags' order for the steps that follow."""
        chosen: list[Any] = list(self.statistics) if np.ndim(self.statistics) else [self.statistics]
        if not chosen or any(name not in _STATISTICS for name in chosen) or len(set(chosen)) < len(chosen):
            raise ValueError(f"statistics must be some of {preview(_STATISTICS)}, each once; got {self.statistics!r}.")
        bags = as_bags(bags)
        _refuse_labels_out_of_order(y, bags)
        self._chosen, self._encoding, self.n_features_in_ = chosen, Encoding.of(bags), bags.n_features
        _record_names(self, bags)
        self._means = Dataset.of(bags, self._encoding).fold(np.ones(len(bags))).origins
        return self

    def _export(self) -> dict[str, Any]:
        saved = {"feature_means": self._means[0], "covariate_means": self._means[1]}
        return saved | {"encoding": self._encoding, "statistics": self._chosen}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._encoding, self._chosen = saved["encoding"], saved["statistics"]
        self._means = saved["feature_means"], saved["covariate_means"]

    def transform(self, bags: Any) -> np.ndarray:
        check_is_fitted(self)
        data = Dataset.of(as_bags(bags), self._encoding)
        count, mean, variance = data.moments

        def columns(statistic: str) -> np.ndarray:
            if statistic == "size":
                return data.sizes[:, None]
            if statistic == "std":
                return np.sqrt(variance)
            extreme = {"min": np.fmin, "max": np.fmax}.get(statistic)
            values = (
                mean if extreme is None else data.map_blocks(lambda part: extreme.reduceat(part.features, part.offsets))
            )
            return np.where(count > 0, values, self._means[0])

        covariates = np.where(np.isnan(data.covariates), self._means[1], data.covariates)
        return np.hstack([*map(columns, self._chosen), covariates], dtype=float)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns, such as "x0_max"."""
        check_is_fitted(self)
        features = self._encoding.features.encoded_names
        names = [
            [statistic] if statistic == "size" else [f"{name}_{statistic}" for name in features]
            for statistic in self._chosen
        ]
        return np.concatenate([*names, self._encoding.covariates.encoded_names], dtype=object)


@dataclass(eq=False, repr=False)
class InstanceTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Apply a scikit-learn transformer to the instances, and keep the bags, their ids and their covariates.

    It is fitted on all training instances alike, each with its bag's label. It sees nominal features as indicators,
    missing values as NaN, and a DataFrame if the features have names.

    Parameters
    ----------
    transformer : such as `PCA(20)`; default `StandardScaler()`

    Attributes
    ----------
    transformer_ : the fitted copy
    """

    transformer: Any = None

    def fit(self, bags: Any, y: Any = None) -> Self:
        transformer = StandardScaler() if self.transformer is None else self.transformer
        if isinstance(transformer, type) or not hasattr(transformer, "transform"):
            raise ValueError(f"transformer must be a scikit-learn transformer, such as PCA(20); got {transformer!r}.")
        bags = as_bags(bags)
        self._encoding = Encoding.of(bags)
        _record_names(self, bags)
        labels = None if y is None else np.repeat(check_one_per_bag(y, bags, "labels"), bags.sizes)
        self.transformer_, self.n_features_in_ = clone(transformer).fit(self._instances(bags), labels), bags.n_features
        return self

    def _export(self) -> dict[str, Any]:
        return {"encoding": self._encoding}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._encoding = saved["encoding"]

    def transform(self, bags: Any) -> Bags:
        check_is_fitted(self)
        bags = as_bags(bags)
        values = self.transformer_.transform(self._instances(bags))
        has_names = hasattr(self.transformer_, "get_feature_names_out") and not _has_nameless_step(self.transformer_)
        names = list(self.get_feature_names_out()) if has_names else None
        plain = Bags.from_flat(values.toarray() if sparse.issparse(values) else values, bags.sizes, feature_names=names)
        transformed = bags._with_instances(plain.instances, plain.feature_names if plain.has_feature_names else None)
        transformed.levels = plain.levels
        return transformed

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the transformed features."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(self._encoding.features.encoded_names)

    def set_output(self, *, transform: Any = None) -> Self:
        """The output is always bags. This lets a pipeline set its other steps' output."""
        return self

    def _instances(self, bags: Bags) -> Any:
        schema, values = self._encoding.features, np.asarray(self._encoding.encode(bags)[0])
        return pd.DataFrame(values, columns=schema.encoded_names) if schema.named else values


def _refuse_labels_out_of_order(y: Any, bags: Bags) -> None:
    """The next step gets a plain table, and cannot match the labels' index with the bags' ids."""
    if isinstance(y, pd.Series | pd.DataFrame) and not align_by_id(y, bags, "labels").index.equals(y.index):
        raise ValueError(
            "The labels' index holds the bags' ids in another order, but the steps after BagSummary take labels by "
            "position. Pass y.loc[bags.ids]."
        )


def _record_names(transformer: Any, bags: Bags) -> None:
    vars(transformer).pop("feature_names_in_", None)
    if bags.has_feature_names:
        transformer.feature_names_in_ = np.array(bags.feature_names, dtype=object)


def _has_nameless_step(transformer: Any) -> bool:
    """A pipeline or a column transformer offers names, but fails if one of its parts has none."""
    parts = [value for value in transformer.get_params().values() if hasattr(value, "transform")]
    return any(not hasattr(part, "get_feature_names_out") for part in parts)
