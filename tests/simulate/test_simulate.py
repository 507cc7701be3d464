import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import expit

import mi_prob as mi
from mi_prob import simulate


@pytest.mark.parametrize("name", ["rectangles", "concepts", "two_level", "two_level_simple"])
def test_seeds(name):
    first, again, other = (getattr(simulate, name)(50, sizes=4, random_state=seed) for seed in (0, 0, 1))
    assert_array_equal(first.bags.instances, again.bags.instances)
    assert_array_equal(first.y, again.y)
    assert not np.array_equal(first.bags.instances, other.bags.instances)


def test_rectangles_and_their_truth():
    sim = simulate.rectangles(2000, [1, -2], "noisy_or", intercept=-4, random_state=0)
    p = [expit(bag @ [1, -2] - 4) for bag in sim.bags]
    assert_allclose(np.concatenate(sim.instance_probabilities), np.concatenate(p))
    assert_allclose(sim.probabilities, [1 - np.prod(1 - values) for values in p], atol=1e-12)
    assert_array_equal(sim.y, [labels.any() for labels in sim.instance_labels])
    assert all((low <= bag).all() and (bag <= high).all() for bag, (low, high) in zip(sim.bags, sim.boxes, strict=True))
    assert (sim.bags.sizes.min(), sim.bags.sizes.max()) == (1, 20)
    assert stats.kstest(np.diff(sim.boxes, axis=1).ravel(), stats.uniform(2, 4).cdf).pvalue > 0.001


def test_the_triangular_density_and_pooling_over_the_population():
    sim = simulate.rectangles(300, [1.5], density="triangular", population=True, random_state=0)
    triangle, (low, high) = stats.triang(0.5, -5, 10), np.repeat(sim.boxes, sim.bags.sizes, axis=0).transpose(1, 0, 2)
    quantiles = (triangle.cdf(sim.bags.instances) - triangle.cdf(low)) / (triangle.cdf(high) - triangle.cdf(low))
    assert np.abs(sim.boxes).max() <= 5
    assert stats.kstest(quantiles.ravel(), "uniform").pvalue > 0.001
    for box, probability in zip(sim.boxes[:20, :, 0], sim.probabilities, strict=False):
        mass = integrate.quad(lambda x: expit(1.5 * x) * (0.2 - 0.04 * abs(x)), *box)[0]
        assert probability == pytest.approx(mass / np.diff(triangle.cdf(box))[0], abs=1e-3)


def test_concepts_follow_the_radial_formula():
    centers, scales = np.array([[1, 2], [-3, 0]]), np.array([[0.5, 1], [0.8, 0.3]])
    sim = simulate.concepts(50, centers, scales, "arithmetic", random_state=0)
    p = [np.exp(-(((bag[:, None] - centers) * scales) ** 2).sum(axis=2)).max(axis=1).mean() for bag in sim.bags]
    assert_allclose(sim.probabilities, p, atol=1e-10)


