"""Stack a user's list of bags into one matrix, and say what is wrong with a list that is not one."""

import os
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob._support.memory import aligned_zeros
from mi_prob._support.per_bag import check_one_per_bag
from mi_prob.bags.columns import Levels, caution_of_spellings_in, columns_to_matrix
from mi_prob.bags.row_numbers import row_number_columns

DENSE_LIMIT_BYTES = 2**30


def stack_bags(bags: Any, ids: Any) -> tuple[np.ndarray, np.ndarray, list[str] | None, Levels]:
    """Returns the instances, the sizes, the feature names if the bags have any, and the nominal levels."""
    members = [as_pandas(bag) for bag in _list_of_bags(as_pandas(bags))]
    names = range(len(members)) if ids is None else check_one_per_bag(ids, members, "ids")
    refuse_large_sparse(members)
    if all(isinstance(bag, pd.DataFrame) for bag in members):
        return _stack_frames(members, names)
    _refuse_frames_among_arrays(members, names)
    matrices = [_as_matrix(bag, name) for bag, name in zip(members, names, strict=True)]
    _check_widths(matrices, names)
    sizes, instances = np.array([len(matrix) for matrix in matrices]), as_one_float_matrix(matrices)
    if np.ptp(sizes) == 0:
        _caution_of_padding(instances.reshape(len(sizes), sizes[0], instances.shape[1]))
    return instances, sizes, None, {}


def _refuse_frames_among_arrays(members: list[Any], names: Any) -> None:
    """Nothing says in which order an array has the frames' columns."""
    are_frames = [isinstance(bag, pd.DataFrame) for bag in members]
    orders = {tuple(bag.columns) for bag in compress(members, are_frames)}
    if len(orders) > 1 or any(map(_are_names, orders)):
        array, frame = names[are_frames.index(False)], names[are_frames.index(True)]
        raise ValueError(
            f"Bag {array} is an array, whose columns go by position, but bag {frame} is a DataFrame, whose columns go "
            "by name. Give every bag as a DataFrame, or every bag as an array."
        )


def _are_names(columns: Any) -> bool:
    return not all(isinstance(column, int | np.integer) for column in columns)


def as_one_float_matrix(matrices: list[np.ndarray]) -> np.ndarray:
    """A copy of all their rows. Its size is checked before any of them is widened."""
    dtype = np.float32 if all(each.dtype in (np.float16, np.float32) for each in matrices) else float
    advice = "Save each bag as a .npy file, and read the folder with read_bags(folder, in_memory=False)."
    out = aligned_zeros(sum(map(len, matrices)), matrices[0].shape[1], dtype, advice)
    return np.concatenate(matrices, out=out, casting="unsafe")


def _caution_of_padding(cube: np.ndarray) -> None:
    """Blank rows that are real instances would also lie before other rows of their bags."""
    for word, is_blank in {"zeros": np.logical_not, "NaN": np.isnan}.items():
        ends_blank = is_blank(cube[:, -1]).all(axis=1)
        if cube.shape[2] > 1 and ends_blank.sum() >= max(4, len(cube) / 4):
            blank = is_blank(cube).all(axis=2)
            if not blank[:, 0].any() and (blank[:, 1:] >= blank[:, :-1]).all():
                caution(
                    f"{ends_blank.sum()} of the {len(cube)} bags end in rows of {word}, which look like padding but "
                    "count as instances. Give a list of the bags at their own sizes, or mask the padding with numpy.ma."
                )


def refuse_anndata(given: Any) -> None:
    if type(given).__name__ == "AnnData":
        raise ValueError("Got an AnnData object; make bags of it with mi_prob.from_anndata(adata, bag=..., label=...).")


