"""The scikit-learn estimators of labels, and the base class of every estimator."""

from mi_prob.estimators.custom import BagClassifier, BagRegressor
from mi_prob.estimators.diverse_density import DiverseDensity
from mi_prob.estimators.logistic import MILogistic
from mi_prob.estimators.ordinal import MIOrdinal
from mi_prob.estimators.regression import MIRegression
from mi_prob.estimators.semi import SemiMILogistic
from mi_prob.estimators.survival import MISurvival

__all__ = ["BagClassifier", "BagRegressor", "DiverseDensity", "MILogistic", "MIRegression", "SemiMILogistic"]
__all__ += ["MIOrdinal", "MISurvival"]
