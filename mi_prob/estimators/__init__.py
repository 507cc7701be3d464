"""The scikit-learn estimators: they check input, prepare features and hand a model to the engine."""

from mi_prob.estimators.custom import BagClassifier
from mi_prob.estimators.logistic import MILogistic

__all__ = ["BagClassifier", "MILogistic"]
