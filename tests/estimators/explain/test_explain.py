import itertools
import math

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import mi_prob as mi
from tests.estimators.test_common import NEW, fitted, has_own_labels, having
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
BAGS = mi.Bags(ARRAYS)
VALUES = np.array([100 + 7 * bag[:, 0].max() for bag in ARRAYS]) + np.cos(np.arange(40))


def totals(table):
    return table.groupby("bag", sort=False).contribution.sum().to_numpy() + table.attrs["baseline"]


@having(kind=lambda estimator: all(hasattr(estimator, name) for name in ("explain", "decision_function", "pos_label")))
def test_contributions_add_up_to_the_log_odds_of_the_positive_class(estimator):
    model = fitted(clone(estimator).set_params(pos_label="a"), y=np.where(Y, "a", "b"))
    for baseline in (None, -1.5):
        table = model.explain(NEW, baseline=baseline)
        assert_allclose(totals(table), -model.decision_function(NEW), atol=1e-7)
    assert table.attrs["baseline"] == -1.5
    # The stack's scores only rank its instances, and its own tests cover their probabilities.
    if not isinstance(model, mi.MIStack):
        assert_allclose(expit(table.score), np.concatenate(model.predict_instances(NEW)), atol=1e-8)
    assert table.score.corr(table.contribution, "spearman") > 0.5


@having(kind=lambda estimator: not (is_classifier(estimator) or has_own_labels(estimator)))
@pytest.mark.thorough
def test_contributions_add_up_to_a_measured_label(estimator):
    model = fitted(estimator, y=Y if isinstance(estimator, mi.SemiMILogistic) else VALUES)
    table = model.explain(NEW)
    if isinstance(model, mi.SemiMILogistic):
        assert_allclose(totals(table), [logit(own).mean() for own in model.predict_instances(NEW)])
    else:
        assert_allclose(totals(table), model.predict(NEW))
        assert_allclose(table.score, np.concatenate(model.predict_instances(NEW)))
        assert table.attrs["baseline"] == pytest.approx(VALUES.mean(), abs=0.01)


def test_only_models_with_instance_scores_explain():
    models = [getattr(mi, name)() for name in mi.__all__ if hasattr(getattr(mi, name), "predict")]
    assert [hasattr(model, "explain") for model in models] == [hasattr(model, "predict_instances") for model in models]
    assert not hasattr(mi.TLD(), "explain")


def test_rows_have_their_ids_and_covariates_stay_out():
    names = [[f"c{k}" for k in range(len(bag))] for bag in ARRAYS]
    bags = mi.Bags(
        ARRAYS, ids=[f"m{k}" for k in range(40)], instance_ids=names, covariates={"age": Y + np.arange(40) % 3}
    )
    model = mi.MILogistic("geometric").fit(bags, Y)
    table = model.explain(bags)
    assert table.columns.tolist() == ["bag", "instance", "score", "contribution"]
    pd.testing.assert_frame_equal(table.iloc[:, :2], bags.to_frame().iloc[:, :2])
    assert_allclose(
        table.contribution, (bags.instances @ model.coef_[0] + model.intercept_) / np.repeat(bags.sizes, bags.sizes)
    )
    of_age = (bags.covariates.to_numpy() - model.covariate_mean_) @ model.covariate_coef_[0]
    assert_allclose(totals(table) + of_age, model.decision_function(bags))


def test_under_a_maximum_they_are_shapley_values():
    model = mi.MILogistic("most_likely").fit(BAGS, Y)
    table = model.explain(bags := [bag for bag in NEW if len(bag) == 5], baseline=-1)
    for _, rows in table.groupby("bag"):
        scores, values = rows.score.to_numpy(), np.zeros(5)
        for order in map(list, itertools.permutations(range(5))):
            # An absent instance has the baseline's score.
            values[order] += np.diff([np.where(np.isin(range(5), order[:k]), scores, -1).max() for k in range(6)])
        assert_allclose(rows.contribution, values / math.factorial(5), atol=0.03)
    assert len(bags) > 3


def test_under_noisy_or_a_witness_stands_out_and_its_absence_does_not():
    model = mi.MILogistic("noisy_or").fit(BAGS, Y)
    direction = model.coef_[0] / (model.coef_[0] @ model.coef_[0])
    normal = (np.random.default_rng(0).normal(-12, 1.5, (100, 1)) - model.intercept_) * direction
    marked = np.vstack([normal[:97], np.tile((2 - model.intercept_) * direction, (3, 1))])
    quiet, loud = model.explain([normal, marked]).contribution.to_numpy().reshape(2, 100)
    assert np.abs(quiet).max() < 0.1
    assert np.abs(loud[:97]).max() < 0.01
    # The witnesses rise first, while the others still have the score that gives even odds.
    assert_allclose(loud[97:], logit(1 - 0.5**0.97 * expit(-2) ** 3) / 3)


