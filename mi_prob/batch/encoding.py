"""From the user's columns to the numeric columns of a model, the same way in training and afterwards."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution, is_resampling
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.blank import refuse_blank
from mi_prob.bags.columns import Levels, columns_to_matrix
from mi_prob.bags.stored import StoredRows

GROUP_CODES = "(group codes)"


@dataclass(frozen=True)
class Schema:
    """Names and nominal levels of some columns."""

    noun: str
    names: list[str]
    named: bool
    levels: Levels
    unused: Levels = field(default_factory=dict)
    """The levels that no training row had, as when the bags are part of a larger set."""

    @property
    def encoded_names(self) -> list[str]:
        return [
            encoded
            for name in self.names
            for encoded in ([f"{name}={level}" for level in self.levels[name]] if name in self.levels else [name])
        ]

    def encode(self, matrix: np.ndarray, given: Schema) -> np.ndarray:
        """Put `matrix`, which `given` describes, into this schema's order, with one indicator per nominal level."""
        sources = self._match(given)
        if not self.names or not (self.levels or given.levels):
            return matrix if sources == list(range(matrix.shape[1])) else _columns_of(matrix, sources)
        blocks = [
            self._encode_column(name, matrix[:, source, None], given, given.names[source])
            for name, source in zip(self.names, sources, strict=True)
        ]
        return np.hstack([matrix[:, :0], *blocks], dtype=matrix.dtype)

    def _seen_in(self, matrix: np.ndarray) -> Schema:
        unused = {}
        for name, levels in self.levels.items():
            is_used = np.isin(np.arange(len(levels)), matrix[:, self.names.index(name)])
            unused[name] = tuple(compress(levels, ~is_used))
        return replace(self, unused=unused)

    def _match(self, given: Schema) -> list[int]:
        if self.named and given.named:
            position = {name: column for column, name in enumerate(given.names)}
            if absent := [name for name in self.names if name not in position]:
                raise ValueError(f"The bags lack {self.noun}s that the model was fitted with: {preview(absent)}.")
            return [position[name] for name in self.names]
        if len(given.names) != len(self.names):
            raise ValueError(
                f"The bags have {len(given.names)} {self.noun}s, but the model was fitted with {len(self.names)}."
            )
        return list(range(len(self.names)))

    def _encode_column(self, name: str, column: np.ndarray, given: Schema, given_name: str) -> np.ndarray:
        levels, given_levels = self.levels.get(name), given.levels.get(given_name)
        missing = np.isnan(column)
        if levels is None:
            if given_levels is not None and not missing.all():
                raise ValueError(f"The {self.noun} {name!r} was numeric in training but is nominal here.")
            return column
        if given_levels is not None:
            # A file gives the level 1 as text and a DataFrame as 1 or 1.0; they are the same level.
            exact = {level: code for code, level in enumerate(given_levels)}
            loose = {spelling(level): code for level, code in exact.items() if level not in levels}
            codes = np.array([exact.get(level, loose.get(spelling(level), -1)) for level in levels])
            self._caution_of_new_levels(name, column[~missing], codes, given_levels)
        elif not given.named or missing.all():
            codes = np.arange(len(levels))
            self._caution_of_new_levels(name, column[~missing], codes, None)
        else:
            raise ValueError(
                f"The {self.noun} {name!r} was nominal in training but is numeric here; pass it as nominal=."
            )
        return np.where(missing, np.nan, column == codes)

    def _caution_of_new_levels(self, name: str, present: np.ndarray, codes: np.ndarray, given_levels: Any) -> None:
        unused = set(self.unused.get(name, ()))
        new = np.setdiff1d(present, codes[[level not in unused for level in self.levels[name]]])
        if len(new) and not is_resampling():
            listed = preview(new if given_levels is None else (given_levels[int(code)] for code in new))
            caution(f"The {self.noun} {name!r} has levels that training lacked, which count as none: {listed}.")


