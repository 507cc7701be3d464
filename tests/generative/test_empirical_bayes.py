import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import mi_prob as mi

RNG = np.random.default_rng(0)
SIZES = np.array([1, 1, 2, 1000, 300, *RNG.integers(1, 12, 45)])
DATA = {
    "normal": [RNG.normal(RNG.normal(50, 3), 2, (n, 1)) for n in SIZES],
    "beta_binomial": [1.0 * (RNG.random((n, 1)) < RNG.beta(0.8, 2)) for n in SIZES],
    "gamma_poisson": [RNG.poisson(RNG.gamma(1.5, 2), (n, 1)) for n in SIZES],
}
PAIRS = {"beta_binomial": (dist.Beta(1, 1), dist.Bernoulli), "gamma_poisson": (dist.Gamma(1, 1), dist.Poisson)}


def normal(x, m, w, v):
    return stats.multivariate_normal(np.full(len(x), m), w + v * np.eye(len(x))).logpdf(x)


def beta_binomial(x, alpha, beta):
    return stats.betabinom.logpmf(x.sum(), len(x), alpha, beta) - np.log(special.comb(len(x), x.sum()))


def gamma_poisson(x, shape, rate):
    split = stats.multinomial.logpmf(x, x.sum(), np.full(len(x), 1 / len(x))) if x.any() else 0
    return stats.nbinom.logpmf(x.sum(), shape, rate / (rate + len(x))) + split


@pytest.mark.parametrize("density", [normal, beta_binomial, gamma_poisson])
@pytest.mark.thorough
def test_closed_forms_are_at_the_maximum_of_scipys_densities(density):
    bags = [bag[:50] for bag in DATA[density.__name__]]
    model = mi.EmpiricalBayes(density.__name__).fit(bags)
    params = {name: values[0] for name, values in model.params_.items()}
    assert_allclose(model.score_samples(bags), [density(bag[:, 0], **params) for bag in bags])
    for name, factor in ((name, factor) for name in params for factor in (0.99, 1.01)):
        assert sum(density(bag[:, 0], **params | {name: params[name] * factor}) for bag in bags) < model.log_likelihood_


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [name if name == "gamma_poisson" else pytest.param(name, marks=pytest.mark.slow) for name in DATA]
)
@pytest.mark.parametrize("method", ["direct", "em"])
def test_quadrature_equals_the_closed_form_for_bags_of_1_to_1000(name, method):
    bags = DATA[name]
    closed = mi.EmpiricalBayes(name).fit(bags)
    pair = PAIRS.get(name) or (dist.Normal(0, 1), lambda theta: dist.Normal(theta, np.sqrt(closed.params_["v"][0])))
    generic = mi.EmpiricalBayes(pair, method=method).fit(bags)
    assert_allclose(generic.score_samples(bags), closed.score_samples(bags), atol=1e-4, rtol=0)
    ours, exact = generic.posterior(bags), closed.posterior(bags)
    assert_allclose(ours["mean"], exact["mean"], atol=1e-4)
    assert_allclose(ours.sd, exact.sd, rtol=0.1)
    # With δ taken as known, only the quadrature differs.
    ours, exact = (
        each._fitted.family.describe_bags(each._fitted, each._new_data(bags, None, None)[1], 0.9)
        for each in (generic, closed)
    )
    assert_allclose(ours[1], exact[1], atol=1e-4)
    assert (np.abs(np.subtract(ours[2:], exact[2:])) < 0.01 * exact[1]).all()
    assert_allclose(*(each.summary().sd["new_bag[x0]"] for each in (generic, closed)), rtol=0.1)
    if method == "em":
        assert len(generic.log_likelihood_path_) > 3
        assert np.diff(generic.log_likelihood_path_).min() > -1e-7


@pytest.mark.thorough
def test_a_pairs_spread_is_that_of_full_bayes_also_for_bags_without_a_success():
    bags = DATA["beta_binomial"]
    successes, grid = np.array([bag.sum() for bag in bags]), np.exp(np.linspace(-4, 4, 200))
    alpha, beta = (each.reshape(-1, 1) for each in np.meshgrid(grid, grid))
    weights = special.softmax(stats.betabinom.logpmf(successes, SIZES, alpha, beta).sum(axis=1))
    mean, variance = stats.beta(alpha + successes, beta + SIZES - successes).stats()
    exact = np.sqrt(weights @ (variance + mean**2) - (weights @ mean) ** 2)
    assert_allclose(mi.EmpiricalBayes(PAIRS["beta_binomial"]).fit(bags).posterior(bags).sd, exact, rtol=0.03)


