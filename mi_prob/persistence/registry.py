"""All that a saved file may name. Loading builds nothing else. The keys are part of the format."""

import inspect
from importlib import import_module
from typing import Any

import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

import mi_prob as mi
from mi_prob import classic, estimators, generative, models, prototypes, stack
from mi_prob.models.priors.distributions import ClosedExponential, Ridge

ESTIMATORS: dict[str, Any] = {
    name: getattr(package, name)
    for package in (estimators, generative, classic, prototypes, stack)
    for name in package.__all__
} | {"AtSensitivity": mi.AtSensitivity, "MultiOutput": mi.MultiOutput}

# Public dataclasses, saved as their constructors' arguments.
_VALUES = "AtLeast Attention Diagnosis HierarchicalNormal Horseshoe Kernel Laplace Learned MCMC MostLikely NUTS SVI"
VALUES: dict[str, Any] = {name: getattr(mi, name) for name in _VALUES.split()}

_FUNCTIONS = "arithmetic diverse_density geometric logistic noisy_or regression semi_mi softmax"
FUNCTIONS: dict[str, Any] = {name: getattr(models, name) for name in _FUNCTIONS.split()}

# NumPyro's distributions, saved as a name and a constructor's arguments, which outlast its internals.
NUMPYRO: dict[str, Any] = {
    **{name: value for name, value in vars(dist).items() if name[0].isupper() and callable(value)},
    **{name: value for name, value in vars(transforms).items() if name.endswith("Transform") and callable(value)},
    **{name: value for name, value in vars(constraints).items() if isinstance(value, constraints.Constraint)},
    "ClosedExponential": ClosedExponential,
    "Ridge": Ridge,
}
_STORED_AS = {"base_distribution": "base_dist"}

# Those of scikit-learn's objects that can hold this library's estimators, which skops cannot. Two are private, so
# they are imported only for a file that has them.
WRAPPERS = {
    "sklearn_calibrated": "calibration.CalibratedClassifierCV",
    "sklearn_calibrated_part": "calibration._CalibratedClassifier",
    "sklearn_fixed_threshold": "model_selection.FixedThresholdClassifier",
    "sklearn_grid_search": "model_selection.GridSearchCV",
    "sklearn_one_vs_rest": "multiclass.OneVsRestClassifier",
    "sklearn_own_score": "metrics._scorer._PassthroughScorer",
    "sklearn_pipeline": "pipeline.Pipeline",
    "sklearn_random_search": "model_selection.RandomizedSearchCV",
    "sklearn_stacking": "ensemble.StackingClassifier",
    "sklearn_stacking_regressor": "ensemble.StackingRegressor",
    "sklearn_target": "compose.TransformedTargetRegressor",
    "sklearn_tuned_threshold": "model_selection.TunedThresholdClassifierCV",
    "sklearn_union": "pipeline.FeatureUnion",
    "sklearn_voting": "ensemble.VotingClassifier",
    "sklearn_voting_regressor": "ensemble.VotingRegressor",
}
# It takes only a table, and so goes to skops. Files of formats 1 and 2 have it under this key.
_ONLY_READ = {"sklearn_one_vs_one": "multiclass.OneVsOneClassifier"}


def key_of(table: dict[str, Any], value: Any) -> str | None:
    """A copy of a pooling rule, as `clone` makes, counts as the rule."""
    is_rule = isinstance(value, models.Pooling)
    keys = (key for key, known in table.items() if known is value or (is_rule and type(known) is type(value)))
    return next(keys, None)


def wrapper_key(value: Any) -> str | None:
    keys = (key for key, path in WRAPPERS.items() if path.endswith(f".{type(value).__name__}"))
    return next(keys, None) if type(value).__module__.startswith("sklearn.") else None


def wrapper_type(key: str) -> Any:
    module, _, name = f"sklearn.{(WRAPPERS | _ONLY_READ)[key]}".rpartition(".")
    if not hasattr(found := import_module(module), name):
        raise ImportError(f"The file holds scikit-learn's {name}, which this version of scikit-learn does not have.")
    return getattr(found, name)


def constructor_arguments(value: Any) -> dict[str, Any] | None:
    """None if the object does not keep them all."""
    if type(value).__init__ is object.__init__:
        return {}
    names = [
        name for name in inspect.signature(type(value).__init__).parameters if name not in ("self", "validate_args")
    ]
    if "scale_tril" in names:
        names = [name for name in names if name not in ("covariance_matrix", "precision_matrix")]
    if not all(hasattr(value, _STORED_AS.get(name, name)) for name in names):
        return None
    return {name: getattr(value, _STORED_AS.get(name, name)) for name in names}
