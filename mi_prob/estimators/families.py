"""For each model of the features: where its fit starts, and its parameters in the user's units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mi_prob.inference import separable
from mi_prob.inference.engine import Report
from mi_prob.inference.separable import SeparableFit, SeparableFold
from mi_prob.models.two_level import VARIANCE_FLOOR, two_level, two_level_simple
from mi_prob.moments import Moments, Scaling
from mi_prob.preparation import Dataset

Arrays = dict[str, np.ndarray]


class ClassMoments(NamedTuple):
    """(classes, features) arrays on the standardised scale."""

    centre: np.ndarray
    between: np.ndarray
    """The variance of the bags' means."""
    within: np.ndarray
    """The pooled variance inside bags, Σ(S²/n) / (N − Σ 1/n); 0 if every bag has one instance."""
    inverse_size: np.ndarray
    """The mean of 1/n."""


class Family:
    """A NumPyro model of `BagStatistics`, with what the engine needs to fit it."""

    model: ClassVar[Callable[..., None]]
    by_em = False

    def check(self, values: np.ndarray) -> None:
        """Refuse values outside the model's support."""

    def scaling(self, standardising: Scaling) -> Scaling:
        return standardising

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        """Starting values, and the model's fixed arguments."""
        raise NotImplementedError

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        """`params` holds the sites and the fixed arguments."""
        raise NotImplementedError

    def fit(
        self, data: Dataset, y: np.ndarray, folds: Sequence[SeparableFold], max_iter: int, tol: float, report: Report
    ) -> list[SeparableFit]:
        return separable.fit_separately(type(self).model, data.moments, y, folds, max_iter, tol, report)

    def record(self, fitted: FamilyFit, data: Dataset, names: tuple[str, ...]) -> list[np.ndarray]:
        """The model's named sites, as (classes, bags, features) arrays."""
        self.check(data.features)
        _, fold, fit = fitted
        return separable.record(type(self).model, data.moments, fold.scaling, fit.params, fold.hyper, names)

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        """What the model's log-likelihood lacks, per bag and feature, to be that of the data in its own units."""
        return 0

    def describe_bags(self, fitted: FamilyFit, data: Dataset, prob: float) -> list[np.ndarray]:
        """The mean, standard deviation and interval of each bag's θ, for a fit with one class."""
        raise NotImplementedError

    def usable(self, moments: Moments, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A feature of which some class has no value cannot tell the classes apart."""
        return np.all([moments.count[(y == code) & (weights > 0)].any(axis=0) for code in range(y.max() + 1)], axis=0)

    def fold(self, moments: Moments, y: np.ndarray, weights: np.ndarray, standardising: Scaling) -> SeparableFold:
        members = [(y == code) & (weights > 0) for code in range(y.max() + 1)]
        mean, inverse_scale = self.scaling(standardising)
        scaling = Scaling(mean, inverse_scale * self.usable(moments, y, weights))
        per_class = [
            _class_moments(Moments(*(part[bags] for part in moments)), weights[bags], scaling) for bags in members
        ]
        return SeparableFold(weights, scaling, *self.start(ClassMoments(*np.stack(per_class, axis=1))))


class FamilyFit(NamedTuple):
    """A family fitted to each class and feature."""

    family: Family
    fold: SeparableFold
    fit: SeparableFit

    def record(self, data: Dataset, *names: str) -> list[np.ndarray]:
        return self.family.record(self, data, names)

    @property
    def sd(self) -> np.ndarray:
        """NaN for a feature that is left out."""
        inverse_scale = self.fold.scaling.inverse_scale
        return 1 / np.where(inverse_scale > 0, inverse_scale, np.nan)

    def params(self) -> dict[str, np.ndarray]:
        converted = self.family.in_user_units(self.fit.params | self.fold.hyper, self.fold.scaling.mean, self.sd)
        return {name: np.where(np.isnan(self.sd)[:, None], np.nan, values.T).T for name, values in converted.items()}

    @property
    def trouble(self) -> str | None:
        advice = "Use method='direct': EM is slow where bags hardly differ." if self.family.by_em else "Raise max_iter."
        return None if self.fit.converged.all() else f"The fit did not converge for every feature. {advice}"


def _class_moments(moments: Moments, weights: np.ndarray, scaling: Scaling) -> Any:
    share = weights[:, None] * (moments.count > 0)
    share = share / np.where(share.any(axis=0), share.sum(axis=0), 1)
    means, inverse_sizes = (moments.mean - scaling.mean) * scaling.inverse_scale, 1 / np.maximum(moments.count, 1)
    centre, freedom = (share * means).sum(axis=0), (share * (1 - inverse_sizes)).sum(axis=0)
    within = (share * moments.variance).sum(axis=0) * scaling.inverse_scale**2 / np.where(freedom > 0, freedom, 1)
    return centre, (share * (means - centre) ** 2).sum(axis=0), within, (share * inverse_sizes).sum(axis=0)


class TwoLevel(Family):
    model = staticmethod(two_level)

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        between = np.maximum(moments.between, VARIANCE_FLOOR)
        within = np.maximum(moments.within, 0.05 * between)
        return {
            "log_a": np.log(2 * within),
            "log_b": np.full_like(within, np.log(3)),
            "log_w": np.log(between / within),
            "m": moments.centre,
        }, {}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        a, b, w = (np.exp(params[f"log_{name}"]) for name in "abw")
        return {"a": a * sd**2, "b": b, "w": w, "m": mean + params["m"] * sd}


class TwoLevelSimple(Family):
    model = staticmethod(two_level_simple)

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        w = np.maximum(moments.between - moments.within * moments.inverse_size, 0.1 * moments.between)
        return {"log_w": np.log(np.maximum(w, VARIANCE_FLOOR)), "m": moments.centre}, {"v": moments.within}

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {"m": mean + params["m"] * sd, "w": np.exp(params["log_w"]) * sd**2, "v": params["v"] * sd**2}


class NaiveBayes(TwoLevelSimple):
    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        return super().start(moments._replace(within=np.zeros_like(moments.within)))

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        return {name: values for name, values in super().in_user_units(params, mean, sd).items() if name != "v"}
