"""What a user does with a posterior. CI runs this folder's `arviz` tests under both lines of ArviZ."""

import pickle
import warnings
from functools import cache

import jax
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mi_prob as mi
from tests.support import compilations, toy_bags

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

matplotlib.use("agg")

ARRAYS, CODES = toy_bags()
Y = np.where(CODES, "active", "inactive")
IDS = [f"m{number}" for number in range(40)]
BAGS = mi.Bags([bag * [1, 100, 0] + 5 for bag in ARRAYS], ids=IDS, feature_names=["a", "b", "constant"])
SHORT = mi.NUTS(200, 200, chains=2)


def users_model(batch, y=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1))
    raw = numpyro.sample("raw", dist.Normal().expand([batch.n_features]).to_event(1))
    z = numpyro.deterministic("instance_logit", batch.dot(numpyro.deterministic("weights", scale * raw)))
    numpyro.sample("y", dist.Bernoulli(logits=batch.segment_mean(z)), obs=y)


MODELS = {
    "logistic": (mi.MILogistic(inference=SHORT), "coef", ("feature",)),
    "mcmc": (mi.MILogistic(inference=mi.MCMC(max_draws=64)), "coef", ("feature",)),
    "horseshoe": (mi.MILogistic("geometric", prior="horseshoe", inference=mi.SVI(200, 400)), "coef", ("feature",)),
    "radial": (mi.DiverseDensity(inference=mi.Laplace(400)), "center", ("concept", "feature")),
    "user's": (mi.BagClassifier(users_model, inference=SHORT), "weights", ("feature",)),
    "TLD": (mi.TLD(inference=mi.Laplace(400)), "a", ("class", "feature")),
}
every = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(MODELS[name][0]).set_params(pos_label="active").fit(BAGS, Y)


@every
@pytest.mark.arviz
# ArviZ's own use of matplotlib and NumPy is not under test.
@pytest.mark.filterwarnings(
    "ignore:::arviz", "ignore:::matplotlib", "ignore::UserWarning", "ignore::DeprecationWarning"
)
@pytest.mark.thorough
def test_arviz_takes_the_posterior_as_it_is(name, tmp_path):
    model, (_, site, dims) = fitted(name), MODELS[name]
    labels, _ = model.sample_posterior_predictive(), model.sample_prior_predictive(draws=50)
    idata = model.idata_
    draws = idata.posterior[site]
    assert draws.dims == ("chain", "draw", *dims)
    assert draws.feature.to_numpy().tolist() == ["a", "b"]
    assert_allclose(draws.mean(("chain", "draw")), model.params_[site][..., :2])
    assert idata.log_likelihood.bag.to_numpy().tolist() == IDS
    assert_array_equal(idata.observed_data["y"], CODES)
    assert_array_equal(idata.posterior_predictive["y"].to_numpy().reshape(labels.shape), labels == "active")
    assert idata.prior[site].shape == (1, 50, *draws.shape[2:])

    assert any(row.startswith(site) and row.endswith("b]") for row in az.summary(idata).index)
    az.plot_trace(idata, var_names=[site])
    matplotlib.pyplot.close("all")
    high_k = az.loo(idata, pointwise=True).pareto_k.to_numpy()
    # Ours is 0 for a bag whose likelihood hardly varies.
    own_k = np.asarray(model.diagnose().pareto_k)
    assert np.mean(own_k != 0) > 0.7
    assert np.corrcoef(high_k[own_k != 0], own_k[own_k != 0])[0, 1] > 0.7
    idata.to_netcdf(tmp_path / "posterior.nc")
    assert az.from_netcdf(tmp_path / "posterior.nc").posterior[site].equals(draws)


@pytest.mark.arviz
def test_diagnose_agrees_with_arviz():
    model = fitted("logistic")
    diagnosis, table = model.diagnose(), az.summary(model.idata_, round_to="none")
    assert diagnosis.r_hat == pytest.approx(table.r_hat.max())
    assert_allclose(diagnosis.parameters.ess_bulk, table.ess_bulk[diagnosis.parameters.index])
    assert diagnosis.divergences == model.idata_.sample_stats["diverging"].sum()
    assert f"{diagnosis.r_hat:.3f}" in repr(diagnosis)


@every
def test_predictions_are_means_and_quantiles_of_the_draws(name):
    model = fitted(name)
    draws = model.predict_draws(BAGS)
    assert draws.shape == (16 * 64 if name == "mcmc" else 400, 40)
    assert_allclose(draws.mean(axis=0), model.predict_proba(BAGS)[:, 0])
    assert_allclose(model.predict_interval(BAGS, 0.5), np.quantile(draws, [0.25, 0.75], axis=0).T)
    assert_allclose((model.sample_posterior_predictive(BAGS) == "active").mean(axis=0), draws.mean(axis=0), atol=0.1)
    assert any(column.endswith("lower") for column in model.summary())
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_draws(BAGS), draws)
    assert not jax.config.jax_enable_x64


