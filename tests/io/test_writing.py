import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mi_prob as mi

WEKA = Path("/usr/share/java/weka.jar")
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


@pytest.mark.skipif(not (WEKA.exists() and shutil.which("java")), reason="Weka is not installed")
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
