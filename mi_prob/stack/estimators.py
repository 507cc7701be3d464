"""The stacks for classes and for measured labels."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone

from mi_prob._support.cautions import caution
from mi_prob._support.checks import check_probability
from mi_prob._support.routing import final_step, innermost
from mi_prob.bags import as_bags
from mi_prob.descriptors.distinct_bags import DistinctBags
from mi_prob.estimators import MILogistic, MIRegression
from mi_prob.estimators.training import Training
from mi_prob.models.pooling.attention import Attention
from mi_prob.outcomes import Classes, Measured, Outcome, declared_outcome
from mi_prob.stack.base import StackModel
from mi_prob.stack.estimator_members import MemberSpec
from mi_prob.stack.losses import Loss, OfClasses, OfValues, log_probabilities

_ATTENTION = "Some instances count more than others"


def _attention(n_features: int) -> dict[str, Any]:
    """Its usual ridges. Tuning them would take ten times as long, and the combiner mends their scale."""
    ridge = float(Attention().usual_ridge(n_features))
    return {"pooling": Attention(ridge), "ridge": ridge / 4, "tol": 1e-3, "max_iter": 60}


def _checked(estimator: BaseEstimator, name: str, outcome: Outcome, method: str) -> BaseEstimator:
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise ValueError(f"A member must be an estimator, or in a list a built-in member's name; got {estimator!r}.")
    if declared_outcome(innermost(estimator)).kind != outcome.kind or not hasattr(estimator, method):
        raise ValueError(f"The member {name!r} must be a model of {outcome.kind} that has {method}.")
    if type(estimator).__module__.startswith("sklearn") and not any(map(_reads_bags, estimator.get_params().values())):
        raise ValueError(f"The member {name!r} takes rows, not bags. Use make_pipeline(mi.BagSummary(), {name}).")
    return clone(estimator)


def _reads_bags(part: Any) -> bool:
    return hasattr(part, "func") or (hasattr(part, "fit") and not type(part).__module__.startswith("sklearn"))


@dataclass(eq=False, repr=False)
class MIStack(StackModel, ClassifierMixin, BaseEstimator):
    """The model to try first: several kinds of model, weighted by how well they predict held-out training bags.

    The built-in members cover the ways in which a bag gets its label. Fifteen describe the whole bag, such as by the
    shares of its kinds of instance or by its ranges. Noisy-or for each class and attention look for a rare witness.

    Parameters
    ----------
    members : a list of estimators, (name, estimator) pairs and built-in members' names; or a dict of estimators
        The name "default" stands for all built-in members, so `["default", mi.TLD()]` adds one to them.
    max_prototypes : the most training instances with which the descriptions compare a bag's own
    class_weight : as in `MILogistic`; a bag's weight counts relative to the others'
    pos_label : the class towards which `explain` is signed; it does not change the built-in members' predictions
    random_state : seeds the samples of instances and the inner folds

    Attributes
    ----------
    weights_ : a Series by member; `summary()` says what each stands for
    signal_ : the posterior probability that any member knows something of the labels; near 0, the weights mean nothing
    estimators_ : by name, the fitted members that are one estimator each
    covariate_coef_, covariate_mean_ : the bag's log-odds gain `covariate_coef_ @ (u - covariate_mean_)`
    classes_, pos_label_, converged_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MIStack(["presence_squashed", "range_common", mi.CitationKNN()]).fit(bags, y)
    >>> model.weights_.index.tolist()
    ['presence_squashed', 'range_common', 'CitationKNN()']
    """

    members: Any = None
    _: KW_ONLY
    max_prototypes: int = 1000
    class_weight: Any = None
    pos_label: Any = None
    random_state: Any = 0

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        outcome = training.outcome
        noisy_or = MILogistic("noisy_or", tol=1e-4, max_iter=50)
        specs = {"attention": MemberSpec(_ATTENTION, MILogistic(**_attention(n_features)), is_rough=True)}
        if outcome.shape:
            return specs | {
                "noisy_or": MemberSpec("One instance gives the class", noisy_or, range(*outcome.shape), True)
            }
        return specs | {
            f"noisy_or_{label}": MemberSpec(f"One instance gives the class {label}", noisy_or, [code], True)
            for code, label in enumerate(outcome.labels(np.arange(2)))
        }

    def _as_member(self, estimator: BaseEstimator, name: str) -> BaseEstimator:
        member = _checked(estimator, name, Classes(), "predict_proba")
        if getattr(final_step(member), "pos_label", "") is None:
            final_step(member).set_params(pos_label=self.pos_label)
        return member

    def _loss(self, distinct: DistinctBags) -> Loss:
        y = np.eye(distinct.training.y.max() + 1)[distinct.training.y[distinct.positions]]
        return OfClasses(y if distinct.training.outcome.shape else y[:, 1:], distinct.weights)

    def _is_reference(self, loss: Loss) -> np.ndarray:
        return loss.y == 0

    def _as_score(self, combined: np.ndarray, column: Any) -> np.ndarray:
        return self._outcome.as_score(log_probabilities(combined), column)

    def _scores_start_at(self, predictions: np.ndarray, usual: float) -> np.ndarray:
        """An instance is the more likely to mark the class the more likely its bag is to have it."""
        return predictions

    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        inputs = self._inputs(bags)
        return log_probabilities(self._state.combiner.predict(*inputs))[:, self._classes.codes]

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an interval for the probability of `pos_label_`; with more classes, (bags, classes, 2).

        It is for the share of that class among all bags to which the members give these scores. It reflects how few
        training bags there were to weigh and calibrate the members, and is wider where they disagree. It leaves out
        whatever all members miss about this bag.
        """
        inputs = self._inputs(bags)
        z = special.ndtri((1 + check_probability(prob, "prob")) / 2)
        log_p = log_probabilities(self._state.combiner.predict(*inputs))
        own = np.eye(log_p.shape[1], dtype=bool)
        others = np.where(own, -np.inf, log_p[:, None])
        slopes = (own - special.softmax(others, axis=2))[..., -inputs[0].shape[1] :]
        spread = self._state.combiner.spread(*inputs, slopes)
        ends = special.expit((log_p - special.logsumexp(others, axis=2))[..., None] + spread[..., None] * [-z, z])
        return ends if self._outcome.shape else ends[:, 1]

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """The logistic function of `explain`'s score, as one array per bag; with more classes, a column for each.

        That score is the bag's log-odds plus its size times the instance's contribution. It ranks instances within and
        across bags, but is no calibrated probability, since no instance had a label.
        """
        labels = self.classes_ if len(getattr(self, "classes_", ())) > 2 else [None]
        scores = np.transpose([self.explain(bags := as_bags(bags), label=label).score for label in labels])
        return bags.split(special.expit(scores if self._outcome.shape else scores[:, 0]))


