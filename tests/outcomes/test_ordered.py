import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import cohen_kappa_score
from statsmodels.miscmodels.ordinal_model import OrderedModel

import mi_prob as mi
from tests.support import bag_means

SIM = mi.simulate.ordinal(120, coef=[0.8, -0.4], cutpoints=[-1, 0.5, 3], sizes=(1, 4), random_state=0)
GRADES = ["none", "mild", "moderate", "grave"]
TEXT = np.array(GRADES)[SIM.y]


@pytest.mark.thorough
def test_mean_pooling_is_proportional_odds_on_the_bags_means():
    model = mi.MIOrdinal(ridge=0).fit(SIM.bags, SIM.y)
    other = OrderedModel(SIM.y, bag_means(SIM.bags), distr="logit").fit(method="newton", disp=False)
    assert_allclose(model.coef_, other.params[:2], atol=1e-4)
    cutpoints = other.model.transform_threshold_params(other.params)[1:-1]
    assert_allclose(model.cutpoints_ - model.intercept_, cutpoints, atol=1e-4)
    assert_allclose(model.predict_proba(SIM.bags), other.predict(), atol=1e-5)
    assert_allclose(model.summary().odds_ratio.dropna(), np.exp(other.params[:2]), rtol=1e-4)


@pytest.mark.thorough
def test_two_grades_are_logistic_regression():
    y = SIM.y > 1
    ordinal, logistic = mi.MIOrdinal().fit(SIM.bags, y), mi.MILogistic("geometric").fit(SIM.bags, y)
    assert_allclose(ordinal.predict_proba(SIM.bags), logistic.predict_proba(SIM.bags), atol=1e-5)


@pytest.mark.parametrize(
    ("y", "order"), [(TEXT, GRADES), (pd.Categorical(TEXT, ["absent", *GRADES], ordered=True), None)]
)
def test_text_follows_its_order_while_the_classes_stay_sorted(y, order):
    plain, model = mi.MIOrdinal(ridge=0).fit(SIM.bags, SIM.y), mi.MIOrdinal(ridge=0, order=order).fit(SIM.bags, y)
    assert (list(model.classes_), list(model.class_order_)) == (sorted(GRADES), GRADES)
    assert_allclose(model.predict_proba(SIM.bags), plain.predict_proba(SIM.bags)[:, np.argsort(GRADES)], atol=1e-6)
    assert_array_equal(model.predict(SIM.bags), np.array(GRADES)[plain.predict(SIM.bags)])
    assert "mild|moderate" in model.summary().index


@pytest.mark.parametrize(
    ("y", "order", "message"),
    [
        (TEXT, None, "text without an order"),
        (pd.Categorical(TEXT), None, "text without an order"),
        (TEXT, GRADES[:3], f"Bag {np.argmax(SIM.y == 3)} has the label 'grave', which is not in the order"),
        (TEXT, [*GRADES, "mild"], "distinct"),
        (TEXT, set(GRADES), "from the lowest up"),
    ],
)
def test_bad_orders(y, order, message):
    with pytest.raises(ValueError, match=message):
        mi.MIOrdinal(order=order).fit(SIM.bags, y)


def test_the_figures_respect_the_order():
    result = mi.cross_validate(mi.MIOrdinal(ridge=1, order=GRADES), SIM.bags, TEXT, cv=4, repeats=1)
    in_order = result.probabilities[0][:, [sorted(GRADES).index(grade) for grade in GRADES]]
    misses = [in_order[:, : k + 1].sum(axis=1) - (SIM.y <= k) for k in range(3)]
    assert result.rps == pytest.approx(np.mean(np.square(misses)))
    assert result.mae == pytest.approx(np.abs(in_order.argmax(axis=1) - SIM.y).mean())
    assert result.kappa == pytest.approx(cohen_kappa_score(SIM.y, in_order.argmax(axis=1), weights="quadratic"))
    assert result.rps < 0.7 * result.baseline_rps


def test_a_model_of_unordered_classes_is_scored_beside_it():
    models = {"ordinal": mi.MIOrdinal(ridge=1, order=GRADES), "neighbours": mi.CitationKNN()}
    table = mi.compare(dict(reversed(models.items())), SIM.bags, TEXT, cv=4, repeats=1)
    alone = mi.cross_validate(models["ordinal"], SIM.bags, TEXT, cv=4, repeats=1)
    assert table.rps["ordinal"] == pytest.approx(alone.rps)
    assert table.rps["neighbours"] > alone.rps
