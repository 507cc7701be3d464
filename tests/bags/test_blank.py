"""Bags of nothing but NaN."""

import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.impute import SimpleImputer

import mi_prob as mi
from mi_prob.bags import stored
from mi_prob.bags.blank import allowing_blank
from mi_prob.study.bag_sizes import of_one_size
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
IDS = [f"s{k:02}" for k in range(len(Y))]
BLANK = [bag * np.nan if k == 3 else bag for k, bag in enumerate(ARRAYS)]
ESTIMATORS = [mi.MILogistic(), mi.MIRegression(), mi.MIStack(), mi.MIPrototypes(), mi.TLD(), mi.EmpiricalBayes()]
ESTIMATORS += [mi.CitationKNN(), mi.MIWrapper(), mi.BagSummary(), mi.InstanceTransformer(SimpleImputer())]


def on_disk(folder, arrays):
    for name, bag in zip(IDS, arrays, strict=True):
        np.save(folder / f"{name}.npy", bag)
    return mi.read_bags(folder, in_memory=False)[0]


@pytest.fixture(scope="module", params=["memory", "disk"])
def bags(request, tmp_path_factory):
    return mi.Bags(BLANK, ids=IDS) if request.param == "memory" else on_disk(tmp_path_factory.mktemp("bags"), BLANK)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_a_fit_names_the_bag(estimator, bags):
    with pytest.raises(ValueError, match="Bag s03 holds nothing but missing values"):
        estimator.fit(bags, Y)


def test_predictions_and_folds_name_the_bag_and_the_advice_works(bags):
    model = mi.CitationKNN().fit(ARRAYS, Y)
    imputer = mi.InstanceTransformer(SimpleImputer()).fit(ARRAYS)
    for use in (model.predict, imputer.transform, lambda bags: mi.cross_validate(mi.MILogistic(), bags, Y)):
        with pytest.raises(ValueError, match=r"Bag s03 .*bags\[bags.ids != 's03'\]"):
            use(bags)
    assert model.predict(bags[bags.ids != "s03"]).tolist() == np.delete(model.predict(ARRAYS), 3).tolist()


def test_its_probabilities_are_nan_and_the_others_keep_theirs(bags):
    model = mi.CitationKNN().fit(ARRAYS, Y)
    expected = model.predict_proba(ARRAYS)
    expected[3] = np.nan
    for chosen in (slice(None), slice(3, 4)):
        with pytest.warns(UserWarning, match="Bag s03 holds nothing.*are NaN"):
            np.testing.assert_allclose(model.predict_proba(bags[chosen]), expected[chosen])


def test_one_number_is_enough(tmp_path):
    arrays = [np.full((3, 3), np.nan), *ARRAYS[1:]]
    arrays[0][-1, -1] = 7
    for bags in (arrays, on_disk(tmp_path, arrays)):
        assert np.asarray(mi.BagSummary("max").fit_transform(bags))[0, 2] == 7


def test_only_the_models_features_count():
    frames = [pd.DataFrame(bag, columns=list("abc")) for bag in ARRAYS]
    with pytest.raises(ValueError, match="The bags 0, 1 hold nothing"):
        mi.BagSummary().fit(frames).transform([(frame * np.nan).assign(d=1) for frame in frames[:2]])


def test_a_blank_slide_among_a_patients_others(tmp_path):
    values = np.array([[np.nan], [1], [2], [np.nan]])
    assert mi.BagSummary().fit(mi.Bags.from_flat(values, [4], slides=list("abab"))).n_features_in_ == 1
    with pytest.raises(ValueError, match="Slide a of bag 0 holds nothing"):
        mi.BagSummary().fit(mi.Bags.from_flat(values, [4], slides=list("abba")))
    on_disk(tmp_path, BLANK)
    pd.DataFrame({"bag": np.arange(40) // 2, "file": IDS}).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(ValueError, match="Slide s03 of bag 1 holds nothing"):
        mi.BagSummary().fit(mi.read_bags(tmp_path, slide="file", in_memory=False)[0])


def test_a_file_is_looked_at_once(tmp_path, monkeypatch):
    bags, looks, original = on_disk(tmp_path, ARRAYS), [], stored._is_blank
    monkeypatch.setattr(stored, "_is_blank", lambda *given: looks.append(given[1]) or original(*given))
    mi.BagSummary().fit(bags[:30]).transform(bags)
    assert len(looks) == 40


@pytest.mark.thorough
def test_a_bag_without_trials_is_estimated_from_the_others():
    successes, trials = [1, 9, 4, 15, 2, 0], [20, 20, 20, 20, 20, 0]
    model = mi.EmpiricalBayes("beta_binomial")
    estimates = model.fit_transform(successes, trials=trials).ravel()
    assert estimates[:5] == pytest.approx(model.fit_transform(successes[:5], trials=trials[:5]).ravel(), abs=1e-3)
    assert estimates[2] < estimates[5] < estimates[1]


def test_a_sample_of_a_bags_rows_may_happen_to_be_blank():
    bags = mi.Bags([[[1.0]], [[2.0]] + [[np.nan]] * 999])
    assert np.asarray(mi.BagSummary("mean").fit_transform(of_one_size(bags, np.random.default_rng(0)))).tolist() == [
        [1],
        [1],
    ]


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
def test_a_saved_posterior_opens_whatever_became_of_its_training_bags(tmp_path):
    for name, bag in zip(IDS, BLANK, strict=True):
        zarr.create_array(tmp_path / f"{name}.zarr", data=bag, attributes={"markers": list("abc")})
    bags = allowing_blank(mi.read_bags(tmp_path, drop="b", in_memory=False)[0])
    model = mi.MILogistic("geometric", inference=mi.Laplace(50)).fit(bags, Y)
    mi.save(model, tmp_path / "model")
    labels = mi.load(tmp_path / "model").sample_posterior_predictive(random_state=0)
    assert np.array_equal(labels, model.sample_posterior_predictive(random_state=0))
    shutil.rmtree(tmp_path / "s00.zarr")
    assert np.array_equal(mi.load(tmp_path / "model").coef_, model.coef_)
