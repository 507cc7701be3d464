"""Folders with a heat map for each bag, and with regions for each slide."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_count, check_not_negative, check_positive, preview
from mi_prob._support.per_bag import id_text
from mi_prob._support.progress import watched
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import need_coordinates
from mi_prob.bags.slides import locate
from mi_prob.io.paths import as_path, replacing
from mi_prob.io.regions import check_can_be_written, write_regions

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_FOLDER_OF = {
    "thumbnails": "heatmaps",
    "smooth": "heatmaps",
    "top": "regions",
    "tile_size": "regions",
    "scale": "regions",
}


class Target(NamedTuple):
    position: int
    """Of the bag."""
    name: str
    """Of the bag, or of one of its slides."""
    path: Path
    thumbnail: Path | None = None


class Maps(NamedTuple):
    heatmaps: list[Target]
    regions: list[Target]
    options: Namespace

    @classmethod
    def plan(cls, bags: Bags, options: Namespace) -> "Maps":
        """Checked before any long work."""
        _check_flags(options)
        if options.heatmaps is None and options.regions is None:
            return cls([], [], options)
        has_place = np.isfinite(need_coordinates(bags)).all(axis=1)
        if unplaced := [name for name, own in zip(bags.ids, bags.split(has_place), strict=True) if not own.any()]:
            caution(f"The bags {preview(unplaced)} have no coordinates, and get no map.")
        heatmaps = _targets(bags, has_place, options.heatmaps, ".png", options.thumbnails is not None, options.force)
        regions = _targets(bags, has_place, options.regions, ".geojson", True, options.force)
        for target in regions:
            check_can_be_written(locate(bags[[target.position]], target.name), options.scale)
        if options.thumbnails is not None:
            heatmaps = _with_thumbnails(heatmaps, bags, as_path(options.thumbnails))
        for folder in {target.path.parent for target in (*heatmaps, *regions)}:
            folder.mkdir(parents=True, exist_ok=True)
        return cls(heatmaps, regions, options)

    def among(self, is_chosen: np.ndarray) -> "Maps":
        heatmaps = [own for own in self.heatmaps if is_chosen[own.position]]
        regions = [own for own in self.regions if is_chosen[own.position]]
        return Maps(heatmaps, regions, self.options)

    def write(self, table: pd.DataFrame, bags: Bags) -> list[str]:
        """Returns lines that say so."""
        options, lines = self.options, []
        if self.heatmaps:
            _draw(self.heatmaps, table, bags, options.smooth or 0)
            lines.append(f"Drew {len(self.heatmaps):,} heat maps in {self.heatmaps[0].path.parent}")
        for target in self.regions:
            sizes = {"top": options.top, "tile_size": options.tile_size, "scale": options.scale}
            write_regions(target.path, *_of_bag(table, bags, target), target.name, **sizes)
        if self.regions:
            lines.append(f"Wrote {len(self.regions):,} files of regions in {self.regions[0].path.parent}")
        return lines


def _check_flags(options: Namespace) -> None:
    checks = {"smooth": check_not_negative, "top": check_count, "tile_size": check_positive, "scale": check_positive}
    for name, folder in _FOLDER_OF.items():
        flag = f"--{name.replace('_', '-')}"
        if (value := getattr(options, name)) is not None:
            if getattr(options, folder) is None:
                raise ValueError(f"{flag} needs --{folder}.")
            if name in checks:
                checks[name](value, flag)


def _targets(
    bags: Bags, has_place: np.ndarray, folder: str | None, ending: str, by_slide: bool, force: bool
) -> list[Target]:
    if folder is None:
        return []
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    names = bags.slides if by_slide and bags.slides is not None else bags.ids[owners]
    pairs = pd.DataFrame({"owner": owners, "name": names})[has_place].drop_duplicates()
    # Images may be numbered anew in each bag.
    stems = [id_text(name) for name in pairs.name]
    if len(set(stems)) < len(stems) and names is bags.slides:
        stems = [f"{id_text(bags.ids[owner])} {stem}" for owner, stem in zip(pairs.owner, stems, strict=True)]
    paths = [as_path(folder) / f"{_file_name(stem)}{ending}" for stem in stems]
    if len({path.name.casefold() for path in paths}) < len(paths):
        raise ValueError("Some bags' ids differ only in case, so on many systems their maps would share a file.")
    if not force and (old := [path.name for path in paths if path.exists()]):
        raise ValueError(f"{folder} already holds {preview(old, 3)}; pass --force to replace them.")
    return list(map(Target, pairs.owner, map(id_text, pairs.name), paths))


def _file_name(name: str) -> str:
    return "".join(letter if letter.isalnum() else quote(letter, safe=" ") for letter in name)


def _with_thumbnails(targets: Sequence[Target], bags: Bags, folder: Path) -> list[Target]:
    from mi_prob.plot.maps import thumbnail_of

    if any(folder.resolve() == target.path.parent.resolve() for target in targets):
        raise ValueError("--heatmaps and --thumbnails name the same folder, so the maps would replace the thumbnails.")
    pictures = {id_text(path.stem): path for path in sorted(folder.iterdir()) if path.suffix.lower() in _PICTURES}
    if absent := [target.name for target in targets if target.name not in pictures]:
        raise ValueError(f"{folder} has no picture named after {preview(absent)}.")
    for target in targets:
        try:
            thumbnail_of(locate(bags[[target.position]], target.name), pictures[target.name], None)
        except ValueError as error:
            raise ValueError(f"{pictures[target.name].name}: {error}") from None
    return [target._replace(thumbnail=pictures[target.name]) for target in targets]


def _of_bag(table: pd.DataFrame, bags: Bags, target: Target) -> tuple[pd.DataFrame, Bags]:
    return table.iloc[bags._rows(np.array([target.position]))], bags[[target.position]]


def _draw(targets: Sequence[Target], table: pd.DataFrame, bags: Bags, smooth: float) -> None:
    from matplotlib.figure import Figure

    from mi_prob.plot.maps import colour_limit, heatmap

    limit = colour_limit(table.contribution.to_numpy(), "contribution")
    size = (7.5, 2.4 if need_coordinates(bags).shape[1] == 1 else 6)
    with watched("drawing heat maps") as report:
        for target in targets:
            figure = Figure(size, dpi=150, layout="constrained")
            look: Any = {"limit": limit, "image": target.thumbnail, "smooth": smooth}
            heatmap(*_of_bag(table, bags, target), target.name, figure.subplots(), **look)
            with replacing(target.path) as draft:
                figure.savefig(draft, format="png")
            report(1 / len(targets))
