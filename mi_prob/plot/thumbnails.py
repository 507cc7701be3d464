"""A picture of a slide, and where it lies in the coordinates of the slide's tiles."""

import os
from typing import Any, NamedTuple

import numpy as np
from matplotlib.image import imread

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_positive
from mi_prob.io.paths import as_path

# A thumbnail's sides are rounded to whole pixels.
_PIXELS_OF_ROUNDING, _SHARE_OF_ROUNDING = 1.5, 0.005
_ADVICE = "Pass the whole slide's slide_size=(width, height), in the units of the coordinates."


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    size: np.ndarray
    """The width and height of what it shows, from the origin."""


def placed(image: Any, slide_size: Any, places: np.ndarray, sides: np.ndarray | None) -> Thumbnail:
    pixels = imread(as_path(image)) if isinstance(image, str | os.PathLike) else _as_array(image)
    if (
        pixels.shape[2:] not in ((), (3,), (4,))
        or pixels.ndim < 2
        or not pixels.size
        or pixels.dtype.kind not in "biuf"
    ):
        raise ValueError(
            f"image must be a picture, its file, or a (height, width, 3) array; got the shape {pixels.shape}."
        )
    reach = (places + (0 if sides is None else sides[:, None])).max(axis=0)
    shown = f"The thumbnail has {pixels.shape[1]:,} × {pixels.shape[0]:,} pixels"
    if slide_size is None:
        # Tissue rarely reaches the slide's far edges, so only a match says that the tiles cover it.
        if not _has_shape(pixels, reach):
            raise ValueError(f"{shown}, but the instances span another shape, {_text(reach)}. {_ADVICE}")
        if (places.min(axis=0) > 0.02 * reach).any():
            caution(f"The thumbnail is taken to end where the instances do, at {_text(reach)}. {_ADVICE}")
        return Thumbnail(pixels, reach)
    if np.shape(slide_size) != (2,):
        raise ValueError(f"slide_size must be a width and a height; got {slide_size!r}.")
    size = np.array([check_positive(side, "Each side of slide_size") for side in slide_size])
    if not _has_shape(pixels, size):
        raise ValueError(
            f"{shown}, but the slide has another shape, {_text(size)}. Is it turned, cropped or another's?"
        )
    if (places > size).any():
        raise ValueError(f"The instances reach {_text(reach)}, beyond the slide's {_text(size)}. {_ADVICE}")
    return Thumbnail(pixels, size)


def _as_array(image: Any) -> np.ndarray:
    """Pillow's pictures may hold positions in a palette."""
    return np.asarray(image.convert("RGB") if hasattr(image, "convert") else image)


def _has_shape(pixels: np.ndarray, size: np.ndarray) -> bool:
    given = np.array(pixels.shape[1::-1])
    expected = size * given.max() / size.max()
    return bool((np.abs(given - expected) <= _PIXELS_OF_ROUNDING + _SHARE_OF_ROUNDING * expected).all())


def _text(size: np.ndarray) -> str:
    return f"{size[0]:,.10g} × {size[1]:,.10g}"
