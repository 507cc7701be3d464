import numpy as np
import pytest

from mi_prob.descriptors.clusters import find_clusterings


@pytest.mark.parametrize("width", [20, 300])
def test_a_rare_state_gets_a_cluster_of_its_own(width):
    rng = np.random.default_rng(0)
    is_rare = np.arange(2000) < 40
    points = rng.normal(size=(2000, width)) + 12 / np.sqrt(width) * is_rare[:, None]
    points -= points.mean(axis=0)
    finest = find_clusterings(points, seed=0)[-1]
    nearest = finest.memberships(points).argmax(axis=0)
    assert not set(nearest[is_rare]) & set(nearest[~is_rare])
    squares = np.sum((points - finest.centres[nearest]) ** 2, axis=1)
    assert finest.rate * squares.mean() == pytest.approx(32, rel=0.02)


@pytest.mark.filterwarnings("error")
def test_wide_points_with_many_copies_get_a_centre_each_at_most():
    distinct = np.random.default_rng(0).normal(size=(10, 200))
    [only] = find_clusterings(np.repeat(distinct - distinct.mean(axis=0), 20, axis=0), seed=0)
    assert only.centres.shape == (5, 200)
