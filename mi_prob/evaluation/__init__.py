"""Cross-validation and comparison of any models of bags."""

from mi_prob.evaluation.comparison import compare
from mi_prob.evaluation.loo import compare_loo
from mi_prob.evaluation.validation import cross_validate
from mi_prob.outcomes.metrics.results import CVRegressionResult, CVResult

__all__ = ["CVRegressionResult", "CVResult", "compare", "compare_loo", "cross_validate"]
