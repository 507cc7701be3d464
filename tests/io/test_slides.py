import unicodedata

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mi_prob as mi

pytestmark = pytest.mark.other_versions

SIM = mi.simulate.slides(6, 3, sizes=(4, 7), random_state=0)
PLACES = SIM.bags.split(SIM.bags.coordinates)
TABLE = pd.DataFrame({"slide_id": SIM.bags.ids, "case_id": ["b", "a", "b", "a", "007", "7"], "label": SIM.y})


def write(path, features, places):
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = features, places


@pytest.fixture
def read(tmp_path):
    (folder := tmp_path / "h5_files").mkdir()
    for name, features, places in zip(SIM.bags.ids, SIM.bags, PLACES, strict=True):
        write(folder / f"{name}.h5", features, places)

    def with_table(table=TABLE, bag="slide_id", **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        return mi.read_bags(folder, labels=tmp_path / "table.csv", bag=bag, **{"groups": []} | options)

    with_table.folder = folder
    return with_table


@pytest.mark.parametrize("in_memory", [True, False])
def test_coordinates_survive_indexing_and_frames(read, in_memory):
    chosen = read(in_memory=in_memory)[0][[4, 1]]
    assert_array_equal(chosen.coordinates, np.vstack([PLACES[4], PLACES[1]]))
    assert_array_equal(chosen.to_frame()[["coord_x", "coord_y"]], chosen.coordinates)
    assert_array_equal(chosen.load().coordinates, chosen.coordinates)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.h5ad"])
def test_written_coordinates_slides_and_groups_do_not_come_back_as_features(read, tmp_path, name):
    bags, y = read(TABLE.assign(site=["n", "s", "n", "s", "s", "s"]), bag="case_id", slide="slide_id", groups="site")
    mi.write_bags(tmp_path / name, bags, y)
    again, _ = mi.read_bags(tmp_path / name)
    assert again.feature_names == bags.feature_names
    for part in ("coordinates", "slides", "groups"):
        assert_array_equal(getattr(again, part), getattr(bags, part))


def test_a_table_selects_files_and_may_name_the_slides_own(read):
    bags, y = read(TABLE.assign(slide_id=TABLE.slide_id + ".svs").iloc[[5, 0]])
    assert (bags.ids.tolist(), y.tolist()) == (["slide_5", "slide_0"], [1, 0])
    assert_array_equal(bags[0], SIM.bags[5])


def test_a_folders_own_table_says_what_it_leaves_out(read):
    TABLE[1:].to_csv(read.folder / "labels.csv", index=False)
    with pytest.warns(UserWarning, match="no row for 'slide_0.h5'"):
        assert len(mi.read_bags(read.folder, bag="slide_id", groups=[])[0]) == 5


def test_a_decomposed_file_name_matches(read):
    (read.folder / "slide_0.h5").rename(read.folder / unicodedata.normalize("NFD", "müller.h5"))
    assert_array_equal(read(TABLE.replace("slide_0", "müller"))[0][0], SIM.bags[0])


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_patients_slides_form_one_bag(read, in_memory):
    bags, y = read(bag="case_id", slide="slide_id", in_memory=in_memory)
    assert (bags.ids.tolist(), y.tolist()) == (["b", "a", "007", "7"], [0, 1, 0, 1])
    assert_array_equal(bags[[1]][0], np.vstack([SIM.bags[1], SIM.bags[3]]))
    second = bags[[1]].to_frame().query("slide == 'slide_3'")
    assert_array_equal(second[["coord_x", "coord_y"]], PLACES[3])
    assert second.instance.tolist() == list(range(len(PLACES[3])))
    with pytest.raises(ValueError, match="Bag b has more than one value of 'label'"):
        read(TABLE.assign(label=range(6)), bag="case_id", slide="slide_id")


def test_an_empty_slide_is_skipped_only_on_request(read):
    write(read.folder / "slide_1.h5", np.zeros(0), np.zeros((0, 2)))
    with pytest.raises(ValueError, match=r"'slide_1.h5' are empty.*skip_empty=True"):
        read()
    with pytest.warns(UserWarning, match="'slide_1.h5' are empty"):
        bags, y = read(skip_empty=True, groups="case_id")
    assert (y.tolist(), bags.groups.tolist()) == ([0, 0, 1, 0, 1], ["b", "b", "a", "007", "7"])


def test_coordinates_of_the_wrong_length_are_not_used(read):
    write(read.folder / "slide_0.h5", SIM.bags[0], PLACES[0][1:])
    with pytest.warns(UserWarning, match="coordinates of 'slide_0.h5'"):
        bags, _ = read()
    assert np.isnan(bags[[0]].coordinates).all()
    assert_array_equal(bags[[1]].coordinates, PLACES[1])


def test_tensors_point_to_the_h5_files(read, tmp_path):
    (tmp_path / "pt_files").mkdir()
    (tmp_path / "pt_files" / "slide_0.pt").touch()
    for folder in (tmp_path / "pt_files", tmp_path):
        with pytest.raises(ValueError, match="h5_files'; read that folder"):
            mi.read_bags(folder)


def test_groups_name_a_column_of_the_table(read):
    bags, y = read(TABLE.assign(case_id=list("aabbcc")))
    result = mi.cross_validate(mi.CitationKNN(1, 1), bags, y, "loo", 1, groups="case_id")
    assert [test.tolist() for _, test in result.splits] == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(ValueError, match=r"no column 'patient'.*'case_id'"):
        mi.cross_validate(mi.CitationKNN(), bags, y, groups="patient")


def test_instances_and_labels_in_two_tables(tmp_path):
    (tmp_path / "cells.csv").write_text("donor,x,ill\n7,1,0\n007,2,1\n7,3,0\nextra,4,0\n")
    (tmp_path / "donors.csv").write_text("donor,ill,age,note\n007,1,50,a\n7,0,60,b\n")
    options = {"labels": tmp_path / "donors.csv", "bag": "donor", "label": "ill", "covariates": "age"}
    with pytest.warns(UserWarning, match="no row for the bags 'extra'"):
        bags, y = mi.read_bags(tmp_path / "cells.csv", **options)
    assert ([bag.tolist() for bag in bags], y.tolist()) == ([[[2]], [[1], [3]]], [1, 0])
    assert bags.covariates.age.tolist() == [50, 60]
    (tmp_path / "donors.csv").write_text("donor,ill,age\n8,1,50\n")
    with pytest.raises(ValueError, match="bags that have no instance: '8'"):
        mi.read_bags(tmp_path / "cells.csv", **options)


@pytest.mark.parametrize("name", ["cells.csv", "cells.h5ad"])
def test_covariates_and_groups_may_stay_with_the_instances(tmp_path, name):
    bags = mi.Bags([[[1.0]], [[2.0]]], ids=["a", "b"], covariates={"batch": [3, 4]}, groups=["p", "q"])
    mi.write_bags(tmp_path / name, bags, [0, 0])
    (tmp_path / "donors.csv").write_text("bag,ill,age\nb,1,50\na,0,60\n")
    options = {"label": "ill", "covariates": ["batch", "age"], "nominal": ["batch"]}
    found, y = mi.read_bags(tmp_path / name, labels=tmp_path / "donors.csv", **options)
    assert (found.groups.tolist(), y.tolist(), found.n_features) == (["q", "p"], [1, 0], 1)
    assert found.covariates.astype(float).to_dict("list") == {"age": [50, 60], "batch": [4, 3]}
    assert found.covariates.batch.dtype == "category"
