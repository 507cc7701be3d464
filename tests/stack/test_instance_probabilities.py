import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import mi_prob as mi
from mi_prob.stack.instance_probabilities import marker_probabilities

MEMBERS = ["broad_shares_common", "one_cluster_common", "range_common", "mean_squashed"]


@pytest.mark.parametrize(
    ("classes", "n_lesions"), [((0, 1), (1, 2)), ((0, 1), (4, 12)), ((0, 1), (20, 35)), ((1, 2, 3), (4, 12))], ids=str
)
def test_ordinary_instances_of_a_positive_bag_get_a_low_probability_and_markers_a_high_one(classes, n_lesions):
    rng = np.random.default_rng(0)
    y = np.resize(classes, 90)
    is_lesion = (np.arange(40) < rng.integers(*n_lesions, size=(90, 1))) & (y[:, None] > 0)
    bags = rng.normal(size=(90, 40, 4)) + 6 * is_lesion[..., None] * np.eye(4)[y][:, None]
    model = mi.MIStack(MEMBERS).fit(bags[:60], y[:60])
    new = 60 + np.flatnonzero(y[60:] == 1)
    found = np.array(model.predict_instances(bags[new]))
    found = found[..., 0] if len(classes) > 2 else found
    assert found[~is_lesion[new]].mean() < 0.1
    assert found[is_lesion[new]].mean() > 0.7
    scores = model.explain(bags[new], label=1).score
    truth = is_lesion[new].ravel()
    assert roc_auc_score(truth, found.ravel()) > roc_auc_score(truth, scores) - 0.01
    assert (found.max(axis=1) <= model.predict_proba(bags[new])[:, classes.index(1)]).all()


@pytest.mark.parametrize("contributions", [[0.0, 0, 0], [-3.0], [5.0, 5]], ids=["no evidence", "alone", "all alike"])
def test_instances_that_nothing_tells_apart_get_about_their_bags_probability(contributions):
    assert_allclose(marker_probabilities(np.array(contributions), np.log(0.3 / 0.7)), 0.3, atol=0.01)


def test_one_marker_stands_out_among_very_many_noisy_instances():
    contributions = np.r_[5, np.random.default_rng(0).normal(0, 10, 100_000) / 100_000]
    found = marker_probabilities(contributions, 5)
    assert found[0] > 0.95
    assert found[1:].max() < 0.02
