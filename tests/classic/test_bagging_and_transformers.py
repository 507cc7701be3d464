import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, VotingClassifier
from sklearn.feature_selection import RFE, SelectKBest, f_classif
from sklearn.model_selection import cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import get_tags

import mi_prob as mi
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
BAGS, NEW = mi.Bags(ARRAYS), toy_bags(seed=1)[0]


@pytest.mark.parametrize("member", [mi.CitationKNN(), make_pipeline(mi.BagSummary(), SVC())], ids=["ours", "pipeline"])
def test_members_fit_their_samples_and_the_majority_decides(member):
    model = mi.MIBagging(member).fit(BAGS, Y)
    votes = np.array([member.fit(BAGS[sample], Y[sample]).predict(NEW) for sample in model.estimators_samples_])
    assert len({tuple(row) for row in votes}) == 5
    assert_array_equal(model.predict(NEW), votes.mean(axis=0) > 0.5)


def test_the_soft_vote_and_the_out_of_bag_score():
    model = mi.MIBagging(mi.CitationKNN(), 4, voting="soft", oob_score=True).fit(BAGS, Y)
    each = np.array([member.predict_proba(BAGS) for member in model.estimators_])
    assert_allclose(model.predict_proba(BAGS), each.mean(axis=0))
    seen = np.array([np.isin(np.arange(40), sample) for sample in model.estimators_samples_])
    expected = np.ma.array(each[..., 1], mask=seen).mean(axis=0)
    assert expected.mask.any()
    assert_allclose(model.oob_decision_function_[:, 1], expected.filled(np.nan))
    assert model.oob_score_ == pytest.approx(((expected > 0.5) == Y).mean())