@pytest.mark.thorough
def test_categories_with_a_dirichlet_prior_have_the_closed_form():
    rng = np.random.default_rng(0)
    bags = [rng.choice(3, (n, 1), p=rng.dirichlet([2, 3, 4])) for n in rng.integers(5, 30, 30)]
    model = mi.EmpiricalBayes((dist.Dirichlet(np.ones(3)), dist.Categorical)).fit(bags)
    counts, alpha = np.array([np.bincount(bag[:, 0], minlength=3) for bag in bags]), model.params_["concentration"][0]
    orders = special.gammaln(counts.sum(axis=1) + 1) - special.gammaln(counts + 1).sum(axis=1)
    exact = stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum(axis=1)) - orders
    assert_allclose(model.score_samples(bags), exact, atol=1e-3)
    found, posterior = model.posterior(bags), alpha + counts
    assert_allclose(found["mean"], (posterior / posterior.sum(axis=1, keepdims=True)).ravel(), atol=1e-3)
    assert (found.sd / np.sqrt([stats.dirichlet.var(own) for own in posterior]).ravel()).between(1, 1.25).all()


@pytest.mark.slow
def test_a_theta_of_two_dimensions():
    rng = np.random.default_rng(1)
    bags = [rng.normal(rng.normal(1, 2), np.exp(rng.normal(0, 0.5)), (n, 1)) for n in rng.integers(2, 20, 40)]
    pair = (dist.Normal(np.zeros(2), np.ones(2)), lambda theta: dist.Normal(theta[0], jnp.exp(theta[1])))
    model = mi.EmpiricalBayes(pair).fit(bags)
    loc, scale = model.params_["loc"][0], model.params_["scale"][0]
    for bag, score in zip(bags[:3], model.score_samples(bags), strict=False):

        def given_sd(log_sd, x=bag[:, 0]):
            return np.exp(normal(x, loc[0], scale[0] ** 2, np.exp(2 * log_sd))) * stats.norm.pdf(
                log_sd, loc[1], scale[1]
            )

        assert score == pytest.approx(np.log(integrate.quad(given_sd, -4, 4, epsabs=0)[0]), abs=1e-4)
    assert model.transform(bags).shape == (40, 2)
    assert len(model.posterior(bags)) == 80


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_known_standard_errors_give_random_effects_meta_analysis(unit):
    rng = np.random.default_rng(2)
    errors = rng.uniform(0.1, 0.8, 25)
    effects = rng.normal(rng.normal(0.4, 0.5, 25), errors)
    best = optimize.minimize(lambda p: -stats.norm.logpdf(effects, p[0], np.hypot(p[1], errors)).sum(), [0, 1])
    studies = unit * effects[:, None, None]
    model = mi.EmpiricalBayes().fit(studies, standard_errors=unit * errors)
    (m, tau), pull = best.x, errors**2 / (best.x[1] ** 2 + errors**2)
    assert_allclose([model.params_["m"][0] / unit, model.params_["w"][0] / unit**2], [m, tau**2], atol=1e-5)
    assert model.log_likelihood_ == pytest.approx(-best.fun - 25 * np.log(unit))
    shrunken = model.transform(studies, standard_errors=unit * errors[:, None])[:, 0] / unit
    assert_allclose(shrunken, pull * m + (1 - pull) * effects, atol=1e-5)


@pytest.mark.slow
def test_the_classifier_is_one_fit_per_class_on_either_path():
    bags, y = mi.Bags(DATA["gamma_poisson"]), np.arange(50) % 3
    joint = [
        mi.EmpiricalBayes("gamma_poisson").fit(bags[y == k]).score_samples(bags) + np.log(np.mean(y == k))
        for k in range(3)
    ]
    for family in ("gamma_poisson", PAIRS["gamma_poisson"]):
        model = mi.EmpiricalBayesClassifier(family, temperature=1).fit(bags, y)
        assert_allclose(model.predict_proba(bags), special.softmax(joint, axis=0).T, atol=1e-4)
        assert model.summary().shape == (3, 9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "beta_binomial"}, "0 or 1"),
        ({"family": "gamma_poisson"}, "counts"),
        ({"family": PAIRS["gamma_poisson"]}, "impossible under Poisson"),
        ({"family": (dist.Normal(np.zeros(3)), dist.Normal)}, "one or two dimensions"),
        ({"family": (dist.Uniform(0, 99), dist.Normal)}, "support does not depend"),
        ({"family": (dist.TruncatedNormal(1, 3, low=0), dist.Normal)}, "support does not depend"),
        ({"family": "cauchy"}, "family must be"),
        ({"method": "em"}, "closed form"),
        ({"method": "reml", "family": "gamma_poisson"}, "REML needs family='normal'"),
        ({"method": "reml", "inference": "nuts"}, "REML is a point estimate"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        mi.EmpiricalBayes(**settings).fit(DATA["normal"])


def test_studies_that_agree_exactly_and_studies_without_their_errors():
    studies = np.full((4, 1, 1), 0.3)
    model = mi.EmpiricalBayes().set_output(transform="pandas")
    with pytest.warns(UserWarning, match="on its bound of 0"):
        assert_allclose(model.fit_transform(studies, standard_errors=0.2)["x0"], 0.3)
    assert model.params_["w"][0] < 1e-6
    with pytest.raises(ValueError, match="cannot be told apart"):
        model.fit(studies.cumsum(axis=0))
