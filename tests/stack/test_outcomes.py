"""The stacks for grades, counts and survival times."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.miscmodels.ordinal_model import OrderedModel

import mi_prob as mi
from mi_prob.descriptors.descriptions import DESCRIPTIONS
from mi_prob.outcomes import NegativeBinomial, Ordered, Poisson, Survival
from mi_prob.outcomes.event_times import spline_of
from mi_prob.stack.glm import fit_glm
from mi_prob.stack.outcome_loss import Link, OfOutcome

LINEAR = ["reach_common", "outliers"]
MANY = 4000


def regression(outcome, y, scores, covariate, learned, exposure=None):
    per_bag = {} if exposure is None else {"exposure": exposure}
    loss = OfOutcome.of(Link(outcome, learned), y, np.ones(len(y)), per_bag)
    fit = fit_glm(scores[:, None, None], covariate[:, None], loss)
    return fit.coef[[0, 2]], np.sqrt(np.diag(fit.covariance))[[0, 2]]


@pytest.mark.parametrize("kind", ["grades", "counts", "times"])
def test_the_combiner_has_the_estimates_and_standard_errors_of_statsmodels(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(MANY, 2))
    eta = x @ [0.8, -0.4]
    if kind == "grades":
        y = np.digitize(eta + rng.logistic(size=MANY), [-1, 0.5, 1])
        ours = regression(Ordered(4), y, *x.T, {})
        theirs = OrderedModel(y, x, distr="logit").fit(method="bfgs", disp=False)
    elif kind == "counts":
        exposure = rng.uniform(1, 3, MANY)
        y = rng.poisson(exposure * np.exp(eta) * rng.gamma(2, 0.5, MANY))
        ours = regression(NegativeBinomial(), np.column_stack([y, exposure]), *x.T, {"level": np.zeros(())}, exposure)
        theirs = sm.NegativeBinomial(y, sm.add_constant(x, prepend=False), exposure=exposure).fit(disp=False)
    else:
        times = rng.weibull(1.5, MANY) * np.exp(-eta / 1.5)
        events = times < 2
        times = np.minimum(times, 2)
        ours = regression(Survival(), np.column_stack([times, events]), *x.T, spline_of(times, events, np.ones(MANY)))
        theirs = PHReg(times, x, events).fit()
    assert_allclose(ours[0], theirs.params[:2], rtol=0.005)
    assert_allclose(ours[1], theirs.bse[:2], rtol=0.01)


def test_a_bag_s_own_shift_is_the_mode_under_a_standard_normal_prior():
    counts = np.array([0, 1, 5, 10_000])
    y = np.column_stack([counts, np.ones(4)])
    loss = OfOutcome.of(Link(Poisson(), {"level": np.zeros(())}), y, np.full(4, 0.3), {"exposure": np.ones(4)})

    def mode(count):
        return optimize.minimize_scalar(lambda z: z**2 / 2 - stats.poisson.logpmf(count, np.exp(0.5 + z))).x

    assert_allclose(loss.own_shifts(np.full((4, 1), 0.5), np.zeros(0))[:, 0], list(map(mode, counts)), atol=1e-5)


def cohort(count, seed):
    """Bags whose score is linear in their means."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 1, 3)) + 0.3 * rng.normal(size=(count, 4, 3))
    return x, x.mean(axis=1) @ [1, -0.5, 0], rng


