import hashlib
import json
import re
import runpy
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import mi_prob as mi
from mi_prob.bags.stored import StoredRows
from mi_prob.persistence import archive, registry
from mi_prob.persistence.reading import Reader
from mi_prob.persistence.writing import Writer
from tests.persistence.cases import CASES, OWN, PLAIN, SAVED, Y, fit, outputs

FILES = sorted(SAVED.glob("format*/*.miprob"))
LATEST = f"format{archive.VERSION}"
SAMPLE = SAVED / LATEST / "citation_knn.miprob"
# These stored answers hold noise. Their release found a bag's distance from the axes, which here is 0, as the root of a
# rounding error, up to 4e-8. Its coefficient has a prior sd of 8, so a draw's log-odds are off by up to 1e-6.
NOISY = {("format1", "prototypes"): 1e-6}


def rewritten(tmp_path, change, source=SAMPLE):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "changed", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()) if name == "model.json" else old.read(name))
    return tmp_path / "changed"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_release_say_what_they_did(path, tmp_path):
    own = OWN.get(path.stem, {})
    found = outputs(path.stem, model := mi.load(path, **own))
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(found[method], expected, rtol=NOISY.get((path.parent.name, path.stem), 1e-7), atol=1e-9)
    mi.save(model, tmp_path / "again")
    assert outputs(path.stem, mi.load(tmp_path / "again", **own)) == found


def test_the_saved_files_cover_all_that_a_file_may_name():
    text = "".join(zipfile.Path(path, "model.json").read_text() for path in FILES if path.parent.name == LATEST)
    assert [key for key in [*registry.ESTIMATORS, *registry.VALUES] if f'"type": "{key}"' not in text] == []


def test_a_file_names_no_private_class_or_field(tmp_path):
    for path in SAVED.glob("format1/*.miprob"):
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            mi.save(mi.load(path, **OWN.get(path.stem, {})), tmp_path / "model")
        text = zipfile.Path(tmp_path / "model", "model.json").read_text()
        assert re.findall(r'"_\w+"', text) == []
        assert {kind for kind in re.findall(r'"type": "(\w+)"', text) if "sklearn" not in kind} <= set(mi.__all__)


def test_the_files_of_format_1_are_as_their_release_wrote_them():
    contents = b"".join(path.read_bytes() for path in FILES if path.parent.name == "format1")
    assert hashlib.sha256(contents).hexdigest().startswith("c3315961c1b3524386af9076ab58600a")


@pytest.mark.parametrize("source", [SAVED / "format1" / "changed_after_fit.model", None], ids=["format 1", "now"])
def test_parameters_that_were_set_after_the_fit_do_not_change_the_loaded_model(source, tmp_path):
    model = mi.MILogistic("noisy_or", quadratic=True, ridge=2 if source else None).fit(PLAIN, Y)
    expected = model.set_params(ridge=None).predict_proba(PLAIN)
    mi.save(model.set_params(pooling="geometric", quadratic=False, pos_label="no"), tmp_path / "model")
    mi.save(mi.load(source or tmp_path / "model"), tmp_path / "again")
    loaded = mi.load(tmp_path / "again")
    assert loaded.get_params() == model.get_params()
    assert_allclose(loaded.predict_proba(PLAIN), expected, atol=1e-6)


def test_scikit_learns_private_classes_are_needed_only_by_files_that_hold_them(tmp_path, monkeypatch):
    mi.save(CalibratedClassifierCV(mi.CitationKNN(), cv=2).fit(PLAIN, Y), tmp_path / "model")
    monkeypatch.delattr("sklearn.calibration._CalibratedClassifier")
    monkeypatch.delattr("sklearn.metrics._scorer._PassthroughScorer")
    assert "CitationKNN" in runpy.run_path(registry.__file__)["ESTIMATORS"]
    assert mi.load(SAMPLE).n_citers == 4
    with pytest.raises(ImportError, match="_CalibratedClassifier, which this version"):
        mi.load(tmp_path / "model")


