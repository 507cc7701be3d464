"""Open one bag's matrix in a NumPy, HDF5 or FCS file or a Zarr store, without reading it yet."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mi_prob.bags.fcs import Events

_NAMES_NO_FEATURES = re.compile(
    r"coord|bbox|(^|[^a-z])(xy|pos|positions?|locs?|locations?|spatial|centroids?|labels?|masks?)($|[^a-z])",
    re.IGNORECASE,
)
_ATTRIBUTES_OF_NAMES = ("feature_names", "markers", "marker_names", "channel_names", "columns")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
# NumPy reads a header with Python's parser, which in Python 3.11 fails if two threads are in it.
_PARSING = threading.Lock()


class Matrix(NamedTuple):
    values: Any
    """It has a shape and a dtype, and `values[()]` reads it."""
    names: list[str] | None
    """Of its columns."""
    groups: list[Any]
    """Those of its file that hold it, the innermost first."""


def is_zarr(path: Path) -> bool:
    """A store, or an array or a group inside one."""
    return path.is_dir() and any((path / name).exists() for name in _ZARR_METADATA)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """An array, or a group of arrays. Any error inside gets the file's name."""
    with naming(path):
        if path.is_dir():
            import zarr

            yield zarr.open(path, mode="r")
        elif path.suffix.lower() == ".fcs":
            yield Events(path)
        elif path.suffix.lower() == ".npy":
            with _PARSING:
                mapped = np.lib.format.open_memmap(path, "r")
            yield mapped
        else:
            import h5py

            with h5py.File(path) as file:
                yield file


@contextmanager
def opened_matrix(path: Path, dataset: str | None) -> Iterator[Matrix]:
    with opened(path) as root:
        values, groups = root, []
        if not hasattr(root, "shape"):
            values = root[name := dataset or _the_matrix(root)]
            inner = name.strip("/").rpartition("/")[0]
            groups = [root[inner], root] if inner else [root]
        names = _zarr_names(path, values, groups) if path.is_dir() else getattr(values, "names", None)
        yield Matrix(values, names, groups)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"{path.name}: It is no longer in {path.parent}.") from None
    except (OSError, ValueError, KeyError, EOFError, RuntimeError) as error:  # Zarr's codecs raise the last.
        raise ValueError(f"{path.name}: {error}") from None


def matrix_shape(stored: Any) -> tuple[int, int]:
    """Tools that work in batches leave a first axis of length 1."""
    shape: Any = getattr(stored, "shape", None) or ()
    if len(shape) < 2 or shape[:-2] not in ((), (1,)) or stored.dtype.kind not in "biuf":
        found = f"; it has the shape {shape} and the type {stored.dtype}" if shape else ""
        raise ValueError(f"It must hold one matrix of numbers, with a row per instance{found}.")
    return shape[-2], shape[-1]


def arrays_in(group: Any) -> dict[str, Any]:
    """At any depth, by their paths."""
    members: dict[str, Any] = {}
    if hasattr(group, "visititems"):
        group.visititems(members.__setitem__)
    else:
        members.update(sorted(group.members(max_depth=None)))
    return {name: member for name, member in members.items() if hasattr(member, "shape")}


def _the_matrix(group: Any) -> str:
    """The one named "features", or else the only array that could be them. Coordinates never are."""
    if hasattr(group.get("features"), "shape"):
        return "features"
    arrays = {name: item for name, item in arrays_in(group).items() if item.ndim}
    matrices = [name for name, item in arrays.items() if item.ndim > 1]
    others = [name for name in matrices if not _NAMES_NO_FEATURES.search(name.rpartition("/")[2])]
    listed = ", ".join(f"{name!r} of shape {item.shape}" for name, item in list(arrays.items())[:8]) or "no array"
    if matrices and not others:
        raise ValueError(f"It holds {listed}, but no matrix of features. Extract them, or name theirs with dataset=.")
    # Under any name, two or three columns of whole numbers may be the tiles' places.
    if len(others) != 1 or (arrays[others[0]].dtype.kind in "iu" and arrays[others[0]].shape[-1] in (2, 3)):
        raise ValueError(f"It holds {listed}; name the features' matrix with dataset=.")
    return others[0]


def _zarr_names(path: Path, values: Any, groups: list[Any]) -> list[str] | None:
    """A store with many bags may name their columns once for all."""
    import zarr

    outer = [zarr.open(path.parent, mode="r")] if is_zarr(path.parent) else []
    stated = [holder.attrs.get(name) for holder in (values, *groups, *outer) for name in _ATTRIBUTES_OF_NAMES]
    width = getattr(values, "shape", ())[-1:]
    return next((list(map(str, own)) for own in stated if isinstance(own, list | tuple) and (len(own),) == width), None)
