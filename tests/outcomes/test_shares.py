import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import expit, logit

import mi_prob as mi
from mi_prob.inference.compiling import float64
from mi_prob.outcomes.shares import BetaWithEnds

RNG = np.random.default_rng(0)
BAGS = RNG.normal(size=(60, 1, 2)) + RNG.normal(size=(60, 20, 2))
CHANCES = expit(BAGS @ [2, -1] - 3)
COUNTS = (RNG.random(CHANCES.shape) < CHANCES).sum(axis=1)


@pytest.mark.parametrize("mean", [0.1, 0.7])
def test_the_distribution_adds_up_to_1_and_has_its_mean(mean):
    with float64():
        share = BetaWithEnds(logit(mean), 12.0, 4.0)
        log_density = jax.jit(share.log_prob)
        zero, one = np.exp([log_density(0.0), log_density(1.0)])
        between = [integrate.quad(lambda y, k=k: y**k * np.exp(log_density(y)), 0, 1)[0] for k in (0, 1, 2)]
        drawn = np.asarray(share.sample(jax.random.key(0), (20_000,)))
    assert_allclose([zero, one], stats.binom.pmf([0, 5], 5, mean))
    assert_allclose([zero + one + between[0], one + between[1]], [1, mean], atol=1e-7)
    found = [np.mean(drawn == 0), np.mean(drawn == 1), drawn.mean(), np.mean(drawn**2)]
    assert_allclose(found, [zero, one, mean, one + between[2]], atol=0.012)


@pytest.mark.thorough
def test_shares_with_exact_zeros_give_the_instances_probabilities():
    assert (COUNTS == 0).sum() > 10
    model = mi.MIRegression("arithmetic", noise="beta").fit(BAGS, COUNTS / 20)
    chances = np.array(model.predict_instances(BAGS))
    assert np.abs(chances - CHANCES).mean() < 0.04
    assert_allclose(model.predict(BAGS), chances.mean(axis=1))
    lower, upper = model.predict_interval(BAGS).T
    assert np.mean((lower <= COUNTS / 20) & (upper >= COUNTS / 20)) >= 0.82
    assert np.mean(upper - lower) < 0.25


def test_the_binomial_pools_probabilities_as_written_out():
    def loss(theta):
        return -stats.binom.logpmf(COUNTS, 20, expit(theta[0] + BAGS @ theta[1:]).mean(axis=1)).sum()

    model = mi.MIRegression("arithmetic", noise="binomial", trials="size", ridge=0).fit(BAGS, COUNTS)
    assert_allclose([model.intercept_, *model.coef_], optimize.minimize(loss, [-3, 2, -1]).x, atol=1e-3)
    assert_allclose(model.predict(BAGS), np.sum(model.predict_instances(BAGS), axis=1))
    table = model.explain(BAGS)
    totals = table.groupby("bag").contribution.sum() + table.attrs["baseline"]
    assert_allclose(expit(totals), model.predict(BAGS) / 20, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (5 * COUNTS, "Divide percentages by 100"),
        (0 * COUNTS, "nothing to learn"),
        (1 * (COUNTS > 2), "these are classes"),
    ],
)
def test_labels_that_are_no_shares_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        mi.MIRegression(noise="beta").fit(BAGS, y)


def test_tied_shares_are_no_fit_without_noise():
    counts = (np.random.default_rng(1).random((60, 20)) < expit(2 * BAGS[..., 0] - 6)).any(axis=1)
    model = mi.MIRegression("arithmetic", noise="beta").fit(BAGS, counts / 20)
    assert model.coef_[0] > 0.5


@pytest.mark.thorough
def test_more_coefficients_than_bags_leave_some_noise():
    rng = np.random.default_rng(0)
    means = CHANCES.mean(axis=1) / 2 + 0.25
    model = mi.MIRegression("arithmetic", noise="beta", scores="kernel")
    assert 0.05 < model.fit(BAGS, rng.beta(10 * means, 10 * (1 - means))).dispersion_ < 0.2


def test_a_rule_that_counts_needs_room_for_any_success():
    with pytest.raises(ValueError, match="fewer instances than r cannot be positive, but these are: 1\\."):
        mi.MIRegression(mi.AtLeast(2), noise="binomial", trials=9).fit([BAGS[0, :1], BAGS[1, :1], BAGS[2]], [0, 3, 4])
