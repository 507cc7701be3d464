"""The members that are estimators of their own, and are held out by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from mi_prob._support.progress import silent
from mi_prob._support.routing import final_with_bags, fit_keyword, fit_with, innermost
from mi_prob.bags import Bags
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.held_out import fit_copy, fit_folds
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.estimators.training import Training
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.outcomes import Outcome, can_judge_model, declared_outcome

_SHARE_IN_LARGE_BAGS = 1 / 8
# A tree or a vote gives probabilities of exactly 0, on which one mistake would cost the member all its weight.
_LEAST_PROBABILITY = 1e-4
# In standard deviations of the scores. A forest learns its bags by heart, but is not that wrong about new ones.
_MOST_OPTIMISM = 0.75


class MemberSpec(NamedTuple):
    assumption: str
    estimator: BaseEstimator
    against_rest: Sequence[int] = ()
    """The codes of the classes that each get a copy of the estimator. Without any, one copy gets the labels."""
    is_rough: bool = False
    """Whether it takes working sets of large bags and stops early on purpose, so that its warnings say nothing."""


def checked_member(estimator: BaseEstimator, name: str, outcome: Outcome) -> BaseEstimator:
    """A copy of a user's estimator, if it can predict these labels."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise ValueError(f"A member must be an estimator, or in a list a built-in member's name; got {estimator!r}.")
    method = "predict_proba" if "predict_proba" in outcome.methods else "predict"
    if not can_judge_model(outcome, innermost(estimator)) or not hasattr(estimator, method):
        raise ValueError(f"The member {name!r} must be a model of {outcome.kind} that has {method}.")
    if outcome.reserved != declared_outcome(innermost(estimator)).reserved:
        raise ValueError(
            f"The member {name!r} must be an MIRegression with the same exposure= or trials= as the stack."
        )
    if type(estimator).__module__.startswith("sklearn") and not any(map(_reads_bags, estimator.get_params().values())):
        raise ValueError(f"The member {name!r} takes rows, not bags. Use make_pipeline(mi.BagSummary(), {name}).")
    return clone(estimator)


def _reads_bags(part: Any) -> bool:
    return hasattr(part, "func") or (hasattr(part, "fit") and not type(part).__module__.startswith("sklearn"))


class EstimatorMember(NamedTuple):
    models: list[BaseEstimator]
    against_rest: list[int]

    @classmethod
    def fit(cls, spec: MemberSpec, training: Training, distinct: DistinctBags) -> HeldOutMember:
        outcome = training.outcome
        estimator = spec.estimator
        labels = [training.y == code for code in spec.against_rest] or [outcome.as_given(training.y)]
        is_batch = isinstance(estimator, BagEstimator) and estimator._batches_folds and estimator._has_usual_methods()
        if is_batch and resolve_inference(getattr(estimator, "inference", "map")) is MAP:
            fits = [_as_lanes(spec, training, distinct, own) for own in labels]
        else:
            fits = [_one_by_one(estimator, _without_equal_weights(distinct), own[distinct.used]) for own in labels]
        member = cls([fit.model for fit in fits], list(spec.against_rest))

        def as_scores(values: Sequence[Any]) -> np.ndarray:
            return member._as_scores(values, outcome, distinct.training.bags)[distinct.positions]

        held_out = as_scores([fit.held_out for fit in fits])
        in_sample = None if fits[0].in_sample is None else as_scores([fit.in_sample for fit in fits])
        return HeldOutMember(member, held_out, in_sample, None if spec.is_rough else fits[0].warning)

    def scores(self, bags: Bags, outcome: Outcome) -> np.ndarray:
        """(bags, scores)"""
        return self._as_scores([_values(model, bags) for model in self.models], outcome, bags)

    def in_sample_scores(self, bags: Bags, outcome: Outcome, held_out: np.ndarray) -> np.ndarray:
        """Of training bags that have these held-out scores."""
        scores = self.scores(bags, outcome)
        if isinstance(self.models[0], LabelModel):
            return scores
        most = _MOST_OPTIMISM * held_out.std()
        return np.clip(scores, held_out - most, held_out + most)

    def _as_scores(self, values: Sequence[np.ndarray], outcome: Any, bags: Bags) -> np.ndarray:
        """From each model's predictions, or its log probabilities in the order of its `classes_`."""
        if not outcome.is_classification:
            expected = values[0] if values[0].ndim == 1 else values[0][:, outcome.order]
            return outcome.scores_from(expected, bags)[:, None]
        logits = np.zeros((len(values[0]), outcome.n_classes)) if self.against_rest else values[0][:, outcome.order]
        for code, own in zip(self.against_rest, values, strict=False):
            logits[:, code] = own[:, 1] - own[:, 0]
        return logits - logits.mean(axis=1, keepdims=True) if outcome.shape else np.diff(logits, axis=1)

    def contributions(self, bags: Bags, outcome: Any, score: int, baseline: float) -> np.ndarray | float:
        """Each instance's, to that score's departure from the baseline; 0 if the member cannot tell."""
        model = self.models[0]
        label = None
        sign = 1
        final = final_with_bags(model, None)[0]
        if outcome.shape and self.against_rest:
            model = self.models[score]
        elif outcome.shape:
            label = outcome.labels(score)
        elif self.against_rest:
            sign = 1 if self.against_rest[0] else -1
        elif outcome.is_classification and hasattr(final, "pos_label_"):
            sign = 1 if final.pos_label_ == outcome.pos_label else -1
        # A model of unordered classes has no one score that rises with a grade.
        if not hasattr(final, "explain") or declared_outcome(final).kind != outcome.kind:
            return 0.0
        final, seen = final_with_bags(model, _as_taken_by(model, bags))
        table = final.explain(seen, label=label, baseline=sign * baseline)
        return sign * table.contribution.to_numpy() if len(table) == bags.sizes.sum() else 0.0


