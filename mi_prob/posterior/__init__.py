"""A posterior's draws with names, their diagnostics, and the bridge to ArviZ. Nothing here knows a model."""

from mi_prob.posterior.diagnosis import Diagnosis
from mi_prob.posterior.named import Axis, Effects, NamedDraws, coordinate, flat_names, interval, spread_columns

__all__ = ["Diagnosis"]
