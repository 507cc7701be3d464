"""The errors of predicted measurements."""

from typing import Any

import numpy as np
import pandas as pd

from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics
from mi_prob.outcomes.metrics.results import CVRegressionResult, from_fields
from mi_prob.outcomes.metrics.scales import OF_SQUARES, Gain, Loss, Scale


class MeasuredMetrics(Metrics):
    figures = ("rmse", "r2", "mae")
    kind = "measured labels"

    def measure(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, float]:
        errors = tested.predicted - truth
        squared = float(np.mean(errors**2))
        r2 = 1 - squared / truth.var() if np.ptp(truth) else np.nan
        return {"rmse": squared**0.5, "r2": r2, "mae": float(np.abs(errors).mean())}

    def scales(self, tested: FoldPredictions, truth: np.ndarray) -> dict[str, Scale]:
        return {"rmse": OF_SQUARES, "r2": Gain(), "mae": Loss()}

    def fold_losses(self, scores: pd.DataFrame) -> np.ndarray:
        return scores.rmse.to_numpy() ** 2

    def result(self, fields: dict[str, Any], kept: np.ndarray, truth: np.ndarray) -> CVRegressionResult:
        return from_fields(CVRegressionResult, fields | {"predictions": kept})