def test_every_sample_has_the_rare_class_and_the_members_positive_class_holds():
    y = np.where(np.arange(40) == 0, "active", "inactive")
    model = mi.MIBagging(mi.CitationKNN(pos_label="active"), 20).fit(BAGS, y)
    assert all(0 in sample and len(sample) == 40 for sample in model.estimators_samples_)
    assert model.pos_label_ == "active"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mi.MIBagging(SVC()), r"MIWrapper\(SVC\(\)\)"),
        (mi.MIBagging(ExtraTreesClassifier()), "classifies instances"),
        (mi.MIBagging(mi.CitationKNN), "classifier of bags"),
        (mi.MIBagging(voting="mean"), "voting"),
        (mi.MIBagging(make_pipeline(mi.BagSummary(), SVC()), voting="soft"), "needs probabilities"),
        (mi.BagSummary(["mean", "median"]), "statistics must be"),
        (mi.InstanceTransformer(SVC()), "transformer must be"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(BAGS, Y)


def test_summaries_against_pandas():
    frames = [pd.DataFrame(np.where(bag > 1.2, np.nan, bag), columns=list("abc")) for bag in ARRAYS]
    frames[0]["a"] = np.nan
    bags = mi.Bags(frames, covariates={"age": np.arange(40.0)})
    table = mi.BagSummary().set_output(transform="pandas").fit_transform(bags)
    groups = pd.concat(frames, keys=range(40)).groupby(level=0)
    fill = groups.mean().mean()
    for name in ("mean", "min", "max"):
        assert_allclose(table.filter(like=f"_{name}"), groups.agg(name).fillna(fill))
    assert_allclose(table.filter(like="_std"), groups.std(ddof=0).fillna(0), atol=1e-12)
    assert_allclose(table[["size", "age"]], np.column_stack([bags.sizes, np.arange(40)]))


def test_instances_are_transformed_and_the_bags_stay():
    bags = mi.Bags(ARRAYS, ids=np.arange(40) + 100, feature_names=list("abc"), covariates={"age": np.arange(40.0)})
    reduced = mi.InstanceTransformer(PCA(2)).fit_transform(bags)
    assert_allclose(reduced.instances, PCA(2).fit_transform(bags.instances))
    assert_array_equal([reduced.sizes, reduced.ids, reduced.covariates.age], [bags.sizes, bags.ids, np.arange(40)])
    best = f_classif(bags.instances, np.repeat(Y, bags.sizes))[0].argmax()
    assert mi.InstanceTransformer(SelectKBest(k=1)).fit_transform(bags, Y).feature_names == ["abc"[best]]
    nameless = make_pipeline(FunctionTransformer(np.abs), StandardScaler())
    assert not mi.InstanceTransformer(nameless).fit_transform(bags).has_feature_names


def test_pipelines_cross_validate():
    models = {
        "summaries": make_pipeline(mi.BagSummary(["min", "max"]), StandardScaler(), SVC(kernel="poly", coef0=1)),
        "reduced": make_pipeline(mi.InstanceTransformer(PCA(2)), mi.CitationKNN()),
    }
    assert (mi.compare(models, BAGS, Y, cv=4, repeats=2).error < 0.45).all()


def test_a_member_that_would_drop_weights_never_sees_the_other_bags():
    member = CalibratedClassifierCV(make_pipeline(mi.BagSummary(), ExtraTreesClassifier(5)), cv=3, ensemble=False)
    noise = np.random.default_rng(0).normal(size=(40, 2, 3))
    assert mi.MIBagging(member, oob_score=True).fit(noise, Y).oob_score_ < 0.75


def test_members_may_be_wrapped_by_scikit_learn():
    y = np.where(Y, "active", "inactive")
    vote = VotingClassifier([("near", mi.CitationKNN()), ("mean", mi.CitationKNN(distance="mean"))], voting="soft")
    for member in (vote, OneVsRestClassifier(mi.CitationKNN())):
        assert mi.MIBagging(member, 3, pos_label="active").fit(BAGS, y).score(BAGS, y) > 0.7
    steps = make_pipeline(mi.InstanceTransformer(), mi.IteratedAPR()).set_output(transform="pandas")
    model = mi.MIBagging(steps, 1, pos_label="active").fit(BAGS, y)
    assert model.estimators_[0][-1].pos_label_ == "active"
    assert [scores.max() > 0.5 for scores in model.predict_instances(NEW)] == list(model.predict(NEW) == "active")


class Recording(StandardScaler):
    def fit(self, X, y=None):
        self.labels_ = y
        return super().fit(X)


TIMES = pd.DataFrame({"time": 1.0 + np.arange(40), "event": np.arange(40) % 4 > 0})
OWN_LABELS = [np.arange(size) % 2 for size in BAGS.sizes]
SEVERAL = np.c_[Y, 1 - Y, np.arange(40) % 2]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (TIMES, TIMES[["event", "time"]].to_records(index=False).repeat(BAGS.sizes)),
        (OWN_LABELS, np.concatenate(OWN_LABELS)),
        (SEVERAL, SEVERAL.repeat(BAGS.sizes, axis=0)),
        (pd.DataFrame(SEVERAL), SEVERAL.repeat(BAGS.sizes, axis=0)),
        (pd.DataFrame({"y": Y}), Y.repeat(BAGS.sizes)),
    ],
    ids=["survival", "instances", "several", "table", "one column"],
)
def test_a_transformer_gives_each_instance_its_label_of_any_kind(y, expected):
    assert_array_equal(mi.InstanceTransformer(Recording()).fit(BAGS, y).transformer_.labels_, expected)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (mi.MISurvival(ridge=1), TIMES),
        pytest.param(mi.SemiMILogistic("intercept"), OWN_LABELS, marks=pytest.mark.thorough),
    ],
    ids=["survival", "instances"],
)
def test_a_model_after_a_transformer_is_the_model_of_the_transformed_bags(model, y):
    pipeline = make_pipeline(mi.InstanceTransformer(PCA(3)), clone(model)).fit(BAGS, y)
    reduced = pipeline[0].transform(BAGS)
    assert pipeline.score(BAGS, y) == clone(model).fit(reduced, y).score(reduced, y)
    assert len(mi.cross_validate(pipeline, BAGS, y, cv=4, repeats=1).scores) == 4


@pytest.mark.parametrize("transformer", [mi.BagSummary(), mi.InstanceTransformer(), mi.EmpiricalBayes()], ids=repr)
def test_a_transformers_tags_say_what_it_takes(transformer):
    tags, bags = get_tags(transformer).input_tags, np.array([bag[:2] for bag in ARRAYS])
    assert (tags.two_d_array, tags.three_d_array, tags.allow_nan) == (False, True, True)
    bags[0, 0, 0] = np.nan
    assert len(transformer.fit_transform(bags)) == 40
    with pytest.raises(ValueError, match="bag"):
        transformer.fit(bags[:, 1])


def test_an_instance_transformer_takes_what_its_transformer_does():
    assert not get_tags(mi.InstanceTransformer(PCA())).input_tags.allow_nan
    assert get_tags(mi.InstanceTransformer(RFE(SVC()))).target_tags.required


@pytest.mark.parametrize("y", [SEVERAL, SEVERAL.tolist(), pd.DataFrame(SEVERAL)], ids=["array", "list", "table"])
def test_the_advice_on_several_labels_per_bag_can_be_followed(y):
    with pytest.raises(ValueError, match=r"mi\.MultiOutput"):
        mi.CitationKNN().fit(BAGS, y)
    assert mi.MultiOutput(mi.CitationKNN()).fit(BAGS, y).predict(BAGS).shape == (40, 3)
    model = OneVsRestClassifier(mi.CitationKNN())
    assert np.isfinite(cross_validate(model, BAGS, y, cv=2, error_score="raise")["test_score"]).all()
