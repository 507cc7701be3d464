import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import betaln, expit, log_expit, logit, logsumexp, softmax

import mi_prob as mi
from mi_prob import models
from tests.support import standardise, toy_bags

pytestmark = pytest.mark.usefixtures("x64")

BAGS = mi.Bags([np.zeros((size, 1)) for size in (1, 3, 7, 2)])
LOGITS = np.random.default_rng(0).normal(0, 2, 13)


def at_least(p, r):
    outcomes = (outcome for outcome in itertools.product([0, 1], repeat=len(p)) if sum(outcome) >= r)
    return sum(np.where(outcome, p, 1 - p).prod() for outcome in outcomes)


def learned(t):
    return handlers.substitute(models.Learned(), {"t": t})


def tilted(p, t):
    return expit(np.log(np.mean(np.exp(t * logit(p)))) / t)


RULES = {
    "geometric": (models.geometric, lambda p: expit(logit(p).mean())),
    "arithmetic": (models.arithmetic, np.mean),
    "noisy-or": (models.noisy_or, lambda p: 1 - np.prod(1 - p)),
    "maximum": (models.MostLikely(math.inf), np.max),
    "smooth maximum": (models.MostLikely(3), lambda p: tilted(p, 3)),
    "at least 1": (models.AtLeast(1), lambda p: 1 - np.prod(1 - p)),
    "at least 3": (models.AtLeast(3), lambda p: at_least(p, 3)),
    "learned": (learned(0.7), lambda p: tilted(p, 0.7)),
    "learned near 0": (learned(9e-6), lambda p: tilted(p, 9e-6)),
    "learned at 0": (learned(0.0), lambda p: expit(logit(p).mean())),
}


def pooled(rule, bags=BAGS):
    batch = mi.Batch.from_bags(bags)
    return jax.jit(lambda z: jnp.stack(rule(*models.log_probabilities(z), batch)))


@pytest.mark.parametrize("name", RULES)
def test_each_rule_equals_its_definition(name):
    rule, definition = RULES[name]
    expected = np.array([definition(p) for p in BAGS.split(expit(LOGITS))])
    assert_allclose(np.exp(pooled(rule)(LOGITS)), [expected, 1 - expected], atol=1e-10)


@pytest.mark.parametrize("name", RULES)
def test_gradients_are_right_at_zero_and_alive_in_the_tails(name):
    function = pooled(RULES[name][0], BAGS[[2]])
    jacobian = jax.jit(jax.jacrev(function))
    z = np.array([0, 0, -1, 1, 0, 2, 0.5])
    numeric = [(function(z + step) - function(z - step)) / 2e-4 for step in 1e-4 * np.eye(7)]
    assert_allclose(jacobian(z), np.moveaxis(numeric, 0, -1), atol=1e-6)
    assert jacobian(z - 2000)[0].sum() > 0.99
    assert jacobian(z + 2000)[1].sum() < -0.99


def test_noisy_or_does_not_saturate_on_a_large_bag():
    function = pooled(models.noisy_or, mi.Bags([np.zeros((1044, 1))]))
    assert_allclose(function(np.zeros(1044))[1], -1044 * np.log(2))
    assert_allclose(function(np.full(1044, -900.0))[0], np.log(1044) - 900)


def test_the_learned_rule_has_the_slope_half_the_variance_at_zero():
    batch = mi.Batch.from_bags(BAGS)
    slope = jax.jacrev(lambda t: jnp.subtract(*learned(t)(*models.log_probabilities(LOGITS), batch)))(0.0)
    assert_allclose(slope, [z.var() / 2 for z in BAGS.split(LOGITS)], atol=1e-12)


def test_the_model_function_has_the_stated_density():
    arrays, y = toy_bags()
    age = np.random.default_rng(1).normal(50, 10, len(y))
    params = {"intercept": 0.3, "coef": np.array([1, -0.5, 0.2]), "quadratic_coef": np.array([0.1, 0, -0.3])}
    z = [0.3 + x @ params["coef"] + x**2 @ params["quadratic_coef"] for x in standardise(arrays)[0]]
    p = expit(logit([1 - np.prod(expit(-values)) for values in z]) + 0.4 * stats.zscore(age, ddof=1))
    priors = stats.norm.logpdf([*params["coef"], *params["quadratic_coef"], 0.3, 0.4], 0, [0.5] * 6 + [5, 2.5])
    batch, hyper = mi.Batch.from_bags(mi.Bags(arrays, covariates=age)), {"pooling": "noisy_or", "quadratic": True}
    density, _ = log_density(models.logistic, (batch, y), hyper, params | {"covariate_coef": np.array([0.4])})
    assert_allclose(density, stats.bernoulli.logpmf(y, p).sum() + priors.sum())


@pytest.mark.slow
def test_users_can_run_their_own_mcmc():
    bags, y = toy_bags()
    mcmc = MCMC(NUTS(models.logistic), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), mi.Batch.from_bags(bags), y, pooling="geometric")
    draws = mcmc.get_samples()["coef"]
    mode = mi.MILogistic("geometric", ridge=2).fit(bags, y).summary().standardised[1:]
    assert (np.abs(draws.mean(axis=0) - mode.to_numpy()) < 0.5 * draws.std(axis=0)).all()


@pytest.mark.parametrize("make", [lambda: mi.AtLeast(0), lambda: mi.AtLeast(1.5), lambda: mi.MostLikely(0)])
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must be"):
        make()


@pytest.mark.parametrize(("r", "logit"), [(2, -900), (2, 900), (2, 0), (150, 0), (150, -3)])
def test_at_least_in_a_large_bag_is_a_binomial_tail(r, logit):
    """At 150 of 20,000, the number of ways alone would overflow."""
    size, (log_p, log_not_p) = 20_000, log_expit([logit, -logit])
    counts = np.arange(size + 1)
    terms = -np.log(size + 1) - betaln(counts + 1, size - counts + 1) + counts * log_p + (size - counts) * log_not_p
    of_logits = pooled(models.AtLeast(r), [np.ones((size, 1))])
    found, slopes = jax.jvp(of_logits, [jnp.full(size, float(logit))], [jnp.ones(size)])
    assert_allclose(found[:, 0], [logsumexp(terms[r:]), logsumexp(terms[:r])], rtol=1e-10, atol=1e-8)
    means = [softmax(terms[part]) @ counts[part] for part in (slice(r, None), slice(r))]
    assert_allclose(slopes[:, 0], np.subtract(means, size * expit(logit)), rtol=1e-8, atol=1e-6)
