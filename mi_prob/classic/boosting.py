"""AdaBoost for bags (Xu 2003, table 4.1)."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, softmax
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from mi_prob._support.checks import check_count
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Fold
from mi_prob.classic.base import PlainClassifier, Sample, two_class_log_proba
from mi_prob.classic.learners import View, fit_weighted, for_codes, seeded
from mi_prob.classic.portable import as_portable, export_learner, restore_learner
from mi_prob.estimators.explain.request import Explanation, Question, of_pooled_scores
from mi_prob.estimators.linear.inner_folds import inner_weights
from mi_prob.estimators.training import FoldResult, Training, as_seed
from mi_prob.models import geometric

_NO_BETTER_THAN_CHANCE = "The first learner was no better than chance, so every bag gets even odds. Try a stronger one."


class _Ensemble(NamedTuple):
    learners: list[Any]
    coefficients: list[float]
    view: View
    cv_errors: np.ndarray | None = None

    def stages(self, data: Dataset) -> Iterator[np.ndarray]:
        """Each instance's log-odds before any round, and after each."""
        instances, log_odds = self.view(data.features), np.zeros(len(data.features))
        yield log_odds
        for learner, coefficient in zip(self.learners, self.coefficients, strict=True):
            log_odds = log_odds + 2 * coefficient * (2 * learner.predict(instances) - 1)
            yield log_odds

    def instance_log_odds(self, data: Dataset) -> np.ndarray:
        return data.map_blocks(lambda part: reduce(lambda _, later: later, self.stages(part)))


