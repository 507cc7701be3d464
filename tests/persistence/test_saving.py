import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import mi_prob as mi
from mi_prob.persistence import archive, registry
from tests.persistence.cases import CASES, OWN, PLAIN, SAVED, Y, fit, outputs

FILES = sorted(SAVED.glob("format*/*.miprob"))
SAMPLE = SAVED / "format1" / "citation_knn.miprob"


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
        assert_allclose(found[method], expected, rtol=1e-7, atol=1e-9)
    mi.save(model, tmp_path / "again")
    assert outputs(path.stem, mi.load(tmp_path / "again", **own)) == found


def test_the_saved_files_cover_all_that_a_file_may_name():
    text = "".join(zipfile.Path(path, "model.json").read_text() for path in FILES)
    keys = [*registry.ESTIMATORS, *registry.RECORDS, *(key for key in registry.OBJECTS if "sklearn" not in key)]
    assert [key for key in keys if f'"type": "{key}"' not in text] == ["stored_rows"]  # It holds paths.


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


def test_a_file_cannot_name_other_code(tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        mi.load(rewritten(tmp_path, lambda text: text.replace('"CitationKNN"', '"os.system"')))
    with pytest.raises(ValueError, match="damaged"):
        mi.load(rewritten(tmp_path, lambda text: text.replace('"converged_"', '"predict"')))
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


def test_a_newer_version_is_refused_and_an_older_one_migrated(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        mi.load(rewritten(tmp_path, lambda text: text.replace('"version": 1', '"version": 99')))
    monkeypatch.setitem(archive.MIGRATIONS, 0, lambda contents: contents | {"model": contents["old"]})
    older = rewritten(tmp_path, lambda text: text.replace('"version": 1', '"version": 0').replace('"model":', '"old":'))
    assert mi.load(older).n_citers == 4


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
