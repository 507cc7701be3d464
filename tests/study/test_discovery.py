import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
from mi_prob.study.controls import Controls, against_empirical_null
from mi_prob.study.false_discoveries import q_values

SIM = mi.simulate.slides(40, 3, shares=(0.15, 0.3), distance=9, sizes=20, random_state=0)
MODEL = mi.MILogistic("noisy_or")


def test_q_values_are_the_least_false_share_over_thresholds():
    rng, positive = np.random.default_rng(0), np.arange(400) % 2 == 1
    marks = (rng.normal(size=400) + 3 * positive * (rng.random(400) < 0.5)).round(1)

    def false_share(cut):
        passed = max(np.sum(marks[positive] >= cut), 1)
        return min(1, max((np.sum(marks[~positive] >= cut) + 1) / passed, 0.5**passed))

    expected = [min(map(false_share, marks[marks <= mark])) for mark in marks]
    found = q_values(marks, np.ones(400, int), Controls(1.0 * ~positive, positive), np.arange(400))
    assert_allclose(found, np.where(positive, expected, 1))


def test_one_odd_bag_is_no_finding():
    marks = np.random.default_rng(0).normal(size=(10, 100))
    marks[1] += 10
    positive = np.arange(10) % 2 == 1
    found = q_values(marks.ravel(), np.full(10, 100), Controls(1.0 * ~positive, positive), np.arange(10))
    assert found.min() > 0.1


def test_lesions_are_found_by_models_that_did_not_see_them():
    table, truth = mi.find_instances(MODEL, SIM.bags, SIM.y, cv=4), np.concatenate(SIM.instance_labels)
    assert table.found[truth].mean() > 0.8
    assert np.mean(~truth[table.found]) < 0.2
    assert (table.q_value[np.repeat(SIM.y == 0, SIM.bags.sizes)] == 1).all()
    train, test = mi.cross_validate(mi.CitationKNN(), SIM.bags, SIM.y, 4, 1).splits[0]
    expected = mi.MILogistic("noisy_or").fit(SIM.bags[train], SIM.y[train]).explain(SIM.bags[test])
    own = table[table.bag.isin(SIM.bags.ids[test])]
    assert own.columns.tolist() == [*expected, "q_value", "found"]
    assert_allclose(own.contribution, expected.contribution, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The bags differ")
def test_without_lesions_nothing_is_found():
    sim = mi.simulate.slides(40, 3, shares=(0, 0), sizes=20, random_state=0)
    table = mi.find_instances(MODEL, sim.bags, sim.y, cv=4)
    assert not table.found.any()
    assert table.q_value.min() >= table.attrs["p_value"]


@pytest.mark.thorough
def test_survival_with_attention():
    sim = mi.simulate.slides(120, 4, shares=(0.2, 0.3), distance=9, log_hazard_ratio=3, sizes=20, random_state=0)
    table, truth = mi.find_instances(mi.MISurvival("attention"), sim.bags, sim.y), np.concatenate(sim.instance_labels)
    assert table.found[truth].mean() > 0.5
    assert np.mean(~truth[table.found]) < 0.2


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [(MODEL, {"fdr": 10}, "fdr"), (MODEL, {"cv": "loo"}, "number of folds"), (mi.CitationKNN(), {}, "does not score")],
)
def test_what_is_wrong_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        mi.find_instances(model, SIM.bags, SIM.y, **options)


@pytest.mark.filterwarnings("ignore:The bags differ")
def test_a_guessed_class_gets_a_warning_under_any_model():
    with pytest.warns(UserWarning, match="'well' is taken as the positive one"):
        mi.find_instances(mi.MIStack(["outliers"]), SIM.bags, np.where(SIM.y, "ill", "well"), cv=4)


@pytest.mark.thorough
def test_bags_that_were_censored_early_hide_no_lesions():
    rng, truth = np.random.default_rng(0), np.concatenate(SIM.instance_labels)
    times, events = np.where(SIM.y, 1, 20) + rng.random(40), np.ones(40, bool)
    times[1:12:2], events[1:12:2] = 0.1, False
    y = pd.DataFrame({"time": times, "event": events})
    # In so few instances, the empirical null gives up a third of the lesions for reasons of its own.
    table = mi.find_instances(mi.MISurvival("max"), SIM.bags, y, cv=4, empirical_null=False)
    assert table.found[truth & np.repeat(events, SIM.bags.sizes)].mean() > 0.7


