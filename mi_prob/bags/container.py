"""The container: bags of instances, stored flat."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mi_prob._support import checks
from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import (
    check_groups,
    check_one_per_bag,
    flatten_per_instance,
    holds_ids,
    ids_of,
    is_per_instance,
    stated_order,
    with_order,
)
from mi_prob.bags.columns import Levels, check_names, matrix_to_columns
from mi_prob.bags.coordinates import SlideFacts, check_coordinates, check_slides, name_rows, stack_coordinates
from mi_prob.bags.covariates import check_covariates
from mi_prob.bags.from_lists import as_one_float_matrix, stack_bags
from mi_prob.bags.overview import count_by_class, html_card, one_line
from mi_prob.bags.stored import StoredRows, rows_of, select_bags

GROUP_COLUMN = "bag_group"


class Bags:
    """A sequence of bags, each a matrix with one row per instance and one column per feature.

    Parameters
    ----------
    bags : list of 2-D arrays or DataFrames, or a 3-D array
        NaN marks a missing value. Text and categorical columns of DataFrames, from pandas, Polars or Arrow, become
        nominal features. In a masked array, a wholly masked row is padding and is dropped.
    ids : one name per bag, default the index of a Series of bags, or 0, 1, 2, ...
    feature_names : one name per column, default the DataFrames' columns or x0, x1, ...
    levels : dict from feature name to its levels
        Declares those columns nominal: they hold the codes 0, 1, ... of their levels.
    instance_ids : one sequence of names per bag
    covariates : DataFrame, dict or array with one row per bag
        What is known of a bag as a whole, such as a patient's age.
    coordinates : one (instances, dimensions) array per bag
        Where the instances lie, such as tiles on their slide. No model reads them.
    groups : one name per bag
        Bags that belong together, such as one patient's. Whatever takes `groups` uses these unless it is given others.

    Examples
    --------
    >>> bags = Bags([[[0.0, 1.0], [2.0, 3.0]], [[4.0, 5.0]]], ids=["a", "b"])
    >>> bags
    Bags(2 bags, 3 instances, 1 to 2 per bag, 2 features)
    >>> bags[1]
    array([[4., 5.]])
    """

    _instances: Any
    """A matrix or `StoredRows`."""
    _roles: Any = None
    """What each column was for, if the bags come from a table."""
    sizes: np.ndarray
    ids: np.ndarray
    has_ids: bool
    """Whether the ids came from the user. Only then is a pandas index matched with them."""
    feature_names: list[str]
    has_feature_names: bool
    """Whether the names came from the user. Only then are columns matched by name."""
    levels: Levels
    instance_ids: np.ndarray | None
    """One name per row of `instances`, or None."""
    covariates: pd.DataFrame | None
    coordinates: np.ndarray | None = None
    """One row per row of `instances`, or None."""
    slides: pd.Categorical | None = None
    """Where a bag holds several slides, that of each row of `instances`."""
    tile_sizes: np.ndarray | None = None
    """The side of each row's tile in the units of `coordinates`, or NaN where its file does not say."""
    _slide_facts: Mapping[str, SlideFacts] = {}
    """By the name of the slide, or of a bag that is one."""
    groups: np.ndarray | None = None
    _may_be_blank = False
    """Whether a bag of nothing but NaN is accepted."""
    _rows_were_moved = False
    """Whether the instances are in another order than in the table or the bags that they come from."""
    _other_columns: pd.DataFrame | None = None
    """The rest of the table of labels, with a row per bag. `groups` may name one."""

    def __init__(
        self,
        bags: Iterable[Any],
        *,
        ids: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        instance_ids: Sequence[ArrayLike] | None = None,
        covariates: Any = None,
        coordinates: Sequence[ArrayLike] | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        if isinstance(bags, Bags):
            vars(self).update(vars(bags), _roles=None)
            stacked = (bags._instances, bags.sizes, bags.feature_names if bags.has_feature_names else None, bags.levels)
            ids = bags.ids if ids is None and bags.has_ids else ids
            if covariates is None and bags.covariates is not None:
                covariates = bags.covariates.reset_index(drop=True)
            flat_ids = bags.instance_ids
        else:
            if ids is None and isinstance(bags, pd.Series) and holds_ids(bags.index):
                ids = ids_of(bags.index)
            stacked, flat_ids = stack_bags(bags, ids), None
        instances, sizes, found_names, found_levels = stacked
        if feature_names is None:
            feature_names = found_names
        elif found_names is not None:
            renamed = dict(zip(found_names, map(str, feature_names), strict=False))
            found_levels = {renamed.get(name, name): values for name, values in found_levels.items()}
        self._fill(instances, sizes, ids, feature_names, {**found_levels, **(levels or {})}, flat_ids, covariates)
        if instance_ids is not None:
            self.instance_ids = flatten_per_instance(instance_ids, self, "instance_ids")
        self._add(None if coordinates is None else stack_coordinates(coordinates, self), None, groups)

    @classmethod
    def from_flat(
        cls,
        instances: ArrayLike,
        sizes: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        instance_ids: ArrayLike | None = None,
        covariates: Any = None,
        coordinates: ArrayLike | None = None,
        slides: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Bags:
        """Wrap a matrix whose first `sizes[0]` rows are the first bag, and so on. A float matrix is not copied.

        `instance_ids`, `coordinates` and `slides` have an entry for each of its rows.
        """
        bags, instances = cls.__new__(cls), as_pandas(instances)
        if isinstance(instances, pd.DataFrame):
            whole = Bags([instances], feature_names=feature_names, levels=levels)
            instances, levels = whole.instances, whole.levels
            feature_names = whole.feature_names if whole.has_feature_names else None
        elif np.ma.is_masked(instances):
            instances = np.ma.filled(np.ma.array(instances, float), np.nan)
        matrix: Any = instances if isinstance(instances, StoredRows) else np.asarray(instances)
        bags._fill(matrix, np.asarray(sizes), ids, feature_names, levels or {}, instance_ids, covariates)
        bags._add(coordinates, slides, groups)
        return bags

    def _add(self, coordinates: Any, slides: Any, groups: Any) -> None:
        if coordinates is not None:
            self.coordinates = _read_only(check_coordinates(coordinates, len(self._instances)))
            self.tile_sizes = None
            self._slide_facts = {}
        if slides is not None:
            self.slides = check_slides(slides, len(self._instances))
        self.groups = self.groups if groups is None else check_groups(groups, self)

    def _with_instances(self, instances: Any, feature_names: Sequence[str] | None) -> Bags:
        """The same bags with other features."""
        new, covariates = copy.copy(self), self.covariates
        new._fill(instances, self.sizes, self.ids, feature_names, {}, self.instance_ids, None)
        new.has_ids, new.covariates = self.has_ids, covariates
        return new

    def _fill(
        self,
        instances: np.ndarray,
        sizes: np.ndarray,
        ids: ArrayLike | None,
        feature_names: Sequence[str] | None,
        levels: Mapping[str, Sequence[Any]],
        instance_ids: ArrayLike | None,
        covariates: Any,
    ) -> None:
        if instances.ndim != 2 or instances.shape[1] == 0:
            raise ValueError(f"Instances must form a matrix with at least one feature; got shape {instances.shape}.")
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or sizes.sum() != len(instances):
            raise ValueError(f"sizes must be whole numbers that add up to the {len(instances)} instances.")
        is_float = instances.dtype in (np.float32, float)
        self._instances = _read_only(instances if is_float else as_one_float_matrix([instances]))
        self._set_sizes(sizes.astype(np.int64))
        self.ids = np.arange(len(sizes)) if ids is None else check_one_per_bag(ids, sizes, "ids")
        self.has_ids = ids is not None
        self.has_feature_names = feature_names is not None
        self.feature_names = check_names(feature_names, instances.shape[1])
        self.levels = {str(name): tuple(values) for name, values in levels.items()}
        self.instance_ids = None if instance_ids is None else np.asarray(instance_ids)
        if self.instance_ids is not None and self.instance_ids.shape != (len(instances),):
            raise ValueError(f"Got {self.instance_ids.size} instance ids for {len(instances)} instances.")
        self.covariates = check_covariates(covariates, self)
        self._check_values()

    def _set_sizes(self, sizes: np.ndarray) -> None:
        self.sizes = _read_only(sizes)
        self._offsets = np.concatenate([[0], np.cumsum(sizes)])

    def _check_values(self) -> None:
        if (self.sizes < 1).any():
            raise ValueError(f"Bag {self.ids[np.argmin(self.sizes)]} is empty; every bag needs at least one instance.")
        if not self.on_disk and (cell := checks.first_huge_cell(self.instances)):
            bag = self.ids[np.searchsorted(self._offsets, cell[0], side="right") - 1]
            raise ValueError(checks.huge_message(bag, f"feature {self.feature_names[cell[1]]!r}", self.instances[cell]))
        for name, values in self.levels.items():
            if name not in self.feature_names:
                raise ValueError(f"levels names {name!r}, which is not among {preview(self.feature_names)}.")
            codes = self.instances[:, self.feature_names.index(name)]
            if len(set(values)) < len(values) or not np.isin(codes[~np.isnan(codes)], np.arange(len(values))).all():
                raise ValueError(f"Nominal feature {name!r} needs distinct levels and codes 0 to {len(values) - 1}.")

    @property
    def instances(self) -> np.ndarray:
        """All instances, bag after bag, as one read-only matrix. A nominal feature holds codes that index `levels`.

        For bags on disk, each use reads them all.
        """
        return _read_only(self._instances[:]) if self.on_disk else self._instances

    @property
    def on_disk(self) -> bool:
        """Whether the instances are read from their files as they are needed."""
        return isinstance(self._instances, StoredRows)

    def load(self) -> Bags:
        """The same bags, in memory."""
        loaded = copy.copy(self)
        loaded._instances = self.instances
        return loaded

    @property
    def shape(self) -> tuple[int]:
        """`(number of bags,)`. With it scikit-learn's splitters keep the container's type."""
        return (len(self),)

    @property
    def n_features(self) -> int:
        return self._instances.shape[1]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """One bag's matrix for an integer; a `Bags` for a slice, a list of positions or a mask."""
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, int | np.integer):
            position = range(len(self))[key]
            return self._instances[self._offsets[position] : self._offsets[position + 1]]
        if isinstance(key, str | tuple):
            raise IndexError(f"Bags take positions, not {key!r}. To select by id, use bags[bags.ids == the_id].")
        chosen = np.arange(len(self))[key]
        subset = copy.copy(self)
        subset._set_sizes(self.sizes[chosen])
        subset._instances = _read_only(select_bags(self._instances, self._offsets, self.sizes, chosen))
        subset.ids = self.ids[chosen]
        subset._rows_were_moved = self._rows_were_moved or bool((np.diff(chosen) < 0).any())
        for name in ("instance_ids", "coordinates", "slides", "tile_sizes"):
            if (values := getattr(self, name)) is not None:
                setattr(subset, name, values[self._rows(chosen)])
        for name in ("covariates", "groups", "_other_columns"):
            if (values := getattr(self, name)) is not None:
                setattr(subset, name, values.take(chosen))
        return subset

    def _rows(self, chosen: np.ndarray) -> np.ndarray:
        return rows_of(self._offsets[chosen], self.sizes[chosen])

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut an array with one entry per instance into one array per bag."""
        if len(values) != len(self._instances):
            raise ValueError(f"Got {len(values)} values for {len(self._instances)} instances.")
        return [values[start:stop] for start, stop in zip(self._offsets[:-1], self._offsets[1:], strict=True)]

    def to_frame(self, **columns: Any) -> pd.DataFrame:
        """One row per instance: `bag`, `instance`, any coordinates, the given columns, the covariates and the features.

        Each keyword adds a column, from one array per bag (as `predict_instances` returns) or one value per bag.
        Without instance ids, `instance` is the row's position in its bag.

        >>> Bags([[[0.5], [1.5]], [[2.5]]]).to_frame(score=[[0.1, 0.9], [0.4]], label=["yes", "no"])
           bag  instance  score label   x0
        0    0         0    0.1   yes  0.5
        1    0         1    0.9   yes  1.5
        2    1         0    0.4    no  2.5
        """
        bag_of_row = np.repeat(np.arange(len(self)), self.sizes)
        added: dict[str, Any] = {} if self.groups is None else {GROUP_COLUMN: self.groups[bag_of_row]}
        for name, values in columns.items():
            if is_per_instance(values):
                added[name] = flatten_per_instance(values, self, name)
            else:
                per_bag = check_one_per_bag(values, self, f"values of {name}")
                added[name] = with_order(per_bag, stated_order(values))[bag_of_row]
        parts = [name_rows(self), pd.DataFrame(added)]
        if self.covariates is not None:
            parts.append(self.covariates.iloc[bag_of_row].reset_index(drop=True))
        frame = pd.concat([*parts, matrix_to_columns(self.instances, self.feature_names, self.levels)], axis=1)
        if frame.columns.has_duplicates:
            clash = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"The table would have two columns named {clash!r}; rename the feature or the column.")
        return frame

    def describe(self, y: ArrayLike | None = None) -> pd.DataFrame:
        """Counts of bags, instances and missing values, and the bags' sizes: per class if `y` is given, and in all."""
        return count_by_class(self, y)

    def __repr__(self) -> str:
        return one_line(self)

    def _repr_html_(self) -> str:
        return html_card(self)


def as_bags(bags: Any) -> Bags:
    """Whatever an estimator was given as its bags, as a `Bags` that holds at least one."""
    bags = bags if isinstance(bags, Bags) else Bags(bags)
    if not len(bags):
        raise ValueError("Got no bags.")
    return bags


def _read_only(array: Any) -> Any:
    if isinstance(array, StoredRows):
        return array
    view = array.view()
    view.flags.writeable = False
    return view
