"""The prototype models: bags described by their closeness to training instances."""

from mi_prob.prototypes.estimators import MIPrototypes, MIPrototypesRegressor

__all__ = ["MIPrototypes", "MIPrototypesRegressor"]
