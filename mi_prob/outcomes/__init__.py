"""The kinds of label. Each is an `Outcome` in a file of its own, with its `metrics/` and its columns in `tables.py`."""

from typing import Protocol, runtime_checkable

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import is_per_instance, looks_measured
from mi_prob._support.times import as_time_table
from mi_prob.outcomes.base import Outcome
from mi_prob.outcomes.class_coding import ClassOutcome
from mi_prob.outcomes.classes import Classes, ClassesInOrder
from mi_prob.outcomes.counts import Binomial, NegativeBinomial, Poisson
from mi_prob.outcomes.instances import InstanceClasses
from mi_prob.outcomes.measured import Measured
from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics, says_it_is_a_regressor
from mi_prob.outcomes.ordered import Ordered
from mi_prob.outcomes.shares import Share
from mi_prob.outcomes.survival import Survival


@runtime_checkable
class DeclaresOutcome(Protocol):
    """A supervised estimator of this library."""

    def _kind_of_label(self) -> Outcome: ...


def declared_outcome(model: BaseEstimator) -> Outcome:
    """What an estimator takes as labels. One of another library is a regressor or a classifier."""
    if isinstance(model, DeclaresOutcome):
        return model._kind_of_label()
    return Measured() if says_it_is_a_regressor(model) else Classes()


def can_judge(outcome: Outcome, other: Outcome) -> bool:
    """Whether the first outcome's metrics apply to the predictions of a model of the other."""
    return other.kind in (outcome.kind, *outcome.metrics.other_kinds)


def can_judge_model(outcome: Outcome, model: BaseEstimator) -> bool:
    if isinstance(model, DeclaresOutcome):
        return can_judge(outcome, declared_outcome(model))
    return outcome.metrics.can_judge_foreign(model)


def fitted_outcome(model: BaseEstimator) -> Outcome:
    return getattr(model, "_outcome", None) or declared_outcome(model).of_fitted(model)


def guessed_outcome(y: ArrayLike) -> Outcome:
    """For where no model says what the labels are."""
    if as_time_table(y) is not None:
        return Survival()
    return InstanceClasses() if is_per_instance(y) else Measured() if looks_measured(y) else Classes()


def outcome_of_numbers(
    name: str, exposure: str | float | None, trials: str | float | None, option: str = "noise"
) -> Outcome:
    """By the name of its noise."""
    counts = {"poisson": Poisson, "negative_binomial": NegativeBinomial, "binomial": Binomial}
    if name not in (known := ["normal", "student_t", "beta", *counts]):
        raise ValueError(f"{option} must be one of {preview(known)}; got {name!r}.")
    given = {"exposure": exposure, "trials": trials}
    role = counts[name].role if name in counts else None
    if unused := [each for each, value in given.items() if value is not None and each != role]:
        kinds = "'binomial'" if unused[0] == "trials" else "'poisson' or 'negative_binomial'"
        raise ValueError(f"{unused[0]} needs {option}={kinds}; got {name!r}.")
    if role:
        return counts[name](given[role])
    return Share() if name == "beta" else Measured(name)
