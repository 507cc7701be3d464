from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedGroupKFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import mi_prob as mi
from tests.support import compilations, logistic_regression, standardise, toy_bags

BAGS, Y = toy_bags()
MINIMA = {
    "musk1": {"geometric": 24.349324, "arithmetic": 26.418435, "noisy_or": 27.510731},
    "musk2": {"geometric": 29.220101, "arithmetic": 31.353355, "noisy_or": 38.883982},
}


@pytest.mark.optimised
@pytest.mark.parametrize("name", MINIMA)
@pytest.mark.parametrize("pooling", ["geometric", "arithmetic", "noisy_or"])
def test_musk_minima_and_wekas_probabilities(musk, name, pooling):
    bags, y = musk[name]
    model = mi.MILogistic(pooling, ridge=2).fit(bags, y)
    assert model.objective_ == pytest.approx(MINIMA[name][pooling], abs=1e-4)
    # Weka 3.6.14, MILR -R 2, fitted to all bags and applied to them. Its noisy-or fit ends elsewhere.
    weka = pd.read_csv(Path(__file__).with_name("weka_milr_probabilities.csv"), index_col=[0, 1, 2])
    if pooling in weka:
        expected = weka.loc[[(name, len(bag), bag.sum()) for bag in bags], pooling]
        assert_allclose(model.predict_proba(bags)[:, 1], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "pooling", "cv", "published"),
    [
        ("musk1", "geometric", 10, 14.13),
        ("musk2", "geometric", 10, 17.74),
        ("musk1", "geometric", "loo", 13.04),
        ("musk2", "geometric", "loo", 17.65),
        ("musk1", "arithmetic", 10, 13.26),
        ("musk2", "arithmetic", 10, 15.88),
        ("musk1", "arithmetic", "loo", 10.87),
        ("musk2", "arithmetic", "loo", 16.67),
    ],
)
@pytest.mark.slow
def test_errors_are_near_those_of_xu_2003(musk, name, pooling, cv, published):
    model = mi.MILogistic(pooling, ridge=2)
    assert 100 * mi.cross_validate(model, *musk[name], cv).error == pytest.approx(published, abs=2.5)


@pytest.mark.slow
def test_scikit_learns_cross_validation_rarely_compiles(musk):
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    # A rule of its own, so that no other test has compiled this fit.
    model = mi.MILogistic(lambda *terms: mi.models.arithmetic(*terms))
    with compilations() as names:
        cross_val_score(model, *musk["musk2"], cv=folds, error_score="raise")
    assert 1 <= sum("_advance" in name for name in names) <= 4


def test_new_ridges_and_prior_parameters_do_not_compile():
    mi.MILogistic(ridge=2).fit(BAGS, Y)
    mi.MILogistic(prior=dist.StudentT(3, 0, 1)).fit(BAGS, Y)
    other = dist.StudentT(4, 0, 2)
    with compilations() as names:
        mi.MILogistic(ridge=7).fit(BAGS[2:], Y[2:])
        mi.MILogistic(prior=other).fit(BAGS, Y)
    assert names == []


@pytest.mark.parametrize("ridge", [0, 2])
def test_on_one_instance_bags_it_is_logistic_regression(ridge):
    bags = [bag[:1] for bag in BAGS]
    scaled, mean, sd = standardise(bags)
    theirs = logistic_regression(np.vstack(scaled), Y, 1 / (2 * ridge) if ridge else 1e12)
    ours = mi.MILogistic("noisy_or", ridge=ridge).fit(bags, Y)
    assert_allclose(ours.coef_, theirs.coef_ / sd, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_ - theirs.coef_ @ (mean / sd), atol=1e-5)
    assert_allclose(ours.feature_importances_, np.abs(theirs.coef_[0]) / np.abs(theirs.coef_).max(), atol=1e-5)


def test_a_prior_gives_the_map_estimate_that_scipy_finds():
    scaled = standardise(BAGS)[0]

    def objective(theta):
        p = np.array([expit(theta[0] + x @ theta[1:]).mean() for x in scaled])
        return -stats.bernoulli.logpmf(Y, p).sum() - stats.t.logpdf(theta[1:], 3).sum() - stats.norm.logpdf(theta[0], 1)

    expected = optimize.minimize(objective, np.zeros(4))
    model = mi.MILogistic(prior=dist.StudentT(3, 0, 1), intercept_prior=dist.Normal(1, 1)).fit(BAGS, Y)
    assert_allclose(model.summary().standardised, expected.x, atol=1e-4)
    assert (model.objective_, model.ridge_) == (pytest.approx(expected.fun), None)


