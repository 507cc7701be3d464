"""What all stacks share: fitting the members, combining them, and explaining the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob._support.progress import Report
from mi_prob._support.routing import final_step
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.descriptors.descriptions import DESCRIPTIONS
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.explain.request import Explanation, Question, adding_up
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, as_seed, need_a_varying_feature
from mi_prob.outcomes import Outcome
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DescriptorMembers
from mi_prob.stack.effective_size import effective_share
from mi_prob.stack.estimator_members import EstimatorMember, HeldOutMember, MemberSpec, checked_member
from mi_prob.stack.fitted import FittedStack
from mi_prob.stack.labels.base import HeldOut, Inputs, Labels
from mi_prob.stack.saving import export_stack, restore_stack

_ALL_BUILT_IN = "default"
_LONGEST_NAME = 80
_MOST_IN_SAMPLE = 200
"""So many training bags are enough to show how far a label moves its own bag's scores."""

Specs = dict[str, MemberSpec | None]
"""By member; None for a description."""


class StackModel(BagEstimator):
    """A subclass states its outcome, its built-in estimators, and the `Labels` that suit the outcome."""

    _batches_folds = False
    _state: FittedStack

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        raise NotImplementedError

    def _labels(self, outcome: Outcome) -> Labels:
        raise NotImplementedError

    def _as_member(self, estimator: BaseEstimator, name: str) -> BaseEstimator:
        """A user's estimator, checked."""
        return checked_member(estimator, name, self._kind_of_label())

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        seed = as_seed(self.random_state)
        max_prototypes = check_count(self.max_prototypes, "max_prototypes")
        [fold] = folds
        need_a_varying_feature(fold)
        specs = self._specs(training, int(np.count_nonzero(fold.features.inverse_scale)))
        of_estimators = {name: spec for name, spec in specs.items() if spec}
        training = replace(training, working_sets=WorkingSets.of(training.data, fold))
        distinct = DistinctBags.of(training, fold, np.random.default_rng(seed))
        progress = 1 / (1 + len(of_estimators))
        fits = {}
        for name, spec in of_estimators.items():
            fits[name] = _fit_member(name, spec, training, distinct)
            report(progress)
        result = self._combine(specs, fits, distinct, max_prototypes, seed)
        report(progress)
        return [result]

    def _combine(
        self, specs: Specs, fits: dict[str, HeldOutMember], distinct: DistinctBags, max_prototypes: int, seed: int
    ) -> FoldResult:
        labels = self._labels(distinct.training.outcome)
        loss = labels.loss(distinct)
        label_scaling = distinct.fold.target or Scaling(np.zeros(1), np.ones(1))
        reference_shares = labels.is_reference(loss).T * distinct.weights
        reference_shares /= reference_shares.sum(axis=1, keepdims=True)
        residuals = labels.responses(loss, distinct)
        descriptors = None
        held_out: dict[str, np.ndarray] = {}
        in_sample: dict[str, np.ndarray] = {}
        if names := [name for name, spec in specs.items() if spec is None]:
            descriptors, held_out, in_sample = DescriptorMembers.fit(
                names, distinct, residuals, reference_shares, max_prototypes, seed, _MOST_IN_SAMPLE
            )
        held_out |= {name: label_scaling.apply(fit.held_out) for name, fit in fits.items()}
        in_sample |= {name: fit.in_sample[:_MOST_IN_SAMPLE] for name, fit in fits.items() if fit.in_sample is not None}
        scores = np.stack([held_out[name] for name in specs], axis=2)
        loss = loss.times(effective_share(distinct.weights, distinct.groups, residuals, scores))
        combiner = Combiner.fit(scores, distinct.covariates, loss)
        if (dispersion := loss.dispersion(combiner.predict(scores, distinct.covariates), combiner.sites)) > 1:
            loss = loss.times(1 / dispersion)
            combiner = Combiner.fit(scores, distinct.covariates, loss)
        stack = FittedStack(
            assumptions={name: (spec or DESCRIPTIONS[name]).assumption for name, spec in specs.items()},
            descriptors=descriptors,
            estimators={name: fit.member for name, fit in fits.items()},
            combiner=combiner,
            covariate_scaling=distinct.fold.covariates,
            label_scaling=label_scaling,
            references=np.tensordot(reference_shares, scores, 1),
            bag_weights=distinct.weights,
        )
        with_own_labels = partial(_in_sample_scores, stack, distinct, scores, in_sample)
        stack = labels.completed(stack, HeldOut(distinct, loss, scores, with_own_labels))
        warnings = [f"In the member {name!r}: {fit.warning}" for name, fit in fits.items() if fit.warning]
        return FoldResult(stack, "\n".join(warnings) or None)

    def _specs(self, training: Training, n_features: int) -> Specs:
        built_in: Specs = {**dict.fromkeys(DESCRIPTIONS), **self._instance_models(training, n_features)}
        given = [_ALL_BUILT_IN] if self.members is None else self.members
        given = list(given.items()) if isinstance(given, Mapping) else given
        if not isinstance(given, list | tuple) or not given:
            raise ValueError(f"members must be a list of estimators or names, or a dict of estimators; got {given!r}.")
        specs: list[tuple[str, MemberSpec | None]] = []
        for member in given:
            if not isinstance(member, str):
                is_named = isinstance(member, tuple) and len(member) == 2
                name, estimator = member if is_named else (_one_line(member), member)
                specs.append((str(name), MemberSpec(_one_line(estimator), self._as_member(estimator, name))))
            elif member == _ALL_BUILT_IN:
                specs += built_in.items()
            elif member in built_in:
                specs.append((member, built_in[member]))
            else:
                raise ValueError(f"There is no member {member!r}. Choose from {', '.join([_ALL_BUILT_IN, *built_in])}.")
        if (names := pd.Index([name for name, _ in specs])).has_duplicates:
            raise ValueError(f"Members need names of their own; repeated: {preview(names[names.duplicated()])}.")
        return dict(specs)

    def _members_scores(self, bags: Bags, data: Dataset) -> np.ndarray:
        """(bags, scores, members)"""
        stack = self._state
        found = {} if stack.descriptors is None else stack.descriptors.scores(data)
        with resampling():  # The stack has warned of what training lacked.
            for name, member in stack.estimators.items():
                found[name] = stack.label_scaling.apply(member.scores(bags, self._outcome))
        return np.stack([found[name] for name in stack.assumptions], axis=2)

    def _inputs(self, bags: Any) -> Inputs:
        check_is_fitted(self)
        data = self._dataset(bags := as_bags(bags))
        covariates = self._state.covariate_scaling.apply(data.covariates)
        return Inputs(self._members_scores(bags, data), covariates, data.per_bag)

    def _expectation(self, bags: Any) -> np.ndarray:
        inputs = self._inputs(bags)
        return self._labels(self._outcome).expectation(self._state, inputs)

    def _intervals(self, bags: Any, prob: float) -> np.ndarray:
        check_probability(prob, "prob")
        inputs = self._inputs(bags)
        return self._labels(self._outcome).interval(self._state, inputs, prob)

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """`explain`'s score, as one array per bag. A bag's mean score is its own, at the mean covariates.

        For counts the scores become rates or probabilities, as in `MIRegression`.
        """
        bags = as_bags(bags)
        scores = self.explain(bags).score.to_numpy()
        return bags.split(self._labels(self._outcome).instance_values(self._state, scores))

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        stack = self._state
        labels = self._labels(self._outcome)
        score = question.column if self._outcome.shape else 0
        scores = np.concatenate([stack.references[score][None], self._members_scores(bags, data)])
        combined = stack.combiner.predict(scores, np.zeros((len(scores), data.covariates.shape[1])))
        [usual], predictions = np.split(labels.as_score(stack, combined, question.column), [1])
        contributions = adding_up(self._contributions(bags, data, score), predictions - usual, data)
        starts = np.repeat(labels.scores_start_at(predictions, usual), data.sizes)
        sizes = np.repeat(data.sizes, data.sizes)
        baseline = usual if question.baseline is None else question.baseline
        columns = {"score": starts + sizes * contributions, "contribution": contributions + (usual - baseline) / sizes}
        return Explanation(baseline, columns)

    def _contributions(self, bags: Bags, data: Dataset, score: int) -> np.ndarray:
        """The weighted sum of the members' own. Members without instance scores contribute 0."""
        stack = self._state
        outcome = self._outcome
        width = len(stack.references)
        unit = 1 / stack.label_scaling.inverse_scale.item()
        direction = (width * np.eye(width)[score] - 1) / (width - 1) if outcome.shape else np.ones(1)
        weights = dict(zip(stack.assumptions, stack.combiner.of_members, strict=True))
        of_members = stack.label_scaling.mean + unit * (direction @ stack.references[score])
        references = dict(zip(weights, of_members, strict=True))
        total = np.zeros(len(data.features))
        if stack.descriptors is not None:
            total += unit * stack.descriptors.contributions(data, weights, score, direction)
        with resampling():
            for name in filter(weights.get, stack.estimators):
                total += weights[name] * stack.estimators[name].contributions(bags, outcome, score, references[name])
        return total

    @property
    def weights_(self) -> pd.Series:
        """Each member's weight. They add up to 1."""
        check_is_fitted(self)
        return pd.Series(self._state.combiner.weights, pd.Index(self._state.assumptions, name="member"), name="weight")

    def summary(self) -> pd.DataFrame:
        """One row per member, the heaviest first: its `weight`, its `gain` and the `assumption` that it stands for.

        The gain is the log-likelihood of the held-out training bags under that member alone, less that under a model
        without instances. A gain below 6 is often chance. Members that are alike share their weight.
        """
        table = self.weights_.to_frame().assign(
            gain=self._state.combiner.gains, assumption=[*self._state.assumptions.values()]
        )
        return table.sort_values(["weight", "gain"], ascending=False)

    def _publish(self) -> None:
        stack = self._state
        coef = stack.combiner.of_covariates * stack.covariate_scaling.inverse_scale / stack.label_scaling.inverse_scale
        self.covariate_coef_ = self._outcome.as_attribute(coef if self._outcome.shape else coef[0])
        self.covariate_mean_ = stack.covariate_scaling.mean
        self.signal_ = stack.combiner.signal
        self.estimators_ = {name: own.models[0] for name, own in stack.estimators.items() if len(own.models) == 1}

    _not_saved = ("estimators_",)

    def _export_state(self) -> dict[str, Any]:
        return export_stack(self._state)

    def _restore_state(self, saved: dict[str, Any]) -> FittedStack:
        self._state = restore_stack(saved)
        self._publish()
        return self._state


