"""Bagging of whole bags (Zhou and Zhang 2003)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from mi_prob._support.cautions import resampling
from mi_prob._support.checks import check_count
from mi_prob._support.parallel import run_jobs
from mi_prob._support.progress import Report
from mi_prob._support.routing import final_step, final_with_bags, fit_with, with_group_folds
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Dataset, Fold
from mi_prob.classic.learners import parts_of, seeded
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.explain.request import Explanation, Question, log_odds_of, of_pooled_scores
from mi_prob.estimators.linear.logistic import MILogistic
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, as_seed
from mi_prob.outcomes import Classes, Outcome

# The members' mean probability counts as less than one further vote, so it can break a tie and do no more.
_TIE_BREAKER = 0.5
_MOST_DRAWS_PER_BAG = 100


class _Members(NamedTuple):
    models: list[Any]
    samples: list[np.ndarray]
    is_soft: bool
    oob: tuple[float, np.ndarray] | None


@dataclass(eq=False, repr=False)
class MIBagging(BagEstimator, ClassifierMixin, BaseEstimator):
    """Fit copies of an estimator to bootstrap samples of the bags, and let them vote.

    Each class is resampled on its own, so every sample has all classes in their usual numbers.

    Parameters
    ----------
    estimator : any classifier of this library, or a pipeline that takes bags; default `MILogistic()`
    n_estimators : the number of members
    voting : "hard" for the majority, or "soft" for the mean probability
        Under "hard", the probabilities are the shares of the votes, with the mean probability as half a vote more.
    oob_score : whether to test each training bag on the members that did not see it
    n_jobs : joblib workers for the members; the result does not depend on it
    class_weight : as in `MILogistic`; weights set how often a bag is drawn
    pos_label : by default the estimator's own
    random_state : seeds the samples and the members

    Attributes
    ----------
    estimators_, estimators_samples_ : the members, and the positions of the bags that each drew
    oob_score_, oob_decision_function_ : with `oob_score`, the accuracy, and the (bags, classes) probabilities
        A bag that every member saw has NaN, and is not scored.
    """

    estimator: Any = None
    n_estimators: int = 5
    _: KW_ONLY
    voting: str = "hard"
    oob_score: bool = False
    n_jobs: int | None = None
    class_weight: Any = None
    pos_label: Any = None
    random_state: Any = 0

    _state: _Members = field(init=False)

    def _base(self) -> Any:
        base = MILogistic() if self.estimator is None else self.estimator
        if isinstance(base, type) or not hasattr(base, "__sklearn_tags__") or not is_classifier(base):
            raise ValueError(f"estimator must be a classifier of bags, such as mi.CitationKNN(); got {base!r}.")
        parts = parts_of(base)
        if all(type(part).__module__.startswith("sklearn") and not hasattr(part, "func") for part in parts):
            raise ValueError(f"{type(base).__name__} classifies instances, not bags. Use mi.MIWrapper({base!r}).")
        return base

    def _kind_of_label(self) -> Outcome:
        given = [self.pos_label, *_pos_labels(self.estimator).values()]
        pos_label = next((label for label in given if label is not None), None)
        return Classes(pos_label=pos_label, class_weight=self.class_weight)

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        [fold], base, rng = folds, self._base(), np.random.default_rng(as_seed(self.random_state))
        if self.voting not in ("hard", "soft"):
            raise ValueError(f"voting must be 'hard' or 'soft'; got {self.voting!r}.")
        if self.voting == "soft" and not hasattr(base, "predict_proba"):
            raise ValueError(f"voting='soft' needs probabilities, which {base!r} does not give.")
        positive = {} if self.pos_label is None else dict.fromkeys(_pos_labels(base), self.pos_label)
        count = check_count(self.n_estimators, "n_estimators")
        plans = [
            (seeded(base, rng).set_params(**positive), *_bootstrap(training.y, fold.weights, rng)) for _ in range(count)
        ]
        labels = training.outcome.as_given(training.y)
        models = list(run_jobs(_fit_member, (training.bags, labels, training.groups), plans, self.n_jobs))
        members = _Members(models, [sample for _, sample, _ in plans], self.voting == "soft", None)
        if self.oob_score:
            members = members._replace(oob=_out_of_bag(members, training, np.asarray(labels), fold.weights))
        # A member that has not converged has warned by itself.
        return [FoldResult(members)]

    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        self._dataset(bags := as_bags(bags))  # It warns of what training lacked, once for all members.
        return _vote(self._state, bags, self.classes_, np.ones((len(self._state.models), len(bags)), bool))

    @available_if(lambda self: self.estimator is None or hasattr(final_step(self.estimator), "predict_instances"))
    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """The mean of the members' instance probabilities, as one array per bag."""
        self._dataset(bags := as_bags(bags))  # It warns of what training lacked, once for all members.
        total = sum(np.concatenate(_instance_scores(model, bags)) for model in self.estimators_)
        return bags.split(np.asarray(total) / len(self.estimators_))

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        scores = log_odds_of(np.concatenate(self.predict_instances(bags))[:, question.column])
        log_proba = self.predict_log_proba(bags)[:, self._classes.order]
        return of_pooled_scores(scores, None, log_proba, data, self._outcome, question)

    def _export_state(self) -> dict[str, Any]:
        return {"is_soft": self._state.is_soft}

    def _restore_state(self, saved: dict[str, Any]) -> _Members:
        return _Members(self.estimators_, self.estimators_samples_, saved["is_soft"], None)

    def _publish(self) -> None:
        self.estimators_, self.estimators_samples_ = self._state.models, self._state.samples
        self.converged_ = all(getattr(model, "converged_", True) for model in self.estimators_)
        if self._state.oob:
            self.oob_score_, self.oob_decision_function_ = self._state.oob


