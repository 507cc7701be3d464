"""The kinds of label. Each is an `Outcome` in a file of its own."""

from typing import Any

from sklearn.base import is_regressor

from mi_prob._support.per_bag import is_per_instance, looks_measured
from mi_prob.outcomes.base import Outcome, Tested
from mi_prob.outcomes.classes import Classes, ClassesInOrder
from mi_prob.outcomes.instances import InstanceClasses
from mi_prob.outcomes.measured import Measured


def declared_outcome(model: Any) -> Outcome:
    """What an estimator takes as labels. One of another library is a regressor or a classifier."""
    if hasattr(model, "_kind_of_label"):
        return model._kind_of_label()
    return Measured() if hasattr(model, "__sklearn_tags__") and is_regressor(model) else Classes()


def fitted_outcome(model: Any) -> Outcome:
    return getattr(model, "_outcome", None) or declared_outcome(model).of_fitted(model)


def guessed_outcome(y: Any) -> Outcome:
    """For where no model says what the labels are."""
    return InstanceClasses() if is_per_instance(y) else Measured() if looks_measured(y) else Classes()
