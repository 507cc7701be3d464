"""Diverse Density: the radial instance model, fitted from many starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_count, check_positive
from mi_prob._support.progress import silent
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.labels import LabelClassifier, check_pooling
from mi_prob.estimators.linear import covariates_in_user_units
from mi_prob.estimators.training import Training
from mi_prob.inference import engine
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params, Space
from mi_prob.models.labels import COVARIATE_RIDGE, diverse_density
from mi_prob.models.pooling import Geometric, Learned, Pooling, arithmetic, for_prediction
from mi_prob.posterior.named import Effects, spread_columns

# When many bags tie for the largest, trying all their instances would cost the square of the data.
_MOST_FROM_LARGEST = 256
_MOST_STARTS_TIMES_INSTANCES = 1e9
_STARTS_PER_FURTHER_CONCEPT = 64
_SCREENING_STEPS, _SURVIVORS = 10, 4
_SURVIVORS_FOR_CHAINS = 16


class DiverseDensity(LabelClassifier):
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

    _two_classes_only = True

    def __init__(
        self,
        pooling: str | Pooling = "noisy_or",
        n_concepts: int = 1,
        scaled: bool = True,
        *,
        initial_scale: float = 1.0,
        starts: str | int = "largest",
        scale_prior: Distribution | None = None,
        center_prior: Distribution | None = None,
        covariate_prior: Distribution | None = None,
        inference: Any = "map",
        class_weight: Any = None,
        pos_label: Any = None,
        max_iter: int = 2000,
        tol: float = 1e-5,
        random_state: Any = 0,
    ) -> None:
        self.pooling = pooling
        self.n_concepts = n_concepts
        self.scaled = scaled
        self.initial_scale = initial_scale
        self.starts = starts
        self.scale_prior = scale_prior
        self.center_prior = center_prior
        self.covariate_prior = covariate_prior
        self.inference = inference
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _problem(self, training: Training, sampled: bool) -> Problem:
        pooling = check_pooling(self.pooling, training)
        scale = check_positive(self.initial_scale, "initial_scale")
        if not self.scaled and self.scale_prior is not None:
            raise ValueError("scale_prior has no effect with scaled=False.")
        hyper = self._priors({"center_prior": 0, "scale_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        hyper |= {"pooling": pooling, "n_concepts": check_count(self.n_concepts, "n_concepts")}
        return RadialProblem(
            diverse_density,
            hyper if self.scaled else hyper | {"scale": np.array(scale)},
            has_kinks=self.n_concepts > 1 or _averages_logits(pooling),
            screening=(_SCREENING_STEPS, _SURVIVORS_FOR_CHAINS if sampled else _SURVIVORS),
            seeks_modes=sampled,
            target_accept=0.95,
            predictive_hyper={"pooling": for_prediction(pooling)},
            initial_scale=scale,
            candidates=check_starts(self.starts),
            **self._solver_settings(),
        )

    def _starts(self, problem: Problem, training: Training, folds: Sequence[Fold]) -> list[Params]:
        starts = super()._starts(problem, training, folds)
        if not _averages_logits(problem.hyper["pooling"]):
            return starts
        smooth = replace(problem, hyper=problem.hyper | {"pooling": arithmetic})
        if problem.seeks_modes:
            return [engine.find_optima(smooth, training.data, training.y, folds, silent, starts)[0].params]
        return [fit.params for fit in engine.fit_folds(smooth, training.data, training.y, folds, silent, starts)]

    def _dims(self, training: Training, params: Params) -> dict[str, list[str]]:
        return {"center": ["concept", "feature"], "scale": ["concept", "feature"], "covariate_coef": ["covariate"]}

    def _publish(self) -> None:
        super()._publish()
        self.centers_, self.scales_ = self.params_["center"], self.params_["scale"]
        self.covariate_coef_ = self.params_.get("covariate_coef", np.zeros(0))[None]
        self.covariate_mean_ = self._state.fit.fold.covariates.mean
        self.feature_importances_ = self._importances().max(axis=0)

    def _effects(self) -> Effects:
        fit = self._state.fit
        if "scale" not in fit.params:
            raise ValueError("With scaled=False, all features weigh the same.")
        scales = np.abs(fit.params["scale"]) * (fit.fold.features.inverse_scale > 0)
        series = {f"concept {k}": scales[:, k] for k in range(scales.shape[1])}
        return Effects("Feature", list(self.encoded_feature_names_), "Standardised scale", series)

    def _importances(self) -> np.ndarray:
        return cast(RadialProblem, self._state.problem).importances(self._state.fit)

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


@dataclass(frozen=True)
class RadialProblem(Problem):
    initial_scale: float = 1.0
    candidates: str | int = "largest"

    def starts(self, data: Dataset, y: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(self.seed)
        positive = (y == 1) & (fold.weights > 0)
        count = data.sizes[positive].sum()
        if self.candidates == "all" and count * float(len(data.features)) > _MOST_STARTS_TIMES_INSTANCES:
            raise ValueError(
                f"starts='all' takes at most {_MOST_STARTS_TIMES_INSTANCES:.0e} starts × instances, and these have "
                f"{count:,} × {len(data.features):,}. Give a number, such as starts=64."
            )
        if self.candidates == "largest":
            first = _instances(data, positive & (data.sizes == data.sizes[positive].max()), fold)
        else:
            first = _instances(data, positive, fold)
        most = {"largest": _MOST_FROM_LARGEST, "all": len(first)}.get(str(self.candidates), self.candidates)
        if len(first) > int(most):
            first = rng.choice(first, int(most), replace=False)
        centers = first[:, None]
        if further := self.hyper["n_concepts"] - 1:
            # One bag need not hold every concept, so the others start anywhere in the positive bags.
            count = max(len(first), further * _STARTS_PER_FURTHER_CONCEPT)
            others = rng.choice(_instances(data, positive, fold), (count, further))
            centers = np.concatenate([centers[np.arange(count) % len(first)], others], axis=1)
        if "scale" in self.hyper:
            return {"center": centers}
        return {"center": centers, "scale": np.full(centers.shape, self._scale(fold))}

    def noise(self, start: int, space: Space) -> np.ndarray:
        return np.zeros(space.size)

    def in_user_units(self, params: dict[str, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
        mean, inverse_scale = fold.features
        scale = params.get("scale", np.full_like(params["center"], self._scale(fold)))
        converted = {
            "center": mean + params["center"] / np.where(inverse_scale > 0, inverse_scale, np.inf),
            "scale": np.abs(scale) * inverse_scale,
        }
        return covariates_in_user_units(params | converted, fold)

    def without_symmetries(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The scales' signs, and the concepts' order unless a prior tells them apart."""
        params = params | {name: np.abs(params[name]) for name in params.keys() & {"scale"}}
        priors = [self.hyper[name] for name in ("center_prior", "scale_prior")]
        if self.hyper["n_concepts"] == 1 or any(prior is not None and len(prior.shape()) == 2 for prior in priors):
            return params
        order = _align_concepts(params["center"], params.get("scale", np.ones_like(params["center"])))[..., None]
        return params | {
            name: np.take_along_axis(params[name], order, 1) for name in params.keys() & {"center", "scale"}
        }

    def importances(self, fit: Fit) -> np.ndarray:
        """(concepts, features): each standardised scale over the largest."""
        scales = np.abs(fit.params.get("scale", np.ones_like(fit.params["center"]))).mean(axis=0)
        scales *= fit.fold.features.inverse_scale > 0
        return scales / (scales.max() or 1)

    def _scale(self, fold: Fold) -> float:
        """Two typical instances are then √2 apart. At a scale of 1, every p in many dimensions would underflow."""
        return self.initial_scale / max(1, int(np.count_nonzero(fold.features.inverse_scale))) ** 0.5