@dataclass(frozen=True)
class Encoding:
    """The features and covariates that a model was fitted with."""

    features: Schema
    covariates: Schema
    groups: Levels = field(default_factory=dict)
    """The covariates whose levels get partially pooled intercepts, which are not among `covariates`; and any slopes
    that vary by one of them, as "age|site"."""
    per_bag: tuple[str, ...] = ()
    """The covariates that a user's model reads as they are. Nor are they."""

    @classmethod
    def of(
        cls, bags: Bags, grouped: Collection[str] = (), per_bag: Collection[str] = (), reserved: Collection[str] = ()
    ) -> Encoding:
        """`reserved` covariates belong to the outcome, as an exposure does."""
        terms = group_terms(grouped, bags)
        groups = {
            name: tuple(pd.Categorical(covariate(bags, column, "group_effects")).categories)
            for name, column in terms.items()
        }
        for name, levels in groups.items():
            if not levels:
                raise ValueError(f"group_effects names {name!r}, of which no bag has a value.")
            if fractions := [level for level in levels if isinstance(level, float) and level % 1]:
                raise ValueError(
                    f"group_effects takes levels, such as sites, but {name!r} holds {preview(fractions, 3)}."
                )
        covariates, schema = _covariates(bags, without=[*terms.values(), *per_bag, *reserved])
        features = _feature_schema(bags)._seen_in(bags._instances)
        encoding = cls(features, schema._seen_in(covariates), groups, tuple(per_bag))
        numeric = [name for own in (features, schema) for name in own.names if name not in own.levels]
        for name in groups:
            if (column := encoding.slope_in(name)) is not None and numeric.count(column) != 1:
                raise ValueError(
                    f"group_effects names {name!r}, so {column!r} must be one numeric covariate or feature. Those are "
                    f"{preview(numeric[::-1])}."
                )
        return encoding

    @property
    def group_columns(self) -> list[str]:
        return [name for name in self.groups if self.slope_in(name) is None]

    def slope_in(self, group: str) -> str | None:
        """The column whose slope the group's effects are, or None for intercepts."""
        column, is_split, by = group.rpartition("|")
        return column if is_split and by in self.groups else None

    @property
    def group_names(self) -> list[str]:
        return [f"{name}={spelling(level)}" for name, levels in self.groups.items() for level in levels]

    def further_data(self, bags: Bags) -> dict[str, np.ndarray]:
        found = {name: covariate(bags, name, "per_bag").to_numpy() for name in self.per_bag}
        for name, values in found.items():
            if (missing := pd.isna(values)).any():
                raise ValueError(f"Bag {bags.ids[missing.argmax()]} has no value of {name!r}, which per_bag names.")
        return found | ({GROUP_CODES: self._group_codes(bags)} if self.groups else {})

    def _group_codes(self, bags: Bags) -> np.ndarray:
        """(bags, groups): positions in `group_names`, or −1 for a level that is new or missing."""
        columns, first = [], 0
        for name, levels in self.groups.items():
            known = {spelling(level): code for code, level in enumerate(levels, start=first)}
            is_slope = self.slope_in(name) is not None
            column = covariate(bags, name.rpartition("|")[2] if is_slope else name, "group_effects")
            columns.append([-1 if pd.isna(level) else known.get(spelling(level), -1) for level in column])
            first += len(levels)
            if (new := column[np.less(columns[-1], 0)].dropna().unique()).size and not (is_slope or is_resampling()):
                caution(
                    f"{name!r} has levels that training lacked: {preview(new)}. Their effect is the population's, 0, "
                    "and their intervals include how much levels differ."
                )
        return np.transpose(columns)

    def encode(self, bags: Bags) -> tuple[np.ndarray, np.ndarray]:
        """The (instances, features) and (bags, covariates) matrices. Plain numeric features are not copied."""
        features = self.features.encode(bags._instances, _feature_schema(bags))
        refuse_blank(bags, features)
        return features, self.covariates.encode(*_covariates(bags))


def group_terms(grouped: Collection[str], bags: Bags) -> dict[str, str]:
    """For each of `group_effects`, its covariate. As in lme4, a slope such as "age|site" brings intercepts too."""
    terms = {}
    for name in grouped:
        column, is_split, by = (part.strip() for part in name.rpartition("|"))
        if not is_split or name in getattr(bags.covariates, "columns", ()):
            terms[name] = name
        else:
            terms |= {by: by} if column == "1" else {by: by, f"{column}|{by}": by}
    return terms


def covariate(bags: Bags, name: str, role: str) -> pd.Series:
    if bags.covariates is None or name not in bags.covariates:
        found = "none" if bags.covariates is None else preview(bags.covariates)
        raise ValueError(f"{role} names the covariate {name!r}, but the bags have {found}. Give it in covariates=.")
    return bags.covariates[name]


def spelling(level: object) -> str:
    return unicodedata.normalize("NFC", str(level)).removesuffix(".0")


def _columns_of(matrix: Any, positions: list[int]) -> Any:
    return matrix.with_columns(positions) if isinstance(matrix, StoredRows) else matrix[:, positions]


def _feature_schema(bags: Bags) -> Schema:
    return Schema("feature", bags.feature_names, bags.has_feature_names, bags.levels)


def _covariates(bags: Bags, without: Collection[str] = ()) -> tuple[np.ndarray, Schema]:
    frame = None if bags.covariates is None else bags.covariates.drop(columns=list(without), errors="ignore")
    if frame is None or frame.columns.empty:
        return np.empty((len(bags), 0)), Schema("covariate", [], True, {})
    matrix, levels = columns_to_matrix(frame)
    return matrix, Schema("covariate", list(frame.columns), True, levels)