@pytest.mark.thorough
def test_a_new_process_gets_the_same_from_fresh_fits(tmp_path):
    expected = {}
    for name in CASES:
        expected[name] = outputs(name, model := fit(name))
        mi.save(model, tmp_path / name)
    code = (
        "import json, sys, mi_prob as mi; from tests.persistence.cases import CASES, OWN, outputs;"
        "print(json.dumps({n: outputs(n, mi.load(f'{sys.argv[1]}/{n}', **OWN.get(n, {}))) for n in CASES}))"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[2], capture_output=True)
    found = json.loads(done.stdout)
    for name in CASES:
        # A summary adds up draws, and a loaded array may lie in memory in another order.
        assert_allclose(found[name].pop("summary", 0), expected[name].pop("summary", 0), rtol=1e-13)
    assert found == expected


@pytest.mark.arviz
def test_a_posterior_comes_back_whole():
    model = mi.load(SAVED / "format1" / "logistic_nuts.miprob")
    assert model.idata_.posterior["coef"].shape == (2, 20, 4)
    assert model.idata_.log_likelihood["y"].coords["bag"].to_numpy().tolist()[:2] == ["m0", "m1"]
    assert model.diagnose().r_hat == model.diagnose().parameters.r_hat.max() > 1
    assert set(model.sample_posterior_predictive().ravel()) == {"no", "yes"}


@pytest.mark.parametrize(
    "model",
    [
        mi.MIWrapper(ExtraTreesClassifier(2)),
        mi.MIWrapper(HistGradientBoostingClassifier(max_iter=2)),
        mi.MIWrapper(KNeighborsClassifier()),
        mi.MIAdaBoost(n_estimators=2),
        GridSearchCV(mi.CitationKNN(), {"n_citers": [1, 2]}, cv=StratifiedKFold(2), scoring="roc_auc"),
        GridSearchCV(mi.CitationKNN(), {"n_citers": [1, 2]}, cv=2),
        TunedThresholdClassifierCV(mi.CitationKNN(), cv=2),
        make_pipeline(make_union(mi.BagSummary("min"), mi.BagSummary("max")), LogisticRegression()),
        OneVsRestClassifier(mi.CitationKNN()),
        CalibratedClassifierCV(mi.CitationKNN(), cv=2),
    ],
    ids=repr,
)
def test_scikit_learn_inside_and_around(model, tmp_path):
    mi.save(model.fit(PLAIN, Y), tmp_path / "model")
    assert_array_equal(mi.load(tmp_path / "model").predict_proba(PLAIN), model.predict_proba(PLAIN))


