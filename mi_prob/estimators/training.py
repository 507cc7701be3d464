"""Checked training data, what a fit to it gives, and the checks of settings that estimators share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from mi_prob._support.checks import check_count, check_not_negative, preview
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.estimators.covariates import group_information, reference_levels
from mi_prob.inference.solver.lanes import Solver
from mi_prob.outcomes import Outcome

WEIGHTS_PER_PASS = 2**21
"""Bags × folds that are fitted side by side."""
CLASS_WEIGHT_WORTH = "class_weight_worth"
"""In a fold's `learned`: the factor under which its class weights add no information."""


@dataclass(frozen=True)
class Training:
    bags: Bags
    encoding: Encoding
    data: Dataset
    outcome: Outcome
    y: np.ndarray
    """As the outcome codes it."""
    groups: np.ndarray | None = None
    working_sets: WorkingSets | None = None
    """For a fit that may be rough, as that of a member of the stack."""

    @classmethod
    def of(cls, bags: Bags, encoding: Encoding, outcome: Outcome, y: np.ndarray, groups: Any = None) -> Training:
        return cls(bags, encoding, Dataset.of(bags, encoding, *outcome.further_data(bags)), outcome, y, groups)

    def fold(self, weights: np.ndarray) -> Fold:
        """From the user's weights, to which any class weights apply."""
        final = self.outcome.weights(self.y, weights)
        fold = self.weighted(final)
        if getattr(self.outcome, "class_weight", None) is None:
            return fold
        # The information that the weighted labels claim, over the variance of their weighted residuals.
        squares = (self.outcome.residuals(self.y, final) ** 2).reshape(len(final), -1).sum(axis=1)
        worth = (final @ squares) / (final**2 / np.where(weights > 0, weights, 1) @ squares)
        return fold._replace(learned={**fold.learned, CLASS_WEIGHT_WORTH: np.array(worth)})

    def weighted(self, weights: np.ndarray) -> Fold:
        return self._with_covariates(self.outcome.scaled(self.data.fold(weights), self.y))

    def reweighted(self, fold: Fold, weights: np.ndarray) -> Fold:
        """The same bags and scales, with another weight in the likelihood."""
        return self._with_covariates(fold._replace(weights=weights))

    def within(self, outer: Fold, weights: np.ndarray) -> Fold:
        """For comparing settings on parts of a fold: the labels keep the scale that they have in the whole of it."""
        return self._with_covariates(self.data.fold(weights)._replace(target=outer.target, learned=outer.learned))

    def standardised_moments(self, fold: Fold, bags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These bags' (bags, features) means and variances, as the fold's model sees them."""
        count, mean, variance = (part[bags] for part in self.data.moments)
        observed = count / self.data.sizes[bags, None]
        means = (mean - fold.features.mean) * fold.features.inverse_scale * observed
        return means, variance * fold.features.inverse_scale**2 * observed

    def varies_in(self, fold: Fold) -> bool:
        """Whether the fold's bags differ in anything that a model sees."""
        has_further_data = bool(self.encoding.per_bag or self.encoding.groups)
        return bool(fold.features.inverse_scale.any() or fold.covariates.inverse_scale.any()) or has_further_data

    def without_labels(self) -> Fold:
        return self._with_covariates(self.outcome.without_labels(self.data.fold(np.ones(len(self.y)))), np.zeros(()))

    def _with_covariates(self, fold: Fold, information: Any = None) -> Fold:
        learned = {**fold.learned, **reference_levels(self.encoding, fold)}
        if self.encoding.groups:
            information = self.outcome.information(self.y, fold) if information is None else information
            learned |= group_information(self.encoding, self.data, fold, fold.weights * information)
        return fold._replace(learned=learned)


class FoldResult(NamedTuple):
    """What fitting one fold gave."""

    state: Any
    warning: str | None = None
    """Why the fit cannot be trusted, if it cannot."""
    attributes: Mapping[str, Any] = {}
    """Settings that the fit chose, by their public names."""
    posterior: Any = None
    caution: str | None = None
    """What the user should know of a fit that did converge."""


def need_a_varying_feature(fold: Fold) -> None:
    if not fold.features.inverse_scale.any():
        raise ValueError("No feature varies among the training bags, so there is nothing to learn from.")


def refuse_covariates(estimator: Any, bags: Bags) -> None:
    if bags.covariates is not None:
        raise ValueError(
            f"{type(estimator).__name__} cannot use covariates, but the bags have {preview(bags.covariates)}."
        )


def solver_of(estimator: Any, seed: int) -> Solver:
    n_starts = check_count(getattr(estimator, "n_starts", 1), "n_starts")
    return Solver(check_count(estimator.max_iter, "max_iter"), check_not_negative(estimator.tol, "tol"), seed, n_starts)


def as_seed(random_state: Any, estimator: Any = None) -> int:
    """An integer is its own seed, so that a fold and a separate fit make the same choices. None is the estimator's."""
    random_state = getattr(estimator, "random_state", None) if random_state is None else random_state
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int((np.random.RandomState() if random_state is None else check_random_state(random_state)).randint(2**31))
