"""What both prototype models share: choosing the embedding, and fitting a linear model to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from mi_prob._support.checks import check_count, check_positive, preview
from mi_prob._support.progress import Report, silent
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.estimators.base import Outcome
from mi_prob.estimators.labels import Fitted, LabelModel, solver_trouble
from mi_prob.estimators.linear import LinearProblem
from mi_prob.estimators.training import Training, as_seed, need_a_varying_feature
from mi_prob.inference.point import Curvature
from mi_prob.inference.problem import Fit, Problem
from mi_prob.inference.sampling import sample_prior
from mi_prob.inference.settings import Method, resolve_inference
from mi_prob.inference.sites import Params
from mi_prob.models.labels import COVARIATE_RIDGE
from mi_prob.posterior.named import Axis, Effects, spread_columns
from mi_prob.prototypes import evidence
from mi_prob.prototypes.closeness import Prototypes, sample_by_weight
from mi_prob.prototypes.embedding import POOLINGS, Embedding, best_embedding

_GAMMAS = tuple(2.0**power for power in range(-2, 7))
# Choosing the settings costs the cube of this.
_MOST_BAGS_FOR_SETTINGS = 600


@dataclass(frozen=True, kw_only=True)
class PrototypeProblem(Problem):
    embedding: Embedding
    linear: LinearProblem
    """The model on the embedded bags."""

    def prepare(self, data: Dataset) -> Dataset:
        return self.embedding.embed(data)

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        return self.linear.in_user_units(params, fold)


class PrototypeModel(LabelModel):
    """A subclass states the linear model and its evidence."""

    pooling: str
    gamma: Any
    prior_scale: Any
    max_prototypes: int
    _batches_folds = False
    _scales: tuple[float, ...]
    _evidence: Any

    def _linear(self, training: Training, scale: float, hyper: Params, settings: Params) -> LinearProblem:
        raise NotImplementedError

    def _fit_outcomes(self, training: Training, folds: Sequence[Fold], report: Report) -> list[Outcome]:
        [fold], method = folds, resolve_inference(self.inference)
        hyper = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, method is not None)
        settings = self._solver_settings() | {"curvature": Curvature(memory=30)}
        embedding, found, origins = self._embedding(training, fold)
        linear = self._linear(training, found.scale, hyper, settings)
        problem = PrototypeProblem(**vars(linear), embedding=embedding, linear=linear)
        [fit] = self._fit_problem(problem, method, training, folds, report)
        chosen = {"gamma_": embedding.gamma, "pooling_": embedding.pooling, "prior_scale_": found.scale}
        chosen |= {"log_evidence_": found.log_evidence, **origins}
        return [Outcome(Fitted(problem, fit, chosen), solver_trouble(fit.status))]

    def _fit_problem(
        self, problem: Problem, method: Method | None, training: Training, folds: Sequence[Fold], report: Report
    ) -> list[Fit]:
        [fold], own = folds, cast(PrototypeProblem, problem)
        embedded = replace(training, data=own.prepare(training.data))
        linear = replace(own.linear, seed=problem.seed)
        return super()._fit_problem(linear, method, embedded, [own.embedding.fold(fold)], report)

    def _embedding(self, training: Training, fold: Fold) -> tuple[Embedding, evidence.Evidence, dict[str, Any]]:
        if self.pooling not in ("auto", *POOLINGS):
            raise ValueError(f"pooling must be 'auto' or one of {preview(POOLINGS)}; got {self.pooling!r}.")
        gammas, scales = _grid(self.gamma, "gamma", _GAMMAS), _grid(self.prior_scale, "prior_scale", self._scales)
        most, rng = (
            check_count(self.max_prototypes, "max_prototypes"),
            np.random.default_rng(as_seed(self.random_state)),
        )
        need_a_varying_feature(fold)
        bags, weights, usual_weight = _bags_for_settings(training, fold, rng)
        data = training.data.subset(bags)
        prototypes, rows = Prototypes.choose(data, weights, fold.features, most, rng)
        labels = evidence.Labels(fold.standardised(training.y[bags]), weights, fold.covariates.apply(data.covariates))
        poolings = list(POOLINGS) if self.pooling == "auto" else [self.pooling]
        evidence_of = partial(self._evidence, labels=labels, scales=scales)
        # On matrices this small, BLAS's threads gain little, and on a busy machine they cost ten times the work.
        with threadpool_limits(1, "blas"):
            embedding, found = best_embedding(prototypes, data, weights, gammas, poolings, evidence_of)
        if len(scales) > 1:
            found = found._replace(scale=found.scale / usual_weight**0.5)
        owners = np.searchsorted(data.ends, rows, side="right")
        positions, owners = rows - data.offsets[owners], bags[owners]
        names = training.bags.instance_ids
        origins = {
            "prototypes_": np.asarray(data.features[rows]),
            "prototype_bags_": training.bags.ids[owners],
            "prototype_rows_": positions,
            "_prototype_names": positions if names is None else names[training.data.offsets[owners] + positions],
        }
        return embedding, found, origins

    def _refit(self, training: Training, fold: Fold, method: Method) -> Fitted:
        """The bag that is left out must not choose the settings or lend its instances."""
        return self._fit_outcomes(training, [fold], silent)[0].state

    def _scored_as(self, data: Dataset) -> Dataset:
        """Each instance as a bag of its own."""
        count = len(data.features)
        return Dataset(data.features, np.zeros((count, data.covariates.shape[1])), np.ones(count, int))

    def _prior_state(self, training: Training, fold: Fold, count: int, seed: int) -> Fitted:
        if training is not getattr(self, "_training", None):
            raise ValueError(
                "The labels choose this model's prior. It is known only for the training bags of a posterior."
            )
        problem = cast(PrototypeProblem, self._state.problem)
        data, linear = problem.prepare(training.data.select(np.array([0]))), replace(problem.linear, seed=seed)
        return Fitted(problem, sample_prior(linear, data, training.y, problem.embedding.fold(fold), count)[1], {})

    def _dims(self, training: Training, params: Params) -> dict[str, list[str]]:
        leading = ["class"] if len(training.classes) > 2 else []
        return {"intercept": leading, "coef": [*leading, "axis"], "covariate_coef": [*leading, "covariate"]}

    def _axes_of(self, training: Training, state: Fitted) -> dict[str, Axis]:
        used = state.fit.fold.features.inverse_scale > 0
        return super()._axes_of(training, state) | {"axis": Axis(np.arange(len(used)), used)}

    def _publish(self) -> None:
        super()._publish()
        coef = self.params_.get("covariate_coef", self.params_["coef"][..., :0])
        self.covariate_coef_ = coef[None] if len(self._order) == 2 else coef
        self.covariate_mean_ = self._state.fit.fold.covariates.mean

    def _effects(self) -> Effects:
        axes = cast(PrototypeProblem, self._state.problem).embedding.axes
        per_prototype = axes.reshape(-1, len(self.prototypes_), axes.shape[1]).sum(axis=0) / np.sqrt(len(axes))
        outside = np.sqrt(np.maximum(1 / len(self.prototypes_) - np.sum(per_prototype**2, axis=1), 0))
        coef = self._state.in_user_units()["coef"]
        # Outside the axes an effect has only its prior, as the last coefficient does.
        draws = coef[..., : axes.shape[1]] @ per_prototype.T + (coef[..., -1:] - coef[..., -1:].mean(axis=0)) * outside
        series = (
            {"effect": draws} if draws.ndim == 2 else {f"class {c}": draws[:, k] for k, c in enumerate(self.classes_)}
        )
        names = [f"{bag}: {name}" for bag, name in zip(self.prototype_bags_, self._prototype_names, strict=True)]
        return Effects("Prototype (bag: instance)", names, "Effect of one sd more closeness", series)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per prototype, the most important first, indexed by its training `bag` and `instance`.

        `row` is its position in that bag. `effect` is what a standard deviation more of closeness to it adds to the
        log-odds of `pos_label_`, or to y; with more classes there is one such column for each. `importance` is the
        effect's size over the largest. Similar prototypes share an effect, so each one's is small. A posterior
        adds an `sd` and an equal-tailed interval. The covariates' effects are in `covariate_coef_`.
        """
        check_is_fitted(self)
        series, columns = list(self._effects().draws.values()), {"row": self.prototype_rows_}
        for k, draws in enumerate(series):
            name = "effect" if len(series) == 1 else f"effect_{self.classes_[k]}"
            columns |= {name: draws.mean(axis=0), **spread_columns(draws, prob, f"{name}_" * (len(series) > 1))}
        size = np.linalg.norm([draws.mean(axis=0) for draws in series], axis=0)
        index = pd.MultiIndex.from_arrays([self.prototype_bags_, self._prototype_names], names=["bag", "instance"])
        table = pd.DataFrame(columns | {"importance": size / (size.max() or 1)}, index)
        return table.sort_values("importance", ascending=False, kind="stable")


def _bags_for_settings(
    training: Training, fold: Fold, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Their positions, their weights up to 1, and the weight that 1 stands for.

    To the evidence, a bag that counts twice is a label confirmed without noise, and it would reward learning each
    bag by heart. So copies are merged, and no bag counts for more than a typical one.
    """
    bags = np.flatnonzero(fold.weights)
    # A rare class keeps its few bags.
    chance = 1 / np.bincount(training.y[bags])[training.y[bags]] if len(training.classes) else np.ones(len(bags))
    bags = bags[sample_by_weight(chance, _MOST_BAGS_FOR_SETTINGS, rng)]
    data = training.data.subset(bags)
    keys = np.column_stack([data.kinds(), training.y[bags], np.nan_to_num(data.covariates)])
    _, first, kind_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    weights, order = np.bincount(kind_of.ravel(), fold.weights[bags]), np.argsort(first)
    return bags[first[order]], np.minimum(weights[order] / np.median(weights), 1), float(weights.mean())


def _grid(value: Any, name: str, usual: tuple[float, ...]) -> tuple[float, ...]:
    return usual if isinstance(value, str) and value == "auto" else (check_positive(value, f"{name}, unless 'auto',"),)