@dataclass(eq=False, repr=False)
class MIAdaBoost(PlainClassifier):
    """Boost a classifier of instances by reweighting bags. A bag's log-odds are the mean of its instances'.

    As with any AdaBoost, the probabilities grow overconfident as the rounds go on.

    Parameters
    ----------
    estimator : a scikit-learn classifier or pipeline, used as in `MIWrapper`
        The default is a ridge classifier on RBF similarities to 100 instances, drawn anew in each round.
    n_estimators : the most rounds, or "auto" to choose up to `max_estimators` by the error of a 5-fold cross-validation
        Boosting stops early when a learner is no better than chance, or gets most of every bag right.
    class_weight, pos_label : as in `MILogistic`
    random_state : seeds the learners and the folds of "auto"

    Attributes
    ----------
    estimators_, estimator_weights_ : each round's learner h and coefficient c; an instance's log-odds are 2 Σ ±c
        `load` gives the default learners as plain arrays, with `predict` and `decision_function`.
    n_estimators_ : the number of rounds made
    cv_errors_ : with "auto", the error after each number of rounds; otherwise None
    """

    estimator: Any = None
    n_estimators: int | str = 50
    _: KW_ONLY
    max_estimators: int = 200
    class_weight: Any = None
    pos_label: Any = None
    random_state: Any = 0

    _state: _Ensemble = field(init=False)
    _two_classes_only = True

    def _fit_one(self, training: Training, fold: Fold) -> FoldResult:
        seed, errors = as_seed(self.random_state), None
        if isinstance(self.n_estimators, str) and self.n_estimators == "auto":
            errors, losses = self._cross_validate(training, fold, seed)
            rounds = int(np.lexsort((losses, errors.round(12)))[0]) + 1
        else:
            rounds = check_count(self.n_estimators, "n_estimators, unless 'auto',")
        ensemble = self._boost(training, fold, rounds, seed)._replace(cv_errors=errors)
        return FoldResult(ensemble, None if ensemble.learners else _NO_BETTER_THAN_CHANCE)

    def _boost(self, training: Training, fold: Fold, rounds: int, seed: int) -> _Ensemble:
        sample, rng = Sample.of(training, fold), np.random.default_rng(seed)
        ensemble = _Ensemble([], [], View.for_learner(self.estimator, training, sample.scaling))
        data = sample.data
        instances, labels = ensemble.view(data.features), np.repeat(sample.y, data.sizes)
        base = _default(*instances.shape) if self.estimator is None else for_codes(self.estimator, training)
        log_weights = np.log(sample.weights)
        for _ in range(rounds):
            weights = softmax(log_weights)
            learner = fit_weighted(seeded(base, rng), instances, sample, weights, rng)
            wrongness = 2 * data.sum_per_bag(1.0 * (learner.predict(instances) != labels)) / data.sizes - 1
            if weights @ wrongness > -1e-12:
                break
            is_final = wrongness.max() <= 0
            # The best coefficient is then infinite. This is the one for an error of half a bag.
            coefficient = np.log(2 * len(weights) + 1) / 2 if is_final else _best_coefficient(log_weights, wrongness)
            ensemble.learners.append(learner)
            ensemble.coefficients.append(float(coefficient))
            if is_final:
                break
            log_weights = log_weights + coefficient * wrongness
        return ensemble

    def _cross_validate(self, training: Training, fold: Fold, seed: int) -> np.ndarray:
        """The held-out error and log loss after each number of rounds."""
        most = check_count(self.max_estimators, "max_estimators")
        totals = np.zeros((2, most))
        for weights in inner_weights(training, fold.weights, seed):
            held_out = np.flatnonzero(fold.weights > weights)
            data, positive = training.data.select(held_out), training.y[held_out] == 1
            stages = self._boost(training, training.data.fold(weights), most, seed).stages(data)
            log_odds = np.array([data.sum_per_bag(stage) / data.sizes for stage in stages])
            log_odds = log_odds[np.minimum(np.arange(1, most + 1), len(log_odds) - 1)]
            losses = [(log_odds > 0) != positive, np.logaddexp(0, np.where(positive, -log_odds, log_odds))]
            totals += np.array(losses) @ fold.weights[held_out]
        return totals / fold.weights.sum()

    def _predict(self, data: Dataset) -> np.ndarray:
        return two_class_log_proba(data.sum_per_bag(self._state.instance_log_odds(data)) / data.sizes)

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's probability of `pos_label_`, as one array per bag."""
        data = self._dataset(bags)
        return data.split(expit(self._state.instance_log_odds(data)))

    def staged_decision_function(self, bags: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        data = self._dataset(bags)
        sign = 1 if self._classes.order[1] else -1
        return (sign * data.sum_per_bag(stage) / data.sizes for stage in islice(self._state.stages(data), 1, None))

    def staged_predict_proba(self, bags: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return (np.exp(two_class_log_proba(scores)) for scores in self.staged_decision_function(bags))

    def staged_predict(self, bags: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self.classes_[1 * (scores > 0)] for scores in self.staged_decision_function(bags))

    @property
    def _not_saved(self) -> tuple[str, ...]:
        return ("estimators_",) if self._state.view.is_standardised else ()

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        scores = self._state.instance_log_odds(data)
        return of_pooled_scores(scores, geometric, self._predict(data), data, self._outcome, question)

    def _export_state(self) -> dict[str, Any]:
        learners = {"learners": list(map(export_learner, self._state.learners))} if self._not_saved else {}
        return self._state.view.export() | learners

    def _restore_state(self, saved: dict[str, Any]) -> _Ensemble:
        if "learners" in saved:
            self.estimators_ = list(map(restore_learner, saved["learners"]))
        learners = list(map(as_portable, self.estimators_)) if self.estimator is None else self.estimators_
        return _Ensemble(learners, self.estimator_weights_.tolist(), View.restored(saved), self.cv_errors_)

    def _publish(self) -> None:
        self.estimators_, self.estimator_weights_ = self._state.learners, np.array(self._state.coefficients)
        self.n_estimators_, self.cv_errors_ = len(self.estimators_), self._state.cv_errors


def _best_coefficient(log_weights: np.ndarray, wrongness: np.ndarray) -> float:
    """The c that minimises Σ W exp(c · wrongness), whose slope is negative at 0 and positive in the end."""

    def slope(coefficient: float) -> float:
        return softmax(log_weights + coefficient * wrongness) @ wrongness

    upper = 1.0
    while slope(upper) < 0:
        upper *= 2
    return optimize.brentq(slope, 0, upper)


def _default(n_instances: int, n_features: int) -> Any:
    kernel = Nystroem(gamma=2 / n_features, n_components=min(100, n_instances)).set_output(transform="default")
    return make_pipeline(kernel, RidgeClassifier())
