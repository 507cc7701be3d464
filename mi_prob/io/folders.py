"""A folder with one array per bag or slide, beside a table of the bags' labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.cautions import caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import are_coordinates
from mi_prob.bags.stored import SUFFIXES, StoredRows, matrix_shape, opened

_MOST_BYTES_BY_DEFAULT = 2 * 2**30
TABLE_NAMES = {f"labels{suffix}" for suffix in (".csv", ".tsv", ".xlsx", ".parquet")}
_COORDINATE_NAMES = ("coords", "coordinates")
# Ids may hold dots of their own, as TCGA's do, so only known endings are dropped.
_SLIDE_ENDING = re.compile(r"(\.ome)?\.(svs|tiff?|ndpi|mrxs|scn|vms|vmu|bif|czi|dcm|isyntax|sdpc|png|jpe?g|pt)$", re.I)


def read_folder(
    folder: Path,
    table: Path | None,
    read_table: Callable[[Path], Any],
    *,
    needs_table: bool | None,
    dataset: str | None,
    in_memory: bool | None,
    skip_empty: bool,
) -> tuple[Bags, Any]:
    """`read_table` gives the table's rows as bags without features, and the labels.

    With `needs_table=None`, a table is used if the folder has one.
    """
    entries = [path for path in sorted(folder.absolute().iterdir()) if not path.name.startswith(".")]
    paths, own_table = _arrays_in(folder, entries), None if table or needs_table is False else _table_among(entries)
    if table := table or own_table:
        listed, y = read_table(table)
        chosen = _in_order_of(listed.ids if listed.slides is None else listed.slides, paths, table)
        if own_table and (unlisted := sorted(set(paths) - set(chosen))):
            caution(f"{table.name} has no row for {preview(path.name for path in unlisted)}, so they are left out.")
        paths = chosen
    elif needs_table:
        raise ValueError("Reading labels or covariates needs a table: put labels.csv in the folder, or pass labels=.")
    else:
        listed, y = Bags(np.zeros((len(paths), 1, 1))), None
    files_per_bag = np.ones(len(paths), int) if listed.slides is None else listed.sizes
    owners, (rows, places) = np.repeat(np.arange(len(listed)), files_per_bag), _inspect(paths, dataset, skip_empty)
    sizes, stems = np.bincount(owners, rows.sizes).astype(int), np.array([path.stem for path in paths], object)
    kept, filled = np.flatnonzero(sizes), np.flatnonzero(rows.sizes)
    listed, rows = listed[kept], replace(rows, files=tuple(rows.files[k] for k in filled), sizes=rows.sizes[filled])
    has_slides = listed.slides is not None
    bags = Bags.from_flat(
        rows,
        sizes[kept],
        ids=listed.ids if has_slides else stems[kept],
        covariates=None if listed.covariates is None else listed.covariates.reset_index(drop=True),
        coordinates=_joined([places[k] for k in filled], rows),
        slides=pd.Categorical(stems[filled]).repeat(rows.sizes) if has_slides else None,
    )
    bags.groups, bags._roles, bags._other_columns = listed.groups, listed._roles, listed._other_columns
    if in_memory is None:
        in_memory = len(rows) * rows.n_columns * rows.dtype.itemsize <= _MOST_BYTES_BY_DEFAULT
    if isinstance(y, pd.DataFrame):
        y = y.iloc[kept].set_axis(pd.Index(bags.ids, name="bag"))
    elif y is not None:
        y = y[kept]
    return bags.load() if in_memory else bags, y


def _arrays_in(folder: Path, entries: list[Path]) -> list[Path]:
    paths = [path for path in entries if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise ValueError(f"The folder {folder} holds no .npy or .h5 file; it needs one per bag.{_advice(folder)}")
    if repeated := [stem for stem, count in Counter(path.stem for path in paths).items() if count > 1]:
        raise ValueError(f"Several files in {folder} are named {preview(repeated)}; keep one per bag.")
    return paths


def _advice(folder: Path) -> str:
    """CLAM writes pt_files and h5_files side by side, and TRIDENT keeps features_ENCODER two levels down."""
    has_tensors = any(folder.glob("*.pt"))
    patterns = ("../h5_files/*.h5",) if has_tensors else ("*/*.h5", "*/features_*/*.h5")
    holders = sorted({str(path.parent.relative_to(folder)) for each in patterns for path in folder.glob(each)})
    if holders := [name for name in holders if Path(name).name != "patches"]:
        return f" There are .h5 files in {preview(holders)}; read that folder instead."
    return has_tensors * (
        " PyTorch's .pt files are not read. Use the .h5 files that CLAM writes to h5_files, which also have the "
        "coordinates, or convert each with numpy.save(path.with_suffix('.npy'), torch.load(path).numpy())."
    )


def _table_among(entries: list[Path]) -> Path | None:
    tables = [path for path in entries if path.name.lower() in TABLE_NAMES]
    if len(tables) > 1:
        raise ValueError(f"Choose among {preview(path.name for path in tables)} with labels=.")
    return next(iter(tables), None)


def _in_order_of(ids: Any, paths: list[Path], table: Path) -> list[Path]:
    composed = partial(unicodedata.normalize, "NFC")
    by_name = {composed(path.name): path for path in paths} | {composed(path.stem): path for path in paths}
    by_slide: dict[str, list[Path]] = {}
    for path in paths:
        by_slide.setdefault(_SLIDE_ENDING.sub("", composed(path.stem)), []).append(path)
    names = [composed(str(name)) for name in ids]
    found = [[by_name[name]] if name in by_name else by_slide.get(_SLIDE_ENDING.sub("", name), []) for name in names]
    if absent := [name for name, own in zip(names, found, strict=True) if not own]:
        raise ValueError(
            f"{table.name} lists bags that have no file: {preview(absent)}. The files are "
            f"{preview((path.name for path in paths), 3)}. If another column names them, give it as bag=, or as "
            "slide= where a bag has several."
        )
    if len(rivals := max(found, key=len)) > 1:
        raise ValueError(f"{table.name} has an id that fits each of {preview(path.name for path in rivals)}.")
    ordered = [path for [path] in found]
    if len(set(ordered)) < len(ordered):
        raise ValueError(f"{table.name} lists {Counter(ordered).most_common(1)[0][0].name} twice.")
    return ordered


def _inspect(paths: list[Path], dataset: str | None, skip_empty: bool) -> tuple[StoredRows, list[Any]]:
    """From the files' headers. Also returns each one's coordinates, or None."""
    sizes, places, widths, is_float32 = np.zeros(len(paths), int), [], {}, True
    for position, path in enumerate(paths):
        with opened(path, dataset) as stored:
            places.append(_coordinates_beside(stored))
            if 0 in (getattr(stored, "shape", None) or ())[:2]:
                continue
            sizes[position], widths[path.name] = matrix_shape(stored)
            is_float32 &= bool(np.can_cast(stored.dtype, np.float32))
            if widths[path.name] != (width := widths[first := next(iter(widths))]):
                raise ValueError(f"It has {widths[path.name]} features, but {first} has {width}.")
    if empty := preview((path.name for path, size in zip(paths, sizes, strict=True) if not size), 20):
        if not (skip_empty and widths):
            advice = " Pass skip_empty=True to leave them out." if widths else ""
            raise ValueError(f"The files {empty} are empty; every bag needs at least one instance.{advice}")
        caution(f"The files {empty} are empty, and are left out.")
    rows = StoredRows(tuple(map(str, paths)), sizes, width, is_float32, dataset)
    rows.check_unchanged()  # The first check notes how the files are now.
    return rows, places


def _coordinates_beside(stored: Any) -> np.ndarray | None:
    for group in (stored.parent, stored.file) if hasattr(stored, "parent") else ():
        for name in _COORDINATE_NAMES:
            if hasattr(found := group.get(name), "shape") and found != stored:
                return found[0] if found.ndim == 3 and len(found) == 1 else np.asarray(found)
    return None


def _joined(places: list[Any], rows: StoredRows) -> np.ndarray | None:
    """No model needs coordinates, so a file's lack of them does not stop the reading."""
    fit = [own is not None and are_coordinates(own, size) for own, size in zip(places, rows.sizes, strict=True)]
    width = max((own.shape[1] for own, fits in zip(places, fit, strict=True) if fits), default=0)
    fit = [fits and own.shape[1] == width for own, fits in zip(places, fit, strict=True)]
    each = list(zip(places, fit, rows.sizes, rows.files, strict=True))
    if wrong := [Path(file).name for own, fits, _, file in each if own is not None and not fits]:
        caution(f"The coordinates in {preview(wrong)} are not one row of numbers per instance, and are left out.")
    parts = [own if fits else np.full((size, width), np.nan) for own, fits, size, _ in each]
    return np.concatenate(parts) if width else None
