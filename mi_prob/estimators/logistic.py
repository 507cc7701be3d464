"""Multiple-instance logistic regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro.distributions import Distribution, constraints
from scipy.special import log_expit

from mi_prob._support.checks import check_count
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.labels import LabelClassifier, check_pooling
from mi_prob.estimators.linear import LinearModel, LinearProblem
from mi_prob.estimators.training import Training
from mi_prob.inference import engine
from mi_prob.inference.point import Curvature
from mi_prob.inference.prediction import predict_folds
from mi_prob.inference.problem import Fit
from mi_prob.inference.readouts import INSTANCE_LOGIT
from mi_prob.inference.sites import Params
from mi_prob.models.labels import logistic, softmax
from mi_prob.models.pooling import (
    Learned,
    Pooling,
    arithmetic,
    even_odds_logit,
    for_prediction,
    geometric,
    resolve_pooling,
)
from mi_prob.models.shrinkage import Shrinkage

_PROBE_RIDGE = 1e-4
_NO_MLE = (
    "The maximum likelihood estimate does not exist: some or all bags are separable, so the coefficients grow "
    "without limit. Use a ridge, such as ridge=2 or ridge='auto'."
)


class MILogistic(LinearModel, LabelClassifier):
    """Logistic regression for instances, pooled into the probability of the bag's label.

    The fit minimises −Σ log-likelihood + ridge · ‖β‖² on standardised features, with a free intercept.

    Parameters
    ----------
    pooling : "geometric", "arithmetic", "noisy_or", "most_likely", "learned", `AtLeast(r)` or your own function
        The first two take any number of classes, with a softmax for the instances.
    ridge : a number, or "auto"; default 2 unless `prior` is given
        0 gives the maximum likelihood estimate. "auto" chooses from 0.01 to 1,000 by the log loss of a 5-fold
        cross-validation within the training bags.
    quadratic : whether to add each standardised feature's square
    prior : NumPyro distribution of the standardised coefficients, in place of a ridge
        With NUTS or SVI also "hierarchical", which infers the ridge, and "horseshoe", which selects features; or their
        settings, `HierarchicalNormal` and `Horseshoe`.
    intercept_prior : NumPyro distribution, default flat, or Normal(0, 5) for a posterior
    covariate_prior : NumPyro distribution, default Normal(0, 2.5), or flat if `ridge=0`
    inference : "map", or for a posterior "nuts", "laplace", "svi" or their settings, `NUTS`, `Laplace` and `SVI`
    n_starts : how many starts to try
        Only geometric pooling is convex. The first start is at 0 and the others are random.
    class_weight : None, "balanced" or a dict from class to weight
    pos_label : the positive class, default the last of the sorted classes
        It matters for rules that treat the classes differently, such as noisy-or.
    max_iter, tol : the solver's limit on steps, and its tolerance on the gradient per bag
    random_state : seeds any draws, the further starts and the folds of `ridge="auto"`

    Attributes
    ----------
    intercept_, coef_, quadratic_coef_ : shapes (1,) and (1, encoded features), in the features' own units
        An instance's log-odds of `pos_label_` are `intercept_ + coef_ @ x + quadratic_coef_ @ x**2`. With more than
        two classes there is a row for each, and the rows add up to 0.
    covariate_coef_, covariate_mean_ : the bag's log-odds gain `covariate_coef_ @ (u - covariate_mean_)`
    encoded_feature_names_ : the names of the coefficients; a nominal feature has one per level
    feature_importances_ : each standardised coefficient's size over the largest
    params_ : every fitted site, such as the learned pooling's "t"
    ridge_ : the ridge used; its posterior median under the hierarchical prior, and None under any other
    idata_ : the posterior, for ArviZ; the attributes above are its means
    objective_ : the minimised objective; a prior enters it by its negative log density
        With a posterior, the draws' mean negative log density on the sampler's scale.
    classes_, pos_label_, converged_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import mi_prob as mi
    >>> bags, y = mi.datasets.load_musk1()
    >>> model = MILogistic(pooling="arithmetic").fit(bags, y)
    >>> model.predict_proba(bags[:2]).round(2).tolist()
    [[0.01, 0.99], [0.06, 0.94]]
    """

    _default_ridge = 2.0
    _ridge_grid = np.logspace(3, -2, 11)

    def __init__(
        self,
        pooling: str | Pooling = "arithmetic",
        *,
        ridge: float | str | None = None,
        quadratic: bool = False,
        prior: Distribution | Shrinkage | str | None = None,
        intercept_prior: Distribution | None = None,
        covariate_prior: Distribution | None = None,
        inference: Any = "map",
        n_starts: int = 1,
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 1000,
        tol: float = 3e-7,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.ridge = ridge
        self.quadratic = quadratic
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.covariate_prior = covariate_prior
        self.inference = inference
        self.n_starts = n_starts
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _check_training(self, bags: Any, y: Any, groups: Any) -> Training:
        training = Training.of_classes(bags, y, self.pos_label, groups)
        if self._two_classes_only:
            resolve_pooling(self.pooling)
            training.need_two_classes(self, "geometric or arithmetic pooling, or ")
        return training

    @property
    def _two_classes_only(self) -> bool:  # type: ignore[override]
        return self.pooling not in ("geometric", "arithmetic", geometric, arithmetic)

    def _problem(self, training: Training, sampled: bool) -> LinearProblem:
        pooling = check_pooling(self.pooling, training)
        return LogisticProblem.of(
            len(training.classes),
            {"pooling": pooling, **self._linear_hyper(sampled)},
            n_starts=check_count(self.n_starts, "n_starts"),
            predictive_hyper={"pooling": for_prediction(pooling)},
            # A bounded step costs the cube of the memory.
            curvature=Curvature(memory=10 if isinstance(pooling, Learned) else 30, flat_rest=True),
            bag_means=pooling == geometric and not self.quadratic,
            **self._solver_settings(),
        )

    def _loss(self, fits: Sequence[Fit], predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -predicted[None, :, np.arange(len(y)), y]

    def _notes(self) -> tuple[str, ...]:
        if self.prior is not None or self.ridge_ is None:
            return ()
        in_prior_sds = np.abs(np.atleast_2d(self._standardised()["coef"])).max(axis=0) * np.sqrt(2 * self.ridge_)
        if in_prior_sds.max() < 3:
            return ()
        return (
            f"The coefficient of {self.encoded_feature_names_[in_prior_sds.argmax()]!r} lies {in_prior_sds.max():.1f} "
            "prior standard deviations from 0, so the ridge may be holding it back. Try prior='hierarchical'.",
        )

    def _troubles_without_ridge(self, problem: LinearProblem, training: Training, fits: list[Fit]) -> list[str | None]:
        """On separable bags the solver stops only because the gradient fades, and a tiny ridge pulls it far back.

        At a true maximum the log-odds hardly move. This also catches a level or a region that holds one class only.
        """
        probe = problem.with_ridges(np.full(len(fits), _PROBE_RIDGE), self.covariate_prior is None)
        folds = [fit.fold for fit in fits]
        pulled = engine.fit_folds(probe, training.data, training.y, folds, starts=[fit.params for fit in fits])
        ends, near = (predict_folds(problem, each, training.data, INSTANCE_LOGIT) for each in (fits, pulled))
        if problem.n_classes == 2:
            of_instances = np.abs(ends.instances - near.instances)
        else:
            of_instances = np.ptp(log_expit(ends.instances) - log_expit(near.instances), axis=2)
        change = np.maximum(
            np.ptp(ends.bags - near.bags, axis=2), np.maximum.reduceat(of_instances, training.data.offsets, axis=1)
        )
        return [_NO_MLE if (own[fold.weights > 0] > 1).any() else None for own, fold in zip(change, folds, strict=True)]


@dataclass(frozen=True)
class LogisticProblem(LinearProblem):
    @classmethod
    def of(cls, n_classes: int, hyper: Params, **settings: Any) -> LogisticProblem:
        if n_classes == 2:
            return cls(logistic, hyper, **settings)
        return cls(softmax, hyper | {"n_classes": n_classes}, n_classes, **settings)

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        if (prior := self.hyper["intercept_prior"]) is not None and prior.support is not constraints.real:
            return {}
        mean_size = float(np.average(data.sizes, weights=fold.weights))
        return {"intercept": np.full(self.n_starts, even_odds_logit(self.hyper["pooling"], mean_size))}

    def on_standardised_features(self, params: Params) -> Params:
        """The labels say nothing of what all classes' coefficients have in common, so that is taken out."""
        params = super().on_standardised_features(params)
        shared = () if self.n_classes == 2 else ("intercept", "coef", "quadratic_coef", "covariate_coef")
        return params | {
            name: params[name] - params[name].mean(axis=1, keepdims=True) for name in params.keys() & shared
        }
