"""Bags with a known truth. Every simulator takes `sizes`, one number or the least and most instances in a bag."""

from mi_prob.simulate.classification import concepts, rectangles, regression
from mi_prob.simulate.cohorts import cells, slides
from mi_prob.simulate.common import Simulation
from mi_prob.simulate.features import two_level, two_level_simple
from mi_prob.simulate.outcomes import counts, ordinal, survival
from mi_prob.simulate.semi import semi_mi

__all__ = ["Simulation", "concepts", "rectangles", "regression", "semi_mi", "two_level", "two_level_simple"]
__all__ += ["cells", "counts", "ordinal", "slides", "survival"]
