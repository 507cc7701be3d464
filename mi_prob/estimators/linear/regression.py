"""Multiple-instance linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator, RegressorMixin

from mi_prob.bags import as_bags
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.models.pooling.rules import AnyPooling
from mi_prob.models.priors.shrinkage import Shrinkage
from mi_prob.models.scores.base import Scores
from mi_prob.outcomes import Outcome, outcome_of_numbers


@dataclass(eq=False, repr=False)
class MIRegression(LinearModel, RegressorMixin, BaseEstimator):
    """Linear scores for the instances, pooled into the bag's expected value or count.

    With a `ridge`, mean pooling and normal noise, the fit is ridge regression on the bags' means: it minimises the
    squared errors plus ridge · ‖β‖² on standardised features.
    Priors refer to standardised features and a standardised y.

    Parameters
    ----------
    pooling : "mean", "sum", "max", "learned", "attention", "none" or your own `mi.models.Pooling`
        "max" is the smooth maximum (1/t) log mean exp(t z) at t = 200, or 20 for counts, or any t as `MostLikely(t)`.
        "learned" fits t, so it ranges from the mean to the maximum. A share or a binomial count also takes the rules
        of probabilities, as in `MILogistic`. Under "arithmetic" it is the share of the instances that are positive.
    noise : "normal", "student_t", "beta", or for counts "poisson", "negative_binomial" or "binomial"
        Outlying labels disturb Student-t noise less; its degrees of freedom are fitted. "beta" is for a share from 0
        to 1, whose mean is σ(pooled score). The mean of a count is exposure · exp(pooled score), and that of a
        binomial one trials · σ(pooled score).
    exposure, trials : the name of a covariate, "size" for the bag's number of instances, or one number
        That covariate gets no coefficient, and new bags need it too. The exposure is 1 by default.
    ridge : a number or "auto", in place of the default prior of `MILogistic`
        It is the prior Normal(0, noise/√ridge). "auto" chooses from 0.0001 to 10,000 by a 5-fold cross-validation
        within the training bags, of the squared error or for Student-t noise the absolute one. For counts it is as
        in `MILogistic`, and goes by the held-out likelihood.
    noise_prior : NumPyro distribution of the noise's scale, default HalfNormal(1)
    scores, quadratic, prior, priors, intercept_prior, covariate_prior, group_effects : as in `MILogistic`
    inference, n_starts, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : an instance's score is `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`
    noise_scale_ : the noise's standard deviation, or the Student-t's scale, in the units of y
    dispersion_ : of a negative binomial, whose variance is mean + dispersion · mean²; of a share, 1 over its precision
    gate_coef_, gate_ridge_ : as in `MILogistic`
    params_ : every fitted site; also "offset", which is added once to a sum, "t" and "df"
    covariate_coef_, covariate_mean_, feature_importances_, ridge_, idata_, objective_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.regression(500, coef=[1, -2], noise_scale=0.5, random_state=0)
    >>> model = MIRegression(ridge=0).fit(sim.bags, sim.y)
    >>> model.coef_.round(1).tolist(), round(model.noise_scale_, 1)
    ([1.0, -2.0], 0.5)
    """

    pooling: AnyPooling = "mean"
    _: KW_ONLY
    scores: str | Scores = "linear"
    noise: str = "normal"
    exposure: str | float | None = None
    trials: str | int | None = None
    ridge: float | str | None = None
    quadratic: bool = False
    prior: Distribution | Shrinkage | str | None = None
    priors: Mapping[Any, Distribution] | None = None
    intercept_prior: Distribution | None = None
    covariate_prior: Distribution | None = None
    noise_prior: Distribution | None = None
    group_effects: Sequence[str] | str | None = None
    inference: Any = "map"
    n_starts: int = 1
    max_iter: int = 3000
    tol: float = 3e-7
    random_state: Any = 0

    _ridge_grid = np.concatenate([np.logspace(4, -1, 11), np.logspace(-2, -4, 3)])

    def _kind_of_label(self) -> Outcome:
        return outcome_of_numbers(self.noise, self.exposure, self.trials)

    def _publish(self) -> None:
        super()._publish()
        for name in self.params_.keys() & {"noise_scale", "dispersion"}:
            setattr(self, f"{name}_", float(self.params_[name]))

    def predict_contributions(self, bags: Any) -> list[np.ndarray]:
        """The column `contribution` of `explain`, as one array per bag."""
        bags = as_bags(bags)
        return bags.split(self.explain(bags).contribution.to_numpy(copy=True))
