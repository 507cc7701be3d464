"""The two questions of a study: is the association real, and which instances carry it?"""

from mi_prob.study.association import Association, association_test
from mi_prob.study.discovery import find_instances

__all__ = ["Association", "association_test", "find_instances"]
