import json

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import mi_prob as mi
from mi_prob.cli import main


def described(capsys, *arguments):
    assert main(["describe", *map(str, arguments), "--json"]) == 0
    said = capsys.readouterr()
    return {row["class"]: row["bags"] for row in json.loads(said.out)["classes"]}, said.err


@pytest.mark.filterwarnings("always::UserWarning")
def test_a_clinical_table_beside_the_instances(tmp_path, capsys):
    (cells := tmp_path / "cells.csv").write_text("bag,x\nü,1\nb,2\nc,3\nd,4\n", encoding="utf-8")
    rows = "bag;case_id;time;censorship;status\nü;p;1,5;0;2\nb;p;2;1;1\nc;q;3;1;1\nd;r;'--;1;1\n"
    (table := tmp_path / "clinic.csv").write_text(f"Cohort 1\n{rows}", encoding="cp1252")
    flags = [cells, "--labels", table, "--labels-options", "encoding=cp1252", "skip-rows=1", "--skip-unlabelled"]
    counts, said = described(capsys, *flags, "--censored", "censorship")
    assert counts == {"censored": 2, "event": 1, "all": 3}
    assert "no label for bag 'd'" in said
    assert "'case_id' puts the 3 bags into 2 groups" in said
    again, said = described(capsys, *flags, "--event", "status", "--event-value", 2, "--no-groups")
    assert again == counts
    assert "case_id" not in said


def fit_and_predict(capsys, training, new, *flags):
    model, scores = training.with_name("model"), new.with_name("scores.csv")
    assert main(["fit", str(training), str(model), "--model", "geometric", "--ridge", "1", *flags]) == 0
    assert main(["predict", str(model), str(new), "--instances", str(scores)]) == 0
    assert capsys.readouterr().err == ""
    return pd.read_csv(scores)


def test_predict_keeps_row_names_and_what_was_a_feature(tmp_path, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"bag": np.arange(16) // 2, "label": np.arange(16) // 8, "X": rng.normal(8, 5, 16)})
    frame.set_axis([f"cell{k}" for k in range(16)]).to_csv(tmp_path / "old.csv")
    frame.assign(X=range(16)).set_axis([f"new{k}" for k in range(16)]).to_csv(tmp_path / "new.csv")
    scores = fit_and_predict(capsys, tmp_path / "old.csv", tmp_path / "new.csv")
    assert scores.instance.tolist() == [f"new{k}" for k in range(16)]
    expected = mi.load(tmp_path / "model").predict_instances(np.arange(16.0).reshape(8, 2, 1))
    assert scores.probability_1.tolist() == pytest.approx(np.concatenate(expected))


def test_predict_reads_a_few_categories_as_the_numbers_that_they_were(tmp_path, capsys):
    obs = pd.DataFrame(
        {"bag": range(8), "label": [0, 1] * 4, "pmi": pd.Categorical([str(3 * k + 2) for k in range(8)])}
    )
    obs.index = pd.Index(list("abcdefgh"), dtype=object)
    adata = AnnData(np.random.default_rng(0).normal(size=(8, 1)), obs)
    adata.write_h5ad(tmp_path / "old.h5ad")
    adata[:2].copy().write_h5ad(tmp_path / "new.h5ad")
    scores = fit_and_predict(capsys, tmp_path / "old.h5ad", tmp_path / "new.h5ad", "--covariates", "pmi")
    bags, _ = mi.read_bags(tmp_path / "old.h5ad", covariates="pmi")
    expected = mi.load(tmp_path / "model").predict_instances(bags[:2])
    assert scores.probability_1.tolist() == pytest.approx(np.concatenate(expected))


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_predict_finds_the_table_by_the_bag_column_of_training(tmp_path, capsys, ending):
    frame = pd.DataFrame({"slide": np.arange(16) // 2, "ill": np.arange(16) // 8, "x": np.arange(16) % 5 / 2})
    path = tmp_path / f"cells.{ending}"
    if ending == "csv":
        path.write_text("Instrument,Aurora\nOperator,JS\n" + frame.to_csv(index=False))
    elif ending == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"note": ["none"]}).to_excel(book, sheet_name="Notes")
            frame.to_excel(book, sheet_name="Cells", index=False)
    else:
        frame.set_index("slide").to_parquet(path)
    scores = fit_and_predict(capsys, path, path, "--bag", "slide", "--label", "ill")
    assert scores.bag.tolist() == frame.slide.tolist()


def test_predict_remembers_that_a_folders_files_have_no_header(tmp_path, capsys):
    (folder := tmp_path / "tubes").mkdir()
    for k in range(8):
        np.savetxt(folder / f"{k}.csv", [[k % 2, 1 + k % 5], [k % 4, 1 + k % 3]], "%d", ",")
    (table := tmp_path / "table.csv").write_text("".join(f"{k},{k // 4}\n" for k in range(8)))
    scores = fit_and_predict(
        capsys, folder, folder, "--no-header", "--labels", str(table), "--bag", "0", "--label", "1"
    )
    assert scores.bag.tolist() == (np.arange(16) // 2).tolist()
