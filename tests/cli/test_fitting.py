import io
import json
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

import mi_prob as mi
from mi_prob.cli import main
from tests.persistence.cases import PLAIN, RICH, SAVED, Y
from tests.support import toy_bags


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
    shares = ["contribution", *["contribution_lower", "contribution_upper"] * ("lower" in of_instances)]
    shares += ["contribution_class"] * (name == "softmax")
    assert pd.read_csv(second).columns.tolist() == ["bag", "instance", *of_instances.split(), *shares]
    if "lower" in table:
        assert_allclose(table[["lower", "upper"]], mi.load(model).predict_interval(bags, 0.5))


def test_what_a_model_cannot_do_is_named(tmp_path, capsys):
    assert "no posterior" in run(capsys, "fit", "musk1", tmp_path / "m", "--model", "apr", "--inference", "nuts")
    assert "does not score" in run(
        capsys, "predict", SAVED / "format1/citation_knn.miprob", "musk1", "--instances", tmp_path / "s"
    )
    assert "damaged" in run(capsys, "predict", __file__, "musk1")


@pytest.mark.parametrize("header", [True, False])
def test_columns_given_by_position(header, tmp_path, capsys):
    table, data, model = (
        PLAIN.to_frame(active=Y).rename(columns={"bag": "molecule"}),
        tmp_path / "a.csv",
        tmp_path / "m",
    )
    table.to_csv(data, index=False, header=header)
    flags = ["--bag", 0, "--drop", 1, "--label", 2, "--model", "citation_knn", *["--no-header"] * (not header)]
    assert "Fitted" in run(capsys, "fit", data, model, *flags)
    unlabelled = table.drop(columns="active")
    if header:
        unlabelled.insert(0, "dose", "5 mg")
    for new in (table, unlabelled):
        new.to_csv(data, index=False, header=header)
        found = pd.read_csv(io.StringIO(run(capsys, "predict", model, data)))
        assert_allclose(found.probability_yes, mi.CitationKNN().fit(PLAIN, Y).predict_proba(PLAIN)[:, 1])
    if header:
        mi.write_bags(tmp_path / "a.arff", PLAIN, Y)
        assert pd.read_csv(io.StringIO(run(capsys, "predict", model, tmp_path / "a.arff"))).equals(found)


def test_a_search_keeps_its_positive_class_and_a_new_level_is_reported(tmp_path, capsys):
    bags = mi.Bags(RICH.to_frame()[["a", "kind"]].iloc[rows] for rows in RICH.split(np.arange(RICH.sizes.sum())))
    mi.save(GridSearchCV(mi.CitationKNN(pos_label="no"), {"n_citers": [1]}, cv=2).fit(bags, Y), tmp_path / "m")
    (tmp_path / "a.csv").write_text("bag,a,kind\nx,1,P\n")
    with warnings.catch_warnings(action="default"):
        assert main(["predict", str(tmp_path / "m"), str(tmp_path / "a.csv")]) == 0
    captured = capsys.readouterr()
    assert "probability_no" in captured.out
    assert "count as none: 'P'" in captured.err


def test_a_folder_is_read_from_the_same_dataset_and_may_gain_files(tmp_path, capsys):
    def write(name, bag):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["features"], file["normed"] = -bag, bag

    for k, bag in enumerate(PLAIN):
        write(f"{k:02}", bag)
    pd.DataFrame({"slide": [f"{k:02}" for k in range(24)], "label": Y}).to_csv(tmp_path / "labels.csv", index=False)
    run(capsys, "fit", tmp_path, tmp_path / "m", "--bag", "slide", "--dataset", "normed", "--model", "citation_knn")
    write("new", PLAIN[0])
    found = pd.read_csv(io.StringIO(run(capsys, "predict", tmp_path / "m", tmp_path)))
    assert_allclose(found.probability_yes, mi.CitationKNN().fit(PLAIN, Y).predict_proba([*PLAIN, PLAIN[0]])[:, 1])
    assert "is an input" in run(
        capsys, "predict", tmp_path / "m", tmp_path, "--output", tmp_path / "labels.csv", "--force"
    )


@pytest.mark.parametrize("model", sorted(SAVED.glob("format*/command.model")), ids=lambda path: path.parent.name)
def test_a_file_from_fit_in_any_release_still_knows_its_columns(model, tmp_path, capsys):
    """It was fitted to PLAIN and Y with --bag molecule --label active --model citation_knn."""
    PLAIN.to_frame().rename(columns={"bag": "molecule"}).to_csv(tmp_path / "a.csv", index=False)
    found = pd.read_csv(io.StringIO(run(capsys, "predict", model, tmp_path / "a.csv")))
    assert_allclose(found.probability_yes, mi.CitationKNN().fit(PLAIN, Y).predict_proba(PLAIN)[:, 1])


