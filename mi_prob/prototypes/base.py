"""What both prototype models share: choosing the embedding, and fitting a linear model to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from mi_prob._support.cautions import ONE_AT_A_TIME
from mi_prob._support.checks import check_count, check_positive, preview
from mi_prob._support.progress import Report
from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.batch.sampling import subset_by_weight
from mi_prob.descriptors.distinct_bags import find_copies
from mi_prob.estimators.effective_weights import design_effects, with_effective_weights
from mi_prob.estimators.explain.fitted import Draws, bag_scores, instance_scores
from mi_prob.estimators.explain.request import adding_up
from mi_prob.estimators.fitted import FittedModel, infer
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.summary import by_score
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, as_seed, need_a_varying_feature, solver_of
from mi_prob.estimators.uncertainty import Recipe, Uncertainty
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.solver.lanes import Curvature, Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Effects
from mi_prob.prototypes import evidence
from mi_prob.prototypes.closeness import Prototypes
from mi_prob.prototypes.embedding import POOLINGS, Embedding, best_embedding

_GAMMAS = tuple(2.0**power for power in range(-2, 7))
# Choosing the settings costs the cube of this.
_MOST_BAGS_FOR_SETTINGS = 600


@dataclass(frozen=True)
class PrototypeProblem(Problem):
    embedding: Embedding
    linear: LinearProblem
    """The model on the embedded bags."""

    @property
    def is_nonparametric(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> Dataset:
        return self.embedding.embed(data)

    def starts(self, target: LabelTarget, folds: Sequence[Fold]) -> list[Params]:
        return self.linear.starts(replace(target, problem=self.linear), folds)

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        return self.linear.dims(params, encoding) | {"coef": [*self.outcome.coordinates, "axis"]}

    def axes(self, fold: Fold, encoding: Encoding) -> dict[str, tuple[Any, Any]]:
        used = fold.features.inverse_scale > 0
        return super().axes(fold, encoding) | {"axis": (np.arange(len(used)), used)}

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        return self.linear.in_user_units(params, fold)


class PrototypeModel(LabelModel):
    """A subclass states the linear model and its evidence."""

    _state: FittedModel[PrototypeProblem]
    _batches_folds = False
    _scales: tuple[float, ...]
    _evidence: Any
    _held_out_errors: np.ndarray | None

    def _linear(self, outcome: Outcome, scale: float) -> LinearProblem:
        raise NotImplementedError

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        [fold] = folds
        seed = as_seed(self.random_state)
        embedding, found, origins = self._embedding(training, fold, settings.needs_effective_weights)
        # The best scale is an estimate, and intervals that took it as known would be too narrow where it is too small.
        scale = found.largest_scale if settings.is_sampled else found.scale
        problem = self._on(embedding, training.outcome, scale, settings.is_sampled)
        solver = self._solver(problem, seed, settings.is_sampled)
        [result] = infer(settings.method, problem, solver, training, [embedding.fold(fold)], report)
        if scale != found.largest_scale:
            wider = self._on(embedding, training.outcome, found.largest_scale, sampled=False)
            recipe = Recipe(training, solver, result.state.fit, problem, instead=lambda *_: wider)
            result = result._replace(state=replace(result.state, uncertainty=Uncertainty.of(recipe)))
        chosen: dict[str, Any] = {"gamma_": embedding.gamma, "pooling_": embedding.pooling, "prior_scale_": scale}
        errors = None if found.held_out_errors is None else np.abs(found.held_out_errors) * fold.target_unit
        chosen |= {"log_evidence_": found.log_evidence, "_held_out_errors": errors}
        return [result._replace(attributes=chosen | origins)]

    def _on(self, embedding: Embedding, outcome: Outcome, scale: float, sampled: bool) -> PrototypeProblem:
        linear = self._linear(outcome, scale)
        if not sampled:
            linear = linear.with_hyper(priors=linear.priors.for_point_estimate())
        return PrototypeProblem(linear.model, linear.hyper, outcome, embedding, linear)

    def _solver(self, problem: Problem, seed: int, sampled: bool) -> Solver:
        return solver_of(self, seed)._replace(spreads=(0, 0), curvature=Curvature(memory=30))

    def _export_state(self) -> dict[str, Any]:
        own = {"names": self._prototype_names, "held_out_errors": self._held_out_errors}
        return super()._export_state() | self._state.problem.embedding.export() | own

    def _restored_problem(self, saved: dict[str, Any], sampled: bool) -> Problem:
        self._prototype_names = saved["names"]
        self._held_out_errors = saved.get("held_out_errors")
        embedding = Embedding.restored(saved, self.gamma_, self.pooling_)
        return self._on(embedding, self._outcome, self.prior_scale_, sampled)

    def _embedding(
        self, training: Training, fold: Fold, has_effective_weights: bool
    ) -> tuple[Embedding, evidence.Evidence, dict[str, Any]]:
        if self.pooling not in ("auto", *POOLINGS):
            raise ValueError(f"pooling must be 'auto' or one of {preview(POOLINGS)}; got {self.pooling!r}.")
        gammas, scales = _grid(self.gamma, "gamma", _GAMMAS), _grid(self.prior_scale, "prior_scale", self._scales)
        most = check_count(self.max_prototypes, "max_prototypes")
        rng = np.random.default_rng(as_seed(self.random_state))
        need_a_varying_feature(fold)
        bags, weights, usual_weight, independence = _bags_for_settings(training, fold, rng)
        data = training.data.subset(bags)
        prototypes, rows = Prototypes.choose(data, weights, fold.features, most, rng)
        covariates = fold.covariates.apply(data.covariates)
        groups = None if training.groups is None else training.groups[bags]
        labels = evidence.Labels(fold.standardised(training.y[bags]), weights * independence, covariates, groups)
        poolings = list(POOLINGS) if self.pooling == "auto" else [self.pooling]
        evidence_of = partial(self._evidence, labels=labels, scales=scales)
        # On matrices this small, BLAS's threads gain little, and on a busy machine they cost ten times the work.
        with ONE_AT_A_TIME, threadpool_limits(1, "blas"):
            embedding, found = best_embedding(prototypes, data, weights, gammas, poolings, evidence_of)
        if len(scales) > 1:
            root = (usual_weight / independence.mean()) ** 0.5
            # The largest scale is used with effective weights, which a posterior's fold has already.
            effective = fold if has_effective_weights else with_effective_weights(training, fold)
            effective_root = root * (effective.weights.sum() / fold.weights.sum()) ** 0.5
            found = found._replace(scale=found.scale / root, largest_scale=found.largest_scale / effective_root)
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

    def _labels_chose_settings(self) -> bool:
        """Even with given settings, a bag lends its instances as prototypes."""
        return True

    def _scored_as(self, data: Dataset) -> Dataset:
        """Each instance as a bag of its own."""
        count = len(data.features)
        return Dataset(data.features, np.zeros((count, data.covariates.shape[1])), np.ones(count, int))

    def _share_out(self, fitted: FittedModel[PrototypeProblem], data: Dataset, column: Any, baseline: float) -> Draws:
        coef = fitted.problem.linear.on_standardised_features(fitted.fit.params, fitted.fit.fold)["coef"]
        if self._outcome.is_multiclass:
            coef = coef[:, column] - np.delete(coef, column, axis=1).mean(axis=1)
        pairs = zip(fitted.problem.embedding.shares(data, coef), bag_scores(fitted, data, column), strict=True)
        contributions = np.array([adding_up(own, totals - baseline, data) for own, totals in pairs])
        return {"score": instance_scores(fitted, self._scored_as(data), column), "contribution": contributions}

    def _prior(self, training: Training, count: int, seed: int) -> FittedModel:
        raise ValueError("The labels choose this model's prior. It is known only for the training bags of a posterior.")

    def _effects(self) -> Effects:
        return self._effects_of(self._state)

    def _effects_of(self, fitted: FittedModel) -> Effects:
        axes, count = self._state.problem.embedding.axes, len(self.prototypes_)
        # One sd more closeness to a prototype, in each of the poolings.
        steps = np.tile(np.eye(count), len(axes) // count) / np.sqrt(len(axes))
        per_prototype = steps @ axes
        outside = np.linalg.norm(steps - per_prototype @ axes.T, axis=1)
        coef = fitted.in_user_units()["coef"]
        # Outside the axes an effect has only its prior, as the last coefficient does.
        draws = coef[..., : axes.shape[1]] @ per_prototype.T + (coef[..., -1:] - coef[..., -1:].mean(axis=0)) * outside
        names = [f"{bag}: {name}" for bag, name in zip(self.prototype_bags_, self._prototype_names, strict=True)]
        series = by_score(self._outcome, draws, "effect")
        return Effects("Prototype (bag: instance)", names, "Effect of one sd more closeness", series)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per prototype, the most important first, indexed by its training `bag` and `instance`.

        `row` is its position in that bag. `effect` is what a standard deviation more of closeness to it adds to the
        log-odds of `pos_label_`, or to y; with more classes there is one such column for each. `importance` is the
        effect's size over the largest. Similar prototypes share an effect, so each one's is small. Each has
        an `sd` and an equal-tailed interval. The covariates' effects are in `covariate_coef_`.
        """
        check_is_fitted(self)
        series, columns = list(self._effects().draws.values()), {"row": self.prototype_rows_}
        spread = Spread.of(self._state)
        drawn = list(self._effects_of(spread.drawn).draws.values()) if spread else []
        for k, draws in enumerate(series):
            name = "effect" if len(series) == 1 else f"effect_{self.classes_[k]}"
            columns[name] = draws.mean(axis=0)
            columns |= spread.columns(drawn[k], draws, prob, f"{name}_" * (len(series) > 1)) if spread else {}
        size = np.linalg.norm([draws.mean(axis=0) for draws in series], axis=0)
        index = pd.MultiIndex.from_arrays([self.prototype_bags_, self._prototype_names], names=["bag", "instance"])
        table = pd.DataFrame(columns | {"importance": size / (size.max() or 1)}, index)
        return table.sort_values("importance", ascending=False, kind="stable")


