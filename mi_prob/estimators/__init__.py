"""The scikit-learn estimators: they check input, prepare features and hand a model to the engine."""

from mi_prob.estimators.custom import BagClassifier
from mi_prob.estimators.diverse_density import DiverseDensity
from mi_prob.estimators.empirical_bayes import EmpiricalBayes, EmpiricalBayesClassifier
from mi_prob.estimators.logistic import MILogistic
from mi_prob.estimators.two_level import TLD, BagNaiveBayes, TLDSimple

__all__ = [
    "TLD",
    "BagClassifier",
    "BagNaiveBayes",
    "DiverseDensity",
    "EmpiricalBayes",
    "EmpiricalBayesClassifier",
    "MILogistic",
    "TLDSimple",
]