def test_draws_in_the_users_units_reproduce_predictions_and_the_log_likelihood():
    model = fitted("logistic")
    posterior = model.idata_.posterior
    intercept, coef = posterior["intercept"].to_numpy().reshape(-1, 1), posterior["coef"].to_numpy().reshape(-1, 2)
    instances = [expit(intercept + coef @ bag[:, :2].T) for bag in BAGS]
    assert_allclose(model.predict_instances(BAGS)[7], instances[7].mean(axis=0))
    assert_allclose(model.predict_instance_intervals(BAGS)[7], np.quantile(instances[7], [0.05, 0.95], axis=0).T)
    pairs = zip(BAGS, 2 * CODES - 1, strict=True)
    expected = np.log([expit(sign * (intercept + coef @ bag[:, :2].T)).mean(axis=1) for bag, sign in pairs]).T
    assert_allclose(model.idata_.log_likelihood["y"].to_numpy().reshape(-1, 40), expected, atol=1e-14)


def test_the_class_coordinate_follows_the_parameters():
    means = fitted("TLD").idata_.posterior["m"].sel(feature="a").mean(("chain", "draw"))
    assert means.sel({"class": "active"}) > means.sel({"class": "inactive"}) + 0.3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_seed_repeats_and_new_data_compiles_nothing(capsys):
    first = fitted("logistic")
    draws = first.predict_draws(BAGS)
    with compilations() as names:
        other = (
            clone(first).set_params(random_state=1, inference=mi.NUTS(200, 200, 2, progress=True)).fit(BAGS, Y[::-1])
        )
    assert names == []
    assert "NUTS" in capsys.readouterr().err
    assert not np.allclose(other.predict_draws(BAGS), draws, atol=0.01)
    assert_array_equal(clone(first).fit(BAGS, Y).predict_draws(BAGS), draws)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["radial", "TLD"])
@pytest.mark.thorough
def test_a_bag_of_weight_zero_plays_no_part_and_folds_equal_separate_fits(name):
    model, weights = clone(fitted(name)), 1.0 * (np.arange(40) >= 8)
    train, test = np.flatnonzero(weights), np.arange(8)
    expected = model.fit(BAGS[train], Y[train]).predict_proba(BAGS[test])
    assert_allclose(mi.cross_validate(model, BAGS, Y, [(train, test)]).probabilities[0, test], expected, atol=1e-3)
    assert model.fit(BAGS, Y, weights).idata_.log_likelihood.bag.to_numpy().tolist() == IDS[8:]


def test_the_prior_predictive_needs_no_fit():
    bags = [np.full((size, 3), 1.0) for size in (1, 4)]
    model = mi.MILogistic("noisy_or", intercept_prior=dist.Normal(0, 1e-3))
    assert_allclose(model.sample_prior_predictive(bags, draws=4000).mean(axis=0), [1 / 2, 15 / 16], atol=0.025)
    assert set(np.unique(mi.TLDSimple().sample_prior_predictive(BAGS, draws=50))) == {0, 1}
    counts = mi.EmpiricalBayes("gamma_poisson", priors={"shape": dist.Gamma(4e4, 1e4), "rate": dist.Gamma(2e4, 1e4)})
    means = counts.sample_prior_predictive([[[0], [3]], [[5], [1]]], draws=4000)
    assert_allclose([means.mean(), means.var()], [2, 2], rtol=0.08)


def test_a_short_run_warns_and_says_what_to_try():
    with pytest.warns(ConvergenceWarning, match=r"(?s)cannot be trusted.*effective sample size.*Raise draws"):
        model = mi.MILogistic(inference=mi.NUTS(20, 200, chains=2)).fit(BAGS, Y)
    assert not model.converged_
    assert not model.diagnose().ok


@pytest.mark.thorough
def test_a_funnel_reports_divergences():
    def funnel(batch, y=None):
        log_scale = numpyro.sample("log_scale", dist.Normal(0, 6))
        coef = numpyro.sample("coef", dist.Normal(0, jax.numpy.exp(log_scale)).expand([2]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=0 * batch.sizes * coef[0]), obs=y)

    with pytest.warns(ConvergenceWarning, match=r"diverged.*target_accept=0\.95"):
        assert mi.BagClassifier(funnel, inference=mi.NUTS(500, 200)).fit(BAGS, CODES).diagnose().divergences


