"""Tiles as GeoJSON, in the form that QuPath reads."""

import json
import os
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_count, check_positive
from mi_prob._support.per_bag import id_text
from mi_prob.bags import as_bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.bags.slides import CORNERS, Located, locate, rows_in, side_on_grid
from mi_prob.io.paths import as_path, writing

_USUAL_TOP = 20
_MEASUREMENTS = ("score", "contribution", "contribution_lower", "contribution_upper", "attention", "q_value")
_COLOUR = [213, 94, 0]


def write_regions(
    path: str | os.PathLike[str],
    table: pd.DataFrame,
    bags: Any,
    bag: Any = None,
    *,
    top: int | None = None,
    tile_size: float | None = None,
    scale: float | None = None,
) -> None:
    """Write one slide's found or top tiles as GeoJSON. Drag the file onto the slide in QuPath 0.4 or later.

    Each tile is an annotation, with its score, contribution and any q-value as measurements. Instances that have no
    size and lie on no grid, such as cells, are points.

    Parameters
    ----------
    table : what `find_instances` or `explain` gave for these bags
    bag : the id of the bag, or of one slide of a bag that has several
    top : how many of the highest contributions to write; by default the found tiles, or without a `found` column 20
    tile_size : in the units of the coordinates, in place of the one that the slide's file states
    scale : pixels of the whole slide per unit of the coordinates. STAMP's are microns, and need 1 / microns per pixel
    """
    path = as_path(path)
    if not isinstance(table, pd.DataFrame) or "contribution" not in table:
        raise ValueError("write_regions takes the table that find_instances or a model's explain gives.")
    bags = as_bags(bags)
    located = locate(bags, bag)
    own = rows_in(table, bags, located)
    check_can_be_written(located, scale)
    if own.contribution.isna().all():
        raise ValueError(f"The table has no scores for {located.name}, which was not searched.")
    chosen, kind = _chosen(own, top)
    shapes = _shapes(located, chosen, tile_size, 1.0 if scale is None else check_positive(scale, "scale"))
    label = f" for {table.attrs['label']}" if "label" in table.attrs else ""
    classification = {"name": kind + label, "color": _COLOUR}
    names = name_rows(located.bag).instance.to_numpy()[located.rows][chosen]
    measurements = own.iloc[chosen].filter(_MEASUREMENTS).to_dict("records")
    features = [
        {
            "type": "Feature",
            "geometry": shape,
            "properties": {
                "objectType": "annotation",
                "name": id_text(name),
                "classification": classification,
                "measurements": {key: value for key, value in values.items() if np.isfinite(value)},
            },
        }
        for shape, name, values in zip(shapes, names, measurements, strict=True)
    ]
    with writing(path) as file:
        json.dump({"type": "FeatureCollection", "features": features}, file, allow_nan=False)


def check_can_be_written(located: Located, scale: float | None) -> None:
    if located.places.shape[1] != 2:
        raise ValueError(f"Regions need two coordinates, and these bags have {located.places.shape[1]}.")
    if located.one_slide("A file of regions").is_in_microns and scale is None:
        raise ValueError(
            f"The coordinates of {located.name} are microns, and QuPath's are pixels. Pass scale= with the slide's "
            "pixels per micron, such as 4 for pixels of 0.25 µm."
        )


def _chosen(table: pd.DataFrame, top: int | None) -> tuple[np.ndarray, str]:
    order = np.argsort(-table.contribution.to_numpy(), kind="stable")[: table.contribution.count()]
    if top is None and "found" in table:
        return order[table.found.to_numpy(bool)[order]], "Found"
    return order[: _USUAL_TOP if top is None else check_count(top, "top")], "Top"


def _shapes(located: Located, chosen: np.ndarray, tile_size: float | None, scale: float) -> list[dict[str, Any]]:
    places = located.places[chosen]
    sides = located.stated_sides[chosen]
    if tile_size is not None:
        sides = np.full(len(chosen), check_positive(tile_size, "tile_size"))
    elif np.isnan(sides).any():
        if (step := side_on_grid([located.places])) is None:
            return [{"type": "Point", "coordinates": place} for place in (scale * places).tolist()]
        caution(
            f"No file states the tiles' size, so it is taken to be their spacing, {step:g}. Pass tile_size= to set it."
        )
        sides = np.full(len(chosen), step)
    rings = scale * (places[:, None] + sides[:, None, None] * CORNERS[[0, 1, 2, 3, 0]])
    return [{"type": "Polygon", "coordinates": [ring]} for ring in rings.tolist()]
