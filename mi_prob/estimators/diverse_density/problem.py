"""The radial model as a `Problem`: its starts at instances, its units, and the order of its concepts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from mi_prob._support.checks import check_count
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.estimators.covariates import covariates_in_user_units
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.target import LabelTarget
from mi_prob.models.pooling.rules import arithmetic

# When many bags tie for the largest, trying all their instances would cost the square of the data.
_MOST_FROM_LARGEST = 256
_MOST_STARTS_TIMES_INSTANCES = 1e9
_STARTS_PER_FURTHER_CONCEPT = 64


@dataclass(frozen=True)
class RadialProblem(Problem):
    initial_scale: float
    candidates: str | int

    @property
    def sees_only_sums(self) -> bool:
        return self.hyper["pooling"]._emphasised_site is not None

    def for_prediction(self) -> Self:
        return self.with_hyper(pooling=self.hyper["pooling"]._unsmoothed())

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        starts = [self._at_instances(target.data, target.y, fold, target.solver.seed) for fold in folds]
        if not self.hyper["pooling"].averages_scores:
            return starts
        # An instance's logit is infinite at the centre, so under such a rule a start on an instance can never leave it.
        smooth = replace(target, problem=self.with_hyper(pooling=arithmetic))
        if target.solver.screening and target.solver.screening.distinct:
            return [smooth.optima(folds, starts)[0].params]
        return [fit.params for fit in smooth.maximise(folds, starts=starts)]

    def _at_instances(self, data: Dataset, y: np.ndarray, fold: Fold, seed: int) -> Params:
        rng = np.random.default_rng(seed)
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

    def in_user_units(self, params: dict[str, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
        mean, inverse_scale = fold.features
        scale = params.get("scale", np.full_like(params["center"], self._scale(fold)))
        converted = {
            "center": mean + params["center"] / np.where(inverse_scale > 0, inverse_scale, np.inf),
            "scale": np.abs(scale) * inverse_scale,
        }
        return covariates_in_user_units(params | converted, fold)

    def without_label_switching(self, params: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The scales' signs, and the concepts' order unless a prior tells them apart."""
        params = params | {name: np.abs(params[name]) for name in params.keys() & {"scale"}}
        priors = [self.hyper[name] for name in ("center_prior", "scale_prior")]
        if self.hyper["n_concepts"] == 1 or any(prior is not None and len(prior.shape()) == 2 for prior in priors):
            return params
        order = _align_concepts(params["center"], params.get("scale", np.ones_like(params["center"])))[..., None]
        per_concept = params.keys() & {"center", "scale"}
        return params | {name: np.take_along_axis(params[name], order, 1) for name in per_concept}

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        return {"center": ["concept", "feature"], "scale": ["concept", "feature"], "covariate_coef": ["covariate"]}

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


def _instances(data: Dataset, chosen: np.ndarray, fold: Fold) -> np.ndarray:
    """The chosen bags' distinct standardised instances, sorted so that the data's order does not affect a sample."""
    rows = data.features[np.repeat(chosen, data.sizes)]
    return np.unique(fold.features.apply(rows), axis=0)
