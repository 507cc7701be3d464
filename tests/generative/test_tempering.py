import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

import mi_prob as mi
from mi_prob.batch import Dataset
from mi_prob.generative.influence import Influence
from mi_prob.generative.units import Units
from tests.support import toy_bags

N_FEATURES = 30


def copies_of_one_feature(n_bags, n_classes=2, seed=0):
    """Thirty features that say the same. Between two classes, the best log loss is 0.58."""
    rng, y = np.random.default_rng(seed), np.arange(n_bags) % n_classes
    return (y + rng.normal(size=n_bags))[:, None, None] + rng.normal(0, 0.3, (n_bags, 5, N_FEATURES)), y


@pytest.mark.parametrize(
    "estimator",
    [
        mi.TLDSimple,
        mi.BagNaiveBayes,
        *(pytest.param(each, marks=pytest.mark.thorough) for each in (mi.TLD, mi.EmpiricalBayesClassifier)),
    ],
)
def test_correlated_features_get_probabilities_that_hold_and_the_same_decisions(estimator):
    training, (new, truth) = copies_of_one_feature(120), copies_of_one_feature(2000, seed=1)
    model = estimator().fit(*training)
    assert log_loss(truth, model.predict_proba(new)) < 0.62
    plain = estimator(temperature=1).fit(*training)
    assert log_loss(truth, plain.predict_proba(new)) > 2
    assert_array_equal(model.predict(new), plain.predict(new))
    assert_array_equal(model.decision_function(new).argsort(), plain.decision_function(new).argsort())


@pytest.mark.thorough
def test_three_classes():
    training, (new, truth) = copies_of_one_feature(120, 3), copies_of_one_feature(2000, 3, seed=1)
    model = mi.BagNaiveBayes().fit(*training)
    best = softmax(-((new.mean(axis=(1, 2))[:, None] - np.arange(3)) ** 2) / 2, axis=1)
    assert log_loss(truth, model.predict_proba(new)) < log_loss(truth, best) + 0.05
    assert_array_equal(model.predict(new), mi.BagNaiveBayes(temperature=1).fit(*training).predict(new))


@pytest.mark.thorough
def test_independent_features_keep_the_probabilities_of_bayes_rule():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    x = rng.normal(0.3 * y[:, None, None], 1, (2000, 1, N_FEATURES))
    tempered, plain = (mi.BagNaiveBayes(0.0, temperature=each).fit(x, y).predict_proba(x) for each in ("auto", 1))
    assert np.abs(tempered - plain).mean() < 0.03


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:New bags are unlike")  # As they are, if the patients are not declared.
def test_noise_that_separates_the_training_bags_or_their_patients_gives_no_confidence():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    patients, new = rng.normal(size=(20, 1, N_FEATURES)), rng.normal(size=(2000, 1, N_FEATURES))
    bags = patients.repeat(6, axis=0) + rng.normal(0, 0.2, (120, 1, N_FEATURES))

    def loss(*training, **groups):
        return log_loss(np.arange(2000) % 2, mi.BagNaiveBayes().fit(*training, **groups).predict_proba(new))

    assert loss(patients, y) < 0.8
    assert loss(bags, y.repeat(6), groups=np.arange(120) // 6) < 0.8 < 1.2 < loss(bags, y.repeat(6))


@pytest.mark.parametrize("estimator", [mi.BagNaiveBayes, mi.TLDSimple, mi.TLD])
@pytest.mark.parametrize("group_size", [1, 2])
def test_the_approximate_held_out_likelihoods_are_near_those_of_refits(estimator, group_size):
    bags, y = toy_bags()
    groups, model = np.arange(40) // group_size, estimator(temperature=1).fit(bags, y)
    data = Dataset.of(mi.Bags(bags), model._encoding)

    def log_likelihoods(fitted):
        """In the data's units, since each fit standardises in its own way."""
        values = data.sizes if estimator is mi.TLD else 1
        return next(fitted.under_each_class(data))[0] - values * np.log(fitted.sd).sum()

    refits = [estimator(temperature=1).fit(bags, y, 1.0 * (groups != group))._state for group in range(10)]
    exact = np.array([log_likelihoods(model._state) - log_likelihoods(refit) for refit in refits])
    held_out = np.flatnonzero(groups < 10)
    exact = exact[groups[held_out], y[held_out], held_out]
    units = Units.of(y, np.ones(40), groups)
    found = model._state.family.optimism(model._state, data, units)
    found = (Influence.of(model._state, data, units).optimism() if found is None else found)[y[held_out], held_out]
    if estimator is mi.BagNaiveBayes:
        assert_allclose(found, exact, atol=1e-4)
    assert np.median(np.abs(found / exact - 1)) < 0.25


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*lies on its bound")
@pytest.mark.parametrize("estimator", [mi.TLD(), mi.TLDSimple()], ids=repr)
def test_the_log_loss_on_musk1_beats_a_coin(musk, estimator):
    assert mi.cross_validate(estimator, *musk["musk1"], cv=5, repeats=1).log_loss < 0.6


@pytest.mark.thorough
def test_batched_folds_of_groups_equal_separate_fits():
    bags, y = toy_bags()
    bags = mi.Bags(bags, groups=np.arange(40) // 3)
    model = mi.TLDSimple(class_weight="balanced")
    result = mi.cross_validate(model, bags, y, cv=4, repeats=1)
    for train, test in result.splits:
        assert_allclose(result.probabilities[0, test], model.fit(bags[train], y[train]).predict_proba(bags[test]), 1e-4)


@pytest.mark.parametrize("temperature", [0, -1, np.inf, "hot", None])
def test_a_bad_temperature_is_refused(temperature):
    with pytest.raises(ValueError, match="temperature must be 'auto' or a positive number"):
        mi.TLD(temperature=temperature).fit(*toy_bags())
