"""AnnData objects and their .h5ad files and Zarr stores, in which an instance is a cell."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mi_prob._support.cautions import ONE_AT_A_TIME, caution
from mi_prob._support.checks import preview
from mi_prob._support.frames import as_pandas
from mi_prob.bags import Bags
from mi_prob.bags.container import GROUP_COLUMN
from mi_prob.bags.coordinates import are_coordinates
from mi_prob.bags.from_lists import DENSE_LIMIT_BYTES
from mi_prob.io.columns.bag_columns import Source, as_names
from mi_prob.io.columns.default_roles import tell_of_default_groups
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.parsing import decoded
from mi_prob.io.columns.roles import ALL_OTHERS, Column, Columns, MissingColumnError, check_event_value
from mi_prob.io.frames import read_frame
from mi_prob.io.table_writer import caution_of_missing_marks, check_ids
from mi_prob.io.tables import require

_ROW, _SPATIAL, _RAW = "(row)", "obsm/spatial", "raw/X"
_CELLS_PER_BLOCK = 2**22


def from_anndata(
    adata: Any,
    *,
    bag: Column | None = None,
    label: Columns = None,
    features: str = "X",
    event: Column | None = None,
    covariates: Columns = None,
    nominal: Columns = None,
    groups: Column | None = None,
    coordinates: Columns = None,
    slide: Column | None = None,
    instance_labels: bool = False,
    censored: Column | None = None,
    event_value: Any = None,
    skip_unlabelled: bool = False,
) -> tuple[Bags, Any]:
    """Make bags of an AnnData object's cells, which may be in any order. Returns the bags and their labels, or None.

    The instances' ids are `adata.obs_names`, so results go back by name:
    `adata.obs["score"] = model.explain(bags).set_index("instance").score`.

    Parameters
    ----------
    bag, label, event, censored, covariates, nominal, groups, slide : columns of `obs`, as in `from_frame`
    instance_labels, event_value, skip_unlabelled : as in `from_frame`
    features : "X", "raw" for `adata.raw.X`, or a key of `layers` or `obsm`, such as "X_pca"
        A sparse matrix is made dense, and refused if that would take more than 1 GiB.
    coordinates : a key of `obsm`, or columns of `obs`; default `obsm["spatial"]` if there is one
    """
    if not hasattr(adata, "obs_names"):
        raise ValueError(
            f"from_anndata takes an AnnData object; got {type(adata).__name__}. Read a file with read_bags."
        )
    columns = {"bag": bag, "label": label, "event": event, "covariates": covariates, "nominal": nominal}
    columns |= {"groups": groups, "coordinates": coordinates, "slide": slide, "instance_labels": instance_labels}
    columns |= {"censored": censored, "event_value": event_value, "skip_unlabelled": skip_unlabelled}
    check_event_value(columns)
    bags, y = _to_bags(_InMemory(adata), features, columns, Marks())
    tell_of_default_groups(bags)
    return bags, y


def is_anndata(path: Path) -> bool:
    """A Zarr store is a folder, in which each group has a file that describes it."""
    if path.is_dir():
        return any((path / "obs" / name).is_file() for name in (".zgroup", "zarr.json"))
    return path.suffix.lower() == ".h5ad"


def read_anndata(path: Path, columns: dict[str, Any], features: str | None, marks: Marks) -> tuple[Bags, Any]:
    require("anndata", "anndata")
    from anndata import OldFormatWarning

    with ONE_AT_A_TIME, _opened(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", OldFormatWarning)
        if "obs" not in file:
            raise ValueError("It has no obs, so it is not an AnnData file.")
        return _to_bags(_InFile(file), features or "X", columns, marks)


def read_column(path: Path, name: str) -> pd.Series:
    """Of `obs`, by the cells' names."""
    require("anndata", "anndata")
    from anndata import OldFormatWarning

    with ONE_AT_A_TIME, _opened(path) as file, warnings.catch_warnings(action="ignore", category=OldFormatWarning):
        obs = _InFile(file).obs
    if name not in obs:
        raise MissingColumnError(f"There is no column {name!r}. The columns of obs are {preview(obs.columns, 200)}.")
    return as_names(obs[name], Source.FRAME).set_axis(_as_text(obs.index).rename("cell"))


def _opened(path: Path) -> Any:
    if path.is_dir():
        require("zarr", "zarr")
        import zarr

        return nullcontext(zarr.open_group(path, mode="r"))
    import h5py

    if path.exists() and not h5py.is_hdf5(path):
        raise ValueError("It is not an HDF5 file, as AnnData writes them.")
    return h5py.File(path)


