"""How predictions are judged, with one file for each kind of label, and what cross-validation returns."""

from mi_prob.outcomes.metrics.base import FoldPredictions, Metrics