@pytest.mark.parametrize(
    "prior",
    [
        dist.Laplace(0, np.array([1.0, 2, 3])).to_event(1),
        dist.TruncatedNormal(0, 1, low=0),
        dist.MultivariateNormal(np.zeros(3), np.eye(3) + 1),
        dist.TransformedDistribution(dist.Normal(0, 1), dist.transforms.AffineTransform(-1.0, 2.0)),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_priors_keep_their_density(prior, tmp_path):
    mi.save(mi.MILogistic(prior=prior), tmp_path / "model")
    assert_allclose(mi.load(tmp_path / "model").prior.log_prob(np.ones(3)), prior.log_prob(np.ones(3)), rtol=1e-6)


def test_own_code_is_asked_for_by_name():
    with pytest.raises(ValueError, match=r"load\(path, pooling=own_rule\)"):
        mi.load(SAVED / "format1" / "own_rule.miprob")
    with pytest.raises(ValueError, match="no place for 'pooling'"):
        mi.load(SAMPLE, pooling=print)


@pytest.mark.parametrize("source", sorted(SAVED.glob("format*/citation_knn.miprob")), ids=lambda path: path.parent.name)
@pytest.mark.parametrize("change", [('"CitationKNN"', '"os.system"'), ('"converged_"', '"predict"')])
def test_a_file_cannot_name_other_code(source, change, tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        mi.load(rewritten(tmp_path, lambda text: text.replace(*change), source))


def test_code_inside_a_wrapped_estimator_needs_trust(tmp_path):
    model = mi.MIWrapper(make_pipeline(FunctionTransformer(np.tanh), LogisticRegression())).fit(PLAIN, Y)
    model.estimator_[0].func = lambda x: x
    with pytest.raises(ValueError, match="no file can refer to"):
        mi.save(model, tmp_path / "model")
    model.estimator_[0].func = json.dumps
    with pytest.warns(UserWarning, match="will need trusted"):
        mi.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"trusted=\['json.dumps'\]"):
        mi.load(tmp_path / "model")
    assert mi.load(tmp_path / "model", trusted=["json.dumps"]).estimator_[0].func is json.dumps


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        mi.load(rewritten(tmp_path, lambda text: re.sub(r'"version": \d+', '"version": 99', text)))


def test_damage_is_reported_or_harmless(tmp_path):
    whole, expected, refused = SAMPLE.read_bytes(), mi.load(SAMPLE).predict_proba(PLAIN), 0
    flipped = [whole[:k] + bytes([whole[k] ^ 16]) + whole[k + 1 :] for k in range(0, len(whole), 23)]
    for contents in [b"", b"bag,x\n", whole[:-30], *flipped]:
        (tmp_path / "model").write_bytes(contents)
        try:
            assert_array_equal(mi.load(tmp_path / "model").predict_proba(PLAIN), expected)
        except ValueError as error:
            refused += 1
            assert "model is damaged" in str(error)
    assert refused > len(flipped) / 2


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left")

    (tmp_path / "model").write_text("old")
    model = mi.load(SAMPLE)
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        mi.save(model, tmp_path / "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


@pytest.mark.parametrize(
    ("model", "n_classes", "most_for_svm"),
    [(mi.MIAdaBoost(n_estimators=4), 2, 0), *((mi.MIWrapper(), n, most) for n in (2, 4) for most in (0, 999))],
)
def test_a_default_learner_is_saved_without_scikit_learns_objects(
    model, n_classes, most_for_svm, tmp_path, monkeypatch
):
    monkeypatch.setattr("mi_prob.classic.wrapper._MOST_FOR_SVM", most_for_svm)
    fitted = clone(model).fit(PLAIN, np.arange(24) % n_classes)
    mi.save(fitted, tmp_path / "model")
    assert "learners.skops" not in zipfile.ZipFile(tmp_path / "model").namelist()
    new = np.random.default_rng(0).normal(size=(50, 2, 3))
    assert_allclose(mi.load(tmp_path / "model").predict_instances(new), fitted.predict_instances(new), atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["wrapper", "adaboost_under_sklearn_1.6"])
def test_a_default_learner_of_format_1_needs_none_of_scikit_learns_methods(name, monkeypatch):
    monkeypatch.setattr("sklearn.svm.SVC.decision_function", None)
    monkeypatch.setattr("sklearn.pipeline.Pipeline.predict", None)
    path = SAVED / "format1" / (f"{name}.miprob" if name == "wrapper" else f"{name}.model")
    expected = json.loads(path.with_suffix(".json").read_text())["predict_proba"]
    assert_allclose(mi.load(path).predict_proba(PLAIN[:5]).ravel(), expected)


def test_an_older_point_estimate_says_that_its_intervals_lack_the_means_error():
    model = mi.load(SAVED / "format1" / "meta_analysis.miprob")
    with pytest.warns(UserWarning, match="too narrow. Refit it"):
        model.posterior(PLAIN, standard_errors=0.5)


def test_bags_on_disk_keep_the_columns_that_were_chosen():
    rows = StoredRows(("a.fcs",), np.array([3]), 2, True, None, columns=("CD4", "CD3"))
    node = (writer := Writer()).write(rows, "rows")
    assert Reader(writer.arrays.__getitem__, [], {}).read(node).columns == ("CD4", "CD3")
