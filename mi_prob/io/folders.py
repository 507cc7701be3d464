"""A folder with one array per bag, beside a table of the bags' labels."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.stored import SUFFIXES, StoredRows, matrix_shape, opened

_MOST_BYTES_BY_DEFAULT = 2 * 2**30
TABLE_NAMES = {f"labels{suffix}" for suffix in (".csv", ".tsv", ".xlsx", ".parquet")}


def read_folder(
    folder: Path,
    table: Path | None,
    read_table: Callable[[Path], Any],
    dataset: str | None,
    in_memory: bool | None,
    needs_table: bool | None,
) -> tuple[Bags, Any]:
    """`read_table` gives the ids and covariates as bags without features, and the labels.

    With `needs_table=None`, a table is used if the folder has one.
    """
    entries = [path for path in sorted(folder.absolute().iterdir()) if not path.name.startswith(".")]
    paths = [path for path in entries if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise ValueError(f"The folder {folder} holds no .npy or .h5 file; it needs one per bag.")
    if repeated := [stem for stem, count in Counter(path.stem for path in paths).items() if count > 1]:
        raise ValueError(f"Several files in {folder} are named {preview(repeated)}; keep one per bag.")
    if (
        table is None
        and needs_table is not False
        and len(tables := [path for path in entries if path.name.lower() in TABLE_NAMES])
    ):
        if len(tables) > 1:
            raise ValueError(f"Choose among {preview(path.name for path in tables)} with labels=.")
        table = tables[0]
    if table is None and needs_table:
        raise ValueError("Reading labels or covariates needs a table: put labels.csv in the folder, or pass labels=.")
    y, covariates, roles = None, None, None
    if table is not None:
        listed, y = read_table(table)
        paths, roles = _in_order_of(listed.ids, paths, table), listed._roles
        covariates = None if listed.covariates is None else listed.covariates.reset_index(drop=True)
    rows = _inspect(paths, dataset)
    bags = Bags.from_flat(rows, rows.sizes, ids=[path.stem for path in paths], covariates=covariates)
    y = y.set_axis(pd.Index(bags.ids, name="bag")) if isinstance(y, pd.DataFrame) else y
    if in_memory is None:
        in_memory = len(rows) * rows.n_columns * rows.dtype.itemsize <= _MOST_BYTES_BY_DEFAULT
    bags._roles = roles
    return bags.load() if in_memory else bags, y


def _in_order_of(ids: np.ndarray, paths: list[Path], table: Path) -> list[Path]:
    composed = partial(unicodedata.normalize, "NFC")
    by_name = {composed(path.name): path for path in paths} | {composed(path.stem): path for path in paths}
    if absent := [name for name in map(str, ids) if composed(name) not in by_name]:
        raise ValueError(f"{table.name} lists bags that have no file: {preview(absent)}.")
    ordered = [by_name[composed(str(name))] for name in ids]
    if len(set(ordered)) < len(ordered):
        raise ValueError(f"{table.name} lists {Counter(ordered).most_common(1)[0][0].name} twice.")
    if unlisted := sorted(set(paths) - set(ordered)):
        names = preview(path.name for path in unlisted)
        raise ValueError(f"{table.name} has no row for {names}. Add them, or move them out of the folder.")
    return ordered


def _inspect(paths: list[Path], dataset: str | None) -> StoredRows:
    """From the files' headers alone."""
    shapes, is_float32 = [], True
    for path in paths:
        with opened(path, dataset) as stored:
            shapes.append(matrix_shape(stored))
            is_float32 &= bool(np.can_cast(stored.dtype, np.float32))
            if shapes[-1][1] != shapes[0][1]:
                raise ValueError(f"It has {shapes[-1][1]} features, but {paths[0].name} has {shapes[0][1]}.")
    return StoredRows(tuple(map(str, paths)), np.array(shapes)[:, 0], shapes[0][1], is_float32, dataset)
