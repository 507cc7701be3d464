"""A file may refer to a few functions, but loading calls none. Those named here are harmless."""

import io
import json
import zipfile

import numpy as np
import pytest
import sklearn
import skops.io
from numpy.testing import assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, SGDClassifier, TweedieRegressor
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.persistence import registry
from mi_prob.persistence.archive import FORMAT, VERSION
from tests.persistence.cases import PLAIN, Y

METRIC = "sklearn.metrics._classification.accuracy_score"


def schema_of(value):
    return json.loads(zipfile.Path(io.BytesIO(skops.io.dumps(value)), "schema.json").read_text())


def node(name, loader, identity=1, **parts):
    module, _, attribute = name.rpartition(".")
    return {"__module__": module, "__class__": attribute, "__loader__": loader, "__id__": identity, **parts}


def file_with(path, *learners, model=None):
    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        archive.writestr("schema.json", json.dumps(schema_of([]) | {"content": learners, "__id__": 99}))
    contents = {"format": FORMAT, "version": VERSION, "own": {}, "model": model or {"$": "skops", "index": -1}}
    with zipfile.ZipFile(path / "model", "w") as archive:
        archive.writestr("model.json", json.dumps(contents))
        archive.writestr("learners.skops", inner.getvalue())
    return path / "model"


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(METRIC, lambda *arguments: made.append(arguments))
    return made


@pytest.mark.parametrize("trusted", [[], [METRIC]])
@pytest.mark.parametrize("loader", ["ConstructorFromReduceNode", "ListNode", "SetNode", "DictNode", "LossNode"])
def test_a_function_is_no_constructor(loader, trusted, calls, tmp_path):
    nothing = node("builtins.list", "ListNode", 2, content=[])
    parts = {"key_types": nothing, "__reduce__": {"args": nothing}}
    content = {"ListNode": [], "SetNode": [], "DictNode": {}}.get(loader, nothing)
    with pytest.raises(ValueError, match=f"would call {METRIC}"):
        mi.load(file_with(tmp_path, node(METRIC, loader, content=content, **parts)), trusted=trusted)
    assert not calls


@pytest.mark.parametrize(
    "key_type", [node(METRIC, "TypeNode", 2), node("builtins.str", "TypeNode")], ids=["named", "id"]
)
def test_a_function_is_no_type_of_a_dicts_keys(key_type, calls, tmp_path):
    table = schema_of({"key": 1})
    table["key_types"]["content"] = [key_type]
    with pytest.raises(ValueError, match=f"would call {METRIC}"):
        mi.load(file_with(tmp_path, node(METRIC, "FunctionNode"), table))
    assert not calls


def test_a_known_class_is_filled_and_not_called(tmp_path):
    call = node("sklearn.model_selection._split.KFold", "ConstructorFromReduceNode", content=schema_of((3,)))
    with pytest.raises(ValueError, match=r"would call .*KFold"):
        mi.load(file_with(tmp_path, call))


def test_a_function_of_numpyros_is_no_constructor(tmp_path):
    with pytest.raises(ValueError, match="would call TruncatedNormal"):
        mi.load(file_with(tmp_path, model={"$": "numpyro", "name": "TruncatedNormal", "arguments": {}}))


def test_a_neighbour_of_a_known_name_is_not_trusted(tmp_path):
    name = "sklearn.model_selection._split.train_test_split"
    with pytest.raises(ValueError, match="not known to be safe"):
        mi.load(file_with(tmp_path, node(name, "FunctionNode")))


@pytest.mark.parametrize(
    "steps",
    [
        [SelectKBest(k=2), SGDClassifier(random_state=0)],
        [KNeighborsClassifier(algorithm="ball_tree", metric="canberra")],
        [TweedieRegressor()],
        [OneVsOneClassifier(LogisticRegression(class_weight={np.int64(0): 2}))],
        [GridSearchCV(KNeighborsClassifier(), {"p": [1, 2]}, cv=RepeatedStratifiedKFold(n_repeats=1), scoring="r2")],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_usual_learners_need_no_trust(steps, tmp_path):
    model = make_pipeline(mi.BagSummary("mean"), *steps).fit(PLAIN, 1 * (Y == "yes"))
    mi.save(model, tmp_path / "model")
    assert_array_equal(mi.load(tmp_path / "model").predict(PLAIN), model.predict(PLAIN))


def test_one_vs_one_is_no_wrapper_of_bags_but_older_files_may_name_it():
    assert registry.wrapper_key(OneVsOneClassifier(None)) is None
    assert registry.wrapper_type("sklearn_one_vs_one") is OneVsOneClassifier


def test_steps_that_request_metadata(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        learner = LogisticRegression().set_fit_request(sample_weight=True)
        model = make_pipeline(mi.BagSummary(), learner).fit(PLAIN, Y)
        mi.save(model, tmp_path / "model")
        loaded = mi.load(tmp_path / "model")
        assert_array_equal(loaded.predict_proba(PLAIN), model.predict_proba(PLAIN))
        assert sklearn.clone(loaded)[-1].get_metadata_routing().fit.requests == {"sample_weight": True}
        mi.save(mi.MILogistic().set_fit_request(groups=True), tmp_path / "model")
        assert mi.load(tmp_path / "model").get_metadata_routing().fit.requests["groups"] is True
