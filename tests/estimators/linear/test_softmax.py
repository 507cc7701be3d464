import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import mi_prob as mi
from tests.support import logistic_regression, standardise, toy_bags

COEF = np.array([[1.0, 0.0], [-0.5, 1.0], [-0.5, -1.0]])
BAGS = toy_bags()[0]
Y = np.array(["b", "c", "a"])[np.digitize([bag[:, 0].mean() + bag[0, 1] for bag in BAGS], [0, 1.2])]


def test_geometric_pooling_is_multinomial_regression_on_the_bag_means():
    means = np.array([bag.mean(axis=0) for bag in standardise(BAGS)[0]])
    reference = logistic_regression(means, Y, 1 / 4)
    model = mi.MILogistic("geometric", ridge=2).fit(BAGS, Y)
    assert_allclose(model.predict_proba(BAGS), reference.predict_proba(means), atol=1e-5)
    assert_allclose(model.summary().loc["b"].standardised[1:], reference.coef_[1], atol=1e-4)


def test_arithmetic_pooling_averages_the_softmax_of_the_reported_coefficients():
    age = np.random.default_rng(0).normal(50, 10, 40)
    bags = mi.Bags(BAGS, covariates={"age": age})
    model = mi.MILogistic(quadratic=True).fit(bags, Y)
    instances = [softmax(model.intercept_ + x @ model.coef_.T + x**2 @ model.quadratic_coef_.T, axis=1) for x in BAGS]
    shift = np.outer(age - model.covariate_mean_, model.covariate_coef_)
    expected = softmax(np.log([own.mean(axis=0) for own in instances]) + shift, axis=1)
    assert_allclose(model.predict_proba(bags), expected, atol=1e-10)
    assert_allclose(np.vstack(model.predict_instances(bags)), np.vstack(instances), atol=1e-10)


def test_rules_about_one_concept_name_the_alternatives():
    with pytest.raises(ValueError, match=r"geometric or arithmetic pooling, or .*OneVsRestClassifier\(MILogistic\(p"):
        mi.MILogistic("noisy_or").fit(BAGS, Y)


@pytest.mark.slow
def test_separable_classes_without_a_ridge_warn():
    with pytest.warns(ConvergenceWarning, match="does not exist"):
        mi.MILogistic("geometric", ridge=0).fit(BAGS, np.digitize([bag[:, 0].mean() for bag in BAGS], [0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["geometric", "arithmetic"])
def test_the_posterior_covers_the_true_coefficients(pooling):
    sim = mi.simulate.rectangles(3000, COEF, pooling, intercept=[0.5, 0, -0.5], random_state=0)
    model = mi.MILogistic(pooling, ridge=0.01, inference="laplace").fit(sim.bags, sim.y)
    table = model.summary()
    truth = np.column_stack([sim.params["intercept"], COEF]).ravel()
    assert (np.abs(table.estimate - truth) < 3.5 * table.sd).all()
    assert table.sd.max() < 0.15
    assert model.predict_interval(sim.bags[:2]).shape == (2, 3, 2)
    assert model.predict_instance_intervals(sim.bags[:1])[0].shape == (sim.bags.sizes[0], 3, 2)
    assert model.idata_.posterior["coef"].dims[2:] == ("class", "feature")
