"""Optimisation, sampling and the engine that runs any NumPyro model of bags. Nothing here knows a particular model."""

from mi_prob.inference.approximate.laplace import Laplace
from mi_prob.inference.approximate.svi import SVI
from mi_prob.inference.caching import cache_compiled_code
from mi_prob.inference.mcmc.nuts import NUTS
from mi_prob.inference.mcmc.sampler import MCMC
from mi_prob.inference.solver.minimise import Minimum, Status, lbfgsb

__all__ = ["MCMC", "NUTS", "SVI", "Laplace", "Minimum", "Status", "cache_compiled_code", "lbfgsb"]
