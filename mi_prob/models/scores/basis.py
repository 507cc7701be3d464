"""The basis of some `Scores` as one fold learned it, and bags in that basis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mi_prob._support.checks import preview
from mi_prob._support.memory import aligned_zeros
from mi_prob.bags.stored import StoredRows, TransformedRows
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.batch.sampling import draw_by_weight
from mi_prob.models.scores.base import INSTANCES_TO_LEARN_FROM, LearnedArrays, Scores
from mi_prob.models.scores.kernel import Kernel
from mi_prob.models.scores.polynomial import Linear

_ROWS_PER_PASS = 2**10
# Beyond the first, the basis is float32. Beyond the second, that of bags on disk is computed anew in each pass.
_MOST_CELLS_IN_FLOAT64, _MOST_CELLS_FROM_DISK = 2**22, 2**26
_NAMED = {"linear": Linear(), "kernel": Kernel()}


def resolve_scores(scores: Any) -> Scores:
    if isinstance(scores, Scores):
        return scores
    if isinstance(scores, str) and scores in _NAMED:
        return _NAMED[scores]
    raise ValueError(
        f"scores must be one of {preview(_NAMED)}, Kernel(...) or an instance of your own subclass of "
        f"mi.models.Scores; got {scores!r}."
    )


@dataclass(frozen=True)
class InBasis(Dataset):
    """Its columns are never standardised one by one, since their sizes are their prior."""

    def fold(self, weights: np.ndarray) -> Fold:
        ones = np.ones(self.features.shape[1])
        return Fold(weights, Scaling(0 * ones, ones), self.covariate_moments.scaling(weights))


@dataclass(frozen=True, eq=False)
class Basis:
    """Its columns are centred, and have a mean variance of 1 as standardised features do."""

    scores: Scores
    of_features: Scaling
    learned: LearnedArrays
    of_columns: Scaling

    @classmethod
    def of(cls, scores: Scores, data: Dataset, fold: Fold, seed: int) -> Basis:
        rng = np.random.default_rng([seed, 6])
        instances = fold.features.apply(_sample(data, fold, rng))
        inverse = fold.features.inverse_scale
        deviations = np.divide(1, inverse, out=np.zeros_like(inverse), where=inverse > 0)
        learned = dict(scores.learn(instances, deviations, rng))
        values = _checked(scores, instances, learned)
        if not (spread := np.sqrt(values.var(axis=0).mean())):
            raise ValueError(f"The basis of {scores!r} is the same for all training instances.")
        return cls(scores, fold.features, learned, Scaling(values.mean(axis=0), np.full(values.shape[1], 1 / spread)))

    @property
    def width(self) -> int:
        return len(self.of_columns.mean)

    def embed(self, data: Dataset) -> InBasis:
        features: Any = data.features
        n_cells = len(features) * self.width
        example = np.empty((0, self.width), float if n_cells <= _MOST_CELLS_IN_FLOAT64 else np.float32)
        if isinstance(features, StoredRows) and n_cells > _MOST_CELLS_FROM_DISK:
            embedded: Any = TransformedRows.of(features, self._in_float32, example)
        else:
            embedded = self._values(features, example.dtype)
        return InBasis(embedded, data.covariates, data.sizes, None, data.per_bag, data.per_instance)

    def fold(self, fold: Fold) -> Fold:
        return fold._replace(features=Scaling(np.zeros(self.width), np.ones(self.width)))

    def export(self) -> dict[str, Any]:
        scalings = {"of_features": self.of_features, "of_columns": self.of_columns}
        return {"kind": type(self.scores).__name__, "learned": self.learned, **scalings}

    @classmethod
    def restored(cls, scores: Scores, saved: dict[str, Any]) -> Basis:
        if type(scores).__name__ != saved["kind"]:
            raise ValueError(f"The model was fitted with scores of the class {saved['kind']}; got {scores!r}.")
        return cls(scores, saved["of_features"], saved["learned"], saved["of_columns"])

    def _in_float32(self, features: np.ndarray) -> np.ndarray:
        return self._values(features, np.float32)

    def _values(self, features: np.ndarray, dtype: Any) -> np.ndarray:
        advice = "Use fewer basis functions, as with Kernel(n_inducing=100), or leave the bags on disk."
        values = aligned_zeros(len(features), self.width, dtype, advice)
        for first in range(0, len(values), _ROWS_PER_PASS):
            rows = slice(first, first + _ROWS_PER_PASS)
            values[rows] = self.of_columns.apply(
                _checked(self.scores, self.of_features.apply(features[rows]), self.learned)
            )
        return values


def _sample(data: Dataset, fold: Fold, rng: np.random.Generator) -> np.ndarray:
    """It depends on neither the order of the rows nor the bags without a weight."""
    used = np.flatnonzero(fold.weights)
    data = data.subset(used)
    chance = np.repeat(fold.weights[used] / data.sizes, data.sizes)
    order = np.lexsort((chance, data.sort_keys(fold.features)))
    rows = order[draw_by_weight(chance[order], INSTANCES_TO_LEARN_FROM, rng)]
    # Files are read in ascending order.
    return data.features[np.sort(rows)][np.argsort(np.argsort(rows))]


def _checked(scores: Scores, instances: np.ndarray, learned: LearnedArrays) -> np.ndarray:
    values = np.asarray(scores.basis(instances, learned), float)
    if values.ndim != 2 or len(values) != len(instances) or not np.isfinite(values).all():
        raise ValueError(
            f"{type(scores).__name__}.basis must give a row of finite numbers for each of the {len(instances):,} "
            f"instances; it gave the shape {values.shape}, with {np.sum(~np.isfinite(values)):,} values that are not."
        )
    return values
