"""The models and data sets that the command knows by name. Listing them imports nothing heavy."""

from __future__ import annotations

import re
from typing import Any

import mi_prob as mi

DATASETS = ("musk1", "musk2")
SIMULATORS = ("rectangles", "concepts", "two_level", "two_level_simple")
POOLINGS = ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
OTHERS = {
    "diverse_density": "DiverseDensity",
    "tld": "TLD",
    "tld_simple": "TLDSimple",
    "naive_bayes": "BagNaiveBayes",
    "empirical_bayes": "EmpiricalBayesClassifier",
    "wrapper": "MIWrapper",
    "adaboost": "MIAdaBoost",
    "citation_knn": "CitationKNN",
    "apr": "IteratedAPR",
    "emdd": "EMDD",
}
MODEL_HELP = (
    f"the logistic models {', '.join(POOLINGS)} and at_least_R (such as at_least_2), each also with quadratic_ in "
    f"front; {', '.join(OTHERS)}; any of these with bagged_ in front"
)


def make_model(name: str, ridge: float | str | None, seed: int, pos_label: Any) -> Any:
    plain = name.lower().replace("-", "_")
    if plain.startswith("bagged_"):
        return mi.MIBagging(make_model(plain.removeprefix("bagged_"), ridge, seed, pos_label), random_state=seed)
    if match := re.fullmatch(rf"(quadratic_)?({'|'.join(POOLINGS)}|at_least_(\d+))", plain):
        model = mi.MILogistic(mi.AtLeast(int(match[3])) if match[3] else match[2], quadratic=bool(match[1]))
    elif plain in OTHERS:
        model = getattr(mi, OTHERS[plain])()
    else:
        raise ValueError(f"There is no model {name!r}. Choose from {MODEL_HELP}.")
    settings = {"ridge": ridge, "random_state": seed, "pos_label": pos_label}
    return model.set_params(**{key: value for key, value in settings.items() if key in model.get_params()})
