"""All that a stack has learned."""

from typing import NamedTuple

import numpy as np

from mi_prob.batch import Scaling
from mi_prob.inference.sites import Params
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DescriptorMembers
from mi_prob.stack.estimator_members import EstimatorMember
from mi_prob.stack.intervals import ScoreErrors


class FittedLink(NamedTuple):
    """What a likelihood needs beside the combined scores."""

    learned: dict[str, np.ndarray]
    """From the training labels, such as a spline's knots."""
    sites: Params
    """At the combiner's estimate."""
    drawn_coef: np.ndarray
    """For intervals: draws of the members' error, in standard deviations, and then of the combiner's coefficients."""
    drawn_sites: Params


class FittedStack(NamedTuple):
    assumptions: dict[str, str]
    """By member, in the order of the combiner."""
    descriptors: DescriptorMembers | None
    estimators: dict[str, EstimatorMember]
    combiner: Combiner
    covariate_scaling: Scaling
    label_scaling: Scaling
    """Of a measured label, which the combiner sees standardised."""
    references: np.ndarray
    """(scores, scores, members): for each score, the members' mean scores in the bags that it is measured against."""
    bag_weights: np.ndarray
    """Of the distinct bags."""
    intervals: ScoreErrors | None = None
    """For all but a measured label."""
    link: FittedLink | None = None
    """For grades, counts and times."""
    held_out_errors: np.ndarray | None = None
    """For a measured label, (distinct bags, 1): the combined held-out scores less the labels."""
    error_worth: float = 1.0
    """For a measured label: how many independent bags one is worth, in judging the size of the errors."""
    instances_from_scores: bool = False
    """A stack from an older file keeps its instance values, which are the logistic function of `explain`'s score."""
