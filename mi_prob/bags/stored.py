"""Instances that stay on disk, in one or more files per bag, and are read a few bags at a time."""

from __future__ import annotations

import platform
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from mi_prob._support.checks import first_huge_cell, huge_message
from mi_prob._support.memory import aligned_zeros
from mi_prob.bags.array_files import Matrix, matrix_shape, naming, opened_matrix

_NEEDS_MEMORY = (
    "This needs all instances in memory, but the bags are on disk. If they fit, use bags.load() or read them with "
    "in_memory=True. On disk, use MIStack, a two-level model, BagSummary, or a linear model such as MILogistic, for "
    "a point estimate or with inference='svi'."
)
_LEAVE_ON_DISK = "Leave the bags on disk, with in_memory=False: MIStack and the linear models can be fitted there."
_CHANGED = "It has changed since the folder was read. Read the folder again."
_ROWS_IN_CHECKSUM = 16


@dataclass(frozen=True, eq=False)
class StoredRows:
    """It stands in for the matrix of all instances. Indexing by rows reads them; any other use is refused."""

    files: tuple[str, ...]
    sizes: np.ndarray
    """Of the files."""
    n_columns: int
    is_float32: bool
    dataset: str | None
    """Its name in an HDF5 file or a Zarr store."""
    checksums: dict[str, int] = field(default_factory=dict, repr=False)
    """Of a few rows of each file that has been read. Unlike a time of change, they survive copying and can be saved."""
    columns: tuple[str, ...] | None = None
    """Where the files name their columns, each perhaps in an order of its own, those to read."""
    _is_blank: dict[str, bool] = field(default_factory=dict, repr=False)
    """Whether each file that has been looked at holds nothing but NaN."""
    _stamps: dict[tuple[str, str], tuple[int, int]] = field(default_factory=dict, repr=False)
    """Each file's size and time of change when it was first seen, by machine, since another may have its own copies."""
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.is_float32 else np.float64)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.sizes)

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.files else 0

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(_NEEDS_MEMORY)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple):
            raise ValueError(_NEEDS_MEMORY)
        if isinstance(key, slice) and key == slice(None):
            return self._read_all()
        rows = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        values = aligned_zeros(len(rows), self.n_columns, self.dtype, _LEAVE_ON_DISK)
        owners = np.searchsorted(self._ends, rows, side="right")
        starts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            file = owners[start]
            own = rows[start:stop] - (self._ends[file] - self.sizes[file])
            if np.array_equal(own, np.arange(self.sizes[file])):
                self._read_checked(file, values[start:stop])
            else:
                values[start:stop] = self._latest_file(file)[own]
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_ends", "_latest")}

    def sample(self, rows: np.ndarray) -> np.ndarray:
        """A few ascending rows, without reading the rest of their files. They are not checked."""
        owners = np.searchsorted(self._ends, rows, side="right")
        places = rows - (self._ends - self.sizes)[owners]
        return np.concatenate([self._read_rows(file, places[owners == file]) for file in np.unique(owners)])

    def copy_bags(self, rows: slice, out: np.ndarray) -> None:
        """Read whole bags again. Their values were checked the first time, and the files are still the same."""
        for file in range(*np.searchsorted(self._ends, [rows.start, rows.stop], side="right")):
            stop = self._ends[file] - rows.start
            self._read(file, out[stop - self.sizes[file] : stop])

    def check_unchanged(self) -> None:
        for file in self.files:
            with naming(Path(file)):
                self._check_stamp(file)

    def blank_files(self) -> np.ndarray:
        """Whether each holds nothing but NaN. A file is looked at once, and only until it shows a number."""
        for file in self.files:
            if file not in self._is_blank:
                with opened_matrix(Path(file), self.dataset) as matrix:
                    self._check_stamp(file)
                    self._is_blank[file] = _is_blank(matrix.values, self._positions_in(matrix))
        return np.array([self._is_blank[file] for file in self.files], bool)

    def select(self, offsets: np.ndarray, sizes: np.ndarray) -> StoredRows:
        """The bags that begin at these rows."""
        first, stop = (np.searchsorted(self._ends, rows, side="right") for rows in (offsets, offsets + sizes))
        chosen = rows_of(first, stop - first)
        return replace(self, files=tuple(self.files[file] for file in chosen), sizes=self.sizes[chosen])

    def with_columns(self, positions: list[int]) -> StoredRows:
        take = partial(np.take, indices=positions, axis=1)
        return TransformedRows.of(self, take, np.empty((0, len(positions)), self.dtype))

    def _read_all(self) -> np.ndarray:
        """Without an index per row, which for a few markers would take as much memory as they do."""
        values = aligned_zeros(len(self), self.n_columns, self.dtype, _LEAVE_ON_DISK)
        for file, stop in enumerate(self._ends):
            self._read_checked(file, values[stop - self.sizes[file] : stop])
        return values

    def _latest_file(self, file: int) -> np.ndarray:
        """It is kept, since blocks of rows ask for it many times in a row."""
        latest = vars(self).get("_latest")
        if latest is None or latest[0] != file:
            latest = (file, np.empty((self.sizes[file], self.n_columns), self.dtype))
            self._read_checked(*latest)
            vars(self)["_latest"] = latest
        return latest[1]

    def _read_checked(self, file: int, out: np.ndarray) -> None:
        self._read(file, out)
        if cell := first_huge_cell(out):
            raise ValueError(huge_message(Path(self.files[file]).name, f"column {cell[1]}", out[cell]))

    def _read(self, file: int, out: np.ndarray) -> None:
        path = Path(self.files[file])
        with opened_matrix(path, self.dataset) as matrix:
            stored, (n_rows, width) = matrix.values, matrix_shape(matrix.values)
            if n_rows != len(out) or (self.columns is None and width != self.n_columns):
                raise ValueError(_CHANGED)
            if self.columns is None:
                _copy(stored, out.reshape(stored.shape))
            else:
                out[...] = stored[()][..., self._positions_in(matrix)]
            self._check_stamp(self.files[file])
            checksum = zlib.crc32(out[:: 1 + len(out) // _ROWS_IN_CHECKSUM].astype(self.dtype).tobytes())
            if self.checksums.setdefault(self.files[file], checksum) != checksum:
                raise ValueError(_CHANGED)

    def _read_rows(self, file: int, rows: np.ndarray) -> np.ndarray:
        with opened_matrix(Path(self.files[file]), self.dataset) as matrix:
            stored, (n_rows, width) = matrix.values, matrix_shape(matrix.values)
            self._check_stamp(self.files[file])
            if n_rows != self.sizes[file] or (self.columns is None and width != self.n_columns):
                raise ValueError(_CHANGED)
            values = stored[rows] if len(stored.shape) == 2 else stored[0, rows]
            return np.array(values[:, self._positions_in(matrix)], self.dtype)

    def _positions_in(self, matrix: Matrix) -> Any:
        if self.columns is None:
            return slice(None)
        positions = {name: position for position, name in enumerate(matrix.names or ())}
        if not positions.keys() >= set(self.columns):
            raise ValueError(_CHANGED)
        return [positions[name] for name in self.columns]

    def _check_stamp(self, file: str) -> None:
        if self._stamps.setdefault((platform.node(), file), stamp := _stamp(Path(file))) != stamp:
            raise ValueError(_CHANGED)


@dataclass(frozen=True, eq=False, kw_only=True)
class TransformedRows(StoredRows):
    """A function of stored rows, which is applied to each file whenever it is read."""

    source: StoredRows
    function: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of(cls, source: StoredRows, function: Callable[[np.ndarray], np.ndarray], example: np.ndarray) -> StoredRows:
        """The example of the function's results gives their width and precision."""
        layout = (source.files, source.sizes, example.shape[1], example.dtype == np.float32, source.dataset)
        return cls(*layout, source=source, function=function)

    def check_unchanged(self) -> None:
        self.source.check_unchanged()

    def blank_files(self) -> np.ndarray:
        return self.source.blank_files()

    def select(self, offsets: np.ndarray, sizes: np.ndarray) -> StoredRows:
        chosen = self.source.select(offsets, sizes)
        return replace(self, files=chosen.files, sizes=chosen.sizes, source=chosen)

    def _read(self, file: int, out: np.ndarray) -> None:
        self.source._read_checked(file, values := np.empty((len(out), self.source.n_columns), self.source.dtype))
        out[...] = self.function(values)

    def _read_rows(self, file: int, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.function(self.source._read_rows(file, rows)), self.dtype)


def _stamp(path: Path) -> tuple[int, int]:
    """A Zarr store is a folder of files."""
    statuses = [part.stat() for part in (path.rglob("*") if path.is_dir() else [path])]
    return sum(own.st_size for own in statuses), max((own.st_mtime_ns for own in statuses), default=0)


def _is_blank(stored: Any, columns: Any) -> bool:
    first_row = (0,) * (len(stored.shape) - 1)
    return all(np.isnan(stored[rows][..., columns]).all() for rows in (first_row, ()))


def _copy(stored: Any, out: np.ndarray) -> None:
    """A mapped file that shrinks while it is read would end the process, so the map serves only as its header."""
    if isinstance(stored, np.memmap):
        is_direct = stored.dtype == out.dtype and stored.flags.c_contiguous
        values = out if is_direct else np.empty_like(stored, subok=False)
        with Path(str(stored.filename)).open("rb") as file:
            file.seek(stored.offset)
            if file.readinto(values.ravel("K").view(np.uint8).data) < values.nbytes:
                raise ValueError(_CHANGED)
        if not is_direct:
            out[...] = values
    elif hasattr(stored, "read_direct") and stored.dtype == out.dtype:
        stored.read_direct(out)
    else:
        out[...] = stored[()]


def select_bags(matrix: Any, offsets: np.ndarray, sizes: np.ndarray, bags: np.ndarray) -> Any:
    """These bags' rows. What is on disk stays there, and adjacent bags are not copied."""
    spans = offsets[bags], sizes[bags]
    if isinstance(matrix, StoredRows):
        return matrix.select(*spans)
    if len(bags) and (np.diff(bags) == 1).all():
        return matrix[offsets[bags[0]] : offsets[bags[-1]] + sizes[bags[-1]]]
    rows = rows_of(*spans)
    if not matrix.flags.c_contiguous:
        return matrix[rows]
    # Under the default mode, take would fill a buffer of the same size first.
    return matrix.take(rows, axis=0, out=aligned_zeros(len(rows), matrix.shape[1], matrix.dtype), mode="clip")


def rows_of(offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """All rows of the bags that begin at `offsets`."""
    return np.arange(sizes.sum()) + np.repeat(offsets - (np.cumsum(sizes) - sizes), sizes)


def are_same(first: Any, second: Any) -> bool:
    """Of two matrices. Those on disk are compared by their files, and so differ from any in memory."""
    if isinstance(first, StoredRows) or isinstance(second, StoredRows):
        parts = ("files", "dataset", "columns", "function")
        return all(getattr(first, part, 0) == getattr(second, part, 0) for part in parts)
    return np.array_equal(first, second, equal_nan=True)


def blocks(sizes: np.ndarray, most_rows: int) -> Iterator[tuple[slice, slice]]:
    """Runs of whole bags with at most `most_rows` instances, or one larger bag, as slices of bags and of rows."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    first = 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + most_rows, side="right")) - 1)
        yield slice(first, stop), slice(offsets[first], offsets[stop])
        first = stop
