"""The default models: several kinds of model, combined by their predictions for held-out training bags."""

from mi_prob.stack.estimators import MIStack, MIStackOrdinal, MIStackRegressor, MIStackSurvival

__all__ = ["MIStack", "MIStackOrdinal", "MIStackRegressor", "MIStackSurvival"]