def _list_of_bags(bags: Any) -> list[Any]:
    refuse_anndata(bags)
    if isinstance(bags, pd.DataFrame):
        raise ValueError(
            "Got one DataFrame where a list of bags is expected. If a column names each row's bag, use "
            "mi_prob.from_frame(frame, bag=...); if it is one bag, wrap it in a list: [frame]."
        )
    if isinstance(bags, str | os.PathLike):
        raise ValueError("Got a path where bags are expected; read it with mi_prob.read_bags(path).")
    if isinstance(bags, Mapping):
        raise ValueError("Got a dict where a list of bags is expected; use Bags(list(d.values()), ids=list(d)).")
    if not np.iterable(bags):
        raise ValueError(f"Expected a list of bags; got {type(bags).__name__}.")
    is_matrix = getattr(bags, "ndim", None) == 2
    members = [] if is_matrix else list(bags)
    if is_matrix or (members and all(_is_row(member) for member in members)):
        raise ValueError(
            "Got a single 2-D array where a list of bags is expected. If it is one bag, wrap it in a list: [X]. "
            "If each row is a bag of one instance, use X[:, None, :]."
        )
    if not members:
        raise ValueError("Got no bags.")
    return members


def _is_row(member: Any) -> bool:
    if hasattr(member, "ndim"):
        return bool(member.ndim == 1 and member.size)
    return isinstance(member, list | tuple) and bool(member) and np.isscalar(member[0])


def refuse_large_sparse(members: list[Any]) -> None:
    dense_bytes = sum(8 * bag.shape[0] * bag.shape[-1] for bag in members if hasattr(bag, "toarray"))
    if dense_bytes > DENSE_LIMIT_BYTES:
        raise ValueError(
            f"Bags are stored dense, and these sparse bags would need {dense_bytes / 2**30:,.1f} GiB. Reduce the "
            "features first, for example with TruncatedSVD, or call toarray() yourself if that size is fine."
        )


def _as_matrix(bag: Any, name: Any) -> np.ndarray:
    try:
        matrix = bag.toarray() if hasattr(bag, "toarray") else np.asarray(bag)
        if matrix.dtype.kind in "cmM":
            raise TypeError(f"its type is {matrix.dtype}")
        if matrix.dtype.kind not in "biuf":
            matrix = matrix.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Bag {name} is not a matrix of numbers ({error}). For nominal features, give each bag as a DataFrame."
        ) from None
    if matrix.ndim and len(matrix) == 0:
        raise ValueError(f"Bag {name} is empty; every bag needs at least one instance.")
    if matrix.ndim != 2:
        raise ValueError(f"Bag {name} has shape {matrix.shape}; a bag is a 2-D array of instances by features.")
    if not np.ma.is_masked(bag):
        return matrix
    if (is_padding := bag.mask.all(axis=1)).all():
        raise ValueError(f"Bag {name} is empty: all its rows are masked. Every bag needs at least one instance.")
    return np.where(bag.mask, np.nan, matrix)[~is_padding]


def _check_widths(members: list[Any], names: Any) -> None:
    width = members[0].shape[1]
    for bag, name in zip(members, names, strict=True):
        if bag.shape[1] != width:
            raise ValueError(f"Bag {name} has {bag.shape[1]} features, but bag {names[0]} has {width}.")


def _stack_frames(frames: list[pd.DataFrame], names: Any) -> tuple[np.ndarray, np.ndarray, list[str] | None, Levels]:
    _check_widths(frames, names)
    columns = frames[0].columns
    for frame, name in zip(frames, names, strict=True):
        if set(frame.columns) != set(columns):
            lacking = preview(columns.difference(frame.columns))
            raise ValueError(f"Bag {name} lacks columns that bag {names[0]} has: {lacking}.")
    stacked = pd.concat(frames, ignore_index=True)
    # Joining categorical columns whose categories differ makes them plain.
    nominal = {name for frame in frames for name, kind in frame.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
    stacked = stacked.astype(dict.fromkeys(nominal, "category")) if nominal else stacked
    named = _are_names(columns)
    if row_numbers := row_number_columns(stacked):
        stacked, columns = stacked.drop(columns=row_numbers), columns.drop(row_numbers)
    stacked = stacked if named else stacked.set_axis(range(len(columns)), axis=1).add_prefix("x")
    matrix, levels = columns_to_matrix(stacked)
    caution_of_spellings_in(stacked)
    return matrix, np.array([len(frame) for frame in frames]), list(map(str, columns)) if named else None, levels
