"""The combiner, against other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from mi_prob.stack.combiner import Combiner
from mi_prob.stack.losses import OfClasses, OfValues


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


def test_on_a_few_dozen_bags_members_that_are_equally_good_are_nearly_averaged():
    """Each sees the truth through noise of its own, so their mean is best, and any other weights are luck."""
    shares = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth = 2 * rng.normal(size=30)
        scores = truth[:, None, None] + rng.normal(size=(30, 1, 8))
        y = 1.0 * (rng.random(30) < expit(truth))
        shares.append(Combiner.fit(scores, np.zeros((30, 0)), OfClasses(y[:, None], np.ones(30))).weights)
    assert np.mean(np.sum(np.square(shares), axis=1)) < 1.5 / 8
