"""A public address of `BagStatistics`."""

from mi_prob.batch.statistics import BagStatistics

__all__ = ["BagStatistics"]
