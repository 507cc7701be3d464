"""Cross-validation and comparison of any classifiers of bags."""

from mi_prob.evaluation.comparison import compare
from mi_prob.evaluation.validation import CVResult, cross_validate

__all__ = ["CVResult", "compare", "cross_validate"]
