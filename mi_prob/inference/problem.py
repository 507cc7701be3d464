"""What the engine needs of a model of labels, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mi_prob.batch import Batch, Dataset, Encoding, Fold, Layout
from mi_prob.inference.calls import Call, PerProblem
from mi_prob.inference.compiling import on_device
from mi_prob.inference.density import Sampling
from mi_prob.inference.sites import Params
from mi_prob.inference.solver.minimise import Status
from mi_prob.outcomes import Outcome

# Instances × problems in one pass. A few dozen float64 arrays of this size are alive at a time.
_CELLS_PER_PASS = 2**20
_MOST_LANES, _FOLDS_OF_ONE_FIT = 128, 6


@dataclass(frozen=True)
class Problem:
    """A model of labels. Subclasses say where its fit starts and how to report its parameters."""

    model: Callable[..., Any]
    hyper: dict[str, Any]
    """The model's keyword arguments. A `PerProblem` leaf has one value per fold."""
    outcome: Outcome

    @property
    def needs_only_bag_means(self) -> bool:
        """Whether the likelihood sees a bag only through the mean of `batch.dot`, so that a fit needs no instances."""
        return False

    @property
    def runs_in_blocks(self) -> bool:
        """Whether point estimates can take large data a block at a time, in place of one float64 copy of it."""
        return False

    @property
    def sees_only_sums(self) -> bool:
        """Whether it sees instances only through sums over their bags, so that a row can count as many or as none."""
        return False

    @property
    def runs_on_working_sets(self) -> bool:
        """Whether it sees only sums, and can say by `emphasis` which instances matter."""
        return False

    @property
    def starts_on_working_sets(self) -> bool:
        """Whether its starts are so costly that an exact fit should begin with a rough one."""
        return False

    def emphasis(self, params: Params) -> np.ndarray:
        """(..., features), or empty: an instance matters by the softmax in its bag of its products with these."""
        raise NotImplementedError

    @property
    def is_nonparametric(self) -> bool:
        """Whether it is meant to come close to any truth, and so claims to have the form of none."""
        return False

    @property
    def records_bag_scores(self) -> bool:
        """Whether the model, given `bag_scores=True`, records its pooled scores as the site "bag_score"."""
        return False

    def level(self, fold: Fold) -> Any:
        """What the likelihood adds to every score."""
        return self.outcome.level(fold)

    def with_hyper(self, **changes: Any) -> Self:
        return replace(self, hyper=self.hyper | changes)

    def for_prediction(self) -> Self:
        return self

    def with_plain_sites(self) -> Self:
        """For draws that hold the derived sites too: the same predictions, under any priors."""
        return self

    def prepare(self, data: Dataset) -> Dataset:
        """The bags as the model sees them."""
        return data

    def call(self, layout: Layout, fold: Fold, y: np.ndarray | None = None) -> Call:
        """A fold with a leading axis stands for that many problems."""
        batch, labels = self.arguments(layout, fold, y)
        return Call.of(self.model, on_device(batch), labels, self.hyper)

    def arguments(self, layout: Layout, fold: Fold, y: np.ndarray | None) -> tuple[Batch, Any]:
        """The batch and the labels, as the model takes them."""
        are_many = fold.weights.ndim > 1
        labels: Any = None
        if y is not None and are_many and fold.target is not None:
            labels = PerProblem.each(np.stack([self.outcome.observations(layout, own) for own in fold.standardised(y)]))
        elif y is not None:
            labels = self.outcome.observations(layout, fold.standardised(y))
        return layout.batch(fold, PerProblem.each if are_many else np.asarray), labels

    def starts(self, target: Any, folds: Sequence[Fold]) -> list[Params]:
        """Per fold, values of some sites with a leading axis of starts, from the bags of positive weight only."""
        return [{} for _ in folds]

    def as_used(self, params: Params, fold: Fold) -> Params:
        """The sites' values that the likelihood sees, if the model overwrites any."""
        return params

    def counted_in_prior(self, log_priors: Params) -> Params:
        """Without the entries that the model overwrites."""
        return log_priors

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        """Undo the standardisation, for parameters with a leading axis of draws."""
        return params

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        return self.outcome.instance_scores(recorded, fold)

    def without_label_switching(self, params: Params) -> Params:
        """Undo label switching, so that draws are comparable."""
        return params

    def dims(self, params: Params, encoding: Encoding) -> Mapping[str, Sequence[str | None]]:
        """The names of the parameters' axes."""
        return {}

    def axes(self, fold: Fold, encoding: Encoding) -> dict[str, tuple[Any, Any]]:
        """Each named axis's labels, and which of its entries the model has."""
        is_reference = fold.learned.get("reference", -1) == np.arange(len(fold.covariates.mean))
        return {
            "group": (list(encoding.groups), slice(None)),
            "level": (encoding.group_names, slice(None)),
            "feature": (encoding.features.encoded_names, fold.features.inverse_scale > 0),
            "covariate": (encoding.covariates.encoded_names, (fold.covariates.inverse_scale > 0) & ~is_reference),
        } | {name: (labels, slice(None)) for name, labels in self.outcome.axes.items()}


P = TypeVar("P", bound=Problem, covariant=True)


class Fit(NamedTuple):
    """Every parameter has a leading axis of draws, of length 1 for a point estimate."""

    params: dict[str, np.ndarray]
    fold: Fold
    objective: float = np.nan
    status: Status = Status.SMALL_GRADIENT
    n_iter: int = 0
    sampling: Sampling | None = None
    """None for a point estimate."""

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.params.values())))


def lanes_for(n_rows: int, cells: int = _CELLS_PER_PASS) -> int:
    """How many problems or draws to run side by side on data of this size."""
    return int(np.clip(cells // n_rows, 1, _MOST_LANES))


def padding_for(n_folds: int) -> int:
    """Size classes per octave.

    One fit, perhaps with inner folds, is usually one of many on similar data, as in scikit-learn's cross-validation.
    It gains most from sharing compiled code. A larger batch of folds gains more from having little padding.
    """
    return 2 if n_folds <= _FOLDS_OF_ONE_FIT else 16
