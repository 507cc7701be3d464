"""The stack's regressions and combiner, against refits and other libraries."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from mi_prob.stack import regressions
from mi_prob.stack.combiner import Combiner
from mi_prob.stack.losses import OfClasses, OfValues
from mi_prob.stack.regressions import Targets

ONE_BY_ONE = np.arange(30)


def problem(width, blocks=ONE_BY_ONE):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(2, 1, (30, width)), rng.uniform(0.5, 2, 30)
    values = rows[:, :2] + rng.normal(size=(30, 2))
    return rows, Targets(values - np.average(values, 0, weights), weights / weights.mean(), blocks)


def parts(blocks):
    return [(blocks != block, blocks == block) for block in np.unique(blocks)]


def implied_penalty(rows, fitted, targets):
    """At a ridge's optimum, the residuals' inner products with the columns are the penalty times the coefficients."""
    pull = rows.T * targets.weights @ (targets.values - fitted.predict(rows))
    return np.median(pull / fitted.coef)


both = pytest.mark.parametrize("blocks", [ONE_BY_ONE, np.arange(30) % 4], ids=["one by one", "blocks"])


@both
@pytest.mark.parametrize("width", [5, 60])
def test_a_ridges_held_out_predictions_are_those_of_refits(width, blocks):
    rows, targets = problem(width, blocks)
    fitted, held_out = regressions.ridge(rows, targets)
    theirs = Ridge(implied_penalty(rows, fitted, targets))
    assert_allclose(fitted.predict(rows + 1), theirs.fit(rows, *targets[:2]).predict(rows + 1), atol=1e-8)
    for train, test in parts(blocks):
        theirs.fit(rows[train], targets.values[train], targets.weights[train])
        assert_allclose(held_out[test], theirs.predict(rows[test]), atol=1e-8)


def test_the_ridge_follows_the_noise():
    rng = np.random.default_rng(0)
    rows, penalties = rng.normal(size=(400, 100)), []
    for noise in (3, 12):
        values = rows @ rng.normal(size=(100, 1)) + rng.normal(0, noise, (400, 1))
        targets = Targets(values - values.mean(), np.ones(400), np.arange(400))
        penalties.append(implied_penalty(rows, regressions.ridge(rows, targets)[0], targets))
    assert_allclose(np.log(penalties), np.log([9, 144]), atol=0.6)


def test_the_smooth_regression_is_a_kernel_ridge():
    rows, targets = problem(4)
    fitted, _ = regressions.smooth(rows, targets)
    residuals = targets.weights[:, None] * (targets.values - fitted.predict(rows))
    theirs = KernelRidge(np.median(residuals / fitted.coef), kernel="laplacian", gamma=1 / fitted.unit)
    theirs.fit(rows, targets.values - fitted.intercept, targets.weights)
    assert_allclose(fitted.predict(rows + 0.3), theirs.predict(rows + 0.3) + fitted.intercept, atol=1e-8)


@pytest.mark.parametrize(
    "regression", [regressions.ridge, regressions.smooth, partial(regressions.smooth, power=2), regressions.one_of]
)
def test_slopes_times_departures_are_the_change_in_the_prediction(regression):
    rows, targets = problem(4)
    fitted, direction = regression(rows, targets)[0], np.array([1, -0.5])
    change = (fitted.predict(rows) - fitted.predict(rows[:1])) @ direction
    assert_allclose(np.sum(fitted.slopes(rows, rows[0], direction) * (rows - rows[0]), axis=1), change, atol=1e-9)


@both
def test_one_of_averages_the_single_columns_by_their_evidence(blocks):
    rows, targets = problem(6, blocks)
    y = targets.values[:, 0] - targets.values[:, 0].mean()
    _, held_out = regressions.one_of(rows, Targets(y[:, None], np.ones(30), blocks))
    for train, test in parts(blocks)[:4]:
        log_evidence, predictions = [], []
        for column in rows.T:
            x, own = column[train] - column[train].mean(), y[train] - y[train].mean()
            covariance = np.eye(len(x)) + np.outer(x, x) / 4
            noise = own @ np.linalg.solve(covariance, own)
            # The intercept takes one degree of freedom.
            log_evidence.append(multivariate_normal.logpdf(own, cov=noise * covariance) + np.log(noise) / 2)
            predictions.append(Ridge(4).fit(column[train, None], y[train]).predict(column[test, None]))
        assert_allclose(held_out[test, 0], softmax(log_evidence) @ predictions, atol=1e-8)


@pytest.mark.parametrize("is_measured", [False, True])
def test_with_many_bags_the_combiner_is_a_regression_on_the_useful_members(is_measured):
    rng = np.random.default_rng(0)
    scores, covariates = rng.normal(size=(20_000, 1, 3)) * [1, 10, 1], rng.normal(size=(20_000, 1))
    truth = scores[:, 0] @ [1, 0.05, -0.2] + 0.7 * covariates[:, 0] - 1
    y = truth + rng.normal(size=20_000) if is_measured else 1.0 * (rng.random(20_000) < expit(truth))
    combiner = Combiner.fit(scores, covariates, (OfValues if is_measured else OfClasses)(y[:, None], np.ones(20_000)))
    theirs = LinearRegression() if is_measured else LogisticRegression(tol=1e-10)
    theirs.fit(np.column_stack([scores[:, 0, :2], covariates]), y)
    assert_allclose([*combiner.of_members[:2], *combiner.of_covariates[0]], theirs.coef_.ravel(), rtol=0.01)
    assert combiner.of_members[2] == combiner.weights[2] == 0
    assert combiner.gains[0] > combiner.gains[1] > 100


def test_the_combiners_intervals_cover_the_truth():
    covered = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        scores, none = rng.normal(size=(400, 1, 2)), np.zeros((400, 0))
        truth = scores[:, 0] @ [1, 0.7]
        combiner = Combiner.fit(scores, none, OfClasses(1.0 * (rng.random(400) < expit(truth))[:, None], np.ones(400)))
        errors = (combiner.predict(scores, none) - truth[:, None]) / combiner.spread(scores, none, np.ones((400, 1, 1)))
        covered.append(np.mean(np.abs(errors) < 1.645))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)
