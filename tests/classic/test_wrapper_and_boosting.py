import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import expit
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import mi_prob as mi
from tests.support import toy_bags

BAGS, Y = toy_bags()
NEW = toy_bags(seed=1)[0]
SIZES = np.array([len(bag) for bag in BAGS])
X, LABELS, WEIGHTS = np.vstack(BAGS), np.repeat(Y, SIZES), np.repeat(SIZES.mean() / SIZES, SIZES)
STUMP = DecisionTreeClassifier(max_depth=1)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("arithmetic", np.mean),
        ("geometric", lambda p: expit(np.log(p / (1 - p)).mean())),
        ("noisy_or", lambda p: 1 - np.prod(1 - p)),
        ("most_likely", np.max),
    ],
)
def test_the_wrapper_pools_a_weighted_fit(pooling, pool):
    by_hand = LogisticRegression().fit(X, LABELS, WEIGHTS)
    model = mi.MIWrapper(LogisticRegression(), pooling).fit(BAGS, Y)
    expected = [by_hand.predict_proba(bag)[:, 1] for bag in NEW]
    assert_allclose(model.predict_proba(NEW)[:, 1], [pool(p) for p in expected])
    assert_allclose(model.predict_instances(NEW)[3], expected[3])


def test_weights_reach_the_end_of_a_pipeline_and_a_search_and_columns_keep_their_names():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["c", "a"])), search)
    model = mi.MIWrapper(pipeline).fit([pd.DataFrame(bag, columns=list("abc")) for bag in BAGS], Y)
    expected = LogisticRegression().fit(X[:, [2, 0]], LABELS, WEIGHTS).coef_
    assert_allclose(model.estimator_[-1].best_estimator_.coef_, expected)


def test_a_learner_without_weights_gets_a_weighted_resample():
    bags = [np.full((1000, 1), 5.0), *np.random.default_rng(0).normal(size=(19, 10, 1))]
    learner = mi.MIWrapper(LinearDiscriminantAnalysis()).fit(bags, np.arange(20) < 10).estimator_
    assert_allclose(learner.priors_, 0.5, atol=0.002)
    assert learner.means_[1, 0] == pytest.approx(np.mean([bag.mean() for bag in bags[:10]]), abs=0.02)


def test_the_wrapper_takes_three_classes():
    y = np.arange(40) % 3
    by_hand = LogisticRegression().fit(X, np.repeat(y, SIZES), WEIGHTS)
    expected = [by_hand.predict_proba(bag).mean(axis=0) for bag in NEW]
    assert_allclose(mi.MIWrapper(LogisticRegression()).fit(BAGS, y).predict_proba(NEW), expected)


def test_on_one_instance_bags_it_is_discrete_adaboost():
    theirs = AdaBoostClassifier(STUMP, n_estimators=25, random_state=0).fit(X, LABELS)
    ours = mi.MIAdaBoost(STUMP, 25).fit(X[:, None], LABELS)
    assert_allclose(2 * ours.estimator_weights_, theirs.estimator_weights_)
    new = np.vstack(NEW)
    assert_array_equal(list(ours.staged_predict(new[:, None])), list(theirs.staged_predict(new)))


def test_each_coefficient_minimises_the_exponential_loss_of_the_bags():
    model, weights = mi.MIAdaBoost(STUMP, 4).fit(BAGS, Y), np.ones(40)
    for learner, coefficient in zip(model.estimators_, model.estimator_weights_, strict=True):
        refitted = DecisionTreeClassifier(max_depth=1).fit(X, LABELS, np.repeat(weights / SIZES, SIZES))
        assert_array_equal(learner.predict(X), refitted.predict(X))
        wrong = np.array([np.mean(learner.predict(bag) != label) for bag, label in zip(BAGS, Y, strict=True)])
        best = optimize.minimize_scalar(lambda c, w=weights, e=wrong: w @ np.exp((2 * e - 1) * c)).x
        assert coefficient == pytest.approx(best, abs=1e-6)
        weights = weights * np.exp((2 * wrong - 1) * coefficient)


