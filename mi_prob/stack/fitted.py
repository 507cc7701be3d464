"""All that a stack has learned."""

from typing import NamedTuple

import numpy as np

from mi_prob.batch import Scaling
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import DescriptorMembers
from mi_prob.stack.estimator_members import EstimatorMember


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
    held_out_errors: np.ndarray
    """(distinct bags, scores): the combined held-out scores less the labels."""
    bag_weights: np.ndarray
    """Of the distinct bags."""
