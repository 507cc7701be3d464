"""Optimisation and the engine that runs any NumPyro model of bags. Nothing here knows a particular model."""

from mi_prob.inference.minimise import Minimum, Status, lbfgsb

__all__ = ["Minimum", "Status", "lbfgsb"]
