"""Large features as blocks of whole bags in a few fixed shapes, with at most one copy of them in memory."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from mi_prob._support.memory import ALIGNMENT, aligned_zeros
from mi_prob.bags.stored import StoredRows, blocks
from mi_prob.batch.moments import Moments

FEWEST_LARGE_CELLS = 2**22
# A block holds enough values to outweigh the cost of a call, and enough bags to need little padding.
_CELLS_PER_BLOCK, _BAGS_PER_BLOCK, _MOST_CELLS, _MOST_ROWS = 2**23, 6, 2**25, 2**16
# A GPU works through such a block in less time than Python takes to call it, so its blocks are so many times larger.
_GROWTH_ON_A_GPU = 8
# In units of a feature's spread. Without centring, the products lose that factor in precision.
_LARGEST_OFFSET = {np.float32: 4.0, np.float64: 1e3}
_LARGEST_FOR_SINGLE = 1e12
_MOST_BYTES_OF_SECOND_COPY = 2**28
_FEW_ROWS = 2**12
_MOST_LEADING_ROWS = ALIGNMENT // 4


class Block(NamedTuple):
    bags: slice
    rows: slice
    shape: tuple[int, int]
    """Of bags and rows, with padding."""


class Values(NamedTuple):
    """The fields of a `Window` that do not depend on the fold."""

    values: Any
    missing: Any
    first_row: Any


class Blocks:
    """Features in memory are used where they lie if that is accurate enough. Any others are copied block by block."""

    def __init__(self, features: Any, sizes: np.ndarray, moments: Moments, is_sample: bool) -> None:
        self.features, self.on_disk = features, isinstance(features, StoredRows)
        self._sizes = sizes
        self.has_missing = bool((moments.count < sizes[:, None]).any())
        origin = moments.origin()
        squares = np.where(moments.count > 0, moments.variance + (moments.mean - origin) ** 2, 0)
        varies, reach = squares.any(axis=0), np.sqrt(squares.max(axis=0))
        is_moderate = max(np.max(reach + np.abs(origin)), np.max(1 / reach[varies], initial=0)) < _LARGEST_FOR_SINGLE
        self.is_single = features.dtype == np.float32 and (is_large(features) or is_sample) and is_moderate
        self.dtype = np.float32 if self.is_single else np.float64
        offsets = origin[varies] ** 2 / (np.median(squares[:, varies], axis=0) + (1e-8 * reach[varies]) ** 2)
        is_far = {dtype: offsets.sum() > len(offsets) * most**2 for dtype, most in _LARGEST_OFFSET.items()}
        self.is_centred = not is_large(features) or is_far[self.dtype]
        self.is_far_for_single = bool(is_far[np.float32])
        self.origin = (origin * self.is_centred).astype(self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kept"}

    @cached_property
    def plan(self) -> list[Block]:
        """Made on first use, since asking for the device starts JAX. From disk, reading sets the pace on any device."""
        is_small = self.on_disk or current_device().platform == "cpu"
        return _plan(self._sizes, self.features.shape[1], 1 if is_small else _GROWTH_ON_A_GPU)

    @cached_property
    def kept(self) -> list[Values] | None:
        """All blocks, unless each pass must make them anew."""
        if self.on_disk:
            return None
        windows = [self._window(block) for block in self.plan]
        has_windows = any(window is not None for window in windows)
        is_plain = not (self.is_centred or self.has_missing) and self.features.dtype == self.dtype
        # The library aligns the matrices that it makes. So one with windows is a copy of the user's data already.
        if has_windows and not is_plain and len(self.features) * self.origin.nbytes > _MOST_BYTES_OF_SECOND_COPY:
            return None
        return [
            window if is_plain and window is not None else self._copy(block, self._blank(block.shape[1]))
            for block, window in zip(self.plan, windows, strict=True)
        ]

    def read(self, positions: Iterable[int]) -> Iterator[Values]:
        """Each one overwrites the one before."""
        chosen = [self.plan[position] for position in positions]
        blank = self._blank(max(block.shape[1] for block in chosen))
        for block in chosen:
            values, missing = (each if each is None else each[: block.shape[1]] for each in blank[:2])
            yield self._copy(block, Values(values, missing, 0))

    def stand_in(self, block: Block) -> Values:
        """It has the block's shape and takes no memory."""
        shape = (block.shape[1], len(self.origin))
        missing = np.broadcast_to(False, shape) if self.has_missing else None
        return Values(np.broadcast_to(self.dtype(0), shape), missing, np.int32(0))

    def _window(self, block: Block) -> Values | None:
        matrix, start, n_rows = self.features, block.rows.start, block.shape[1]
        if matrix.flags.c_contiguous:
            latest = min(start, len(matrix) - n_rows)
            for first in range(latest, max(latest - _MOST_LEADING_ROWS, block.rows.stop - n_rows - 1, -1), -1):
                if not matrix[first:].ctypes.data % ALIGNMENT:
                    return Values(matrix[first : first + n_rows], None, np.int32(start - first))
        return None

    def _blank(self, n_rows: int) -> Values:
        shape = (n_rows, len(self.origin))
        advice = "That is one block of whole bags. Reduce the features, or sample the largest bags' instances."
        missing = aligned_zeros(*shape, bool, advice) if self.has_missing else None
        return Values(aligned_zeros(*shape, self.dtype, advice), missing, 0)

    def _copy(self, block: Block, out: Values) -> Values:
        """What an earlier block left in the padding is finite, and so does no harm."""
        values = out.values[: block.rows.stop - block.rows.start]
        if self.on_disk:
            self.features.copy_bags(block.rows, values)
        if self.is_centred or not self.on_disk:
            np.subtract(values if self.on_disk else self.features[block.rows], self.origin, out=values)
        if self.has_missing:
            np.copyto(values, 0, where=np.isnan(values, out=out.missing[: len(values)]))
        return out._replace(first_row=np.int32(0))


def current_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def is_large(features: Any) -> bool:
    return len(features) * features.shape[1] >= FEWEST_LARGE_CELLS


def size_class(count: int, classes_per_octave: int) -> int:
    step = max(1, 2 ** (int(count).bit_length() - 1) // classes_per_octave)
    return -(-int(count) // step) * step


def _plan(sizes: np.ndarray, n_columns: int, growth: int) -> list[Block]:
    """All blocks have one shape, but for those of a single bag that is larger than that."""
    most = max(growth * min(_CELLS_PER_BLOCK // n_columns, _MOST_ROWS), int(_BAGS_PER_BLOCK * sizes.mean()))
    most = max(1, min(most, growth * _MOST_CELLS // n_columns))
    # Blocks of even sizes, so that the last is not mostly padding.
    most = min(most, int(sizes.sum() / np.ceil(sizes.sum() / most) + sizes.mean()))
    runs = list(blocks(sizes, most))
    n_bags, n_rows = np.array([[part.stop - part.start for part in run] for run in runs]).T
    is_usual = n_rows <= most
    # On moderate data, padding costs less than compiling anew for each fold's slightly different size.
    is_moderate = sizes.sum() * n_columns < _MOST_CELLS // 2
    padded_bags = size_class(n_bags.max() + 1, 1 if is_moderate else 4)
    needed = n_rows + np.maximum(padded_bags - n_bags, _MOST_LEADING_ROWS)
    longest = needed[is_usual].max(initial=1)
    usual = size_class(longest, 1 if longest <= _FEW_ROWS and is_moderate else 4 if is_moderate else 32)
    rows = [usual if count <= usual else size_class(count, 4) for count in needed]
    return [Block(*run, (padded_bags, count)) for run, count in zip(runs, rows, strict=True)]
