import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import train_test_split

import mi_prob as mi


@pytest.fixture
def bags():
    return mi.Bags(
        [[[1, 2], [3, 4]], [[5, np.nan]], [[7, 8], [9, 10], [11, 12]]],
        ids=["a", "b", "c"],
        feature_names=["u", "v"],
        instance_ids=[["a1", "a2"], ["b1"], ["c1", "c2", "c3"]],
        covariates={"age": [30, 40, 50], "site": ["x", "y", "x"]},
    )


@pytest.mark.parametrize("key", [[2, 0], np.array([-1, 0]), slice(None, None, -2), (np.array([2, 0]), ...)])
def test_a_subset_keeps_everything_aligned(bags, key):
    subset = bags[key]
    assert subset.ids.tolist() == ["c", "a"]
    assert subset.instances[:, 0].tolist() == [7, 9, 11, 1, 3]
    assert subset.instance_ids.tolist() == ["c1", "c2", "c3", "a1", "a2"]
    assert subset.covariates["age"].tolist() == [50, 30]


def test_integers_masks_and_iteration(bags):
    assert_array_equal(bags[-1], list(bags)[2])
    assert bags[bags.ids == "b"].sizes.tolist() == [1]
    assert len(bags[[]]) == 0
    with pytest.raises(IndexError):
        bags[3]
    with pytest.raises(IndexError, match="by id"):
        bags["a"]


def test_scikit_learn_and_pickle_keep_the_container(bags):
    train, _ = train_test_split(bags, test_size=1, shuffle=False)
    assert pickle.loads(pickle.dumps(train)).ids.tolist() == ["a", "b"]


def test_to_frame(bags):
    frame = bags.to_frame(score=[[0.1, 0.2], [0.3], [0.4, 0.5, 0.6]], label=["p", "q", "p"])
    assert list(frame) == ["bag", "instance", "score", "label", "age", "site", "u", "v"]
    assert frame.iloc[3].tolist() == ["c", "c1", 0.4, "p", 50, "x", 7, 8]
    with pytest.raises(ValueError, match="has 2 instances"):
        bags.to_frame(score=[[0.1], [0.3], [0.4, 0.5, 0.6]])
    with pytest.raises(ValueError, match="two columns named 'u'"):
        bags.to_frame(u=[1, 2, 3])


def test_describe_and_repr(bags):
    table = bags.describe(["p", "q", "p"])
    assert table.loc["p"].tolist() == [2, 5, 2, 2.5, 3, 0]
    assert table.loc["all"].tolist() == [3, 6, 1, 2, 3, 1]
    assert repr(bags) == "Bags(3 bags, 6 instances, 1 to 3 per bag, 2 features, covariates 'age', 'site')"


def test_frames_are_aligned_by_name_and_text_is_nominal():
    bags = mi.Bags([pd.DataFrame({"x": [1.0], "atom": ["N"]}), pd.DataFrame({"atom": ["C", None], "x": [2, 3]})])
    assert bags.levels == {"atom": ("C", "N")}
    assert_array_equal(bags.instances, [[1, 1], [2, 0], [3, np.nan]])


def test_covariates_keyed_by_bag_id_are_aligned():
    bags = mi.Bags([[[1]], [[2]]], ids=["a", "b"], covariates=pd.DataFrame({"age": [20, 10]}, index=["b", "a"]))
    assert bags.covariates["age"].tolist() == [10, 20]


def test_float32_and_masks_are_kept():
    assert mi.Bags(np.ones((2, 3, 4), np.float32)).instances.dtype == np.float32
    assert np.isnan(mi.Bags([np.ma.masked_equal([[1.0, -9.0]], -9)]).instances[0, 1])


def test_large_sparse_bags_are_refused_with_their_dense_size():
    with pytest.raises(ValueError, match=r"745\.1 GiB"):
        mi.Bags([sparse.csr_array((10_000, 10_000_000))])


@pytest.mark.parametrize(
    ("bags", "options", "message"),
    [
        ([], {}, "no bags"),
        ("file.csv", {}, "read_bags"),
        (pd.DataFrame({"x": [1]}), {}, "from_frame"),
        ([[1.0, 2.0], [3.0, 4.0]], {}, r"\[X\]"),
        ([[[1]], []], {"ids": ["a", "b"]}, "Bag b is empty"),
        ([[[1]], [["x"]]], {}, "Bag 1 is not a matrix of numbers"),
        ([[[1]], [[1e200]]], {}, "Bag 1 holds 1e"),
        ([[[1]], [[2]]], {"ids": ["a"]}, "1 ids for 2 bags"),
        ([[[1, 2]]], {"feature_names": ["a", "a"]}, "repeated: 'a'"),
        ([[[1]], [[2]]], {"covariates": {"u": [1, np.inf]}}, "Bag 1 holds infinity in covariate 'u'"),
        ([[[1]], [[2]]], {"covariates": [1, 2, 3]}, "3 rows of covariates for 2 bags"),
        ([[[2]]], {"levels": {"x0": ["a", "b"]}}, "codes 0 to 1"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], {}, "Bag 1 lacks .* 'a'"),
        ([pd.DataFrame({"when": pd.to_datetime(["2020-01-01"])})], {}, "'when' holds datetime"),
    ],
)
def test_bad_input_names_its_cause(bags, options, message):
    with pytest.raises(ValueError, match=message):
        mi.Bags(bags, **options)


def test_bundled_data(musk):
    facts = {name: (len(bags), y.sum(), *bags.instances.shape) for name, (bags, y) in musk.items()}
    assert facts == {"musk1": (92, 47, 476, 166), "musk2": (102, 39, 6598, 166)}


def test_only_an_index_of_ids_is_matched_by_id():
    leftover = pd.DataFrame({"age": [30, 10, 20]}).sort_values("age")
    for ids in (None, ["a", "b", "c"]):
        assert mi.Bags(np.ones((3, 1, 1)), ids=ids, covariates=leftover).covariates["age"].tolist() == [10, 20, 30]
    bags = mi.Bags(np.ones((3, 1, 1)), ids=["3", "2", "1"])
    labels = pd.Series(["a", "b", "c"], pd.Index([1, 2, 3], name="bag"))
    assert bags.to_frame(label=labels)["label"].tolist() == ["c", "b", "a"]
    with pytest.raises(ValueError, match="lacks '3'"):
        bags.describe(labels.rename({3: 4}))


@pytest.mark.parametrize(("values", "message"), [(["1.5", "n.d."], "'n.d.' in row 1"), (list("abcdef"), "drop=")])
def test_text_that_is_no_category_is_refused_on_every_route(values, message):
    with pytest.raises(ValueError, match=message):
        mi.Bags([pd.DataFrame({"x": values})])
    with pytest.raises(ValueError, match=message):
        mi.Bags(np.ones((len(values), 1, 1)), covariates={"u": values})


def test_an_array_among_frames_with_names_is_refused():
    frame = pd.DataFrame({"u": [1.0], "v": [2.0]})
    with pytest.raises(ValueError, match=r"Bag b is an array.* bag a is a DataFrame"):
        mi.Bags([frame, frame.to_numpy(), frame], ids=list("abc"))
    assert mi.Bags([pd.DataFrame([[1, 2]]), np.array([[3, 4]])]).instances.tolist() == [[1, 2], [3, 4]]


def test_row_numbers_in_a_list_of_frames_are_no_feature():
    frame = pd.DataFrame({"Unnamed: 0": range(8), "u": np.arange(8.0) / 3}).reset_index()
    assert mi.Bags([frame[:3], frame[3:]]).feature_names == ["u"]