def mirrored_concepts():
    """Each bag has a mirror image, so that the two concepts explain the labels equally well."""
    sim = mi.simulate.concepts(60, [[3.0], [-3.0]], 1.5, sizes=3, random_state=0)
    return [sign * bag for bag in sim.bags for sign in (1, -1)], np.repeat(sim.y, 2)


@pytest.mark.thorough
def test_chains_in_different_modes_are_reported():
    model = mi.DiverseDensity(scaled=False, initial_scale=4, starts="all", inference=SHORT)
    with pytest.warns(ConvergenceWarning, match=r"different modes.*center\[0, x0\]"):
        assert model.fit(*mirrored_concepts()).diagnose().multimodal


@pytest.mark.thorough
@pytest.mark.parametrize("pooling", ["noisy_or", pytest.param("learned", marks=pytest.mark.slow)])
def test_many_starts_in_one_mode_do_not_crowd_out_another(pooling):
    rng = np.random.default_rng(1)
    bags = [rng.normal(centres, sd) for centres, sd in [([[2], [-2]], 0.1), ([[0], [4]], 0.3)] for _ in range(20)]
    model = mi.DiverseDensity(pooling, scaled=False, initial_scale=4, starts="all", inference="laplace")
    with pytest.warns(ConvergenceWarning, match="different modes"):
        model.fit([*bags, *(-bag for bag in bags)], np.tile([1] * 20 + [0] * 20, 2))


def test_a_feature_that_is_left_out_is_not_sampled():
    assert fitted("TLD")._posterior.sampling.stats["lp"].shape == (2 * 2, 1, 400)


def test_a_prior_may_exclude_the_usual_start():
    assert (mi.TLD(priors={"b": dist.Pareto(4.0, 2.0)}).fit(ARRAYS, Y).params_["b"] >= 4).all()


def test_an_unknown_per_bag_is_refused():
    def random_effects(batch, y=None):
        with numpyro.plate("bag", batch.n_bags):
            numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("effect", dist.Normal())), obs=y)

    with pytest.raises(ValueError, match="'effect' has an entry for each bag"):
        mi.BagClassifier(random_effects, inference="nuts").fit(BAGS, CODES)


@pytest.mark.slow
def test_concepts_are_aligned_and_scales_have_one_sign():
    model = mi.DiverseDensity(n_concepts=2, scale_prior=dist.Normal(0, 5), inference="nuts").fit(*mirrored_concepts())
    assert_allclose(model.centers_[:, 0], [-3, 3], atol=0.3)
    assert model.idata_.posterior["scale"].min() > 0


def test_swapped_concepts_are_put_back_even_where_one_feature_cannot_tell_them_apart():
    from mi_prob.estimators.diverse_density.problem import _align_concepts

    rng = np.random.default_rng(0)
    centers = rng.normal([[0, -2], [0, 2], [2, 0]], 0.3, (200, 3, 2))
    shuffle = rng.permuted(np.tile(np.arange(3), (200, 1)), axis=1)
    order = _align_concepts(np.take_along_axis(centers, shuffle[..., None], 1), np.ones_like(centers))
    assert_array_equal(np.take_along_axis(shuffle, order, 1), np.tile([0, 2, 1], (200, 1)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mi.MILogistic(inference="gibbs"), "inference must be"),
        (lambda: mi.MILogistic(inference=mi.NUTS(chains=0)), "chains"),
        (lambda: mi.MILogistic(inference=mi.NUTS(target_accept=80)), "between 0 and 1"),
        (lambda: mi.MILogistic(ridge=0, inference="nuts"), "flat prior"),
        (lambda: mi.MILogistic(prior="horseshoe"), "no useful mode"),
        (lambda: mi.MILogistic(prior="hierarchical", inference="laplace"), "no useful mode"),
        (lambda: mi.MILogistic(prior=mi.Horseshoe(0), inference="nuts"), "n_relevant"),
        (lambda: mi.TLD(inference="svi"), "models of labels"),
        (lambda: mi.TLD(priors={"v": dist.HalfNormal(1)}), "keys among 'a'"),
        (lambda: mi.TLD(priors={"a": dist.Normal(0, 1)}), "positive number"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make().fit(BAGS, Y)


def test_a_point_estimate_says_that_it_has_no_posterior():
    model = clone(fitted("logistic")).set_params(inference="map", pos_label=None).fit(ARRAYS, CODES)
    assert not hasattr(model, "idata_")
    with pytest.raises(ValueError, match="needs a posterior"):
        model.predict_draws(ARRAYS)
