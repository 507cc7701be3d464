"""What both stacks share: fitting the members, combining them, and explaining the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_count, preview
from mi_prob._support.progress import Report
from mi_prob._support.routing import final_step
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.explain.request import Explanation, Question, adding_up
from mi_prob.estimators.training import FoldResult, Training, as_seed, need_a_varying_feature
from mi_prob.stack.cases import Cases
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DESCRIPTIONS, Described
from mi_prob.stack.estimator_members import HeldOutMember, MemberSpec, ZooMember
from mi_prob.stack.fitted import Stack
from mi_prob.stack.losses import Loss
from mi_prob.stack.regressions import Targets, ridge
from mi_prob.stack.saving import export_stack, restore_stack

_ALL_BUILT_IN, _LONGEST_NAME = "default", 80


class StackModel(BagEstimator):
    """A subclass states the built-in estimators, the loss, and which bags the others are measured against."""

    _batches_folds = False
    _state: Stack

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        raise NotImplementedError

    def _loss(self, cases: Cases) -> Loss:
        raise NotImplementedError

    def _is_reference(self, loss: Loss) -> np.ndarray:
        """(cases, scores)"""
        raise NotImplementedError

    def _as_member(self, estimator: Any, name: str) -> Any:
        """A user's estimator, checked."""
        raise NotImplementedError

    def _fit(self, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        seed, most = as_seed(self.random_state), check_count(self.max_prototypes, "max_prototypes")
        alike: dict[int, list[int]] = {}
        for k, fold in enumerate(folds):
            need_a_varying_feature(fold)
            alike.setdefault(int(np.count_nonzero(fold.features.inverse_scale)), []).append(k)
        results = {}
        for n_features, positions in alike.items():
            plans = self._plans(training, n_features)
            each = [Cases.of(training, folds[k], np.random.default_rng(seed)) for k in positions]
            zoo, share = {}, len(each) / len(folds) / (1 + sum(map(bool, plans.values())))
            for name in filter(plans.get, plans):
                zoo[name] = _fit_member(name, plans[name], training, each)
                report(share)
            for place, (k, cases) in enumerate(zip(positions, each, strict=True)):
                results[k] = self._combine(plans, {name: own[place] for name, own in zoo.items()}, cases, most, seed)
                report(share / len(each))
        return [results[k] for k in range(len(folds))]

    def _can_batch_folds(self, bags: Bags) -> bool:
        """On disk, the folds' instance models share their passes. In memory, each fold would hold its own bags."""
        return bags.on_disk and type(self).fit is BagEstimator.fit

    def _predict_folds(self, states: Sequence[Any], data: Dataset) -> Any:
        """Describing a bag is costly, so each fold is left to predict only its own test bags."""
        return [None] * len(states)

    def _combine(
        self, plans: dict[str, Any], judged: dict[str, HeldOutMember], cases: Cases, most: int, seed: int
    ) -> FoldResult:
        fold = cases.fold
        loss, target = self._loss(cases), fold.target or Scaling(np.zeros(1), np.ones(1))
        shares = self._is_reference(loss).T * cases.weights
        shares /= shares.sum(axis=1, keepdims=True)
        held_out: dict[str, np.ndarray] = {}
        described, residuals = None, _unexplained(loss, cases)
        if names := [name for name, plan in plans.items() if plan is None]:
            described, held_out = Described.fit(names, cases, residuals, shares, most, seed)
        held_out |= {name: target.apply(own.held_out) for name, own in judged.items()}
        zoo = {name: own.member for name, own in judged.items()}
        warnings = [f"In the member {name!r}: {own.warning}" for name, own in judged.items() if own.warning]
        scores = np.stack([held_out[name] for name in plans], axis=2)
        combiner = Combiner.fit(
            scores, cases.covariates, replace(loss, weights=loss.weights * cases.worth(residuals, scores))
        )
        assumptions = {name: (plan or DESCRIPTIONS[name]).assumption for name, plan in plans.items()}
        errors = combiner.predict(scores, cases.covariates) - loss.y
        learned = (fold.covariates, target, np.tensordot(shares, scores, 1), errors, cases.weights)
        return FoldResult(Stack(assumptions, described, zoo, combiner, *learned), "\n".join(warnings) or None)

    def _plans(self, training: Training, n_features: int) -> dict[str, Any]:
        """By name; None for a description."""
        built_in: dict[str, Any] = dict.fromkeys(DESCRIPTIONS) | self._instance_models(training, n_features)
        given = [_ALL_BUILT_IN] if self.members is None else self.members
        given = list(given.items()) if isinstance(given, Mapping) else given
        if not isinstance(given, list | tuple) or not given:
            raise ValueError(f"members must be a list of estimators or names, or a dict of estimators; got {given!r}.")
        plans: list[tuple[str, Any]] = []
        for member in given:
            if not isinstance(member, str):
                is_named = isinstance(member, tuple) and len(member) == 2
                name, estimator = member if is_named else (_one_line(member), member)
                plans.append((str(name), MemberSpec(_one_line(estimator), self._as_member(estimator, name))))
            elif member == _ALL_BUILT_IN:
                plans += built_in.items()
            elif member in built_in:
                plans.append((member, built_in[member]))
            else:
                raise ValueError(f"There is no member {member!r}. Choose from {', '.join([_ALL_BUILT_IN, *built_in])}.")
        if (names := pd.Index([name for name, _ in plans])).has_duplicates:
            raise ValueError(f"Members need names of their own; repeated: {preview(names[names.duplicated()])}.")
        return dict(plans)

    def _members_scores(self, bags: Bags, data: Dataset) -> np.ndarray:
        """(bags, scores, members)"""
        stack = self._state
        found = {} if stack.described is None else stack.described.scores(data)
        with resampling():  # The stack has warned of what training lacked.
            found |= {name: stack.target.apply(own.scores(bags, self._outcome)) for name, own in stack.zoo.items()}
        return np.stack([found[name] for name in stack.assumptions], axis=2)

    def _inputs(self, bags: Any) -> tuple[np.ndarray, np.ndarray]:
        """Of the combiner."""
        check_is_fitted(self)
        data = self._dataset(bags := as_bags(bags))
        return self._members_scores(bags, data), self._state.covariates.apply(data.covariates)

    def _as_score(self, combined: np.ndarray, column: Any) -> np.ndarray:
        """What the contributions add up to."""
        raise NotImplementedError

    def _scores_start_at(self, predictions: np.ndarray, usual: float) -> np.ndarray:
        """For each bag, the score of an instance that contributes nothing."""
        raise NotImplementedError

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        stack, own = self._state, question.column if self._outcome.shape else 0
        scores = np.concatenate([stack.references[own][None], self._members_scores(bags, data)])
        combined = stack.combiner.predict(scores, np.zeros((len(scores), data.covariates.shape[1])))
        [usual], predictions = np.split(self._as_score(combined, question.column), [1])
        contributions = adding_up(self._contributions(bags, data, own), predictions - usual, data)
        starts, sizes = (
            np.repeat(each, data.sizes) for each in (self._scores_start_at(predictions, usual), data.sizes)
        )
        baseline = usual if question.baseline is None else question.baseline
        columns = {"score": starts + sizes * contributions, "contribution": contributions + (usual - baseline) / sizes}
        return Explanation(baseline, columns)

    def _contributions(self, bags: Bags, data: Dataset, score: int) -> np.ndarray:
        """The members' own, weighted. What a member cannot trace to instances is missing from them."""
        stack, outcome = self._state, self._outcome
        width, unit = len(stack.references), 1 / stack.target.inverse_scale.item()
        direction = (width * np.eye(width)[score] - 1) / (width - 1) if outcome.shape else np.ones(1)
        weights = dict(zip(stack.assumptions, stack.combiner.of_members, strict=True))
        references = dict(zip(weights, stack.target.mean + unit * (direction @ stack.references[score]), strict=True))
        total = np.zeros(len(data.features))
        if stack.described is not None:
            total += unit * stack.described.contributions(data, weights, score, direction)
        with resampling():
            for name in filter(weights.get, stack.zoo):
                total += weights[name] * stack.zoo[name].contributions(bags, outcome, score, references[name])
        return total

    @property
    def weights_(self) -> pd.Series:
        """Each member's weight. They add up to 1."""
        check_is_fitted(self)
        return pd.Series(self._state.combiner.weights, pd.Index(self._state.assumptions, name="member"), name="weight")

    def summary(self) -> pd.DataFrame:
        """One row per member, the heaviest first: its `weight`, its `gain` and the `assumption` that it stands for.

        The gain is the log-likelihood of the held-out training bags under that member alone, less that under a model
        without instances. A gain below 4 is often chance. Members that are alike share their weight.
        """
        table = self.weights_.to_frame().assign(
            gain=self._state.combiner.gains, assumption=[*self._state.assumptions.values()]
        )
        return table.sort_values(["weight", "gain"], ascending=False)

    def _publish(self) -> None:
        stack = self._state
        coef = stack.combiner.of_covariates * stack.covariates.inverse_scale / stack.target.inverse_scale
        self.covariate_coef_ = self._outcome.as_attribute(coef if self._outcome.shape else coef[0])
        self.covariate_mean_, self.signal_ = stack.covariates.mean, stack.combiner.signal
        self.estimators_ = {name: own.models[0] for name, own in stack.zoo.items() if len(own.models) == 1}

    _not_saved = ("estimators_",)

    def _export_state(self) -> dict[str, Any]:
        return export_stack(self._state)

    def _restore_state(self, saved: dict[str, Any]) -> Stack:
        self._state = restore_stack(saved)
        self._publish()
        return self._state


def _fit_member(name: str, plan: MemberSpec, training: Training, folds: Sequence[Cases]) -> list[HeldOutMember]:
    try:
        with resampling():
            judged = ZooMember.fit(plan, training, folds)
        if not all(np.isfinite(own.held_out).all() for own in judged):
            raise ValueError("Some of its held-out predictions are not finite.")
    except ValueError as error:
        raise ValueError(f"The member {name!r} cannot be fitted. {error}") from error
    return judged


def _unexplained(loss: Loss, cases: Cases) -> np.ndarray:
    """The labels less their regression on the covariates, so that a description gets no credit for those."""
    y = loss.y - np.average(loss.y, axis=0, weights=cases.weights)
    if not cases.covariates.shape[1]:
        return y
    return y - ridge(cases.covariates, Targets(y, cases.weights, cases.blocks))[0].predict(cases.covariates)


def _one_line(estimator: Any) -> str:
    text = " ".join(repr(final_step(estimator)).split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 4]}...)"
