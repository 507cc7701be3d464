"""What each plot draws is checked against the numbers that it stands for."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import mi_prob as mi
from tests.persistence.cases import COUNTS, PLAIN, RICH, SAVED, Y
from tests.support import toy_bags


def saved(name):
    return mi.load(SAVED / "format1" / f"{name}.miprob")


def drawn(plot, *args, **options):
    ax, before = Figure().subplots(), dict(matplotlib.rcParams)
    assert plot(*args, ax=ax, **options) is ax
    assert ax.get_xlabel() and ax.get_ylabel()
    assert matplotlib.rcParams == before
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def labelled(ax, label):
    return next(artist for artist in ax.get_children() if str(artist.get_label()).startswith(label))


def test_the_boundary_is_where_one_instance_has_even_odds():
    bags, y = toy_bags()
    model = mi.MILogistic("geometric").fit(bags, y)
    ax = drawn(mi.plot.bags, bags, y, model, features=[0, "x1"])
    line = ax.collections[-1].get_paths()[0].vertices
    third = np.mean([bag[:, 2].mean() for bag in bags])
    assert_allclose(model.intercept_ + line @ model.coef_[0, :2] + third * model.coef_[0, 2], 0, atol=0.01)
    assert len(ax.patches) == 40
    assert_allclose(labelled(ax, "class 1").get_offsets(), np.vstack([bags[k][:, :2] for k in np.flatnonzero(y)]))


def test_a_projected_boundary_parts_the_instances_as_the_model_does():
    flat = [np.column_stack([bag[:, :2], 100 + 30 * bag[:, 0] - 10 * bag[:, 1]]) for bag in toy_bags()[0]]
    model = mi.MILogistic("geometric").fit(flat, toy_bags()[1])
    ax = drawn(mi.plot.bags, flat, None, model)
    assert "Principal component 1" in ax.get_xlabel()
    start, *_, end = ax.collections[-1].get_paths()[0].vertices
    side = (ax.collections[0].get_offsets() - start) @ [end[1] - start[1], start[0] - end[0]] > 0
    assert np.mean(side == (np.concatenate(model.predict_instances(flat)) > 0.5)) in (0, 1)


@pytest.mark.parametrize(("name", "bags"), [("logistic", RICH), ("softmax", PLAIN), ("bag_regressor", PLAIN)])
def test_other_kinds_of_model(name, bags):
    model = saved(name)
    assert len(drawn(mi.plot.bags, bags, Y, model).collections) > 2
    assert len(drawn(mi.plot.instance_scores, model, bags, max_bags=5).get_yticks()) == 5


def test_densities_integrate_to_one():
    for line in drawn(mi.plot.densities, PLAIN, Y, "x1").lines:
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.02)


def test_instance_scores_and_importance_show_the_posterior():
    model = saved("logistic_nuts")
    ax = drawn(mi.plot.instance_scores, model, RICH, Y, max_bags=24)
    order = np.argsort(-model.predict_proba(RICH)[:, 1])
    assert [label.get_text() for label in ax.get_yticklabels()] == RICH.ids[order].tolist()
    top = model.predict_instances(RICH)[order[0]].argmax()
    assert_allclose(labelled(ax, "90%").get_xdata(), model.predict_instance_intervals(RICH)[order[0]][top])
    ax, best = drawn(mi.plot.importance, model, top=2), model.summary().nlargest(1, "importance").iloc[0]
    assert ax.get_yticklabels()[0].get_text() == best.name
    assert_allclose(
        ax.collections[0].get_segments()[0][:, 0],
        best[["lower", "upper"]].to_numpy(float) * best.standardised / best.estimate,
    )


@pytest.mark.parametrize("name", ["softmax", "diverse_density", "prototypes", "semi_mi", "tld", "emdd", "regression"])
def test_importance_of_other_models(name):
    assert len(drawn(mi.plot.importance, saved(name), top=2).get_yticks()) == 2


def test_comparison_and_names_that_look_like_mathematics():
    table = pd.DataFrame({"error": [0.1, 0.2], "error_sd": [0.01, 0.03], "baseline_error": 0.4}, ["$a_$", "b"])
    assert_allclose(drawn(mi.plot.comparison, table).collections[0].get_segments()[1][:, 0], [0.17, 0.23])


def test_true_probabilities_are_calibrated():
    p = np.random.default_rng(0).random(20_000)
    y = np.random.default_rng(1).random(20_000) < p
    ax = drawn(mi.plot.calibration, {"true": p, "timid": 0.25 + p / 2}, y)
    assert_allclose(*labelled(ax, "true").get_data(), atol=0.025)
    assert labelled(ax, "timid").get_ydata()[0] < 0.12


def test_a_result_brings_its_labels_and_its_positive_class():
    result = mi.cross_validate(mi.CitationKNN(pos_label="no"), PLAIN, Y, 2, 1)
    ax = drawn(mi.plot.calibration, result, bins=1)
    assert ax.get_xlabel().endswith("class no")
    assert_allclose(labelled(ax, "observed").get_xydata(), [[result.probabilities[..., 0].mean(), 0.5]])


def test_the_two_level_plots():
    model = saved("tld")
    ax = drawn(mi.plot.cut_point, model, PLAIN, Y)
    assert labelled(ax, "cut-point").get_xdata()[0] == model.cut_point_
    assert labelled(ax, "class yes").get_data().values.sum() == 12
    assert labelled(drawn(mi.plot.tld_likelihood, model, PLAIN, Y, 1), "fit").get_xdata() == model.params_["a"][1, 1]
    model = saved("empirical_bayes")
    shown = labelled(drawn(mi.plot.shrinkage, model, COUNTS), "estimate").get_offsets()[:, 0]
    assert_allclose(np.sort(shown), np.sort(model.transform(COUNTS)[:, 0]))


def test_the_surface_of_tld_is_its_multivariate_t_likelihood():
    model = mi.TLD().fit(PLAIN, Y)
    a, b, w, m = (model.params_[name][0, 2] for name in "abwm")

    def expected(a, b):
        shapes = (a / b * (np.eye(len(bag)) + w) for bag in PLAIN)
        return sum(
            stats.multivariate_t(np.full(len(bag), m), s, b).logpdf(bag[:, 2])
            for bag, s in zip(PLAIN, shapes, strict=True)
        )

    found = model._log_likelihood_over(PLAIN, 0, 2, np.array([1, 3.0]), np.array([1, 0.5]))
    assert found[1] - found[0] == pytest.approx(expected(3 * a, b / 2) - expected(a, b))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_curves():
    ax = drawn(
        mi.plot.recovery,
        lambda sim: sim.bags.instances.mean() + np.zeros(4),
        mi.simulate.two_level_simple,
        [10, 40],
        parameter="m",
    )
    assert [line.get_ydata()[0] for line in ax.lines[4:]] == [0, 0, 1, 2]
    ax = drawn(mi.plot.learning_curve, mi.CitationKNN(), PLAIN, Y, [6, 18], cv=4, repeats=2)
    assert ax.lines[0].get_ydata()[1] == mi.cross_validate(mi.CitationKNN(), PLAIN, Y, 4, 2).error
    model = saved("adaboost")
    assert drawn(mi.plot.boosting, model, PLAIN, Y).lines[0].get_ydata()[-1] == pytest.approx(1 - model.score(PLAIN, Y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mi.plot.bags(COUNTS), "plot.densities"),
        (lambda: mi.plot.densities(RICH, feature="kind"), "is nominal"),
        (lambda: mi.plot.densities(RICH, feature="z"), "no feature 'z'"),
        (lambda: mi.plot.importance(mi.MILogistic()), "not fitted"),
        (lambda: mi.plot.importance(saved("citation_knn")), "does not weigh"),
        (lambda: mi.plot.cut_point(saved("citation_knn"), PLAIN, Y), "such as TLD"),
        (lambda: mi.plot.comparison(pd.DataFrame()), "mi.compare"),
        (lambda: mi.plot.calibration(np.zeros(3), Y), r"shape \(24, 2\)"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_html_shows_the_figures_and_escapes_names():
    html = mi.Bags([[[1.0], [2.0]]], ids=["<b>"], feature_names=["<i>"], covariates={"<u>": [3]})._repr_html_()
    assert "1.5" in html
    assert all(f"&lt;{tag}&gt;" in html and f"<{tag}>" not in html for tag in "biu")
    result = mi.cross_validate(mi.CitationKNN(), PLAIN, Y, 2, 1)
    assert f"{result.auc:.4g}" in result._repr_html_()
    assert "cannot be trusted" in saved("logistic_nuts")._posterior.diagnosis._repr_html_()


def test_survival_curves_are_kaplan_and_meiers_beside_the_models():
    sim = mi.simulate.survival(120, sizes=(1, 4), random_state=0)
    model = mi.MISurvival(ridge=0).fit(sim.bags, sim.y)
    ax, risks = drawn(mi.plot.survival, model, sim.bags, sim.y, n_groups=2), model.predict(sim.bags)
    high = risks > np.median(risks)
    theirs = stats.ecdf(stats.CensoredData.right_censored(sim.y.time[high], ~sim.y.event[high])).sf
    times, heights = labelled(ax, "high risk").get_data()
    assert_allclose(heights, theirs.evaluate(times))
    times, heights = ax.lines[-1].get_data()
    assert_allclose(heights, model.predict_survival(sim.bags[high], times).mean(axis=0))


def test_shrinkage_of_successes_among_trials():
    successes, trials = np.array([0, 1, 9, 4, 2, 7]), np.array([10, 12, 11, 20, 5, 9])
    model = mi.EmpiricalBayes("beta_binomial").fit(successes[:, None, None], trials=trials)
    ax = drawn(mi.plot.shrinkage, model, successes[:, None, None], trials=trials)
    assert_allclose(np.sort(labelled(ax, "observed").get_offsets()[:, 0]), np.sort(successes / trials))
    assert model.score(successes[:, None, None], trials=trials) == pytest.approx(model.log_likelihood_ / 6)
