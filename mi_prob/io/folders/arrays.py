"""Learn from the headers of NumPy, HDF5, Zarr and FCS files what they hold. Their values stay on disk."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mi_prob.bags.array_files import Matrix, matrix_shape, opened_matrix
from mi_prob.bags.stored import StoredRows
from mi_prob.io.folders.contents import Contents, check_found, check_not_empty, check_same_columns, chosen_among
from mi_prob.io.folders.tiles import Tiles, joined, tiles_in
from mi_prob.io.tables import require


def inspect_arrays(
    paths: list[Path], dataset: str | None, drop: list[Any], skip_empty: bool, tiles_beside: Sequence[Tiles | None]
) -> Contents:
    """`tiles_beside` are those that a folder of coordinates has for each file."""
    if any(path.suffix.lower() == ".fcs" for path in paths):
        require("flowio", "fcs")
    sizes, tiles, is_float32 = np.zeros(len(paths), int), [], True
    first: tuple[Path, Any] | None = None
    dropped: set[Any] = set()
    for position, path in enumerate(paths):
        with opened_matrix(path, dataset) as matrix:
            if 0 in (getattr(matrix.values, "shape", None) or ())[:2]:
                continue
            sizes[position], columns = matrix_shape(matrix.values)[0], _columns(matrix, drop, dropped)
            _check_like(columns, *(first := first or (path, columns)))
            is_float32 &= bool(np.can_cast(matrix.values.dtype, np.float32))
            tiles.append(tiles_in(matrix.groups, matrix.values))
    check_not_empty(paths, sizes, skip_empty)
    assert first is not None
    names, filled = first[1] if isinstance(first[1], tuple) else None, np.flatnonzero(sizes)
    check_found(drop, dropped, "drop", names or ())
    files = tuple(str(paths[k]) for k in filled)
    rows = StoredRows(files, sizes[filled], len(first[1]), is_float32, dataset, columns=names)
    rows.check_unchanged()  # The first check notes how the files are now.
    coordinates, tile_sizes, facts = joined(tiles, list(compress(tiles_beside, sizes)), rows)
    return Contents(rows, sizes, {"feature_names": names, "coordinates": coordinates}, tile_sizes, slide_facts=facts)


def _columns(matrix: Matrix, drop: list[Any], dropped: set[Any]) -> tuple[str, ...] | range:
    """The names of those to read, or without names their positions."""
    if matrix.names is None:
        if drop:
            raise ValueError(
                "Its columns have no names, so drop= does not apply. Of the table, no column is a feature."
            )
        return range(matrix.values.shape[-1])
    # The time of an event tells how the tube was run, and nothing of the cell.
    unwanted = [*chosen_among(matrix.names, drop, dropped), getattr(matrix.values, "clock", None)]
    return tuple(name for name in matrix.names if name not in unwanted)


def _check_like(columns: Any, first: Path, first_columns: Any) -> None:
    if isinstance(columns, tuple) != isinstance(first_columns, tuple):
        raise ValueError(f"Of this file and {first.name}, only one names its columns, so they cannot be matched.")
    if isinstance(columns, tuple):
        check_same_columns(columns, first_columns, first)
    elif len(columns) != len(first_columns):
        raise ValueError(f"It has {len(columns)} features, but {first.name} has {len(first_columns)}.")