def test_stages_end_at_the_prediction_for_either_positive_class():
    model = mi.MIAdaBoost(STUMP, 6, pos_label=0).fit(BAGS, Y)
    stages = list(model.staged_predict_proba(NEW))
    assert_allclose(stages[-1], model.predict_proba(NEW))
    assert_allclose(stages[2], mi.MIAdaBoost(STUMP, 3).fit(BAGS, Y).predict_proba(NEW))


def test_boosting_stops_at_a_perfect_learner_and_at_a_useless_one():
    perfect = mi.MIAdaBoost(STUMP).fit([bag + 20 * label for bag, label in zip(BAGS, Y, strict=True)], Y)
    assert perfect.n_estimators_ == 1
    assert np.isfinite(perfect.decision_function(NEW)).all()
    with pytest.warns(ConvergenceWarning, match="no better than chance"):
        assert_allclose(mi.MIAdaBoost(DummyClassifier()).fit(BAGS, Y).predict_proba(NEW), 0.5)


def test_the_rounds_are_chosen_by_cross_validation():
    model = mi.MIAdaBoost(STUMP, "auto", max_estimators=8).fit(BAGS, Y)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    errors = [mi.cross_validate(mi.MIAdaBoost(STUMP, rounds), BAGS, Y, folds).error for rounds in range(1, 9)]
    assert_allclose(model.cv_errors_, errors)
    assert errors[model.n_estimators_ - 1] == pytest.approx(min(errors))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mi.MIWrapper(LinearRegression()), "classifier of instances"),
        (mi.MIWrapper(mi.MILogistic()), "classifier of instances"),
        (mi.MIWrapper(StandardScaler), "classifier of instances"),
        (mi.MIWrapper(pooling="learned"), "cannot learn t"),
        (mi.MIAdaBoost(n_estimators=0), "n_estimators"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(BAGS, Y)


@pytest.mark.parametrize("model", [mi.MIWrapper(), mi.MIAdaBoost(), mi.CitationKNN(), mi.IteratedAPR(), mi.EMDD()])
def test_covariates_are_refused(model):
    with pytest.raises(ValueError, match="cannot use covariates"):
        model.fit(mi.Bags(BAGS, covariates={"age": np.arange(40)}), Y)


def test_a_learners_own_class_weights_name_the_users_labels():
    y = np.where(Y, "active", "inactive")
    model = mi.MIWrapper(LogisticRegression(class_weight={"active": 50}), pos_label="active").fit(BAGS, y)
    assert (model.predict(NEW) == "active").all()


def test_probabilities_in_single_precision_stay_finite():
    bags = [bag + 50 * label for bag, label in zip(BAGS, Y, strict=True)]
    assert mi.MIWrapper(make_pipeline(FunctionTransformer(np.float32), GaussianNB())).fit(bags, Y).score(bags, Y) == 1


def test_a_search_cannot_score_by_remembering_bags():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(40, 1, 3)) + rng.normal(0, 1e-3, (40, 6, 3))
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=7)
    learner = mi.MIWrapper(search).fit(noise, Y).estimator_
    assert isinstance(learner.cv, StratifiedGroupKFold)
    assert learner.best_score_ < 0.75
    assert search.cv == 7


@pytest.mark.parametrize(
    "learner",
    [CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC())), TunedThresholdClassifierCV(LogisticRegression())],
)
def test_wrappers_that_would_drop_weights_get_a_resample(learner):
    assert mi.MIWrapper(learner).fit(BAGS, Y).score(NEW, toy_bags(seed=1)[1]) > 0.6


def test_metadata_routing_changes_nothing():
    expected = mi.MIAdaBoost(n_estimators=2).fit(BAGS, Y).predict_proba(NEW)
    with config_context(enable_metadata_routing=True):
        assert_allclose(mi.MIAdaBoost(n_estimators=2).fit(BAGS, Y).predict_proba(NEW), expected)
