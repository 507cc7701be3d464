"""A pooling rule with coefficients of its own, written outside the package."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit, log_expit

import mi_prob as mi
from tests.support import standardise


@dataclass(frozen=True)
class Filtered(mi.models.Pooling):
    """A mean in which each instance counts by the probability that it passes a linear filter."""

    ridge: object = "auto"

    @property
    def ridges(self):
        return {"filter": self.ridge}

    def start(self, coef, sign):
        return {"filter": sign * coef}

    def pool_with(self, scores, products, batch):
        passes = jax.nn.sigmoid(products["filter"])
        return batch.segment_sum(passes * scores) / batch.segment_sum(passes)


def pooled(bags, coef, filter_coef):
    return np.array([np.average(bag @ coef, weights=expit(bag @ filter_coef)) for bag in bags])


RNG = np.random.default_rng(0)
BAGS = RNG.normal(size=(200, 5, 3))
SCALED = standardise(BAGS)[0]
Y = RNG.random(200) < expit(pooled(BAGS, [6, 0, 0], [0, 3, 0]))


def objective(theta):
    logit = theta[0] + pooled(SCALED, theta[1:4], theta[4:])
    return 0.1 * theta[1:4] @ theta[1:4] + 0.5 * theta[4:] @ theta[4:] - log_expit(np.where(Y, logit, -logit)).sum()


@pytest.mark.thorough
def test_it_is_fitted_reported_and_saved(tmp_path):
    model = mi.MILogistic(Filtered(0.5), ridge=0.1).fit(BAGS, Y)
    expected, table = optimize.minimize(objective, np.full(7, 0.1)).x, model.summary()
    assert_allclose(table.standardised, expected, atol=1e-3)
    assert table.kind.tolist() == ["intercept", *["feature"] * 3, *["filter"] * 3]
    assert_allclose(model.filter_coef_[0], expected[4:] / standardise(BAGS)[2], atol=1e-3)
    assert model.filter_ridge_ == 0.5
    mi.save(model, tmp_path / "model")
    assert_allclose(mi.load(tmp_path / "model", pooling=Filtered(0.5)).predict_proba(BAGS), model.predict_proba(BAGS))
    assert_allclose(model.explain(BAGS).groupby("bag").contribution.sum(), model.decision_function(BAGS), atol=1e-9)


@pytest.mark.thorough
def test_its_ridge_is_tuned():
    """The usual ridge is 0.75. A sharp filter needs a weaker one, and labels that follow the plain mean do not."""
    noise = np.random.default_rng(1).normal(0, 0.3, 200)
    sharp, plain = (
        mi.MIRegression(Filtered(), ridge=0.1).fit(BAGS, pooled(BAGS, [1, 0, 0], [0, slope, 0]) + noise)
        for slope in (8, 0)
    )
    assert sharp.filter_ridge_ < 0.75 <= plain.filter_ridge_
    assert sharp.filter_coef_[1] > 3


@pytest.mark.thorough
def test_it_has_a_posterior():
    model = mi.MILogistic(Filtered(0.5), ridge=0.1, inference="mcmc").fit(BAGS, Y)
    mode = optimize.minimize(objective, np.full(7, 0.1))
    table = model.summary()
    assert (np.abs(table.standardised - mode.x) < 0.5 * table.sd).all()
    assert_allclose(table.sd, np.sqrt(np.diag(mode.hess_inv)), rtol=0.25)
    assert model.idata_.posterior["filter_coef"].dims[-1] == "feature"


def test_it_cannot_take_a_name_of_the_model():
    class Clashing(Filtered):
        ridges = {"covariate": 1.0}  # noqa: RUF012

    with pytest.raises(ValueError, match="cannot name its coefficients 'covariate'"):
        mi.MILogistic(Clashing()).fit(BAGS, Y)
