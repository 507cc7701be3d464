import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

import mi_prob as mi
from tests.support import SHARED, needs_shared

X = np.arange(12.0).reshape(6, 2)
IDS, LABELS = [1.0, 1, 2, 2, 2, 3], [1.0, 1, -1, -1, -1, 1]
PLAIN = {"features": X, "bag_ids": IDS, "labels": LABELS}


def read(tmp_path, variables, **options):
    io.savemat(tmp_path / "d.mat", variables)
    return mi.read_bags(tmp_path / "d.mat", **options)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        (PLAIN, {}),
        (PLAIN | {"features": sparse.csc_matrix(X), "labels": sparse.csc_matrix(LABELS)}, {}),
        (PLAIN | {"labels": [[1], [-1], [1]]}, {}),
        ({"study": PLAIN}, {}),
        ({"M": X, "who": IDS, "ill": LABELS}, {"dataset": "M", "bag": "who", "label": "ill"}),
    ],
    ids=["plain", "sparse", "a label per bag", "a struct", "other names"],
)
def test_layouts(tmp_path, variables, options):
    bags, y = read(tmp_path, variables, **options)
    assert (list(map(str, bags.ids)), bags.sizes.tolist(), y.tolist()) == (["1", "2", "3"], [2, 3, 1], [1, -1, 1])
    assert_array_equal(bags.instances, X)


def test_text_and_labelled_instances(tmp_path):
    names = ["a", "bb", "a", "bb", "c", "c"]
    for ids in (names, np.array(names, object)):
        bags, y = read(tmp_path, PLAIN | {"bag_ids": ids}, instance_labels=True)
        assert (bags.ids.tolist(), y[0].tolist(), bags[0].tolist()) == (["a", "bb", "c"], [1, -1], [[0, 1], [4, 5]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": X.T}, r"a row for each of the 6 entries.*\(2, 6\)"),
        ({"labels": [1, 0]}, "2 labels for 3 bags of 6 instances"),
        ({"labels": [1, 0, 1, 1, 1, 1]}, "Bag 1 has more than one value"),
        ({"labels": [1, 0, 1], "bag_ids": IDS[::-1]}, "bag ids do not ascend"),
        ({"labels": np.ones((6, 2))}, "must be vectors"),
        ({"X": X}, "could each be the dataset"),
    ],
)
def test_bad_files(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, PLAIN | change)


def test_files_that_hold_no_bags(tmp_path):
    with pytest.raises(ValueError, match="the variables are 'M'"):
        read(tmp_path, {"M": X})
    (tmp_path / "d.mat").write_bytes((tmp_path / "d.mat").read_bytes()[:150])
    with pytest.raises(ValueError, match="not a whole MATLAB file"):
        mi.read_bags(tmp_path / "d.mat")


@needs_shared
def test_the_mil_toolboxs_musk1_is_the_bundled_one(musk):
    bags, y = mi.read_bags(SHARED / "musk1_struct.mat")
    assert_array_equal(bags.instances, musk["musk1"][0].instances)
    assert_array_equal(y == "positive", musk["musk1"][1])
