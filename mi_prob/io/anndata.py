"""AnnData objects and their .h5ad files, in which an instance is a cell."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mi_prob._support.cautions import ONE_AT_A_TIME, caution
from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.container import GROUP_COLUMN
from mi_prob.bags.coordinates import are_coordinates
from mi_prob.bags.from_lists import DENSE_LIMIT_BYTES
from mi_prob.io.frames import ALL_OTHERS, Column, Columns, MissingColumnError, from_frame
from mi_prob.io.tables import require

_ROW, _SPATIAL = "(row)", "obsm/spatial"
_CELLS_PER_BLOCK = 2**22


def from_anndata(
    adata: Any,
    *,
    bag: Column | None = None,
    label: Column | None = None,
    features: str = "X",
    event: Column | None = None,
    covariates: Columns = None,
    nominal: Columns = None,
    groups: Column | None = None,
    coordinates: Columns = None,
    slide: Column | None = None,
    instance_labels: bool = False,
) -> tuple[Bags, Any]:
    """Make bags of an AnnData object's cells, which may be in any order. Returns the bags and their labels, or None.

    The instances' ids are `adata.obs_names`, so results go back by name:
    `adata.obs["score"] = model.explain(bags).set_index("instance").score`.

    Parameters
    ----------
    bag, label, event, covariates, nominal, groups, slide, instance_labels : columns of `obs`, as in `from_frame`
    features : "X", or a key of `layers` or `obsm`, such as "X_pca"
        A sparse matrix is made dense, and refused if that would take more than 1 GiB.
    coordinates : a key of `obsm`, or columns of `obs`; default `obsm["spatial"]` if there is one
    """
    if not hasattr(adata, "obs_names"):
        raise ValueError(
            f"from_anndata takes an AnnData object; got {type(adata).__name__}. Read a file with read_bags."
        )
    columns = {"bag": bag, "label": label, "event": event, "covariates": covariates, "nominal": nominal}
    columns |= {"groups": groups, "coordinates": coordinates, "slide": slide, "instance_labels": instance_labels}
    return _to_bags(_InMemory(adata), features, columns)


def read_h5ad(path: Path, columns: dict[str, Any], features: str | None) -> tuple[Bags, Any]:
    require("anndata", "anndata")
    import h5py
    from anndata import OldFormatWarning

    if path.exists() and not h5py.is_hdf5(path):
        raise ValueError("It is not an HDF5 file, as AnnData writes them.")
    if columns.get("drop") or columns.get("instance_id"):
        raise ValueError(
            "drop= and instance_id= are for tables. Cells go by their names, and features= picks a matrix."
        )
    columns = {role: given for role, given in columns.items() if role not in ("drop", "instance_id")}
    with ONE_AT_A_TIME, h5py.File(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", OldFormatWarning)
        if "obs" not in file:
            raise ValueError("It has no obs, so it is not an AnnData file.")
        return _to_bags(_InFile(file), features or "X", columns)


def write_h5ad(path: Path, bags: Bags, labels: dict[str, Any]) -> None:
    require("anndata", "anndata")
    from anndata import AnnData

    if bags.levels:
        raise ValueError(f"AnnData's X holds numbers only, but {preview(bags.levels)} is nominal. Write a table.")
    obs = bags._with_instances(np.zeros((len(bags._instances), 1)), [_ROW]).to_frame(**labels).drop(columns=_ROW)
    names = obs.pop("instance").astype(str)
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
        self.adata, self.obs = adata, adata.obs
        layers = [f"layers/{key}" for key in adata.layers if key is not None]
        self.paths = ["X", *layers, *(f"obsm/{key}" for key in adata.obsm)]

    def var_names(self) -> Any:
        return self.adata.var_names

    def matrix(self, path: str) -> Any:
        part, _, key = path.partition("/")
        return getattr(self.adata, part)[key] if key else self.adata.X


class _InFile:
    """The same of a file. anndata's own backed mode would load every layer."""

    def __init__(self, file: Any) -> None:
        from anndata.io import read_elem, sparse_dataset

        self.file, self.read, self.sparse, self.obs = file, read_elem, sparse_dataset, read_elem(file["obs"])
        if not isinstance(self.obs, pd.DataFrame):
            raise ValueError("It is in an early format. Read it with anndata.read_h5ad, and use from_anndata.")
        self.paths = ["X", *(f"{part}/{key}" for part in ("layers", "obsm") for key in file.get(part, ()))]

    def var_names(self) -> Any:
        return self.read(self.file["var"]).index

    def matrix(self, path: str) -> Any:
        if (stored := self.file.get(path)) is None or hasattr(stored, "shape"):
            return stored
        return self.read(stored) if stored.attrs.get("encoding-type") == "dataframe" else self.sparse(stored)


