import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import mi_prob as mi
from mi_prob.cli import cache, main
from tests.support import toy_bags

BAGS, Y = toy_bags()
LABELS = np.where(Y, "active", "inactive")


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "lab.csv"
    mi.Bags(BAGS).to_frame(state=LABELS, litter=np.arange(40) // 2).to_csv(path, index=False)
    return str(path)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mi_prob", "compare", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--models" in done.stdout
    assert "argparse" in imported
    assert not imported & {"jax", "pandas", "sklearn"}


def test_describe(capsys, table):
    assert main(["describe", "musk1"]) == 0
    assert "92 bags, 476 instances" in capsys.readouterr().out
    assert main(["describe", table, "--label", "2", "--covariates", "litter", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["features"], facts["covariates"]) == (["x0", "x1", "x2"], ["litter"])
    assert [(row["class"], row["bags"]) for row in facts["classes"]] == [("active", 20), ("inactive", 20), ("all", 40)]


def test_compare_gives_the_librarys_figures(capsys, table):
    flags = "--label state --groups litter --pos-label active --models geometric noisy-or --cv 4 --repeats 1 --ridge 1"
    models = {name: mi.MILogistic(name, ridge=1, pos_label="active") for name in ("geometric", "noisy_or")}
    expected = mi.compare(models, BAGS, LABELS, 4, 1, (np.arange(40) // 2).astype(str))
    assert main(["compare", table, *flags.split(), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["models"]
    assert [row["log_loss"] for row in rows] == pytest.approx(expected.log_loss.tolist())
    assert rows[0]["p_value"] is None
    assert main(["compare", table, *flags.split()]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "positive class 'active'" in lines[0]
    assert lines[3].split()[1] == f"{expected.error.iloc[0]:.1%}"
    assert lines[5].startswith("(majority class)")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("describe absent.csv", "no file 'absent.csv'"),
        ("describe {} --bag molecule", "no column 'molecule' for --bag"),
        ("describe musk1 --drop f1", "bundled"),
        ("compare {}", "no labels"),
        ("compare {} --label state --models forest", "no model 'forest'"),
        ("compare {} --label state --cv 30", "--cv 'loo'"),
        ("compare {} --cv many", "expected a number or loo"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(capsys, table, arguments, message):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main([part.format(table) for part in arguments.split()]))
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_column_can_be_both_groups_and_a_covariate(capsys, table):
    flags = "--label state --groups litter --covariates litter --models geometric --cv 4 --repeats 1 --json"
    assert main(["compare", table, *flags.split()]) == 0
    bags = mi.Bags(BAGS, covariates={"litter": np.arange(40) // 2})
    expected = mi.cross_validate(mi.MILogistic("geometric"), bags, LABELS, 4, 1, (np.arange(40) // 2).astype(str))
    assert json.loads(capsys.readouterr().out)["models"][0]["log_loss"] == pytest.approx(expected.log_loss)


def test_simulate_writes_what_the_library_draws(capsys, tmp_path):
    path = str(tmp_path / "sim.csv")
    assert (
        main(["simulate", "rectangles", path, "--bags", "40", "--set", "coef=[1,2,0]", "sizes=3", "pooling=geometric"])
        == 0
    )
    sim = mi.simulate.rectangles(40, [1, 2, 0], "geometric", sizes=3, random_state=0)
    assert mi.read_bags(path)[0].instances == pytest.approx(sim.bags.instances)
    assert main(["simulate", "concepts", path]) == 2
    assert "--force" in capsys.readouterr().err


@pytest.mark.slow
def test_compare_knows_every_model(capsys, table):
    names = ["diverse_density", "tld", "tld_simple", "naive_bayes", "empirical_bayes"]
    flags = f"--label state --drop litter --pos-label active --cv 4 --repeats 1 --json --models {' '.join(names)}"
    assert main(["compare", table, *flags.split()]) == 0
    assert sorted(row["model"] for row in json.loads(capsys.readouterr().out)["models"]) == sorted(names)


def test_the_learners_without_a_likelihood_have_names(capsys, table):
    names = ["wrapper", "citation_knn", "bagged_citation_knn", "apr"]
    flags = f"--label state --drop litter --pos-label active --cv 2 --repeats 1 --json --models {' '.join(names)}"
    assert main(["compare", table, *flags.split()]) == 0
    errors = {row["model"]: row["error"] for row in json.loads(capsys.readouterr().out)["models"]}
    assert set(errors) == set(names)
    bagged = mi.MIBagging(mi.CitationKNN(pos_label="active"))
    assert errors["bagged_citation_knn"] == pytest.approx(mi.cross_validate(bagged, BAGS, LABELS, 2, 1).error)


@pytest.mark.parametrize(
    ("simulator", "settings", "models", "heading"),
    [
        ("regression", [], ["--models", "regression_mean", "--ridge", "1"], "RMSE"),
        ("rectangles", ["--set", "coef=[[1,0],[0,1],[-1,-1]]"], ["--models", "geometric"], "3 classes"),
        pytest.param("semi_mi", [], ["--models", "semi_mi"], "log loss", marks=pytest.mark.slow),
    ],
)
@pytest.mark.thorough
def test_other_kinds_of_labels(simulator, settings, models, heading, tmp_path, capsys):
    path = str(tmp_path / "bags.csv")
    assert main(["simulate", simulator, path, "--bags", "40", *settings]) == 0
    assert main(["compare", path, "--cv", "2", "--repeats", "1", *models]) == 0
    assert heading in capsys.readouterr().out


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")])
def test_too_little_memory_is_one_line(error, monkeypatch, capsys):
    monkeypatch.setattr(mi.datasets, "load_musk1", mock.Mock(side_effect=error))
    assert main(["describe", "musk1"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "not enough memory" in line


def test_without_a_home_folder_there_is_no_cache(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("pwd.getpwuid", mock.Mock(side_effect=KeyError))
    cache.switch_on()
    assert os.environ == {}


@pytest.mark.thorough
def test_a_damaged_cache_heals_without_a_word(tmp_path):
    mi.write_bags(tmp_path / "d.csv", np.random.default_rng(0).normal(size=(20, 2, 2)), [0, 1] * 10)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-m", "mi_prob", "fit", "d.csv", "model", "--model", "naive_bayes", "--force"]

    def fit():
        own = environment | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=own, capture_output=True, text=True, check=True).stderr

    fit()
    entry = max((tmp_path / "mi-prob").glob("*-cache"), key=lambda path: path.stat().st_size)
    os.truncate(entry, 100)
    assert fit() == ""
    assert entry.stat().st_size > 100
