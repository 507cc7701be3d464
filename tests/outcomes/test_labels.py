"""What labels say beside their values: which class is positive, in which order they come, and whose they are."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from tests.support import toy_bags

BAGS, Y = toy_bags()
STATUS = np.where(Y, "disease", "healthy")
IDS = [f"{k:03}" for k in range(40)]
NAMED = mi.Bags(BAGS, ids=IDS)
ONE_SIDED = [
    mi.MILogistic("noisy_or", quadratic=True),
    mi.MIWrapper(LogisticRegression(), "most_likely"),
    mi.IteratedAPR(),
    mi.EMDD(4, solver_steps=5),
    mi.MIBagging(mi.IteratedAPR(), 2),
]


@pytest.mark.parametrize("estimator", ONE_SIDED, ids=lambda estimator: type(estimator).__name__)
def test_a_rule_with_a_positive_class_says_when_it_guesses(estimator):
    with pytest.warns(UserWarning, match="'healthy' is taken as the positive one.*pos_label='disease'"):
        clone(estimator).fit(BAGS, STATUS)
    chosen = clone(estimator).set_params(pos_label="disease").fit(BAGS, STATUS)
    ordered = clone(estimator).fit(BAGS, pd.Categorical(STATUS, ["healthy", "disease"], ordered=True))
    assert (ordered.pos_label_, ordered.classes_.tolist()) == ("disease", ["disease", "healthy"])
    assert_array_equal(ordered.predict_proba(BAGS), chosen.predict_proba(BAGS))


@pytest.mark.parametrize("classes", [("No", "Yes"), ("neg", "pos"), ("0", "1"), ("non-responder", "responder"), (1, 2)])
def test_labels_that_say_which_is_positive_need_no_warning(classes):
    assert mi.IteratedAPR().fit(BAGS, np.array(classes)[Y]).pos_label_ == classes[1]


def test_cross_validation_warns_of_a_guess_and_keeps_a_stated_order():
    with pytest.warns(UserWarning, match="'healthy' is taken"):
        mi.cross_validate(mi.IteratedAPR(), BAGS, STATUS, cv=4, repeats=1)
    y = pl.Series(STATUS, dtype=pl.Enum(["healthy", "disease"]))
    ordered, plain = (mi.cross_validate(mi.IteratedAPR(), BAGS, each, 4, 1, scoring="recall") for each in (y, Y))
    assert ordered.pos_label == "disease"
    assert (ordered.error, ordered.further) == (plain.error, plain.further)


def proportional_odds(batch, y=None):
    coef = numpyro.sample("coef", dist.Normal(0, 3).expand([batch.n_features]).to_event(1))
    cuts = numpyro.sample(
        "cuts", dist.TransformedDistribution(dist.Normal(0, 3).expand([2]), dist.transforms.OrderedTransform())
    )
    numpyro.sample("y", dist.OrderedLogistic(batch.segment_mean(batch.dot(coef)), cuts), obs=y)


@pytest.mark.thorough
def test_a_users_model_sees_the_order_of_the_categories(tmp_path):
    grades = np.argsort(np.argsort([bag[:, 0].mean() for bag in BAGS])) // 14
    y = pd.Series(pd.Categorical.from_codes(grades, ["low", "medium", "high"], ordered=True))
    model, by_number = (mi.BagClassifier(proportional_odds).fit(BAGS, each) for each in (y, grades))
    assert (model.classes_.tolist(), model.class_order_.tolist()) == (["high", "low", "medium"], list(y.cat.categories))
    assert_allclose(model.predict_proba(BAGS), by_number.predict_proba(BAGS)[:, [2, 0, 1]])
    assert model.score(BAGS, y) > 0.9
    mi.save(model, tmp_path / "model")
    assert_array_equal(mi.load(tmp_path / "model", model=proportional_odds).predict(BAGS), model.predict(BAGS))
    folds = [(np.arange(30), np.arange(30, 40))]
    ours, theirs = (mi.cross_validate(model, BAGS, each, folds, scoring="f1_macro") for each in (y, grades))
    assert_allclose(ours.probabilities, theirs.probabilities[..., [2, 0, 1]])
    assert ours.further == pytest.approx(theirs.further)


@pytest.mark.parametrize("suffix", ["frame", "parquet"])
def test_the_order_survives_a_table(suffix, tmp_path):
    y = pd.Categorical(STATUS, ["healthy", "disease"], ordered=True)
    mi.write_bags(tmp_path / "bags.parquet", BAGS, y)
    read = mi.from_frame(NAMED.to_frame(label=y)) if suffix == "frame" else mi.read_bags(tmp_path / "bags.parquet")
    assert (read[1].tolist(), read[1].ordered, read[1].categories.tolist()) == (list(y), True, ["healthy", "disease"])


TAKERS = {
    "groups": lambda values: mi.cross_validate(mi.CitationKNN(), NAMED, Y, "loo", groups=values // 10).splits[0][1],
    "covariates": lambda values: mi.Bags(NAMED, covariates=values.to_frame("age")).covariates.age,
    "a dict of covariates": lambda values: mi.Bags(NAMED, covariates={"age": values, "k": range(40)}).covariates.age,
    "a column": lambda values: NAMED.to_frame(k=values).k.unique(),
    "a dict": lambda values: NAMED.to_frame(k=values.to_dict()).k.unique(),
    "instance ids": lambda values: pd.unique(
        mi.Bags(NAMED, instance_ids=values.map(lambda k: [k] * len(BAGS[k]))).instance_ids
    ),
}


@pytest.mark.parametrize("taker", TAKERS)
def test_everything_per_bag_is_matched_by_id(taker):
    values = pd.Series(range(40), pd.Index(IDS, name="slide")).iloc[::-1]
    found = list(TAKERS[taker](values))
    assert found == list(range(len(found)))
    with pytest.raises(ValueError, match=r"matches no bag id. It holds 39, 38, 37 .* ids are '000', '001'"):
        TAKERS[taker](values.set_axis(values.index.astype(int)))


def test_an_index_that_may_hold_ids_is_not_passed_over_in_silence():
    with pytest.warns(UserWarning, match="matches no bag id. It holds '000.svs'.*taken by position"):
        NAMED.describe(pd.Series(Y, [f"{name}.svs" for name in IDS]))
    with pytest.warns(UserWarning, match="holds the bags' ids in another order"):
        mi.Bags(BAGS[:3], ids=[7, 3, 5]).describe(pd.Series({3: 0, 5: 1, 7: 1}))
    as_floats = pd.Series([1, 0], pd.Index([3.0, 7.0], name="id"))
    assert mi.Bags(np.ones((2, 1, 1)), ids=[7, 3]).to_frame(y=as_floats).y.tolist() == [0, 1]


def test_a_series_of_bags_lends_its_index():
    y = pd.Series(Y, IDS).iloc[::-1]
    assert_array_equal(
        mi.CitationKNN().fit(pd.Series(BAGS, IDS), y).predict(BAGS), mi.CitationKNN().fit(BAGS, Y).predict(BAGS)
    )
    with pytest.raises(ValueError, match=r"y.loc\[bags.ids\]"):
        make_pipeline(mi.BagSummary(), LogisticRegression()).fit(NAMED, y)


def test_masked_labels_are_missing_and_a_wild_one_is_named():
    with pytest.raises(ValueError, match="missing, the first at position 1"):
        NAMED.describe(np.ma.masked_array(Y, np.arange(40) == 1))
    with pytest.warns(UserWarning, match="label at position 5 is -999"):
        mi.MIRegression(ridge=1).fit(BAGS, np.where(np.arange(40) == 5, -999, np.arange(40) % 7))


def test_classes_and_groups_that_differ_only_in_case():
    with pytest.warns(UserWarning, match="classes that differ only in case.*'Healthy', 'healthy'"):
        mi.CitationKNN().fit(BAGS, ["Healthy", *STATUS[1:]])
    with pytest.warns(UserWarning, match="groups have names that differ.*'p1', 'P1 '"):
        mi.CitationKNN().fit(BAGS, Y, groups=["p1", "P1 "] * 20)


@pytest.mark.parametrize("is_flat", [False, True])
def test_the_advice_on_labelled_instances_works(is_flat):
    bags, y = BAGS, [np.arange(len(bag)) < label for bag, label in zip(BAGS, Y, strict=True)]
    y = np.hstack(y) if is_flat else y
    with pytest.raises(ValueError, match="SemiMILogistic") as refusal:
        mi.CitationKNN().fit(bags, y)
    advice = str(refusal.value).partition(", pass ")[2].partition(" with your")[0]
    assert eval(advice, {"mi": mi, "bags": bags, "y": y}) == list(Y)


def test_the_advice_on_a_matrix_of_labels_works():
    matrix = np.column_stack([Y, 1 - Y, np.arange(40) % 2])
    with pytest.raises(ValueError, match=r"mi\.MultiOutput"):
        mi.CitationKNN().fit(BAGS, matrix)
    for wrap, model in ((OneVsRestClassifier, mi.CitationKNN()), (MultiOutputRegressor, mi.MIRegression(ridge=1))):
        for bags in (BAGS, NAMED):
            assert_allclose(wrap(model).fit(bags, matrix).predict(bags)[:, 0], model.fit(BAGS, Y).predict(BAGS))


def test_each_column_of_covariates_is_matched_on_its_own():
    ages = pd.Series(np.arange(40.0), IDS)
    given = {"backwards": ages[::-1], "listed": list(ages), "keyed": dict(ages[::-1]), "plain": pd.Series(ages.values)}
    assert_array_equal(mi.Bags(BAGS, ids=IDS, covariates=given).covariates, np.tile(ages, (4, 1)).T)


def test_ids_of_several_parts_are_matched():
    index = pd.MultiIndex.from_product([list("abcd"), range(10)], names=["patient", "slide"])
    bags, y = pd.Series(BAGS, index), pd.Series(Y, index)
    assert mi.Bags(bags).ids[1] == "a/1"
    assert_array_equal(mi.CitationKNN().fit(bags, y[::-1]).predict(BAGS), mi.CitationKNN().fit(BAGS, Y).predict(BAGS))


def test_an_index_that_lost_its_leading_zeros_is_noticed():
    with pytest.warns(UserWarning, match="another order"):
        mi.CitationKNN().fit(NAMED, pd.Series(Y)[::-1])


def test_an_ordered_site_says_when_text_has_no_order():
    with pytest.warns(UserWarning, match="state no order"):
        mi.BagClassifier(proportional_odds).fit(BAGS, np.array(["low", "medium", "high"])[np.arange(40) % 3])


def test_the_order_of_instances_labels_says_which_is_positive():
    y = [
        pd.Categorical(np.full(len(bag), own), ["healthy", "disease"], True)
        for bag, own in zip(BAGS, STATUS, strict=True)
    ]
    assert mi.SemiMILogistic("intercept", tol=1e-7).fit(BAGS, y).pos_label_ == "disease"
