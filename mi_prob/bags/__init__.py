"""The container of bags, in memory or on disk."""

from mi_prob.bags.container import Bags, as_bags

__all__ = ["Bags"]