def _to_bags(source: Any, features: str, columns: Mapping[str, Any]) -> tuple[Bags, Any]:
    obs, path = source.obs, _find(source, features, "features")
    matrix = _checked_matrix(source, path)
    if obs.index.has_duplicates:
        raise ValueError(
            f"Cells need names of their own, but {preview(obs.index[obs.index.duplicated()].unique(), 3)} repeat. "
            "Call adata.obs_names_make_unique() first."
        )
    wanted = columns["coordinates"]
    keys = [wanted] if isinstance(wanted, str) else list(wanted or ())
    is_in_obsm = len(keys) == 1 and keys[0] not in obs
    places = _find(source, keys[0], "coordinates") if is_in_obsm else _SPATIAL * (wanted is None)
    try:
        table = obs.rename_axis("cell")
        roles = {**columns, "coordinates": None if is_in_obsm else wanted}
        if list(obs.columns[:1]) == ["bag"]:  # As `write_h5ad` leaves it.
            written = {"slide": "slide", "groups": GROUP_COLUMN}
            roles |= {role: name for role, name in written.items() if roles[role] is None and name in obs}
        listed, y = from_frame(table.assign(**{_ROW: np.arange(len(obs))}), **roles, instance_id=_ROW, drop=ALL_OTHERS)
    except MissingColumnError as error:
        missing = str(error).partition(" The columns are")[0]
        raise MissingColumnError(f"{missing} The columns of obs are {preview(obs.columns, 200)}.") from None
    order: Any = listed.instance_ids
    listed.instance_ids = obs.index.to_numpy()[order]
    if places in source.paths:
        values = np.asarray(source.matrix(places))
        if is_in_obsm or are_coordinates(values, len(obs)):
            listed._add(values[order], None, None)
        else:
            caution(f"obsm['spatial'] has the shape {values.shape}, unlike coordinates, so it is left out.")
    return listed._with_instances(_dense(matrix, order), _feature_names(source, path, matrix)), y


def _find(source: Any, key: Any, option: str) -> str:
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
    return f"The keys of obsm are {obsm}, and of layers {layers}."


def _checked_matrix(source: Any, path: str) -> Any:
    if (matrix := source.matrix(path)) is None:
        raise ValueError(f"There is no X, so choose a matrix with features=. {_offered(source)}")
    kinds = {kind.kind for kind in matrix.dtypes} if isinstance(matrix, pd.DataFrame) else {matrix.dtype.kind}
    if len(matrix.shape) != 2 or kinds - set("biuf"):
        raise ValueError(f"{path} must be a matrix of numbers with a row per cell; it has the shape {matrix.shape}.")
    if hasattr(matrix, "format") and not isinstance(matrix, pd.DataFrame):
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
    values, places = np.empty(matrix.shape, _precision(matrix)), np.argsort(order)
    step = max(1, _CELLS_PER_BLOCK // max(matrix.shape[1], 1))
    for first in range(0, len(order), step):
        block = matrix[first : min(first + step, len(order))]
        values[places[first : first + step]] = block.toarray() if sparse.issparse(block) else block
    return values


def _feature_names(source: Any, path: str, matrix: Any) -> list[str]:
    if not path.startswith("obsm/"):
        if (names := source.var_names()).has_duplicates:
            raise ValueError(
                f"Genes need names of their own, but {preview(names[names.duplicated()].unique(), 3)} repeat. "
                "Call adata.var_names_make_unique() first."
            )
        return list(names)
    return list(getattr(matrix, "columns", [f"{path[5:]}_{k + 1}" for k in range(matrix.shape[1])]))
