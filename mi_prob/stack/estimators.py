"""The stack for each kind of label, with its built-in estimators."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_probability, preview
from mi_prob._support.routing import final_step
from mi_prob.bags import Bags, as_bags
from mi_prob.estimators import MILogistic, MIOrdinal, MIRegression, MISurvival
from mi_prob.estimators.intervals import holding
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.estimators.training import Training
from mi_prob.models.pooling.attention import Attention
from mi_prob.models.priors.distributions import Ridge
from mi_prob.outcomes import Ordered, Outcome, Survival, outcome_of_numbers
from mi_prob.posterior import interval
from mi_prob.stack.base import StackModel
from mi_prob.stack.estimator_members import MemberSpec
from mi_prob.stack.glm import COVARIATE_PRIOR_SD
from mi_prob.stack.instance_probabilities import marker_probabilities
from mi_prob.stack.labels.base import Labels
from mi_prob.stack.labels.classes import ClassLabels
from mi_prob.stack.labels.linked import LinkedLabels
from mi_prob.stack.labels.measured import MeasuredLabels
from mi_prob.stack.labels.times import TimeLabels

_NOISES = ("normal", "poisson", "negative_binomial", "binomial")
_ATTENTION = "Some instances count more than others"
_NOISY_OR_RIDGE = 2.0


def _priors(ridge: float) -> dict[str, Any]:
    """The stack was tuned with these priors, so its members do not follow the estimators' defaults."""
    return {"ridge": ridge, "intercept_prior": Ridge(0.0), "covariate_prior": Ridge(0.5 / COVARIATE_PRIOR_SD**2)}


def _attention(n_features: int) -> dict[str, Any]:
    """Under these ridges the gates have a variance of about 2.

    Tuning them would take ten times as long, and the combiner mends their scale.
    """
    return {"pooling": Attention(n_features / 4), "tol": 1e-3, "max_iter": 36} | _priors(n_features / 16)


def _of_one_score(estimator: LinearModel, n_features: int) -> dict[str, MemberSpec]:
    return {"attention": MemberSpec(_ATTENTION, estimator.set_params(**_attention(n_features)), is_rough=True)}


@dataclass(eq=False, repr=False)
class MIStack(StackModel, ClassifierMixin, BaseEstimator):
    """The model to try first: several kinds of model, weighted by how well they predict held-out training bags.

    The built-in members cover the ways in which a bag gets its label. Eighteen describe the whole bag, such as by the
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
        noisy_or = MILogistic("noisy_or", tol=1e-4, max_iter=30, **_priors(_NOISY_OR_RIDGE))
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
        member = super()._as_member(estimator, name)
        if getattr(final_step(member), "pos_label", "") is None:
            final_step(member).set_params(pos_label=self.pos_label)
        return member

    def _labels(self, outcome: Outcome) -> Labels:
        return ClassLabels(outcome)

    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._expectation(bags)[:, self._classes.codes]

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an interval for the probability of `pos_label_`; with more classes, (bags, classes, 2).

        It holds about that share of new bags' true probabilities, on average over bags and training sets. It allows
        for the errors of the members and of their calibration, but not for a signal that no member can describe.
        """
        return self._intervals(bags, prob)

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's probability of marking `pos_label_`, as one array per bag; with more classes, a column each.

        It is the bag's probability at the mean covariates, times the chance that this instance is among those that
        give the bag its class. So it is low for the ordinary instances of a positive bag. No instance had a label, so
        it is only roughly calibrated. An instance may mark no class, and the columns need not add up to 1.
        """
        check_is_fitted(self)
        bags = as_bags(bags)
        if not self._outcome.shape:
            return bags.split(self._marks(bags, None))
        return bags.split(np.column_stack([self._marks(bags, label) for label in self.classes_]))

    def _marks(self, bags: Bags, label: object) -> np.ndarray:
        table = self.explain(bags, label=label)
        if self._state.instances_from_scores:
            return special.expit(table.score.to_numpy())
        by_bag = bags.split(table.contribution.to_numpy())
        return np.concatenate([marker_probabilities(own, table.attrs["baseline"] + own.sum()) for own in by_bag])


@dataclass(eq=False, repr=False)
class MIStackRegressor(StackModel, RegressorMixin, BaseEstimator):
    """`MIStack` for a measured label or a count. A measured label has the sum of the instances' effects as a member.

    Parameters
    ----------
    members, max_prototypes, random_state : as in `MIStack`
    noise : "normal", or for counts "poisson", "negative_binomial" or "binomial"
    exposure, trials : as in `MIRegression`

    Attributes
    ----------
    weights_, signal_, estimators_, covariate_coef_, covariate_mean_ : as in `MIStack`
        For counts, the covariates add to the log rate or the log-odds.
    """

    members: Any = None
    _: KW_ONLY
    noise: str = "normal"
    exposure: str | float | None = None
    trials: str | int | None = None
    max_prototypes: int = 1000
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        if self.noise not in _NOISES:
            raise ValueError(f"noise must be one of {preview(_NOISES)}; got {self.noise!r}.")
        return outcome_of_numbers(self.noise, self.exposure, self.trials)

    def _labels(self, outcome: Outcome) -> Labels:
        return MeasuredLabels(outcome) if outcome.has_noise_scale else LinkedLabels(outcome)

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        if not training.outcome.has_noise_scale:
            return _of_one_score(MIRegression(noise=self.noise, exposure=self.exposure, trials=self.trials), n_features)
        specs = _of_one_score(MIRegression(noise_prior=dist.HalfNormal(1.0)), n_features)
        adding_up = clone(specs["attention"].estimator).set_params(pooling="sum")
        return specs | {"sum": MemberSpec("The instances' effects add up", adding_up, is_rough=True)}

    def predict(self, bags: Any) -> np.ndarray:
        """Each bag's expected y."""
        return self._expectation(bags)

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an interval for a new label, which holds about that share of them on average over bags.

        For a measured label it comes from the errors on the held-out training bags, whatever their shape. It has one
        width for all, so it is too narrow for a bag unlike those of training. For a count it comes from the noise's
        distribution, widened by as much as the held-out counts vary beyond that.
        """
        return self._intervals(bags, prob)


@dataclass(eq=False, repr=False)
class MIStackOrdinal(StackModel, ClassifierMixin, BaseEstimator):
    """`MIStack` for grades. The members are combined into one score η, with P(y ≤ k) = σ(cutpoint k − η).

    Parameters
    ----------
    members, max_prototypes, class_weight, random_state : as in `MIStack`
    order : as in `MIOrdinal`

    Attributes
    ----------
    class_order_ : the classes from the lowest to the highest; `classes_` and `predict_proba` are in sorted order
    weights_, signal_, estimators_, covariate_coef_, covariate_mean_ : as in `MIStack`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.ordinal(100, coef=[1, -0.5], cutpoints=[-2, 2], random_state=0)
    >>> MIStackOrdinal(["mean_common", "outliers"]).fit(sim.bags, sim.y).summary().index[0]
    'mean_common'
    """

    members: Any = None
    _: KW_ONLY
    order: Sequence[Any] | None = None
    max_prototypes: int = 1000
    class_weight: Any = None
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        return Ordered(class_weight=self.class_weight, given_order=self.order)

    def _labels(self, outcome: Outcome) -> Labels:
        return LinkedLabels(outcome)

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        return _of_one_score(MIOrdinal(), n_features)

    def predict_log_proba(self, bags: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._expectation(bags)[:, self._classes.codes]

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, classes, 2): an interval for each grade's true probability, as in `MIStack`."""
        return self._intervals(bags, prob)


