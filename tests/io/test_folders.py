import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.bags.stored import StoredRows
from mi_prob.cli import main
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
ARRAYS = [bag.astype(np.float32) for bag in ARRAYS]
ARRAYS[3][0, 1] = np.nan
IDS = [f"{39 - k:03}" for k in range(40)]


@pytest.fixture
def folder(tmp_path):
    for k, (name, bag) in enumerate(zip(IDS, ARRAYS, strict=True)):
        if k % 2:
            np.save(tmp_path / f"{name}.npy", bag)
        else:
            with h5py.File(tmp_path / f"{name}.h5", "w") as file:
                file["features"], file["coords"] = bag, np.zeros((len(bag), 2))
    pd.DataFrame({"bag": IDS, "label": Y, "age": range(40), "note": IDS}).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path


@pytest.mark.parametrize("in_memory", [None, False])
def test_bags_follow_the_table_and_keep_float32(folder, in_memory):
    bags, y = mi.read_bags(folder, covariates=["age"], in_memory=in_memory)
    assert bags.on_disk == bags[[3, 1]].on_disk == (in_memory is False)
    assert (bags.ids.tolist(), y.tolist(), bags.covariates.age.tolist()) == (IDS, Y.tolist(), list(range(40)))
    assert bags.instances.dtype == np.float32
    assert_array_equal(bags.instances, np.vstack(ARRAYS))
    assert_array_equal(np.vstack(list(pickle.loads(pickle.dumps(bags[[3, 1]])))), np.vstack([ARRAYS[3], ARRAYS[1]]))
    assert bags.describe(y).equals(mi.Bags(ARRAYS).describe(Y))


@pytest.mark.parametrize(
    "model",
    [
        mi.MILogistic("geometric"),
        mi.TLDSimple(),
        mi.MIPrototypes(max_prototypes=200),
        make_pipeline(mi.BagSummary(), LogisticRegression()),
        pytest.param(mi.MILogistic(inference=mi.SVI(300, 50, max_instances=40)), id="SVI"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
@pytest.mark.thorough
def test_fits_on_disk_equal_fits_in_memory(folder, model, monkeypatch):
    bags, y = mi.read_bags(folder, in_memory=False)
    expected = clone(model).fit(ARRAYS, Y).predict_proba(ARRAYS)
    monkeypatch.setattr(mi.Bags, "instances", property(lambda _: pytest.fail("It loaded everything.")))
    mi.save(clone(model).fit(bags, y), folder / "model")
    assert_allclose(mi.load(folder / "model").predict_proba(bags), expected, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [mi.DiverseDensity(starts=1), mi.MIWrapper(), mi.MIAdaBoost(n_estimators=2), mi.CitationKNN(), mi.IteratedAPR()],
    ids=repr,
)
def test_other_models_predict_on_disk_and_refuse_to_fit(folder, model):
    bags, y = mi.read_bags(folder, in_memory=False)
    with pytest.raises(ValueError, match=r"on disk.*bags\.load\(\).*svi"):
        model.fit(bags, y)
    model.fit(bags.load(), y)
    assert_array_equal(model.predict_proba(bags), model.predict_proba(ARRAYS))
    if hasattr(model, "predict_instances"):
        assert_array_equal(np.hstack(model.predict_instances(bags)), np.hstack(model.predict_instances(ARRAYS)))


def test_a_two_level_cross_validation_reads_each_file_once(folder, monkeypatch):
    bags, y = mi.read_bags(folder, in_memory=False)
    read, original = [], StoredRows._read
    monkeypatch.setattr(StoredRows, "_read", lambda rows, file, out: read.append(file) or original(rows, file, out))
    mi.cross_validate(mi.TLDSimple(), bags, y, cv=4, repeats=1)
    assert read == list(range(40))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "have no file: '000'"),
        (lambda path: path.with_suffix(".h5").touch(), "Several files"),
        (lambda path: np.save(path, np.ones((2, 4))), "000.npy: It has 4 features"),
        (lambda path: np.save(path, np.ones(3)), "000.npy: It must hold one matrix"),
        (lambda path: np.save(path, np.ones((0, 3))), "000.*empty"),
        (lambda path: np.save(path, np.full((1, 3), np.inf)), "000.npy holds infinity"),
        (lambda path: np.save(path, np.array([[{}] * 3])), "000.npy: "),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "000.npy: "),
    ],
)
def test_what_is_wrong_is_named(folder, change, message):
    change(folder / "000.npy")
    with pytest.raises(ValueError, match=message):
        mi.read_bags(folder)


def test_a_file_that_changes_later_is_noticed(folder):
    bags, _ = mi.read_bags(folder, in_memory=False)
    np.save(folder / "000.npy", np.ones((99, 3)))
    with pytest.raises(ValueError, match="has changed"):
        bags.load()


def test_without_a_table_and_from_the_command(folder, capsys):
    table = (folder / "labels.csv").rename(folder / "clinic.csv")
    bags, y = mi.read_bags(folder)
    assert (bags.ids.tolist(), y) == (sorted(IDS), None)
    with pytest.raises(ValueError, match="needs a table"):
        mi.read_bags(folder, label="label")
    assert main(["fit", str(folder), str(folder / "model"), "--labels", str(table), "--model", "citation_knn"]) == 0
    assert main(["predict", str(folder / "model"), str(folder)]) == 0
    assert "\n000," in capsys.readouterr().out


def one_file(folder, **arrays):
    with h5py.File(folder / "slide.h5", "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return folder


@pytest.mark.parametrize("name", ["features", "feats", "tiles/embedding"])
@pytest.mark.parametrize("in_memory", [None, False])
def test_features_with_a_first_axis_of_one_beside_coordinates(tmp_path, name, in_memory):
    one_file(tmp_path, **{name: ARRAYS[0][None], "coords": np.zeros((len(ARRAYS[0]), 2))})
    np.save(tmp_path / "then.npy", ARRAYS[1][None])
    assert_array_equal(mi.read_bags(tmp_path, in_memory=in_memory)[0].instances, np.vstack(ARRAYS[:2]))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"coords": (5, 2)}, "'coords' of shape .*no matrix of features"),
        ({"tiles/Coordinates": (5, 3), "ids": (5,)}, "no matrix of features"),
        ({"tile_xy_level0": (5, 2), "bbox": (5, 4), "labels": (5, 1), "mask": (9, 9)}, "no matrix of features"),
        ({"coords": (2, 50)}, "no matrix of features"),
        ({"tiles": (5, 2)}, "name the features' matrix with dataset="),
        ({"features": (2, 5, 8), "coords": (5, 2)}, r"the shape \(2, 5, 8\)"),
        ({"features": (8,), "coords": (5, 2)}, r"the shape \(8,\)"),
        ({"imgs": (5, 4, 4, 3), "corners": (5, 2)}, "name the features' matrix with dataset="),
    ],
)
def test_coordinates_are_never_features(tmp_path, shapes, message):
    with pytest.raises(ValueError, match=message):
        mi.read_bags(one_file(tmp_path, **{name: np.zeros(shape, int) for name, shape in shapes.items()}))
