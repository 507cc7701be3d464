"""The models as plain NumPyro functions, `model(batch, y=None, **hyperparameters)`, and the parts they are made of."""

from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob.batch import BagStatistics, Batch
from mi_prob.models.features.conjugate import beta_binomial, gamma_poisson, normal_normal
from mi_prob.models.features.two_level import two_level, two_level_hierarchy, two_level_simple
from mi_prob.models.pooling.attention import Attention
from mi_prob.models.pooling.base import Learned, MostLikely, Pooling
from mi_prob.models.pooling.probabilities import AtLeast
from mi_prob.models.pooling.rules import arithmetic, geometric, noisy_or
from mi_prob.models.priors.shrinkage import HierarchicalNormal, Horseshoe
from mi_prob.models.public import diverse_density, logistic, observe_labels, regression, softmax
from mi_prob.models.scores.base import Scores
from mi_prob.models.scores.kernel import Kernel
from mi_prob.models.semi import semi_mi

# Models
__all__ = ["diverse_density", "logistic", "regression", "semi_mi", "softmax"]
__all__ += ["beta_binomial", "gamma_poisson", "normal_normal", "two_level", "two_level_hierarchy", "two_level_simple"]
# Scores, pooling rules and priors
__all__ += ["Kernel", "Scores"]
__all__ += ["AtLeast", "Attention", "Learned", "MostLikely", "Pooling", "arithmetic", "geometric", "noisy_or"]
__all__ += ["HierarchicalNormal", "Horseshoe"]
# For your own model
__all__ += ["BagStatistics", "Batch", "log_complement", "log_probabilities", "observe_labels"]
