"""Cross-validation and comparison of any classifiers of bags."""

from mi_prob.evaluation.comparison import compare
from mi_prob.evaluation.loo import compare_loo
from mi_prob.evaluation.validation import CVResult, cross_validate

__all__ = ["CVResult", "compare", "compare_loo", "cross_validate"]