def write_h5ad(path: Path, bags: Bags, labels: dict[str, Any]) -> None:
    require("anndata", "anndata")
    from anndata import AnnData

    if bags.levels:
        raise ValueError(f"AnnData's X holds numbers only, but {preview(bags.levels)} is nominal. Write a table.")
    check_ids(bags, Source.FRAME)
    obs = bags._with_instances(np.zeros((len(bags._instances), 1)), [_ROW]).to_frame(**labels).drop(columns=_ROW)
    names = obs.pop("instance").astype(str)
    caution_of_missing_marks(obs.drop(columns="bag"))
    if names.duplicated().any():
        names = obs["slide" if "slide" in obs else "bag"].astype(str) + "_" + names
    texts = [name for name, kind in obs.dtypes.items() if kind.kind == "O"]
    obs = obs.astype(dict.fromkeys(texts, "category")).set_axis(pd.Index(names.to_numpy(object), dtype=object))
    places = obs.filter(regex="^coord_[xyz]$").columns if bags.coordinates is not None else []
    obsm = {} if bags.coordinates is None else {"spatial": np.array(bags.coordinates)}
    var = pd.DataFrame(index=pd.Index(bags.feature_names, dtype=object))
    AnnData(bags.instances, obs.drop(columns=places), var, obsm=obsm).write_h5ad(path)


class _InMemory:
    """Gives the parts of an AnnData object by their paths, such as "obsm/X_pca"."""

    def __init__(self, adata: Any) -> None:
        self.adata, self.obs = adata, _in_memory(adata.obs)
        layers = [f"layers/{key}" for key in adata.layers if key is not None]
        self.paths = ["X", *layers, *(f"obsm/{key}" for key in adata.obsm), *[_RAW] * (adata.raw is not None)]

    def var_names(self, path: str) -> Any:
        return (self.adata.raw if path == _RAW else self.adata).var_names

    def matrix(self, path: str) -> Any:
        if path == _RAW:
            return self.adata.raw.X
        part, _, key = path.partition("/")
        return _in_memory(getattr(self.adata, part)[key]) if key else self.adata.X


def _in_memory(part: Any) -> Any:
    """The tables of a lazy AnnData are not pandas' yet."""
    return part.to_memory() if hasattr(part, "columns") and hasattr(part, "to_memory") else part


class _InFile:
    """The same of a file or a store. anndata's own readers, even in backed mode, would load every layer."""

    def __init__(self, file: Any) -> None:
        from anndata.io import read_elem, sparse_dataset

        self.file, self.read, self.sparse, self.obs = file, read_elem, sparse_dataset, read_elem(file["obs"])
        if not isinstance(self.obs, pd.DataFrame):
            raise ValueError("It is in an early format. Read it with anndata.read_h5ad, and use from_anndata.")
        self.paths = ["X", *(f"{part}/{key}" for part in ("layers", "obsm") for key in file.get(part, ()))]
        self.paths += [_RAW] * (_RAW in file)

    def var_names(self, path: str) -> Any:
        return self.read(self.file["raw/var" if path == _RAW else "var"]).index

    def matrix(self, path: str) -> Any:
        if (stored := self.file.get(path)) is None or hasattr(stored, "shape"):
            return stored
        return self.read(stored) if stored.attrs.get("encoding-type") == "dataframe" else self.sparse(stored)


def _to_bags(source: Any, features: str, columns: Mapping[str, Any], marks: Marks) -> tuple[Bags, Any]:
    if callable(columns.get("drop")):
        columns = columns["drop"](list(source.obs.columns), {**columns, "drop": None})
    if columns.get("drop") or columns.get("instance_id"):
        raise ValueError(
            "drop= and instance_id= are for tables. Cells go by their names, and features= picks a matrix."
        )
    obs, path = source.obs, _find(source, features, "features")
    matrix = _checked_matrix(source, path)
    if (cells := _as_text(obs.index)).has_duplicates:
        raise ValueError(
            f"Cells need names of their own, but {preview(cells[cells.duplicated()].unique(), 3)} repeat. "
            "Call adata.obs_names_make_unique() first."
        )
    wanted = columns["coordinates"]
    keys = [wanted] if isinstance(wanted, str) else list(wanted or ())
    is_in_obsm = len(keys) == 1 and keys[0] not in obs
    places = _find(source, keys[0], "coordinates") if is_in_obsm else _SPATIAL * (wanted is None)
    try:
        table = as_pandas(obs).rename(columns=decoded).set_axis(cells.rename("cell"))
        roles = {**columns, "coordinates": None if is_in_obsm else wanted, "instance_id": _ROW, "drop": ALL_OTHERS}
        if list(obs.columns[:1]) == ["bag"]:  # As `write_h5ad` leaves it.
            written = {"slide": "slide", "groups": GROUP_COLUMN}
            roles |= {role: name for role, name in written.items() if roles[role] is None and name in obs}
        listed, y = read_frame(table.assign(**{_ROW: np.arange(len(obs))}), roles, marks)
    except MissingColumnError as error:
        missing = str(error).partition(" The columns are")[0]
        raise MissingColumnError(f"{missing} The columns of obs are {preview(obs.columns, 200)}.") from None
    order: Any = listed.instance_ids
    listed.instance_ids = cells.to_numpy()[order]
    if places in source.paths:
        values = np.asarray(source.matrix(places))
        if is_in_obsm or are_coordinates(values, len(obs)):
            listed._add(values[order], None, None)
        else:
            caution(f"obsm['spatial'] has the shape {values.shape}, unlike coordinates, so it is left out.")
    return listed._with_instances(_dense(matrix, order), _feature_names(source, path, matrix)), y


