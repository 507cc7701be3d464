"""Diverse Density: the radial instance model, fitted from many starts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_count, check_positive
from mi_prob._support.progress import Report
from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.diverse_density.problem import RadialProblem, check_starts
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.numpyro_estimator import LabelModel, check_bag_sizes
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, solver_of
from mi_prob.inference.problem import Problem
from mi_prob.inference.solver.lanes import Screening, Solver
from mi_prob.models.pooling.rules import AnyPooling, resolve_pooling
from mi_prob.models.priors.linear import COVARIATE_RIDGE
from mi_prob.models.public import diverse_density
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Effects, spread_columns

_SCREENING = Screening(steps=10, survivors=4)
_SCREENING_FOR_CHAINS = Screening(steps=10, survivors=16, distinct=True)


@dataclass(eq=False, repr=False)
class DiverseDensity(LabelModel, ClassifierMixin, BaseEstimator):
    """An instance is positive when it lies near a concept: p = exp(−‖scale ∘ (x − center)‖²).

    The likelihood has many maxima. Centres start at instances of positive bags, all starts take 10 steps together, and
    the best 4 go on to the end.

    Parameters
    ----------
    pooling : any rule that `MILogistic` takes
    n_concepts : with several, an instance takes its largest p
    scaled : whether to fit a scale per concept and feature; if not, all stay at `initial_scale`
    initial_scale : on standardised features, in units of 1/√d for d features
    starts : "largest", "all" or a number
        The instances of the largest positive bag, or of all that tie (a sample of 256 if there are more); those of
        all positive bags; or a sample of so many of them.
    scale_prior, center_prior : NumPyro distributions on the standardised scale, default flat (maximum likelihood)
        For a posterior the defaults are |StudentT(3, 0, 1/√d)| and Normal(0, 2).
    covariate_prior : NumPyro distribution, default Normal(0, 2.5)
    inference, class_weight, pos_label, max_iter, tol : as in `MILogistic`
    random_state : seeds any draws and any sample of starts

    Attributes
    ----------
    centers_, scales_ : (concepts, encoded features), in the features' own units
    feature_importances_ : each feature's largest standardised scale, over the largest of all
    covariate_coef_, covariate_mean_, params_, objective_, classes_, pos_label_, converged_ : as in `MILogistic`
    """

    pooling: AnyPooling = "noisy_or"
    n_concepts: int = 1
    scaled: bool = True
    _: KW_ONLY
    initial_scale: float = 1.0
    starts: str | int = "largest"
    scale_prior: Distribution | None = None
    center_prior: Distribution | None = None
    covariate_prior: Distribution | None = None
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 2000
    tol: float = 1e-5
    random_state: Any = 0

    _state: FittedModel[RadialProblem] = field(init=False)
    _two_classes_only = True

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return True

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        check_bag_sizes(resolve_pooling(self.pooling, training.outcome), training)
        return super()._fit(settings, training, folds, report)

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> Problem:
        pooling = resolve_pooling(self.pooling, outcome)
        scale = check_positive(self.initial_scale, "initial_scale")
        if not self.scaled and self.scale_prior is not None:
            raise ValueError("scale_prior has no effect with scaled=False.")
        hyper = self._priors({"center_prior": 0, "scale_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        hyper |= {"pooling": pooling, "n_concepts": check_count(self.n_concepts, "n_concepts")}
        hyper |= {} if self.scaled else {"scale": np.array(scale)}
        return RadialProblem(diverse_density, hyper, outcome, scale, check_starts(self.starts))

    def _solver(self, problem: Problem, seed: int, sampled: bool) -> Solver:
        return solver_of(self, seed)._replace(
            spreads=(0, 0),
            has_kinks=self.n_concepts > 1 or problem.hyper["pooling"].averages_scores,
            screening=_SCREENING_FOR_CHAINS if sampled else _SCREENING,
            target_accept=0.95,
        )

    def _publish(self) -> None:
        super()._publish()
        self.centers_, self.scales_ = self.params_["center"], self.params_["scale"]
        self.feature_importances_ = self._importances().max(axis=0)

    def _effects(self) -> Effects:
        fit = self._state.fit
        if "scale" not in fit.params:
            raise ValueError("With scaled=False, all features weigh the same.")
        scales = np.abs(fit.params["scale"]) * (fit.fold.features.inverse_scale > 0)
        series = {f"concept {k}": scales[:, k] for k in range(scales.shape[1])}
        return Effects("Feature", list(self.encoded_feature_names_), "Standardised scale", series)

    def _importances(self) -> np.ndarray:
        return self._state.problem.importances(self._state.fit)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per concept and feature: `center` and `scale` in the data's units, and the scale's `importance`.

        With a posterior, both also have a standard deviation and an equal-tailed interval.
        """
        check_is_fitted(self)
        index = pd.MultiIndex.from_product(
            [range(len(self.centers_)), self.encoded_feature_names_], names=["concept", "feature"]
        )
        draws = self._state.in_user_units()
        columns: dict[str, np.ndarray] = {}
        for name in ("center", "scale"):
            columns |= {name: self.params_[name].ravel(), **spread_columns(draws[name], prob, f"{name}_")}
        return pd.DataFrame(columns | {"importance": self._importances().ravel()}, index=index)
