import numpy as np
import pytest

import mi_prob as mi

RNG = np.random.default_rng(0)
Y = np.repeat(["healthy", "mild", "severe"], 12)
IS_RARE = RNG.random((36, 60)) < np.where(Y == "healthy", 0.002, 0.15)[:, None]
BAGS = mi.Bags(RNG.normal(IS_RARE[..., None] * [6, 0, 0]), coordinates=RNG.random((36, 60, 2)))
MODEL = mi.MIStack(["one_cluster_common"])


def test_a_state_that_two_classes_share_is_found_against_the_third():
    with pytest.warns(UserWarning, match="The bags differ .* find_states .* reference="):
        assert not mi.find_instances(MODEL, BAGS, Y, label="severe").found.any()
    table = mi.find_instances(MODEL, BAGS, Y, label="severe", reference="healthy")
    found = table.found.to_numpy().reshape(36, 60)
    assert found[24:][IS_RARE[24:]].mean() > 0.8
    assert not found[:24].any()
    assert table.score.isna().to_numpy().reshape(36, 60).all(axis=1).tolist() == (Y == "mild").tolist()
    assert (table.attrs["label"], table.attrs["reference"]) == ("severe", "healthy")
    assert mi.plot.heatmap(table, BAGS, 30).get_title() == "30"
    with pytest.raises(ValueError, match="took no part"):
        mi.plot.heatmap(table, BAGS, 15)


def test_without_a_label_all_other_classes_are_sought():
    table = mi.find_instances(MODEL, BAGS, Y, reference="healthy")
    assert set(Y[table.bag[table.found]]) == {"mild", "severe"}


@pytest.mark.parametrize(
    ("model", "classes", "message"),
    [
        (MODEL, {"reference": "well"}, "reference='well' is not among"),
        (MODEL, {"reference": "mild", "label": "mild"}, "both name"),
        (mi.MIOrdinal(order=["healthy", "mild", "severe"]), {"reference": "mild"}, "needs a classifier"),
    ],
)
def test_a_bad_reference_names_its_cause(model, classes, message):
    with pytest.raises(ValueError, match=message):
        mi.find_instances(model, BAGS, Y, **classes)