class HeldOutMember(NamedTuple):
    member: EstimatorMember
    held_out: np.ndarray
    """The distinct bags' scores."""
    in_sample: np.ndarray | None
    """Their scores under the fit to all of them, where that came at no cost."""
    warning: str | None
    """Of the fit to all the bags."""


class _Fitted(NamedTuple):
    """One copy of an estimator, with its predictions of the training bags."""

    model: BaseEstimator
    held_out: np.ndarray
    in_sample: np.ndarray | None = None
    warning: str | None = None


def _as_lanes(spec: MemberSpec, given: Training, distinct: DistinctBags, labels: Any) -> _Fitted:
    """The inner folds and the fit to all the bags are one batch."""
    estimator: Any = spec.estimator
    training = estimator._read(_as_taken_by(estimator, given.bags), labels, given.groups)
    data = training.data.sharing(given.data)
    count = len(labels)
    kept = [distinct.among(count, distinct.held_out_in != k) for k in range(distinct.held_out_in.max() + 1)]
    # An inner fold may lack a class that has one bag, so only the whole is checked.
    whole = training.fold(distinct.among(count, distinct.fold.weights))
    folds = [*(training.within(whole, whole.weights * own) for own in kept), whole]
    settings = estimator._settings_for(training)
    if spec.is_rough:
        # In large bags a lesion may be tiny, and takes longer to find. But there a step costs little beside the rest.
        is_large = given.working_sets is not None and given.working_sets.share <= _SHARE_IN_LARGE_BAGS
        steps = settings.solver.max_iter * (2 if is_large else 1)
        settings = replace(settings, solver=settings.solver.rough(steps))
        training = replace(training, working_sets=given.working_sets)
    runs = fit_folds(estimator, settings, training, folds, lambda fold: fold, silent)
    results = list(chain.from_iterable(runs))
    values = estimator._predict_folds([each.state for each in results], data.at_mean_covariates().sharing(data))
    return _Fitted(
        model=estimator._fitted_clone(training, results[-1]),
        held_out=_by_class(values[distinct.held_out_in, distinct.used], training.outcome),
        in_sample=_by_class(values[-1, distinct.used], training.outcome) if isinstance(estimator, LabelModel) else None,
        warning=results[-1].warning,
    )


def _one_by_one(estimator: Any, distinct: DistinctBags, labels: Any) -> _Fitted:
    bags = _as_taken_by(estimator, distinct.training.bags)
    groups = distinct.training.groups
    weights = None if (distinct.fold.weights == 1).all() else distinct.fold.weights
    if weights is not None and not fit_keyword(estimator, "sample_weight"):
        raise ValueError("It takes no sample_weight, but the bags or their classes have weights.")
    whole = fit_with(clone(estimator), bags, labels, sample_weight=weights, groups=groups)
    values = []
    for k in range(distinct.held_out_in.max() + 1):
        train, test = np.flatnonzero(distinct.held_out_in != k), np.flatnonzero(distinct.held_out_in == k)
        model = fit_copy(estimator, bags, labels, train, sample_weight=weights, groups=groups)
        if len(getattr(model, "classes_", ())) < len(getattr(whole, "classes_", ())):
            raise ValueError("It is fitted to parts of the bags, so every class needs at least two bags or groups.")
        values.append(_values(model, bags[test]))
    return _Fitted(whole, np.concatenate(values)[np.argsort(np.argsort(distinct.held_out_in, kind="stable"))])


def _without_equal_weights(distinct: DistinctBags) -> DistinctBags:
    """Copies make equal weights less than 1, and not every estimator takes weights."""
    fold = distinct.fold
    if np.ptp(fold.weights):
        return distinct
    return distinct._replace(fold=fold._replace(weights=np.ones(len(fold.weights))))


def _values(model: BaseEstimator, bags: Bags) -> np.ndarray:
    bags = _as_taken_by(model, bags)
    if isinstance(model, LabelModel):
        return _by_class(model._predict(model._dataset(bags).at_mean_covariates()), model._outcome)
    if not hasattr(model, "classes_"):
        return np.asarray(model.predict(bags), float).reshape(len(bags))
    if isinstance(model, BagEstimator):
        return model.predict_log_proba(bags)
    return np.log(np.maximum(model.predict_proba(bags), _LEAST_PROBABILITY))


def _by_class(values: np.ndarray, outcome: Any) -> np.ndarray:
    return values[:, outcome.codes] if values.ndim > 1 else values


def _as_taken_by(model: BaseEstimator, bags: Bags) -> Bags:
    """The covariates' effects are the stack's to add. So a member gets them only if they can be taken out again."""
    if isinstance(model, LabelModel) or bags.covariates is None:
        return bags
    plain = Bags(bags)
    plain.covariates = None
    return plain