def test_reported_parameters_reproduce_the_predictions():
    rng = np.random.default_rng(0)
    age, site = rng.normal(50 + 10 * Y, 10), rng.choice(["north", "south"], 40)
    bags = mi.Bags([bag * [10, 1, 0.1] + 7 for bag in BAGS], covariates={"age": age, "site": site})
    model = mi.MILogistic("noisy_or", quadratic=True).fit(bags, Y)
    p = [expit(model.intercept_ + x @ model.coef_[0] + x**2 @ model.quadratic_coef_[0]) for x in bags]
    shift = (np.column_stack([age, site == "north", site == "south"]) - model.covariate_mean_) @ model.covariate_coef_[
        0
    ]
    assert_allclose(np.concatenate(model.predict_instances(bags)), np.concatenate(p))
    assert_allclose(model.decision_function(bags), logit([1 - np.prod(1 - values) for values in p]) + shift)
    assert model.summary().loc["age", "estimate"] == model.covariate_coef_[0, 0] > 0
    assert model.summary().index.tolist()[3:] == ["x2", "x0^2", "x1^2", "x2^2", "age", "site=north", "site=south"]
    with pytest.raises(ValueError, match=r"lack covariates .* 'age'"):
        model.predict(BAGS)


def test_a_nominal_feature_is_its_indicators_and_an_unseen_level_sets_none():
    def kinds(bag):
        return np.where(bag[:, 0] > 0.5, "high", "low")

    named = mi.MILogistic().fit([pd.DataFrame({"x": bag[:, 1], "kind": kinds(bag)}) for bag in BAGS], Y)
    plain = mi.MILogistic().fit([np.column_stack([b[:, 1], kinds(b) == "high", kinds(b) == "low"]) for b in BAGS], Y)
    assert named.encoded_feature_names_.tolist() == ["x", "kind=high", "kind=low"]
    new = pd.DataFrame({"kind": ["low", "absent", None], "x": 0.3})
    expected = plain.predict_instances([[[0.3, 0, 1], [0.3, 0, 0], [0.3, np.nan, np.nan]]])
    with pytest.warns(UserWarning, match="'kind' has levels that training lacked.*'absent'"):
        assert_allclose(named.predict_instances([new]), expected)


def test_most_likely_predicts_with_the_true_maximum():
    model = mi.MILogistic("most_likely").fit(BAGS, Y)
    assert_allclose(model.predict_proba(BAGS)[:, 1], [p.max() for p in model.predict_instances(BAGS)])


def test_the_learned_rule_moves_between_geometric_and_maximum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 5, 1))
    by_maximum, by_minimum = (rng.random(400) < expit(3 * z) for z in (x.max(axis=(1, 2)) - 1, x.min(axis=(1, 2)) + 1))
    assert mi.MILogistic("learned").fit(x, by_maximum).summary().loc["t", "estimate"] > 1
    assert mi.MILogistic("learned").fit(x, by_minimum).params_["t"] == 0


def test_at_least_with_bags_too_small_to_be_positive():
    bags = [bag if label else bag[:1] for bag, label in zip(BAGS[:4], Y[:4], strict=True)] + BAGS[4:]
    model = mi.MILogistic(mi.AtLeast(2)).fit(bags, Y)
    assert model.predict_proba([np.ones((1, 3))]).tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="fewer instances than r"):
        model.fit(bags, 1 - Y)


def test_a_users_pooling_function():
    def naive_mean(log_p, log_not_p, batch):
        return jnp.log(batch.segment_mean(jnp.exp(log_p))), jnp.log(batch.segment_mean(jnp.exp(log_not_p)))

    own, built_in = (mi.MILogistic(rule, ridge=2).fit(BAGS, Y) for rule in (naive_mean, "arithmetic"))
    assert_allclose(own.coef_, built_in.coef_, atol=1e-6)


@pytest.mark.parametrize("pooling", ["geometric", "arithmetic", "noisy_or"])
def test_separable_bags_without_a_ridge_warn(pooling):
    apart = [bag + 10 * label for bag, label in zip(BAGS, Y, strict=True)]
    with pytest.warns(ConvergenceWarning, match="separable.*ridge"):
        model = mi.MILogistic(pooling, ridge=0).fit(apart, Y)
    assert not model.converged_
    assert np.isfinite(model.predict_proba(apart)).all()
    assert model.score(apart, Y) == 1


def test_a_feature_that_only_one_class_has_also_has_no_mle():
    marked = np.flatnonzero(Y)[:3]
    bags = [np.column_stack([bag[:, :2], np.full(len(bag), index in marked)]) for index, bag in enumerate(BAGS)]
    with pytest.warns(ConvergenceWarning, match="separable"):
        mi.MILogistic("geometric", ridge=0).fit(bags, Y)


