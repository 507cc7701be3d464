"""The models and data sets that the command knows by name. Listing them imports nothing heavy."""

from __future__ import annotations

import re
from typing import Any

import mi_prob as mi

DATASETS = ("musk1", "musk2")
POOLINGS = ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
MODEL_HELP = f"{', '.join(POOLINGS)} or at_least_R (such as at_least_2), each also with quadratic_ in front"


def make_model(name: str, ridge: float | str | None, seed: int, pos_label: Any) -> Any:
    plain = name.lower().replace("-", "_")
    if not (match := re.fullmatch(rf"(quadratic_)?({'|'.join(POOLINGS)}|at_least_(\d+))", plain)):
        raise ValueError(f"There is no model {name!r}. Choose from {MODEL_HELP}.")
    pooling = mi.AtLeast(int(match[3])) if match[3] else match[2]
    return mi.MILogistic(pooling, ridge=ridge, quadratic=bool(match[1]), pos_label=pos_label, random_state=seed)
