import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi

PLACES = 1000 + 256 * np.mgrid[:6, :4].reshape(2, -1).T


def slide(tmp_path, **attributes):
    with h5py.File(tmp_path / "s1.h5", "w") as file:
        file["features"], file["coords"] = np.ones((24, 2)), PLACES
        file["coords"].attrs.update(attributes)
    return mi.read_bags(tmp_path)[0]


def explained(bags):
    table = bags.to_frame().assign(score=np.nan)
    return table.assign(contribution=np.arange(len(table)) / 10)


def regions(tmp_path, table, bags, *bag, **settings):
    mi.write_regions(tmp_path / "s.geojson", table, bags, *bag, **settings)
    contents = json.loads((tmp_path / "s.geojson").read_text(), parse_constant=pytest.fail)
    assert contents["type"] == "FeatureCollection"
    return contents["features"]


def test_found_tiles_are_closed_squares_of_the_stated_size_although_they_overlap(tmp_path):
    bags = slide(tmp_path, patch_size=256, patch_size_level0=512)
    table = explained(bags).assign(found=np.arange(24) == 1, q_value=0.01)
    table.attrs["label"] = '=tumeur "é"\n'
    ring = [[1000, 1256], [1512, 1256], [1512, 1768], [1000, 1768], [1000, 1256]]
    properties = {
        "objectType": "annotation",
        "name": "1",
        "classification": {"name": 'Found for =tumeur "é"\n', "color": [213, 94, 0]},
        "measurements": {"contribution": 0.1, "q_value": 0.01},
    }
    expected = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}
    assert regions(tmp_path, table, bags) == [expected]
    assert regions(tmp_path, table.assign(found=False), bags) == []
    assert [own["properties"]["name"] for own in regions(tmp_path, table, bags, top=2)] == ["23", "22"]


def test_microns_are_never_written_as_pixels(tmp_path):
    bags = slide(tmp_path, unit="um", tile_size_um=256)
    with pytest.raises(ValueError, match="are microns"):
        regions(tmp_path, explained(bags), bags)
    [tile] = regions(tmp_path, explained(bags), bags, top=1, scale=4)
    assert_allclose(tile["geometry"]["coordinates"][0][2], 4 * (PLACES[-1] + 256))


def test_without_a_size_a_grid_gives_its_spacing_and_cells_are_points(tmp_path):
    bags = slide(tmp_path)
    with pytest.warns(UserWarning, match="spacing, 256"):
        assert len(regions(tmp_path, explained(bags), bags)) == 20
    assert np.ptp(regions(tmp_path, explained(bags), bags, tile_size=300)[0]["geometry"]["coordinates"][0], 0)[0] == 300
    cells = mi.Bags([np.ones((24, 2))], coordinates=[np.random.default_rng(0).random((24, 2))])
    [cell] = regions(tmp_path, explained(cells), cells, top=1)
    assert cell["geometry"] == {"type": "Point", "coordinates": cells.coordinates[-1].tolist()}


def test_a_file_is_of_one_slide_with_two_coordinates(tmp_path):
    bags = mi.Bags.from_flat(np.ones((24, 1)), [24], coordinates=PLACES, slides=np.repeat(["a", "b"], 12))
    with pytest.raises(ValueError, match=r"has 'a', 'b'\. Name one"):
        regions(tmp_path, explained(bags), bags)
    assert len(regions(tmp_path, explained(bags), bags, "b", tile_size=1)) == 12
    scan = mi.Bags.from_flat(np.ones((24, 1)), [24], coordinates=np.arange(24))
    with pytest.raises(ValueError, match="two coordinates"):
        regions(tmp_path, explained(scan), scan)
    with pytest.raises(ValueError, match="must have the rows"):
        regions(tmp_path, explained(bags).iloc[::-1], bags, "b")
