"""Kernel scores, and scores of a user's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import mi_prob as mi
from mi_prob.models.scores import basis
from tests.support import standardise, toy_bags

SMALL = mi.Kernel(n_inducing=16)


def rings(count, seed):
    """A bag's label follows its instances' mean square, of which no linear score can tell."""
    rng = np.random.default_rng(seed)
    bags = rng.normal(size=(count, 6, 2)) * rng.uniform(0.3, 2, (count, 1, 1))
    return bags, (bags**2).mean(axis=(1, 2))


BAGS, SQUARES = rings(40, 0)
NEW, NEW_SQUARES = rings(40, 1)
Y = 1 * (SQUARES > 1.2)


class Products(mi.models.Scores):
    def learn(self, instances, deviations, rng):
        return {"limit": np.abs(instances).max()}

    def basis(self, instances, learned):
        within = np.clip(instances, -learned["limit"], learned["limit"])
        return np.column_stack([within, 5 * within[:, 0] * within[:, 1]])


def test_the_basis_has_the_kernels_inner_products():
    points, deviations = np.random.default_rng(0).normal(size=(12, 30)), np.linspace(1, 3, 30)
    expected = 0
    for weight, rows in ((1, np.tanh(points / 2)), (0.3, points * deviations / 3)):
        median = np.median(pdist(rows, "sqeuclidean"))
        q = cdist(rows, rows, "sqeuclidean") / median
        expected += weight * (np.exp(-q) + 2 * np.exp(-4 * q) + rows @ rows.T / median / 2)
    values = mi.Kernel().basis(points, mi.Kernel().learn(points, deviations, None))
    centred, centring = values - values.mean(axis=0), np.eye(12) - 1 / 12
    assert_allclose(centred @ centred.T, centring @ expected @ centring, atol=1e-8)


def test_it_learns_what_linear_scores_cannot_and_explains_it():
    model = mi.MILogistic("mean", scores=SMALL).fit(BAGS, Y)
    assert roc_auc_score(NEW_SQUARES > 1.2, model.predict_proba(NEW)[:, 1]) > 0.95
    table = model.explain(NEW)
    assert_allclose(table.groupby("bag").contribution.sum(), model.decision_function(NEW), atol=1e-8)
    assert table.score.corr(pd.Series((NEW**2).sum(axis=2).ravel()), "spearman") > 0.9
    assert model.summary().index.tolist() == ["intercept"]
    assert not hasattr(model, "coef_")
    with pytest.raises(ValueError, match="no coefficients of their own"):
        model._effects()


def test_a_users_basis_is_not_standardised_column_by_column(tmp_path):
    model = mi.MIRegression(scores=Products(), ridge=3).fit(BAGS, SQUARES)
    standardised = np.array(standardise(list(BAGS))[0]).reshape(-1, 2)
    columns = np.column_stack([standardised, 5 * standardised.prod(axis=1)])
    means = (columns / np.sqrt(columns.var(axis=0).mean())).reshape(40, 6, 3).mean(axis=1)
    assert_allclose(model.predict(BAGS), Ridge(3).fit(means, SQUARES).predict(means), atol=1e-4)
    mi.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="scores="):
        mi.load(tmp_path / "model")
    with pytest.raises(ValueError, match="scores of the class Products"):
        mi.load(tmp_path / "model", scores=SMALL)
    assert_allclose(mi.load(tmp_path / "model", scores=Products()).predict(NEW), model.predict(NEW))


def test_bags_without_a_weight_and_the_order_of_rows_play_no_part():
    model = mi.MILogistic("mean", scores=SMALL)
    expected = model.fit(BAGS, Y).predict_proba(NEW)
    assert_allclose(model.fit(BAGS[::-1, ::-1], Y[::-1]).predict_proba(NEW), expected, atol=1e-5)
    model.fit([*BAGS, *(9 * NEW[:2])], [*Y, 0, 1], sample_weight=np.arange(42) < 40)
    assert_allclose(model.predict_proba(NEW), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"scores": "rbf"}, "scores must be one of 'linear', 'kernel'"), ({"scores": SMALL, "quadratic": True}, "linear")],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mi.MILogistic(**settings).fit(BAGS, Y)


@pytest.mark.thorough
def test_learned_pooling_reaches_both_ends():
    rng = np.random.default_rng(0)
    y, noise = np.arange(60) % 2, rng.normal(size=(60, 30, 20))
    model = mi.MILogistic("learned", scores=mi.Kernel(64))
    assert model.fit(noise + 0.1 * y[:, None, None], y).params_["t"] == 0
    ends = model.predict_interval(noise)
    assert (np.diff(ends) > 0).all()
    noise[:, 0, :3] += 4 * y[:, None]
    assert model.fit(noise, y).params_["t"] > 0.3


@pytest.mark.thorough
@pytest.mark.parametrize("is_embedded_in_each_pass", [False, True])
def test_bags_on_disk_give_the_same(tmp_path, monkeypatch, is_embedded_in_each_pass):
    if is_embedded_in_each_pass:
        monkeypatch.setattr(basis, "_MOST_CELLS_FROM_DISK", 0)
    for k, bag in enumerate(BAGS):
        np.save(tmp_path / f"{k:02}.npy", bag)
    on_disk, model = mi.read_bags(tmp_path, in_memory=False)[0], mi.MILogistic(scores=SMALL)
    assert_allclose(model.fit(on_disk, Y).predict_proba(on_disk), model.fit(BAGS, Y).predict_proba(BAGS), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (mi.MILogistic("attention", scores=SMALL), Y),
        (mi.MILogistic(scores=SMALL), np.digitize(SQUARES, [0.8, 2])),
        (mi.MIOrdinal(scores=SMALL), np.digitize(SQUARES, [0.8, 2])),
        (mi.MIRegression("max", scores=SMALL, noise="poisson"), np.round(3 * SQUARES)),
        (mi.MISurvival(scores=SMALL), pd.DataFrame({"time": 1 / SQUARES, "event": np.arange(40) % 5 > 0})),
    ],
    ids=["attention", "three classes", "grades", "counts", "survival"],
)
def test_every_kind_of_label_with_covariates_and_missing_values(model, y, tmp_path):
    features = np.where(np.arange(BAGS.size).reshape(BAGS.shape) % 29, BAGS, np.nan)
    bags = mi.Bags(features, covariates={"age": np.arange(40.0) % 7})
    assert model.fit(bags, y).score(bags, y) > 0.6
    mi.save(model, tmp_path / "model")
    for copy in (mi.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict_interval(bags), model.predict_interval(bags))
        assert copy.explain(bags).equals(model.explain(bags))


@pytest.mark.thorough
@pytest.mark.arviz
def test_its_posterior_agrees_with_the_point_estimate():
    bags, _ = toy_bags()
    y = np.array([np.sin(bag[:, 0]).mean() for bag in bags]) + np.random.default_rng(0).normal(0, 0.2, 40)
    point, posterior = (mi.MIRegression(scores=SMALL, inference=each).fit(bags, y) for each in ("map", "mcmc"))
    assert_allclose(point.predict_interval(bags), posterior.predict_interval(bags), atol=0.15)
    assert posterior.idata_.posterior["coef"].dims[-1] == "basis"
    assert posterior.sample_prior_predictive(bags[:9], draws=20).std(axis=1).min() > 0
