"""For each model of the features: where its fit starts, and its parameters in the user's units."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpyro.distributions import biject_to, constraints

from mi_prob._support.checks import preview
from mi_prob._support.progress import Report
from mi_prob.batch import Dataset, Encoding, Moments, Scaling
from mi_prob.estimators.training import Training
from mi_prob.generative.units import Units
from mi_prob.inference.density import Density, Method, Sampling
from mi_prob.inference.per_feature import target as per_feature
from mi_prob.inference.per_feature.target import Problems, SeparableFit, SeparableFold
from mi_prob.inference.sites import FEATURES
from mi_prob.inference.solver.lanes import Solver
from mi_prob.models.priors.distributions import check_distribution, check_positive_support
from mi_prob.posterior import Axis, NamedDraws

Arrays = dict[str, np.ndarray]

# Draws × classes × bags × features in one pass.
_CELLS_PER_PASS = 2**20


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
    parameters: tuple[str, ...]
    """All but "m" are positive, and a fit holds them as "log_" + name."""
    priors: Mapping[str, Any] = {}
    by_em = False
    bounds: ClassVar[dict[str, tuple[float, float]]] = {}
    """Those of the parameters' bounds that distort a fit which ends on them."""
    cause_of_bounds = ""

    def with_priors(self, priors: Any) -> Self:
        if priors is not None and not (isinstance(priors, Mapping) and set(priors) <= set(self.parameters)):
            raise ValueError(f"priors must be a dict with keys among {preview(self.parameters)}; got {priors!r}.")
        self.priors = dict(priors or {})
        for name, prior in self.priors.items():
            self.check_prior(name, check_distribution(prior, f"The prior of {name!r}"))
        return self

    def check_prior(self, name: str, prior: Any) -> None:
        if name != "m":
            check_positive_support(prior, f"The prior of {name!r}")
        elif prior.shape():
            raise ValueError("The prior of 'm' must be of one number; it holds for every class and feature.")

    def check(self, data: Dataset) -> None:
        """Refuse values outside the model's support."""

    def scaling(self, standardising: Scaling) -> Scaling:
        return standardising

    def start(self, moments: ClassMoments) -> tuple[Arrays, Arrays]:
        """Starting values, and the model's fixed arguments."""
        raise NotImplementedError

    def in_user_units(self, params: Arrays, mean: np.ndarray, sd: np.ndarray) -> Arrays:
        """`params` holds the sites and the fixed arguments."""
        raise NotImplementedError

    def problems(self, data: Dataset, y: np.ndarray, folds: Sequence[SeparableFold], flat: bool) -> Problems:
        folds = [fold._replace(start=self._start_under_priors(fold)) for fold in folds]
        return per_feature.of_statistics(
            type(self).model, data.moments, y, folds, {"priors": self.priors, "flat": flat}
        )

    def _start_under_priors(self, fold: SeparableFold) -> Arrays:
        """With a prior of the user's, the site is the parameter itself and not its logarithm, and may have bounds."""
        if not self.priors:
            return fold.start
        declared = self.as_declared(fold, fold.start)
        for name, prior in self.priors.items():
            inside = float(biject_to(prior.support)(0.0))
            declared[name] = np.where(prior.support(declared[name]), declared[name], inside)
        start = self.from_declared(fold, declared)
        for name in set(self.priors) - {"m"}:
            start[name] = np.exp(start.pop(f"log_{name}"))
        return start

    def as_declared(self, fold: SeparableFold, params: Arrays) -> Arrays:
        """From the sites that a fit holds to the parameters that `priors` refer to."""
        return {name: params[name] if name == "m" else np.exp(params[f"log_{name}"]) for name in self.parameters}

    def from_declared(self, fold: SeparableFold, declared: Arrays) -> Arrays:
        logs = {f"log_{name}": np.log(np.maximum(own, 1e-300)) for name, own in declared.items() if name != "m"}
        return logs | ({"m": declared["m"]} if "m" in declared else {})

    def support(self, name: str) -> constraints.Constraint:
        if name in self.priors:
            return self.priors[name].support
        return constraints.real if name == "m" else constraints.positive

    def stored(self, fit: SeparableFit) -> SeparableFit:
        """From the sites of single problems to what `record` and `in_user_units` take."""
        params = {site: values[..., 0, 0] for site, values in fit.params.items()}
        logs = {f"log_{name}": np.log(np.maximum(params.pop(name), 1e-300)) for name in self.priors if name != "m"}
        return fit._replace(params=params | logs)

    def fit(
        self, method: Method, solver: Solver, data: Dataset, y: Any, folds: Sequence[SeparableFold], report: Report
    ) -> list[FamilyFit]:
        fits = method._infer(_Target(self, solver, data, y), folds, report)
        return [FamilyFit(self, fold, self._all_stored(fit)) for fold, fit in zip(folds, fits, strict=True)]

    def _all_stored(self, fit: SeparableFit) -> SeparableFit:
        if fit.sampling and (check := fit.sampling.check):
            fit = fit._replace(sampling=fit.sampling._replace(check=check._replace(fit=self.stored(check.fit))))
        return self.stored(fit)

    def maximise(self, problems: Problems, solver: Solver, report: Report) -> list[SeparableFit]:
        return problems.maximise(solver, report)

    def sample_prior(self, data: Dataset, y: np.ndarray, weights: np.ndarray, count: int, seed: int) -> FamilyFit:
        fold = self.fold(data.moments, y, weights, data.moments.scaling(weights))
        return FamilyFit(self, fold, self.stored(self.problems(data, y, [fold], flat=False).sample_prior(count, seed)))

    def restored(self, saved: dict[str, Any]) -> FamilyFit:
        fit = SeparableFit(saved["draws"], saved["converged"], saved["n_iter"], Sampling.restored(saved["sampling"]))
        return FamilyFit(self, SeparableFold(saved["weights"], saved["feature_scaling"], {}, saved["fixed"]), fit)

    def record(self, fold: SeparableFold, params: Arrays, data: Dataset, names: tuple[str, ...]) -> list[np.ndarray]:
        """The model's named sites as (rows, bags, features) arrays, where the rows of `params` run over the classes."""
        rows = len(next(iter(params.values())))
        hyper = {name: np.resize(values, (rows, values.shape[1])) for name, values in fold.hyper.items()}
        return per_feature.record(type(self).model, data.moments, fold.scaling, params, hyper, names)

    def left_out(self, fitted: FamilyFit, data: Dataset) -> Any:
        """What the model's log-likelihood lacks, per bag and feature, to be that of the data in its own units."""
        return 0

    def optimism(self, fitted: FamilyFit, data: Dataset, units: Units) -> np.ndarray | None:
        """`Influence.optimism` in a closed form, if the family has one."""
        return None

    def on_bounds(self, fitted: FamilyFit, data: Dataset) -> dict[str, np.ndarray]:
        """By parameter, the (classes, features) that lie on one of `bounds`. A user's prior takes their place."""
        found = {}
        for name, (low, high) in self.bounds.items():
            if name in self.parameters and name not in self.priors:
                values = np.exp(fitted.fit.params[f"log_{name}"].mean(axis=0))
                found[name] = ((values < 2 * low) | (2 * values > high)) & ~np.isnan(fitted.sd)
        return found

    def caution(self, fitted: FamilyFit, training: Training) -> str | None:
        """What limits a fit that has converged."""
        reached = {name: where for name, where in self.on_bounds(fitted, training.data).items() if where.any()}
        if not reached:
            return None
        features = np.array(training.encoding.features.names)[np.any(list(reached.values()), axis=(0, 1))]
        return (
            f"For {len(features)} of the features, {preview(features, 5)}, the estimate of {' or '.join(reached)} lies "
            f"on its bound, so the bound and not the data sets it. {self.cause_of_bounds}"
        )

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


