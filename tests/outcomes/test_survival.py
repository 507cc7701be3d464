from itertools import permutations

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.duration.hazard_regression import PHReg

import mi_prob as mi
from mi_prob.outcomes.event_times import EventTime, spline_of
from mi_prob.outcomes.metrics.survival import concordance
from tests.support import bag_means

SIM = mi.simulate.survival(120, coef=[0.4, -0.3], sizes=(1, 4), random_state=0)
BAGS, Y = SIM.bags, SIM.y


@pytest.fixture(scope="module")
def model():
    return mi.MISurvival(ridge=0).fit(BAGS, Y)


@pytest.mark.parametrize(
    "clock", [lambda time: time, np.expm1, lambda time: np.ceil(3 * time)], ids=["Weibull", "bent", "tied"]
)
def test_mean_pooling_agrees_with_cox_whatever_the_baseline(clock):
    y = Y.assign(time=clock(Y.time))
    cox = PHReg(y.time.to_numpy(), bag_means(BAGS), y.event.to_numpy(), ties="efron").fit()
    assert np.abs((mi.MISurvival(ridge=0).fit(BAGS, y).coef_ - cox.params) / cox.bse).max() < 1


def test_the_density_the_censored_mass_and_the_draws_are_of_one_distribution(x64):
    spline = spline_of(Y.time.to_numpy(), Y.event.to_numpy(), np.ones(len(Y)))
    label = EventTime(np.array(0.3), np.array([0.5, -0.4, 0.2, 0.9, 0]), spline)
    grid = np.linspace(1e-9, 8, 200_001)
    density, beyond = (np.exp(label.log_prob(np.c_[grid, np.full(len(grid), event)])) for event in (1, 0))
    assert_allclose(integrate.cumulative_trapezoid(density, grid, initial=0), 1 - beyond, atol=1e-4)
    drawn = np.asarray(label.sample(jax.random.key(0), (4000,)))[:, 0]
    assert stats.kstest(drawn, lambda time: np.interp(time, grid, 1 - beyond)).pvalue > 0.01


def test_curves_are_near_the_truth_and_ordered_by_risk(model):
    times = np.array([0, 0.5, 2, 5])
    curves = model.predict_survival(BAGS, times)
    assert np.abs(curves - np.exp(-((times / 3) ** 1.5) * np.exp(SIM.expected)[:, None])).mean() < 0.04
    assert (curves[:, 0] == 1).all()
    assert (np.diff(curves[np.argsort(model.predict(BAGS)), 2]) <= 0).all()
    assert_allclose(model.summary().hazard_ratio.dropna(), np.exp(model.coef_))


def test_the_units_of_time_do_not_matter(model):
    in_seconds = mi.MISurvival(ridge=0).fit(BAGS, Y.assign(time=Y.time * 3e7))
    assert_allclose(in_seconds.predict_survival(BAGS, [3e7, 9e7]), model.predict_survival(BAGS, [1, 3]), atol=1e-5)


@pytest.mark.parametrize(
    "y",
    [
        np.array(list(zip(Y.event, Y.time, strict=True)), [("died", bool), ("days", float)]),
        pl.from_dict({"event": Y.event.to_numpy(int), "time": Y.time.to_numpy()}),
        Y.set_axis([f"p{k}" for k in range(len(Y))])[::-1],
    ],
    ids=["scikit-survival", "Polars", "by id"],
)
def test_other_forms_of_the_labels(model, y):
    named = mi.Bags(BAGS, ids=[f"p{k}" for k in range(len(Y))])
    assert_allclose(mi.MISurvival(ridge=0).fit(named, y).coef_, model.coef_)


def test_times_of_zero_are_fitted(model):
    y = Y.assign(time=Y.time.where(Y.time > Y.time.nsmallest(3).max(), 0))
    assert_allclose(mi.MISurvival(ridge=0).fit(BAGS, y).coef_, model.coef_, atol=0.03)


def test_the_concordance_counts_the_pairs_whose_order_is_known():
    risks, times, events = np.random.default_rng(0).integers(0, [[4], [6], [2]], (3, 30))
    known = [
        0.5 + np.sign(risks[a] - risks[b]) / 2
        for a, b in permutations(range(30), 2)
        if events[a] and (times[a] < times[b] or (times[a] == times[b] and not events[b]))
    ]
    assert concordance(risks, times, events) == pytest.approx(np.mean(known))


def test_folds_share_out_the_events():
    seen = mi.cross_validate(mi.MISurvival(ridge=1), BAGS, Y, cv=4, repeats=1, scoring=lambda _, b, y: y["event"].sum())
    counts = seen.scores.iloc[:, -1]
    assert counts.sum() == Y.event.sum()
    assert np.ptp(counts) <= 1
    assert seen.concordance > 0.7
    assert seen.baseline_concordance == 0.5


def test_risks_are_ranked_only_within_their_fold():
    # Together, the folds' baselines would outweigh such small risks.
    weak = mi.cross_validate(mi.MISurvival(ridge=1e4), BAGS, Y, cv=4, repeats=1)
    assert weak.concordance == pytest.approx(weak.scores.concordance.mean())
    assert weak.concordance > 0.7
    with pytest.raises(ValueError, match="Leave-one-out cannot give it"):
        mi.cross_validate(mi.MISurvival(ridge=1), BAGS, Y, cv="loo")


def test_coarse_times_get_a_warning():
    with pytest.warns(UserWarning, match="events are at the time 1. Times count as exact"):
        mi.MISurvival(ridge=1).fit(BAGS, Y.assign(time=np.ceil(Y.time)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ({"time": [1, -2, 3], "event": [1, 1, 0]}, "Bag b has the time -2"),
        ({"time": [1, 2, None], "event": [1, 1, 0]}, "Bag c has the time"),
        ({"time": [1, 2, 3], "event": [1, 2, 1]}, "Bag b has the event 2"),
        ({"time": [1, 2, 3], "event": ["dead", "alive", "lost"]}, "Bag c has the event 'lost'"),
        ({"time": [1, 2, 3], "event": [0, 0, 0]}, "All 3 bags are censored"),
        ({"time": [2, 2, 3], "event": [1, 1, 0]}, "All events are at one time"),
        ({"time": pd.date_range("2020", periods=3), "event": [1, 1, 0]}, "must be numbers"),
        ({"days": [1, 2, 3], "dead": [1, 1, 0]}, "got the columns 'days', 'dead'"),
    ],
)
def test_bad_labels_name_the_bag_and_the_cause(y, message):
    with pytest.raises(ValueError, match=message):
        mi.MISurvival(ridge=1).fit(mi.Bags([[[0.0]], [[1.0]], [[3.0]]], ids=list("abc")), pd.DataFrame(y))


def test_bad_times_and_a_model_of_another_kind(model):
    with pytest.raises(ValueError, match="none of them negative"):
        model.predict_survival(BAGS, [1, -1])
    with pytest.raises(ValueError, match="MISurvival"):
        mi.MIRegression().fit(BAGS, Y)


@pytest.mark.parametrize(("gap", "expected"), [(1e-16, 0.5), (9e-9, 0.5), (2e-8, 1), (-2e-8, 0)])
def test_risks_that_differ_by_rounding_are_tied(gap, expected):
    assert concordance(np.array([gap, 0]), np.array([1.0, 2]), np.ones(2)) == expected


def test_a_model_without_the_parameter_outcome_is_not_told_to_use_it():
    sim = mi.simulate.survival(40, random_state=0)
    with pytest.raises(ValueError, match=r"Use MIStackSurvival or MISurvival\.$"):
        mi.MIStack().fit(sim.bags, sim.y)
