"""Optimisation, sampling and the engine that runs any NumPyro model of bags. Nothing here knows a particular model."""

from mi_prob.inference.minimise import Minimum, Status, lbfgsb
from mi_prob.inference.settings import NUTS, SVI, Laplace

__all__ = ["NUTS", "SVI", "Laplace", "Minimum", "Status", "lbfgsb"]