def _as_text(names: pd.Index) -> pd.Index:
    return names.map(decoded) if len(names) and isinstance(names[0], bytes) else names


def _find(source: Any, key: Any, option: str) -> str:
    if key in ("raw", "raw.X") and _RAW in source.paths and "layers/raw" not in source.paths:
        return _RAW
    found = [path for path in source.paths if isinstance(key, str) and key in (path, path.partition("/")[2])]
    if len(found) > 1 and key != "X":
        raise ValueError(f"{option}={key!r} could be any of {preview(found)}; give one of those.")
    if not found:
        raise ValueError(f"There is no matrix {key!r} for {option}=. {_offered(source)}")
    return found[0]


def _offered(source: Any) -> str:
    keys = {
        part: [path.partition("/")[2] for path in source.paths if path.startswith(part)] for part in ("layers", "obsm")
    }
    obsm, layers = (preview(keys[part], 50) or "none" for part in ("obsm", "layers"))
    return f"The keys of obsm are {obsm}, and of layers {layers}." + " There is also 'raw'." * (_RAW in source.paths)


def _checked_matrix(source: Any, path: str) -> Any:
    if (matrix := source.matrix(path)) is None:
        raise ValueError(f"There is no X, so choose a matrix with features=. {_offered(source)}")
    kinds = {kind.kind for kind in matrix.dtypes} if isinstance(matrix, pd.DataFrame) else {matrix.dtype.kind}
    if len(matrix.shape) != 2 or kinds - set("biuf"):
        raise ValueError(f"{path} must be a matrix of numbers with a row per cell; it has the shape {matrix.shape}.")
    # A Dask array keeps an empty example of its blocks.
    if not isinstance(matrix, pd.DataFrame) and hasattr(getattr(matrix, "_meta", matrix), "format"):
        size = matrix.shape[0] * matrix.shape[1] * np.dtype(_precision(matrix)).itemsize
        if size > DENSE_LIMIT_BYTES:
            raise ValueError(
                f"{path} is sparse, and its {matrix.shape[0]:,} × {matrix.shape[1]:,} values would take "
                f"{size / 2**30:,.1f} GiB as bags. Use an embedding, such as features='X_pca' after scanpy.pp.pca, or "
                f"select fewer genes. {_offered(source)}"
            )
    return matrix


def _precision(matrix: Any) -> type:
    return np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64


def _dense(matrix: Any, order: np.ndarray) -> np.ndarray:
    """The rows in that order. They are read in their own, a block at a time, so that there is only one copy."""
    if isinstance(matrix, pd.DataFrame):
        matrix = matrix.to_numpy(np.float32 if (matrix.dtypes == np.float32).all() else float, na_value=np.nan)
    elif getattr(matrix, "format", "csr") != "csr":
        matrix = (matrix if sparse.issparse(matrix) else matrix.to_memory()).tocsr()
    values, places = np.empty((len(order), matrix.shape[1]), _precision(matrix)), np.full(matrix.shape[0], -1)
    places[order] = np.arange(len(order))
    step = max(1, _CELLS_PER_BLOCK // max(matrix.shape[1], 1))
    is_lazy = hasattr(matrix, "compute")
    ends = np.cumsum([0, *matrix.chunks[0]]) if is_lazy else [*range(0, len(places), step), len(places)]
    for first, last in pairwise(map(int, ends)):
        block = matrix[first:last].compute() if is_lazy else matrix[first:last]
        is_kept = places[first:last] >= 0
        values[places[first:last][is_kept]] = np.asarray(block.toarray() if sparse.issparse(block) else block)[is_kept]
    return values


def _feature_names(source: Any, path: str, matrix: Any) -> list[str]:
    if not path.startswith("obsm/"):
        if (names := _as_text(source.var_names(path))).has_duplicates:
            raise ValueError(
                f"Genes need names of their own, but {preview(names[names.duplicated()].unique(), 3)} repeat. "
                "Call adata.var_names_make_unique() first."
            )
        return list(names)
    return list(getattr(matrix, "columns", [f"{path[5:]}_{k + 1}" for k in range(matrix.shape[1])]))