def test_survival_curves_come_close_to_the_truth_and_their_intervals_hold_it():
    x, eta, rng = cohort(500, 0)
    event = (rng.exponential(size=500) / np.exp(eta)) ** (1 / 1.5)
    y = pd.DataFrame({"time": np.minimum(event, 2), "event": event < 2})
    model = mi.MIStackSurvival(LINEAR).fit(x[:250], y[:250])
    times = np.array([0, 0.5, 1.5])
    truth = np.exp(-np.exp(eta[250:, None]) * times**1.5)
    curves = model.predict_survival(x[250:], times)
    assert np.abs(curves - truth).mean() < 0.04
    lower, upper = np.moveaxis(model.predict_survival_interval(x[250:], times), 2, 0)
    assert ((lower <= curves) & (curves <= upper)).all()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.9
    assert np.mean(upper - lower) < 0.25
    risks = model.predict(x[250:])
    assert_allclose(np.diff(np.log(-np.log(curves[:, 1]))), np.diff(risks), atol=1e-8)
    assert (np.diff(model.predict_interval(x[250:], 0.5)) < np.diff(model.predict_interval(x[250:]))).all()


def test_the_survival_stack_finds_a_lesion_and_points_at_it():
    sim = mi.simulate.slides(240, 16, sizes=(30, 40), log_hazard_ratio=1.5, random_state=1)
    model = mi.MIStackSurvival(["presence_common", "mean_common"]).fit(sim.bags[:120], sim.y[:120])
    assert model.summary().index[0] == "presence_common"
    assert model.score(sim.bags[120:], sim.y[120:]) > 0.65
    table = model.explain(sim.bags[120:])
    assert roc_auc_score(np.concatenate(sim.instance_labels[120:]), table.contribution) > 0.9
    at_mean_age = mi.Bags(sim.bags[120:], covariates=sim.bags.covariates[120:] * 0 + model.covariate_mean_)
    totals = table.groupby("bag", sort=False).contribution.sum() + table.attrs["baseline"]
    assert_allclose(totals, model.predict(at_mean_age), atol=1e-8)


def test_grades_keep_their_stated_order_and_come_close_to_the_true_probabilities():
    x, eta, rng = cohort(500, 1)
    order = ["mild", "moderate", "bad"]
    y = np.array(order)[np.digitize(2 * eta + rng.logistic(size=500), [-1, 1.5])]
    truth = np.diff(expit(np.array([-1, 1.5]) - 2 * eta[250:, None]), prepend=0, append=1)[:, [2, 0, 1]]
    forest = make_pipeline(mi.BagSummary("mean"), ExtraTreesClassifier(20, random_state=0))
    model = mi.MIStackOrdinal([*LINEAR, ("forest", forest)], order=order).fit(x[:250], y[:250])
    assert model.class_order_.tolist() == order
    assert model.summary().gain["forest"] > 30
    assert np.abs(model.predict_proba(x[250:]) - truth).mean() < 0.06
    lower, upper = np.moveaxis(model.predict_interval(x[250:]), 2, 0)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.9
    assert np.mean(upper - lower) < 0.4
    with pytest.raises(ValueError, match="text without an order"):
        mi.MIStackOrdinal(LINEAR).fit(x, y)


def test_a_model_s_probabilities_of_grades_give_back_its_score():
    scores = np.array([-30.0, 0.3, 2.0])
    beyond = np.array([-1.5, 0.5, 1.0]) - scores[:, None]
    probabilities = np.column_stack([expit(beyond[:, 0]), -np.diff(expit(-beyond)), expit(-beyond[:, -1])])
    assert_allclose(Ordered(4).scores_from(np.log(probabilities), None), scores, atol=1e-9)


def test_the_rate_of_a_count_is_recovered_and_its_exposure_gets_no_coefficient():
    x, eta, rng = cohort(250, 2)
    exposure = rng.uniform(1, 20, 250)
    y = rng.poisson(exposure * np.exp(0.5 * eta))
    glm = mi.MIRegression(noise="poisson", exposure="days", ridge=1)
    model = mi.MIStackRegressor([*LINEAR, ("glm", glm)], noise="poisson", exposure="days")
    model.fit(mi.Bags(x, covariates={"days": exposure}), y)
    assert model.covariate_coef_.size == 0
    assert model.summary().gain["glm"] > 100
    rates = model.predict(mi.Bags(x, covariates={"days": np.ones(250)}))
    assert np.abs(np.log(rates) - 0.5 * eta).mean() < 0.1


