"""Intervals of point estimates against exact ones and fixed truths. Each simulation is a feature of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mi_prob as mi
from tests.persistence.cases import PLAIN, SAVED

pytestmark = pytest.mark.filterwarnings("ignore:.*on its bound")
SIMULATIONS = 200
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def covers(table, truth, name=None):
    rows = table if name is None else table[table.index.str.startswith(f"{name}[")]
    return np.mean((rows.lower.to_numpy() <= truth) & (truth <= rows.upper.to_numpy()))


def test_eight_studies_against_a_grid():
    effects = np.array([38, 8, -13, 7, -1, 1, 28, 12.0])
    model = mi.EmpiricalBayes().fit(effects, standard_errors=ERRORS)
    tau = stats.gmean(ERRORS) * np.sinh(np.arange(0.002, 5, 0.004))[:, None]
    precision = 1 / (tau**2 + ERRORS**2)
    variance = 1 / precision.sum(axis=1, keepdims=True)
    mean = variance * precision @ effects[:, None]
    log_mass = np.sum(np.log(precision) - precision * (effects - mean) ** 2, axis=1) + np.log(variance[:, 0])
    mass = special.softmax(log_mass / 2)

    def levels(rows, centre, spread):
        return [mass @ stats.norm.cdf(rows[end], centre, np.sqrt(spread)) for end in ("lower", "upper")]

    table, own, pull = model.summary(), model.posterior(effects, standard_errors=ERRORS), precision * ERRORS**2
    found = [
        levels(table.loc["m[x0]"], mean, variance),
        levels(table.loc["new_bag[x0]"], mean, variance + tau**2),
        levels(own, pull * mean + (1 - pull) * effects, (1 - pull) * ERRORS**2 + pull**2 * variance),
    ]
    assert np.abs(np.hstack(found) - [[0.05], [0.95]]).max() < 0.01
    assert mass[tau[:, 0] ** 2 < table.upper["w[x0]"]].sum() == pytest.approx(0.95, abs=0.01)


def test_precise_studies_get_students_intervals():
    effects = np.array([3, 9, 4, -2, 6, 1, 0, 5.0])
    table = mi.EmpiricalBayes().fit(effects, standard_errors=0.01).summary()[["lower", "upper"]]
    mean, sd = effects.mean(), effects.std(ddof=1)
    assert_allclose(table.loc["m[x0]"], stats.t.interval(0.9, 7, mean, sd / 8**0.5), atol=0.04 * sd)
    assert_allclose(table.loc["new_bag[x0]"], stats.t.interval(0.9, 7, mean, sd * (9 / 8) ** 0.5), atol=0.08 * sd)
    assert_allclose(table.loc["w[x0]"], 7 * sd**2 / stats.chi2.ppf([0.95, 0.05], 7), rtol=0.06)


@pytest.mark.parametrize(
    "family",
    [
        pytest.param("normal", marks=pytest.mark.thorough),
        pytest.param("beta_binomial", marks=pytest.mark.slow),
        pytest.param("gamma_poisson", marks=pytest.mark.slow),
    ],
)
def test_eight_bags_cover_their_own_theta_the_population_and_a_new_bag(family):
    rng, truth = np.random.default_rng(0), stats.beta(9, 21)
    theta, new = truth.rvs((2, 8, SIMULATIONS), rng)
    values = theta[:, None].repeat(30, axis=1)
    draw = {"normal": rng.normal(values, 0.45), "beta_binomial": rng.binomial(1, values)}
    bags = draw.get(family, rng.poisson(values))
    model = mi.EmpiricalBayes(family).fit(bags)
    table, (mean, variance) = model.summary(), ("m", "w") if family == "normal" else ("mean", "variance")
    assert 0.85 < covers(model.posterior(bags), theta.ravel()) < 0.95
    assert 0.82 < covers(table, truth.mean(), mean) < 0.97
    assert 0.82 < covers(table, new, "new_bag") < 0.97
    assert covers(table, truth.var(), variance) > 0.82


def test_studies_that_agree_to_nine_digits_keep_the_uncertainty_of_their_errors():
    table = mi.EmpiricalBayes().fit(1 + 1e-9 * np.arange(8), standard_errors=2).summary()
    assert 1 < table.sd["m[x0]"] / (2 / 8**0.5) < 1.3


def test_copies_of_a_bag_in_one_group_add_nothing():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 20, 30)
    single = mi.EmpiricalBayes().fit(effects, standard_errors=10).summary()
    copies = mi.Bags(effects.repeat(2)[:, None, None], groups=np.arange(60) // 2)
    assert_allclose(mi.EmpiricalBayes().fit(copies, standard_errors=10).summary()[:3], single[:3], rtol=0.06)


def test_a_saved_model_keeps_its_intervals_and_an_older_file_says_what_it_lacks(tmp_path):
    model = mi.EmpiricalBayes().fit(effects := np.arange(8.0) * 9, standard_errors=ERRORS)
    mi.save(model, tmp_path / "model")
    loaded = mi.load(tmp_path / "model")
    assert loaded.posterior(effects, standard_errors=ERRORS).equals(model.posterior(effects, standard_errors=ERRORS))
    with pytest.warns(UserWarning, match="too narrow. Refit it"):
        mi.load(SAVED / "format2" / "reml.miprob").posterior(PLAIN, standard_errors=0.5)


def test_naive_bayes_has_students_interval_for_a_mean_and_about_the_exact_one_for_a_variance():
    x, y = np.random.default_rng(0).normal(5, 3, (40, 1, 3)), np.arange(40) % 2
    row, own = mi.BagNaiveBayes().fit(x, y).summary().loc[("x1", 1)], x[1::2, 0, 1]
    assert_allclose(row[["m_lower", "m_upper"]], stats.t.interval(0.9, 19, own.mean(), stats.sem(own)), rtol=1e-4)
    assert row.m_sd == pytest.approx(stats.sem(own), rel=1e-4)
    assert_allclose(row[["w_lower", "w_upper"]], 20 * own.var() / stats.chi2.ppf([0.95, 0.05], 19), rtol=0.15)


@pytest.mark.parametrize("inference", ["map", mi.Laplace(1000)], ids=["point estimate", "posterior"])
@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_neither_groups_nor_class_weights_add_confidence_to_a_classifier(inference):
    x, y = np.random.default_rng(0).normal(size=(40, 1, 1)), np.arange(40) % 2

    def errors(x=x, y=y, groups=None, **settings):
        return mi.BagNaiveBayes(inference=inference, **settings).fit(x, y, groups=groups).summary().m_sd

    assert_allclose(errors(class_weight={1: 9}), errors())
    assert_allclose(errors(x.repeat(3, axis=0), y.repeat(3), np.arange(120) // 3), errors(), rtol=0.08)