@pytest.mark.parametrize(("typed", "weights"), [(["balanced"], "balanced"), (["1=5", "0=0.5"], {1: 5, 0: 0.5})])
def test_class_weights(tmp_path, capsys, typed, weights):
    mi.write_bags(data := tmp_path / "d.csv", PLAIN, 1 * (Y == "yes"))
    run(capsys, "fit", data, tmp_path / "model", "--model", "citation_knn", "--class-weight", *typed)
    assert mi.load(tmp_path / "model").class_weight == weights
    flags = ["--models", "citation_knn", "--cv", 4, "--repeats", 1, "--json", "--class-weight"]
    expected = mi.cross_validate(mi.CitationKNN(class_weight=weights), *mi.read_bags(data), 4, 1).log_loss
    assert json.loads(run(capsys, "compare", data, *flags, *typed))["models"][0]["log_loss"] == pytest.approx(expected)
    assert "takes balanced, or CLASS=WEIGHT" in run(capsys, "compare", data, *flags, "5")
    assert "takes no --class-weight" in run(capsys, "compare", data, "--models", "regression_mean", flags[-1], *typed)


@pytest.mark.filterwarnings("default")
def test_the_command_says_when_it_guesses_the_positive_class(tmp_path, capsys):
    mi.write_bags(tmp_path / "d.csv", PLAIN, np.where(Y == "yes", "disease", "healthy"))
    assert main(["fit", str(tmp_path / "d.csv"), str(tmp_path / "model"), "--model", "apr"]) == 0
    assert "'healthy' is taken as the positive one" in (said := capsys.readouterr().err)
    assert "--pos-label 'disease'" in said


def test_printed_predictions_have_one_line_ending_on_windows(tmp_path, monkeypatch):
    mi.write_bags(tmp_path / "d.csv", PLAIN)
    monkeypatch.setattr("os.linesep", "\r\n")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(printed := io.BytesIO(), newline="\r\n"))
    assert main(["predict", str(SAVED / "format2" / "citation_knn.miprob"), str(tmp_path / "d.csv")]) == 0
    assert printed.getvalue().count(b"\r") == printed.getvalue().count(b"\r\n") == 25


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("simulator", "flags", "model"),
    [
        ("survival", ["--event", "event"], mi.MISurvival(ridge=1)),
        ("ordinal", ["--order", 0, 1, 2], mi.MIOrdinal(ridge=1)),
        (
            "counts",
            ["--exposure", "exposure"],
            mi.MIRegression(noise="negative_binomial", exposure="exposure", ridge=1),
        ),
    ],
)
def test_a_flag_says_what_kind_the_label_is(simulator, flags, model, tmp_path, capsys):
    data, saved = tmp_path / "bags.csv", tmp_path / "model"
    run(capsys, "simulate", simulator, data, "--bags", 60, "--seed", 0)
    sim = getattr(mi.simulate, simulator)(60, random_state=0)
    run(capsys, "fit", data, saved, *flags, "--ridge", 1)
    found = pd.read_csv(io.StringIO(run(capsys, "predict", saved, data)))
    assert_allclose(found.iloc[:, 1], model.fit(sim.bags, sim.y).predict(sim.bags), atol=1e-6)
    if simulator == "survival":
        found = pd.read_csv(io.StringIO(run(capsys, "predict", saved, data, "--times", 1, 2.5)))
        assert_allclose(found[["survival_1", "survival_2.5"]], model.predict_survival(sim.bags, [1, 2.5]), atol=1e-6)
    else:
        assert "survival" in run(capsys, "predict", saved, data, "--times", 1)


@pytest.mark.thorough
def test_the_default_for_survival_is_the_stack_with_its_intervals(tmp_path, capsys):
    data, saved = tmp_path / "bags.csv", tmp_path / "model"
    run(capsys, "simulate", "survival", data, "--bags", 60, "--seed", 0)
    run(capsys, "fit", data, saved, "--event", "event")
    found = pd.read_csv(io.StringIO(run(capsys, "predict", saved, data, "--times", 1)))
    sim = mi.simulate.survival(60, random_state=0)
    model = mi.MIStackSurvival().fit(sim.bags, sim.y)
    assert_allclose(found.risk, model.predict(sim.bags), atol=1e-3)
    ends = model.predict_survival_interval(sim.bags, [1])[:, 0]
    assert_allclose(found[["survival_1_lower", "survival_1_upper"]], ends, atol=1e-3)


