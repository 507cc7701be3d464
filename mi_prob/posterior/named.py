"""Draws in the user's units, with a name for every entry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.checks import check_probability


class Axis(NamedTuple):
    labels: Any
    used: Any = slice(None)
    """Which entries the model has, such as the features that vary."""


class Effects(NamedTuple):
    """What a plot of importance shows."""

    noun: str
    names: Sequence[Any]
    quantity: str
    draws: dict[str, np.ndarray]
    """(draws, names) for each series, such as a class."""


@dataclass(frozen=True)
class NamedDraws:
    """Every array has a leading axis of draws, and `dims` names its other axes."""

    values: dict[str, np.ndarray]
    dims: dict[str, list[str]]
    coords: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        values: Mapping[str, np.ndarray],
        dims: Mapping[str, Sequence[str | None]],
        axes: Mapping[str, tuple[Any, Any]],
    ) -> NamedDraws:
        """Entries that the model lacks are left out, since ArviZ cannot summarise or plot a constant."""
        named = cls({}, {}, {})
        for name, draws in values.items():
            given = dict(enumerate(dims.get(name, ())))
            named.dims[name] = [given.get(axis) or f"{name}_dim_{axis}" for axis in range(draws.ndim - 1)]
            for position, dim in enumerate(named.dims[name], start=1):
                labels, used = axes.get(dim, Axis(np.arange(draws.shape[position])))
                draws, named.coords[dim] = draws[(slice(None),) * position + (used,)], coordinate(labels)[used]
            if draws.size:
                named.values[name] = draws
        return named

    def by_chain(self, chains: int) -> dict[str, np.ndarray]:
        return {name: draws.reshape(chains, -1, *draws.shape[1:]) for name, draws in self.values.items()}

    def entries(self) -> pd.DataFrame:
        """One column per entry, named as ArviZ does."""
        names = [
            f"{name}[{', '.join(str(self.coords[dim][k]) for dim, k in zip(self.dims[name], index, strict=True))}]"
            if index
            else name
            for name, draws in self.values.items()
            for index in np.ndindex(draws.shape[1:])
        ]
        return pd.DataFrame(np.hstack([draws.reshape(len(draws), -1) for draws in self.values.values()]), columns=names)

    def summary(self, prob: float) -> pd.DataFrame:
        entries = self.entries()
        table = pd.DataFrame({"estimate": entries.mean(), **spread_columns(entries.to_numpy(), prob)})
        return table.rename_axis("parameter")


def coordinate(labels: Any) -> np.ndarray:
    """Labels of a type that netCDF can hold."""
    array = pd.Index(list(labels), tupleize_cols=False).to_numpy()
    return array if array.dtype.kind in "iuf" else np.array([str(label) for label in labels], dtype=str)


def interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """The equal-tailed interval over the first axis, with its two ends on a new last one."""
    tail = (1 - check_probability(prob, "prob")) / 2
    return np.moveaxis(np.quantile(draws, [tail, 1 - tail], axis=0), 0, -1)


def spread_columns(draws: np.ndarray, prob: float, prefix: str = "") -> dict[str, np.ndarray]:
    """A summary's columns for each entry's standard deviation and interval; none for a point estimate."""
    flat = draws.reshape(len(draws), -1)
    lower, upper = interval(flat, prob).T
    if len(draws) == 1:
        return {}
    return {f"{prefix}sd": flat.std(axis=0, ddof=1), f"{prefix}lower": lower, f"{prefix}upper": upper}


def flat_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each entry of a parameter."""
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]
