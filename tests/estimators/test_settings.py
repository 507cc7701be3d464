"""Settings of other libraries change no result, and those of ours can be reached through `set_params`."""

import warnings

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mi_prob as mi
from tests.support import toy_bags

BAGS, Y = toy_bags(60)


@pytest.mark.arviz
@pytest.mark.thorough
def test_arvizs_settings_do_not_change_a_comparison():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz as az

    def results():
        models = {
            ridge: mi.MILogistic("geometric", ridge=ridge, inference="laplace").fit(BAGS, Y) for ridge in (200, 2)
        }
        return mi.compare_loo(models), models[2].diagnose().pareto_k

    theirs = {"stats.ic_scale": "deviance", "stats.ic_pointwise": False, "stats.ci_prob": 0.5, "data.index_origin": 1}
    theirs |= {"stats.round_to": 1, "data.sample_dims": ["draw"], "data.save_warmup": True}
    expected = results()
    with az.rc_context({name: value for name, value in theirs.items() if name in az.rcParams}):
        assert all(found.equals(table) for found, table in zip(results(), expected, strict=True))


@pytest.mark.thorough
def test_jaxs_settings_do_not_change_draws():
    def draws():
        model = mi.MILogistic("geometric", inference=mi.NUTS(10, 10, chains=1))
        with warnings.catch_warnings(action="ignore"):
            return np.hstack(
                [model.fit(BAGS, Y).predict_draws(BAGS).ravel(), mi.simulate.two_level(4, random_state=0).bags[0][0]]
            )

    before, impl = draws(), jax.config.jax_default_prng_impl
    jax.config.update("jax_default_prng_impl", "rbg")
    try:
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.threefry_partitionable(False):
            assert_array_equal(draws(), before)
    finally:
        jax.config.update("jax_default_prng_impl", impl)


def test_scikit_learns_settings_do_not_change_a_fit():
    expected = mi.MIAdaBoost(n_estimators=2).fit(BAGS, Y).predict_proba(BAGS)
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True):
        model = mi.MIAdaBoost(n_estimators=2).fit(BAGS, Y)
        assert_allclose(model.predict_proba(BAGS), expected)
    assert_allclose(model.predict_proba(BAGS), expected)


def test_set_params_reaches_into_settings():
    settings = mi.NUTS(chains=2)
    model = mi.MILogistic(mi.AtLeast(2), inference=settings).set_params(inference__draws=10, pooling__r=3)
    assert (clone(model).inference, model.pooling, settings.draws) == (mi.NUTS(10, chains=2), mi.AtLeast(3), 1000)
    assert mi.EmpiricalBayes().set_params(inference__draws=60, inference="laplace").inference == mi.Laplace(60)
    bagged = mi.MIBagging(mi.TLD(inference="nuts")).set_params(estimator__inference__draws=10)
    assert bagged.estimator.inference == mi.NUTS(10)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (mi.MILogistic(), {"inference__draws": 10}, "inference='map' has no setting 'draws'"),
        (mi.MILogistic(inference="nuts"), {"inference__steps": 10}, "Its settings are 'draws'"),
        (mi.MILogistic(inference="nuts"), {"inference__draws": 0}, "draws must be a whole number"),
        (mi.MIWrapper(), {"estimator__C": 10}, "estimator=None has no setting 'C'. Set estimator"),
    ],
)
def test_settings_that_do_not_exist(model, params, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(**params)


def successes(batch, y=None):
    level = numpyro.sample("level", dist.Normal(0, 1e3))
    spare = numpyro.sample("spare", dist.Normal(0, 1).expand([3]).to_event(1))
    coef = numpyro.sample("coef", dist.Normal(0, 1e-3).expand([3, batch.n_features]).to_event(2))
    logits = level + batch.segment_mean(batch.dot(coef.sum(axis=0))) + 0 * spare.sum()
    numpyro.sample("y", dist.Binomial(10, logits=logits), obs=y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.thorough
def test_a_binomial_label_and_sites_that_only_happen_to_be_as_long_as_the_features():
    y, bags = np.arange(60) % 7, [bag * [1, 1, 0] for bag in BAGS]
    model = mi.BagRegressor(successes, inference=mi.Laplace(1000)).fit(bags, y)
    assert_allclose(model.predict(bags), y.mean(), rtol=0.01)
    draws = model.idata_.posterior
    assert (draws["spare"].dims[2:], draws["spare"].shape[2:]) == (("spare_dim_0",), (3,))
    assert draws["coef"].dims[2:] == ("coef_dim_0", "feature")
