"""The container of bags, in memory or on disk."""

from mi_prob.bags.container import Bags
from mi_prob.bags.container import as_bags as as_bags

__all__ = ["Bags"]
