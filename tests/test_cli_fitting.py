import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
from mi_prob.cli import main
from tests.persistence.cases import PLAIN, RICH, SAVED, Y


def run(capsys, *arguments):
    status = main(list(map(str, arguments)))
    captured = capsys.readouterr()
    return captured.err if status else captured.out


def test_predict_remembers_the_columns_and_needs_no_labels(tmp_path, capsys):
    ids = ["=1+1", *(f"m{k}" for k in range(1, 24))]
    table = mi.Bags(PLAIN, ids=ids).to_frame(active=Y).rename(columns={"bag": "molecule"})
    table["note"] = [f"row {k}" for k in range(len(table))]
    data, model, scores = tmp_path / "lab.csv", tmp_path / "model", tmp_path / "scores.csv"
    table.to_csv(data, index=False)
    flags = ["--bag", "molecule", "--label", "active", "--drop", "note", "--model", "arithmetic", "--pos-label", "no"]
    assert "Positive class: 'no'" in run(capsys, "fit", data, model, *flags)
    assert "--force" in run(capsys, "fit", data, model, *flags)
    assert "is an input" in run(capsys, "fit", data, data, *flags, "--force")
    expected = mi.MILogistic(pos_label="no").fit(PLAIN, Y)
    partly_labelled = table.assign(active=table.active.where(table.molecule != "m3"))
    for new in (partly_labelled, table.drop(columns=["active", "note"]).iloc[:, ::-1]):
        new.to_csv(data, index=False)
        found = pd.read_csv(io.StringIO(run(capsys, "predict", model, data, "--instances", scores, "--force")))
        assert found.columns.tolist() == ["bag", "prediction", "probability_no"]
        assert found.bag[0] == "'=1+1"
        assert_allclose(found.probability_no, expected.predict_proba(PLAIN)[:, 0], atol=1e-9)
        assert_allclose(pd.read_csv(scores).probability_no, np.hstack(expected.predict_instances(PLAIN)), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "bags", "of_bags", "of_instances"),
    [
        ("logistic_nuts", RICH, "prediction probability_yes lower upper", "probability_yes lower upper"),
        ("regression", PLAIN, "prediction lower upper", "score lower upper"),
        (
            "softmax",
            PLAIN,
            "prediction probability_0 probability_1 probability_2",
            "probability_0 probability_1 probability_2",
        ),
        ("semi_mi", PLAIN, "instance prediction probability_True", "prediction probability_True"),
    ],
)
def test_predict_writes_what_the_model_has(name, bags, of_bags, of_instances, tmp_path, capsys):
    model, (data, first, second) = SAVED / "format1" / f"{name}.miprob", (tmp_path / f"{k}.csv" for k in "abc")
    mi.write_bags(data, bags, Y)
    assert "Wrote" in run(capsys, "predict", model, data, "--output", first, "--instances", second, "--prob", 0.5)
    table = pd.read_csv(first)
    assert table.columns.tolist() == ["bag", *of_bags.split()]
    assert pd.read_csv(second).columns.tolist() == ["bag", "instance", *of_instances.split()]
    if "lower" in table:
        assert_allclose(table[["lower", "upper"]], mi.load(model).predict_interval(bags, 0.5))


def test_what_a_model_cannot_do_is_named(tmp_path, capsys):
    assert "no posterior" in run(capsys, "fit", "musk1", tmp_path / "m", "--model", "apr", "--inference", "nuts")
    assert "does not score" in run(
        capsys, "predict", SAVED / "format1/citation_knn.miprob", "musk1", "--instances", tmp_path / "s"
    )
    assert "damaged" in run(capsys, "predict", __file__, "musk1")
