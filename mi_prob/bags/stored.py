"""Instances that stay on disk, in one or more files per bag, and are read a few bags at a time."""

from __future__ import annotations

import platform
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from mi_prob._support.checks import first_huge_cell, huge_message
from mi_prob._support.memory import aligned_zeros

SUFFIXES = (".npy", ".h5", ".hdf5")

_NAMES_NO_FEATURES = re.compile(
    r"coord|bbox|(^|[^a-z])(xy|pos|positions?|locs?|locations?|spatial|centroids?|labels?|masks?)($|[^a-z])",
    re.IGNORECASE,
)

_NEEDS_MEMORY = (
    "This needs all instances in memory, but the bags are on disk. If they fit, use bags.load() or read them with "
    "in_memory=True. On disk, use MIStack, a two-level model, BagSummary, or a linear model such as MILogistic, for "
    "a point estimate or with inference='svi'."
)
_LEAVE_ON_DISK = "Leave the bags on disk, with in_memory=False: MIStack and the linear models can be fitted there."
_CHANGED = "It has changed since the folder was read. Read the folder again."
_ROWS_IN_CHECKSUM = 16
# NumPy reads a header with Python's parser, which in Python 3.11 fails if two threads are in it.
_PARSING = threading.Lock()


@dataclass(frozen=True, eq=False)
class StoredRows:
    """It stands in for the matrix of all instances. Indexing by rows reads them; any other use is refused."""

    files: tuple[str, ...]
    sizes: np.ndarray
    """Of the files."""
    n_columns: int
    is_float32: bool
    dataset: str | None
    """Its name in an HDF5 file."""
    checksums: dict[str, int] = field(default_factory=dict, repr=False)
    """Of a few rows of each file that has been read. Unlike a time of change, they survive copying and can be saved."""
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

    def copy_bags(self, rows: slice, out: np.ndarray) -> None:
        """Read whole bags again. Their values were checked the first time, and the files are still the same."""
        for file in range(*np.searchsorted(self._ends, [rows.start, rows.stop], side="right")):
            stop = self._ends[file] - rows.start
            self._read(file, out[stop - self.sizes[file] : stop])

    def check_unchanged(self) -> None:
        for file in self.files:
            with _naming(Path(file)):
                self._check_stamp(file)

    def select(self, offsets: np.ndarray, sizes: np.ndarray) -> StoredRows:
        """The bags that begin at these rows."""
        first, stop = (np.searchsorted(self._ends, rows, side="right") for rows in (offsets, offsets + sizes))
        chosen = rows_of(first, stop - first)
        return replace(self, files=tuple(self.files[file] for file in chosen), sizes=self.sizes[chosen])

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
        with opened(path, self.dataset) as stored:
            if matrix_shape(stored) != out.shape:
                raise ValueError(_CHANGED)
            _copy(stored, out.reshape(stored.shape))
            self._check_stamp(self.files[file])
            checksum = zlib.crc32(out[:: 1 + len(out) // _ROWS_IN_CHECKSUM].astype(self.dtype).tobytes())
            if self.checksums.setdefault(self.files[file], checksum) != checksum:
                raise ValueError(_CHANGED)

    def _check_stamp(self, file: str) -> None:
        status = Path(file).stat()
        if self._stamps.setdefault((platform.node(), file), stamp := (status.st_size, status.st_mtime_ns)) != stamp:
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

    def select(self, offsets: np.ndarray, sizes: np.ndarray) -> StoredRows:
        chosen = self.source.select(offsets, sizes)
        return replace(self, files=chosen.files, sizes=chosen.sizes, source=chosen)

    def _read(self, file: int, out: np.ndarray) -> None:
        self.source._read_checked(file, values := np.empty((len(out), self.source.n_columns), self.source.dtype))
        out[...] = self.function(values)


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
    elif stored.dtype == out.dtype:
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
        return all(getattr(first, part, 0) == getattr(second, part, 0) for part in ("files", "dataset", "function"))
    return np.array_equal(first, second, equal_nan=True)


@contextmanager
def opened(path: Path, dataset: str | None) -> Iterator[Any]:
    """A file's array, not yet read. Any error inside gets the file's name."""
    with _naming(path):
        if path.suffix.lower() == ".npy":
            with _PARSING:
                mapped = np.lib.format.open_memmap(path, "r")
            yield mapped
        else:
            import h5py

            with h5py.File(path) as file:
                yield file[dataset or _the_matrix(file)]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"{path.name}: It is no longer in {path.parent}.") from None
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise ValueError(f"{path.name}: {error}") from None


def matrix_shape(stored: Any) -> tuple[int, int]:
    """Tools that work in batches leave a first axis of length 1."""
    shape: Any = getattr(stored, "shape", None) or ()
    if len(shape) < 2 or shape[:-2] not in ((), (1,)) or stored.dtype.kind not in "biuf":
        found = f"; it has the shape {shape} and the type {stored.dtype}" if shape else ""
        raise ValueError(f"It must hold one matrix of numbers, with a row per instance{found}.")
    return shape[-2], shape[-1]


def _the_matrix(file: Any) -> str:
    """The one named "features", or else the only array that could be them. Coordinates never are."""
    if hasattr(file.get("features"), "shape"):
        return "features"
    arrays: dict[str, Any] = {}
    file.visititems(lambda name, item: arrays.update({name: item} if getattr(item, "ndim", 0) else {}))
    matrices = [name for name, item in arrays.items() if item.ndim > 1]
    others = [name for name in matrices if not _NAMES_NO_FEATURES.search(name.rpartition("/")[2])]
    listed = ", ".join(f"{name!r} of shape {item.shape}" for name, item in list(arrays.items())[:8]) or "no array"
    if matrices and not others:
        raise ValueError(f"It holds {listed}, but no matrix of features. Extract them, or name theirs with dataset=.")
    # Under any name, two or three columns of whole numbers may be the tiles' places.
    if len(others) != 1 or (arrays[others[0]].dtype.kind in "iu" and arrays[others[0]].shape[-1] in (2, 3)):
        raise ValueError(f"It holds {listed}; name the features' matrix with dataset=.")
    return others[0]


def blocks(sizes: np.ndarray, most_rows: int) -> Iterator[tuple[slice, slice]]:
    """Runs of whole bags with at most `most_rows` instances, or one larger bag, as slices of bags and of rows."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    first = 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + most_rows, side="right")) - 1)
        yield slice(first, stop), slice(offsets[first], offsets[stop])
        first = stop
