"""One table of instances per sample, read one at a time into a single matrix."""

import csv
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.memory import aligned_zeros
from mi_prob.bags import Bags
from mi_prob.bags.array_files import naming
from mi_prob.io.folders.contents import Contents, check_found, check_not_empty, check_same_columns, chosen_among
from mi_prob.io.folders.layout import listed
from mi_prob.io.frames import from_frame
from mi_prob.io.header import column_names
from mi_prob.io.roles import ONE_SAMPLE, USUAL_NAMES
from mi_prob.io.tables import open_text, require

_TOO_LARGE = "Tables are always loaded. Save each sample as a .npy file, which can stay on disk."
_MAY_BE_LABELS = " If one of the two is the table of labels, give it as labels=."


@dataclass
class SampleReader:
    read: Callable[[Path, dict[str, Any]], tuple[Bags, Any]]
    """The reader of any table."""
    text: dict[str, Any]
    columns: dict[str, Any]
    """As the user gave them."""
    copies: list[Any]
    """The columns of the table of labels that have a role. A sample's copy of one must not become a feature."""
    reads_labels: bool
    _found: dict[str, set[Any]] = field(default_factory=lambda: {"drop": set(), "nominal": set(), "label": set()})

    def read_all(self, paths: list[Path], skip_empty: bool) -> Contents:
        most_rows = np.array([self._most_rows(path) for path in paths])
        check_not_empty(paths, most_rows, skip_empty)
        sizes, labels, stack = np.zeros(len(paths), int), [], None
        for position in np.flatnonzero(most_rows):
            sample, label = self._read_one(path := paths[position])
            stack = stack or _Stack(path, sample, most_rows.sum())
            with naming(path):
                stack.add(sample)
            sizes[position] = sample.sizes[0]
            labels.append(None if label is None else np.asarray(label[0]).tolist())
        assert stack is not None
        for option in ("drop", "nominal", "label")[: 2 + self.reads_labels]:
            wanted = [name for name in listed(self.columns[option]) if name not in self.copies]
            check_found(wanted, self._found[option], option, stack.names)
        has_labels = any(label is not None for label in labels)
        return stack.contents(sizes)._replace(labels=labels if has_labels else None)

    def _most_rows(self, path: Path) -> int:
        if path.suffix.lower() == ".parquet":
            require("pyarrow", "parquet")
            from pyarrow.parquet import read_metadata

            with naming(path):
                return read_metadata(path).num_rows
        # Any encoding can be counted in this one, and a wrong one is the reader's to report.
        with naming(path), open_text(path, "latin-1") as file:
            return max(0, sum(not line.isspace() for line in file) - self.text["header"])

    def _read_one(self, path: Path) -> tuple[Bags, Any]:
        of_bags = dict.fromkeys(("event", "covariates", "groups", "slide"))
        columns = self.columns | of_bags | {"bag": ONE_SAMPLE, "drop": self._roles}
        columns["instance_labels"] &= self.reads_labels
        if (frame := self._plain_numbers(path)) is None:
            sample, label = self.read(path, columns)
        else:
            with naming(path):
                sample, label = from_frame(frame, **columns)
            if label is not None and not (label[0] % 1).any():
                label = [label[0].astype(int)]
        with naming(path):
            if len(sample) > 1:
                raise ValueError(f"It holds the bags {preview(sample.ids, 3)}, but in a folder each file is one bag.")
            if sample.has_feature_names and _are_data(sample.feature_names):
                raise ValueError("Its first row looks like data. If the files have no header, pass header=False.")
        return sample, label

    def _plain_numbers(self, path: Path) -> pd.DataFrame | None:
        """Names above nothing but numbers, which NumPy reads several times faster than the reader of any table."""
        is_usual = self.text["header"] and not self.text["skip_rows"] and self.text["decimal"] != ","
        names_need_text = listed(self.columns["instance_id"]) or listed(self.columns["nominal"])
        if path.suffix.lower() != ".parquet" and is_usual and not names_need_text:
            with suppress(ValueError), open_text(path, self.text["encoding"]) as file:
                sep = self.text["sep"] or ("\t" if ".tsv" in path.name.lower() else ",")
                names = column_names(pd.Series(next(csv.reader(file, delimiter=sep))), header=True)
                values = np.loadtxt(file, delimiter=sep, comments=None, ndmin=2)
                return pd.DataFrame(values, columns=names, copy=False)
        return None

    def _roles(self, names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
        chosen = {
            option: chosen_among(names, listed(self.columns[option]), self._found[option]) for option in self._found
        }
        usual = [name for name in names if str(name).lower() in USUAL_NAMES["label"] and name not in chosen["drop"]]
        label = [] if not self.reads_labels else usual if self.columns["label"] is None else chosen["label"]
        copies = [name for name in names if isinstance(name, str) and name in (*self.copies, *usual)]
        drop = [*chosen["drop"], *(name for name in copies if name not in label)]
        return given | {"label": label, "drop": drop, "nominal": chosen["nominal"]}


def _are_data(names: list[str]) -> bool:
    """Numbers can be names, as positions and wavelengths are, but then they are in order."""
    numbers = pd.Series(pd.to_numeric([name.replace(",", ".") for name in names], errors="coerce"))
    is_ordered = numbers.dropna().is_monotonic_increasing or numbers.dropna().is_monotonic_decreasing
    return bool(numbers.notna().all() and not is_ordered)


class _Stack:
    """The samples' rows, in the first one's columns."""

    def __init__(self, path: Path, first: Bags, most_rows: int) -> None:
        self.first_path, self.names, self.is_named = path, first.feature_names, first.has_feature_names
        self.matrix = aligned_zeros(most_rows, first.n_features, first.instances.dtype, _TOO_LARGE)
        self.n_rows = 0
        self.codes: dict[str, dict[Any, int]] = {}
        self.per_row = {name: [] for name in ("instance_ids", "coordinates")}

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
