"""Pipeline steps: from bags to a table, and from bags to bags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import align_by_id, check_one_per_bag, flatten_per_instance, has_several_per_bag
from mi_prob._support.tags import taking_bags
from mi_prob._support.times import as_time_table, check_times
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.stored import StoredRows, TransformedRows
from mi_prob.batch import Dataset, Encoding
from mi_prob.batch.encoding import Schema
from mi_prob.estimators.new_data.check import ALREADY_WARNED_OF, UsualBags, caution_of_unusual_bags

_STATISTICS = ("mean", "min", "max", "std", "size")
_CELLS_IN_SAMPLE, _CELLS_PER_PART, _MOST_BYTES_LOADED = 2**25, 2**23, 2**30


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
        data = Dataset.of(bags, self._encoding)
        self._means = data.fold(np.ones(len(bags))).origins
        self._usual_bags = UsualBags.of(data, self._encoding, groups=bags.groups)
        return self

    def _export(self) -> dict[str, Any]:
        saved = {"feature_means": self._means[0], "covariate_means": self._means[1]}
        return saved | {"encoding": self._encoding, "statistics": self._chosen}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._encoding, self._chosen = saved["encoding"], saved["statistics"]
        self._means = saved["feature_means"], saved["covariate_means"]

    def transform(self, bags: Any) -> np.ndarray:
        check_is_fitted(self)
        data = Dataset.of(bags := as_bags(bags), self._encoding)
        caution_of_unusual_bags(self._usual_bags, bags, data, self._encoding)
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

    def __sklearn_tags__(self) -> Any:
        return taking_bags(super().__sklearn_tags__())


@dataclass(eq=False, repr=False)
class InstanceTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Apply a scikit-learn transformer to the instances, and keep the bags, their ids and their covariates.

    It is fitted on all training instances alike, each with its own label or its bag's. It sees nominal features as
    indicators, missing values as NaN, and a DataFrame if the features have names. Float32 features stay float32, unless
    their means are several times their spread: scikit-learn's PCA would then be wrong, so it gets them as float64.

    From bags on disk, a transformer with `partial_fit` learns from all instances in parts, and any other from a sample
    of about 33 million values. Their result is loaded if it takes up to 1 GiB. A larger one is bags on disk again, and
    is computed anew whenever it is read.

    Parameters
    ----------
    transformer : such as `PCA(20)`; default `StandardScaler()`

    Attributes
    ----------
    transformer_ : the fitted copy
    """

    transformer: Any = None
    _widens = False

    def fit(self, bags: Any, y: Any = None) -> Self:
        transformer = StandardScaler() if self.transformer is None else self.transformer
        if isinstance(transformer, type) or not hasattr(transformer, "transform"):
            raise ValueError(f"transformer must be a scikit-learn transformer, such as PCA(20); got {transformer!r}.")
        bags = as_bags(bags)
        self._encoding = Encoding.of(bags)
        _record_names(self, bags)
        labels = None if y is None else _labels_of_instances(y, bags)
        data, self.n_features_in_ = Dataset.of(bags, self._encoding), bags.n_features
        values = data.features
        self._usual_bags = UsualBags.of(data, self._encoding, groups=bags.groups)
        self._widens = values.dtype == np.float32 and data.blocks.is_far_for_single
        if bags.on_disk:
            self.transformer_ = self._fit_on_disk(clone(transformer), data, labels)
        else:
            self.transformer_ = clone(transformer).fit(self._as_given()(values), labels)
        return self

    def _as_given(self) -> Callable[[np.ndarray], Any]:
        return partial(_as_given, self._encoding.features, self._widens)

    def _fit_on_disk(self, transformer: Any, data: Dataset, labels: np.ndarray | None) -> Any:
        def part(rows: np.ndarray) -> tuple[Any, Any]:
            return self._as_given()(data.features[rows]), None if labels is None else labels[rows]

        sample, (n_rows, n_columns) = _even_sample(data), data.features.shape
        # A selector's partial_fit would need the classes for the model inside it.
        learns_in_parts = hasattr(transformer, "partial_fit") and not isinstance(transformer, MetaEstimatorMixin)
        if len(sample) == n_rows or not learns_in_parts:
            return transformer.fit(*part(sample))
        # The sample comes first, so that a clustering does not start from the first bag alone.
        transformer.partial_fit(*part(sample))
        rest = np.delete(np.arange(n_rows), sample)
        for rows in np.array_split(rest, max(1, len(rest) * n_columns // _CELLS_PER_PART)):
            transformer.partial_fit(*part(rows))
        return transformer

    def _export(self) -> dict[str, Any]:
        return {"encoding": self._encoding, "widens": self._widens}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._encoding, self._widens = saved["encoding"], saved.get("widens", False)

    def transform(self, bags: Any) -> Bags:
        check_is_fitted(self)
        bags = as_bags(bags)
        function = partial(_transformed, self.transformer_, self._as_given())
        data = Dataset.of(bags, self._encoding)
        has_warned = caution_of_unusual_bags(self._usual_bags, bags, data, self._encoding)
        given: Any = data.features
        values = _transformed_on_disk(given, function) if bags.on_disk else function(given)
        has_names = hasattr(self.transformer_, "get_feature_names_out") and not _has_nameless_step(self.transformer_)
        names = list(self.get_feature_names_out()) if has_names else None
        plain = Bags.from_flat(values, bags.sizes, feature_names=names)
        transformed = bags._with_instances(plain._instances, plain.feature_names if plain.has_feature_names else None)
        transformed.levels = plain.levels
        if has_warned or bags in ALREADY_WARNED_OF:
            ALREADY_WARNED_OF.add(transformed)
        return transformed

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the transformed features."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(self._encoding.features.encoded_names)

    def set_output(self, *, transform: Any = None) -> Self:
        """The output is always bags. This lets a pipeline set its other steps' output."""
        return self

    def __sklearn_tags__(self) -> Any:
        tags = taking_bags(super().__sklearn_tags__())
        tags.transformer_tags.preserves_dtype = []
        if hasattr(self.transformer, "__sklearn_tags__"):
            inner = get_tags(self.transformer)
            tags.input_tags.allow_nan = inner.input_tags.allow_nan
            tags.input_tags.positive_only = inner.input_tags.positive_only
            tags.target_tags.required = inner.target_tags.required
        return tags


def _labels_of_instances(y: Any, bags: Bags) -> np.ndarray:
    """Of any outcome. Times with events become scikit-survival's array, and several labels per bag a row each."""
    if as_time_table(y) is not None:
        times, events = check_times(y, bags).T
        return np.repeat(np.rec.fromarrays([events, times], [("event", bool), ("time", float)]), bags.sizes)
    y = align_by_id(y, bags, "labels")
    if has_several_per_bag(rows := y.to_numpy() if isinstance(y, pd.DataFrame) else y):
        lengths = [np.size(row) for row in rows]
        if len(rows) == len(bags) and len(set(lengths)) == 1 and lengths != bags.sizes.tolist():
            return np.repeat(rows, bags.sizes, axis=0)
        return flatten_per_instance(rows, bags, "y")
    return np.repeat(check_one_per_bag(y, bags, "labels"), bags.sizes)


def _as_given(schema: Schema, widens: bool, values: np.ndarray) -> Any:
    values = values.astype(float, copy=False) if widens else values
    return pd.DataFrame(values, columns=schema.encoded_names, copy=False) if schema.named else values


def _transformed(transformer: Any, as_given: Callable[[np.ndarray], Any], values: np.ndarray) -> Any:
    found = transformer.transform(as_given(values))
    return found.toarray() if sparse.issparse(found) else found


def _transformed_on_disk(source: StoredRows, function: Any) -> Any:
    first = Bags([function(source[: source.sizes[0]])])
    if first.levels:
        raise ValueError(f"Bags on disk hold only numbers, but the transformer makes nominal {preview(first.levels)}.")
    rows = TransformedRows.of(source, function, first.instances)
    return rows[:] if len(rows) * first.instances[0].nbytes <= _MOST_BYTES_LOADED else rows


def _even_sample(data: Dataset) -> np.ndarray:
    """Rows at equal steps along one direction of the features. It needs no seed, and no order of the rows matters."""
    n_rows, n_columns = data.features.shape
    if n_rows <= (count := max(1, _CELLS_IN_SAMPLE // n_columns)):
        return np.arange(n_rows)
    order = np.argsort(data.sort_keys(data.moments.scaling(np.ones(len(data.sizes)))))
    return np.sort(order[((np.arange(count) + 0.5) * n_rows / count).astype(int)])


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
