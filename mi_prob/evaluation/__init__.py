"""Cross-validation and comparison of any models of bags, their judgement on new cohorts, and wrappers built on that."""

from mi_prob.evaluation.comparison import compare
from mi_prob.evaluation.loo import compare_loo
from mi_prob.evaluation.multi_output import MultiOutput
from mi_prob.evaluation.new_cohort import evaluate
from mi_prob.evaluation.threshold import AtSensitivity
from mi_prob.evaluation.validation import cross_validate
from mi_prob.outcomes.metrics.evaluation import Evaluation
from mi_prob.outcomes.metrics.results import CVRegressionResult, CVResult

__all__ = [
    "AtSensitivity",
    "CVRegressionResult",
    "CVResult",
    "Evaluation",
    "MultiOutput",
    "compare",
    "compare_loo",
    "cross_validate",
    "evaluate",
]
