"""The default learners as plain arrays, so that a saved model predicts under any later version of scikit-learn."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

_CELLS_PER_PASS = 2**22


class _Portable:
    def decision_function(self, instances: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, instances: np.ndarray) -> np.ndarray:
        scores = self.decision_function(instances)
        return 1 * (scores > 0) if scores.ndim == 1 else scores.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class KernelMachine(_Portable):
    """Σ coef · exp(−gamma ‖x − centre‖²) + intercept, with a column for each pair of classes."""

    centres: np.ndarray
    gamma: float
    coef: np.ndarray
    intercept: np.ndarray

    def decision_function(self, instances: np.ndarray) -> np.ndarray:
        parts, norms = [], np.sum(self.centres**2, axis=1)
        for rows in gen_batches(len(instances), max(1, _CELLS_PER_PASS // len(self.centres))):
            squares = np.sum(instances[rows] ** 2, axis=1)[:, None] - 2 * instances[rows] @ self.centres.T + norms
            parts.append(np.exp(-self.gamma * np.maximum(squares, 0)) @ self.coef + self.intercept)
        scores = np.concatenate(parts)
        return scores[:, 0] if scores.shape[1] == 1 else _votes(scores)


def _votes(scores: np.ndarray) -> np.ndarray:
    """Each pair votes for its first class if its score is positive. The margins add less than a third of a vote."""
    n_classes = int(np.sqrt(2 * scores.shape[1])) + 1
    first, second = np.eye(n_classes)[np.transpose(list(combinations(range(n_classes), 2)))]
    margins = scores @ (first - second)
    return (scores >= 0) @ first + (scores < 0) @ second + margins / (3 * (np.abs(margins) + 1))


@dataclass(frozen=True, eq=False)
class BoostedTrees(_Portable):
    """The nodes of all trees, in one run. A leaf has the feature −1."""

    baseline: np.ndarray
    roots: np.ndarray
    """(rounds, scores)"""
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    """(nodes, 2): for a value up to the threshold, and above it."""
    value: np.ndarray

    def decision_function(self, instances: np.ndarray) -> np.ndarray:
        scores = np.tile(self.baseline, (len(instances), 1))
        for (_, column), root in np.ndenumerate(self.roots):
            nodes, rows = np.full(len(instances), root), np.arange(len(instances))
            while len(rows := rows[self.feature[nodes[rows]] >= 0]):
                own = nodes[rows]
                nodes[rows] = self.children[own, 1 * (instances[rows, self.feature[own]] > self.threshold[own])]
            scores[:, column] += self.value[nodes]
        return scores[:, 0] if scores.shape[1] == 1 else scores


_KINDS: dict[str, Any] = {"kernel_machine": KernelMachine, "boosted_trees": BoostedTrees}


def export_learner(learner: Any) -> dict[str, Any]:
    """The keys are part of the saved format."""
    learner = as_portable(learner)
    return {"kind": next(name for name, kind in _KINDS.items() if isinstance(learner, kind)), "arrays": asdict(learner)}


def restore_learner(saved: dict[str, Any]) -> Any:
    return _KINDS[saved["kind"]](**saved["arrays"])


def as_portable(learner: Any) -> Any:
    """It reads only fitted attributes, which an object from an older scikit-learn has even where its methods fail."""
    if isinstance(learner, _Portable):
        return learner
    if hasattr(learner, "steps"):
        (_, kernel), (_, ridge) = learner.steps
        coef = kernel.normalization_.T @ np.ravel(ridge.coef_)
        return KernelMachine(kernel.components_, kernel.gamma, coef[:, None], np.ravel(ridge.intercept_))
    return _of_svm(learner) if hasattr(learner, "support_vectors_") else _of_trees(learner)


def _of_svm(svm: Any) -> KernelMachine:
    # A support vector has a coefficient against each other class, in their order.
    class_of = np.repeat(np.arange(len(svm.classes_)), svm._n_support)
    columns = [
        (class_of == first) * svm.dual_coef_[second - 1] + (class_of == second) * svm.dual_coef_[first]
        for first, second in combinations(range(len(svm.classes_)), 2)
    ]
    return KernelMachine(svm.support_vectors_, svm.gamma, np.transpose(columns), svm.intercept_)


def _of_trees(boosting: Any) -> BoostedTrees:
    trees = [tree.nodes for of_round in boosting._predictors for tree in of_round]
    nodes, counts = np.concatenate(trees), np.array(list(map(len, trees)))
    roots = np.cumsum(counts) - counts
    return BoostedTrees(
        np.ravel(boosting._baseline_prediction),
        roots.reshape(len(boosting._predictors), -1),
        np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
        nodes["num_threshold"],
        np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, counts)[:, None],
        nodes["value"],
    )
