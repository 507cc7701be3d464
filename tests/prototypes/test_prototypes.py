import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from scipy.special import expit, log_expit
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import mi_prob as mi
from mi_prob.prototypes import evidence
from tests.support import logistic_regression, standardise, toy_bags

BAGS, Y = toy_bags()
NEW = toy_bags(seed=1)[0]


def closeness(gamma):
    """The documented features of BAGS and of NEW, computed directly."""
    _, mean, sd = standardise(BAGS)
    squashed = [np.tanh((bag - mean) / sd / 2) for bag in BAGS + NEW]
    points, share = np.vstack(squashed[:40]), np.hstack([[1 / 40 / len(bag)] * len(bag) for bag in BAGS])
    typical = share @ cdist(points, points, "sqeuclidean") @ share
    near = [np.exp(-gamma * cdist(bag, points, "sqeuclidean") / typical) for bag in squashed]
    features = np.array([[*own.max(axis=0), *own.mean(axis=0)] for own in near])
    spread = features[:40].std(axis=0).reshape(2, -1)
    spread = np.hypot(spread, 0.3 * spread.mean(axis=1, keepdims=True)).ravel()
    features = (features - features[:40].mean(axis=0)) / spread / np.sqrt(features.shape[1])
    return features[:40], features[40:]


@pytest.mark.parametrize("y", [Y, Y + (np.arange(40) % 4 == 0) * (2 - Y)], ids=["two classes", "three"])
def test_it_is_logistic_regression_on_the_closeness(y):
    train, new = closeness(2)
    reference = logistic_regression(train, y, 9)
    model = mi.MIPrototypes("both", gamma=2, prior_scale=3).fit(BAGS, y)
    assert_allclose(model.predict_proba(NEW), reference.predict_proba(new), atol=1e-4)
    effects = reference.coef_.reshape(len(reference.coef_), 2, -1).sum(axis=1) / np.sqrt(train.shape[1])
    assert_allclose(model.summary().sort_index().filter(regex=r"^effect(_[^_]+)?$").T, effects, atol=1e-5)


def test_the_regressor_is_ridge_regression_on_the_closeness():
    (train, new), y = closeness(1), np.array([bag[:, 0].max() for bag in BAGS])
    model = mi.MIPrototypesRegressor("both", gamma=1, prior_scale=2).fit(BAGS, y)
    assert_allclose(model.predict(NEW), Ridge(1 / 4).fit(train, y).predict(new), atol=1e-4)
    covariance = np.linalg.inv(train.T @ train + np.eye(train.shape[1]) / 4)
    sd = model.noise_scale_ * np.sqrt(1 + 1 / 40 + np.sum(new @ covariance * new, axis=1))
    # The quantiles are of simulated values, and include the noise's own uncertainty.
    errors = np.abs(y - cross_val_predict(Ridge(1 / 4), train, y, cv=40))
    half_width = np.maximum(stats.norm.ppf(0.95) * sd, np.quantile(errors, 0.9, method="weibull"))
    assert_allclose(np.ptp(model.predict_interval(NEW), axis=1), 2 * half_width, rtol=0.04)