def _bags_for_settings(
    training: Training, fold: Fold, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """Their positions, their weights up to 1, the weight that 1 stands for, and how much each counts beside its group.

    To the evidence, a bag that counts twice is a label confirmed without noise, and it would reward learning each
    bag by heart. So copies are merged, and no bag counts for more than a typical one.
    """
    bags = np.flatnonzero(fold.weights)
    # A rare class keeps its few bags.
    strata = training.outcome.strata(training.y)
    chance = np.ones(len(bags)) if strata is None else 1 / np.bincount(strata.codes[bags])[strata.codes[bags]]
    bags = bags[subset_by_weight(chance, _MOST_BAGS_FOR_SETTINGS, rng)]
    data = training.data.subset(bags)
    first, copy_of = find_copies(data.kinds(), training.y[bags], data.covariates)
    weights = np.bincount(copy_of, fold.weights[bags])
    order = np.argsort(first)
    independence = np.minimum(np.bincount(copy_of, 1 / design_effects(training, fold)[bags]), 1)
    relative = np.minimum(weights / np.median(weights), 1)
    return bags[first[order]], relative[order], float(weights.mean()), independence[order]


def _grid(value: Any, name: str, usual: tuple[float, ...]) -> tuple[float, ...]:
    return usual if isinstance(value, str) and value == "auto" else (check_positive(value, f"{name}, unless 'auto',"),)
