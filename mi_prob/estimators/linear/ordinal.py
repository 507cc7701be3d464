"""Multiple-instance regression of a grade."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator, ClassifierMixin

from mi_prob.estimators.linear.base import LinearModel
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.models.scores.base import Scores
from mi_prob.outcomes import Ordered, Outcome


@dataclass(eq=False, repr=False)
class MIOrdinal(LinearModel, ClassifierMixin, BaseEstimator):
    """Linear scores for the instances, pooled into one score η, with P(y ≤ k) = σ(cutpoint k − η).

    This is the proportional odds model: exp(coefficient) is the odds ratio of a higher class, at every cutpoint.

    Parameters
    ----------
    pooling : as in `MIRegression`
    order : the classes from the lowest to the highest
        Text needs it, unless the labels are an ordered Categorical. Numbers are in their own order.
    ridge : a number or "auto", in place of the default prior of `MILogistic`
    scores, quadratic, prior, priors, intercept_prior, covariate_prior, group_effects, inference : as in `MILogistic`
    n_starts, class_weight, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    class_order_ : the classes from the lowest to the highest; `classes_` and `predict_proba` are in sorted order
    cutpoints_ : between neighbours in `class_order_`; they add up to 0
    intercept_, coef_, quadratic_coef_ : an instance's score is `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`
    gate_coef_, covariate_coef_, covariate_mean_, feature_importances_, ridge_, idata_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.ordinal(500, coef=[1, -0.5], cutpoints=[-2, 2], random_state=0)
    >>> model = MIOrdinal(ridge=0).fit(sim.bags, sim.y)
    >>> model.cutpoints_.round().tolist(), model.predict_proba(sim.bags).shape
    ([-2.0, 2.0], (500, 3))
    """

    pooling: str | Pooling = "mean"
    _: KW_ONLY
    scores: str | Scores = "linear"
    order: Sequence[Any] | None = None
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
    max_iter: int = 3000
    tol: float = 3e-7
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        return Ordered(class_weight=self.class_weight, given_order=self.order)

    def _publish(self) -> None:
        super()._publish()
        self.cutpoints_ = self.params_.get("cutpoints", np.zeros(1))
