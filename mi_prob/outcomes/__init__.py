"""The kinds of label. Each is an `Outcome` in a file of its own."""

from typing import Any

from sklearn.base import is_regressor

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import is_per_instance, looks_measured
from mi_prob._support.times import as_time_table
from mi_prob.outcomes.base import FoldPredictions, Outcome
from mi_prob.outcomes.classes import Classes, ClassesInOrder
from mi_prob.outcomes.counts import Binomial, NegativeBinomial, Poisson
from mi_prob.outcomes.instances import InstanceClasses
from mi_prob.outcomes.measured import Measured
from mi_prob.outcomes.ordered import Ordered
from mi_prob.outcomes.survival import Survival


def declared_outcome(model: Any) -> Outcome:
    """What an estimator takes as labels. One of another library is a regressor or a classifier."""
    if hasattr(model, "_kind_of_label"):
        return model._kind_of_label()
    return Measured() if hasattr(model, "__sklearn_tags__") and is_regressor(model) else Classes()


def fitted_outcome(model: Any) -> Outcome:
    return getattr(model, "_outcome", None) or declared_outcome(model).of_fitted(model)


def guessed_outcome(y: Any) -> Outcome:
    """For where no model says what the labels are."""
    if as_time_table(y) is not None:
        return Survival()
    return InstanceClasses() if is_per_instance(y) else Measured() if looks_measured(y) else Classes()


def outcome_of_numbers(name: Any, exposure: Any, trials: Any, option: str = "noise") -> Outcome:
    """By the name of its noise."""
    counts = {"poisson": Poisson, "negative_binomial": NegativeBinomial, "binomial": Binomial}
    if name not in (known := ["normal", "student_t", *counts]):
        raise ValueError(f"{option} must be one of {preview(known)}; got {name!r}.")
    given, role = {"exposure": exposure, "trials": trials}, counts[name].role if name in counts else None
    if unused := [each for each, value in given.items() if value is not None and each != role]:
        kinds = "'binomial'" if unused[0] == "trials" else "'poisson' or 'negative_binomial'"
        raise ValueError(f"{unused[0]} needs {option}={kinds}; got {name!r}.")
    return counts[name](given[role]) if role else Measured(name)
