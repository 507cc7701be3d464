"""A folder with one heat map per bag."""

from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text
from mi_prob._support.progress import watched
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import need_coordinates
from mi_prob.io.paths import as_path, replacing


def plan_heatmaps(bags: Bags, options: Namespace) -> dict[int, Path]:
    """Each bag's file by its position, checked before any long work."""
    if options.heatmaps is None:
        return {}
    folder, places = as_path(options.heatmaps), need_coordinates(bags)
    has_places = np.array([np.isfinite(own).all(axis=1).any() for own in bags.split(places)])
    if not has_places.all():
        caution(f"The bags {preview(bags.ids[~has_places])} have no coordinates, and get no heat map.")
    paths = {int(k): folder / f"{_file_name(id_text(bags.ids[k]))}.png" for k in np.flatnonzero(has_places)}
    if len({path.name.casefold() for path in paths.values()}) < len(paths):
        raise ValueError("Some bags' ids differ only in case, so on many systems their heat maps would share a file.")
    if not options.force and (old := [path.name for path in paths.values() if path.exists()]):
        raise ValueError(f"{options.heatmaps} already holds {preview(old, 3)}; pass --force to replace them.")
    folder.mkdir(parents=True, exist_ok=True)
    return paths


def _file_name(name: str) -> str:
    return "".join(letter if letter.isalnum() else quote(letter, safe=" ") for letter in name)


def draw_heatmaps(paths: dict[int, Path], table: pd.DataFrame, bags: Bags) -> list[str]:
    """Returns a line that says so, if there are any."""
    if not paths:
        return []
    from matplotlib.figure import Figure

    from mi_prob.plot.maps import colour_limit, heatmap

    limit = colour_limit(table.contribution.to_numpy(), "contribution")
    with watched("drawing heat maps") as report:
        for position, path in paths.items():
            figure, rows = Figure((7.5, 6), dpi=150, layout="constrained"), bags._rows(np.array([position]))
            heatmap(table.iloc[rows], bags[[position]], ax=figure.subplots(), limit=limit)
            with replacing(path) as draft:
                figure.savefig(draft, format="png")
            report(1 / len(paths))
    return [f"Drew {len(paths):,} heat maps in {path.parent}"]
