import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import mi_prob as mi
from mi_prob.generative.classifier import empirical_cut_point
from tests.support import SHARED, needs_shared, toy_bags

BAGS, Y = toy_bags()


def student(x, a, b, w, m):
    """TLD's marginal is a multivariate t."""
    return stats.multivariate_t(np.full(len(x), m), a / b * (np.eye(len(x)) + w), df=b).logpdf(x)


def test_tld_is_bayes_rule_over_multivariate_t_densities_without_the_missing_values():
    model = mi.TLD(cut_point=0.0, temperature=1).fit(BAGS[:-3], Y[:-3])
    bag = np.array([[0.3, np.nan, np.nan], [1.2, -1, np.nan], [0.1, 0.4, np.nan]])
    joint = np.log(np.bincount(Y[:-3]) / 37)
    for code, feature in np.ndindex(2, 2):
        joint[code] += student(bag[feature:, feature], *(model.params_[name][code, feature] for name in "abwm"))
    assert_allclose(model.predict_log_proba([bag])[0], joint - logsumexp(joint))


@pytest.mark.usefixtures("x64")
@pytest.mark.thorough
def test_the_closed_form_and_the_bags_posterior_are_integrals_of_the_hierarchy():
    sim = mi.simulate.two_level(40, m=[[0, 0, 0], [1, 1, 1]], sizes=4, random_state=0)
    model, x = mi.TLD().fit(sim.bags, sim.y), sim.bags[0][:, :1]
    true = {name: values[sim.y[0], :1][None] for name, values in model.params_.items()}
    log_variance, mean = (grid.ravel() for grid in np.meshgrid(np.linspace(-6, 8, 281), np.linspace(-20, 20, 1001)))

    def hierarchy(mean, variance):
        values = {"mean": mean[None, None], "variance": variance[None, None]}
        return log_density(mi.models.two_level_hierarchy, (np.zeros(4, int),), true | {"x": x}, values)[0]

    mass = np.exp(jax.jit(jax.vmap(hierarchy))(mean, np.exp(log_variance)) + log_variance) * 0.05 * 0.04
    sites = {f"log_{name}": np.log(true[name]) for name in "abw"} | {"m": true["m"]}
    trace = log_density(mi.models.two_level, (mi.models.BagStatistics.from_bags([x]),), {}, sites)[1]
    assert trace["feature_log_likelihood"]["value"].item() == pytest.approx(np.log(mass.sum()), abs=1e-6)
    posterior = model.bag_posteriors(sim.bags, sim.y)
    assert posterior.mean.iloc[0, 0] == pytest.approx(np.average(mean, weights=mass), abs=1e-5)
    assert posterior.variance.iloc[0, 0] == pytest.approx(np.average(np.exp(log_variance), weights=mass), rel=1e-4)


def test_tld_simple_maximises_its_likelihood():
    own = [bag[:, 0] for bag, label in zip(BAGS, Y, strict=True) if label]
    n, means = np.array([len(x) for x in own]), [x.mean() for x in own]
    v = sum(x.var() for x in own) / (len(own) - (1 / n).sum())
    best = optimize.minimize(
        lambda p: -stats.norm.logpdf(means, p[0], np.sqrt(p[1] + v / n)).sum(), [0, 1], bounds=[(None, None), (0, None)]
    )
    assert_allclose(mi.TLDSimple().fit(BAGS, Y).summary().loc[("x0", 1), ["m", "w", "v"]], [*best.x, v], atol=2e-4)


@pytest.mark.parametrize("estimator", [mi.TLDSimple, mi.BagNaiveBayes])
def test_on_one_instance_bags_it_is_gaussian_naive_bayes(estimator):
    x, y = (part[10:] for part in load_iris(return_X_y=True))
    expected = GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x)
    assert_allclose(estimator(0.0, temperature=1).fit(x[:, None], y).predict_proba(x[:, None]), expected, atol=1e-6)


def test_the_cut_point_has_the_fewest_errors_and_shifts_every_prediction():
    rng = np.random.default_rng(0)
    for _ in range(200):
        scores, positive, weights = rng.integers(-3, 9, 8) / 2, rng.random(8) < 0.5, rng.integers(1, 4, 8)
        levels = np.unique(scores)
        candidates = [0, levels[0] - 1, levels[-1] + 1, *((levels[1:] + levels[:-1]) / 2)]
        ranked = sorted((weights[(scores > cut) != positive].sum(), abs(cut), cut) for cut in candidates)
        assert empirical_cut_point(scores, positive, weights) in [
            cut for *key, cut in ranked if key == list(ranked[0][:2])
        ]
    plain, cut = (mi.BagNaiveBayes(point, temperature=1).fit(BAGS, Y) for point in (0.0, 1.5))
    assert_allclose(cut.decision_function(BAGS), plain.decision_function(BAGS) - 1.5)
    chosen = mi.BagNaiveBayes().fit(BAGS, Y).cut_point_
    assert chosen == pytest.approx(empirical_cut_point(plain.decision_function(BAGS), Y == 1, np.ones(40)))


@pytest.mark.filterwarnings("ignore:.*lies on its bound")
def test_the_summary_ranks_features_and_marks_infinite_expectations():
    sim = mi.simulate.two_level(400, b=[8, 1], m=[[0, 0], [3, 0]], random_state=0)
    table = mi.TLD().fit(sim.bags, sim.y).summary()
    assert table.expected_variance.isna().tolist() == [False, False, True, True]
    assert table.separation["x0", 0] > 0.3 > 0.05 > table.separation["x1", 0]