def test_the_iteration_limit_warns_once_for_all_folds():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not mi.MILogistic(max_iter=1).fit(BAGS, Y).converged_
    with pytest.warns(ConvergenceWarning, match="In 4 of 4 folds") as caught:
        mi.cross_validate(mi.MILogistic(max_iter=1), BAGS, Y, cv=4, repeats=1)
    assert len(caught) == 1


def test_auto_ridge_is_the_best_of_an_inner_cross_validation_by_groups():
    groups, grid = np.arange(40) // 2, np.logspace(3, -2, 11)
    folds = list(StratifiedGroupKFold(5, shuffle=True, random_state=0).split(Y, Y, groups))
    losses = []
    for ridge in grid:
        proba = cross_val_predict(mi.MILogistic("geometric", ridge=ridge), BAGS, Y, cv=folds, method="predict_proba")
        losses.append(-np.log(proba[np.arange(40), Y]).mean())
    assert mi.MILogistic("geometric", ridge="auto").fit(BAGS, Y, groups=groups).ridge_ == grid[np.argmin(losses)]


@pytest.mark.slow
def test_auto_ridge_is_chosen_inside_each_fold():
    bags, groups, model = mi.Bags(BAGS), np.arange(40) // 2, mi.MILogistic("geometric", ridge="auto")
    result = mi.cross_validate(model, bags, Y, 4, 1, groups, scoring=lambda fitted, *_: fitted.ridge_)
    for (train, test), ridge in zip(result.splits, result.scores["score"], strict=True):
        model.fit(bags[train], Y[train], groups=groups[train])
        assert model.ridge_ == ridge
        assert_allclose(result.probabilities[0, test], model.predict_proba(bags[test]), atol=1e-4)


def test_meta_estimators():
    three = np.where(Y, "a", np.where(np.arange(40) % 2, "b", "c"))
    assert OneVsRestClassifier(mi.MILogistic()).fit(BAGS, three).predict_proba(BAGS).shape == (40, 3)
    assert CalibratedClassifierCV(mi.MILogistic(), cv=2).fit(BAGS, Y).score(BAGS, Y) > 0.6
    voters = [(name, mi.MILogistic(name)) for name in ("geometric", "arithmetic")]
    assert VotingClassifier(voters, voting="soft").fit(mi.Bags(BAGS), Y).score(BAGS, Y) > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling": "median"}, "pooling must be one of"),
        ({"pooling": lambda log_p, log_not_p, batch: (log_p, log_not_p)}, "one entry per bag"),
        ({"ridge": -1}, "ridge"),
        ({"ridge": "best"}, "ridge"),
        ({"ridge": 1, "prior": dist.Normal()}, "not both"),
        ({"prior": 0.5}, "NumPyro distribution"),
        ({"prior": dist.Normal(np.zeros(7))}, "shape"),
        ({"inference": "magic"}, "inference"),
        ({"class_weight": {5: 1}}, "class_weight names 5"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        mi.MILogistic(**settings).fit(BAGS, Y)


def test_nearly_collinear_features_are_not_separable():
    bags = [np.column_stack([bag[:, :2], bag[:, 0] + 0.01 * bag[:, 2]]) for bag in BAGS]
    assert mi.MILogistic("geometric", ridge=0).fit(bags, Y).converged_


def test_a_level_is_the_same_as_a_number_and_as_text():
    model = mi.MILogistic().fit([pd.DataFrame({"g": pd.Categorical([label + 1.0])}) for label in Y], Y)
    assert model.predict([pd.DataFrame({"g": pd.Categorical([text])}) for text in "12"]).tolist() == [0, 1]


@pytest.mark.parametrize(("rule", "pool"), [("mean", np.mean), ("max", np.max), ("sum", np.sum)])
def test_the_rules_of_regression_pool_the_log_odds(rule, pool):
    model = mi.MILogistic(rule, ridge=2).fit(BAGS, Y)
    pooled = [pool(model.intercept_ + bag @ model.coef_[0]) for bag in BAGS]
    assert_allclose(model.decision_function(BAGS), pooled + model.params_.get("offset", np.zeros(())), atol=1e-8)


def test_the_wrapper_and_the_simulator_take_a_sum_too():
    sim = mi.simulate.rectangles(40, coef=[0.2, 0.1], pooling="sum", random_state=0)
    assert_allclose(sim.probabilities, [expit(np.sum(bag @ [0.2, 0.1])) for bag in sim.bags])
    model = mi.MIWrapper(pooling="sum").fit(sim.bags, sim.y)
    sums = [np.sum(np.log(own / (1 - own))) for own in model.predict_instances(sim.bags)]
    assert_allclose(model.decision_function(sim.bags), sums, atol=1e-6)
