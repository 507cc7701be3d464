import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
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
    found = q_values(marks, np.ones(400, int), positive, np.ones(400), np.zeros(400, int), np.arange(400))
    assert_allclose(found, np.where(positive, expected, 1))


def test_one_odd_bag_is_no_finding():
    marks = np.random.default_rng(0).normal(size=(10, 100))
    marks[1] += 10
    found = q_values(
        marks.ravel(), np.full(10, 100), np.arange(10) % 2 == 1, np.ones(10), np.zeros(10, int), np.arange(10)
    )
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


def test_a_guessed_class_gets_a_warning_under_any_model():
    with pytest.warns(UserWarning, match="'well' is taken as the positive one"):
        mi.find_instances(mi.MIStack(["outliers"]), SIM.bags, np.where(SIM.y, "ill", "well"), cv=4)


@pytest.mark.thorough
def test_bags_that_were_censored_early_hide_no_lesions():
    rng, truth = np.random.default_rng(0), np.concatenate(SIM.instance_labels)
    times, events = np.where(SIM.y, 1, 20) + rng.random(40), np.ones(40, bool)
    times[1:12:2], events[1:12:2] = 0.1, False
    table = mi.find_instances(mi.MISurvival("max"), SIM.bags, pd.DataFrame({"time": times, "event": events}), cv=4)
    assert table.found[truth & np.repeat(events, SIM.bags.sizes)].mean() > 0.7
