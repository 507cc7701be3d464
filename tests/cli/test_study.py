import json
import time

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import mi_prob as mi
from mi_prob._support.progress import progress_bar
from mi_prob.cli import main, progress
from tests.cli.test_fitting import run

SLIDES = mi.simulate.slides(20, 3, sizes=12, shares=(0.2, 0.3), distance=9, random_state=0)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "h5_files").mkdir()
    for name, features, places in zip(
        SLIDES.bags.ids, SLIDES.bags, SLIDES.bags.split(SLIDES.bags.coordinates), strict=True
    ):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["features"], file["coords"] = features, places
    table = {"slide_id": SLIDES.bags.ids, "case_id": [f"p{k // 4 * 2 + k % 2}" for k in range(20)], "label": SLIDES.y}
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    return folder


def test_the_test_of_an_h5ad_file_is_the_librarys(tmp_path, capsys):
    run(capsys, "simulate", "cells", path := tmp_path / "cells.h5ad", "--bags", 30, "--set", "sizes=20", "n_features=3")
    sim = mi.simulate.cells(30, 3, sizes=20, random_state=0)
    expected = mi.association_test(mi.MIStack(), sim.bags, sim.y, n_permutations=99)
    flags = ["test", path, "--covariates", "age", "batch", "--permutations", 99]
    facts = json.loads(run(capsys, *flags, "--json"))
    assert (facts["p_value"], facts["covariates"]) == (expected.p_value, ["age", "batch"])
    assert facts["effect_size"] == pytest.approx(expected.effect_size)
    assert f"p = {expected.p_value:.2g} from 99 permutations" in run(capsys, *flags)
    assert "no matrix 'X_pca' for --features" in run(capsys, *flags, "--features", "X_pca")


def test_integer_sites_are_levels_in_a_folder_and_in_a_file(folder, tmp_path, capsys):
    sites = 101 + np.arange(20) // 2 % 6
    pd.read_csv(folder / "labels.csv").assign(site=sites).to_csv(folder / "labels.csv", index=False)
    mi.write_bags(tmp_path / "tiles.h5ad", mi.Bags(SLIDES.bags, covariates={"site": sites}), SLIDES.y)
    named = mi.Bags(SLIDES.bags, covariates={"site": pd.Categorical(sites)})
    expected = mi.association_test(mi.MIStack(), named, SLIDES.y, n_permutations=99).effect_size
    for source in ([folder, "--bag", "slide_id", "--no-groups", "--model", "geometric"], [tmp_path / "tiles.h5ad"]):
        said = run(capsys, "test", *source, "--group-effects", "site", "--permutations", 99, "--json")
        assert json.loads(said)["effect_size"] == pytest.approx(expected)


@pytest.mark.thorough
def test_find_writes_the_librarys_table_and_a_map_of_each_slide(folder, tmp_path, capsys):
    flags = ["find", folder, tmp_path / "tiles.csv", "--bag", "slide_id", "--groups", "case_id", "--cv", 4]
    flags += ["--model", "noisy_or", "--heatmaps", tmp_path / "maps"]
    said, table = run(capsys, *flags), pd.read_csv(tmp_path / "tiles.csv")
    bags, y = mi.read_bags(folder, bag="slide_id", groups="case_id")
    expected = mi.find_instances(mi.MILogistic("noisy_or"), bags, y, cv=4)
    assert_allclose(table.q_value, expected.q_value)
    assert_array_equal(table[["coord_x", "coord_y"]], bags.coordinates)
    assert f"Found {expected.found.sum()} instances that mark class 1" in said
    assert sorted(path.stem for path in (tmp_path / "maps").iterdir()) == list(bags.ids)
    assert imread(tmp_path / "maps" / "slide_01.png").shape == (900, 1125, 4)
    (tmp_path / "tiles.csv").unlink()
    assert "already holds 'slide_00.png'" in run(capsys, *flags)


def test_predict_remembers_the_slides_of_a_patient(folder, tmp_path, capsys):
    run(capsys, "fit", folder, tmp_path / "model", "--bag", "case_id", "--slide", "slide_id", "--model", "noisy_or")
    run(capsys, "predict", tmp_path / "model", folder, "--instances", tmp_path / "tiles.csv")
    bags, y = mi.read_bags(folder, bag="case_id", slide="slide_id")
    expected, table = mi.MILogistic("noisy_or").fit(bags, y).explain(bags), pd.read_csv(tmp_path / "tiles.csv")
    assert table.columns.tolist() == ["bag", "instance", "probability_1", "slide", "coord_x", "coord_y", "contribution"]
    assert table.slide.tolist() == expected.slide.tolist()
    assert_allclose(table.contribution, expected.contribution, atol=1e-9)


@pytest.mark.parametrize("name", ["tiles.csv", "tiles.h5ad"])
def test_predict_remembers_the_coordinates_and_ids_stay_inside_the_folder(name, tmp_path, capsys):
    bags, data = mi.Bags(SLIDES.bags[:6], ids=["../a", "b/c", "ü", "d", "e", "f"]), tmp_path / name
    mi.write_bags(data, bags, SLIDES.y[:6])
    flags = ["--coordinates", "spatial"]
    if name == "tiles.csv":
        pd.read_csv(data).rename(columns={"coord_x": "left", "coord_y": "top"}).to_csv(data, index=False)
        flags = ["--coordinates", "left", "top"]
    run(capsys, "fit", data, tmp_path / "model", "--model", "noisy_or", *flags)
    outputs = ["--instances", tmp_path / "scores.csv", "--heatmaps", tmp_path / "maps"]
    run(capsys, "predict", tmp_path / "model", data, *outputs)
    assert_array_equal(pd.read_csv(tmp_path / "scores.csv")[["coord_x", "coord_y"]], bags.coordinates)
    assert {"..%2Fa.png", "b%2Fc.png", "ü.png"} < {path.name for path in (tmp_path / "maps").iterdir()}


def test_heat_maps_without_coordinates_are_refused_before_the_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(mi, "find_instances", lambda *_, **__: pytest.fail("It began."), raising=False)
    assert "needs coordinates" in run(capsys, "find", "musk1", tmp_path / "a.csv", "--heatmaps", tmp_path / "maps")


@pytest.mark.parametrize("quiet", [False, True])
def test_long_work_reports_to_a_log(quiet, capsys, monkeypatch):
    def work(_):
        with progress_bar("sorting", None) as report, progress_bar("inner", None) as inner:
            report(np.float64(0.25)), inner(0.5)
            for _ in range(5 if quiet else 500):
                said.append(capsys.readouterr().err)
                if "25%" not in "".join(said):
                    time.sleep(0.02)
        return "done"

    said = []
    monkeypatch.setattr(progress, "_IN_A_LOG", 0.01)
    monkeypatch.setattr("mi_prob.cli.commands.describe", work)
    assert main(["describe", "musk1", *["--quiet"] * quiet], shows_progress=True) == 0
    assert "".join(said) == "" if quiet else "mi-prob: sorting, 25% done (" in "".join(said)
    assert capsys.readouterr().out == "done\n"
