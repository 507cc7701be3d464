"""EM-DD (Zhang and Goldman 2001), on Diverse Density's model and the shared solver."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_count, check_not_negative, check_positive
from mi_prob._support.progress import Report
from mi_prob.bags import Bags
from mi_prob.batch import Dataset, Fold, size_class
from mi_prob.estimators.base import BagEstimator
from mi_prob.estimators.diverse_density.problem import RadialProblem, check_starts
from mi_prob.estimators.explain.fitted import by_pooling, explain_fit
from mi_prob.estimators.explain.request import Explanation, Question
from mi_prob.estimators.fitted import FittedModel, predict_folds, restore_fit
from mi_prob.estimators.settings import Settings
from mi_prob.estimators.training import FoldResult, Training, as_seed, refuse_covariates
from mi_prob.inference import prediction
from mi_prob.inference.calls import PerProblem
from mi_prob.inference.problem import Fit
from mi_prob.inference.solver.lanes import Curvature, Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.pooling.base import MostLikely
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.public import diverse_density, diverse_density_of_picks
from mi_prob.outcomes import Classes, Outcome

# Starts × instances whose probabilities are held at once.
_CELLS_PER_PASS = 2**22


@dataclass(eq=False, repr=False)
class EMDD(BagEstimator, ClassifierMixin, BaseEstimator):
    """Diverse Density by turns: pick each bag's most probable instance, then fit the concept to those alone.

    A bag's probability is its instances' largest. A turn can lower the likelihood of that model, so each start keeps
    its best turn. The start with the best training likelihood wins.

    Parameters
    ----------
    starts, initial_scale, scaled : as in `DiverseDensity`
    max_iter : the most turns
    tol : a start ends when a turn lowers the negative log-likelihood by less than this share
    solver_steps : the most steps of the solver in one turn
        With many features, a full fit to the picks separates them and predicts worse.
    class_weight, pos_label, random_state : as in `DiverseDensity`

    Attributes
    ----------
    centers_, scales_, feature_importances_ : as in `DiverseDensity`, with one concept
    objective_ : the negative log-likelihood of the training labels
    objective_path_, n_iter_ : the winning start's objective at first and after each turn, and the number of turns
    """

    starts: str | int = 16
    _: KW_ONLY
    initial_scale: float = 1.0
    scaled: bool = True
    max_iter: int = 10
    tol: float = 0.01
    solver_steps: int = 6
    class_weight: Any = None
    pos_label: Any = None
    random_state: Any = 0

    _state: FittedModel = field(init=False)
    _two_classes_only = True

    def _treats_classes_differently(self, outcome: Outcome) -> bool:
        return True

    def _problem(self) -> RadialProblem:
        scale = check_positive(self.initial_scale, "initial_scale")
        hyper = {"pooling": MostLikely(math.inf), "n_concepts": 1, "center_prior": Ridge(0), "scale_prior": Ridge(0)}
        hyper |= {} if self.scaled else {"scale": np.array(scale)}
        return RadialProblem(diverse_density, hyper, Classes(), scale, check_starts(self.starts))

    def _fit(self, settings: Settings, training: Training, folds: Sequence[Fold], report: Report) -> list[FoldResult]:
        refuse_covariates(self, training.bags)
        check_count(self.max_iter, "max_iter")
        check_not_negative(self.tol, "tol")
        steps, seed = check_count(self.solver_steps, "solver_steps"), as_seed(self.random_state)
        solver = Solver(steps, 1e-6, seed, curvature=Curvature(memory=10))
        target, runs = LabelTarget(self._problem(), solver, training.data, training.y), []
        for number, (fold, starts) in enumerate(zip(folds, target.problem.starts(target, folds), strict=True)):
            each = ({name: values[[k]] for name, values in starts.items()} for k in range(len(starts["center"])))
            runs += [(number, Fit(params, fold, np.inf)) for params in each]
        best: dict[int, FoldResult] = {}
        n_passes = min(len(runs), math.ceil(len(runs) * len(training.data.features) / _CELLS_PER_PASS))
        for part in np.array_split(np.arange(len(runs)), n_passes):
            for k, found in zip(part, self._alternate(target, [runs[k][1] for k in part]), strict=True):
                if runs[k][0] not in best or found.state.fit.objective < best[runs[k][0]].state.fit.objective:
                    best[runs[k][0]] = found
            report(1 / n_passes)
        return [best[number] for number in range(len(folds))]

    def _alternate(self, target: LabelTarget, fits: list[Fit]) -> list[FoldResult]:
        """All starts take their turns together. One that has ended takes no steps, so that the shapes stay the same."""
        best, going = list(fits), np.ones(len(fits), bool)
        paths: list[list[float]] = [[] for _ in fits]
        # Of instances that tie, the pick must not be whichever comes first.
        orders = list(map(np.argsort, target.data.split(target.data.sort_keys(fits[0].fold.features))))
        for turn in range(self.max_iter + 1):
            objectives, picks = _expect(target, fits, orders)
            for k in np.flatnonzero(going):
                paths[k].append(objectives[k])
                going[k] = objectives[k] < (1 - min(self.tol, 0.5)) * best[k].objective
                if objectives[k] < best[k].objective:
                    best[k] = fits[k]._replace(objective=objectives[k])
            if turn == self.max_iter or not going.any():
                break
            picked = replace(target.problem.with_hyper(picks=PerProblem.each(picks)), model=diverse_density_of_picks)
            solver = target.solver._replace(max_iter=target.solver.max_iter * going)
            turn_of = replace(target, problem=picked, solver=solver)
            fits = turn_of.maximise([fit.fold for fit in fits], starts=[fit.params for fit in fits])
        return [
            FoldResult(FittedModel(target.problem, target.solver, fit), attributes={"objective_path_": np.array(path)})
            for fit, path in zip(best, paths, strict=True)
        ]

    def _predict_folds(self, states: Sequence[FittedModel], data: Dataset) -> np.ndarray:
        return predict_folds(states, data)

    def predict_instances(self, bags: Any) -> list[np.ndarray]:
        """Each instance's probability of being `pos_label_`, as one array per bag."""
        data = self._dataset(bags)
        return data.split(self._state.instance_scores(data))

    def _explain(self, bags: Bags, data: Dataset, question: Question) -> Explanation:
        return explain_fit(self._state, data, question, by_pooling)

    def _export_state(self) -> dict[str, Any]:
        return self._state.export()

    def _restore_state(self, saved: dict[str, Any]) -> FittedModel:
        return FittedModel(self._problem(), Solver(seed=saved["seed"]), restore_fit(saved))

    def _publish(self) -> None:
        problem, fit = self._state.problem, self._state.fit
        self.params_ = {name: draws[0] for name, draws in problem.in_user_units(fit.params, fit.fold).items()}
        self.centers_, self.scales_ = self.params_["center"], self.params_["scale"]
        self.objective_, self.n_iter_ = float(fit.objective), len(self.objective_path_) - 1
        self.feature_importances_ = problem.importances(fit)[0]

    def summary(self) -> pd.DataFrame:
        """One row per feature: `center` and `scale` in the data's units, and the scale's `importance`."""
        check_is_fitted(self)
        columns = {"center": self.centers_[0], "scale": self.scales_[0], "importance": self.feature_importances_}
        return pd.DataFrame(columns, pd.Index(self.encoded_feature_names_, name="feature"))


def _expect(target: LabelTarget, fits: list[Fit], orders: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's negative log-likelihood, and the position in each bag of its most probable instance."""
    data, weights = target.data, np.array([fit.fold.weights for fit in fits])
    log_proba, logit = prediction.predict_folds(target.problem, fits, data, prediction.usual(target.problem, True))
    of_truth = np.where(weights > 0, log_proba[:, np.arange(len(target.y)), target.y], 0)
    # Padded, so that data sets of similar size share compiled code.
    picks = np.zeros((len(fits), size_class(max(len(data.sizes), 64), 1)), np.int32)
    parts = zip(data.split(logit.T), orders, strict=True)
    picks[:, : len(data.sizes)] = np.transpose([order[part[order].argmax(axis=0)] for part, order in parts])
    return -(weights * of_truth).sum(axis=1), picks