def check_starts(starts: Any) -> str | int:
    return starts if starts in ("largest", "all") else check_count(starts, "starts, unless 'largest' or 'all',")


def _align_concepts(centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """(draws, concepts): each draw's order that best matches a reference, which is then the aligned draws' mean.

    Sorting each draw by one feature would mix up concepts that are close in it.
    """
    center, scale = centers[0], scales[0]
    for _ in range(3):
        costs = [
            (((centers - own_center) * own_scale) ** 2 + (scales - own_scale) ** 2).sum(axis=2)
            for own_center, own_scale in zip(center, scale, strict=True)
        ]
        order = np.array([linear_sum_assignment(cost)[1] for cost in np.stack(costs, axis=1)])
        center, scale = (np.take_along_axis(each, order[..., None], 1).mean(axis=0) for each in (centers, scales))
    return order[:, np.argsort(center[:, center.std(axis=0).argmax()])]


def _averages_logits(pooling: Pooling) -> bool:
    """An instance's logit is infinite at the centre, so under such a rule a start on an instance can never leave it."""
    return isinstance(pooling, Geometric | Learned)


def _instances(data: Dataset, chosen: np.ndarray, fold: Fold) -> np.ndarray:
    """The chosen bags' distinct standardised instances, sorted so that the data's order does not affect a sample."""
    rows = data.features[np.repeat(chosen, data.sizes)]
    return np.unique(fold.features.apply(rows), axis=0)
