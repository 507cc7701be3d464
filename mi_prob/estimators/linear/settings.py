"""A linear estimator's parameters, checked and resolved into the parts of its model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from numpyro.distributions import Distribution

from mi_prob._support.checks import check_not_negative
from mi_prob.batch import Encoding
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.regression_problem import RegressionProblem
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import solver_of
from mi_prob.inference.methods import MAP, resolve_inference
from mi_prob.inference.solver.lanes import Curvature, Solver
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.pooling.rules import resolve_pooling
from mi_prob.models.priors.distributions import Ridge, check_distribution, check_positive_support
from mi_prob.models.priors.linear import SCORES, Priors
from mi_prob.models.priors.shrinkage import HierarchicalNormal, Horseshoe, Shrinkage
from mi_prob.models.scores.base import Scores
from mi_prob.models.scores.basis import resolve_scores
from mi_prob.models.scores.polynomial import Linear, polynomial
from mi_prob.outcomes import Outcome

_SHRINKAGE = {"hierarchical": HierarchicalNormal(), "horseshoe": Horseshoe()}
_TARGET_ACCEPT = {HierarchicalNormal: 0.95, Horseshoe: 0.99}
_TO_BE_CHOSEN = Ridge(1.0)
# These belong to the linear model, so a rule's coefficients cannot take them.
_TAKEN_NAMES = {SCORES, "quadratic", "covariate"}


@dataclass(frozen=True)
class LinearSettings(Settings):
    pooling: Pooling
    scores: Scores
    priors: Priors
    """As the user gave them, without the rule's."""
    tuned: tuple[str, ...]
    """The sets of coefficients whose ridge is chosen by cross-validation. A posterior has none."""
    inferred: tuple[str, ...]
    """Those that have the default prior."""
    solver: Solver
    by_name: Any = None
    """The user's `priors`, whose names can be checked only against the bags."""

    @classmethod
    def of(cls, parameters: Any, outcome: Outcome) -> LinearSettings:
        """`parameters` is the estimator. It may lack those that have no bearing on its kind of label."""
        pooling = resolve_pooling(parameters.pooling, outcome)
        if taken := _TAKEN_NAMES & set(pooling.ridges):
            raise ValueError(f"A pooling rule cannot name its coefficients {taken.pop()!r}; the model uses that name.")
        scores = _scores(parameters)
        method = resolve_inference(parameters.inference)
        coef = _coef_prior(parameters.ridge, parameters.prior)
        chosen: tuple[str, ...] = (SCORES,) if coef is _TO_BE_CHOSEN and pooling._reads_features else ()
        chosen += tuple(name for name, ridge in pooling.ridges.items() if ridge == "auto")
        # The marginal likelihood of a rule's coefficients is too rough a guide for a point estimate.
        is_tuned = method is MAP and (parameters.ridge is not None or bool(pooling.ridges))
        return cls(
            outcome=outcome,
            method=method,
            two_classes_only=bool(pooling._positives_needed),
            treats_classes_differently=not pooling.treats_classes_alike,
            needs_effective_weights=method is not MAP or (bool(chosen) and not is_tuned),
            pooling=pooling,
            scores=scores if pooling._reads_features else Linear(),
            priors=Priors(
                coef,
                _given(parameters, "intercept_prior"),
                _given(parameters, "covariate_prior"),
                _noise_prior(parameters, outcome),
            ),
            by_name=getattr(parameters, "priors", None),
            tuned=chosen if is_tuned else (),
            inferred=() if is_tuned else chosen,
            solver=solver_of(parameters, seed=0)._replace(
                spreads=(0, 1),
                # A bounded step costs the cube of the memory.
                curvature=Curvature(memory=10 if pooling.bounded_sites else 30, flat_rest=True),
                has_kinks=pooling._has_kinks,
                target_accept=_TARGET_ACCEPT.get(type(coef), 0.8),
            ),
        )

    @property
    def is_unpenalised(self) -> bool:
        return self.priors.ridges.get(SCORES) == 0

    def problem(self, encoding: Encoding, sampled: bool) -> LinearProblem:
        """A prior that is to be tuned or inferred is a usual ridge here."""
        if sampled and self.is_unpenalised:
            raise ValueError("ridge=0 is a flat prior, under which a posterior may not exist. Use a ridge above 0.")
        priors = replace(self.priors, of_rule=self.pooling._usual_priors(len(encoding.features.encoded_names)))
        kind = RegressionProblem if self.outcome.has_noise_scale else LinearProblem
        # The basis is computed outside the model, which is linear in it.
        scores = Linear() if self.scores._has_basis else self.scores
        if sampled:
            return kind.of(self.outcome, self.pooling, priors, scores)
        return kind.of(self.outcome.for_point_estimate(), self.pooling, priors.for_point_estimate(), scores)


def _scores(parameters: Any) -> Scores:
    named = resolve_scores(parameters.scores)
    of_features = polynomial(parameters.quadratic)
    if not named._has_basis:
        return of_features
    if parameters.quadratic:
        raise ValueError("quadratic=True is for linear scores. Leave it out with other scores.")
    return named


def _coef_prior(ridge: Any, prior: Any) -> Distribution | Shrinkage:
    if prior is None:
        is_auto = ridge is None or (isinstance(ridge, str) and ridge == "auto")
        return _TO_BE_CHOSEN if is_auto else Ridge(check_not_negative(ridge, "ridge, unless 'auto',"))
    if ridge is not None:
        raise ValueError("Give ridge or prior, not both: a ridge is a normal prior.")
    prior = _SHRINKAGE.get(prior, prior) if isinstance(prior, str) else prior
    if not isinstance(prior, Shrinkage):
        return check_distribution(prior, "prior, unless 'hierarchical' or 'horseshoe',")
    prior.check()
    return prior


def _given(parameters: Any, name: str) -> Distribution | None:
    prior = getattr(parameters, name, None)
    return None if prior is None else check_distribution(prior, name)


def _noise_prior(parameters: Any, outcome: Outcome) -> Distribution | None:
    if (prior := getattr(parameters, "noise_prior", None)) is None:
        return None
    if not outcome.has_noise_scale:
        raise ValueError(f"noise_prior is for normal or Student-t noise; got {parameters.noise!r}.")
    check_positive_support(prior, "noise_prior")
    return prior
