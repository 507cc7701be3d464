"""Multiple-instance regression of a time to an event."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator

from mi_prob.estimators.linear.base import LinearModel
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.models.scores.base import Scores
from mi_prob.outcomes import Outcome, Survival


@dataclass(eq=False, repr=False)
class MISurvival(LinearModel, BaseEstimator):
    """Linear scores for the instances, pooled into the bag's log hazard ratio. Times may be censored on the right.

    y is a DataFrame with the columns "time" and "event", or scikit-survival's structured array. The hazards are
    proportional, and the logarithm of the baseline's cumulative hazard is a linear spline in log time. `predict` gives
    the risk, higher for a sooner event, and `score` the concordance index.

    Parameters
    ----------
    pooling : as in `MIRegression`
    ridge : a number or "auto", in place of the default prior of `MILogistic`
    scores, quadratic, prior, priors, intercept_prior, covariate_prior, group_effects, inference : as in `MILogistic`
    n_starts, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : an instance's score is `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`
        `summary()` has the hazard ratios.
    gate_coef_, covariate_coef_, covariate_mean_, feature_importances_, ridge_, idata_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.survival(500, coef=[0.5, -0.3], random_state=0)
    >>> model = MISurvival(ridge=0).fit(sim.bags, sim.y)
    >>> model.coef_.round(1).tolist(), model.predict_survival(sim.bags, times=[1, 2, 5]).shape
    ([0.5, -0.3], (500, 3))
    """

    pooling: str | Pooling = "mean"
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
    max_iter: int = 3000
    tol: float = 3e-7
    random_state: Any = 0

    def _kind_of_label(self) -> Outcome:
        return Survival()
