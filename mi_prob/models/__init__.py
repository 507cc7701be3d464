"""The models as plain NumPyro functions, `model(batch, y=None, **hyperparameters)`, and the parts they are made of."""

from mi_prob.batch import Batch
from mi_prob.models.labels import logistic, observe_labels
from mi_prob.models.logspace import log_complement, log_probabilities
from mi_prob.models.pooling import AtLeast, Learned, MostLikely, arithmetic, geometric, noisy_or

__all__ = [
    "AtLeast",
    "Batch",
    "Learned",
    "MostLikely",
    "arithmetic",
    "geometric",
    "log_complement",
    "log_probabilities",
    "logistic",
    "noisy_or",
    "observe_labels",
]
