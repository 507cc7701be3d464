"""The warning about new bags that are unlike the training bags. Any other warning fails a test."""

import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.bags.stored import StoredRows
from tests.support import toy_bags

BAGS, Y = toy_bags()
NEW = toy_bags(seed=1)[0]
WRONG = [bag * [1, 1000, 1] for bag in NEW]


def cells(n_bags, seed, size=50):
    """Log intensities of six markers, each at a level of its own."""
    rng = np.random.default_rng(seed)
    return np.arange(1, 7) + rng.normal(0, 0.2, (n_bags, 1, 6)) + rng.normal(0, 0.5, (n_bags, size, 6))


def warning_of(call, *arguments):
    with pytest.warns(UserWarning, match="New bags are unlike the training bags") as caught:
        call(*arguments)
    [only] = caught
    assert only.filename == __file__
    return str(only.message)


def named(message):
    return set(re.findall(r"'(\w+)'", re.search(r"They differ in (.*?)\. ", message)[1]))


@pytest.mark.parametrize("n_bags", [1, 12])
@pytest.mark.parametrize(
    ("mistake", "features", "example"),
    [
        (lambda bags: bags * [1, 1, 1000, 1, 1, 1], {"x2"}, "'x2' is about"),
        (lambda bags: bags * [1, 1, 1, 1e-3, 1, 1], {"x3"}, "'x3' is about 0.00"),
        (lambda bags: bags * [1, np.nan, 1, 1, 1, 1], {"x1"}, "'x1' is missing"),
        (np.exp, {"x3", "x4", "x5"}, "in training"),
        (lambda bags: bags[..., ::-1], {"x0", "x1"}, "in training"),
    ],
    ids=["larger units", "smaller units", "missing", "no logarithm", "order"],
)
def test_usual_mistakes_are_named(mistake, features, example, n_bags):
    step, new = mi.BagSummary().fit(cells(60, 0)), cells(n_bags, 1)
    step.transform(new)
    message = warning_of(step.transform, mistake(new))
    assert f"({n_bags} of {n_bags})" in message
    assert named(message) == features if len(features) == 1 else named(message) >= features
    assert example in message


def test_one_bag_among_many_is_named():
    new = cells(30, 1)
    new[7, :, 4] -= 50
    message = warning_of(mi.BagSummary().fit(cells(60, 0)).transform, mi.Bags(new, ids=[f"s{k}" for k in range(30)]))
    assert "'s7' (1 of 30). They differ in the feature 'x4'. In bag s7" in message


def test_another_encoder_is_noticed_although_each_feature_keeps_its_range():
    rng = np.random.default_rng(0)
    embedded = rng.normal(size=(130, 1, 4)) @ rng.choice([-1, 1], (4, 32)) + rng.normal(size=(130, 10, 32))
    step = mi.BagSummary().fit(embedded[:100])
    step.transform(embedded[100:])
    assert "vary together" in warning_of(step.transform, embedded[100:] @ ortho_group.rvs(32, random_state=0))


def test_a_covariate_in_other_units_is_named():
    ages = np.linspace(30, 80, 40)
    step = mi.BagSummary().fit(mi.Bags(BAGS, covariates={"age": ages}))
    step.transform(mi.Bags(NEW, covariates={"age": np.r_[np.nan, 95, ages[2:]]}))
    assert "the covariate 'age'" in warning_of(step.transform, mi.Bags(NEW, covariates={"age": ages * 365}))


def test_a_nominal_feature_that_is_missing_is_named_once():
    frames = [pd.DataFrame({"a": bag[:, 0], "kind": np.where(bag[:, 1] > 2, "u", "v")}) for bag in cells(20, 0)]
    new = [frame.assign(kind=np.nan) for frame in frames]
    assert "in the feature 'kind'." in warning_of(mi.BagSummary().fit(frames).transform, new)


@pytest.mark.parametrize("size", [1, 3, 50, 2000])
def test_bags_of_another_size_are_usual(size):
    assert len(mi.BagSummary().fit(cells(60, 0)).transform(cells(40, 1, size))) == 40


def test_a_column_that_the_model_ignores_may_hold_anything():
    training, new = cells(60, 0), cells(10, 1)
    training[..., 0], training[..., 1] = 0.3, np.nan
    assert len(mi.BagSummary().fit(training).transform(new * [1e6, 1, 1, 1, 1, 1])) == 10