def assert_finite_and_free_of_units(bags, y):
    factors = np.logspace(-6, 6, bags.n_features)
    other = mi.Bags.from_flat((bags.instances + 100) * factors, bags.sizes)
    with pytest.warns(UserWarning, match="the estimate of a.* lies on its bound"):
        first, second = (mi.TLD().fit(data[::2], y[::2]).predict_proba(data) for data in (bags, other))
    assert_allclose(first, second, atol=1e-3, equal_nan=False)


@pytest.mark.thorough
def test_tld_on_raw_musk_and_on_binary_features(musk):
    assert_finite_and_free_of_units(*musk["musk1"])
    assert_finite_and_free_of_units(mi.Bags([bag > 0.5 for bag in BAGS]), Y)


@needs_shared
@pytest.mark.parametrize("name", ["fox", "tiger"])
@pytest.mark.slow
def test_tld_with_features_that_are_constant_in_all_or_one_class(name):
    assert_finite_and_free_of_units(*mi.read_bags(SHARED / f"{name}.arff"))


def test_nominal_features_and_covariates_are_refused_by_name():
    with pytest.raises(ValueError, match="nominal: 'kind'"):
        mi.TLD().fit([pd.DataFrame({"kind": ["a"]})] * 40, Y)
    with pytest.raises(ValueError, match=r"covariates.*'age'"):
        mi.TLD().fit(mi.Bags(BAGS, covariates={"age": Y}), Y)


@pytest.mark.parametrize(
    ("estimator", "published"), [(mi.TLDSimple(), (16.96, 15.88)), (mi.BagNaiveBayes(), (15.11, 17.35))]
)
@pytest.mark.slow
def test_errors_are_near_those_of_xu_2003(musk, estimator, published):
    for data, error in zip(musk.values(), published, strict=True):
        assert 100 * mi.cross_validate(estimator, *data).error < error + 3


@pytest.mark.parametrize("estimator", [mi.TLD(), mi.EmpiricalBayesClassifier()], ids=["TLD", "empirical Bayes"])
def test_a_class_of_single_instances_has_no_variance_within_bags(estimator):
    with pytest.warns(UserWarning, match="no bag has more than one value of 'x0'.*TLDSimple"):
        estimator.fit([bag[:1] if label else bag for bag, label in zip(BAGS, Y, strict=True)], Y)


@pytest.mark.parametrize("estimator", [mi.TLD, mi.TLDSimple, mi.BagNaiveBayes, mi.EmpiricalBayesClassifier])
@pytest.mark.thorough
def test_a_floor_that_sets_a_variance_is_named_once_for_all_folds(estimator):
    bags = [bag * [1, 1e-9 if label else 1, 1] for bag, label in zip(BAGS, Y, strict=True)]
    with pytest.warns(UserWarning, match="For 1 of the features, 'x1', the estimate of [awv].* on its bound"):
        assert estimator().fit(bags, Y).converged_
    with pytest.warns(UserWarning, match="In 4 of 4 folds") as said:
        mi.cross_validate(estimator(), bags, Y, cv=4, repeats=1)
    assert len(said) == 1


def test_v_can_leave_out_the_bags_without_scatter():
    bags = [np.repeat(bag[:1], len(bag), axis=0) if k % 3 == 0 else bag for k, bag in enumerate(BAGS)]
    found = mi.TLDSimple(skip_constant_bags=True).fit(bags, Y).params_["v"]
    for label in (0, 1):
        own = [bag for k, bag in enumerate(bags) if k % 3 and Y[k] == label]
        assert_allclose(found[label], sum(bag.var(axis=0) for bag in own) / sum(1 - 1 / len(bag) for bag in own))


@pytest.mark.thorough
def test_that_gives_the_thesiss_leave_one_out_error_on_musk1(musk):
    # Without one of the molecules, its class hardly varies in a feature.
    with pytest.warns(UserWarning, match="In 1 of 92 folds.*f67"):
        result = mi.cross_validate(mi.TLDSimple(skip_constant_bags=True), *musk["musk1"], cv="loo")
    assert round(100 * result.error, 2) == 14.13


@pytest.mark.thorough
def test_a_resolution_gives_bags_of_equal_values_the_scatter_that_rounding_hides():
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    rounded = [
        np.round(rng.normal(3 * rng.normal() + label, 0.1 + 2 * (k % 4 > 1), (2, 1))) for k, label in enumerate(y)
    ]
    # Two values this far apart have a scatter of 1/12.
    apart = [bag + np.array([[1], [-1]]) * (np.ptp(bag) == 0) / np.sqrt(24) for bag in rounded]
    found, expected = mi.TLD(resolution=1, temperature=1).fit(rounded, y), mi.TLD(temperature=1).fit(apart, y)
    assert_allclose(found.predict_proba(rounded), expected.predict_proba(apart), atol=1e-4)
    unaware = mi.TLD(temperature=1).fit(rounded, y)
    assert np.abs(found.predict_proba(rounded) - unaware.predict_proba(rounded)).max() > 0.01


@pytest.mark.parametrize("resolution", [-1, [1, 1], "1", np.nan])
def test_a_bad_resolution_is_refused(resolution):
    with pytest.raises(ValueError, match=r"resolution must be .* each of the 3 features"):
        mi.TLD(resolution=resolution).fit(*toy_bags())
