"""Where other tools keep the parts of a data set: features, labels and coordinates in folders side by side."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from mi_prob._support.checks import preview
from mi_prob.bags.array_files import is_zarr, opened
from mi_prob.io.columns.roles import as_list
from mi_prob.io.folders.listing import Kind, Listing
from mi_prob.io.paths import as_path

_INSTANCE_LABELS = ("inst_labels", "patch_labels", "slice_labels")
# torchmil's names, and then that of CLAM and TRIDENT.
_COORDINATES = ("coords", "coordinates", "patches")


class Parts(NamedTuple):
    features: Listing
    table: Path | None
    """With a row per bag or slide."""
    table_is_own: bool
    """Whether the folder has it under its usual name, and so should list all files."""
    labels: Listing | None
    """With a file per bag."""

    @classmethod
    def of(cls, folder: Path, labels: Path | None, columns: dict[str, Any]) -> "Parts":
        if labels is not None and not labels.exists():
            raise FileNotFoundError(f"There is no file or folder {labels} for labels=.")
        label_folder, table = (Listing(labels), None) if labels and labels.is_dir() else (None, labels)
        root = Listing(folder.absolute(), table)
        features = _features_in(root)
        if is_unlabelled(columns):
            label_folder = None
        elif label_folder is None and features is not root:
            names = _INSTANCE_LABELS if columns["instance_labels"] else ["labels"]
            label_folder = next((root.subfolders[name] for name in names if name in root.subfolders), None)
        own_table = None
        if labels is None and (needs_table(columns) or as_list(columns["groups"]) or not is_unlabelled(columns)):
            own_table = root.own_table() or features.own_table()
        return cls(features, table or own_table, own_table is not None, label_folder)

    def coordinates(self, given: Any) -> Listing | None:
        """The folder that `coordinates=` names, or else the usual one beside the features."""
        if given is None:
            folder = self.features.folder
            folder = folder.parent if folder.parent.name == "features" else folder
            if not folder.name.startswith(("features", "h5_files")):
                return None
            return next((Listing(own) for name in _COORDINATES if (own := folder.with_name(name)).is_dir()), None)
        if not (names := as_list(given)):
            return None
        if len(names) > 1 or not isinstance(names[0], str | os.PathLike) or not as_path(names[0]).is_dir():
            raise ValueError(f"For these files, coordinates= takes a folder with a file per bag; got {preview(names)}.")
        return Listing(as_path(names[0]))


def is_unlabelled(columns: dict[str, Any]) -> bool:
    return columns["label"] is not None and not as_list(columns["label"])


def needs_table(columns: dict[str, Any]) -> bool:
    return any(as_list(columns[role]) for role in ("event", "censored", "covariates", "slide"))


def _features_in(root: Listing) -> Listing:
    """torchmil keeps them in `features`, or there in one folder per encoder."""
    if is_zarr(root.folder):
        _refuse_one_matrix(root.folder)
    inner = root.subfolders.get("features")
    if inner is None or any(kind < Kind.TABLE and not path.is_dir() for path, kind in root.kinds.items()):
        return root
    encoders = [own for name, own in inner.subfolders.items() if name.startswith("features_")]
    if len(encoders) > 1 and not inner.files:
        raise ValueError(
            f"{inner.folder} has the features of several encoders: {preview(own.folder.name for own in encoders)}. "
            "Read one of those folders, and give the folder of labels as labels=."
        )
    return encoders[0] if encoders and not inner.files else inner


def _refuse_one_matrix(store: Path) -> None:
    """Its features and coordinates would pass for two bags."""
    with opened(store) as root:
        if hasattr(root, "shape") or any(hasattr(root.get(name), "shape") for name in ("features", "coords")):
            raise ValueError(
                "It holds one matrix, and not an array or a group for each bag. If it is one bag, read the folder that "
                "it is in. If it has all instances, use Bags.from_flat(matrix, sizes)."
            )
