"""The scikit-learn estimators: they check input, prepare features and hand a model to the engine."""

from mi_prob.estimators.custom import BagClassifier, BagRegressor
from mi_prob.estimators.diverse_density import DiverseDensity
from mi_prob.estimators.empirical_bayes import EmpiricalBayes, EmpiricalBayesClassifier
from mi_prob.estimators.logistic import MILogistic
from mi_prob.estimators.regression import MIRegression
from mi_prob.estimators.semi import SemiMILogistic
from mi_prob.estimators.two_level import TLD, BagNaiveBayes, TLDSimple

__all__ = [
    "TLD",
    "BagClassifier",
    "BagNaiveBayes",
    "BagRegressor",
    "DiverseDensity",
    "EmpiricalBayes",
    "EmpiricalBayesClassifier",
    "MILogistic",
    "MIRegression",
    "SemiMILogistic",
    "TLDSimple",
]
