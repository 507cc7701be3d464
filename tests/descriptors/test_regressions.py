"""The closed-form regressions, against refits and other libraries."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal, rankdata
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from mi_prob.descriptors import regressions
from mi_prob.descriptors.regressions import Responses

ONE_BY_ONE = np.arange(30)


def problem(width, groups=ONE_BY_ONE):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(2, 1, (30, width)), rng.uniform(0.5, 2, 30)
    values = rows[:, :2] + rng.normal(size=(30, 2))
    return rows, Responses(values - np.average(values, 0, weights), weights / weights.mean(), groups)


def parts(groups):
    return [(groups != group, groups == group) for group in np.unique(groups)]


def implied_penalty(rows, fitted, responses):
    """At a ridge's optimum, the residuals' inner products with the columns are the penalty times the coefficients."""
    pull = rows.T * responses.weights @ (responses.values - fitted.predict(rows))
    return np.median(pull / fitted.coef)


both = pytest.mark.parametrize("groups", [ONE_BY_ONE, np.arange(30) % 4], ids=["one by one", "groups"])


@both
@pytest.mark.parametrize("width", [5, 60])
def test_a_ridges_held_out_predictions_are_those_of_refits(width, groups):
    rows, responses = problem(width, groups)
    fitted, held_out = regressions.ridge(rows, responses)
    theirs = Ridge(implied_penalty(rows, fitted, responses))
    assert_allclose(fitted.predict(rows + 1), theirs.fit(rows, *responses[:2]).predict(rows + 1), atol=1e-8)
    for train, test in parts(groups):
        theirs.fit(rows[train], responses.values[train], responses.weights[train])
        assert_allclose(held_out[test], theirs.predict(rows[test]), atol=1e-8)


def test_the_ridge_follows_the_noise():
    rng = np.random.default_rng(0)
    rows, penalties = rng.normal(size=(400, 100)), []
    for noise in (3, 12):
        values = rows @ rng.normal(size=(100, 1)) + rng.normal(0, noise, (400, 1))
        responses = Responses(values - values.mean(), np.ones(400), np.arange(400))
        penalties.append(implied_penalty(rows, regressions.ridge(rows, responses)[0], responses))
    assert_allclose(np.log(penalties), np.log([9, 144]), atol=0.6)


def test_the_kernel_ridge_is_scikit_learns():
    rows, responses = problem(4)
    fitted, _ = regressions.kernel_ridge(rows, responses)
    residuals = responses.weights[:, None] * (responses.values - fitted.predict(rows))
    theirs = KernelRidge(np.median(residuals / fitted.coef), kernel="laplacian", gamma=1 / fitted.unit)
    theirs.fit(rows, responses.values - fitted.intercept, responses.weights)
    assert_allclose(fitted.predict(rows + 0.3), theirs.predict(rows + 0.3) + fitted.intercept, atol=1e-8)


@pytest.mark.parametrize(
    "regression",
    [
        regressions.ridge,
        regressions.kernel_ridge,
        partial(regressions.kernel_ridge, power=2),
        regressions.kernel_ridge_on_ranks,
        regressions.one_of,
    ],
)
def test_slopes_times_departures_are_the_change_in_the_prediction(regression):
    rows, responses = problem(4)
    fitted, direction = regression(rows, responses)[0], np.array([1, -0.5])
    change = (fitted.predict(rows) - fitted.predict(rows[:1])) @ direction
    assert_allclose(np.sum(fitted.slopes(rows, rows[0], direction) * (rows - rows[0]), axis=1), change, atol=1e-9)


@both
def test_one_of_averages_the_single_columns_by_their_evidence(groups):
    rows, responses = problem(6, groups)
    y = responses.values[:, 0] - responses.values[:, 0].mean()
    _, held_out = regressions.one_of(rows, Responses(y[:, None], np.ones(30), groups))
    for train, test in parts(groups)[:4]:
        log_evidence, predictions = [], []
        for column in rows.T:
            x, own = column[train] - column[train].mean(), y[train] - y[train].mean()
            covariance = np.eye(len(x)) + np.outer(x, x) / 4
            noise = own @ np.linalg.solve(covariance, own)
            # The intercept takes one degree of freedom.
            log_evidence.append(multivariate_normal.logpdf(own, cov=noise * covariance) + np.log(noise) / 2)
            predictions.append(Ridge(4).fit(column[train, None], y[train]).predict(column[test, None]))
        assert_allclose(held_out[test, 0], softmax(log_evidence) @ predictions, atol=1e-8)


@both
def test_the_level_of_the_others_is_their_weighted_mean(groups):
    _, responses = problem(3, groups)
    for train, test in parts(groups):
        theirs = np.average(responses.values[train], axis=0, weights=responses.weights[train])
        assert_allclose(responses.level_of_others()[test] - theirs, 0, atol=1e-12)


def test_smoothed_ranks_follow_scipys_and_ignore_rounding():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=500), rng.exponential(size=500), 0.3 + 1e-15 * rng.normal(size=500)])
    ranks = regressions.Ranks.of(rows).apply(rows)
    assert_allclose(ranks[:, :2], rankdata(rows[:, :2], axis=0) / 500 - 0.5, atol=0.05)
    assert_allclose(ranks[:, 2], 0, atol=1e-8)


@pytest.mark.parametrize("regression", [regressions.ridge, regressions.kernel_ridge])
@pytest.mark.parametrize("width", [350, 1000])
@pytest.mark.parametrize("noise", [0.01, 3])
def test_many_bags_lose_nothing_that_matters_to_single_precision(regression, width, noise, monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(350, 40)) * np.logspace(0, -3, 40) @ rng.normal(size=(40, width))
    rows[1] = rows[0]
    values = rows[:, :1] + rng.normal(0, noise, (350, 1))
    responses = Responses(values - values.mean(), np.ones(350), np.arange(350))
    single = regression(rows, responses)
    monkeypatch.setattr(regressions, "_FEWEST_FOR_SINGLE", np.inf)
    double = regression(rows, responses)
    assert not np.array_equal(single[1], double[1])
    assert_allclose(single[1], double[1], atol=0.01 * values.std())
    assert_allclose(single[0].predict(rows[::-1] * 0.9), double[0].predict(rows[::-1] * 0.9), atol=0.01 * values.std())
