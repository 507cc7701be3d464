"""Read MATLAB files that hold a matrix of instances beside their bag ids and labels."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.bags.from_lists import refuse_large_sparse
from mi_prob.io.columns.numbers import Marks
from mi_prob.io.columns.roles import USUAL_NAMES
from mi_prob.io.frames import read_frame

# The last name of each is that of a PRTools data set, the form of the MIL toolbox.
_USUAL_NAMES = {
    "dataset": ("features", "x", "instances", "data"),
    "bag": (*USUAL_NAMES["bag"], "bag_ids", "bagid", "bagids", "milbag"),
    "label": (*USUAL_NAMES["label"], "labels", "y", "nlab"),
}


def read_matlab(path: Path, columns: dict[str, Any], dataset: str | None) -> tuple[Bags, np.ndarray | None]:
    """`dataset`, "bag", "label", "event" and "censored" name variables. Other columns are positions in the matrix."""
    if np.size(columns["label"]) > 1:
        raise ValueError("In a MATLAB file, label= takes one variable. Give several labels as a table, in labels=.")
    variables = dict(_variables(_load(path)))
    wanted = {"dataset": dataset, "bag": columns["bag"], "label": columns["label"]}
    matrix_name, bag_name, label_name = (_find(variables, option, name) for option, name in wanted.items())
    if matrix_name is None or bag_name is None:
        raise ValueError(
            "A MATLAB file needs a matrix with a row per instance, and a vector of their bag ids. Name them with "
            f"dataset= and bag=; the variables are {preview(variables, 20)}."
        )
    ids, matrix = _vector(variables[bag_name]), variables[matrix_name]
    refuse_large_sparse([matrix])
    matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or len(matrix) != len(ids):
        raise ValueError(
            f"{matrix_name!r} must be a matrix of numbers with a row for each of the {len(ids):,} entries of "
            f"{bag_name!r}; it has the shape {matrix.shape} and the type {matrix.dtype}."
        )
    frame = pd.DataFrame(matrix).assign(**{bag_name: ids})
    if label_name is not None:
        frame[label_name] = _labels(variables, label_name, ids)
    roles: dict[str, Any] = columns | {"bag": bag_name, "label": label_name or []}
    for option in (option for option in ("event", "censored") if columns[option] is not None):
        if label_name is None:
            raise ValueError(f"With {option}=, name the variable of the times with label=.")
        roles[option] = name = _find(variables, option, columns[option])
        frame[name] = _labels(variables, str(name), ids)
    return read_frame(frame, roles, Marks())


def _load(path: Path) -> dict[str, Any]:
    from scipy.io import matlab

    with path.open("rb") as file:
        try:
            return matlab.loadmat(file)
        except NotImplementedError:
            raise ValueError("Version 7.3 of MATLAB's format is not supported. Save the file with -v7.") from None
        except (matlab.MatReadError, ValueError, OSError, TypeError, IndexError, zlib.error) as error:
            raise ValueError(f"This is not a whole MATLAB file ({error}).") from None


def _variables(scope: dict[str, Any], prefix: str = "") -> Any:
    """With a struct's fields as variables of their own, such as "x.data"."""
    for name, value in scope.items():
        if fields := getattr(value, "shape", None) == (1, 1) and value.dtype.names:
            yield from _variables({field: value[0, 0][field] for field in fields}, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, value


def _find(variables: dict[str, Any], option: str, wanted: Any) -> str | None:
    names = _USUAL_NAMES[option] if wanted is None else [str(name).lower() for name in np.ravel(wanted)]
    found = [name for name in variables if name.lower() in names or name.lower().rpartition(".")[2] in names]
    if len(found) > 1:
        raise ValueError(f"The variables {preview(found)} could each be the {option}; choose with {option}=.")
    if wanted is not None and names and not found:
        raise ValueError(f"There is no variable {names[0]!r} for {option}=. They are {preview(variables, 20)}.")
    return next(iter(found), None)


def _vector(value: Any) -> pd.Series:
    """MATLAB holds whole numbers as floats, pads the rows of a matrix of text, and wraps each cell in an array."""
    value = value.toarray() if hasattr(value, "toarray") else value
    if value.size != max(value.shape):
        raise ValueError(f"Bag ids and labels must be vectors, but one has the shape {value.shape}.")
    entries = [cell.item() if cell.size == 1 else None for cell in value.flat] if value.dtype == object else value.flat
    vector = pd.Series(np.array(entries).tolist()).convert_dtypes()
    return vector.str.rstrip() if vector.dtype == "string" else vector


def _labels(variables: dict[str, Any], name: str, ids: pd.Series) -> pd.Series:
    """One for each instance."""
    labels = _vector(variables[name])
    if name.endswith("nlab") and (classes := variables.get(name.removesuffix("nlab") + "lablist")) is not None:
        # PRTools numbers the classes from 1, and has 0 for no label. Several lists of them lie in a matrix of cells.
        has_lists = classes.dtype == object and classes.shape[1] == 4
        labels = labels.map(dict(enumerate(_vector(classes[0, 0] if has_lists else classes), start=1)))
    if len(labels) == len(ids):
        return labels
    if len(labels) != ids.nunique():
        raise ValueError(f"{name!r} has {len(labels):,} labels for {ids.nunique():,} bags of {len(ids):,} instances.")
    if not ids.drop_duplicates().is_monotonic_increasing:
        raise ValueError(
            f"{name!r} has one label per bag, but the bag ids do not ascend, so it could follow either their order or "
            "that of the rows. Save one label per instance."
        )
    return labels.iloc[pd.factorize(ids)[0]].reset_index(drop=True)
