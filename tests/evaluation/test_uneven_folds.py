import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import mi_prob as mi

RNG = np.random.default_rng(0)
SITES = np.arange(300) % 3
Y = (RNG.random(300) < np.array([0.2, 0.5, 0.8])[SITES]).astype(int)
BAGS = mi.Bags(RNG.normal(0.7 * Y)[:, None, None])
MODEL = make_pipeline(mi.BagSummary(), LogisticRegression())


def test_the_auc_of_sites_with_other_shares_of_classes_is_that_within_them():
    result = mi.cross_validate(MODEL, BAGS, Y, cv=SITES)
    within = np.average(result.scores.auc, weights=np.bincount(SITES, Y))
    assert roc_auc_score(Y, result.probabilities[0, :, 1]) < 0.55
    assert result.auc == pytest.approx(within, abs=0.01)
    assert result.table.lower["auc"] < 0.69 < result.table.upper["auc"]


def test_splits_that_may_be_meant_as_one_test_set_are_not_silently_folds():
    assert len(mi.cross_validate(MODEL, BAGS, Y, cv=np.where(SITES, "Train set", "Test set")).splits) == 1
    assert len(mi.cross_validate(MODEL, BAGS, Y, cv=np.where(SITES, -1, 0)).splits) == 1
    with pytest.raises(ValueError, match="Call them 'train' and 'test'"):
        mi.cross_validate(MODEL, BAGS, Y, cv=np.where(SITES, "discovery", "validation"))
    with pytest.warns(UserWarning, match="two folds"):
        mi.cross_validate(MODEL, BAGS, Y, cv=SITES > 0)


def test_a_threshold_needs_enough_positive_bags_among_the_tested_ones():
    with pytest.raises(ValueError, match="19 held-out positive"):
        mi.AtSensitivity(MODEL, 0.95, cv=np.where(np.arange(300) < 20, "test", "train")).fit(BAGS, Y)


def test_three_classes_are_ranked_within_uneven_folds_too():
    y = Y * (1 + np.arange(300) % 2)
    result = mi.cross_validate(MODEL, BAGS, y, cv=SITES)
    assert result.auc == pytest.approx(result.scores.auc.mean(), abs=0.03)
