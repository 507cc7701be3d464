"""Features and covariates that would mislead a model: padding, misspelled and new levels, and wild values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mi_prob as mi
from mi_prob.batch import Moments
from mi_prob.batch.outliers import wild_cells
from tests.support import SHARED, needs_shared, toy_bags

BAGS, Y = toy_bags()
COLUMNS = {
    "bag": ["a", "a", "b"],
    "label": ["yes", "yes", "no"],
    "x": [0.5, None, 2.0],
    "count": [1, None, 3],
    "flag": [True, None, False],
    "colour": ["red", None, "blue"],
    "site": ["n", "n", "s"],
}
MAKES = {
    "Polars": pl.DataFrame(COLUMNS),
    "Polars categories": pl.DataFrame(COLUMNS).cast({"colour": pl.Categorical, "label": pl.Categorical}),
    "Arrow": pa.table(COLUMNS),
    "pandas on Arrow": pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow's dictionary": pa.table(COLUMNS | {"colour": pa.array(COLUMNS["colour"]).dictionary_encode()}),
    "pandas's own missing value": pd.DataFrame(COLUMNS).convert_dtypes(),
}


@pytest.mark.parametrize("make", MAKES)
def test_frames_of_any_make(make):
    bags, y = mi.from_frame(MAKES[make], covariates="site")
    assert_array_equal(bags.instances, [[0.5, 1, 1, 1], [np.nan] * 4, [2, 3, 0, 0]])
    assert (bags.ids.tolist(), y.tolist(), bags.levels) == (["a", "b"], ["yes", "no"], {"colour": ("blue", "red")})
    assert mi.Bags([MAKES[make]]).levels["site"] == ("n", "s")
    assert mi.Bags(np.ones((3, 1, 1)), covariates=MAKES[make]).covariates["site"].tolist() == ["n", "n", "s"]
    assert mi.Bags.from_flat(MAKES[make], [2, 1]).feature_names == list(COLUMNS)


def test_frames_that_cannot_be_read_by_name():
    with pytest.raises(ValueError, match="Collect"):
        mi.from_frame(pl.LazyFrame(COLUMNS))
    with pytest.raises(ValueError, match="Give every bag as a DataFrame"):
        mi.Bags([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [1], "a": [2]}), np.ones((1, 2))])


def test_only_wholly_masked_rows_are_padding():
    mask = [[[0, 1], [1, 1], [0, 0]], [[1, 1], [1, 1], [0, 0]]]
    bags = mi.Bags(np.ma.masked_array(np.arange(12).reshape(2, 3, 2), mask))
    assert bags.sizes.tolist() == [2, 1]
    assert_array_equal(bags.instances, [[0, np.nan], [4, 5], [10, 11]])
    assert_array_equal(mi.Bags.from_flat(np.ma.masked_equal([[1, 9]], 9), [1]).instances, [[1, np.nan]])
    with pytest.raises(ValueError, match="Bag 0 is empty: all its rows are masked"):
        mi.Bags(np.ma.masked_all((1, 2, 2)))


@pytest.mark.parametrize(("value", "word"), [(0, "zeros"), (np.nan, "NaN")])
def test_padding_without_a_mask_is_warned_of(value, word):
    padded = np.array([np.pad(bag, [(0, 5 - len(bag)), (0, 0)], constant_values=value) for bag in BAGS])
    with pytest.warns(UserWarning, match=f"of the 40 bags end in rows of {word}"):
        mi.Bags(padded)
    assert len(mi.Bags(padded[:, [0, 4, 1, 2, 3]])) == 40


def test_levels_that_differ_only_in_case(tmp_path):
    frame = pd.DataFrame({"bag": [1, 1, 2, 2], "colour": ["red", "Red", "blue", "red"]})
    frame.to_csv(tmp_path / "bags.csv", index=False)
    for read in (
        lambda: mi.from_frame(frame),
        lambda: mi.read_bags(tmp_path / "bags.csv", nominal="colour"),
        lambda: mi.Bags([frame]),
        lambda: mi.Bags(np.ones((4, 1, 1)), covariates=frame),
    ):
        with pytest.warns(UserWarning, match="'colour' has levels that differ only in case.*'red', 'Red'"):
            read()
    assert mi.from_frame(frame.astype({"colour": "category"}))[0].levels == {"colour": ("Red", "blue", "red")}


def test_a_level_that_only_the_held_out_bags_have(tmp_path):
    frames = [pd.DataFrame({"x": bag[:, 0], "kind": "odd" if k == 39 else "pq"[k % 2]}) for k, bag in enumerate(BAGS)]
    bags = mi.Bags(frames)
    mi.save(mi.CitationKNN().fit(bags[:30], Y[:30]), tmp_path / "model")
    model = mi.load(tmp_path / "model")
    model.predict(bags[30:39])
    with pytest.warns(UserWarning, match="feature 'kind' has levels that training lacked.*'odd'"):
        model.predict(bags[30:])
    with pytest.warns(UserWarning, match="covariate 'site' has levels that training lacked.*'w'"):
        mi.BagSummary().fit(mi.Bags(BAGS[:2], covariates={"site": ["n", "s"]})).transform(
            mi.Bags(BAGS[:1], covariates={"site": ["w"]})
        )
    # In cross-validation a fold is expected to lack a rare level.
    assert mi.cross_validate(mi.MIWrapper(LogisticRegression()), bags, Y, cv=4, repeats=1).error < 1


def wild(bags):
    bags = mi.Bags(bags)
    return wild_cells(Moments.of(bags.instances, bags.sizes))


def test_several_wild_values_in_small_bags_and_one_in_a_large_bag():
    cube = np.random.default_rng(0).normal(size=(60, 5, 3))
    cube[[4, 9, 11], 0, 2] = [-999, 9999, 999]
    assert sorted(wild(cube)) == [(4, 2), (9, 2), (11, 2)]
    cube = np.random.default_rng(0).normal(size=(30, 1000, 2))
    cube[7, 0, 0] = 999
    assert wild(cube) == [(7, 0)]


def test_a_wild_covariate_and_a_wild_bag_without_weight():
    ages = np.where(np.arange(40) == 3, 999, np.arange(30, 70))
    with pytest.warns(UserWarning, match="Bag 3 holds 999 in covariate 'age'"):
        mi.MILogistic("geometric").fit(mi.Bags(BAGS, covariates={"age": ages}), Y)
    assert mi.CitationKNN().fit([BAGS[0] * 1e6, *BAGS[1:]], Y, 1.0 * (np.arange(40) > 0)).converged_


def test_cross_validation_judges_all_bags_once_and_not_each_fold():
    """Bag 1 bridges the gap to bag 0, but not in the fold that tests it."""
    steps = [BAGS[0] * 0 + 50, BAGS[1] * 0 + 10, *BAGS[2:]]
    assert wild(steps[2:] + steps[:1]) and not wild(steps)
    mi.cross_validate(mi.CitationKNN(), steps, Y, cv=[(np.delete(np.arange(40), 1), [1])])
    with pytest.warns(UserWarning, match="Bag 0 holds 999") as said:
        mi.cross_validate(mi.CitationKNN(), [BAGS[0] * 0 + 999, *BAGS[1:]], Y, cv=4, repeats=1)
    assert len(said) == 1


def test_skewed_heavy_tailed_and_sparse_features_are_seldom_wild():
    rng, shape = np.random.default_rng(0), (60, 5, 1000)
    for cube in (
        rng.lognormal(size=shape),
        rng.standard_t(3, shape),
        rng.exponential(size=shape) * (rng.random(shape) < 0.02),
    ):
        assert len({column for _, column in wild(cube)}) <= 2


@needs_shared
def test_no_public_set_has_a_wild_value():
    paths = sorted((SHARED / "bags").glob("*.npz"))
    assert len(paths) > 10
    for path in paths:
        with np.load(path) as data:
            assert wild(mi.Bags.from_flat(data["X"], np.bincount(data["bag"]))) == []


def test_labels_without_noise_reach_its_floor():
    with pytest.warns(UserWarning, match="fitted exactly, so the noise lies on its floor"):
        mi.MIRegression(ridge=0).fit(BAGS, [bag[:, 0].mean() for bag in BAGS])