def test_the_evidence_of_classes_is_laplaces_in_the_coefficients():
    design = np.column_stack([np.full(40, 5), 3 * closeness(2)[0]])

    def energy(coef):
        logit = design @ coef
        return coef @ coef / 2 - log_expit((2 * Y - 1) * logit).sum(), coef - design.T @ (Y - expit(logit))

    mode = optimize.minimize(energy, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", tol=1e-14)
    p = expit(design @ mode.x)
    expected = -mode.fun - np.linalg.slogdet(np.eye(len(mode.x)) + design.T * p * (1 - p) @ design)[1] / 2
    assert mi.MIPrototypes("both", gamma=2, prior_scale=3).fit(BAGS, Y).log_evidence_ == pytest.approx(
        expected, abs=0.02
    )


def test_the_evidence_of_values_differs_from_a_normal_density_by_a_constant():
    features, y = closeness(2)[0], np.array([bag[:, 0].max() for bag in BAGS])
    gram, labels = features @ features.T, evidence.Labels(y, np.ones(40), np.empty((40, 0)))

    def gap(scale):
        def energy(log_variance):
            return -stats.multivariate_normal(cov=np.exp(log_variance) * (scale**2 * gram + np.eye(40)) + 1e4).logpdf(y)

        return evidence.of_values(gram, labels, [scale]).log_evidence + optimize.minimize_scalar(energy, (-3, 0)).fun

    assert gap(0.5) == pytest.approx(gap(4), abs=1e-3)


def test_a_bag_within_the_axes_has_no_length_outside_them():
    model = mi.MIPrototypes("max", gamma=2, prior_scale=3, max_prototypes=10).fit(BAGS, Y)
    embedding = model._state.problem.embedding
    assert embedding.axes.shape == (10, 10)
    assert embedding.embed(model._dataset(NEW)).features[:, -1].max() < 1e-13


def test_prototypes_are_named_by_bag_and_row_and_come_from_training_bags():
    names = [[f"c{row}" for row in range(len(bag))] for bag in BAGS]
    bags = mi.Bags(BAGS, ids=[f"m{k}" for k in range(40)], instance_ids=names)
    model = mi.MIPrototypes(max_prototypes=20).fit(bags, Y, sample_weight=np.arange(40) % 3)
    owners = [int(name[1:]) for name in model.prototype_bags_]
    assert len(owners) == 20
    assert all(owner % 3 for owner in owners)
    assert_array_equal(model.prototypes_, [BAGS[k][row] for k, row in zip(owners, model.prototype_rows_, strict=True)])
    assert all(name == f"c{row}" for (_, name), row in model.summary().row.items())


def test_weights_and_copies_do_not_make_it_learn_bags_by_heart():
    y = np.array([bag[:, 0].mean() for bag in BAGS]) + np.random.default_rng(0).normal(0, 0.5, 40)
    plain = mi.MIPrototypesRegressor().fit(BAGS, y)
    heavy = mi.MIPrototypesRegressor().fit(BAGS, y, sample_weight=np.full(40, 3))
    copied = mi.MIPrototypesRegressor().fit(BAGS + BAGS[:3], [*y, *y[:3]])
    assert_allclose(heavy.predict(NEW), plain.predict(NEW), atol=0.02)
    assert copied.gamma_ == plain.gamma_
    assert 0.3 < copied.noise_scale_ < 0.7


@pytest.mark.parametrize("groups", [None, np.arange(40) // 4])
def test_held_out_errors_are_those_of_refits(groups):
    features, y = closeness(2)[0], np.array([bag[:, 0].max() for bag in BAGS])
    weights = 1 + np.arange(40) % 3
    found = evidence.of_values(features @ features.T, evidence.Labels(y, weights, np.empty((40, 0)), groups), [2.0])
    folds = LeaveOneGroupOut().split(y, groups=np.arange(40) if groups is None else groups)
    refits = cross_val_predict(Ridge(1 / 4), features, y, cv=folds, params={"sample_weight": weights})
    assert_allclose(found.held_out_errors, y - refits, atol=1e-8)


def test_noise_that_passes_for_closeness_is_still_in_the_interval():
    def coverage(rng):
        bags = rng.normal(size=(240, 1, 5)) + rng.normal(size=(240, 8, 5))
        y = rng.normal(size=240)
        lower, upper = mi.MIPrototypesRegressor().fit(bags[:40], y[:40]).predict_interval(bags[40:]).T
        return np.mean((lower < y[40:]) & (y[40:] < upper))

    assert 0.82 < np.mean([coverage(np.random.default_rng(seed)) for seed in range(8)]) < 0.97


def test_copies_in_a_group_give_the_intervals_of_one_bag_each():
    once = mi.MIPrototypes().fit(BAGS, Y)
    twice = mi.MIPrototypes().fit(BAGS * 2, np.tile(Y, 2), groups=np.tile(range(40), 2))
    assert_allclose(twice.predict_interval(NEW), once.predict_interval(NEW), atol=0.01)


@pytest.mark.slow
def test_a_posterior_is_as_wide_as_with_a_coefficient_per_prototype():
    (train, new), y = closeness(16), np.array([bag[:, 0].max() for bag in BAGS])
    model = mi.MIPrototypesRegressor("both", gamma=16, prior_scale=1, inference="nuts").fit(BAGS, y)
    covariance = np.linalg.inv(train.T @ train + np.eye(train.shape[1]))
    expected = np.mean(model.idata_.posterior["noise_scale"] ** 2).item() * (np.sum(new @ covariance * new, 1) + 1 / 40)
    assert_allclose(model.predict_draws(NEW).std(axis=0), np.sqrt(expected), rtol=0.1)
    assert model.sample_prior_predictive(draws=10).shape == (10, 40)


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulate",
    [mi.simulate.concepts, lambda n, **seed: mi.simulate.rectangles(n, [1, 2], "noisy_or", intercept=-6, **seed)],
)
def test_instance_scores_rank_the_hidden_positives_nearly_as_the_true_model_does(simulate):
    train, test = simulate(500, random_state=0), simulate(1000, random_state=1)
    scores = mi.MIPrototypes().fit(train.bags, train.y).predict_instances(test.bags)
    ours, best = (
        roc_auc_score(np.hstack(test.instance_labels), np.hstack(s)) for s in (scores, test.instance_probabilities)
    )
    assert ours > best - 0.05


@pytest.mark.thorough
def test_intervals_reach_true_probabilities_near_0_and_1():
    def coverage(seed):
        train, new = (mi.simulate.rectangles(100, random_state=seed + k) for k in (0, 100))
        lower, upper = mi.MIPrototypes().fit(train.bags, train.y).predict_interval(new.bags).T
        return np.mean((lower <= new.probabilities) & (new.probabilities <= upper))

    assert np.mean([coverage(seed) for seed in range(4)]) >= 0.82
