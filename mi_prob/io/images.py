"""Images as bags of blobs with their neighbours."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from mi_prob.bags import Bags

_SIDE = 8
_NEIGHBOURS = {"above": (-2, 0), "right": (0, 2), "below": (2, 0), "left": (0, -2)}
_CORNERS = [(row, column) for row in (2, 3, 4) for column in (2, 3, 4)]


def from_images(images: Iterable[ArrayLike], ids: ArrayLike | None = None) -> Bags:
    """One bag of 9 instances and 15 features per (height, width, 3) RGB array.

    An image is averaged down to 8 × 8. An instance is a 2 × 2 blob that has a full neighbour on each side: its mean
    red, green and blue, then each neighbour's minus its own. Its id is the row and column of its top left pixel.
    `uint8` and `uint16` images are scaled to [0, 1], so that they mix with float ones.
    """
    bags = [_blobs(np.asarray(image), position) for position, image in enumerate(images)]
    names = [
        f"{side}{colour}" for side in ("", *(f"{name}_" for name in _NEIGHBOURS)) for colour in ("red", "green", "blue")
    ]
    return Bags(bags, ids=ids, feature_names=names, instance_ids=[[f"r{r}c{c}" for r, c in _CORNERS]] * len(bags))


def _blobs(image: np.ndarray, position: int) -> np.ndarray:
    if image.ndim != 3 or image.shape[2] != 3 or min(image.shape[:2]) < _SIDE:
        raise ValueError(
            f"Image {position} has shape {image.shape}. Give a list of (height, width, 3) RGB arrays of at least 8 × 8 "
            "pixels; remove an alpha channel with image[..., :3]."
        )
    if not np.isfinite(image).all():
        raise ValueError(f"Image {position} has pixels that are NaN or infinite; fill them first.")
    white = np.iinfo(image.dtype).max if image.dtype in (np.uint8, np.uint16) else 1
    small = (
        np.einsum("ih,hwc,jw->ijc", _averaging(len(image)), image, _averaging(image.shape[1]), optimize=True) / white
    )
    blob = (small[:-1, :-1] + small[:-1, 1:] + small[1:, :-1] + small[1:, 1:]) / 4
    steps = [[blob[r + dr, c + dc] - blob[r, c] for dr, dc in _NEIGHBOURS.values()] for r, c in _CORNERS]
    return np.array([np.concatenate([blob[corner], *own]) for corner, own in zip(_CORNERS, steps, strict=True)])


def _averaging(length: int) -> np.ndarray:
    """(8, length): each pixel's share in each of 8 equal strips, which it may straddle."""
    covered = np.clip(np.linspace(0, length, _SIDE + 1)[:, None] - np.arange(length), 0, 1)
    return np.diff(covered, axis=0) * _SIDE / length
