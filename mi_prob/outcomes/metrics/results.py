"""What cross-validation returns."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mi_prob._support.html import card
from mi_prob._support.splits import Split
from mi_prob.outcomes.metrics.evaluation import Evaluation


@dataclass(frozen=True, repr=False, eq=False)
class CVResult(Evaluation):
    """Error, AUC and log loss are taken over each repeat's pooled test predictions, then averaged over repeats."""

    error: float
    """A fraction."""
    error_sd: float
    """Across repeats; NaN for one repeat."""
    auc: float
    """With more than two classes, the mean of each against the rest."""
    log_loss: float
    baseline_error: float
    """Of predicting each training fold's most frequent class."""
    baseline_log_loss: float
    """Of predicting each training fold's class shares."""
    further: dict[str, float]
    """Each further `scoring`: pooled like the error if given by name, and otherwise the mean over folds."""
    scores: pd.DataFrame
    """One row per fold, with a column for each further `scoring`."""
    splits: list[Split]
    probabilities: np.ndarray
    """(repeats, bags, classes); NaN where a bag was not tested. Labelled instances take the place of bags."""
    classes: np.ndarray
    seconds: float
    labels: np.ndarray
    """The true class of each row of `probabilities`."""
    pos_label: Any

    def __repr__(self) -> str:
        spread = "" if np.isnan(self.error_sd) else f" ± {self.error_sd:.1%}"
        return (
            f"CVResult(error {self.error:.1%}{spread}, AUC {self.auc:.3f}, log loss {self.log_loss:.3f}; "
            f"majority class {self.baseline_error:.1%}; {len(self.splits)} folds)"
        )

    def _repr_html_(self) -> str:
        own = {"error": self.error, "error sd": self.error_sd, "AUC": self.auc, "log loss": self.log_loss}
        return _card(self, own, "class shares", {"error": self.baseline_error, "log loss": self.baseline_log_loss})


@dataclass(frozen=True, repr=False, eq=False)
class CVRegressionResult(Evaluation):
    """RMSE, R² and MAE are taken over each repeat's pooled test predictions, then averaged over repeats."""

    rmse: float
    rmse_sd: float
    """Across repeats; NaN for one repeat."""
    r2: float
    mae: float
    baseline_rmse: float
    """Of predicting each training fold's mean."""
    further: dict[str, float]
    """As in `CVResult`, and so are `scores`, `splits` and `seconds`."""
    scores: pd.DataFrame
    splits: list[Split]
    predictions: np.ndarray
    """(repeats, bags); NaN where a bag was not tested."""
    seconds: float

    def __repr__(self) -> str:
        spread = "" if np.isnan(self.rmse_sd) else f" ± {self.rmse_sd:.2g}"
        return (
            f"CVRegressionResult(RMSE {self.rmse:.4g}{spread}, R² {self.r2:.3f}, MAE {self.mae:.4g}; "
            f"predicting the mean {self.baseline_rmse:.4g}; {len(self.splits)} folds)"
        )

    def _repr_html_(self) -> str:
        own = {"RMSE": self.rmse, "RMSE sd": self.rmse_sd, "R²": self.r2, "MAE": self.mae}
        return _card(self, own, "training mean", {"RMSE": self.baseline_rmse})


class CVFigures(Evaluation):
    """For any other kind of label. Each figure is an attribute, also with "_sd" after it and "baseline_" before it."""

    further: dict[str, float]
    splits: list[Split]
    seconds: float

    def __init__(self, figures: tuple[str, ...], baseline: str, **attributes: Any) -> None:
        self._figures, self._baseline = figures, baseline
        vars(self).update(attributes)

    def _values(self, prefix: str = "") -> dict[str, float]:
        return {name: getattr(self, prefix + name) for name in self._figures}

    def __repr__(self) -> str:
        listed = ", ".join(f"{name} {value:.4g}" for name, value in self._values().items())
        baseline = self._values("baseline_")[self._figures[0]]
        return f"CVFigures({listed}; {self._baseline} {baseline:.4g}; {len(self.splits)} folds)"

    def _repr_html_(self) -> str:
        return _card(self, self._values(), self._baseline, self._values("baseline_"))


Result = CVResult | CVRegressionResult | CVFigures
_Fixed = TypeVar("_Fixed", CVResult, CVRegressionResult)


def from_fields(result: type[_Fixed], known: dict[str, Any]) -> _Fixed:
    return result(**{each.name: known[each.name] for each in fields(result)})


def _card(result: Result, own: dict[str, float], name: str, baseline: dict[str, float]) -> str:
    table = pd.DataFrame([own | result.further, baseline], ["model", name])
    title = f"Cross-validation: {len(result.splits)} folds in {result.seconds:.1f} s"
    return card(title, table, "`table` has each metric with its interval.")
