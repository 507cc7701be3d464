"""What the files of a folder hold, and the matching of their columns by name."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags.coordinates import SlideFacts
from mi_prob.io.columns.roles import MissingColumnError, find_columns


class Contents(NamedTuple):
    instances: Any
    """File after file, in memory or on disk."""
    sizes: np.ndarray
    """Of the files. An empty one has 0."""
    details: dict[str, Any]
    """Further arguments of `Bags.from_flat`."""
    tile_sizes: np.ndarray | None = None
    labels: list[Any] | None = None
    """Of the files that are not empty, if they hold their own."""
    patients: pd.Series | None = None
    """Likewise, under the name of their column."""
    slide_facts: Sequence[SlideFacts] = ()
    """Likewise, if any has coordinates."""


def check_not_empty(paths: Sequence[Path], sizes: np.ndarray, skip_empty: bool) -> None:
    if empty := preview((path.name for path, size in zip(paths, sizes, strict=True) if not size), 20):
        if not (skip_empty and sizes.any()):
            advice = " Pass skip_empty=True to leave them out." if sizes.any() else ""
            raise ValueError(f"The files {empty} are empty; every bag needs at least one instance.{advice}")
        caution(f"The files {empty} are empty, and are left out.")


def check_same_columns(names: Sequence[str], first_names: Sequence[str], first: Path, advice: str = "") -> None:
    """In any order. The caller names the file."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Column names must differ; repeated: {preview(repeated)}.")
    lacking, extra = sorted(set(first_names) - set(names)), sorted(set(names) - set(first_names))
    if lacking or extra:
        faults = [f"lacks {preview(lacking)}"] * bool(lacking) + [f"also has {preview(extra)}"] * bool(extra)
        raise ValueError(
            f"Its columns differ from those of {first.name}: it {' and '.join(faults)}. Leave out what the files do "
            f"not share with drop=.{advice}"
        )


def chosen_among(names: list[Any], wanted: list[Any], found: set[Any]) -> list[Any]:
    """The columns that an option names in one file, which need not have them all. `found` collects the matches."""
    chosen = []
    for column in wanted:
        with suppress(MissingColumnError):
            chosen += find_columns(names, [column], "")
            found.add(column)
    return chosen


def check_found(wanted: list[Any], found: set[Any], option: str, names: Sequence[str]) -> None:
    if absent := [column for column in wanted if column not in found]:
        raise ValueError(f"No file has a column {absent[0]!r} for {option}=. The features are {preview(names, 50)}.")
