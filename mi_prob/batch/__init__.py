"""From `Bags` to what a model sees."""

from mi_prob.batch.batch import Batch, along_rows, zero_unless
from mi_prob.batch.blocks import size_class
from mi_prob.batch.dataset import Dataset, Fold
from mi_prob.batch.encoding import Encoding, Schema, spelling
from mi_prob.batch.layout import Layout
from mi_prob.batch.moments import Moments, Scaling
from mi_prob.batch.statistics import BagStatistics

__all__ = ["Batch"]
