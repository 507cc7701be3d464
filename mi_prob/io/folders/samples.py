"""One table or AnnData of instances per sample."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.array_files import naming, opened
from mi_prob.io.anndata import is_anndata
from mi_prob.io.columns.bag_columns import Source
from mi_prob.io.columns.grouping import group_rows
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.roles import ONE_SAMPLE, USUAL_NAMES, as_list
from mi_prob.io.folders.contents import Contents, check_found, check_not_empty, chosen_among
from mi_prob.io.folders.plain_numbers import read_plain_numbers
from mi_prob.io.folders.sample_stack import SampleStack
from mi_prob.io.header import without_unnamed
from mi_prob.io.tables import open_text, require

_OF_THE_TABLE = dict.fromkeys(("event", "censored", "event_value", "covariates", "slide"))
_OF_THE_SAMPLE = re.compile(r"(sample|slide|file|tube)[ _.]?(id|name|no|num|number)?", re.IGNORECASE)


@dataclass
class SampleReader:
    read: Callable[[Path, dict[str, Any]], tuple[Bags, Any]]
    """The reader of any table."""
    text: dict[str, Any]
    columns: dict[str, Any]
    """As the user gave them, with `label=[]` if the labels are not the samples' to give."""
    copies: list[Any]
    """The columns of the table of labels that have a role. A sample's copy of one must not become a feature."""
    _found: dict[str, set[Any]] = field(default_factory=lambda: {"drop": set(), "nominal": set(), "label": set()})
    _ids: list[Any] = field(default_factory=list)
    """The columns that number the rows, or name the sample or the patient."""
    _features: list[str] = field(default_factory=list)
    _patient: Any = None

    def read_all(self, paths: list[Path], skip_empty: bool) -> Contents:
        most_rows = np.array([self._most_rows(path) for path in paths])
        check_not_empty(paths, most_rows, skip_empty)
        self._settle_ids(paths[most_rows.argmax()])
        sizes, labels, patients, stack = np.zeros(len(paths), int), [], [], None
        for position in np.flatnonzero(most_rows):
            sample, label = self._read_one(path := paths[position])
            stack = stack or SampleStack(path, sample, most_rows.sum())
            with naming(path):
                stack.add(sample)
            sizes[position] = sample.sizes[0]
            labels.append(None if label is None else np.asarray(label[0]).tolist())
            patients.append(None if sample.groups is None else sample.groups[0])
        assert stack is not None
        for option, found in self._found.items():
            wanted = [name for name in as_list(self.columns[option]) if name not in self.copies]
            check_found(wanted, found, option, stack.names)
        return stack.contents(sizes)._replace(
            labels=labels if any(label is not None for label in labels) else None,
            patients=None if self._patient is None else pd.Series(patients, name=self._patient, dtype=object),
        )

    def _settle_ids(self, largest: Path) -> None:
        """Values tell ids from features, and a small sample's may mislead. So the largest decides for all."""
        sample: Any = self._read_one(largest)[0]
        roles = sample._roles
        is_constant = dict(zip(sample.feature_names, np.ptp(sample.instances, axis=0) == 0, strict=True))
        patients = [name for name in roles.patients if is_constant.get(name, name in sample._other_columns)]
        self._patient = roles.groups if self.columns["groups"] is not None else next(iter(patients), None)
        own_ids = [name for name in sample.feature_names if is_constant[name] and _OF_THE_SAMPLE.fullmatch(name)]
        own_ids = [name for name in own_ids if name not in roles.nominal]
        self._features = [name for name in sample.feature_names if name not in (*patients, *own_ids)]
        used = (*self._features, roles.bag, roles.label, roles.instance_id, *roles.coordinates)
        self._ids = [name for name in roles.columns if isinstance(name, str) and name not in used]

    def _most_rows(self, path: Path) -> int:
        if is_anndata(path):
            require("anndata", "anndata")
            from anndata.io import read_elem

            with opened(path) as root:
                return len(read_elem(root["obs"]))
        if path.suffix.lower() == ".parquet":
            require("pyarrow", "parquet")
            from pyarrow.parquet import read_metadata

            with naming(path):
                return read_metadata(path).num_rows
        # Lines of any encoding can be counted in this one, and a wrong one is the reader's to report.
        with naming(path), open_text(path, "latin-1") as file:
            return max(0, sum(not line.isspace() for line in file) - self.text["header"])

    def _read_one(self, path: Path) -> tuple[Bags, Any]:
        roles = partial(self._roles, has_features=not is_anndata(path))
        columns = self.columns | _OF_THE_TABLE | {"bag": ONE_SAMPLE, "drop": roles, "known_numbers": self._features}
        if plain := read_plain_numbers(path, columns, self.text):
            with naming(path):
                sample, label = group_rows(*without_unnamed(*plain), Source.TEXT, Marks("."))
        else:
            sample, label = self.read(path, columns)
        with naming(path):
            if len(sample) > 1:
                raise ValueError(f"It holds the bags {preview(sample.ids, 3)}, but in a folder each file is one bag.")
            if sample.has_feature_names and _are_data(sample.feature_names):
                raise ValueError("Its first row looks like data. If the files have no header, pass header=False.")
        return sample, label

    def _roles(self, names: list[Any], given: dict[str, Any], has_features: bool) -> dict[str, Any]:
        """`has_features` is false for the columns of an AnnData's `obs`."""
        chosen = {
            option: chosen_among(names, as_list(self.columns[option]), found) for option, found in self._found.items()
        }
        usual = [name for name in names if str(name).lower() in USUAL_NAMES["label"] and name not in chosen["drop"]]
        label = usual if self.columns["label"] is None else chosen["label"]
        unwanted = [name for name in names if isinstance(name, str) and name in (*self.copies, *usual, *self._ids)]
        drop = [*chosen["drop"], *(name for name in unwanted if name not in label)] if has_features else []
        groups = chosen_among(names, as_list(self.columns["groups"]) or as_list(self._patient), set())
        return given | {"label": label, "drop": drop, "nominal": chosen["nominal"], "groups": groups}


def _are_data(names: list[str]) -> bool:
    """Numbers can be names, as positions and wavelengths are, but then they are in order."""
    numbers = pd.Series(pd.to_numeric([name.replace(",", ".") for name in names], errors="coerce"))
    return bool(numbers.notna().all() and not (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing))
