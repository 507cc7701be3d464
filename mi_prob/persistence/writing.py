"""From a model to JSON and the arrays that it refers to. Whatever is not plain JSON becomes {"$": kind, ...}."""

import dataclasses
import datetime
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.utils import Bunch

from mi_prob.bags import Bags
from mi_prob.bags.stored import StoredRows, TransformedRows
from mi_prob.batch import Encoding, Scaling
from mi_prob.persistence import registry
from mi_prob.persistence.registry import ESTIMATORS, FUNCTIONS, NUMPYRO, VALUES, key_of

_SEQUENCES: dict[type, str] = {list: "list", tuple: "tuple", set: "set"}
# What set_output and set_fit_request record on an estimator.
_SKLEARN_SETTINGS = ("_sklearn_output_config", "_metadata_request")


class Writer:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.learners: list[Any] = []
        self.own: dict[str, Any] = {}
        """The user's own functions and objects, by the keyword under which `load` takes them."""
        self._position: dict[int, int] = {}

    def write(self, value: Any, name: str) -> Any:
        """`name` is the parameter or key that holds the value."""
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        kind, content = self._of_data(value, name) or self._of_library(value, name) or self._of_others(value, name)
        return {"$": kind, **content}

    def _all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.write(value, name) for name, value in values.items()}

    def _of_data(self, value: Any, name: str) -> tuple[str, dict[str, Any]] | None:
        if type(value) is float:
            return "float", {"text": repr(value)}
        if type(value) in _SEQUENCES or isinstance(value, range):
            inner = "likelihood" if name == "family" else name
            return _SEQUENCES.get(type(value), "list"), {"items": [self.write(item, inner) for item in value]}
        if isinstance(value, Mapping):
            pairs = [
                [self.write(key, name), self.write(item, key if isinstance(key, str) else name)]
                for key, item in value.items()
            ]
            return "bunch" if isinstance(value, Bunch) else "dict", {"items": pairs}
        if isinstance(value, np.ma.MaskedArray):
            return "masked", self._all({"data": value.data, "mask": np.ma.getmaskarray(value)})
        if isinstance(value, np.ndarray) and value.dtype == object:
            return "objects", {"shape": value.shape, "items": [self.write(item, name) for item in value.flat]}
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return "scalar" if isinstance(value, np.generic) else "array", {"index": self._keep(self.arrays, value)}
        if isinstance(value, pd.Categorical):
            return "categorical", self._all({"codes": value.codes, "categories": value.categories.to_numpy()})
        if isinstance(value, pd.DataFrame):
            columns = {key: each.array if each.dtype == "category" else each.to_numpy() for key, each in value.items()}
            return "frame", self._all({"columns": columns, "index": value.index.to_numpy(), "name": value.index.name})
        if isinstance(value, pd.Interval):
            return "interval", self._all({"left": value.left, "right": value.right, "closed": value.closed})
        if isinstance(value, datetime.date):
            return "time" if isinstance(value, datetime.datetime) else "date", {"text": value.isoformat()}
        return None

    def _of_library(self, value: Any, name: str) -> tuple[str, dict[str, Any]] | None:
        if isinstance(value, Scaling):
            return "scaling", self._all({"mean": value.mean, "inverse_scale": value.inverse_scale})
        if isinstance(value, Encoding):
            both = {"features": value.features, "covariates": value.covariates}
            schemas = {part: (own.names, own.named, own.levels, own.unused) for part, own in both.items()}
            return "encoding", self._all(schemas | {"groups": value.groups, "per_bag": value.per_bag})
        if isinstance(value, TransformedRows):
            raise ValueError(
                "A posterior keeps its training bags, and these are computed from files by an InstanceTransformer. "
                "To save it, fit it to transformed bags that are loaded, or written to a folder of their own."
            )
        if isinstance(value, StoredRows):
            parts = {"files": value.files, "sizes": value.sizes, "n_columns": value.n_columns}
            parts["checksums"] = {file: value.checksums[file] for file in value.files if file in value.checksums}
            parts["columns"] = value.columns
            return "files", self._all(parts | {"is_float32": value.is_float32, "dataset": value.dataset})
        if isinstance(value, Bags):
            parts = {"instances": value._instances, "sizes": value.sizes, "instance_ids": value.instance_ids}
            parts["levels"] = value.levels
            covariates = None if value.covariates is None else value.covariates.reset_index(drop=True)
            parts |= {"ids": value.ids, "feature_names": value.feature_names, "covariates": covariates}
            return "bags", {"has_ids": value.has_ids, "has_names": value.has_feature_names, "parts": self._all(parts)}
        if key := key_of(ESTIMATORS, type(value)):
            return "estimator", {"type": key, **self._of_estimator(value)}
        if key := key_of(VALUES, type(value)):
            arguments = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return "value", {"type": key, "arguments": self._all(arguments)}
        if key := registry.wrapper_key(value):
            return "object", {"type": key, "state": self._all(vars(value))}
        if key := key_of(FUNCTIONS, value):
            return "function", {"name": key}
        return None

    def _of_estimator(self, model: Any) -> dict[str, Any]:
        params, at_fit = self._all(model.get_params(deep=False)), self._all(getattr(model, "_fitted_with", {}))
        is_fitted = hasattr(model, "n_features_in_")
        public = [name for name in vars(model) if name not in params and (name[0] != "_" or name in _SKLEARN_SETTINGS)]
        # The estimator rebuilds these from its state, which outlasts them.
        public = [name for name in public if not (is_fitted and name in getattr(model, "_not_saved", ()))]
        usual = getattr(model, "_usual_bags", None)
        return {
            "params": params,
            "fitted_with": {name: node for name, node in at_fit.items() if node != params[name]},
            "attributes": self._all({name: getattr(model, name) for name in public}),
            "fit": self._all(model._export() | {"usual_bags": usual and usual.export()}) if is_fitted else None,
            "table": self.write(getattr(model, "_read_with", None), "table"),
        }

    def _of_others(self, value: Any, name: str) -> tuple[str, dict[str, Any]]:
        if key := key_of(NUMPYRO, value):
            return "numpyro", {"name": key}
        if (key := key_of(NUMPYRO, type(value))) and (arguments := registry.constructor_arguments(value)) is not None:
            return "numpyro", {"name": key, "arguments": self._all(arguments)}
        if isinstance(value, tuple(ESTIMATORS.values())):
            raise ValueError(
                f"{type(value).__name__} is your own subclass, and a saved model holds no code. Use pickle."
            )
        # skops can name NumPy's functions and scikit-learn's scorers.
        is_known = isinstance(value, np.ufunc) or type(value).__module__.startswith("sklearn.")
        if (callable(value) or isinstance(value, Distribution)) and not is_known:
            return "own", {"keyword": self._keyword(value, name)}
        return "skops", {"index": self._keep(self.learners, value)}

    def _keep(self, kept: list[Any], value: Any) -> int:
        """What is held in several places is stored once."""
        if id(value) not in self._position:
            self._position[id(value)] = len(kept)
            kept.append(value)
        return self._position[id(value)]

    def _keyword(self, value: Any, name: str) -> str:
        if known := next((keyword for keyword, other in self.own.items() if other is value or other == value), None):
            return known
        taken = {*self.own, "trusted"}
        keyword = next(each for each in (name, *(f"{name}_{k}" for k in range(2, len(taken) + 2))) if each not in taken)
        self.own[keyword] = value
        return keyword
