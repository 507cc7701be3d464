import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mi_prob as mi
from tests.support import FirstFeature, on_means, single_instances

Y = np.arange(24) % 2
VALUES = np.random.default_rng(0).normal(Y)
BAGS = single_instances(VALUES, ids=[f"s{k}" for k in range(24)])
WORDS = np.repeat(["Train", "val", "test "], 8)


def held_out(cv, bags=BAGS, **settings):
    return [test.tolist() for _, test in mi.cross_validate(FirstFeature(), bags, Y, cv=cv, **settings).splits]


def test_a_value_per_bag_gives_folds_or_one_test_set():
    thirds = np.arange(24).reshape(3, 8).tolist()
    assert held_out(np.repeat([2, 5, 10], 8)) == thirds
    assert held_out(WORDS) == thirds[2:]
    assert held_out(np.where(WORDS == "test ", "train", WORDS)) == thirds[1:2]
    assert held_out(pd.Series(WORDS, BAGS.ids).iloc[::-1]) == thirds[2:]


def test_columns_of_splits_are_no_covariates():
    bags = mi.Bags(BAGS, covariates={"first": WORDS, "second": WORDS[::-1]})
    width = {"width": lambda model, *_: model[-1].n_features_in_}
    result = mi.cross_validate(on_means(LogisticRegression()), bags, Y, cv=["first", "second"], scoring=width)
    assert [test[0] for _, test in result.splits] == [16, 0]
    assert result.further["width"] == 1
    assert list(bags.covariates) == ["first", "second"]


def test_a_patient_on_both_sides_gives_a_warning():
    with pytest.warns(UserWarning, match="put 8 groups, such as 0, 1, 2, among both"):
        held_out(WORDS, groups=np.arange(24) % 8)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ("fold", "no column 'fold'"),
        (["train"] * 24, "'test' for none"),
        (np.repeat(["train", "tset"], 12), "also say 'tset'"),
        (np.ones(24), "only the value 1"),
        ([None, *WORDS[1:]], "1 of the splits are missing"),
        (np.arange(5), "5 splits for 24 bags"),
    ],
)
def test_bad_splits_name_their_cause(cv, message):
    with pytest.raises(ValueError, match=message):
        held_out(cv)
