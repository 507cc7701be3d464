"""A posterior's draws with names, their diagnostics, and the bridge to ArviZ. Nothing here knows a model."""

from mi_prob.posterior.diagnosis import Diagnosis

__all__ = ["Diagnosis"]
