import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import mi_prob as mi
from mi_prob.classic import citation, distances
from tests.support import toy_bags

BAGS, Y = toy_bags(smallest=1, largest=9)
NEW = toy_bags(seed=1, smallest=1, largest=9)[0]


def distance(one, other, kind):
    nearest = [cdist(one, other).min(axis=axis) for axis in (0, 1)]
    if kind == "mean":
        return np.concatenate(nearest).mean()
    return max(np.sort(values)[: 1 if kind == "min" else kind][-1] for values in nearest)


@pytest.mark.parametrize("kind", ["min", "mean", 3])
@pytest.mark.parametrize("limits", [(512, 2**21), (12, 30)], ids=["one block", "small blocks and large bags"])
def test_votes_against_brute_force(kind, limits, monkeypatch):
    monkeypatch.setattr(distances, "_ROWS_PER_BLOCK", limits[0])
    monkeypatch.setattr(distances, "_MOST_CELLS", limits[1])
    spread = np.ptp(np.vstack(BAGS), axis=0)
    known, new = ([bag / spread for bag in bags] for bags in (BAGS, NEW[:12]))
    among = np.array([[distance(one, other, kind) for other in known] for one in known])
    expected = []
    for bag in new:
        to_bag = np.array([distance(bag, other, kind) for other in known])
        # A training bag's own distance of 0 is among those that are nearer.
        voters = [*np.argsort(to_bag)[:2], *np.flatnonzero((among < to_bag[:, None]).sum(axis=1) <= 4)]
        expected.append((Y[voters].sum() + 0.5) / (len(voters) + 1))
    assert_allclose(mi.CitationKNN(distance=kind).fit(BAGS, Y).predict_proba(NEW[:12])[:, 1], expected)


@pytest.mark.parametrize("pos_label", ["a", "b"])
def test_a_tie_is_negative(pos_label):
    model = mi.CitationKNN(pos_label=pos_label).fit([[[0.0]], [[1.0]]], ["a", "b"])
    assert model.predict([[[0.4]]]) != pos_label


def test_copies_do_not_crowd_out_neighbours():
    assert_array_equal(
        mi.CitationKNN().fit(BAGS * 5, np.tile(Y, 5)).predict(NEW), mi.CitationKNN().fit(BAGS, Y).predict(NEW)
    )


def test_too_many_instances_are_refused(monkeypatch):
    monkeypatch.setattr(citation, "_MOST_INSTANCES", 100)
    with pytest.raises(ValueError, match=r"at most 100.*Use MILogistic"):
        mi.CitationKNN().fit(BAGS, Y)


def test_leave_one_out_on_musk1(musk):
    assert mi.cross_validate(mi.CitationKNN(), *musk["musk1"], cv="loo").error <= 0.10
