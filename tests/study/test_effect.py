import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import mi_prob as mi
from tests.estimators.test_priors_by_name import BAGS, CLASSES, GRADES, MEASURED, TABLE, TIMES, X


def test_a_contrast_of_a_linear_model_is_its_coefficient_with_its_interval():
    model = mi.MIRegression(ridge=1).fit(BAGS, MEASURED)
    rows = model.summary()[["estimate", "lower", "upper"]]
    for name, value, reference, row in [("x0", 6, 5, "x0"), ("age", 61, 60, "age"), ("site", "b", "a", "site=b")]:
        found = mi.effect(model, BAGS, name, [value], reference=reference).drop(columns=name).iloc[0]
        assert_allclose(found, rows.loc[row], atol=0.05 * (rows.upper[row] - rows.lower[row]))
    for name, settings, cause in [
        ("weight", {}, "exactly one covariate or feature"),
        ("site", {"reference": "z"}, "levels of 'site'"),
        ("age", {"values": ["old"]}, "finite numbers"),
        ("age", {"time": 1}, "predict_survival"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mi.effect(model, BAGS, name, **settings)


@pytest.mark.thorough
def test_it_is_the_mean_prediction_for_bags_that_all_have_the_value():
    aged = mi.Bags(X, covariates=TABLE.assign(age=70.0))
    model = mi.MILogistic(scores="kernel", pos_label=False).fit(BAGS, CLASSES)
    [row] = mi.effect(model, BAGS, "age", 70).itertuples()
    assert row.lower < row.estimate == pytest.approx(model.predict_proba(aged)[:, 0].mean())
    grades = pd.Categorical.from_codes(GRADES, ["none", "mild", "bad", "worst"], ordered=True)
    model = mi.MIOrdinal().fit(BAGS, grades)
    table = mi.effect(model, BAGS, "age", 70).set_index("class")
    assert table.index.tolist() == ["none", "mild", "bad", "worst"]
    assert_allclose(table.estimate[model.classes_], model.predict_proba(aged).mean(axis=0))
    assert (table.upper - table.lower).between(0.05, 0.3).all()
    model = mi.MISurvival().fit(BAGS, TIMES)
    assert_allclose(mi.effect(model, BAGS, "age", 70, time=1).estimate, model.predict_survival(aged, 1).mean())
    ax = mi.plot.effect(model, BAGS, "x0", by="site", time=1)
    assert [line.get_label() for line in ax.lines] == ["site a", "site b", "site c"]
    assert (np.diff(ax.lines[0].get_ydata()) < 0).all()
    pyplot.close(ax.figure)
