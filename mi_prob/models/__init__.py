"""The models as plain NumPyro functions, `model(batch, y=None, **hyperparameters)`, and the parts they are made of."""

from mi_prob._support.logspace import log_complement, log_probabilities
from mi_prob.batch import BagStatistics, Batch
from mi_prob.models.conjugate import beta_binomial, gamma_poisson, normal_normal
from mi_prob.models.labels import diverse_density, logistic, observe_labels, regression, softmax
from mi_prob.models.pooling import Learned, MostLikely, Pooling
from mi_prob.models.probability_pooling import AtLeast
from mi_prob.models.rules import arithmetic, geometric, noisy_or
from mi_prob.models.semi import semi_mi
from mi_prob.models.shrinkage import HierarchicalNormal, Horseshoe
from mi_prob.models.two_level import two_level, two_level_hierarchy, two_level_simple

__all__ = [
    "AtLeast",
    "BagStatistics",
    "Batch",
    "HierarchicalNormal",
    "Horseshoe",
    "Learned",
    "MostLikely",
    "Pooling",
    "arithmetic",
    "beta_binomial",
    "diverse_density",
    "gamma_poisson",
    "geometric",
    "log_complement",
    "log_probabilities",
    "logistic",
    "noisy_or",
    "normal_normal",
    "observe_labels",
    "regression",
    "semi_mi",
    "softmax",
    "two_level",
    "two_level_hierarchy",
    "two_level_simple",
]
