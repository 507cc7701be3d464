"""Several labels per bag. Each is a problem of its own, on the bags that have it."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.html import card
from mi_prob._support.per_bag import align_by_id, holds_event_times
from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.evaluation import USUAL_PROB, side_by_side

Result = TypeVar("Result")


class Label(NamedTuple):
    name: Hashable
    known: np.ndarray
    """The positions of the bags that have it."""
    values: Any
    """Of those bags."""

    def of(self, per_bag: np.ndarray | None) -> np.ndarray | None:
        return None if per_bag is None else per_bag[self.known]

    def apply(self, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
        """Any error then names the label."""
        try:
            return function(*arguments, **keywords)
        except ValueError as error:
            raise ValueError(f"Label {self.name!r}: {error}") from error


def has_several_labels(y: Any, bags: Bags) -> bool:
    """A matrix as wide as every bag is large might hold the instances' labels, so it needs names."""
    y = as_pandas(y)
    if isinstance(y, pd.DataFrame):
        return y.shape[1] > 1 and not holds_event_times(y)
    rows = y if isinstance(y, list | tuple) or len(getattr(y, "shape", ())) == 2 else ()
    lengths = np.array([np.size(row) for row in rows])
    return len(lengths) == len(bags) and lengths.min() == lengths.max() > 1 and bool((lengths != bags.sizes).any())


def split_labels(y: Any, bags: Bags) -> list[Label]:
    y = as_pandas(y)
    if not isinstance(y, pd.DataFrame) and np.ndim(y) != 2:
        raise ValueError("Several labels need y as a DataFrame or a matrix, with a column for each.")
    table = pd.DataFrame(align_by_id(y, bags, "labels"))
    if len(table) != len(bags):
        raise ValueError(f"Got {len(table)} rows of labels for {len(bags)} bags; give one per bag.")
    if table.columns.has_duplicates:
        raise ValueError(f"The labels need distinct names; got {preview(table.columns)}.")
    labels = []
    for name, column in table.items():
        if not len(known := np.flatnonzero(column.notna())):
            raise ValueError(f"No bag has a value of the label {name!r}.")
        labels.append(Label(name, known, _as_if_complete(column.iloc[known])))
    return labels


def _as_if_complete(column: pd.Series) -> Any:
    """The gaps made floats or objects of whole numbers and flags."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.array
    values = column.astype(object).infer_objects().to_numpy()
    is_whole = values.dtype.kind == "f" and np.abs(values).max() < 2**53 and not (values % 1).any()
    return values.astype(int) if is_whole else values


class ResultsByLabel(dict[Hashable, Any]):
    """The result for each label, by its name."""

    @property
    def table(self) -> pd.DataFrame:
        """A row per label: its number of bags, and each metric with the ends of its interval."""
        rows = []
        for result in self.values():
            own = result.table
            row: dict[str, float] = {"bags": len(pd.unique(result._held_out.bag_ids[result._held_out.tested_cases]))}
            for name in own.index:
                row |= {name: own.estimate[name]} | side_by_side(own, [name])
            rows.append(row)
        return pd.DataFrame(rows, pd.Index(list(self), name="label"))

    def to_frame(self) -> pd.DataFrame:
        """The held-out predictions of all labels, one below the other."""
        parts = {name: result.to_frame() for name, result in self.items()}
        return pd.concat(parts, names=["label"]).reset_index(level=0).reset_index(drop=True)

    def _brief(self) -> pd.DataFrame:
        figures = next(iter(self.values()))._metrics.figures
        return self.table.filter(regex=f"^(bags|({'|'.join(figures)})(_lower|_upper)?)$")

    def __repr__(self) -> str:
        return self._brief().to_string(float_format="{:.3f}".format)

    def _repr_html_(self) -> str:
        return card(f"{len(self)} labels, with {USUAL_PROB:.0%} intervals", self._brief())
