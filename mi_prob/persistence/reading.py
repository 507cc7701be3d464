"""From what `Writer` made back to a model."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from mi_prob.bags import Bags
from mi_prob.inference.minimise import Status
from mi_prob.persistence import priors
from mi_prob.persistence.registry import ESTIMATORS, FUNCTIONS, OBJECTS, RECORDS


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
            case "status":
                return Status[node["name"]]
            case "bags":
                bags = Bags.from_flat(**self._all(node["parts"]))
                bags.has_ids, bags.has_feature_names = node["has_ids"], node["has_names"]
                return bags
            case "estimator":
                return self._with_state(ESTIMATORS[node["type"]](**self._all(node["params"])), node["state"])
            case "record":
                return RECORDS[node["type"]](**self._all(node["fields"]))
            case "object":
                return self._with_state(object.__new__(OBJECTS[node["type"]]), node["state"])
            case "function":
                return FUNCTIONS[node["name"]]
            case "numpyro" if "arguments" in node:
                with jax.enable_x64(True):
                    return priors.NAMED[node["name"]](**self._all(node["arguments"]))
            case "numpyro":
                return priors.NAMED[node["name"]]
            case "own":
                return self.own[node["keyword"]]
            case "skops":
                return self.learners[node["index"]]
        raise KeyError(node["$"])

    def _all(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.read(node) for name, node in nodes.items()}

    def _with_state(self, target: Any, state: Mapping[str, Any]) -> Any:
        if methods := [name for name in state if callable(getattr(type(target), name, None))]:
            raise KeyError(methods[0])
        vars(target).update(self._all(state))
        return target
