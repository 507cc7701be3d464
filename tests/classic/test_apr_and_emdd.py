import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mi_prob as mi
from mi_prob.classic import boxes
from tests.support import toy_bags


def planted_box(n_bags, seed):
    """Only the first two of six features matter."""
    rng = np.random.default_rng(seed)
    bags = rng.uniform(-5, 5, (n_bags, 8, 6))
    bags[::2, 0, :2] = rng.uniform([1, -3], [3, -1], (n_bags // 2, 2))
    inside = (np.abs(bags[..., :2] - [2, -2]) <= 1).all(axis=2)
    return bags, inside.any(axis=1), inside


@pytest.mark.parametrize("seed", range(3))
def test_apr_finds_a_planted_box(seed):
    bags, y, _ = planted_box(200, seed)
    model = mi.IteratedAPR().fit(bags, y)
    assert_allclose([model.lower_[:2], model.upper_[:2]], [[1, -3], [3, -1]], atol=0.7)
    new, truth, inside = planted_box(400, seed + 10)
    assert model.score(new, truth) > 0.8
    in_bounds = ((new >= model.lower_) & (new <= model.upper_)).all(axis=2)
    assert_array_equal(np.array(model.predict_instances(new)) > 0.5, in_bounds)
    assert_array_equal(model.predict(new), in_bounds.any(axis=1))
    assert in_bounds[inside].mean() > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_no_single_swap_shrinks_a_grown_box(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 6, 12)
    instances, bag_of = rng.normal(size=(sizes.sum(), 4)), np.repeat(np.arange(12), sizes)
    chosen = boxes.grow(instances, sizes, seed)
    assert_array_equal(bag_of[chosen], np.arange(12))
    swapped = [np.where(np.arange(12) == bag, row, chosen) for row, bag in enumerate(bag_of)]
    assert (
        min(np.ptp(instances[rows], axis=0).sum() for rows in swapped) >= np.ptp(instances[chosen], axis=0).sum() - 1e-8
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_emptiest_interval_against_enumeration(seed):
    rng = np.random.default_rng(seed)
    bags = [rng.integers(12, size=size) * 1.0 for size in rng.integers(1, 5, 5)]
    others, weights = rng.integers(12, size=9) * 1.0, rng.integers(1, 4, 9)
    bag_of = np.repeat(np.arange(5), list(map(len, bags)))
    inside, lower, upper = boxes.emptiest_interval(np.hstack(bags), bag_of, others, weights)
    ends = [(min(choice), max(choice)) for choice in itertools.product(*bags)]
    assert (inside, upper - lower) == min((weights @ ((others >= a) & (others <= b)), b - a) for a, b in ends)
    assert all(((bag >= lower) & (bag <= upper)).any() for bag in bags)


@pytest.mark.parametrize(("seed", "n_features", "end"), [(0, 4, 8), (1, 4, 8), (2, 1, 8), (3, 30, 8), (4, 2, 200)])
def test_apr_finds_an_interval_that_is_wider_than_the_background(seed, n_features, end):
    """The smallest box around one instance of each positive bag lies in the background, among the negative ones."""
    rng = np.random.default_rng(seed)
    y = np.arange(240) % 2
    bags = rng.normal(size=(240, 5, n_features))
    bags[1::2, 0, 0] = rng.uniform(4, end, 120)
    model = mi.IteratedAPR().fit(bags[:40], y[:40])
    assert model.summary().index.tolist() == ["x0"]
    assert min(model.score(bags[:40], y[:40]), model.score(bags[40:], y[40:])) >= 0.9


def test_growth_starts_at_the_instance_nearest_to_the_minimax_box():
    """Each bag has one value near 0, one near 10 and one near 20. The minimax box holds only those near 10."""
    instances = np.array([0, 10, 20, 0.1, 11, 20.1, 0.2, 12, 20.2])[:, None]
    assert boxes.tight_box(instances, np.full(3, 3)).ravel().tolist() == [10, 12]


def test_discrimination_counts_the_margin_or_the_farthest_feature():
    beyond = np.array([[2, 3, -1], [0.1, -1, 0.2], [1.5, -1, 4], [2, -1, -1], [-1, -1, -1]])
    assert boxes.discriminate(beyond, np.ones(5), margin=1).tolist() == [0, 2]
    assert boxes.discriminate(beyond, np.ones(5), margin=9).tolist() == [0, 1, 2]


def test_expansion_leaves_epsilon_of_the_kernel_estimate_outside():
    values = np.array([0.0, 0.4, 1.0, 2.0])
    lower, upper, width = boxes.expand(values, np.ones(4), tau=0.99, epsilon=0.02)
    assert np.diff(stats.norm.cdf([0, 2], 1, width)) == pytest.approx(0.99)
    assert_allclose([stats.norm.cdf(lower, values, width).mean(), stats.norm.sf(upper, values, width).mean()], 0.01)


def test_apr_shares_a_scale_only_among_features_that_look_alike(musk):
    def scores(bags, scale):
        return mi.IteratedAPR(scale=scale).fit(bags, musk["musk1"][1]).decision_function(bags)

    bags = musk["musk1"][0]
    assert_allclose(scores(bags, "auto"), scores([bag * 1e6 for bag in bags], "common"), atol=1e-6)
    assert_allclose(scores([bag * np.logspace(0, 4, 166) for bag in bags], "auto"), scores(bags, "each"), atol=1e-6)


def test_emdd_finds_a_planted_concept():
    sim = mi.simulate.concepts(300, [[2, -1, 0]], [0.7, 0.7, 0], "most_likely", sizes=(5, 15), random_state=0)
    model = mi.EMDD(32).fit(sim.bags, sim.y)
    assert_allclose(model.centers_[0, :2], [2, -1], atol=0.3)
    assert_allclose(model.scales_[0], [0.7, 0.7, 0], atol=0.15)


def negative_log_likelihood(model, bags, y):
    p = [np.exp(-(((bag - model.centers_) * model.scales_) ** 2).sum(axis=1)).max() for bag in bags]
    return -stats.bernoulli.logpmf(y, p).sum()


def test_a_turn_that_lowers_the_likelihood_is_not_kept():
    """The picked negative instances push the centre to the right, where the negative bags' other instances lie."""
    bags = [[[0.0]]] * 4 + [[[-0.5], [0.62]]] * 12
    y = [1] * 4 + [0] * 12
    model = mi.EMDD(scaled=False, initial_scale=0.5).fit(bags, y)
    first, second = model.objective_path_
    assert second > first + 1
    assert (
        model.objective_
        == first
        == pytest.approx(
            negative_log_likelihood(model, np.array(bags[:4]), y[:4])
            + negative_log_likelihood(model, np.array(bags[4:]), y[4:])
        )
    )
    assert model.centers_.item() == pytest.approx(0, abs=1e-9)


@pytest.mark.thorough
def test_the_start_with_the_best_training_likelihood_wins():
    bags, y = toy_bags()
    few, every = (mi.EMDD(starts, solver_steps=5).fit(bags, y) for starts in (4, "all"))
    assert every.objective_ == pytest.approx(negative_log_likelihood(every, bags, y))
    assert every.objective_ <= few.objective_ + 1e-9
