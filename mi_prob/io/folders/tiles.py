"""The places and the size of a slide's tiles, as CLAM, TRIDENT, STAMP and torchmil store them."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags.array_files import opened
from mi_prob.bags.coordinates import SlideFacts, are_coordinates
from mi_prob.bags.stored import StoredRows
from mi_prob.io.folders.listing import Kind, Listing, kind_of

_COORDINATE_NAMES = ("coords", "coordinates")


class Tiles(NamedTuple):
    places: np.ndarray
    side: float
    """In the units of the places, or NaN."""
    slide: SlideFacts = SlideFacts()
    is_asked_for: bool = False
    """Whether the user named their folder, so that they go before a file's own."""


def tiles_in(groups: Sequence[Any], features: Any = None) -> Tiles | None:
    for group in groups:
        for name in _COORDINATE_NAMES:
            if hasattr(found := group.get(name), "shape") and found.name != getattr(features, "name", None):
                holders = [each for each in (found, features, *groups) if each is not None]
                return _tiles(found, ChainMap(*(each.attrs for each in holders)))
    return None


def tiles_from(folder: Listing, name: str, is_asked_for: bool) -> Tiles | None:
    """TRIDENT adds to the slide's name."""
    paths = [path for path in folder.find(name) or folder.find(f"{name}_patches") if kind_of(path) == Kind.ARRAY]
    if len(paths) != 1:
        if is_asked_for:
            raise ValueError(f"{folder.folder} needs one array of coordinates for {name}, and has {len(paths)}.")
        return None
    with opened(paths[0]) as root:
        found = _tiles(root, getattr(root, "attrs", {})) if hasattr(root, "shape") else tiles_in([root])
        if found is None and is_asked_for:
            raise ValueError("It holds no array named 'coords'.")
    return found and found._replace(is_asked_for=is_asked_for)


def joined(
    own: list[Tiles | None], beside: list[Tiles | None], rows: StoredRows
) -> tuple[np.ndarray | None, np.ndarray | None, list[SlideFacts]]:
    """Each instance's coordinates and side, and each file's facts. No model needs them, so a file may lack them."""
    tiles = list(map(_chosen, own, beside))
    usable = {k: each for k, each in enumerate(tiles) if each and are_coordinates(each.places, rows.sizes[k])}
    width = max((each.places.shape[1] for each in usable.values()), default=0)
    usable = {k: each for k, each in usable.items() if each.places.shape[1] == width}
    if wrong := [Path(rows.files[k]).name for k, each in enumerate(tiles) if each and k not in usable]:
        caution(f"The coordinates of {preview(wrong)} are not one row of numbers per instance, and are left out.")
    if not usable:
        return None, None, []
    parts = [usable.get(k) or Tiles(np.full((size, width), np.nan), np.nan) for k, size in enumerate(rows.sizes)]
    sides = np.array([part.side for part in parts])
    places = np.concatenate([part.places for part in parts])
    return places, None if np.isnan(sides).all() else sides.repeat(rows.sizes), [part.slide for part in parts]


def _chosen(own: Tiles | None, beside: Tiles | None) -> Tiles | None:
    """CLAM copies the places to the file of features, but leaves the size with the patches."""
    if own is None or beside is None:
        return own or beside
    has_only_more = np.isnan(own.side) and np.array_equal(own.places, beside.places)
    return beside if beside.is_asked_for or has_only_more else own


def _tiles(stored: Any, attributes: Mapping[str, Any]) -> Tiles:
    places = np.array(stored[()])
    places = places[0] if places.ndim == 3 and len(places) == 1 else places
    return Tiles(places[:, None] if places.ndim == 1 else places, _side(attributes), _facts(attributes))


def _numbers(attributes: Mapping[str, Any], key: str, count: int = 1) -> np.ndarray:
    """NaN unless there are so many, and they are positive."""
    values = np.ravel(attributes.get(key, ()))[:count]
    are_usable = len(values) == count and values.dtype.kind in "iuf" and (values > 0).all()
    return values.astype(float) if are_usable else np.full(count, np.nan)


def _facts(attributes: Mapping[str, Any]) -> SlideFacts:
    """TRIDENT states the size of level 0, and CLAM that of the level at which it cut the tiles."""
    if str(attributes.get("unit")) == "um" or "tile_size_um" in attributes:
        return SlideFacts(is_in_microns=True)
    of_trident = np.r_[_numbers(attributes, "level0_width"), _numbers(attributes, "level0_height")]
    of_clam = _numbers(attributes, "level_dim", 2) * _numbers(attributes, "downsample")
    return SlideFacts(next(((own[0], own[1]) for own in (of_trident, of_clam) if np.isfinite(own).all()), None))


def _side(attributes: Mapping[str, Any]) -> float:
    """STAMP's places are in microns. The others' are pixels of level 0, while `patch_size` counts the tile's own."""

    def number(key: str) -> float:
        return _numbers(attributes, key)[0]

    size, is_at_level_0 = number("patch_size"), np.array_equal(attributes.get("patch_level", ()), 0)
    sides = (
        number("tile_size_um"),
        number("tile_size") if str(attributes.get("unit")) == "um" else np.nan,
        number("patch_size_level0"),
        np.round(size * number("level0_magnification") / number("target_magnification")),
        np.round(size * number("downsample")),
        size if is_at_level_0 else np.nan,
    )
    return next((float(side) for side in sides if np.isfinite(side)), np.nan)