def test_the_weighted_negative_bags_have_the_positive_ones_share_of_a_batch():
    positive = np.arange(400) % 2 == 1
    batch = positive ^ (np.arange(400) < 40)
    weights = Controls.of(np.c_[batch, ~batch] * 1.0, positive, np.full(400, 10), np.ones(400)).weights
    assert np.average(batch, weights=weights) == pytest.approx(0.9, abs=0.02)


# The scale of the scores does not matter up to the last knot. Beyond it, it is taken to be straight.
@pytest.mark.parametrize(("scale", "tail"), [(lambda marks: marks, 0.01), (np.exp, 0.1)], ids=["plain", "skewed"])
@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (0.8, 1), (0, 1.3)])
def test_the_empirical_null_follows_the_ordinary_instances(shift, spread, scale, tail):
    marks = np.random.default_rng(0).normal(size=(40, 1000))
    positive = np.arange(40) % 2 == 1
    marks[positive] = shift + spread * marks[positive]
    marks[positive, :20] += 6
    controls = Controls(1.0 * ~positive, positive)
    scores = against_empirical_null(scale(marks).ravel(), np.full(40, 1000), controls).reshape(40, -1)
    cut = np.quantile(scores[~positive], 1 - tail)
    assert np.mean(scores[positive, 20:] > cut) == pytest.approx(tail, rel=0.4)
    assert np.mean(scores[positive, :20] > cut) > 0.95


def test_the_rate_holds_for_scores_that_soar_beyond_the_negative_instances():
    positive = np.arange(40) % 2 == 1
    is_lesion = (positive[:, None] & (np.arange(100) < 8)).ravel()
    controls = Controls(1.0 * ~positive, positive)
    sizes = np.full(40, 100)
    false_shares = []
    for seed in range(50):
        marks = np.random.default_rng(seed).normal(size=4000) + np.repeat(positive, 100) + 5 * is_lesion
        marks += 10 * np.maximum(marks - 2.5, 0)
        found = q_values(against_empirical_null(marks, sizes, controls), sizes, controls, np.arange(40)) <= 0.1
        false_shares.append(np.mean(~is_lesion[found]))
    assert np.mean(false_shares) <= 0.13


Y = np.arange(40) % 2
IS_LESION = (Y[:, None] == 1) & (np.arange(20) < 4)


def found_in(shifts, seed, covariates=None, **options):
    """Bags of the shape of SIM's, with lesions and further shifts in the first feature."""
    features = np.random.default_rng(seed).normal(size=(40, 20, 3))
    features[..., 0] += 5 * IS_LESION + shifts
    return mi.find_instances(MODEL, mi.Bags(features, covariates=covariates), Y, cv=4, **options)


def false_share_and_recall(tables):
    found = np.array([table.found for table in tables])
    return np.mean((found & ~IS_LESION.ravel()).sum(axis=1) / np.maximum(found.sum(axis=1), 1)), found[
        :, IS_LESION.ravel()
    ].mean()


def test_the_rate_holds_when_a_shifted_batch_holds_most_cases():
    batch = np.where(np.arange(40) < 8, 1 - Y, Y)
    false_share, recall = false_share_and_recall(
        found_in(3 * batch[:, None], seed, {"batch": batch}) for seed in range(4)
    )
    assert false_share <= 0.13
    assert recall > 0.6


def test_the_rate_holds_when_illness_shifts_the_ordinary_instances():
    false_share, recall = false_share_and_recall(found_in(1.5 * Y[:, None], seed) for seed in range(3))
    assert false_share <= 0.13
    assert recall > 0.6
    assert false_share_and_recall([found_in(1.5 * Y[:, None], 0, empirical_null=False)])[0] > 0.3


def test_the_rate_holds_when_illness_shifts_only_some_patients():
    shifts = 3.0 * (Y * (np.arange(40) % 5 < 2))[:, None]
    false_share, recall = false_share_and_recall(found_in(shifts, seed) for seed in range(3))
    assert false_share <= 0.13
    assert recall > 0.6


def test_nothing_is_found_in_a_batch_without_controls():
    batch = (Y == 1) & (np.arange(40) < 16)
    table = found_in(5 * batch[:, None] * (np.arange(20) >= 16), 0, {"batch": batch})
    assert table.attrs["bags_without_controls"] == np.flatnonzero(batch).tolist()
    assert set(table.bag[table.found]) == set(np.flatnonzero((Y == 1) & ~batch))
