"""From what `Writer` made back to a model."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from mi_prob.bags import Bags
from mi_prob.bags.stored import StoredRows
from mi_prob.batch import Encoding, Scaling, Schema
from mi_prob.estimators.new_data.check import UsualBags
from mi_prob.estimators.parameters import parameters_of
from mi_prob.inference.compiling import float64
from mi_prob.persistence.registry import ESTIMATORS, FUNCTIONS, NUMPYRO, VALUES, wrapper_type


@dataclass(frozen=True)
class Reader:
    array: Callable[[int], np.ndarray]
    learners: Sequence[Any]
    own: Mapping[str, Any]

    def read(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        match node["$"]:
            case "float":
                return float(node["text"])
            case "list" | "tuple" | "set" as kind:
                return {"list": list, "tuple": tuple, "set": set}[kind](map(self.read, node["items"]))
            case "dict" | "bunch" as kind:
                pairs = {self.read(key): self.read(value) for key, value in node["items"]}
                return pairs if kind == "dict" else Bunch(**pairs)
            case "masked":
                return np.ma.MaskedArray(self.read(node["data"]), self.read(node["mask"]))
            case "objects":
                return np.fromiter(map(self.read, node["items"]), object).reshape(node["shape"])
            case "array":
                return self.array(node["index"])
            case "scalar":
                return self.array(node["index"])[()]
            case "categorical":
                return pd.Categorical.from_codes(self.read(node["codes"]), self.read(node["categories"]))
            case "frame":
                return pd.DataFrame(self.read(node["columns"]), pd.Index(self.read(node["index"]), name=node["name"]))
            case "interval":
                return pd.Interval(self.read(node["left"]), self.read(node["right"]), node["closed"])
            case "time":
                return pd.Timestamp(node["text"])
            case "date":
                return datetime.date.fromisoformat(node["text"])
            case "scaling":
                return Scaling(self.read(node["mean"]), self.read(node["inverse_scale"]))
            case "encoding":
                features, covariates = (Schema(noun, *self.read(node[f"{noun}s"])) for noun in ("feature", "covariate"))
                further = {part: self.read(node[part]) for part in ("groups", "per_bag") if part in node}
                return Encoding(features, covariates, **further)
            case "files":
                parts = ("files", "sizes", "n_columns", "is_float32", "dataset", "checksums", "columns")
                return StoredRows(*(self.read(node[part]) for part in parts if part in node))
            case "bags":
                bags = Bags.from_flat(**self._all(node["parts"]))
                bags.has_ids, bags.has_feature_names = node["has_ids"], node["has_names"]
                return bags
            case "estimator":
                all_parts = (self._all(node[part] or {}) for part in ("params", "fitted_with", "attributes", "fit"))
                return build_estimator(node["type"], *all_parts, table=self.read(node["table"]))
            case "value":
                return VALUES[node["type"]](**self._all(node["arguments"]))
            case "object":
                return _with_attributes(object.__new__(wrapper_type(node["type"])), self._all(node["state"]))
            case "function":
                return FUNCTIONS[node["name"]]
            case "numpyro" if "arguments" in node:
                if not isinstance(constructor := NUMPYRO[node["name"]], type):
                    raise ValueError(f"Loading it would call {node['name']}.")
                with float64():
                    return constructor(**self._all(node["arguments"]))
            case "numpyro":
                return NUMPYRO[node["name"]]
            case "own":
                return self.own[node["keyword"]]
            case "skops":
                return self.learners[node["index"]]
        raise KeyError(node["$"])

    def _all(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(node) for name, node in nodes.items()}


def build_estimator(name: str, *parts: dict[str, Any], table: Any) -> Any:
    """The fitted model follows the parameters of its fit, which `set_params` may have changed since."""
    params, fitted_with, attributes, fit = parts
    model = _with_attributes(ESTIMATORS[name](**params | fitted_with), attributes)
    if fit:
        model._usual_bags = UsualBags.restored(fit["usual_bags"]) if fit.get("usual_bags") else None
        model._restore(fit)
        model._fitted_with = parameters_of(model)
    return _with_attributes(model, params | ({"_read_with": table} if table else {}))


def _with_attributes(target: Any, attributes: Mapping[str, Any]) -> Any:
    if methods := [name for name in attributes if callable(getattr(type(target), name, None))]:
        raise KeyError(methods[0])
    vars(target).update(attributes)
    return target
