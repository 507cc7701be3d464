"""The file: model.json, arrays/N.npy, and learners.skops if the model wraps any of scikit-learn's."""

import json
import os
import zipfile
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from mi_prob import __version__
from mi_prob._support.checks import preview
from mi_prob.io.paths import as_path, replacing
from mi_prob.persistence.format1 import Format1Reader
from mi_prob.persistence.learners import NeedsUserError, dump_learners, load_learners
from mi_prob.persistence.reading import Reader
from mi_prob.persistence.writing import Writer

FORMAT, VERSION = "mi_prob model", 3
_READERS = {1: Format1Reader, 2: Reader, 3: Reader}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator of this library, or a pipeline or search around one, to a file that later releases can read.

    An existing file is replaced only once the new one is whole. Your own functions are not stored; `load` asks for
    them. The file holds training data where the model does: a posterior keeps its training bags, and
    nearest-neighbour, kernel and prototype models keep instances.
    """
    if isinstance(model, type) or not hasattr(model, "get_params"):
        raise ValueError(f"save takes an estimator and then a path; got {type(model).__name__} as the estimator.")
    path, writer = as_path(path), Writer()
    tree = writer.write(model, "model")
    own = {keyword: getattr(part, "__name__", f"{type(part).__name__}(...)") for keyword, part in writer.own.items()}
    contents = {"format": FORMAT, "version": VERSION, "written_by": __version__, "own": own, "model": tree}
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", json.dumps(contents, allow_nan=False))
        for index, array in enumerate(writer.arrays):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        if writer.learners:
            archive.writestr("learners.skops", dump_learners(writer.learners))


def load(path: str | os.PathLike[str], /, *, trusted: Sequence[str] = (), **own: Any) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    trusted : names of further classes and functions that a wrapped scikit-learn estimator may use
        The error lists them if any are needed, as for an estimator from another package.
    own : your own functions again, under the parameters that held them, such as `pooling=my_rule` or `model=my_model`
        The second part of an empirical Bayes `family` goes by `likelihood`.
    """
    path = as_path(path)
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, trusted, own)
        except NeedsUserError as error:
            raise ValueError(f"{path.name}: {error}") from None
        except (ImportError, MemoryError, Warning):
            raise
        # Damage can surface as almost any error of zip, zlib, JSON, NumPy or a constructor.
        except Exception as error:
            instead = f"was saved with another {' or '.join(own)}" if own else "is not a saved mi_prob model"
            raise ValueError(f"{path.name} is damaged, or {instead} ({error!r}).") from error


def _read(archive: zipfile.ZipFile, trusted: Sequence[str], own: dict[str, Any]) -> Any:
    contents = json.loads(archive.read("model.json"))
    if contents["format"] != FORMAT:
        raise KeyError(contents["format"])
    if contents["version"] > VERSION:
        raise NeedsUserError(
            f"It has format version {contents['version']}, from mi_prob {contents.get('written_by')}, and this release "
            f"reads up to {VERSION}. Upgrade mi_prob."
        )
    if absent := {keyword: was for keyword, was in contents["own"].items() if keyword not in own}:
        call = ", ".join(f"{keyword}={was}" for keyword, was in absent.items())
        raise NeedsUserError(f"The model uses code of your own, which a file does not hold. Use load(path, {call}).")
    if unused := [keyword for keyword in own if keyword not in contents["own"]]:
        raise NeedsUserError(f"The model has no place for {preview(unused)}.")

    @cache
    def array(index: int) -> np.ndarray:
        with archive.open(f"arrays/{index}.npy") as member:
            values = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested at the member's end.
            if member.read():
                raise EOFError(index)
            return values

    has_learners = "learners.skops" in archive.namelist()
    learners = load_learners(archive.read("learners.skops"), trusted) if has_learners else []
    return _READERS[contents["version"]](array, learners, own).read(contents["model"])
