"""The scikit-learn estimators: their base class, and one file per model of labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mi_prob.estimators.custom import BagClassifier, BagRegressor
from mi_prob.estimators.diverse_density import DiverseDensity
from mi_prob.estimators.logistic import MILogistic
from mi_prob.estimators.ordinal import MIOrdinal
from mi_prob.estimators.regression import MIRegression
from mi_prob.estimators.semi import SemiMILogistic
from mi_prob.estimators.survival import MISurvival

if TYPE_CHECKING:
    from mi_prob.generative import TLD, BagNaiveBayes, EmpiricalBayes, EmpiricalBayesClassifier, TLDSimple

__all__ = ["BagClassifier", "BagRegressor", "DiverseDensity", "MILogistic", "MIRegression", "SemiMILogistic"]
__all__ += ["MIOrdinal", "MISurvival"]
__all__ += ["TLD", "BagNaiveBayes", "EmpiricalBayes", "EmpiricalBayesClassifier", "TLDSimple"]


def __getattr__(name: str) -> Any:
    """The models of features are public here too, but they build on this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mi_prob.generative"), name)
