"""Copy one sample after another into a single matrix, so that none is held twice."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.memory import aligned_zeros
from mi_prob.bags import Bags
from mi_prob.io.folders.contents import Contents, check_same_columns

_TOO_LARGE = "Tables are always loaded. Save each sample as a .npy file, which can stay on disk."
_MAY_BE_LABELS = " If one of the two is the table of labels, give it as labels=."


class SampleStack:
    """The samples' rows, in the first one's columns."""

    def __init__(self, path: Path, first: Bags, most_rows: int) -> None:
        self.first_path, self.names, self.is_named = path, first.feature_names, first.has_feature_names
        self.matrix = aligned_zeros(most_rows, first.n_features, first.instances.dtype, _TOO_LARGE)
        self.n_rows = 0
        self.codes: dict[str, dict[Any, int]] = {}
        self.per_row: dict[str, list[Any]] = {name: [] for name in ("instance_ids", "coordinates")}

    def add(self, sample: Bags) -> None:
        if not self.is_named and sample.n_features != len(self.names):
            raise ValueError(f"It has {sample.n_features} features, but {self.first_path.name} has {len(self.names)}.")
        names = sample.feature_names if self.is_named else self.names
        check_same_columns(names, self.names, self.first_path, _MAY_BE_LABELS)
        if not np.can_cast(sample.instances.dtype, self.matrix.dtype):
            self.matrix = self.matrix.astype(float)
        start, self.n_rows = self.n_rows, self.n_rows + len(sample.instances)
        earlier, own = self.matrix[:start], self.matrix[start : self.n_rows]
        own[...] = sample.instances[:, pd.Index(names).get_indexer(self.names)]
        for name in {*sample.levels, *self.codes}:
            position = self.names.index(name)
            self._recode(name, own[:, position], sample.levels.get(name), earlier[:, position])
        for name, parts in self.per_row.items():
            parts.append(getattr(sample, name))
            if (parts[-1] is None) != (parts[0] is None):
                raise ValueError(f"Of this file and {self.first_path.name}, only one has {name.replace('_', ' ')}.")

    def _recode(self, name: str, own: np.ndarray, levels: tuple[Any, ...] | None, earlier: np.ndarray) -> None:
        """Each file has coded its own levels."""
        numbers = own if levels is None else earlier if name not in self.codes else own[:0]
        if not np.isnan(numbers).all():
            raise ValueError(
                f"Column {name!r} holds numbers in some files and text in others. Pass it as nominal= or drop=."
            )
        codes = self.codes.setdefault(name, {})
        _translate(own, [codes.setdefault(level, len(codes)) for level in levels or ()])

    def contents(self, sizes: np.ndarray) -> Contents:
        instances, levels = self.matrix[: self.n_rows], {}
        for name, codes in self.codes.items():
            merged = pd.Categorical(list(codes))  # Sorted, as in a single table.
            _translate(instances[:, self.names.index(name)], merged.codes)
            levels[name] = merged.categories.tolist()
        details = {name: np.concatenate(parts) for name, parts in self.per_row.items() if parts[0] is not None}
        return Contents(
            instances, sizes, details | {"feature_names": self.names if self.is_named else None, "levels": levels}
        )


def _translate(codes: np.ndarray, new_codes: Any) -> None:
    known = ~np.isnan(codes)
    codes[known] = np.asarray(new_codes)[codes[known].astype(int)]