def test_attention_reports_its_weights():
    model = mi.MILogistic(mi.Attention(2.0), ridge=2.0).fit(BAGS, Y)
    table = model.explain(NEW)
    assert_allclose(table.attention, np.concatenate(model.predict_attention(NEW)))
    assert_allclose(table.contribution, table.attention * table.score)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [mi.MILogistic("geometric"), mi.MILogistic("learned"), mi.MIPrototypes(max_prototypes=200)],
    ids=repr,
)
@pytest.mark.thorough
def test_a_posterior_adds_intervals(model):
    # With 101 draws the quartiles are draws themselves, and so the same on any scale.
    model = clone(model).set_params(inference=mi.Laplace(101)).fit(BAGS, Y)
    table = model.explain(NEW, prob=0.5)
    assert_allclose(totals(table), logit(model.predict_draws(NEW)).mean(axis=0), atol=1e-7)
    ends = np.concatenate(model.predict_instance_intervals(NEW, 0.5))
    assert_allclose(expit(table[["score_lower", "score_upper"]]), ends, atol=1e-6)
    assert (
        np.mean((table.contribution_lower < table.contribution) & (table.contribution < table.contribution_upper)) > 0.9
    )


THREE_CLASSES = np.array(["c", "a", "b"])[np.digitize(VALUES, np.quantile(VALUES, [0.33, 0.67]))]


@pytest.mark.parametrize("model", [mi.MILogistic(), mi.MIPrototypes(max_prototypes=200), mi.MIWrapper()], ids=repr)
@pytest.mark.thorough
def test_one_of_several_classes(model):
    table = model.fit(BAGS, THREE_CLASSES).explain(NEW, label="a")
    assert_allclose(expit(totals(table)), model.predict_proba(NEW)[:, 0])
    assert_allclose(expit(table.score), np.concatenate(model.predict_instances(NEW))[:, 0], atol=1e-8)
    assert expit(table.attrs["baseline"]) == pytest.approx(1 / 3)
    # The totals are forced, so only the differences within a bag show whether the right instances get the credit.
    values = table[["score", "contribution"]]
    within_bags = values - values.groupby(table.bag).transform("mean")
    assert within_bags.score.corr(within_bags.contribution) > 0.5
    with pytest.raises(ValueError, match="label='d' is not among"):
        model.explain(NEW, label="d")


@pytest.mark.parametrize("model", [mi.MILogistic(), mi.MIWrapper()], ids=repr)
@pytest.mark.thorough
def test_under_a_mean_of_probabilities_the_only_witness_of_a_class_gets_what_it_alone_adds(model):
    scores = [own[:, 0] for own in model.fit(BAGS, THREE_CLASSES).predict_instances(NEW)]
    contributions = mi.Bags(NEW).split(model.explain(NEW, label="a").contribution.to_numpy())
    with_one = [k for k, p in enumerate(scores) if np.sum(p > 1 / 3) == 1]
    for k in with_one:
        with_others_at_baseline = np.maximum(scores[k], 1 / 3).mean()
        expected = logit(with_others_at_baseline) - logit(1 / 3)
        assert contributions[k][scores[k].argmax()] == pytest.approx(expected, abs=1e-6)
    assert len(with_one) > 3


def own_scores(batch, y=None):
    coef = numpyro.sample("coef", dist.Normal(0, 1).expand([batch.n_features]).to_event(1))
    return batch.segment_max(numpyro.deterministic("instance_score", batch.dot(coef)))


TIMES = pd.DataFrame({"time": np.exp(-VALUES / 7), "event": np.arange(40) % 4 > 0})
COUNTS = np.round((VALUES - 90).clip(0) ** 2 / 20)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "y", "link"),
    [
        (mi.MIRegression("sum", ridge=1), VALUES, np.asarray),
        (mi.MIRegression("learned", ridge=1), VALUES, np.asarray),
        (mi.MIRegression("max", noise="poisson", ridge=1), COUNTS, np.log),
        (mi.MIRegression("sum", noise="binomial", trials=200, ridge=1), COUNTS, lambda count: logit(count / 200)),
        (mi.MISurvival("max", ridge=1), TIMES, np.asarray),
        (mi.BagRegressor(own_scores, outcome="poisson"), COUNTS, np.log),
    ],
    ids=["sum", "learned", "poisson", "binomial", "survival", "own"],
)
def test_other_outcomes_add_up_on_the_scale_of_their_link(model, y, link):
    table = model.fit(BAGS, y).explain(NEW)
    assert_allclose(totals(table), link(model.predict(NEW)), atol=1e-7)
    if getattr(model, "pooling", None) == "sum":
        assert_allclose(table.contribution, table.score, atol=1e-9)
    assert_array_equal(table.groupby("bag").contribution.max(), table.contribution[table.groupby("bag").score.idxmax()])


def test_bad_questions():
    with pytest.raises(NotFittedError):
        mi.MILogistic().explain(NEW)
    model = mi.MILogistic("geometric").fit(BAGS, Y)
    for options, message in [
        ({"baseline": "normal"}, "finite number"),
        ({"prob": 90}, "prob"),
        ({"label": 0}, "three"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.explain(NEW, **options)
