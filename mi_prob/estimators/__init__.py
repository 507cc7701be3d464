"""The scikit-learn estimators of labels, and the base class of every estimator."""

from mi_prob.estimators.custom.estimators import BagClassifier, BagRegressor
from mi_prob.estimators.diverse_density.estimator import DiverseDensity
from mi_prob.estimators.linear.logistic import MILogistic
from mi_prob.estimators.linear.ordinal import MIOrdinal
from mi_prob.estimators.linear.regression import MIRegression
from mi_prob.estimators.linear.survival import MISurvival
from mi_prob.estimators.semi import SemiMILogistic

__all__ = ["BagClassifier", "BagRegressor", "DiverseDensity", "MILogistic", "MIRegression", "SemiMILogistic"]
__all__ += ["MIOrdinal", "MISurvival"]
