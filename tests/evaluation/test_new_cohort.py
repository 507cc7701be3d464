import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from statsmodels.duration.survfunc import survdiff

import mi_prob as mi
from mi_prob.outcomes.metrics.calibration import calibration_slope
from tests.support import FirstFeature, FirstValue, on_means, single_instances, toy_bags

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, 120)
Y = np.where(RNG.random(120) < expit(0.6 * LOGITS), "yes", "no")
BAGS = single_instances(LOGITS)
MODEL = FirstFeature().fit(BAGS, Y)
REGRESSOR = FirstValue().fit(BAGS, LOGITS)
TIMES = pd.DataFrame({"time": np.ceil(8 * RNG.exponential(np.exp(-0.2 * LOGITS))), "event": RNG.random(120) < 0.7})


def width(table, name):
    return table.upper[name] - table.lower[name]


def test_the_estimates_are_those_of_scikit_learn_and_statsmodels():
    result = mi.evaluate(MODEL, BAGS, Y, scoring="f1")
    truth, called = Y == "yes", LOGITS > 0
    expected = {
        "error": np.mean(truth != called),
        "auc": metrics.roc_auc_score(truth, LOGITS),
        "log_loss": metrics.log_loss(truth, expit(LOGITS)),
        "sensitivity": metrics.recall_score(truth, called),
        "specificity": metrics.recall_score(~truth, ~called),
        "ppv": metrics.precision_score(truth, called),
        "npv": metrics.precision_score(~truth, ~called),
        "calibration_slope": sm.Logit(truth, sm.add_constant(LOGITS)).fit(disp=0).params[1],
        "f1": metrics.f1_score(truth, called),
    }
    assert result.table.estimate.to_dict() == pytest.approx(expected)
    assert ((result.table.lower < result.table.estimate) & (result.table.estimate < result.table.upper)).all()
    assert_array_equal(result.confusion_matrix(), metrics.confusion_matrix(truth, called))
    assert_allclose(result.to_frame().probability_yes, expit(LOGITS))
    assert "positive class 'yes'" in repr(result)
    assert width(result.intervals(0.5), "auc") < width(result.table, "auc") / 2


def test_the_intervals_are_near_the_exact_binomial_one_and_delongs():
    table = mi.evaluate(MODEL, BAGS, Y).table
    exact = stats.binomtest(round(120 * table.estimate["error"]), 120).proportion_ci()
    assert_allclose(table.loc["error", ["lower", "upper"]], exact, atol=0.003)
    wins = LOGITS[Y == "yes", None] > LOGITS[Y == "no"]
    delong = np.sqrt(sum(wins.mean(axis=axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))
    assert 1 < width(table, "auc") / (2 * 1.96 * delong) < 1.15


def test_copies_of_a_bag_in_one_group_add_nothing():
    copies = np.repeat(np.arange(120), 3)
    alone = mi.evaluate(MODEL, BAGS, Y).table
    assert_allclose(mi.evaluate(MODEL, BAGS[copies], Y[copies], groups=copies).table, alone, atol=0.012)
    assert width(mi.evaluate(MODEL, BAGS[copies], Y[copies]).table, "auc") < 0.7 * width(alone, "auc")


def test_a_small_cohort_without_a_mistake_proves_no_perfection():
    y = np.arange(20) % 2
    bags = single_instances(8.0 * y - 4 + np.linspace(0, 1, 20))
    table = mi.evaluate(FirstFeature().fit(bags, y), bags, y).table
    assert table.lower["auc"] < 0.85
    assert table.upper["error"] >= 1 - 0.025 ** (1 / 20)
    assert table.upper["log_loss"] > 10 * table.estimate["log_loss"]
    assert table.loc["calibration_slope"].isna().all()


def test_the_slope_of_several_classes_undoes_a_temperature():
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(4000, 3))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert calibration_slope(softmax(2 * logits + [1, 0, 0], axis=1), truth) == pytest.approx(0.5, abs=0.03)


def test_the_interval_of_normal_errors_holds_the_exact_one():
    errors = np.random.default_rng(2).normal(size=120)
    table = mi.evaluate(REGRESSOR, BAGS, LOGITS + errors).table
    exact = np.sqrt(np.sum(errors**2) / stats.chi2(120).ppf([0.975, 0.025]))
    assert table.lower["rmse"] == pytest.approx(exact[0], rel=0.03)
    # The upper end allows for heavier tails.
    assert exact[1] < table.upper["rmse"] < 1.15 * exact[1]
    assert table.upper["r2"] < 1