def test_two_level_follows_its_hierarchy():
    sim = simulate.two_level(2000, a=3, b=5, w=2, m=[[4]], random_state=0)
    mean, variance = sim.bag_means[:, 0], sim.bag_variances[:, 0]
    noise = (sim.bags.instances[:, 0] - mean.repeat(sim.bags.sizes)) / np.sqrt(variance).repeat(sim.bags.sizes)
    assert stats.kstest(variance, stats.invgamma(2.5, scale=1.5).cdf).pvalue > 0.001
    assert stats.kstest((mean - 4) / np.sqrt(2 * variance), "norm").pvalue > 0.001
    assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": (5, 2)}, "sizes"),
        ({"population": "no"}, "True or False"),
        ({"t": 2}, "learned"),
        ({"intercept": [1, 2]}, "intercept"),
        ({"density": "x"}, "density"),
        ({"pooling": "noisy_or", "population": True}, "needs"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        simulate.rectangles(**options)


def logistic_error(pooling):
    def error(n_bags, seed):
        sim = simulate.rectangles(n_bags, [1, 2], pooling, intercept=-1, sizes=5, random_state=seed)
        model = mi.MILogistic(pooling, ridge=0).fit(sim.bags, sim.y)
        return np.append(model.coef_ - [1, 2], model.intercept_ + 1)

    return error


def concept_error(centers):
    def error(n_bags, seed):
        sim = simulate.concepts(n_bags, centers, sizes=5, random_state=seed)
        model = mi.DiverseDensity(n_concepts=len(centers), starts=32).fit(sim.bags, sim.y)
        return np.append(model.centers_[np.argsort(model.centers_[:, 0])] - centers, model.scales_ - 0.7)

    return error


def two_level_error(simulator, estimator):
    def error(n_bags, seed):
        sim = simulator(n_bags, m=[[0], [1]], sizes=5, random_state=seed)
        fitted = estimator.fit(sim.bags, sim.y).params_
        return np.ravel([fitted[name] - truth for name, truth in sim.params.items()])

    return error


def beta_binomial_error(n_bags, seed):
    rng = np.random.default_rng(seed)
    batches = rng.random((n_bags, 5, 1)) < rng.beta(2, 6, (n_bags, 1, 1))
    fitted = mi.EmpiricalBayes("beta_binomial").fit(batches).params_
    return np.append(fitted["alpha"] - 2, fitted["beta"] - 6)


RECOVERIES = {
    **{pooling: logistic_error(pooling) for pooling in ("geometric", "arithmetic", "noisy_or")},
    "one concept": concept_error([[2, -1]]),
    "two concepts": concept_error([[-2, 2], [2, -1]]),
    "TLD": two_level_error(simulate.two_level, mi.TLD()),
    "TLDSimple": two_level_error(simulate.two_level_simple, mi.TLDSimple()),
    "beta-binomial": beta_binomial_error,
}


QUICK = ("geometric", "beta-binomial")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in RECOVERIES]
)
def test_parameters_are_recovered_within_monte_carlo_error_and_better_with_more_bags(name):
    few, many = (np.array([RECOVERIES[name](n_bags, seed) for seed in range(10)]) for n_bags in (380, 3420))
    assert (stats.ttest_1samp(many, 0).pvalue > 0.01 / many.shape[1]).all()
    # Nine times the bags should give a third of the error.
    assert np.sqrt(np.mean(np.mean(many**2, axis=0) / np.mean(few**2, axis=0))) < 0.6


def test_cells_have_their_shares_of_the_rare_state():
    sim = mi.simulate.cells(400, 3, shares=(0.01, 0.1), sizes=100, random_state=0)
    shares = np.mean(sim.instance_labels, axis=1)
    # Each donor's share is lognormal around the usual one.
    expected = np.array([0.01, 0.1]) * np.exp(0.4**2 / 2)
    assert [shares[sim.y == k].mean() for k in (0, 1)] == pytest.approx(expected, rel=0.2)
    assert sim.bags.covariates.age[sim.y == 1].mean() > sim.bags.covariates.age[sim.y == 0].mean()


def test_a_slides_lesion_is_one_patch_with_its_effect_on_survival():
    from statsmodels.duration.hazard_regression import PHReg

    sim = mi.simulate.slides(600, 2, sizes=100, log_hazard_ratio=1.0, random_state=0)
    has_lesion = np.any(sim.instance_labels, axis=1)
    fit = PHReg(sim.y.time, np.c_[has_lesion, sim.bags.covariates.age], sim.y.event.astype(int)).fit()
    assert (np.abs(fit.params - [1.0, 0.03]) < 3 * fit.bse).all()
    for places, lesion in zip(sim.bags[1::2].split(sim.bags[1::2].coordinates), sim.instance_labels[1::2], strict=True):
        assert len(np.unique(places, axis=0)) == 100
        assert np.ptp(places[lesion], axis=0).max() < np.ptp(places, axis=0).max()