@dataclass(eq=False, repr=False)
class MIStackRegressor(StackModel, RegressorMixin, BaseEstimator):
    """`MIStack` for a measured label. In place of noisy-or it has the sum of the instances' effects.

    Parameters
    ----------
    members, max_prototypes, random_state : as in `MIStack`

    Attributes
    ----------
    weights_, signal_, estimators_, covariate_coef_, covariate_mean_ : as in `MIStack`
    """

    members: Any = None
    _: KW_ONLY
    max_prototypes: int = 1000
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        return Measured()

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        settings = _attention(n_features)
        return {
            "attention": MemberSpec(_ATTENTION, MIRegression(**settings), is_rough=True),
            "sum": MemberSpec(
                "The instances' effects add up", MIRegression(**settings).set_params(pooling="sum"), is_rough=True
            ),
        }

    def _as_member(self, estimator: BaseEstimator, name: str) -> BaseEstimator:
        return _checked(estimator, name, Measured(), "predict")

    def _loss(self, distinct: DistinctBags) -> Loss:
        return OfValues(distinct.fold.standardised(distinct.training.y[distinct.positions])[:, None], distinct.weights)

    def _is_reference(self, loss: Loss) -> np.ndarray:
        return np.ones(loss.y.shape)

    def _as_score(self, combined: np.ndarray, column: Any = ...) -> np.ndarray:
        return self._state.label_scaling.mean + combined[:, 0] / self._state.label_scaling.inverse_scale

    def _scores_start_at(self, predictions: np.ndarray, usual: float) -> np.ndarray:
        return np.full(len(predictions), usual)

    def predict(self, bags: Any) -> np.ndarray:
        """Each bag's expected y."""
        inputs = self._inputs(bags)
        return self._as_score(self._state.combiner.predict(*inputs))

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an interval for a new measurement of y, from the errors on the held-out training bags.

        It holds about that share of new bags' labels, whatever the shape of the noise. That is an average over bags:
        the interval has one width for all, so it is too narrow for a bag unlike those of training.
        """
        middle = self.predict(bags)
        stack = self._state
        errors = np.abs(stack.held_out_errors[:, 0])
        count = len(errors)
        if (level := check_probability(prob, "prob") * (count + 1) / count) > 1:
            caution(f"{count} bags are too few for prob={prob}; this interval holds about {count / (count + 1):.0%}.")
        width = np.quantile(errors, min(level, 1), weights=stack.bag_weights, method="inverted_cdf")
        # The combiner was fitted to these errors, which makes them a little smaller than those of new bags.
        fitted = min(int(np.count_nonzero(stack.combiner.coef)), count / 2)
        width *= np.sqrt((count + fitted) / (count - fitted)) / stack.label_scaling.inverse_scale.item()
        return middle[:, None] + [-width, width]

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """`explain`'s score, as one array per bag. A bag's mean score is its prediction at the mean covariates."""
        return (bags := as_bags(bags)).split(self.explain(bags).score.to_numpy())
