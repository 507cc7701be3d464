"""What evaluation asks about a kind of label. The defaults suit a label that is one number per bag."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, is_regressor
from sklearn.metrics import r2_score

from mi_prob._support.per_bag import check_one_per_bag, check_values
from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.held_out import FoldPredictions, TestSet
from mi_prob.outcomes.metrics.results import CVFigures, Result
from mi_prob.outcomes.metrics.scales import Gain, Scale


class Metrics:
    """New metrics need `figures` and `measure`. Below, `truth` has an entry for each case."""

    figures: ClassVar[tuple[str, ...]]
    """The names of what `measure` returns. The first ranks models, and the last settles ties."""
    kind: ClassVar[str] = "numbers"
    """Of the labels, for messages."""
    higher_is_better: ClassVar[bool] = False
    pools_folds: ClassVar[bool] = True
    """Whether a figure is of all folds' predictions together, or the mean of the folds' own."""
    baseline_name: ClassVar[str] = "mean"
    other_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of outcome, beside their own, whose models these metrics can judge."""

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        raise NotImplementedError

    def details(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        """Further figures for a result's `table`, by which models are not compared."""
        return {}

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        """How the figures get their intervals. One that is not named gets a symmetric interval."""
        return {}

    def scale_of_scorer(self, scorer: str, scales: dict[str, Scale]) -> Scale:
        """For one of scikit-learn's, by its name."""
        return Gain(best=0.0) if scorer.startswith("neg_") else Gain()

    def read(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        """The truth of a new cohort, from labels as the user gives them."""
        values = check_values(y, bags)
        if not np.ptp(values):
            raise ValueError(f"Every bag of the cohort has the label {values[0]:g}, so no prediction can be judged.")
        return values

    def as_columns(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, np.ndarray]:
        return {"truth": truth, "prediction": tested.predicted}

    def score(self, model: BaseEstimator, bags: Bags, y: ArrayLike, weights: np.ndarray | None) -> float:
        """The estimator's `score`, from labels as the user gives them."""
        return r2_score(check_one_per_bag(y, bags, "labels"), model.predict(bags), sample_weight=weights)

    def truth(self, y: np.ndarray) -> np.ndarray:
        """From the labels as the outcome codes them."""
        return y

    def cases(self, bags: Bags, positions: np.ndarray) -> np.ndarray:
        """The cases of the bags at these positions."""
        return positions

    def tested(self, values: np.ndarray) -> FoldPredictions:
        """From values in the form of `Outcome.expectation`."""
        return FoldPredictions(values, values, values)

    def test(self, model: BaseEstimator, bags: Bags) -> FoldPredictions:
        """Through the public methods of any estimator."""
        return self.tested(np.asarray(model.predict(bags), float).reshape(len(bags)))

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        """What can be predicted without features. Of the test cases it reads only what is known before their labels."""
        return self.tested(np.full(len(test_truth), training_truth.mean()))

    def fold_losses(self, scores: pd.DataFrame) -> np.ndarray:
        """What the test of a difference between models compares."""
        return scores[self.figures[0]].to_numpy()

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> Result:
        """`fields` has each figure, also with "_sd" and "baseline_", and what all kinds of result share."""
        return CVFigures(self.figures, self.baseline_name, **fields, predictions=kept)

    def as_seen_by(self, model: BaseEstimator) -> Metrics:
        """With the settings of one of the models under comparison."""
        return self

    def can_judge_foreign(self, model: BaseEstimator) -> bool:
        """An estimator of another library says only whether it is a regressor or a classifier."""
        return says_it_is_a_regressor(model)

    def check_folds(self, truths: Iterable[np.ndarray]) -> None:
        """Refuse folds whose test cases cannot be scored."""

    def comparable(self, sets: list[TestSet], truth: np.ndarray) -> list[TestSet]:
        """The folds' predictions, with rankings that may be pooled."""
        return sets

    def check_scorer(self, scorer: object) -> None:
        """Refuse one of scikit-learn's that does not apply."""

    def replay(self, tested: FoldPredictions, truth: np.ndarray) -> tuple[BaseEstimator, np.ndarray]:
        """A stand-in for the fitted model, and the labels, for scikit-learn's named scorers."""
        return _Replay(tested), truth


def says_it_is_a_regressor(model: BaseEstimator) -> bool:
    """scikit-learn's own test fails for an estimator without tags."""
    return hasattr(model, "__sklearn_tags__") and is_regressor(model)


class _Replay(RegressorMixin, BaseEstimator):
    def __init__(self, tested: FoldPredictions) -> None:
        self.tested = tested

    def predict(self, _: object) -> np.ndarray:
        return self.tested.predicted
