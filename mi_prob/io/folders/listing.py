"""Which of a folder's files are bags, and which of them a table means."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mi_prob._support.checks import preview
from mi_prob.bags.array_files import is_zarr
from mi_prob.io.anndata import is_anndata


class Kind(IntEnum):
    """Files of a later kind often lie beside the bags as notes or exports, so the first that a folder has counts."""

    ARRAY = 0
    FCS = 1
    TABLE = 2
    TEXT = 3


TABLE_NAMES = {f"labels{suffix}" for suffix in (".csv", ".tsv", ".xlsx", ".parquet")}
_KINDS = {".npy": Kind.ARRAY, ".h5": Kind.ARRAY, ".hdf5": Kind.ARRAY, ".fcs": Kind.FCS, ".parquet": Kind.TABLE}
_KINDS |= {".csv": Kind.TABLE, ".tsv": Kind.TABLE, ".csv.gz": Kind.TABLE, ".tsv.gz": Kind.TABLE}
_KINDS |= {".txt": Kind.TEXT, ".txt.gz": Kind.TEXT}
# Ids may hold dots of their own, as TCGA's do, so only known endings are dropped.
_FILE_ENDING = re.compile(f"({'|'.join(map(re.escape, [*_KINDS, '.zarr', '.h5ad']))})$", re.I)
_SLIDE_ENDING = re.compile(r"(\.ome)?\.(svs|tiff?|ndpi|mrxs|scn|vms|vmu|bif|czi|dcm|isyntax|sdpc|png|jpe?g|pt)$", re.I)
_HOLD_NO_FEATURES = ("patches", "coords", "coordinates", "labels", "inst_labels")

_composed = partial(unicodedata.normalize, "NFC")


def kind_of(path: Path) -> Kind | None:
    if is_anndata(path):
        return Kind.TABLE
    if path.is_dir():
        return Kind.ARRAY if is_zarr(path) else None
    return _KINDS.get(ending[0].lower()) if (ending := _FILE_ENDING.search(path.name)) else None


def holds_anndata(path: Path) -> bool:
    """Whether it is an AnnData, or a folder with one per sample."""
    return any(map(is_anndata, [path, *path.glob("*")]))


def stem_of(path: Path) -> str:
    return _FILE_ENDING.sub("", path.name)


def _with_lower_ending(name: str) -> str:
    return _FILE_ENDING.sub(lambda ending: ending[0].lower(), name)


class Listing:
    """A folder's files, apart from hidden ones and tables of labels."""

    def __init__(self, folder: Path, table: Path | None = None) -> None:
        self.folder, self._table = folder, table

    @cached_property
    def entries(self) -> list[Path]:
        return [path for path in sorted(self.folder.iterdir()) if not path.name.startswith((".", "~$"))]

    @cached_property
    def kinds(self) -> dict[Path, Kind]:
        def is_table(path: Path) -> bool:
            is_given = self._table is not None and path.name == self._table.name and path.samefile(self._table)
            return is_given or path.name.lower() in TABLE_NAMES

        return {path: kind for path in self.entries if (kind := kind_of(path)) is not None and not is_table(path)}

    @cached_property
    def subfolders(self) -> dict[str, Listing]:
        return {_composed(path.name): Listing(path, self._table) for path in self.entries if path.is_dir()}

    @cached_property
    def files(self) -> list[Path]:
        return self._of_first_kind(list(self.kinds))

    def own_table(self) -> Path | None:
        tables = [path for path in self.entries if path.name.lower() in TABLE_NAMES]
        if len(tables) > 1:
            raise ValueError(f"Choose among {preview(path.name for path in tables)} with labels=.")
        return next(iter(tables), None)

    def all_bags(self) -> list[Path]:
        """A tool's output may have a few tables at the top, and its features further down."""
        if not self.files or (self.kinds[self.files[0]] >= Kind.TABLE and len(self._elsewhere()) >= len(self.files)):
            raise ValueError(
                f"The folder {self.folder} needs one .npy, .h5, .h5ad, .fcs, CSV or Parquet file or Zarr store per "
                f"bag, and holds {preview((path.name for path in self.entries), 4) or 'nothing'}.{self._advice()}"
            )
        self._refuse_namesakes(self.files)
        return self.files

    def in_order_of(self, ids: Any, table: Path) -> list[Path]:
        names = list(map(str, ids))
        found = list(map(self.find, names))
        if absent := [name for name, own in zip(names, found, strict=True) if not own]:
            raise ValueError(
                f"{table.name} lists bags that have no file: {preview(absent)}. The folder holds "
                f"{preview((path.name for path in self.files or self.entries), 3)}. If another column names the files, "
                f"give it as bag=, or as slide= where a bag has several.{self._advice() * (not any(found))}"
            )
        if len(rivals := max(found, key=len)) > 1:
            self._refuse_namesakes([path for path in rivals if path.parent == rivals[0].parent])
            raise ValueError(f"{table.name} has an id that fits each of {preview(map(self.below, rivals))}.")
        ordered = [path for [path] in found]
        if len(set(ordered)) < len(ordered):
            raise ValueError(f"{table.name} lists {self.below(Counter(ordered).most_common(1)[0][0])} twice.")
        return ordered

    def find(self, name: str) -> list[Path]:
        """The files that a name or a path may mean. All lie below this folder, wherever the path was written."""
        *folders, last = re.split(r"[/\\]+", name := _composed(name))
        if found := self._named(name):
            return found
        if not folders:
            inner = [own for key, own in self.subfolders.items() if key not in _HOLD_NO_FEATURES]
            return [path for own in inner if own.folder not in self.kinds for path in own._named(name)]
        # Without an ending, 12/345 is an id, and does not mean the file 345.npy.
        is_path = _FILE_ENDING.search(last) or _SLIDE_ENDING.search(last)
        for first in range(len(folders) + 1 if is_path else 1):
            if holder := self._descend(folders[first:]):
                return holder._named(last)
        return []

    def below(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def ids_of(self, paths: Sequence[Path]) -> list[str]:
        """Files of one name in different subfolders keep those in their ids."""
        counts = Counter(map(stem_of, paths))
        return [
            stem_of(path) if counts[stem_of(path)] == 1 else self.below(path.with_name(stem_of(path))) for path in paths
        ]

    def beside(self, paths: Sequence[Path]) -> list[Path]:
        """The other files of their kind in their folders."""
        holders = [self._descend(parent.relative_to(self.folder).parts) for parent in {path.parent for path in paths}]
        kind = kind_of(paths[0])
        alike = {path for own in holders if own for path, its_kind in own.kinds.items() if its_kind == kind}
        return sorted(alike - set(paths))

    def _descend(self, folders: Sequence[str]) -> Listing | None:
        if not folders:
            return self
        inner = self.subfolders.get(_composed(folders[0]))
        return inner and inner._descend(folders[1:])

    def _named(self, name: str) -> list[Path]:
        by_name, by_slide = self._indexes
        return self._of_first_kind(
            by_name.get(name) or by_name.get(_with_lower_ending(name)) or by_slide.get(_SLIDE_ENDING.sub("", name), [])
        )

    @cached_property
    def _indexes(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
        by_name: dict[str, list[Path]] = {}
        by_slide: dict[str, list[Path]] = {}
        for path in self.kinds:
            by_name.setdefault(stem := _composed(stem_of(path)), []).append(path)
            by_slide.setdefault(_SLIDE_ENDING.sub("", stem), []).append(path)
        whole = {_composed(path.name): [path] for path in self.kinds}
        return {_with_lower_ending(name): own for name, own in whole.items()} | whole | by_name, by_slide

    def _of_first_kind(self, paths: list[Path]) -> list[Path]:
        first = min((self.kinds[path] for path in paths), default=None)
        return [path for path in paths if self.kinds[path] == first]

    def _refuse_namesakes(self, paths: list[Path]) -> None:
        if repeated := [stem for stem, count in Counter(map(stem_of, paths)).items() if count > 1]:
            raise ValueError(f"Several files in {paths[0].parent} are named {preview(repeated)}; keep one per bag.")

    def _elsewhere(self) -> list[Path]:
        """CLAM writes pt_files and h5_files side by side, and TRIDENT keeps features_ENCODER two levels down."""
        if tensors := list(self.folder.glob("*.pt")):
            return list(self.folder.glob("../h5_files/*.h5")) or tensors
        inner = [path for own in self.subfolders.values() for path in own.files if own.kinds[path] < Kind.TABLE]
        return [*inner, *self.folder.glob("*/features_*/*.h5"), *self.folder.glob("*/features/**/*.npy")]

    def _advice(self) -> str:
        paths = self._elsewhere() or [path for own in self.subfolders.values() for path in own.files]
        if any(path.suffix == ".pt" for path in paths):
            return (
                " PyTorch's .pt files are not read. Use the .h5 files that CLAM writes to h5_files, which also have "
                "the coordinates, or convert each with numpy.save(path.with_suffix('.npy'), torch.load(path).numpy())."
            )
        holders = sorted({self.below(path.parent) for path in paths if path.parent.name not in _HOLD_NO_FEATURES})
        # torchmil's labels lie beside its folder of features.
        holders = sorted({holder.partition("/features/")[0].removesuffix("/features") for holder in holders})
        if len(holders) > 1:
            return (
                f" There are such files in {preview(holders)}. Read one of those folders, or to read several, pass "
                "labels= with a table that holds the files' paths."
            )
        return f" There are such files in {preview(holders)}; read that folder instead." * len(holders)
