"""All that a stack has learned."""

from typing import NamedTuple

import numpy as np

from mi_prob.batch import Scaling
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.descriptor_members import Described
from mi_prob.stack.estimator_members import ZooMember


class Stack(NamedTuple):
    assumptions: dict[str, str]
    """By member, in the order of the combiner."""
    described: Described | None
    zoo: dict[str, ZooMember]
    combiner: Combiner
    covariates: Scaling
    target: Scaling
    """Of a measured label, which the combiner sees standardised."""
    references: np.ndarray
    """(scores, scores, members): for each score, the members' mean scores in the bags that it is measured against."""
    held_out: np.ndarray
    """(cases, scores): the combined scores less the labels."""
    weights: np.ndarray
