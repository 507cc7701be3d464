import json

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread, imsave
from numpy.testing import assert_allclose, assert_array_equal

import mi_prob as mi
from tests.cli.test_fitting import run
from tests.study import test_states
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
BAGS = mi.Bags(ARRAYS, ids=[f"={k}" for k in range(40)])
OTHER = np.where(np.arange(40) % 5, np.arange(40) % 2, np.nan)
FOLDS = np.arange(40) // 10
FIT = ["--model", "geometric", "--ridge", 1]
MODEL = mi.MILogistic("geometric", ridge=1)


def written(path, **columns):
    table = BAGS.to_frame()
    table.assign(**{name: np.repeat(values, BAGS.sizes) for name, values in columns.items()}).to_csv(path, index=False)
    return path


def test_a_saved_model_is_judged_with_its_own_label_threshold_and_groups(tmp_path, capsys):
    data, path = written(tmp_path / "a.csv", ill=Y), tmp_path / "m.miprob"
    assert "Threshold for a sensitivity of 0.95" in run(
        capsys, "fit", "--label", "ill", data, path, *FIT, "--sensitivity", 0.95
    )
    model = mi.load(path)
    cohort = written(tmp_path / "b.csv", note=["x"] * 40, ill=Y, case_id=np.arange(40) // 2)
    outputs = ["--output", tmp_path / "t.csv", "--predictions", tmp_path / "p.csv", "--plot", tmp_path / "f.png"]
    text = run(capsys, "evaluate", path, cohort, "--groups", "case_id", *outputs)
    assert "40 bags in 20 groups, positive class 1" in text
    expected = mi.evaluate(model, BAGS, Y, groups=np.arange(40) // 2).table
    assert_allclose(pd.read_csv(tmp_path / "t.csv", index_col=0), expected)
    assert pd.read_csv(tmp_path / "p.csv").bag[0] == "'=0"
    assert imread(tmp_path / "f.png").std() > 0.05
    run(capsys, "predict", path, cohort, "--output", tmp_path / "new.csv")
    assert_array_equal(pd.read_csv(tmp_path / "new.csv").prediction, model.predict(BAGS))
    assert (model.predict(BAGS) != model.estimator_.predict(BAGS)).any()
    assert "one class" in run(capsys, "evaluate", path, written(tmp_path / "c.csv", ill=0 * Y))
    assert "judged as it is" in run(capsys, "evaluate", path, cohort, "--cv", 3)


def test_censoring_is_read_as_it_was_in_training(tmp_path, capsys):
    times = np.exp(-np.array([bag[:, 0].mean() for bag in ARRAYS])) * (1 + np.arange(40) % 3)
    data = written(tmp_path / "a.csv", days=times, censorship=1 * (np.arange(40) % 4 == 0))
    flags = ["--label", "days", "--censored", "censorship", "--model", "survival_mean", "--ridge", 1]
    run(capsys, "fit", data, path := tmp_path / "m.miprob", *flags)
    facts = json.loads(run(capsys, "evaluate", path, data, "--json"))
    expected = mi.evaluate(mi.load(path), BAGS, pd.DataFrame({"time": times, "event": np.arange(40) % 4 > 0}))
    assert facts["table"][0]["estimate"] == pytest.approx(expected.table.estimate.iloc[0])
    assert facts["log_rank_p"] == pytest.approx(expected.log_rank_p())


def test_given_splits_are_used_and_are_no_feature(tmp_path, capsys):
    data = written(tmp_path / "a.csv", label=Y, fold=FOLDS)
    expected = mi.cross_validate(MODEL, BAGS, Y, cv=FOLDS).to_frame()
    flags = ["--ridge", 1, "--splits", "fold", "--predictions", tmp_path / "p.csv", "--force"]
    for command in (["evaluate", "geometric", data], ["compare", data, "--models", "geometric"]):
        assert "the splits in 'fold'" in run(capsys, *command, *flags)
        found = pd.read_csv(tmp_path / "p.csv")
        assert_allclose(found[["fold", "probability_1"]], expected[["fold", "probability_1"]])
    assert "does not go with --cv" in run(capsys, "evaluate", "geometric", data, *flags, "--cv", 4)


def test_several_labels_go_through_every_command(tmp_path, capsys):
    data, path = written(tmp_path / "a.csv", TP53=Y, KRAS=OTHER), tmp_path / "m.miprob"
    labels = ["--label", "TP53", "KRAS"]
    assert "Label 'KRAS': 32 bags" in run(capsys, "describe", data, *labels)
    rows = json.loads(run(capsys, "evaluate", "geometric", data, *labels, "--ridge", 1, "--cv", 4, "--json"))["table"]
    assert [(row["label"], row["bags"]) for row in rows] == [("TP53", 40), ("KRAS", 32)]
    assert "KRAS, geometric" in run(
        capsys, "compare", data, *labels, "--models", "geometric", "--ridge", 1, "--cv", 4, "--repeats", 1
    )
    assert ["KRAS", "32", "1"] in map(str.split, run(capsys, "fit", data, path, *labels, *FIT).splitlines())
    run(capsys, "predict", path, data, "--output", tmp_path / "p.csv")
    known = ~np.isnan(OTHER)
    expected = MODEL.fit(BAGS[known], OTHER[known]).predict_proba(BAGS)[:, 1]
    assert_allclose(pd.read_csv(tmp_path / "p.csv").KRAS_probability_1, expected)
    assert "2 labels" in run(capsys, "evaluate", path, data)
    assert "Choose it with --label" in run(capsys, "predict", path, data, "--instances", tmp_path / "i.csv")
    assert "takes one --label" in run(capsys, "test", data, *labels)


@pytest.mark.parametrize("ending", ["csv", "h5ad"])
def test_states_are_the_librarys(ending, tmp_path, capsys):
    from anndata import AnnData

    bags, y, states = test_states.BAGS, test_states.Y, np.char.add("=", test_states.STATES)
    table = bags.to_frame(label=y, kind=bags.split(states)).drop(columns="instance").sample(frac=1, random_state=0)
    if ending == "csv":
        table.to_csv(tmp_path / "cells.csv", index=False)
    else:
        obs = table[["label", "kind", "bag"]].astype("category").rename(str)
        AnnData(table[bags.feature_names].to_numpy(), obs).write_h5ad(tmp_path / "cells.h5ad")
    flags = ["--states", "kind", "--reference", "ill", "--plot", tmp_path / "s.png"]
    assert "1 of 6 differ" in run(capsys, "states", tmp_path / f"cells.{ending}", tmp_path / "s.csv", *flags)
    found = pd.read_csv(tmp_path / "s.csv")
    assert found.state[0] == "'=T"
    assert_allclose(found.log_fold_change, mi.find_states(bags, y, states, "ill").log_fold_change, atol=1e-3)


def test_predictions_are_drawn_on_thumbnails_and_written_as_regions(tmp_path, capsys):
    for folder in ("h5", "thumbnails"):
        (tmp_path / folder).mkdir()
    mi.save(MODEL.fit(BAGS, Y), tmp_path / "m.miprob")
    with h5py.File(tmp_path / "h5" / "s1.h5", "w") as file:
        file["features"], file["coords"] = np.vstack(ARRAYS)[:24], 256 * np.mgrid[:6, :4].reshape(2, -1).T
        file["coords"].attrs.update(patch_size_level0=256, level0_width=2000, level0_height=1500)
    flags = ["predict", tmp_path / "m.miprob", tmp_path / "h5", "--heatmaps", tmp_path / "maps", "--smooth", 1]
    flags += ["--thumbnails", tmp_path / "thumbnails", "--regions", tmp_path / "regions", "--top", 3]
    assert "no picture named after 's1'" in run(capsys, *flags)
    imsave(tmp_path / "thumbnails" / "s1.jpg", np.zeros((40, 30, 3)))
    assert "s1.jpg: The thumbnail has 30 × 40 pixels" in run(capsys, *flags)
    imsave(tmp_path / "thumbnails" / "s1.jpg", np.zeros((30, 40, 3)))
    run(capsys, *flags)
    assert np.mean(imread(tmp_path / "maps" / "s1.png")[..., :3].max(axis=2) < 0.05) > 0.2
    assert len(json.loads((tmp_path / "regions" / "s1.geojson").read_text())["features"]) == 3
