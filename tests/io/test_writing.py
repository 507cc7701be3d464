import csv
import os
import subprocess

import numpy as np
import pandas as pd
import pytest

import mi_prob as mi
from tests.support import WEKA, needs_weka

AWKWARD = ["=1+1", 'it\'s "x"', "a,b;c", "50% \\n", "größe", "{k}", "'@home", "007"]


def awkward_bags(covariates=True):
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"=x y": [rng.normal() * 1e-9, np.nan], "class": pd.Categorical([text, None], sorted(AWKWARD))})
        for text in AWKWARD
    ]
    return mi.Bags(
        frames,
        ids=AWKWARD,
        instance_ids=[[text, "-a"] for text in AWKWARD],
        covariates={"age": rng.normal(size=8), "site": list("+a" * 4)} if covariates else None,
    )


@pytest.mark.parametrize("suffix", ["arff", "arff.gz", "csv", "csv.gz", "tsv", "parquet"])
@pytest.mark.parametrize("y", [[-1, 1] * 4, ["in active", "=active"] * 4, [True, False] * 4, [0.5, 1.25] * 4, None])
def test_round_trip(tmp_path, suffix, y):
    bags = mi.Bags(awkward_bags(), feature_names=["=x y", "kind"])
    mi.write_bags(tmp_path / f"out.{suffix}", bags, y)
    options = {"covariates": ["age", "site"], "nominal": ["kind"]} if "sv" in suffix else {}
    again, labels = mi.read_bags(tmp_path / f"out.{suffix}", **options)
    pd.testing.assert_frame_equal(again.to_frame(), bags.to_frame(), rtol=1e-15, atol=0)
    assert list(again.covariates) == ["age", "site"]
    assert (labels if y is None else labels.tolist()) == y


def test_a_formula_stays_text_in_a_spreadsheet(tmp_path):
    mi.write_bags(tmp_path / "out.csv", awkward_bags(), ["@a", "b"] * 4)
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+", "-a"))]


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match="would merge"):
        mi.write_bags(tmp_path / "out.csv", awkward_bags()[[0, 0]])
    with pytest.raises(ValueError, match="must end in"):
        mi.write_bags(tmp_path / "out.txt", awkward_bags())


@needs_weka
def test_weka_trains_on_what_we_write(tmp_path):
    mi.write_bags(tmp_path / "out.arff", awkward_bags(covariates=False), [0, 1] * 4)
    command = ["java", "-cp", WEKA, "weka.classifiers.mi.MILR", "-no-cv", "-t", tmp_path / "out.arff"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Total Number of Instances 8" in " ".join(output.split())


@pytest.mark.parametrize("suffix", ["arff", "parquet"])
def test_recorded_covariates_survive_other_options(tmp_path, suffix):
    mi.write_bags(tmp_path / f"out.{suffix}", awkward_bags(), [0, 1] * 4)
    assert list(
        mi.read_bags(tmp_path / f"out.{suffix}", label=-1 if suffix == "arff" else "label", drop="site")[0].covariates
    ) == ["age"]


@pytest.mark.parametrize("suffix", ["arff", "arff.gz", "csv", "tsv.gz", "parquet", "miprob"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, suffix, monkeypatch):
    def write(bags):
        if suffix == "miprob":
            return mi.save(mi.CitationKNN().fit(bags, [0, 1]), path)
        return mi.write_bags(path, bags, [0, 1])

    def interrupt(_):
        raise KeyboardInterrupt

    path = tmp_path / f"out.{suffix}"
    write([[[0]], [[1]]])
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write([[[2]], [[3]]])
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


def test_a_link_stays_a_link_and_a_missing_folder_is_named(tmp_path):
    (tmp_path / "link.csv.gz").symlink_to(tmp_path / "blob")
    mi.write_bags(tmp_path / "link.csv.gz", [[[5]]])
    assert (tmp_path / "link.csv.gz").is_symlink()
    assert mi.read_bags(tmp_path / "link.csv.gz")[0].instances.item() == 5
    with pytest.raises(FileNotFoundError, match="its folder does not exist"):
        mi.write_bags(tmp_path / "absent" / "out.csv", [[[5]]])


@pytest.mark.parametrize("text", ["a\r=1+1", "a\n=1+1", "a\r\n=1+1"])
@pytest.mark.parametrize("sep", [",", "\t"])
def test_a_line_break_stays_inside_its_cell(tmp_path, text, sep):
    path = tmp_path / ("out.csv" if sep == "," else "out.tsv")
    mi.write_bags(path, mi.Bags([[[np.nan]], [[0.5]]], ids=[text, "b"], feature_names=[text]), [text, " =b"])
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=sep))
    assert rows == [["bag", "instance", "label", text], [text, "0", text, ""], ["b", "0", "' =b", "0.5"]]
    bags, y = mi.read_bags(path)
    assert (bags.ids.tolist(), bags.feature_names, y.tolist()) == ([text, "b"], [text], [text, " =b"])


def test_what_a_table_would_lose_is_not_written_in_silence(tmp_path):
    with pytest.raises(ValueError, match="would merge in a table: 'a'"):
        mi.write_bags(tmp_path / "out.csv", mi.Bags(np.ones((2, 1, 1)), ids=["a", "a "]))
    with pytest.warns(UserWarning, match="'region' holds 'NA', which will be read as missing"):
        mi.write_bags(tmp_path / "out.csv", mi.Bags(np.ones((2, 1, 1)), covariates={"region": ["EU", "NA"]}))


@pytest.mark.parametrize(
    ("y", "asked", "declared"),
    [
        ([3, 5, 8], None, "{3,5,8}"),
        ([3, 5, 8], True, "numeric"),
        (range(21), None, "numeric"),
        ([0.5, 1], False, "{0.5,1.0}"),
    ],
)
def test_a_whole_number_label_can_be_numeric(tmp_path, y, asked, declared):
    mi.write_bags(tmp_path / "out.arff", np.ones((len(y), 1, 1)), list(y), numeric_label=asked)
    assert f"@attribute class {declared}\n" in (tmp_path / "out.arff").read_text()
    assert mi.read_bags(tmp_path / "out.arff")[1].tolist() == list(y)


@pytest.mark.parametrize("suffix", [".csv", ".arff", ".parquet"])
def test_survival_times_come_back_with_their_events(tmp_path, suffix):
    sim, path = mi.simulate.survival(30, random_state=0), tmp_path / f"bags{suffix}"
    mi.write_bags(path, sim.bags, sim.y)
    bags, y = mi.read_bags(path, event="event")
    assert (bags.n_features, bags.covariates) == (2, None)
    assert y.to_dict("list") == sim.y.to_dict("list")
    with pytest.warns(UserWarning) as caught:
        mi.read_bags(path, label="time")
    assert any("event=" in str(warning.message) for warning in caught)


def test_an_archive_unpacks_under_its_own_name(tmp_path):
    mi.write_bags(tmp_path / "bags.csv.gz", [[[1.0]]], [0])
    assert (tmp_path / "bags.csv.gz").read_bytes()[10:19] == b"bags.csv\0"
