"""The wrapper: any classifier of instances, trained on their bags' labels."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC

from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Fold
from mi_prob.classic.base import PlainClassifier, Sample
from mi_prob.classic.learners import View, fit_weighted, for_codes, instance_probabilities, seeded
from mi_prob.classic.portable import as_portable, export_learner, restore_learner
from mi_prob.estimators.explain.request import Explanation, Question, log_odds_of, of_pooled_scores
from mi_prob.estimators.training import FoldResult, Training, as_seed
from mi_prob.inference.prediction import predict_unscaled, usual
from mi_prob.inference.problem import Problem
from mi_prob.models import Pooling, logistic
from mi_prob.models.pooling.rules import AnyPooling, resolve_pooling
from mi_prob.outcomes import Classes, Outcome

# A support vector machine's time grows at least with the square of this.
_MOST_FOR_SVM = 20_000
# A tree gives probabilities of exactly 0 and 1, which would outvote any number of other instances.
_LEAST_PROBABILITY = 1e-9


class _Fitted(NamedTuple):
    learner: Any
    view: View
    pooling: Pooling


@dataclass(eq=False, repr=False)
class MIWrapper(PlainClassifier):
    """Give each instance its bag's label and the weight 1/n, fit any classifier, and pool its probabilities.

    Parameters
    ----------
    estimator : a scikit-learn classifier or pipeline
        It sees the features in their own units, with missing values filled and nominal ones as indicators. If it takes
        no weights it gets a weighted resample; if it gives no probabilities, its decision values count as log-odds.
        The default is an RBF support vector machine on standardised features, or above 20,000 instances gradient
        boosting.
    pooling : any rule that `MILogistic` takes, except "learned"; with more than two classes, each is pooled on its own
    class_weight, pos_label : as in `MILogistic`
    random_state : seeds any resample, and the estimator unless it has a seed

    Attributes
    ----------
    estimator_ : the fitted classifier; with two classes, its class 1 is `pos_label_`
        `load` gives the default one as plain arrays, with `predict` and `decision_function`.

    Examples
    --------
    >>> import mi_prob as mi
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> bags, y = mi.datasets.load_musk1()
    >>> MIWrapper(ExtraTreesClassifier(10)).fit(bags, y).predict(bags[:2]).tolist()
    [1, 1]
    """

    estimator: Any = None
    pooling: AnyPooling = "arithmetic"
    _: KW_ONLY
    class_weight: Any = None
    pos_label: Any = None
    random_state: Any = 0

    _state: _Fitted = field(init=False)

    def _rule(self) -> Pooling:
        if (rule := resolve_pooling(self.pooling, Classes())).bounded_sites:
            raise ValueError("MIWrapper fits no pooling rule, so it cannot learn t. Use a fixed rule, or MILogistic.")
        return rule._unsmoothed()

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return not self._rule().treats_classes_alike

    def _fit_one(self, training: Training, fold: Fold) -> FoldResult:
        pooling = self._rule()
        sample, rng = Sample.of(training, fold), np.random.default_rng(as_seed(self.random_state))
        view = View.for_learner(self.estimator, training, sample.scaling)
        instances = view(sample.data.features)
        base = _default(*instances.shape) if self.estimator is None else for_codes(self.estimator, training)
        learner = fit_weighted(seeded(base, rng, keep_given=True), instances, sample, sample.weights, rng)
        return FoldResult(_Fitted(learner, view, pooling))

    def _instance_probabilities(self, data: Dataset) -> np.ndarray:
        learner, view, _ = self._state
        if view.is_standardised and isinstance(learner, SVC):
            # The form that `load` gives, so that both round alike.
            learner = as_portable(learner)
        return data.map_blocks(lambda part: instance_probabilities(learner, view(part.features)))

    def _predict(self, data: Dataset) -> np.ndarray:
        probabilities = self._instance_probabilities(data)

        def pooled(code: int) -> np.ndarray:
            p = np.clip(probabilities[:, [code]], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            # The logistic model with a coefficient of 1 does nothing but pool the logits.
            identity = {"intercept": np.zeros(()), "coef": np.ones(1), "offset": np.zeros(())}
            problem = Problem(logistic, {"pooling": self._state.pooling}, Classes())
            return predict_unscaled(problem, identity, np.log(p / (1 - p)), data.sizes, usual(problem)).bags[0]

        if probabilities.shape[1] == 2:
            return pooled(1)
        return log_softmax([pooled(code)[:, 1] for code in range(probabilities.shape[1])], axis=0).T

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's probability of `pos_label_`, as one array per bag; with more classes, a column for each."""
        data = self._dataset(bags)
        probabilities = self._instance_probabilities(data)
        return data.split(probabilities[:, 1] if len(self.classes_) == 2 else probabilities)

    @property
    def _not_saved(self) -> tuple[str, ...]:
        return ("estimator_",) if self._state.view.is_standardised else ()

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        p = self._instance_probabilities(data)[:, question.column if self._outcome.is_multiclass else 1]
        scores = log_odds_of(np.clip(p, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        return of_pooled_scores(scores, self._state.pooling, self._predict(data), data, self._outcome, question)

    def _export_state(self) -> dict[str, Any]:
        learner, view, _ = self._state
        return view.export() | ({"learner": export_learner(learner)} if self._not_saved else {})

    def _restore_state(self, saved: dict[str, Any]) -> _Fitted:
        if "learner" in saved:
            self.estimator_ = restore_learner(saved["learner"])
        learner = as_portable(self.estimator_) if self.estimator is None else self.estimator_
        return _Fitted(learner, View.restored(saved), self._rule())

    def _publish(self) -> None:
        self.estimator_ = self._state.learner


def _default(n_instances: int, n_features: int) -> Any:
    if n_instances > _MOST_FOR_SVM:
        return HistGradientBoostingClassifier(early_stopping=False)
    return SVC(C=3, gamma=2 / n_features, tol=1e-5)