def test_sites_are_names_grades_may_have_commas_and_size_is_not_guessed(tmp_path, capsys):
    data, saved, bag = tmp_path / "bags.csv", tmp_path / "model", np.arange(60) // 2
    columns = {"bag": bag, "x": np.sin(np.arange(60)), "site": [f"0{k % 3}" for k in bag], "size": 1 + bag % 4}
    (table := pd.DataFrame(columns | {"label": bag % 5})).to_csv(data, index=False)
    assert main(["fit", str(data), str(saved), "--drop", "site", "--exposure", "size"])
    assert "--covariates size" in capsys.readouterr().err
    run(capsys, "fit", data, saved, "--group-effects", "site", "--order", "0,1,2,3,4", "--ridge", 1)
    assert "site=01" in mi.load(saved).summary().index
    table.assign(site="X9").to_csv(data, index=False)
    with pytest.warns(UserWarning, match="levels that training lacked: 'X9'"):
        mi.load(saved).predict(mi.read_bags(data, covariates=["site"])[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert len(pd.read_csv(io.StringIO(run(capsys, "predict", saved, data)))) == 30


def test_the_columns_of_grades_go_from_the_lowest_up(tmp_path, capsys):
    sim, data, saved = mi.simulate.ordinal(60, random_state=0), tmp_path / "bags.csv", tmp_path / "model"
    grades = np.array(["low", "medium", "high"])
    mi.write_bags(data, sim.bags, grades[sim.y])
    run(capsys, "fit", data, saved, "--order", *grades, "--ridge", 1)
    found = pd.read_csv(io.StringIO(run(capsys, "predict", saved, data))).filter(like="probability")
    assert list(found) == [f"probability_{grade}" for grade in grades]
    assert_allclose(found, mi.MIOrdinal(ridge=1).fit(sim.bags, sim.y).predict_proba(sim.bags), atol=1e-6)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
def test_the_default_is_the_stack_with_its_groups_and_intervals(tmp_path, capsys):
    (arrays, y), data, saved = toy_bags(), tmp_path / "d.csv", tmp_path / "m"
    mi.Bags(arrays).to_frame(label=y, patient=np.arange(40) // 2).to_csv(data, index=False)
    assert "Fitted stack" in run(capsys, "fit", data, saved, "--groups", "patient")
    run(capsys, "predict", saved, data, "--output", tmp_path / "out.csv")
    expected = mi.MIStack().fit(arrays, y, groups=np.arange(40) // 2).predict_interval(arrays)
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[["lower", "upper"]], expected, atol=1e-4)
    options = ["--groups", "patient", "--inference", "laplace", "--force"]
    assert "Fitted prototypes" in run(capsys, "fit", data, saved, *options)


@pytest.mark.parametrize("chosen", [None, 1])
def test_with_three_classes_contributions_are_for_a_class_that_a_column_names(chosen, tmp_path, capsys, monkeypatch):
    source, titles = SAVED / "format1" / "softmax.miprob", {}
    model, bags = mi.load(source), mi.Bags(PLAIN, coordinates=[np.c_[range(len(own)), own[:, 0]] for own in PLAIN])

    def draw(maps, table, _):
        titles.update(dict.fromkeys((own.position for own in maps.heatmaps), table.attrs["label"]))
        return []

    monkeypatch.setattr("mi_prob.cli.prediction.load_like", lambda *_: (bags, None))
    monkeypatch.setattr("mi_prob.cli.maps.Maps.write", draw)
    flags = [
        "--instances",
        tmp_path / "t.csv",
        "--heatmaps",
        tmp_path / "maps",
        *["--pos-label", chosen] * bool(chosen),
    ]
    run(capsys, "predict", source, "new.csv", *flags)
    table, labels = pd.read_csv(tmp_path / "t.csv"), model.predict(bags) if chosen is None else np.ones(len(bags), int)
    assert len(set(labels)) == (1 if chosen else 3)
    assert titles == dict(enumerate(labels))
    assert table.contribution_class.tolist() == np.repeat(labels, bags.sizes).tolist()
    for label in set(labels):
        rows = table.contribution_class == label
        assert_allclose(table.contribution[rows], model.explain(bags, label=label).contribution[rows], atol=1e-9)


@pytest.mark.filterwarnings("always:New bags are unlike")
def test_predict_warns_once_of_bags_in_other_units(tmp_path, capsys):
    mi.save(mi.MIStack(["mean_common", mi.CitationKNN()]).fit(PLAIN, Y), tmp_path / "model")
    mi.write_bags(tmp_path / "new.csv", [bag * [1, 1000, 1] for bag in PLAIN], Y)
    arguments = ["predict", tmp_path / "model", tmp_path / "new.csv", "--instances", tmp_path / "t.csv"]
    assert main(list(map(str, arguments))) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert "warning: New bags are unlike" in line
    assert "the feature 'x1'." in line


def test_an_interrupted_command_does_not_shut_down_around_running_threads():
    code = """
import threading, time
from mi_prob import cli
threading.Thread(target=time.sleep, args=[600]).start()
cli.import_module = lambda name: __import__("signal").default_int_handler(2, None)
cli.cache.switch_on = lambda: None
cli.run()
"""
    done = subprocess.run([sys.executable, "-c", code, "describe", "musk1"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, b"")
