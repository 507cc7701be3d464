import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

import mi_prob as mi
from tests.support import bag_means, on_means, toy_bags

ARRAYS, FIRST = toy_bags()
BAGS = mi.Bags(ARRAYS, ids=[f"s{k}" for k in range(40)])
SECOND = np.where(bag_means(ARRAYS)[:, 2] > 0, "mutant", "wild")
IS_KNOWN = np.arange(40) % 4 > 0
Y = pd.DataFrame({"TP53": np.where(IS_KNOWN, FIRST, np.nan), "KRAS": SECOND}, pd.Index(BAGS.ids, name="bag"))
MODEL = on_means(LogisticRegression())


def test_without_gaps_it_is_scikit_learns_wrapper():
    y = np.column_stack([FIRST, SECOND == "wild"])
    ours = mi.MultiOutput(MODEL).fit(BAGS, y)
    theirs = on_means(MultiOutputClassifier(LogisticRegression())).fit(BAGS, y)
    assert_allclose(ours.predict_proba(BAGS), theirs.predict_proba(BAGS))
    assert_array_equal(ours.predict(BAGS), theirs.predict(BAGS))
    assert not hasattr(mi.MultiOutput(on_means(LinearRegression())), "predict_proba")


def test_each_label_is_fitted_and_judged_on_the_bags_that_have_it():
    model = mi.MultiOutput(MODEL).fit(BAGS, Y.iloc[::-1])
    alone = on_means(LogisticRegression()).fit(BAGS[IS_KNOWN], FIRST[IS_KNOWN])
    assert_allclose(model["TP53"].predict_proba(BAGS), alone.predict_proba(BAGS))
    assert model.predict(BAGS)[0].tolist() == [alone.predict(BAGS)[0], model["KRAS"].predict(BAGS)[0]]
    assert model.classes_[0].dtype.kind == "i"
    result = mi.evaluate(model, BAGS, Y[["KRAS", "TP53"]])
    assert result.table.bags.to_dict() == {"KRAS": 40, "TP53": 30}
    assert_allclose(result["TP53"].table, mi.evaluate(alone, BAGS[IS_KNOWN], FIRST[IS_KNOWN]).table)


def test_cross_validation_gives_a_row_per_label():
    result = mi.cross_validate(mi.MultiOutput(MODEL), BAGS, Y, cv=4, repeats=1)
    alone = mi.cross_validate(MODEL, BAGS[IS_KNOWN], FIRST[IS_KNOWN], cv=4, repeats=1)
    assert_allclose(result.table.loc["TP53", ["auc", "auc_lower", "auc_upper"]], alone.table.loc["auc"])
    assert result.to_frame().groupby("label").bag.nunique().to_dict() == {"KRAS": 40, "TP53": 30}
    compared = mi.compare({"a": MODEL}, BAGS, Y, cv=4, repeats=1)
    assert compared.auc["TP53", "a"] == alone.auc
    given = mi.cross_validate(MODEL, BAGS, Y, cv=np.repeat(["train", "test"], 20))
    assert given["TP53"].to_frame().bag.tolist() == BAGS.ids[20:][IS_KNOWN[20:]].tolist()


@pytest.mark.parametrize("source", ["table", "two_tables", "folder"])
def test_they_are_read_in_one_call(source, tmp_path):
    listed = Y.assign(TP53=Y.TP53.map({0: "0", 1: "1"}).fillna("[Not Available]"))
    listed.to_csv(tmp_path / "labels.csv")
    frame = BAGS.to_frame()
    frame.join(listed, on="bag").to_csv(tmp_path / "cells.csv", index=False)
    for name, bag in zip(BAGS.ids, ARRAYS, strict=True):
        np.save(tmp_path / f"{name}.npy", bag)
    path, labels = tmp_path / "cells.csv", None if source == "table" else tmp_path / "labels.csv"
    if source == "folder":
        path.unlink()
    bags, y = mi.read_bags(tmp_path if source == "folder" else path, label=["TP53", "KRAS"], labels=labels)
    assert bags.n_features == 3
    assert_array_equal(y.TP53.astype(float), Y.TP53)
    assert y.KRAS.to_dict() == Y.KRAS.to_dict()


def test_a_bag_without_any_label_is_not_lost_silently():
    frame = BAGS.to_frame().join(Y.assign(KRAS=Y.KRAS.mask(Y.index == "s4")), on="bag")
    with pytest.raises(ValueError, match="None of 'TP53', 'KRAS' has a label for bag 's4'"):
        mi.from_frame(frame, label=["TP53", "KRAS"])


def test_errors_name_the_label():
    with pytest.raises(ValueError, match="Label 'TP53': All bags belong to one class"):
        mi.cross_validate(MODEL, BAGS, Y.assign(TP53=1))
    with pytest.raises(ValueError, match="No bag has a value of the label 'TP53'"):
        mi.MultiOutput(MODEL).fit(BAGS, Y.assign(TP53=np.nan))
    with pytest.raises(ValueError, match="knows the labels 'TP53', 'KRAS', but y has 'TP53', 'EGFR'"):
        mi.evaluate(mi.MultiOutput(MODEL).fit(BAGS, Y), BAGS, Y.rename(columns={"KRAS": "EGFR"}))
