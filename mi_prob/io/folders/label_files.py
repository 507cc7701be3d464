"""A folder with one file of labels per bag, as torchmil writes them."""

from pathlib import Path
from typing import Any

import numpy as np

from mi_prob._support.checks import preview
from mi_prob.bags.array_files import arrays_in, opened
from mi_prob.io.folders.listing import Kind, Listing, kind_of


def read_labels(folder: Listing, names: list[str], sizes: np.ndarray, instance_labels: bool) -> list[Any]:
    """For each name one label, or an array of its instances' labels. A bag without a file has None."""
    found = [[path for path in folder.find(name) if kind_of(path) == Kind.ARRAY] for name in names]
    if not any(found):
        raise ValueError(
            f"labels= takes a table, or a folder with a .npy or .h5 file for each bag, but {folder.folder} has none "
            f"for {preview(names, 3)}."
        )
    if len(rivals := max(found, key=len)) > 1:
        raise ValueError(f"One bag has several files of labels: {preview(map(folder.below, rivals))}.")
    return [
        _read(paths[0], size, instance_labels) if paths else None
        for paths, size in zip(found, sizes.tolist(), strict=True)
    ]


def _read(path: Path, size: int, instance_labels: bool) -> Any:
    with opened(path) as root:
        stored = root if hasattr(root, "shape") else _the_labels(root, "inst_labels" if instance_labels else "labels")
        values = np.array(stored[()]).ravel().tolist()
        if instance_labels and len(values) != size:
            raise ValueError(f"It holds {len(values):,} labels, but its bag has {size:,} instances.")
        if not instance_labels and len(values) != 1:
            advice = " For a label per instance, pass instance_labels=True." * (len(values) == size)
            raise ValueError(f"It holds {len(values):,} values, where a bag has one label.{advice}")
        values = [value.decode() if isinstance(value, bytes) else value for value in values]
    return values if instance_labels else values[0]


def _the_labels(group: Any, usual: str) -> Any:
    arrays = arrays_in(group)
    if usual not in arrays and len(arrays) != 1:
        raise ValueError(f"It needs an array named {usual!r}, and holds {preview(arrays) or 'none'}.")
    return arrays[usual] if usual in arrays else arrays.popitem()[1]
