import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import optimize, stats
from scipy.special import expit

import mi_prob as mi

RNG, N = np.random.default_rng(0), 120
X = RNG.normal(5, 2, (N, 1, 2)) + RNG.normal(size=(N, 5, 2))
TABLE = pd.DataFrame({"age": RNG.normal(60, 10, N), "site": RNG.choice(list("abc"), N)})
BAGS = mi.Bags(X, covariates=TABLE)
SCORES = X.mean(axis=1)[:, 0] - 5 + 0.05 * (TABLE.age.to_numpy() - 60)
CLASSES = SCORES + RNG.logistic(size=N) > 0
MEASURED = 100 + 10 * (SCORES + RNG.normal(size=N))
GRADES = np.digitize(SCORES + RNG.logistic(size=N), [-1, 0.5, 2])
COUNTS = RNG.poisson(np.exp(SCORES / 3) * RNG.gamma(3, 1, N))
TIMES = pd.DataFrame({"time": RNG.exponential(np.exp(-SCORES / 2)), "event": RNG.random(N) < 0.8})


@pytest.mark.thorough
def test_a_point_estimate_is_the_mode_under_the_priors_in_the_datas_units():
    priors = {"intercept": (-3, 1), "x0": (0.2, 0.1), "x1": (0, 0.3), "age": (0.1, 0.01)}
    bags = mi.Bags(X, covariates=TABLE[["age"]])
    model = mi.MILogistic("geometric", ridge=1, priors={name: dist.Normal(*own) for name, own in priors.items()})
    design = np.column_stack([np.ones(N), X.mean(axis=1), TABLE.age - TABLE.age.mean()])

    def loss(coef):
        log_prior = stats.norm(*np.transpose(list(priors.values()))).logpdf(coef).sum()
        return -log_prior - stats.bernoulli(expit(design @ coef)).logpmf(CLASSES).sum()

    best = optimize.minimize(loss, np.zeros(4)).x
    assert_allclose(model.fit(bags, CLASSES).summary().estimate[list(priors)], best, atol=2e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "y", "values"),
    [
        (mi.MILogistic(group_effects="age|site"), CLASSES, {"intercept": -6, "sd[site]": 0.7, "age|site=b": 0.03}),
        (mi.MIRegression(quadratic=True), MEASURED, {"x0": 3, "x0^2": 0.5, "site=b": 4, "noise_scale": 14}),
        (mi.MIOrdinal(), GRADES, {"0|1": -3}),
        (mi.MILogistic("mean"), GRADES, {(1, "age"): 0.1}),
        (mi.MIRegression(noise="negative_binomial"), COUNTS, {"dispersion": 0.8, "intercept": 0.1}),
        (mi.MISurvival(), TIMES, {"log_shape": 0.4}),
    ],
    ids=["groups", "measured", "grades", "classes", "counts", "survival"],
)
def test_a_narrow_prior_fixes_its_row_also_after_saving(model, y, values, tmp_path):
    positive = {"sd[site]", "noise_scale", "dispersion"} & set(values)
    priors = {name: dist.Normal(value, 1e-3) for name, value in values.items()}
    model.set_params(priors=priors | {name: dist.LogNormal(np.log(values[name]), 1e-4) for name in positive})
    mi.save(model.fit(BAGS, y), tmp_path / "model")
    loaded = mi.load(tmp_path / "model")
    assert_allclose(loaded.summary().estimate[list(values)], list(values.values()), atol=5e-3)
    assert np.array_equal(loaded.predict(BAGS), model.predict(BAGS))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'site', which is no row.*'intercept', 'age'"):
        mi.MILogistic(priors={"site": dist.Normal()}).fit(BAGS, CLASSES)


def test_a_fitted_model_shows_its_equations_and_priors():
    model = mi.MILogistic("geometric", ridge=2, priors={"age": dist.Normal(0, 0.05)})
    assert "~" not in str(model)
    text = str(model.fit(BAGS, CLASSES))
    assert "age ~ Normal(0, 0.05)" in text
    assert "η = mean z" in text
    assert "object at" not in text
    assert "age ~ Normal(0, 0.05)" in model._repr_html_()


@pytest.mark.thorough
def test_slopes_vary_by_a_group():
    slopes = TABLE.site.map({"a": -1.0, "b": 0.0, "c": 2.0}).to_numpy()
    y = slopes * (X.mean(axis=1)[:, 0] - 5) + 0.1 * np.random.default_rng(1).normal(size=N)
    of_each_site = [np.polyfit(X.mean(axis=1)[TABLE.site == site, 0], y[TABLE.site == site], 1)[0] for site in "abc"]
    rows = mi.MIRegression(group_effects="x0|site").fit(BAGS, y).summary().estimate
    assert_allclose(rows["x0"] + rows[["x0|site=a", "x0|site=b", "x0|site=c"]], of_each_site, atol=0.005)


