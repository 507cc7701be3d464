"""Multiple-instance logistic regression."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from scipy.special import log_expit
from sklearn.base import BaseEstimator, ClassifierMixin

from mi_prob.estimators.linear.base import LinearModel
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.summary import standardised_draws
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.prediction import predict_folds, usual
from mi_prob.inference.problem import Fit
from mi_prob.inference.target import LabelTarget
from mi_prob.models.pooling.rules import AnyPooling
from mi_prob.models.priors.linear import SCORES
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.models.scores.base import Scores

_PROBE_RIDGE = 1e-4
_NO_MLE = (
    "The maximum likelihood estimate does not exist: some or all bags are separable, so the coefficients grow "
    "without limit. Use a ridge, such as ridge=2 or ridge='auto'."
)


@dataclass(eq=False, repr=False)
class MILogistic(LinearModel, ClassifierMixin, BaseEstimator):
    """Logistic regression for instances, pooled into the probability of the bag's label.

    By default the coefficients have a heavy-tailed prior that is scaled to what is pooled, and whose size is inferred.
    With a `ridge`, the fit minimises −Σ log-likelihood + ridge · ‖β‖² on standardised features, with a free intercept.

    Parameters
    ----------
    pooling : "geometric", "arithmetic", "noisy_or", "most_likely", "learned", "attention", `AtLeast(r)` or your own
        All but noisy-or and `AtLeast` take any number of classes, with a softmax for the instances. "none" leaves the
        instances out, for a model of the covariates alone. "mean", "max" and "sum" pool the log-odds as in
        `MIRegression`, so the first two are "geometric" and "most_likely".
    scores : "linear", "kernel", `Kernel(...)` or your own `mi.models.Scores`
        "kernel" makes an instance's score a Gaussian process. The features then have no coefficients of their own, so
        there is no `coef_` or `feature_importances_`.
    ridge : a number or "auto", in place of the default prior
        0 gives the maximum likelihood estimate. "auto" chooses from 0.01 to 1,000 by the log loss of a 5-fold
        cross-validation within the training bags, and is the default for a point estimate under attention. Intervals
        and posteriors never take that choice as known: they use the default prior.
    quadratic : whether to add each standardised feature's square
    prior : NumPyro distribution of the standardised coefficients, in place of a ridge
        For a posterior also "hierarchical", which infers the ridge, and "horseshoe", which selects features; or their
        settings, `HierarchicalNormal` and `Horseshoe`.
    priors : a dict from rows of `summary()` to NumPyro distributions, in the data's units
        Those go before all other priors. With several classes, a key may be (class, row).
    intercept_prior : NumPyro distribution, default flat, or Normal(0, 5) for a posterior
    covariate_prior : NumPyro distribution, default Normal(0, 2.5), or flat if `ridge=0`
    group_effects : names of covariates, such as a site or a batch, whose levels get partially pooled intercepts
        A level that training lacked is predicted at their mean, 0, and its intervals include their spread. "age|site"
        also lets the slope of the covariate or feature "age" vary by site.
    inference : "map", or for a posterior "mcmc", "nuts", "laplace", "svi" or their settings, such as `MCMC()`
    n_starts : how many starts to try
        Only geometric pooling is convex. The first start is at 0 and the others are random. Attention has three
        starts of its own in place of the first.
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : the positive class, default the last in sorted order, or in that of an ordered Categorical
        It matters for rules that treat the classes differently, such as noisy-or. They warn if they have to guess.
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds any draws, the further starts and the folds of `ridge="auto"`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : shapes (1,) and (1, encoded features), in the features' own units
        An instance's log-odds of `pos_label_` are `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`. With more than
        two classes there is a row for each, and the rows add up to 0.
    gate_coef_, gate_ridge_ : under attention, an instance counts in proportion to `exp(gate_coef_ @ x)`
    covariate_coef_, covariate_mean_ : the bag's log-odds gain `covariate_coef_ @ (u - covariate_mean_)`
        A nominal covariate has an entry per level, and its first level's is 0.
    encoded_feature_names_ : the names of the coefficients; a nominal feature has one per level
    feature_importances_ : each standardised coefficient's size over the largest
    params_ : every fitted site, such as the learned pooling's "t", and any "group_effect" with its "group_sd"
    ridge_ : the ridge used, or what the default or hierarchical prior amounts to; None under any other
    idata_ : the posterior, for ArviZ; the attributes above are its means
    objective_ : the minimised objective; a prior enters it by its negative log density
        With a posterior, the draws' mean negative log density on the sampler's scale.
    classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MILogistic(pooling="arithmetic", ridge=2).fit(bags, y)
    >>> model.predict_proba(bags[:2]).round(2).tolist()
    [[0.01, 0.99], [0.06, 0.94]]
    """

    pooling: AnyPooling = "arithmetic"
    _: KW_ONLY
    scores: str | Scores = "linear"
    ridge: float | str | None = None
    quadratic: bool = False
    prior: Distribution | Shrinkage | str | None = None
    priors: Mapping[Any, Distribution] | None = None
    intercept_prior: Distribution | None = None
    covariate_prior: Distribution | None = None
    group_effects: Sequence[str] | str | None = None
    inference: Any = "map"
    n_starts: int = 1
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 1000
    tol: float = 3e-7
    random_state: Any = 0

    _instead_of_two_classes = "geometric or arithmetic pooling, or "

    @property
    def _two_classes_only(self) -> bool:  # type: ignore[override]
        return self.pooling == "noisy_or" or bool(getattr(self.pooling, "_positives_needed", None))

    def _notes(self) -> tuple[str, ...]:
        problem = self._state.problem
        if SCORES not in problem.priors.ridges or self.ridge_ is None or problem.basis:
            return ()
        coef = standardised_draws(self._state)["coef"].mean(axis=0)
        in_prior_sds = np.abs(np.atleast_2d(coef)).max(axis=0) * np.sqrt(2 * self.ridge_)
        if in_prior_sds.max() < 3:
            return ()
        return (
            f"The coefficient of {self.encoded_feature_names_[in_prior_sds.argmax()]!r} lies {in_prior_sds.max():.1f} "
            "prior standard deviations from 0, so the ridge may be holding it back. Try the default prior.",
        )

    def _warnings_without_ridge(self, target: LabelTarget[LinearProblem], fits: list[Fit]) -> list[str | None]:
        """On separable bags the solver stops only because the gradient fades, and a tiny ridge pulls it far back.

        At a true maximum the log-odds hardly move. This also catches a level or a region that holds one class only.
        """
        probe = target.problem.with_ridges({SCORES: PerProblem.each(np.full(len(fits), _PROBE_RIDGE))})
        if self.covariate_prior is None:
            probe = probe.with_priors(covariate=probe.priors.coef)
        folds, problem = [fit.fold for fit in fits], target.problem.for_prediction()
        pulled = replace(target, problem=probe).maximise(folds, starts=[fit.params for fit in fits])
        ends, near = (predict_folds(problem, each, target.data, usual(problem, True)) for each in (fits, pulled))
        if problem.outcome.is_multiclass:
            of_instances = np.ptp(log_expit(ends.instances) - log_expit(near.instances), axis=2)
        else:
            of_instances = np.abs(ends.instances - near.instances)
        in_bags = np.maximum.reduceat(of_instances, target.data.offsets, axis=1)
        change = np.maximum(np.ptp(ends.bags - near.bags, axis=2), in_bags)
        return [_NO_MLE if (own[fold.weights > 0] > 1).any() else None for own, fold in zip(change, folds, strict=True)]