def test_the_log_rank_test_is_that_of_statsmodels_and_respects_groups():
    result = mi.evaluate(REGRESSOR, BAGS, TIMES)
    assert_array_equal(result.risk_groups(2), np.median(LOGITS) < LOGITS)
    z = np.sqrt(survdiff(TIMES.time, TIMES.event, result.risk_groups(2))[0])
    assert result.log_rank_p(2) == pytest.approx(2 * stats.t.sf(z, TIMES.event.sum() - 1))
    copies = np.repeat(np.arange(120), 3)
    repeated = mi.evaluate(REGRESSOR, BAGS[copies], TIMES.iloc[copies], groups=copies)
    assert stats.norm.isf(repeated.log_rank_p(2)) == pytest.approx(stats.norm.isf(result.log_rank_p(2)), rel=0.1)


def test_risks_that_were_learned_need_more_and_only_the_right_way_round():
    z = stats.norm.isf(mi.evaluate(REGRESSOR, BAGS, TIMES).log_rank_p() / 2)

    class Risks(mi.MISurvival):
        sign = 1

        def fit(self, bags, y):
            return self

        def predict(self, bags):
            return self.sign * REGRESSOR.predict(bags)

    assert stats.norm.isf(mi.cross_validate(Risks(), BAGS, TIMES, cv=2).log_rank_p() / 2) < 0.8 * z
    Risks.sign = -1
    assert mi.cross_validate(Risks(), BAGS, TIMES, cv=2).log_rank_p() == 1


def test_folds_widen_an_interval_as_far_as_the_training_bags_matter():
    alone = width(mi.evaluate(MODEL, BAGS, Y).table, "error")
    once, repeated = (mi.cross_validate(MODEL, BAGS, Y, cv=4, repeats=count) for count in (1, 3))
    assert width(once.table, "error") == pytest.approx(2**0.5 * alone, rel=0.05)
    assert width(repeated.table, "error") == pytest.approx(alone)
    assert repeated.table.estimate["auc"] == pytest.approx(repeated.auc)
    assert repeated.confusion_matrix().to_numpy().sum() == 120
    assert repeated.to_frame().groupby(["repeat", "fold"]).size().tolist() == [30] * 12
    compared = mi.compare({"a": MODEL}, BAGS, Y, cv=4, repeats=1)
    assert_allclose(compared.loc["a", ["auc_lower", "auc_upper"]], once.table.loc["auc", ["lower", "upper"]])


def test_the_librarys_own_models_keep_their_positive_class_and_their_grades():
    bags, y = toy_bags()
    model = mi.MILogistic("geometric", ridge=1, pos_label=0).fit(bags, y)
    table = mi.evaluate(model, bags, y.astype(str)).table
    assert table.estimate["sensitivity"] == np.mean(model.predict(bags)[y == 0] == 0)
    assert table.estimate["auc"] == pytest.approx(metrics.roc_auc_score(y, model.predict_proba(bags)[:, 1]))
    grades = np.array(["low", "mid", "high"])[y + (np.arange(40) % 3 == 0)]
    model = mi.MIOrdinal(order=["low", "mid", "high"], ridge=1).fit(bags, grades)
    counts = mi.evaluate(model, bags, grades).confusion_matrix()
    assert_array_equal(counts, metrics.confusion_matrix(grades, model.predict(bags), labels=["low", "mid", "high"]))


def test_a_cohort_may_lack_one_of_three_classes():
    y = np.digitize(LOGITS, [-1, 1])
    model = on_means(LogisticRegression()).fit(BAGS, y)
    assert mi.evaluate(model, BAGS[y != 1], y[y != 1]).table.estimate["auc"] == 1


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (MODEL, ["yes"] * 120, "one class, 'yes'"),
        (MODEL, np.where(Y == "yes", "YES", "no"), "labels 'YES', but the model knows only 'no', 'yes'"),
        (MODEL, Y[:50], "50 labels for 120 bags"),
        (mi.MILogistic(), Y, "not fitted"),
        (REGRESSOR, TIMES.assign(event=0), "has an event"),
        (REGRESSOR, np.ones(120), "Every bag of the cohort has the label 1"),
    ],
)
def test_bad_cohorts_name_their_cause(model, y, message):
    with pytest.raises(ValueError, match=message):
        mi.evaluate(model, BAGS, y)


def test_a_member_for_another_kind_of_label_says_so():
    with pytest.raises(ValueError, match="is for survival times, but this result is of classes"):
        mi.evaluate(MODEL, BAGS, Y).log_rank_p()
