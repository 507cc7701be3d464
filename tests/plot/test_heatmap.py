import numpy as np
import pytest
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import mi_prob as mi

SIM = mi.simulate.slides(40, 3, shares=(0.15, 0.3), distance=9, sizes=20, random_state=0)
BAGS = SIM.bags


@pytest.fixture(scope="module")
def model():
    return mi.MILogistic("noisy_or").fit(BAGS, SIM.y)


def drawn(model, bags, bag, **options):
    return mi.plot.heatmap(model, bags, bag, Figure().subplots(), **options).collections


def test_tiles_lie_at_their_coordinates_on_a_shared_scale(model):
    [tumour], [normal] = (drawn(model, BAGS, name) for name in ("slide_01", "slide_00"))
    corners = np.array([path.vertices for path in tumour.get_paths()])
    assert isinstance(tumour, PolyCollection)
    assert_allclose(corners.min(axis=1), BAGS[[1]].coordinates)
    assert_allclose(np.ptp(corners, axis=1), 256)
    assert_allclose(tumour.get_array(), model.explain(BAGS[[1]]).contribution)
    assert tumour.get_clim() == normal.get_clim() == drawn(model.explain(BAGS), BAGS, "slide_00")[0].get_clim()
    assert np.abs(normal.get_array()).max() < np.abs(tumour.get_array()).max() / 2


def test_scattered_instances_are_points(model):
    places = np.random.default_rng(0).random((40, 20, 2))
    points = drawn(model, mi.Bags(BAGS, coordinates=places), "slide_01")[0]
    order = np.argsort(np.abs(model.explain(BAGS[[1]]).contribution))
    assert isinstance(points, PathCollection)
    assert_allclose(points.get_offsets(), places[1, order])


def test_two_slides_do_not_overlap_and_found_tiles_share_one_outline(model):
    places, slides = [[0, 0], [9, 0], [0, 0], [9, 0]], list("aabb")
    bags = mi.Bags.from_flat(BAGS[0][:4], [4], coordinates=places, slides=slides)
    tiles, outline = drawn(model.explain(bags).assign(found=[True, True, False, False]), bags, None)
    lefts = [path.vertices[:, 0].min() for path in tiles.get_paths()]
    assert np.diff(lefts).min() >= 9
    assert len(outline.get_segments()) == 6
    assert len(drawn(model, bags, "b")[0].get_paths()) == 2


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
def test_uncertainty_is_the_width_of_the_interval():
    post = mi.MILogistic("geometric", inference="laplace").fit(BAGS, SIM.y)
    table = post.explain(BAGS[[1]], prob=0.5)
    [tiles] = drawn(post, BAGS, "slide_01", show="uncertainty", prob=0.5)
    assert_allclose(tiles.get_array(), table.contribution_upper - table.contribution_lower)


@pytest.mark.parametrize(
    ("bags", "bag", "options", "message"),
    [
        (list(BAGS), 0, {}, "needs coordinates"),
        (BAGS, "slide_99", {}, "no bag 'slide_99'; the ids are 'slide_00'"),
        (BAGS, None, {}, "Choose the bag"),
        (BAGS, "slide_00", {"show": "uncertainty"}, "needs a posterior"),
    ],
)
def test_what_is_wrong_is_named(model, bags, bag, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(model, bags, bag, **options)


def test_a_table_cannot_be_drawn_for_another_class(model):
    table = model.explain(BAGS)
    [other] = set(model.classes_.tolist()) - {model.pos_label_}
    [tiles] = drawn(table, BAGS, "slide_01", label=model.pos_label_)
    assert_allclose(tiles.get_array(), table.contribution[table.bag == "slide_01"])
    with pytest.raises(ValueError, match=f"explain\\(bags, label={other!r}\\)"):
        drawn(table, BAGS, "slide_01", label=other)


def test_a_sorted_table_is_refused(model):
    table = model.explain(BAGS)
    with pytest.raises(ValueError, match="in their order"):
        drawn(table.sort_values(["bag", "score"]), BAGS, "slide_01")
    assert len(drawn(table.set_index("instance"), BAGS, "slide_01")) == 1