def _pos_labels(estimator: Any) -> dict[str, Any]:
    """By parameter name, through pipelines and searches only: other wrappers give their parts labels of their own."""
    if hasattr(estimator, "steps") or hasattr(estimator, "refit"):
        prefix, inner = estimator.steps[-1] if hasattr(estimator, "steps") else ("estimator", estimator.estimator)
        return {f"{prefix}__{name}": value for name, value in _pos_labels(inner).items()}
    return {"pos_label": estimator.pos_label} if hasattr(estimator, "pos_label") else {}


def _bootstrap(y: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The drawn positions, and each bag's weight in the sample. A bag of weight 2 is drawn just as two copies are."""
    drawn, in_sample = [], np.zeros(len(y))
    for code in range(y.max() + 1):
        members = np.flatnonzero((y == code) & (weights > 0))
        ends = np.cumsum(weights[members])
        count = int(np.clip(round(ends[-1]), len(members), _MOST_DRAWS_PER_BAG * len(members)))
        drawn.append(members[np.searchsorted(ends, rng.random(count) * ends[-1])])
        in_sample += np.bincount(drawn[-1], minlength=len(y)) * ends[-1] / count
    return np.sort(np.concatenate(drawn)), in_sample


def _fit_member(data: tuple[Bags, np.ndarray, Any], model: Any, sample: np.ndarray, weights: np.ndarray) -> Any:
    """Weights stand for copies in our own estimators. Another's might drop them, and so learn from every bag."""
    bags, y, groups = data
    try:
        if isinstance(model, BagEstimator):
            with resampling():
                return fit_with(model, bags, y, sample_weight=weights, groups=groups)
        together = sample if groups is None else groups[sample]
        return fit_with(with_group_folds(model), bags[sample], y[sample], groups=together)
    except ValueError as error:
        error.add_note(f"This was a bootstrap sample, with {len(set(sample))} of the {len(y)} bags.")
        raise


def _vote(members: _Members, bags: Bags, classes: np.ndarray, may_vote: np.ndarray) -> np.ndarray:
    """(bags, classes) log probabilities, from the members that `may_vote` on each bag."""
    with resampling():
        opinions = [_opinion(model, bags, classes) for model in members.models]
    votes, log_proba = (np.array(part) for part in zip(*opinions, strict=True))
    voters = may_vote.sum(axis=0)[:, None]
    with np.errstate(divide="ignore"):
        log_mean = logsumexp(log_proba + np.log(1.0 * may_vote)[..., None], axis=0) - np.log(voters)
        counted = np.log(1.0 * (votes * may_vote[..., None]).sum(axis=0))
    if members.is_soft:
        return log_mean
    return np.logaddexp(counted, np.log(_TIE_BREAKER) + log_mean) - np.log(voters + _TIE_BREAKER)


def _instance_scores(model: Any, bags: Bags) -> list[np.ndarray]:
    final, seen = final_with_bags(model, bags)
    with resampling():
        return final.predict_instances(seen)


def _opinion(model: Any, bags: Bags, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A member's vote and its log probabilities, each as (bags, classes)."""
    if isinstance(model, BagEstimator):
        log_proba = model.predict_log_proba(bags)
        return log_proba.argmax(axis=1)[:, None] == np.arange(len(classes)), log_proba
    vote = model.predict(bags)[:, None] == classes
    proba = model.predict_proba(bags) if hasattr(model, "predict_proba") else np.full(vote.shape, 1 / len(classes))
    return vote, np.log(np.maximum(proba, 1e-300))


def _out_of_bag(members: _Members, training: Training, y: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    unseen = np.array([(weights > 0) & ~np.isin(np.arange(len(y)), sample) for sample in members.samples])
    tested = np.flatnonzero(unseen.any(axis=0))
    if not len(tested):
        raise ValueError("Every member saw every bag, so there is no out-of-bag score. Raise n_estimators.")
    classes = np.unique(y)
    probabilities = np.full((len(y), len(classes)), np.nan)
    probabilities[tested] = np.exp(_vote(members, training.bags[tested], classes, unseen[:, tested]))
    is_right = classes[probabilities[tested].argmax(axis=1)] == y[tested]
    return float(np.average(is_right, weights=weights[tested])), probabilities