def test_bags_without_weight_are_not_what_is_usual():
    model = mi.CitationKNN().fit([*BAGS, *WRONG], np.r_[Y, Y], sample_weight=np.repeat([1, 0], 40))
    assert named(warning_of(model.predict, WRONG)) == {"x1"}


@pytest.mark.parametrize(
    "model",
    [
        mi.CitationKNN(),
        make_pipeline(mi.BagSummary(), LogisticRegression()),
        make_pipeline(mi.InstanceTransformer(), mi.InstanceTransformer(PCA(2)), mi.CitationKNN()),
        mi.MIBagging(make_pipeline(mi.BagSummary(), LogisticRegression()), 2),
        mi.MIStack(["mean_common", mi.CitationKNN()]),
    ],
    ids=["plain", "summary", "transformers", "bagging", "stack"],
)
def test_a_whole_warns_once_and_so_does_its_saved_file(model, tmp_path):
    mi.save(model.fit(BAGS, Y), tmp_path / "model")
    assert named(message := warning_of(model.predict, WRONG)) == {"x1"}
    assert warning_of(mi.load(tmp_path / "model").predict, WRONG) == message


@pytest.mark.parametrize(
    "model",
    [mi.MIBagging(mi.MIWrapper(LogisticRegression()), 2), mi.MIStack(["mean_common"])],
    ids=["bagging", "stack"],
)
def test_an_explanation_warns_once(model):
    assert named(warning_of(model.fit(BAGS, Y).explain, WRONG)) == {"x1"}


def test_empirical_bayes_warns():
    assert named(warning_of(mi.EmpiricalBayes().fit(BAGS).posterior, WRONG)) == {"x1"}


@pytest.mark.parametrize("model", [mi.CitationKNN(), make_pipeline(mi.BagSummary(), LogisticRegression())], ids=repr)
def test_the_librarys_folds_are_silent(model):
    halves = [(np.arange(40), np.arange(40, 80))]
    result = mi.cross_validate(
        model, [*BAGS, *WRONG], np.r_[Y, Y], cv=halves, scoring=lambda own, *data: own.score(*data)
    )
    assert len(result.scores) == 1


def test_bags_on_disk_get_the_warning_of_those_in_memory(tmp_path):
    for k, bag in enumerate(np.exp(cells(12, 1))):
        np.save(tmp_path / f"{k:02}.npy", bag)
    step, bags = mi.BagSummary().fit(cells(60, 0)), mi.read_bags(tmp_path, in_memory=False)[0]
    assert warning_of(step.transform, bags) == warning_of(step.transform, bags.load())


@pytest.mark.parametrize("shape", [(50, 6), (1, 50, 6)])
@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_the_check_reads_only_some_rows_of_each_file(suffix, shape, tmp_path, monkeypatch):
    for k, bag in enumerate(wrong := np.exp(cells(4, 1))):
        if suffix == "npy":
            np.save(tmp_path / f"{k}.npy", bag.reshape(shape))
        else:
            with h5py.File(tmp_path / f"{k}.h5", "w") as file:
                file["features"] = bag.reshape(shape)
    model, bags = mi.CitationKNN().fit(cells(40, 0), Y), mi.read_bags(tmp_path, in_memory=False)[0]
    monkeypatch.setattr(StoredRows, "_read", lambda *_: pytest.fail("A whole file was read."))
    assert warning_of(model._dataset, bags) == warning_of(model._dataset, mi.Bags(wrong, ids=bags.ids))


def test_an_older_file_has_no_check():
    model = mi.load(Path(__file__).parents[1] / "persistence/saved/format2/citation_knn.miprob")
    assert len(model.predict(WRONG)) == 40


def test_a_new_patient_is_no_surprise_after_many_bags_of_a_few():
    rng, patients = np.random.default_rng(0), np.arange(66) // 6
    bags = mi.Bags(rng.normal(size=(11, 1, 15))[patients] + rng.normal(0, 0.3, (66, 5, 15)), groups=patients)
    summary = mi.BagSummary().fit(bags[:60])
    assert len(summary.transform(bags[60:])) == 6
    assert "(6 of 6)" in warning_of(summary.transform, [255 * bag for bag in bags[60:]])
