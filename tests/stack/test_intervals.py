"""The intervals, against fixed truths. benchmarks/coverage_stack.py has many more designs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.descriptors.descriptions import DESCRIPTIONS
from mi_prob.stack.intervals import _influence
from tests.persistence.cases import RICH, SAVED

MEMBERS = ["mean_common", "reach_common", "broad_shares_common"]


def cohort(count, width, sd, rng):
    """Bags of two instances, whose log-odds are linear in their means and have this standard deviation."""
    bags = rng.normal(size=(count, 1, width)) + [[0.5], [-0.5]] * rng.normal(size=(count, 1, width))
    return bags, expit(sd * bags.mean(axis=1).sum(axis=1) / np.sqrt(width))


def coverage(model, bags, truth):
    lower, upper = model.predict_interval(bags).T
    return np.mean((lower <= truth) & (truth <= upper))


def coverage_and_width(members, width, sd):
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        bags, p = cohort(200, width, sd, rng)
        model = mi.MIStack(members).fit(bags[:100], rng.random(100) < p[:100])
        found.append([coverage(model, bags[100:], p[100:]), np.diff(model.predict_interval(bags[100:])).mean()])
    return np.mean(found, axis=0)


@pytest.mark.thorough
def test_they_hold_the_true_probabilities_when_the_members_have_much_to_learn():
    assert 0.82 < coverage_and_width(list(DESCRIPTIONS), 20, 2.4)[0] < 0.97


def test_without_a_signal_they_hold_the_class_frequency_and_stay_narrow():
    covered, width = coverage_and_width(MEMBERS, 3, 0)
    assert covered > 0.82
    assert width < 2 * (2 * 1.645 * np.sqrt(0.25 / 100))


def test_with_many_bags_they_allow_for_a_truth_that_no_member_has():
    sim = mi.simulate.rectangles(1500, random_state=0)
    model = mi.MIStack(["mean_squashed", "broad_shares_common"], max_prototypes=50).fit(sim.bags[:800], sim.y[:800])
    assert 0.82 < coverage(model, sim.bags[800:], sim.probabilities[800:]) < 0.97


def test_they_are_narrow_where_three_classes_never_overlap():
    y = np.arange(90) % 3
    bags = np.random.default_rng(0).normal(size=(90, 10, 3))
    bags[np.arange(90), :3, y] += 6
    ends = mi.MIStack(MEMBERS).fit(bags[:60], y[:60]).predict_interval(bags[60:])
    is_true = np.eye(3, dtype=bool)[y[60:]]
    assert np.median(ends[is_true, 0]) > 0.8
    assert np.median(ends[~is_true, 1]) < 0.2


def test_bags_that_share_a_label_count_as_one_for_the_level():
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(300, 2, 3))
    groups = np.arange(200) // 10
    model = mi.MIStack(MEMBERS).fit(bags[:200], groups % 2, groups=groups)
    # Wald's interval for the log-odds of 10 successes in 20 trials.
    expected = np.diff(expit(1.645 * np.sqrt(4 / 20) * np.array([-1, 1]))).item()
    assert 0.9 * expected < np.diff(model.predict_interval(bags[200:])).mean() < 1.5 * expected


def test_class_weights_add_no_confidence():
    bags = np.random.default_rng(0).normal(size=(300, 2, 3))
    model = mi.MIStack(MEMBERS, class_weight="balanced").fit(bags[:200], np.arange(200) < 10)
    # Wald's interval for log-odds from 10 bags of one class and 190 of the other.
    expected = np.diff(expit(1.645 * np.sqrt(1 / 10 + 1 / 190) * np.array([-1, 1]))).item()
    assert np.diff(model.predict_interval(bags[200:])).min() > 0.95 * expected


def test_the_influence_of_a_label_is_the_posterior_variance_of_its_score():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 8))
    y = 1.0 * (rng.random(200) < expit(0.5 * x[:, 0]))
    model = LogisticRegression(fit_intercept=False, tol=1e-8)
    held_out = np.array([model.fit(np.delete(x, k, 0), np.delete(y, k)).decision_function(x[[k]]) for k in range(200)])
    p = model.fit(x, y).predict_proba(x)[:, 1]
    covariance = np.linalg.inv(x.T * p * (1 - p) @ x + np.eye(8))
    found = _influence(model.decision_function(x)[:, None] - held_out, y[:, None] - expit(held_out), np.ones(200))
    assert_allclose(found, np.sum(x @ covariance * x, axis=1).mean(), rtol=0.1)


def test_a_member_that_learns_its_bags_by_heart_leaves_informative_intervals():
    rng = np.random.default_rng(0)
    bags, p = cohort(400, 2, 3, rng)
    forest = make_pipeline(mi.BagSummary("mean"), ExtraTreesClassifier(20, random_state=0))
    model = mi.MIStack([forest]).fit(bags[:200], rng.random(200) < p[:200])
    assert coverage(model, bags[200:], p[200:]) > 0.82
    assert np.diff(model.predict_interval(bags[200:])).mean() < 0.75


@pytest.mark.thorough
def test_a_few_sites_with_their_own_levels_leave_room_for_a_new_sites_measurements():
    found = []
    sites = np.arange(640) // 10
    for seed in range(40):
        rng = np.random.default_rng(seed)
        bags = rng.normal(size=(640, 1, 2))
        y = bags[:, 0, 0] + 1.5 * rng.normal(size=64)[sites] + 0.5 * rng.normal(size=640)
        model = mi.MIStackRegressor(["mean_common"]).fit(bags[:40], y[:40], groups=sites[:40])
        found.append(coverage(model, bags[40:], y[40:]))
    assert 0.82 < np.mean(found) < 0.97


def test_a_stack_of_an_older_release_keeps_its_intervals(tmp_path):
    mi.save(mi.load(SAVED / "format2" / "stack.miprob"), tmp_path / "again")
    ends = mi.load(tmp_path / "again").predict_interval(RICH[:2])
    assert_allclose(ends, [[0.0016428, 0.9709948], [0.0034877, 0.9727386]], atol=1e-7)
