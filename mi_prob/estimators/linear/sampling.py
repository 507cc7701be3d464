"""Put the default priors into the form that a posterior needs."""

from collections.abc import Sequence

from mi_prob.batch import Fold
from mi_prob.estimators.linear.problem import LinearProblem, side_by_side
from mi_prob.estimators.training import Training
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.priors.shrinkage import Shrinkage


def for_sampling(
    problems: Sequence[LinearProblem], solver: Solver, training: Training, folds: Sequence[Fold]
) -> list[LinearProblem]:
    """With little noise, coefficients that are measured from 0 lie in a long curved valley with the noise's size.

    So where there is a noise, they are measured from the point estimate.
    """
    if not training.outcome.has_noise_scale or isinstance(problems[0].priors.coef, Shrinkage):
        return [problem.sampled_around({}) for problem in problems]
    fits = LabelTarget(side_by_side(problems), solver, training.data, training.y).maximise(folds)
    return [problem.sampled_around(fit.params) for problem, fit in zip(problems, fits, strict=True)]
