"""The models and data sets that the command knows by name. Listing them imports nothing heavy."""

import re
from collections.abc import Sequence
from typing import Any

import mi_prob as mi

DATASETS = ("musk1", "musk2")
SIMULATORS = (
    "rectangles",
    "concepts",
    "regression",
    "ordinal",
    "counts",
    "survival",
    "semi_mi",
    "two_level",
    "two_level_simple",
    "cells",
    "slides",
)
POOLINGS = ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
OF_SCORES = ("mean", "sum", "max", "learned")
_RULES = tuple(dict.fromkeys(POOLINGS + OF_SCORES))
# Left out of a comparison unless they are named: attention is slow to tune, and "none" reads only covariates.
_ON_REQUEST = ("attention", "none")
_COUNTS = ("poisson", "negative_binomial", "binomial")
_FAMILIES: dict[str, tuple[str, dict[str, str]]] = {
    "regression": ("MIRegression", {}),
    "ordinal": ("MIOrdinal", {}),
    **{noise: ("MIRegression", {"noise": noise}) for noise in (*_COUNTS, "beta")},
    "survival": ("MISurvival", {}),
}
_SCORES: dict[str, dict[str, Any]] = {"": {}, "quadratic_": {"quadratic": True}, "kernel_": {"scores": "kernel"}}
_FAMILY_BY_FLAG = {"event": "survival", "order": "ordinal", "trials": "binomial", "exposure": "negative_binomial"}
OTHERS = {
    "stack": "MIStack",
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
_STACKS: dict[str, tuple[str, dict[str, str]]] = {
    "regression_stack": ("MIStackRegressor", {}),
    "ordinal_stack": ("MIStackOrdinal", {}),
    **{f"{noise}_stack": ("MIStackRegressor", {"noise": noise}) for noise in _COUNTS},
    "survival_stack": ("MIStackSurvival", {}),
}
_NOT_OF_BAGS_CLASSES = {
    "regression_prototypes": "MIPrototypesRegressor",
    "semi_mi": "SemiMILogistic",
}
DEFAULT_MODEL = {"classes": "stack", "measured labels": "regression_stack", "instances' labels": "semi_mi"}
"""By the kind of outcome."""
FEWEST_FOR_STACK = 8
"""Bags or groups. With fewer, the command does not choose the stack by itself."""
MODEL_HELP = (
    f"the logistic models {', '.join(_RULES + _ON_REQUEST)} and at_least_R (such as at_least_2), each also with "
    f"kernel_ or quadratic_ in front; {', '.join(OTHERS)}; any of these with bagged_ in front; for other labels "
    f"KIND_RULE, such as survival_attention, with a KIND among {', '.join(_FAMILIES)} and a RULE among "
    f"{', '.join(OF_SCORES + _ON_REQUEST)}, each also with kernel_ or quadratic_ in front; beta_arithmetic and "
    f"binomial_arithmetic for a share of the instances; {', '.join(_STACKS)}; regression_prototypes; semi_mi for "
    "labelled instances"
)


def plain_name(name: str) -> str:
    return name.lower().replace("-", "_")


def family_of(options: Any) -> str | None:
    """The kind of label, if a flag implies it."""
    return next((family for flag, family in _FAMILY_BY_FLAG.items() if getattr(options, flag) is not None), None)


def can_stack(n_bags: int, groups: Any, options: Any) -> bool:
    """Whether there are enough bags or groups for the command to choose a stack, which has no group effects."""
    return len(set(range(n_bags) if groups is None else groups)) >= FEWEST_FOR_STACK and not options.group_effects


def make_models(names: Sequence[str], options: Any, of_labels: dict[str, Any]) -> dict[str, Any]:
    models = {name: _make_model(name, options.ridge, options.seed, of_labels) for name in names}
    for key in ("order", "exposure", "trials"):
        if of_labels[key] is not None and not any(key in model.get_params() for model in models.values()):
            raise ValueError(f"--{key} is for a model such as {_FAMILY_BY_FLAG[key]}_mean, and not for {names[0]}.")
    if of_labels["order"] and of_labels["pos_label"] is not None:
        raise ValueError("Grades have no positive class, so --pos-label does not go with --order.")
    return models


def _make_model(name: str, ridge: float | str | None, seed: int, of_labels: dict[str, Any]) -> Any:
    plain = plain_name(name)
    if plain.startswith("bagged_"):
        if any(word in plain for word in (*_FAMILIES, "semi_mi")):
            raise ValueError(f"There is no model {name!r}: bagging is for classifiers of bags.")
        return mi.MIBagging(_make_model(plain.removeprefix("bagged_"), ridge, seed, of_labels), random_state=seed)
    scores, families, rules = ("|".join(names) for names in (_SCORES, _FAMILIES, _RULES + _ON_REQUEST))
    if match := re.fullmatch(rf"({scores})({rules}|at_least_(\d+))", plain):
        model = mi.MILogistic(mi.AtLeast(int(match[3])) if match[3] else match[2], **_SCORES[match[1]])
    elif match := re.fullmatch(rf"({scores})({families})_({rules}|at_least_(\d+))", plain):
        class_name, own = _FAMILIES[match[2]]
        rule = mi.AtLeast(int(match[4])) if match[4] else match[3]
        model = getattr(mi, class_name)(rule, **_SCORES[match[1]], **own)
    elif plain in _STACKS:
        class_name, own = _STACKS[plain]
        model = getattr(mi, class_name)(**own)
    elif plain in (by_name := OTHERS | _NOT_OF_BAGS_CLASSES):
        model = getattr(mi, by_name[plain])()
    else:
        raise ValueError(f"There is no model {name!r}. Choose from {MODEL_HELP}.")
    if plain == "semi_mi" and ridge == "auto":
        raise ValueError("semi_mi takes a number for --ridge.")
    settings, known = {"ridge": ridge, "random_state": seed} | of_labels, model.get_params()
    for key in ("class_weight", "group_effects"):
        if of_labels[key] and key not in known:
            raise ValueError(f"The model {name} takes no --{key.replace('_', '-')}.")
    return model.set_params(**{key: value for key, value in settings.items() if key in known and value is not None})
