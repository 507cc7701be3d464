import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import mi_prob as mi
from mi_prob.batch import Dataset, Encoding, Layout, Moments
from tests.support import standardise, toy_bags

pytestmark = pytest.mark.usefixtures("x64")


def test_standardisation_counts_bags_equally():
    bags, _ = toy_bags()
    assert_allclose(mi.Batch.from_bags(bags).features, np.vstack(standardise(bags)[0]), atol=1e-12)


def test_new_bags_take_the_training_scale():
    bags, _ = toy_bags()
    _, mean, sd = standardise(bags[:30])
    assert_allclose(mi.Batch.from_bags(bags[30:], like=bags[:30]).features, (np.vstack(bags[30:]) - mean) / sd)


def test_a_missing_value_is_the_mean_of_the_bags_means():
    bags = [np.array([[1.0], [3.0], [np.nan]]), np.array([[6.0]]), np.array([[np.nan]])]
    bags = [np.column_stack([bag, np.ones(len(bag))]) for bag in bags]
    sd = np.sqrt((9 + 1) / 2 + 4)
    assert_allclose(mi.Batch.from_bags(bags).features[:, 0], np.array([-3, -1, 0, 2, 0]) / sd)


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_products_equal_those_of_the_standardised_matrix(shape):
    bags, _ = toy_bags()
    bags = [np.where(bag > 1.5, np.nan, bag) + 1e6 for bag in bags]
    batch = mi.Batch.from_bags(bags[:20], like=bags)
    x, (a, b) = np.asarray(batch.features), np.random.default_rng(0).normal(size=(2, *shape))
    assert_allclose(batch.dot(a), x @ a, atol=1e-9)
    assert_allclose(batch.dot(a, b), x @ a + x**2 @ b, atol=1e-9)
    direct = (((x[:, None] - np.atleast_2d(a.T)) * np.atleast_2d(b.T)) ** 2).sum(axis=-1)
    assert_allclose(batch.squared_distance(a.T, b.T), direct.squeeze(), atol=1e-9)


def test_segment_reductions():
    bags = mi.Bags(toy_bags()[0])
    batch, values = mi.Batch.from_bags(bags), bags.instances * 1000
    reductions = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "logsumexp": logsumexp}
    for name, reduce in reductions.items():
        assert_allclose(getattr(batch, f"segment_{name}")(values), [reduce(bag, axis=0) for bag in bags.split(values)])


def test_a_feature_near_1e9_does_not_cancel_and_rounding_is_not_variation():
    bags = mi.Bags([[[1e9 + 1, 0.3], [1e9 + 3, 0.1 + 0.2]], [[1e9 + 6, 0.3]]])
    scaling = Moments.of(bags.instances, bags.sizes).scaling(np.ones(2))
    assert_allclose(scaling.inverse_scale, [1 / 3, 0], rtol=1e-12)


def test_weights_that_sum_below_two_divide_by_their_sum():
    scaling = Moments.of(np.array([[0.0], [4.0]]), np.array([1, 1])).scaling(np.array([0.5, 0.5]))
    assert scaling.inverse_scale.tolist() == [0.5]


def test_further_data_is_padded_but_not_standardised():
    bags, weights = mi.Bags(toy_bags()[0]), np.arange(40) % 2
    hours, places = np.where(weights, np.arange(40.0), np.nan), bags.instances[:, :2] + 1000
    data = Dataset.of(bags, Encoding.of(bags), {"hours": hours}, {"place": places}).select(np.arange(40)[::-1])
    batch = Layout(data, 1).batch(data.fold(weights[::-1]))
    assert batch.per_bag("hours").tolist() == [39 - k if k < 40 and k % 2 == 0 else 39 for k in range(64)]
    assert_allclose(batch.per_instance("place")[: bags.sizes[-1]], bags.split(places)[-1])
    assert batch.per_instance("place").shape == (256, 2)
    assert_allclose(mi.Batch.from_bags(bags, per_instance={"place": places}).per_instance("place"), places)
    with pytest.raises(ValueError, match="'hours' needs a row of numbers for each of the 40 bags"):
        mi.Batch.from_bags(bags, per_bag={"hours": [1, 2]})


@pytest.mark.optimised
def test_the_gradient_of_a_maximum_survives_compilation():
    rng = np.random.default_rng(0)
    batch, points = mi.Batch.from_bags(rng.normal(size=(128, 3, 1))), rng.normal(size=(16, 2, 1))
    gradient = jax.grad(lambda point, batch: batch.segment_max(-batch.squared_distance(*point)).sum())
    offsets = np.asarray(batch.features).reshape(128, 3) - points[:, :1]
    nearest = np.take_along_axis(offsets, np.abs(offsets).argmin(axis=2, keepdims=True), 2)
    scale = points[:, 1]
    expected = np.stack([2 * scale**2 * nearest.sum(axis=1), -2 * scale * (nearest**2).sum(axis=1)], axis=1)
    assert_allclose(jax.jit(jax.vmap(gradient, (0, None)))(points, batch), expected, atol=1e-8)


def test_copies_of_a_bag_are_one_kind_whatever_their_neighbours():
    """A wide bag's mean is rounded differently when it is summed alone."""
    rng = np.random.default_rng(1)
    bags = [rng.normal(size=(rng.integers(300, 900), 100)) for _ in range(20)]
    bags[1] = np.vstack([bags[0][:-1], bags[1][-1:]])
    chosen = rng.permutation(np.arange(40) % 20)
    kinds = mi.MILogistic()._read([bags[k] for k in chosen], chosen % 2, None).data.kinds()
    np.testing.assert_array_equal(kinds[:, None] == kinds, chosen[:, None] == chosen)
