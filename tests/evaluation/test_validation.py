import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedStratifiedKFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import mi_prob as mi
from tests.support import toy_bags

BAGS, Y = toy_bags()
MODEL = mi.MILogistic("geometric")


def on_means(classifier):
    return make_pipeline(FunctionTransformer(lambda bags: np.array([bag.mean(axis=0) for bag in bags])), classifier)


@pytest.mark.parametrize("model", [MODEL, on_means(LogisticRegression())], ids=["batched", "joblib"])
def test_figures_equal_scikit_learns(model):
    result = mi.cross_validate(model, BAGS, Y, cv=4, repeats=3, scoring=["f1", "roc_auc"])
    folds = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=0)
    assert_allclose(result.scores["f1"], cross_val_score(model, BAGS, Y, cv=folds, scoring="f1"))
    assert_allclose(result.scores["auc"], result.scores["roc_auc"])
    assert result.scores[["repeat", "fold"]].iloc[6].tolist() == [1, 2]
    errors = [np.mean(proba.argmax(axis=1) != Y) for proba in result.probabilities]
    assert (result.error, result.error_sd) == pytest.approx((np.mean(errors), np.std(errors, ddof=1)))
    assert result.auc == pytest.approx(np.mean([metrics.roc_auc_score(Y, p[:, 1]) for p in result.probabilities]))
    assert result.log_loss == pytest.approx(np.mean([metrics.log_loss(Y, p) for p in result.probabilities]))


def test_named_scorers_refer_to_the_positive_label():
    y = np.where(Y, "active", "inactive")
    own = metrics.make_scorer(metrics.average_precision_score, response_method="predict_proba", pos_label="active")
    scoring = {"named": "average_precision", "own": own, "recall": "recall"}
    scores = mi.cross_validate(mi.MILogistic("geometric", pos_label="active"), BAGS, y, 4, 1, scoring=scoring).scores
    assert_allclose(scores["named"], scores["own"])


def test_leave_one_out_and_the_baseline():
    y = (np.arange(40) < 10).astype(int)
    result = mi.cross_validate(on_means(DummyClassifier()), BAGS, y, cv="loo")
    assert (len(result.splits), result.probabilities.shape) == (40, (1, 40, 2))
    assert result.error == result.baseline_error == 0.25
    assert result.log_loss == pytest.approx(result.baseline_log_loss)
    assert np.isnan(result.error_sd)


@pytest.mark.parametrize("cv", [4, "loo", GroupKFold(4)])
def test_groups_stay_together(cv):
    groups = np.array([f"patient {index // 4}" for index in range(40)])
    result = mi.cross_validate(on_means(LogisticRegression()), BAGS, Y, cv, 2, groups)
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in result.splits)
    assert not np.isnan(result.probabilities).any()


def test_groups_reach_a_search():
    search = GridSearchCV(MODEL, {"ridge": [1, 2]}, cv=GroupKFold(2), error_score="raise")
    assert mi.cross_validate(search, BAGS, Y, 2, 1, groups=np.arange(40) // 2).error < 0.5


def test_bags_that_a_splitter_does_not_test_are_nan():
    result = mi.cross_validate(MODEL, BAGS, Y, ShuffleSplit(4, test_size=0.5, random_state=0))
    for proba, (train, test) in zip(result.probabilities, result.splits, strict=True):
        assert np.isnan(proba[train]).all()
        assert np.isfinite(proba[test]).all()


@pytest.mark.thorough
def test_a_classifier_without_probabilities_and_parallel_jobs():
    serial, parallel = (mi.cross_validate(on_means(SVC()), BAGS, Y, 4, 1, n_jobs=jobs) for jobs in (None, 2))
    assert (serial.error, serial.auc) == (parallel.error, parallel.auc)
    assert serial.auc > 0.6
    assert np.isnan(serial.log_loss)
    # Bagging is checked here because the workers, which are slow to start, are already up.
    alone, together = (mi.MIBagging(mi.CitationKNN(), n_jobs=jobs).fit(BAGS, Y) for jobs in (None, 2))
    new = toy_bags(seed=1)[0]
    assert_array_equal(alone.predict_proba(new), together.predict_proba(new))


def test_a_subclass_with_its_own_predictions_is_not_bypassed():
    class Contrary(mi.MILogistic):
        def predict(self, bags):
            return 1 - super().predict(bags)

    errors = [mi.cross_validate(model, BAGS, Y, 4, 1).error for model in (MODEL, Contrary("geometric"))]
    assert sum(errors) == pytest.approx(1)


def test_many_folds_in_several_passes(monkeypatch):
    whole = mi.cross_validate(MODEL, BAGS, Y, 4, 3)
    monkeypatch.setattr("mi_prob.estimators.held_out.WEIGHTS_PER_PASS", 160)
    assert_allclose(mi.cross_validate(MODEL, BAGS, Y, 4, 3).probabilities, whole.probabilities, atol=1e-8)


def test_progress_bar(capsys):
    mi.cross_validate(MODEL, BAGS, Y, 4, 1)
    assert capsys.readouterr().err == ""
    mi.cross_validate(MODEL, BAGS, Y, 4, 1, progress=True)
    assert "MILogistic" in capsys.readouterr().err


def test_compare_ranks_and_tests_against_the_best():
    models = {"dummy": on_means(DummyClassifier()), "logistic": MODEL, "twin": MODEL}
    table = mi.compare(models, BAGS, Y, cv=4, repeats=3, scoring="accuracy")
    assert table.index.tolist() == ["logistic", "twin", "dummy"]
    dummy, best = (mi.cross_validate(models[name], BAGS, Y, 4, 3).scores.error for name in ("dummy", "logistic"))
    t = (dummy - best).mean() / np.sqrt((1 / 12 + 10 / 30) * (dummy - best).var())
    assert_allclose(table.p_value, [np.nan, 1, 2 * stats.t.sf(t, 11)])
    assert_allclose(table.accuracy, 1 - table.error)
    assert_array_equal(table.baseline_error, 0.5)


def test_compare_shares_folds_even_without_a_seed():
    assert mi.compare({"a": MODEL, "b": MODEL}, BAGS, Y, 4, 3, random_state=None).log_loss.nunique() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 21}, "counts are 0: 20, 1: 20"),
        ({"cv": 1}, "at least 2"),
        ({"cv": "all"}, "cv must be"),
        ({"repeats": 0}, "repeats"),
        ({"groups": np.arange(40) % 3}, "there are 3"),
        ({"groups": [1, 2]}, "2 groups for 40 bags"),
        ({"groups": Y, "cv": "loo"}, "no training bag of class"),
        ({"cv": [(np.arange(30), np.arange(29, 40))]}, "none that it trains on"),
        ({"scoring": "niceness"}, "not a valid scoring"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        mi.cross_validate(MODEL, BAGS, Y, **options)


def test_named_scores_are_pooled_and_keep_the_positive_label_inside_a_pipeline():
    model = make_pipeline(FunctionTransformer(), mi.MILogistic("geometric", pos_label=0))
    result = mi.cross_validate(model, BAGS, Y, "loo", scoring="precision")
    assert result.further["precision"] == metrics.precision_score(
        Y, result.probabilities[0].argmax(axis=1), pos_label=0
    )


def test_groups_reach_the_end_of_a_pipeline():
    search = GridSearchCV(MODEL, {"ridge": [1]}, cv=GroupKFold(2), error_score="raise")
    assert (
        mi.cross_validate(make_pipeline(FunctionTransformer(), search), BAGS, Y, 2, 1, np.arange(40) // 2).error < 0.5
    )