def test_labels_are_simulated_from_chosen_parameters():
    bags = mi.Bags(np.tile(X, (40, 1, 1)))
    y = mi.MIRegression().simulate(bags, {"intercept": 7, "x0": 2, "noise_scale": 0.5}, random_state=0)
    noise = y - 7 - 2 * np.tile(X.mean(axis=1)[:, 0], 40)
    assert_allclose([noise.mean(), noise.std()], [0, 0.5], atol=0.025)
    with pytest.raises(ValueError, match="positive"):
        mi.MIRegression().simulate(bags, {"noise_scale": -1})


@pytest.mark.thorough
@pytest.mark.arviz
# ArviZ uses what matplotlib and xarray have deprecated.
@pytest.mark.filterwarnings("ignore::DeprecationWarning:arviz", "ignore:DataTree.ds is deprecated")
def test_arviz_can_scale_the_prior_and_plot_censored_times():
    import arviz as az
    from matplotlib import pyplot

    post = mi.MISurvival(ridge=1, priors={"age": dist.Normal(0, 0.002)}, inference="laplace").fit(BAGS, TIMES)
    post.sample_posterior_predictive()
    idata = post.idata_
    assert idata.constant_data["y"].values.tolist() == TIMES.event.astype(int).tolist()
    intercepts = idata.log_prior["log_shape"] - stats.norm(0, 1.5).logpdf(idata.posterior["log_shape"])
    assert float(intercepts.std()) < 1e-8
    shares = post.diagnose().prior_share
    assert shares.filter(like="age").item() > 0.8 > 0.2 > shares.filter(like="x0").item()
    if hasattr(az, "plot_ppc_censored"):
        az.plot_ppc_censored(idata)
        sensitivity = az.psense_summary(idata, var_names="covariate_coef").prior.iloc[0]
    else:
        az.plot_ppc(idata, num_pp_samples=5)
        sensitivity = az.psens(idata)["covariate_coef"].values[0]
    pyplot.close("all")
    assert sensitivity > 0.05


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "y"),
    [pytest.param(mi.MILogistic("geometric"), CLASSES, marks=pytest.mark.slow), (mi.MIRegression(), MEASURED)],
    ids=["classes", "measured"],
)
def test_numpyros_tools_run_on_the_export_and_agree_with_the_model(model, y):
    post = model.set_params(inference="mcmc", priors={"age": dist.Normal(0, 0.2)}).fit(BAGS, y)
    raw = post.to_numpyro()
    drawn = Predictive(raw.model, raw.draws)(jax.random.key(0), *raw.args, **raw.kwargs)["y"]
    assert_allclose(drawn.mean(axis=0), post.predict_draws(BAGS).mean(axis=0), atol=0.1 * y.std())
    chain = MCMC(NUTS(raw.model), num_warmup=300, num_samples=600, progress_bar=False)
    chain.run(jax.random.key(0), *raw.args, **raw.kwargs)
    again = Predictive(raw.model, chain.get_samples())(jax.random.key(1), *raw.args, **raw.kwargs)["y"]
    assert_allclose(again.mean(axis=0), drawn.mean(axis=0), atol=0.2 * y.std())
    # The user's float32 run leaves the model's own arrays alone.
    assert post.diagnose().ok


@pytest.mark.thorough
def test_setting_one_row_leaves_the_others_and_a_spread_draws_its_effects():
    sites = np.arange(N) % 30 * 10
    bags = mi.Bags(X, covariates={"site": sites})
    model = mi.MIRegression(quadratic=True, group_effects="site")
    y = model.simulate(bags, {"sd[site]": 10, "noise_scale": 0.1}, random_state=0)
    assert 6 < y.std() < 14
    assert np.std(y - np.tile(y[:30], 4)) < 0.2
    squares = model.simulate(bags, {"x0^2": 0.5, "intercept": 7, "noise_scale": 1e-6})
    assert_allclose(squares, 7 + 0.5 * np.mean(X[..., 0] ** 2, axis=1), atol=1e-4)
    model.fit(bags, y + RNG.normal(size=N))
    assert_allclose(model.simulate(bags, {"noise_scale": 1e-6}), model.predict(bags), atol=1e-3)
    assert mi.effect(model, bags, "site").site.tolist() == sites[:30].tolist()
