"""Predict training bags from posteriors that did not see them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.utils import gen_batches

from mi_prob._support.progress import Report, part_of
from mi_prob.inference import MCMC, NUTS


def held_out(model: Any, parts: Sequence[np.ndarray], report: Report) -> tuple[np.ndarray, str | None]:
    """The log predictive density of each part's bags after a whole fit without them, and any warning."""
    posterior, twin = model._posterior, clone(model).set_params(**model._fitted_with)
    training, weights = posterior.training, posterior.fitted.weights
    if isinstance(method := twin._method(), NUTS):
        # Its refits could not run side by side.
        twin.set_params(inference=MCMC(target_accept=method.target_accept))
    densities, warning = [], None
    for some in gen_batches(len(parts), twin._method()._folds_per_pass if twin._batches_folds else 1):
        folds = [training.weighted(weights * ~np.isin(np.arange(len(weights)), bags)) for bags in parts[some]]
        results = twin._sample(training, folds, part_of(report, len(folds) / len(parts)))
        for bags, result in zip(parts[some], results, strict=True):
            log_likelihood = result.state.log_likelihood(training.data.select(bags), training.y[bags])
            densities.append(logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood)))
            warning = warning or result.warning
    return np.concatenate(densities), warning
