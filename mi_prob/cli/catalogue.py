"""The models and data sets that the command knows by name. Listing them imports nothing heavy."""

import re
from typing import Any

import mi_prob as mi

DATASETS = ("musk1", "musk2")
SIMULATORS = ("rectangles", "concepts", "regression", "semi_mi", "two_level", "two_level_simple")
POOLINGS = ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
REGRESSIONS = tuple(f"regression_{pooling}" for pooling in ("mean", "sum", "max", "learned"))
OTHERS = {
    "prototypes": "MIPrototypes",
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
_NOT_OF_BAGS_CLASSES = {"regression_prototypes": "MIPrototypesRegressor", "semi_mi": "SemiMILogistic"}
DEFAULT_MODEL = {"classes": "prototypes", "measured labels": "regression_prototypes", "instances' labels": "semi_mi"}
"""By the kind of outcome."""
MODEL_HELP = (
    f"the logistic models {', '.join(POOLINGS)} and at_least_R (such as at_least_2), each also with quadratic_ in "
    f"front; {', '.join(OTHERS)}; any of these with bagged_ in front; for a measured label "
    f"{', '.join(REGRESSIONS)}, each also with quadratic_ in front, and regression_prototypes; semi_mi for labelled "
    "instances"
)


def plain_name(name: str) -> str:
    return name.lower().replace("-", "_")


def make_model(name: str, ridge: float | str | None, seed: int, of_classes: dict[str, Any]) -> Any:
    plain = plain_name(name)
    if plain.startswith("bagged_"):
        if "regression" in plain or "semi_mi" in plain:
            raise ValueError(f"There is no model {name!r}: bagging is for classifiers of bags.")
        return mi.MIBagging(make_model(plain.removeprefix("bagged_"), ridge, seed, of_classes), random_state=seed)
    if match := re.fullmatch(rf"(quadratic_)?({'|'.join(POOLINGS)}|at_least_(\d+))", plain):
        model = mi.MILogistic(mi.AtLeast(int(match[3])) if match[3] else match[2], quadratic=bool(match[1]))
    elif plain.removeprefix("quadratic_") in REGRESSIONS:
        model = mi.MIRegression(plain.split("_")[-1], quadratic=plain not in REGRESSIONS)
    elif class_name := (OTHERS | _NOT_OF_BAGS_CLASSES).get(plain):
        model = getattr(mi, class_name)()
    else:
        raise ValueError(f"There is no model {name!r}. Choose from {MODEL_HELP}.")
    if plain == "semi_mi" and ridge == "auto":
        raise ValueError("semi_mi takes a number for --ridge.")
    settings, known = {"ridge": ridge, "random_state": seed} | of_classes, model.get_params()
    if of_classes["class_weight"] and "class_weight" not in known:
        raise ValueError(f"The model {name} takes no --class-weight.")
    return model.set_params(**{key: value for key, value in settings.items() if key in known and value is not None})
