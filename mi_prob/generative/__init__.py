"""The models of a bag's features: two-level distributions and empirical Bayes."""

from mi_prob.generative.bayes_classifier import EmpiricalBayesClassifier
from mi_prob.generative.empirical_bayes import EmpiricalBayes
from mi_prob.generative.meta_regression import MetaRegression
from mi_prob.generative.two_level import TLD, BagNaiveBayes, TLDSimple

__all__ = ["TLD", "BagNaiveBayes", "EmpiricalBayes", "EmpiricalBayesClassifier", "MetaRegression", "TLDSimple"]
