"""From `Bags` to what a model sees."""

from mi_prob.batch.batch import Batch

__all__ = ["Batch"]