@dataclass(frozen=True)
class _Target:
    family: Family
    solver: Solver
    data: Dataset
    y: np.ndarray

    def maximise(self, folds: Sequence[SeparableFold], report: Report) -> list[SeparableFit]:
        return self.family.maximise(self.family.problems(self.data, self.y, folds, flat=True), self.solver, report)

    def density(self, fold: SeparableFold, max_instances: int | None = None) -> Density:
        if self.family.by_em:
            raise ValueError("method='em' finds a point estimate; for a posterior, use method='direct'.")
        if max_instances is not None:
            raise ValueError(
                "SVI is for models of labels. This model has only a few parameters per class and feature, so use "
                "inference='mcmc' or 'laplace'."
            )
        return self.family.problems(self.data, self.y, [fold], flat=False).density(self.solver)

    def densities(self, folds: Sequence[SeparableFold], chains: int) -> Iterator[list[Density]]:
        """One fold already has a problem for each class and feature."""
        return ([self.density(fold)] for fold in folds)


@dataclass(frozen=True)
class FamilyFit:
    """A family fitted to each class and feature. Without labels there is one class."""

    family: Family
    fold: SeparableFold
    fit: SeparableFit

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.fit.params.values())))

    @property
    def weights(self) -> np.ndarray:
        return self.fold.weights

    def with_params(self, params: Arrays) -> FamilyFit:
        return FamilyFit(self.family, self.fold, self.fit._replace(params=params))

    def export(self) -> dict[str, Any]:
        """The draws and the fixed arguments refer to standardised features."""
        fit, fold = self.fit, self.fold
        saved: Any = {"draws": fit.params, "converged": fit.converged, "n_iter": fit.n_iter, "fixed": fold.hyper}
        saved["sampling"] = fit.sampling and fit.sampling.export()
        return saved | {"weights": fold.weights, "feature_scaling": fold.scaling}

    def passes(self, data: Dataset, *names: str) -> Iterator[list[np.ndarray]]:
        """The model's named sites for a few draws at a time, as (draws, classes, bags, features) arrays."""
        self.family.check(data)
        n_classes, n_features = self.fit.converged.shape
        step = 2 ** int(np.log2(max(1, _CELLS_PER_PASS // (n_classes * n_features * max(64, len(data.sizes))))))
        step = min(step, self.n_draws, 256)
        for first in range(0, self.n_draws, step):
            draws = np.arange(first, first + step) % self.n_draws
            params = {name: np.concatenate(values[draws]) for name, values in self.fit.params.items()}
            sites = self.family.record(self.fold, params, data, names)
            yield [values.reshape(step, n_classes, *values.shape[1:])[: self.n_draws - first] for values in sites]

    def record(self, data: Dataset, *names: str) -> list[np.ndarray]:
        """The means over draws of `passes`."""
        return list(sum(np.sum(sites, axis=1) for sites in self.passes(data, *names)) / self.n_draws)  # type: ignore[arg-type]

    def under_each_class(self, data: Dataset) -> Iterator[np.ndarray]:
        """(draws, classes, bags) log-likelihoods, a few draws at a time."""
        return (terms.sum(axis=3) for [terms] in self.passes(data, "feature_log_likelihood"))

    def log_likelihood(self, data: Dataset, y: np.ndarray) -> np.ndarray:
        left_out = np.sum(np.zeros_like(data.moments.mean) + self.family.left_out(self, data), axis=1)
        return np.concatenate(list(self.under_each_class(data)))[:, 0] + left_out

    def observed(self, training: Training) -> tuple[str, dict[str, np.ndarray]]:
        count, mean, _ = training.data.moments
        return FEATURES, {"bag_mean": np.where(count > 0, mean, np.nan)}

    @property
    def sd(self) -> np.ndarray:
        """NaN for a feature that is left out."""
        inverse_scale = self.fold.scaling.inverse_scale
        return 1 / np.where(inverse_scale > 0, inverse_scale, np.nan)

    def in_user_units(self) -> Arrays:
        """(draws, classes, features, ...) in the user's units. A fixed argument of the model has one draw."""
        hyper = {name: values[None] for name, values in self.fold.hyper.items()}
        converted = self.family.in_user_units(self.fit.params | hyper, self.fold.scaling.mean, self.sd)
        left_out = np.isnan(self.sd)
        return {
            name: np.where(left_out.reshape(-1, *[1] * (values.ndim - 3)), np.nan, values)
            for name, values in converted.items()
        }

    def params(self) -> Arrays:
        return {name: values.mean(axis=0) for name, values in self.in_user_units().items()}

    def named_draws(self, encoding: Encoding, classes: np.ndarray | None = None, order: Any = 0) -> NamedDraws:
        """`order` picks the classes from the model's codes. Without `classes` it is 0, and that axis goes."""
        draws = {name: own[:, order] for name, own in self.in_user_units().items() if name not in self.fold.hyper}
        dims = dict.fromkeys(draws, ["feature"] if classes is None else ["class", "feature"])
        axes = {"feature": Axis(encoding.features.names, ~np.isnan(self.sd)), "class": Axis(classes)}
        return NamedDraws.of(draws, dims, axes)

    @property
    def warning(self) -> str | None:
        advice = "Use method='direct': EM is slow where bags hardly differ." if self.family.by_em else "Raise max_iter."
        if (self.fit.converged | self.fit.stalled).all():
            advice = "The solver found no better point, as can happen when a parameter runs off to infinity."
        advice += " A prior whose density is infinite at 0 has no mode." * bool(self.family.priors)
        return None if self.fit.converged.all() else f"The fit did not converge for every feature. {advice}"


def caution_of_single_instances(fitted: FamilyFit, training: Training) -> str | None:
    """For a model that fits the variances within and between bags."""
    counts = training.data.moments.count * (fitted.weights > 0)[:, None]
    has_scatter = np.all([(counts[training.y == code] > 1).any(axis=0) for code in range(training.y.max() + 1)], axis=0)
    if not len(lacking := np.array(training.encoding.features.names)[~has_scatter & ~np.isnan(fitted.sd)]):
        return None
    return (
        f"In some class no bag has more than one value of {preview(lacking, 5)}, so the variances within and between "
        "bags cannot be told apart, and predictions for larger bags are arbitrary. Use BagNaiveBayes or TLDSimple."
    )


def _class_moments(moments: Moments, weights: np.ndarray, scaling: Scaling) -> Any:
    share = weights[:, None] * (moments.count > 0)
    share = share / np.where(share.any(axis=0), share.sum(axis=0), 1)
    means, inverse_sizes = (moments.mean - scaling.mean) * scaling.inverse_scale, 1 / np.maximum(moments.count, 1)
    centre, freedom = (share * means).sum(axis=0), (share * (1 - inverse_sizes)).sum(axis=0)
    within = (share * moments.variance).sum(axis=0) * scaling.inverse_scale**2 / np.where(freedom > 0, freedom, 1)
    return centre, (share * (means - centre) ** 2).sum(axis=0), within, (share * inverse_sizes).sum(axis=0)
