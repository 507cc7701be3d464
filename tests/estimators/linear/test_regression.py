import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import mean_absolute_error, r2_score

import mi_prob as mi
from tests.support import standardise, toy_bags

BAGS = toy_bags()[0]
MEANS = np.array([bag.mean(axis=0) for bag in standardise(BAGS)[0]])
Y = 50 + MEANS @ [6, -3, 0] + np.random.default_rng(0).normal(0, 2, 40)


@pytest.mark.thorough
def test_mean_pooling_is_ridge_regression_with_normal_intervals():
    model = mi.MIRegression(ridge=3).fit(BAGS, Y)
    expected = Ridge(3).fit(MEANS, Y).predict(MEANS)
    assert_allclose(model.predict(BAGS), expected, atol=1e-4)
    design = np.column_stack([np.ones(40), MEANS])
    leverage = np.sum(design @ np.linalg.inv(design.T @ design + np.diag([0, 3, 3, 3])) * design, axis=1)
    ends = stats.norm(expected[:, None], model.noise_scale_ * np.sqrt(1 + leverage)[:, None]).ppf([0.1, 0.9])
    # The quantiles are of simulated values. Without the leverage they would be up to 0.5 off.
    assert_allclose(model.predict_interval(BAGS, 0.8), ends, atol=0.1)


def test_the_units_of_y_do_not_matter():
    first, second = (mi.MIRegression(ridge=3).fit(BAGS, y) for y in (Y, Y * 1e-6 + 1))
    assert_allclose((second.predict(BAGS) - 1) * 1e6, first.predict(BAGS), atol=1e-4)


@pytest.mark.parametrize("pooling", ["sum", "learned"])
@pytest.mark.thorough
def test_predictions_and_contributions_follow_the_reported_parameters(pooling):
    y = Y + 4 * np.array([bag[:, 0].max() for bag in BAGS])
    model = mi.MIRegression(pooling, ridge=1).fit(BAGS, y)
    scores = [model.intercept_ + bag @ model.coef_ for bag in BAGS]
    if pooling == "sum":
        expected = [model.params_["offset"] + own.sum() for own in scores]
    else:
        t = model.params_["t"]
        expected = [logsumexp(t * own, b=1 / len(own)) / t for own in scores]
    assert_allclose(model.predict(BAGS), expected)
    assert_allclose(np.hstack(model.predict_instances(BAGS)), np.hstack(scores))
    baseline = model.params_["offset"] if pooling == "sum" else y.mean()
    parts = model.predict_contributions(BAGS)
    assert_allclose([own.sum() for own in parts], np.array(expected) - baseline, atol=1e-9)
    assert_allclose(np.hstack(parts), model.explain(BAGS).contribution)


def test_a_users_model_sees_y_as_it_is():
    def counts(batch, y=None):
        level = numpyro.sample("level", dist.Normal(0, 1000))
        coef = numpyro.sample("coef", dist.Normal(0, 1).expand([batch.n_features]).to_event(1))
        numpyro.sample("y", dist.Poisson(np.e ** (level + batch.segment_mean(batch.dot(coef)))), obs=y)

    y = np.random.default_rng(0).poisson(np.exp(1 + MEANS[:, 0]))
    expected = PoissonRegressor(alpha=1 / 40, tol=1e-10).fit(MEANS, y).predict(MEANS)
    assert_allclose(mi.BagRegressor(counts).fit(BAGS, y).predict(BAGS), expected, rtol=1e-4)


def test_cross_validation_and_comparison():
    models = {"strong": mi.MIRegression(ridge=300), "weak": mi.MIRegression(ridge=1)}
    result = mi.cross_validate(models["weak"], BAGS, Y, cv=4, repeats=1, scoring="neg_mean_squared_error")
    assert result.r2 == pytest.approx(r2_score(Y, result.predictions[0]))
    assert result.mae == pytest.approx(mean_absolute_error(Y, result.predictions[0]))
    assert result.rmse**2 == pytest.approx(-result.further["neg_mean_squared_error"])
    assert result.baseline_rmse > Y.std() > result.rmse
    table = mi.compare(models, BAGS, Y, cv=4, repeats=1)
    assert table.index.tolist() == ["weak", "strong"]
    assert table.rmse["weak"] == pytest.approx(result.rmse)
    with pytest.raises(ValueError, match="cannot be ranked together"):
        mi.compare(models | {"classifier": mi.MILogistic()}, BAGS, Y)


@pytest.mark.parametrize(("settings", "message"), [({"pooling": "noisy_or"}, "'mean'"), ({"noise": "t"}, "student_t")])
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        mi.MIRegression(**settings).fit(BAGS, Y)


def test_least_squares_with_too_few_bags_warns():
    with pytest.warns(ConvergenceWarning, match="no one answer"):
        mi.MIRegression(ridge=0).fit(BAGS[:4], Y[:4])


@pytest.mark.slow
def test_student_t_noise_withstands_outliers():
    y = np.where(np.arange(40) < 3, 500, Y)
    model = mi.MIRegression(noise="student_t", ridge=0.01).fit(BAGS, y)
    assert np.abs(model.predict(BAGS) - Ridge(0.01).fit(MEANS, Y).predict(MEANS)).max() < 2


@pytest.mark.slow
@pytest.mark.parametrize(("pooling", "df"), [("mean", None), ("sum", None), ("learned", None), ("mean", 4)])
def test_recovery_and_coverage(pooling, df):
    train, test = (
        mi.simulate.regression(n, pooling=pooling, df=df, random_state=k) for k, n in enumerate([1000, 2000])
    )
    model = mi.MIRegression(pooling, noise="student_t" if df else "normal", inference=mi.NUTS(2500, chains=2))
    table = model.fit(train.bags, train.y).summary()
    truth = {"x0": 1, "x1": 2} | {name: float(value) for name, value in train.params.items() if name != "coef"}
    assert all(abs(table.estimate[name] - value) < 3.5 * table.sd[name] for name, value in truth.items())
    lower, upper = model.predict_interval(test.bags).T
    assert 0.87 < np.mean((lower < test.y) & (test.y < upper)) < 0.93


@pytest.mark.slow
def test_the_likelihood_is_in_the_units_of_y_and_ranks_the_poolings():
    sim = mi.simulate.regression(300, pooling="sum", random_state=0)
    models = {name: mi.MIRegression(name, ridge=0.1, inference="nuts").fit(sim.bags, sim.y) for name in ("mean", "sum")}
    assert mi.compare_loo(models).index.tolist() == ["sum", "mean"]
    idata = models["sum"].idata_
    expected = stats.norm(models["sum"].predict_draws(sim.bags)[0], idata.posterior["noise_scale"][0, 0].item())
    assert_allclose(idata.log_likelihood["y"][0, 0], expected.logpdf(sim.y))
    assert models["sum"].sample_posterior_predictive().shape == (4000, 300)
    shifted = mi.MIRegression("sum", ridge=0.1, inference="nuts").fit(sim.bags, 2 * sim.y)
    with pytest.raises(ValueError, match="the labels differ"):
        mi.compare_loo(models | {"other": shifted})
