"""Small data sets and independent formulas that several test files use."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data folder is absent")
WEKA = Path("/usr/share/java/weka.jar")
needs_weka = pytest.mark.skipif(not (WEKA.exists() and shutil.which("java")), reason="Weka is not installed")


def toy_bags(n_bags=40, n_features=3, seed=0, largest=5, smallest=2):
    """Overlapping classes. Tests keep to few shapes, since each new one is compiled."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_bags) % 2)
    shift = np.linspace(0.9, 0.1, n_features)
    return [
        rng.normal(label * shift + rng.normal(0, 0.5, n_features), 1, (rng.integers(smallest, largest + 1), n_features))
        for label in y
    ], y


def bag_means(bags):
    return np.array([bag.mean(axis=0) for bag in bags])


def standardise(bags):
    """Bags count equally, and the variance divides by their number less 1."""
    mean = np.mean([bag.mean(axis=0) for bag in bags], axis=0)
    sd = np.sqrt(sum(((bag - mean) ** 2).mean(axis=0) for bag in bags) / (len(bags) - 1))
    return [(bag - mean) / sd for bag in bags], mean, sd


def logistic_regression(features, y, prior_variance):
    """A weight stands in for C, which newer versions of scikit-learn have renamed."""
    return LogisticRegression(tol=1e-10, max_iter=1000).fit(features, y, np.full(len(y), prior_variance))


@contextmanager
def compilations():
    """Collects the name of each function that JAX compiles."""
    names = []

    def listen(event, _, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class FirstFeature(ClassifierMixin, BaseEstimator):
    """Its log-odds are the first feature of a bag's first instance, so that a test knows every prediction."""

    def fit(self, bags, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, bags):
        positive = expit(np.array([bag[0, 0] for bag in bags]))
        return np.column_stack([1 - positive, positive])

    def predict(self, bags):
        return self.classes_[self.predict_proba(bags).argmax(axis=1)]


class FirstValue(RegressorMixin, BaseEstimator):
    """The same as a measurement or a risk."""

    def fit(self, bags, y):
        self.is_fitted_ = True
        return self

    def predict(self, bags):
        return np.array([bag[0, 0] for bag in bags])


def single_instances(values, **details):
    return mi.Bags.from_flat(np.reshape(values, (len(values), -1)), np.ones(len(values), int), **details)


def on_means(learner):
    """A model that needs no compiling."""
    return make_pipeline(mi.BagSummary(["mean"]), learner)
