"""The questions of a study: is the association real, and which instances, states and features carry it?"""

from mi_prob.study.association import Association, association_test
from mi_prob.study.discovery import find_instances
from mi_prob.study.effects import effect
from mi_prob.study.importance import feature_importance
from mi_prob.study.planning import power
from mi_prob.study.states import find_states

__all__ = ["Association", "association_test", "effect", "feature_importance", "find_instances", "find_states", "power"]
