"""Plots of bags, models and results. Each takes `ax`, draws on a new figure without one, and returns the axes."""

from mi_prob.plot.classes import confusion, roc
from mi_prob.plot.curves import boosting, learning_curve, recovery
from mi_prob.plot.data import bags, densities
from mi_prob.plot.effects import effect
from mi_prob.plot.event_times import survival
from mi_prob.plot.fitted import importance, instance_scores
from mi_prob.plot.maps import heatmap
from mi_prob.plot.results import calibration, comparison, predictions
from mi_prob.plot.study import states
from mi_prob.plot.two_level import cut_point, shrinkage, tld_likelihood

__all__ = ["bags", "boosting", "densities", "importance", "instance_scores", "learning_curve", "recovery"]
__all__ += ["calibration", "comparison", "cut_point", "heatmap", "shrinkage", "survival", "tld_likelihood"]
__all__ += ["confusion", "effect", "predictions", "roc", "states"]
