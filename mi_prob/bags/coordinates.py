"""Where instances lie: their coordinates, and the slide on which those are measured."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import align_by_id

COORDINATE_COLUMNS = ("coord_x", "coord_y", "coord_z")


class SlideFacts(NamedTuple):
    """What a slide's file says of its coordinates."""

    size: tuple[float, float] | None = None
    """The whole slide's width and height, in their units."""
    is_in_microns: bool = False


def stack_coordinates(per_bag: Any, bags: Any) -> np.ndarray:
    arrays = [np.asarray(as_pandas(own)) for own in align_by_id(per_bag, bags, "arrays of coordinates")]
    if len(arrays) != len(bags):
        raise ValueError(
            f"coordinates needs one array per bag; got {len(arrays)} for {len(bags)} bags. "
            "bags.split(matrix) cuts one that has all instances."
        )
    for name, own, size in zip(bags.ids, arrays, bags.sizes, strict=True):
        if own.shape != (size, *arrays[0].shape[1:]):
            raise ValueError(f"Bag {name} has {size} instances, but coordinates of the shape {own.shape}.")
    return np.concatenate(arrays)


def check_coordinates(coordinates: Any, n_instances: int) -> np.ndarray:
    """(instances, dimensions). Whole numbers stay whole, and NaN marks an instance without a place."""
    values = np.asarray(as_pandas(coordinates))
    values = values[:, None] if values.ndim == 1 else values
    if not are_coordinates(values, n_instances):
        raise ValueError(
            f"Coordinates must be 1 to 3 finite numbers for each of the {n_instances:,} instances; got the shape "
            f"{values.shape} and the type {values.dtype}."
        )
    return values


def are_coordinates(values: np.ndarray, n_instances: int) -> bool:
    shapes = [(n_instances, width + 1) for width in range(len(COORDINATE_COLUMNS))]
    return values.shape in shapes and values.dtype.kind in "iuf" and not np.isinf(values).any()


def need_coordinates(bags: Any) -> np.ndarray:
    if bags.coordinates is None:
        raise ValueError(
            "A map needs coordinates, and these bags have none. They come from 'coords' in .h5 files, from "
            "obsm['spatial'], or from the columns or the folder that coordinates= names."
        )
    return bags.coordinates


def check_slides(slides: Any, n_instances: int) -> pd.Categorical:
    if np.shape(slides) != (n_instances,) or pd.isna(slides).any():
        raise ValueError(f"Each of the {n_instances:,} instances needs the name of its slide.")
    return pd.Categorical(slides)


def name_rows(bags: Any) -> pd.DataFrame:
    """The columns that say which instance each row is. Without ids, it is counted from 0 in its bag or slide."""
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    instance = bags.instance_ids
    if instance is None:
        parts = [owners] if bags.slides is None else [owners, bags.slides.codes]
        instance = pd.Series(owners).groupby(parts).cumcount().to_numpy()
    columns = {"bag": bags.ids[owners], "instance": instance}
    columns |= {} if bags.slides is None else {"slide": bags.slides}
    places = () if bags.coordinates is None else bags.coordinates.T
    return pd.DataFrame(columns | dict(zip(COORDINATE_COLUMNS, places, strict=False)))
