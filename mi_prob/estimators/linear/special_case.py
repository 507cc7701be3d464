"""Let held-out bags choose between a pooling rule and its special case, such as learned pooling and the mean.

With more coefficients than bags, a sharper rule always fits the training bags better, so a point estimate cannot judge.
"""

from dataclasses import replace

import numpy as np

from mi_prob.batch import Fold
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.linear.default_priors import default_priors
from mi_prob.estimators.linear.inner_folds import InnerFolds, TooFewForFoldsError
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.settings import LinearSettings
from mi_prob.estimators.training import Training
from mi_prob.estimators.uncertainty import Uncertainty
from mi_prob.inference.prediction import Query, predict_folds
from mi_prob.inference.target import LabelTarget
from mi_prob.inference.trace_queries import log_density
from mi_prob.models.pooling.base import Pooling

_TOLERANCE = 1e-4


def chosen(settings: LinearSettings, training: Training, fold: Fold, seed: int) -> LinearSettings | None:
    """The settings of the special case, if it predicts no worse or there are too few bags to tell."""
    case = settings.pooling._special_case()
    if case is None or settings.is_sampled or not settings.inferred:
        return None
    special = replace(settings, pooling=case[0])
    try:
        inner = InnerFolds.of(training, [fold], seed)
    except TooFewForFoldsError:
        return special

    def loss(own: LinearSettings) -> float:
        priors = default_priors(own.inferred, own, training, fold)
        problem = own.problem(training.encoding, sampled=False).with_named_priors(priors)
        solver = own.solver._replace(seed=seed, tol=max(own.solver.tol, _TOLERANCE))
        fits = LabelTarget(problem, solver, training.data, training.y).maximise(inner.folds)
        found = predict_folds(problem.for_prediction(), fits, training.data, Query(log_density), training.y)
        return inner.mean_losses(-found.bags[None]).item()

    return special if loss(special) <= loss(settings) else None


def as_general(fitted: FittedModel[LinearProblem], rule: Pooling) -> FittedModel[LinearProblem]:
    """The same fit as one of the general rule, whose sites are then uncertain too."""
    _, values = rule._special_case() or (None, {})
    fit = fitted.fit._replace(params=fitted.fit.params | {site: np.array([value]) for site, value in values.items()})
    problem, uncertainty = fitted.problem.with_hyper(pooling=rule), None
    if recipe := fitted.uncertainty and fitted.uncertainty.recipe:
        uncertainty = Uncertainty.of(recipe._replace(fit=fit, problem=recipe.problem.with_hyper(pooling=rule)))
    return FittedModel(problem, fitted.solver, fit, uncertainty)