def test_the_exposure_multiplies_the_prediction_and_the_instances_rates_average_to_the_bag_s():
    x, eta, rng = cohort(250, 2)
    bags = mi.Bags(x, covariates={"days": np.full(250, 4.0)})
    model = mi.MIStackRegressor(LINEAR, noise="poisson", exposure="days").fit(bags, rng.poisson(4 * np.exp(eta)))
    rates = model.predict(mi.Bags(x, covariates={"days": np.ones(250)}))
    assert_allclose(model.predict(bags), 4 * rates)
    assert_allclose([stats.gmean(own) for own in model.predict_instances(bags)], rates)


@pytest.mark.thorough
def test_counts_that_vary_more_than_poisson_s_give_no_false_signal_and_are_covered():
    signals = []
    covered = []
    for seed in range(6):
        x, _, rng = cohort(313, seed)
        y = rng.poisson(200 * rng.lognormal(0, 0.5, 313))
        model = mi.MIStackRegressor(["presence_common", *LINEAR], noise="poisson").fit(x[:250], y[:250])
        lower, upper = model.predict_interval(x[250:]).T
        signals.append(model.signal_)
        covered.append((lower <= y[250:]) & (y[250:] <= upper))
    assert np.median(signals) < 0.2
    assert 0.86 < np.mean(covered) < 0.95


def test_the_log_odds_of_successes_are_recovered():
    x, eta, rng = cohort(250, 3)
    model = mi.MIStackRegressor(LINEAR, noise="binomial", trials=20).fit(x, rng.binomial(20, expit(eta + 1)))
    assert np.abs(logit(model.predict(x) / 20) - eta - 1).mean() < 0.25


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mi.MIStackRegressor(noise="student_t"), "noise must be one of 'normal', 'poisson'"),
        (mi.MIStackRegressor(exposure="size"), "exposure needs noise='poisson' or 'negative_binomial'"),
        (mi.MIStackRegressor([mi.MILogistic()], noise="poisson"), "must be a model of counts"),
        (mi.MIStackRegressor([mi.MIRegression(noise="poisson")], noise="poisson", exposure="size"), "same exposure="),
        (mi.MIStackOrdinal([mi.MISurvival()]), "must be a model of ordered classes"),
    ],
)
def test_settings_that_do_not_suit_the_label_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(cohort(12, 0)[0], np.arange(12) % 3)


def test_a_single_event_leaves_the_intervals_of_counts_within_reason():
    bags = np.random.default_rng(0).normal(size=(60, 10, 5))
    model = mi.MIStackRegressor(list(DESCRIPTIONS), noise="poisson").fit(bags, 1 * (np.arange(60) == 0))
    assert model.predict_interval(bags[:4]).max() < 20


def test_a_noise_that_is_set_after_the_fit_changes_no_prediction():
    sim = mi.simulate.counts(60, random_state=0)
    model = mi.MIStackRegressor(["mean_common"], noise="poisson", exposure="exposure").fit(sim.bags, sim.y)
    before = model.predict(sim.bags)
    assert_allclose(model.set_params(noise="normal").predict(sim.bags), before)


def test_the_risk_is_against_the_average_bag_and_its_interval_holds_the_truth():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(6):
        bags = rng.normal(size=(200, 1, 3)) + rng.normal(size=(200, 8, 3))
        risk = bags[..., 0].mean(axis=1)
        y = pd.DataFrame({"time": rng.exponential(np.exp(-risk)), "event": True})
        model = mi.MIStackSurvival(list(DESCRIPTIONS)).fit(bags[:100], y[:100])
        assert model.predict(bags[:100]).mean() == pytest.approx(0, abs=0.05)
        lower, upper = model.predict_interval(bags[100:]).T
        truth = risk[100:] - risk[:100].mean()
        covered.append((lower <= truth) & (truth <= upper))
    assert np.mean(covered) > 0.85
