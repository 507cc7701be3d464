"""The learners without a likelihood, ensembles, and transformers that connect bags to the rest of scikit-learn."""

from mi_prob.classic.apr import IteratedAPR
from mi_prob.classic.bagging import MIBagging
from mi_prob.classic.boosting import MIAdaBoost
from mi_prob.classic.citation import CitationKNN
from mi_prob.classic.emdd import EMDD
from mi_prob.classic.transformers import BagSummary, InstanceTransformer
from mi_prob.classic.wrapper import MIWrapper

__all__ = ["EMDD", "CitationKNN", "IteratedAPR", "MIAdaBoost", "MIBagging", "MIWrapper"]
__all__ += ["BagSummary", "InstanceTransformer"]
