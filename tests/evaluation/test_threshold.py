import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.neighbors import KNeighborsClassifier

import mi_prob as mi
from tests.support import FirstFeature, on_means, single_instances, toy_bags

Y = np.arange(78) % 2
LOGITS = np.random.default_rng(0).normal(Y - 0.5)
BAGS = single_instances(LOGITS)


def test_the_threshold_is_the_order_statistic_whose_mean_sensitivity_is_the_stated_one():
    model = mi.AtSensitivity(FirstFeature(), 0.9).fit(BAGS, Y)
    # A new positive bag falls below the 4th of 39 with a chance of 4 in 40.
    assert model.threshold_ == pytest.approx(expit(np.sort(LOGITS[Y == 1])[3]))
    assert_array_equal(model.predict(BAGS), model.predict_proba(BAGS)[:, 1] >= model.threshold_)
    assert mi.evaluate(model, BAGS, Y).table.estimate["sensitivity"] == 36 / 39


def test_it_is_chosen_on_bags_that_the_model_did_not_see():
    """On its own training bags this model gives every positive one a probability of 1."""
    assert mi.AtSensitivity(on_means(KNeighborsClassifier(1)), 0.9).fit(BAGS, Y).threshold_ == 0


def test_it_finds_the_models_own_positive_class_and_can_be_explained():
    bags, y = toy_bags()
    model = mi.AtSensitivity(mi.MILogistic("geometric", ridge=1, pos_label=0), 0.95, cv=4).fit(bags, y)
    assert (model.predict(bags)[y == 0] == 0).all()
    assert np.sum(model.predict(bags) == 0) > np.sum(model.estimator_.predict(bags) == 0)
    assert mi.plot.instance_scores(model, bags).get_xlabel() == "Probability of class 0"


@pytest.mark.parametrize(
    ("sensitivity", "y", "groups", "message"),
    [
        (0.99, Y, None, "at least 99 held-out positive bags"),
        (0.9, Y, np.arange(78) % 12, "at least 9 held-out positive groups"),
        (0.9, np.arange(78) % 3, None, "two classes"),
        (90, Y, None, "between 0 and 1"),
    ],
)
def test_a_sensitivity_that_the_bags_cannot_show_is_refused(sensitivity, y, groups, message):
    with pytest.raises(ValueError, match=message):
        mi.AtSensitivity(FirstFeature(), sensitivity).fit(BAGS, y, groups=groups)