@dataclass(eq=False, repr=False)
class MIStackSurvival(StackModel, BaseEstimator):
    """`MIStack` for a time to an event. The members are combined into the bag's log hazard ratio.

    y and the baseline hazard are as in `MISurvival`, and `score` gives the concordance index.

    Parameters
    ----------
    members, max_prototypes, random_state : as in `MIStack`

    Attributes
    ----------
    weights_, signal_, estimators_, covariate_coef_, covariate_mean_ : as in `MIStack`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.survival(100, coef=[0.5, -0.3], random_state=0)
    >>> model = MIStackSurvival(["mean_common", "outliers"]).fit(sim.bags, sim.y)
    >>> model.predict_survival(sim.bags, times=[1, 2, 5]).shape
    (100, 3)
    """

    members: Any = None
    _: KW_ONLY
    max_prototypes: int = 1000
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        return Survival()

    def _labels(self, outcome: Outcome) -> TimeLabels:
        return TimeLabels(outcome)

    def _instance_models(self, training: Training, n_features: int) -> dict[str, MemberSpec]:
        return _of_one_score(MISurvival(), n_features)

    def predict(self, bags: Any) -> np.ndarray:
        """Each bag's risk: its log hazard ratio to the average training bag. It is higher for a sooner event."""
        return self._expectation(bags)

    def predict_interval(self, bags: Any, prob: float = 0.9) -> np.ndarray:
        """(bags, 2): an interval for the true risk, which allows for the same errors as that of `MIStack`."""
        return self._intervals(bags, prob)

    def predict_survival(self, bags: Any, times: ArrayLike) -> np.ndarray:
        """(bags, times): the probability of no event up to each time."""
        return np.transpose([draws[0] for draws in self._survival_draws(bags, times)])

    def predict_survival_interval(self, bags: Any, times: ArrayLike, prob: float = 0.9) -> np.ndarray:
        """(bags, times, 2): an interval for the true probability at each time."""
        check_probability(prob, "prob")
        inputs = self._inputs(bags)
        labels = self._labels(self._outcome)
        outcome = cast(Survival, self._outcome)
        drawn = outcome.curves(*labels.drawn(self._state, inputs), times)
        estimated = outcome.curves(*labels.estimated(self._state, inputs), times)
        ends = [holding(interval(draws, prob), estimate) for draws, [estimate] in zip(drawn, estimated, strict=True)]
        return labels.of_probabilities(self._state, np.stack(ends, axis=1))

    def _survival_draws(self, bags: Any, times: ArrayLike) -> Iterator[np.ndarray]:
        inputs = self._inputs(bags)
        return cast(Survival, self._outcome).curves(*self._labels(self._outcome).estimated(self._state, inputs), times)
