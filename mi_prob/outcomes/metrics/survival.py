"""The concordance of predicted risks. The truth is (bags, 2): the time, and 1 for an event."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import gen_batches

from mi_prob._support.times import check_times
from mi_prob.bags import Bags
from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics
from mi_prob.outcomes.metrics.scales import Scale, Share

_PAIRS_PER_PASS = 2**22
_WIDEST_TIE = 1e-8
# Each event is ranked against many bags. Without any signal it is worth 2 to 3 trials, and more with one.
_TRIALS_PER_EVENT = 4


class SurvivalMetrics(Metrics):
    figures = ("concordance",)
    kind = "survival times"
    higher_is_better = True
    # Each fit measures risks against a baseline of its own, which moves against the bags that it left out.
    pools_folds = False
    baseline_name = "chance"

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        return {"concordance": concordance(tested.predicted, truth[:, 0], truth[:, 1])}

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        return {"concordance": Share(_TRIALS_PER_EVENT * truth[:, 1].sum())}

    def read(self, y: ArrayLike, bags: Bags) -> np.ndarray:
        truth = check_times(y, bags)
        if np.isnan(concordance(np.zeros(len(truth)), *truth.T)):
            raise ValueError("No bag of the cohort has an event before another's time, so no risk can be judged.")
        return truth

    def as_columns(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, np.ndarray]:
        return {"time": truth[:, 0], "event": truth[:, 1].astype(int), "risk": tested.predicted}

    def score(self, model: BaseEstimator, bags: Bags, y: ArrayLike, weights: np.ndarray | None) -> float:
        times, events = check_times(y, bags).T
        return concordance(model.predict(bags), times, events, weights)

    def baseline(self, training_truth: np.ndarray, test_truth: np.ndarray) -> FoldPredictions:
        return self.tested(np.zeros(len(test_truth)))

    def can_judge_foreign(self, model: BaseEstimator) -> bool:
        return not (hasattr(model, "__sklearn_tags__") and is_classifier(model))

    def check_folds(self, truths: Iterable[np.ndarray]) -> None:
        if all(np.isnan(concordance(np.zeros(len(truth)), truth[:, 0], truth[:, 1])) for truth in truths):
            raise ValueError(
                "The concordance ranks the bags of one fold, and no fold has two whose order is known. Leave-one-out "
                "cannot give it. Use a few folds, such as cv=5."
            )

    def check_scorer(self, scorer: object) -> None:
        if isinstance(scorer, str):
            raise ValueError(f"The scorer {scorer!r} does not know of censoring. Give a function(model, bags, y).")


def concordance(risks: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Harrell's C: of the pairs whose order is known, the share in which the earlier event has the higher risk.

    Risks within 1e-8 are tied, as in scikit-survival, and count half. A bag censored at the time of an event outlived
    it. NaN without any such pair.
    """
    weights, earlier = np.ones(len(risks)) if weights is None else weights, np.flatnonzero(events)
    right = pairs = 0.0
    for part in gen_batches(len(earlier), max(1, _PAIRS_PER_PASS // len(risks))) if len(earlier) else ():
        own = earlier[part, None]
        known = weights[own] * weights * ((times > times[own]) | ((times == times[own]) & (events == 0)))
        gaps = risks[own] - risks
        credit = (np.sign(gaps) * (np.abs(gaps) > _WIDEST_TIE) + 1) / 2
        right, pairs = right + np.sum(known * credit), pairs + known.sum()
    return float(right / pairs) if pairs else np.nan