def _fit_member(name: str, spec: MemberSpec, training: Training, distinct: DistinctBags) -> HeldOutMember:
    try:
        with resampling():
            fit = EstimatorMember.fit(spec, training, distinct)
        if not np.isfinite(fit.held_out).all():
            raise ValueError("Some of its held-out predictions are not finite.")
    except (TypeError, ValueError) as error:
        raise ValueError(f"The member {name!r} cannot be fitted. {error}") from error
    return fit


def _in_sample_scores(
    stack: FittedStack, distinct: DistinctBags, held_out: np.ndarray, known: Mapping[str, np.ndarray]
) -> np.ndarray:
    """(first bags, scores, members). An estimator without weight is spared the prediction."""
    scores = held_out[:_MOST_IN_SAMPLE].copy()
    # Files are read in their order.
    order = np.argsort(distinct.positions[:_MOST_IN_SAMPLE])
    bags = distinct.training.bags
    bags = bags if len(order) == len(bags) else bags[distinct.positions[order]]
    for k, name in enumerate(stack.assumptions):
        if name in known:
            scores[..., k] = known[name]
        elif stack.combiner.of_members[k]:
            member = stack.estimators[name]
            with resampling():
                scores[order, :, k] = member.in_sample_scores(bags, distinct.training.outcome, held_out[order, :, k])
    return scores


def _one_line(estimator: object) -> str:
    text = " ".join(repr(final_step(estimator)).split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 4]}...)"
