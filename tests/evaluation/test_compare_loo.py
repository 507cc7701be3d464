from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import mi_prob as mi
from mi_prob.evaluation import loo
from tests.support import toy_bags

BAGS, Y = toy_bags(60)


@cache
def posterior(ridge=2):
    return mi.MILogistic("geometric", ridge=ridge, inference="laplace").fit(BAGS, Y)


@pytest.mark.arviz
@pytest.mark.thorough
def test_it_agrees_with_leaving_each_bag_out():
    models = {"tight": posterior(200), "default": posterior()}
    table = mi.compare_loo(models)
    assert table.index.tolist() == ["default", "tight"]
    exact = np.log(mi.cross_validate(posterior(), BAGS, Y, "loo").probabilities[0, np.arange(60), Y])
    assert_allclose(
        table.loc["default", ["elpd", "se"]].astype(float), [exact.sum(), np.sqrt(60 * exact.var())], atol=0.3
    )
    assert_allclose(table.elpd_diff, table.elpd.max() - table.elpd, atol=1e-9)
    assert table.weight.sum() == pytest.approx(1)
    assert table.reliable.all()


def test_bags_of_high_pareto_k_are_marked_or_refitted(monkeypatch):
    model = posterior()
    pareto_k = model.diagnose().pareto_k
    monkeypatch.setattr(loo, "HIGH_PARETO_K", pareto_k.nlargest(4).iloc[-1])
    with pytest.warns(UserWarning, match="'a' has 3 bags .* refit=True"):
        marked = mi.compare_loo({"a": model}, refit=False).loc["a"]
    refitted = mi.compare_loo({"a": model}).loc["a"]
    assert (marked.high_k, marked.refits, marked.reliable) == (3, 0, False)
    assert (refitted.high_k, refitted.refits, refitted.reliable) == (0, 3, True)
    worst = pareto_k.nlargest(3).index
    splits = [(np.delete(np.arange(60), bag), [bag]) for bag in worst]
    exact = np.log(mi.cross_validate(model, BAGS, Y, splits).probabilities[0, worst, Y[worst]])
    smoothed = model._posterior.leave_one_out().elpd[worst]
    assert refitted.elpd - marked.elpd == pytest.approx((exact - smoothed).sum(), abs=1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize("inference", ["mcmc", "nuts"])
def test_with_more_features_than_bags_it_agrees_with_refitting_for_every_bag(inference):
    bags, y = toy_bags(16, 20)
    model = mi.MILogistic("geometric", ridge=0.05, inference=inference).fit(bags, y)
    row, high = mi.compare_loo({"a": model}).loc["a"], (model.diagnose().pareto_k > 0.7).sum()
    assert row.reliable
    assert row.refits == high > 0
    assert f"for {high} of 16 bags" in repr(model.diagnose())
    brute = mi.cross_validate(clone(model).set_params(inference="mcmc"), bags, y, "loo").probabilities[0]
    assert row.elpd == pytest.approx(np.log(brute[np.arange(16), y]).sum(), abs=0.5)


@pytest.mark.slow
def test_a_model_is_not_flattered_by_the_settings_that_its_labels_chose():
    rng = np.random.default_rng(0)
    bags, y = list(rng.normal(size=(40, 4, 30))), np.arange(40) % 2
    model = mi.MIPrototypes(prior_scale=3, inference="mcmc").fit(bags, y)
    with pytest.warns(UserWarning, match="labels chose the settings of 'a'"):
        assert not mi.compare_loo({"a": model}, refit=False).reliable["a"]
    row = mi.compare_loo({"a": model}).loc["a"]
    folds = [(np.delete(np.arange(40), test), test) for test in loo._folds(model._posterior, 0)]
    honest = mi.cross_validate(model, bags, y, folds).probabilities[0, np.arange(40), y]
    assert row.refits == 40
    assert row.elpd == pytest.approx(np.log(honest).sum(), abs=1e-6)


@pytest.mark.thorough
def test_a_posterior_tunes_no_ridge_and_so_needs_no_folds():
    model = clone(posterior()).set_params(ridge="auto", inference="mcmc").fit(BAGS, Y)
    assert model.idata_.posterior["global_scale"].std() > 0
    assert mi.compare_loo({"a": model}, refit=False).reliable["a"]


@pytest.mark.thorough
def test_a_model_that_cannot_be_refitted_is_marked_and_the_table_is_kept(monkeypatch):
    def refuse(*_):
        raise ValueError("too few bags")

    monkeypatch.setattr(loo, "HIGH_PARETO_K", -1)
    monkeypatch.setattr(loo, "fit_folds", refuse)
    with pytest.warns(UserWarning, match="'a' cannot be fitted again with bags left out.*too few bags"):
        row = mi.compare_loo({"a": posterior()}).loc["a"]
    assert (row.refits, row.reliable) == (0, False)


def test_stacking_weights_against_a_grid():
    elpd = np.log(np.random.default_rng(0).beta(2, 1, (2, 50)))
    shares = np.linspace(0, 1, 10_001)[:, None]
    best = shares[np.log(shares * np.exp(elpd[0]) + (1 - shares) * np.exp(elpd[1])).sum(axis=1).argmax(), 0]
    assert_allclose(loo.stacking_weights(np.vstack([elpd, elpd[0] - 1])), [best, 1 - best, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda model: mi.TLD(), "likelihood of features"),
        (lambda model: model.set_params(inference="map").fit(BAGS, Y), "'b': compare_loo needs a posterior"),
        (lambda model: model.fit(BAGS[1:], Y[1:]), "sizes of the bags"),
        (lambda model: model.fit(BAGS, 1 - Y), "the labels differ"),
        (lambda model: model.fit([bag + 1 for bag in BAGS], Y), "values of 'x0'"),
        (lambda model: model.fit(BAGS, Y, 1 + Y), "weights"),
    ],
)
def test_what_cannot_be_ranked_is_refused(fit, message):
    with pytest.raises(ValueError, match=message):
        mi.compare_loo({"a": posterior(), "b": fit(clone(posterior()))})


@pytest.mark.thorough
def test_models_may_use_different_columns():
    fewer = clone(posterior()).fit([bag[:, 1:] for bag in BAGS], Y)
    assert mi.compare_loo({"fewer": fewer, "all": posterior()}).index[0] == "all"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The comparison is unreliable")
@pytest.mark.parametrize(("truth", "intercept"), [("noisy_or", -4), ("geometric", 0)])
def test_it_tells_noisy_or_from_geometric_data(truth, intercept):
    wins = 0
    for seed in range(10):
        sim = mi.simulate.rectangles(500, [0.5, 0.5], truth, intercept=intercept, random_state=seed)
        models = {
            rule: mi.MILogistic(rule, inference="nuts").fit(sim.bags, sim.y) for rule in ("noisy_or", "geometric")
        }
        table = mi.compare_loo(models)
        print(truth, seed, table.index[0], table[["elpd_diff", "diff_se"]].iloc[1].round(1).tolist())
        wins += table.index[0] == truth
    assert wins >= 9
