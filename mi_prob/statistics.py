"""A public address of `BagStatistics`."""

from mi_prob.batch import BagStatistics

__all__ = ["BagStatistics"]
