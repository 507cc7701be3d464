"""One short use of each dependency, which CI repeats under their lowest and their newest versions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.posterior.arviz import from_groups
from tests.support import toy_bags

pytestmark = pytest.mark.other_versions

ARRAYS, Y = toy_bags()


def test_a_pipeline_of_scikit_learn_is_saved(tmp_path):
    model = make_pipeline(mi.BagSummary(), LogisticRegression()).fit(ARRAYS, Y)
    mi.save(model, tmp_path / "model")
    assert_array_equal(mi.load(tmp_path / "model").predict_proba(ARRAYS), model.predict_proba(ARRAYS))


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_draws_come_back_from_netcdf(tmp_path):
    import arviz as az

    draws = np.arange(10.0).reshape(2, 5)
    from_groups({"posterior": {"a": draws}}).to_netcdf(tmp_path / "draws.nc")
    assert_array_equal(az.from_netcdf(tmp_path / "draws.nc").posterior["a"], draws)


def test_instances_are_found_and_drawn_without_a_deprecation():
    sim = mi.simulate.slides(40, 3, shares=(0.15, 0.3), distance=9, sizes=20, random_state=0)
    table = mi.find_instances(mi.MILogistic("geometric", ridge=1), sim.bags, sim.y)
    assert np.hstack(sim.instance_labels)[table.found].mean() > 0.5
    ax = mi.plot.heatmap(table, sim.bags, "slide_01", Figure().subplots())
    ax.figure.canvas.draw()
    assert_allclose(ax.collections[0].get_array(), table.contribution[table.bag == "slide_01"])


@pytest.mark.parametrize("name", ["bags.csv", "bags.parquet", "bags.xlsx", "polars"])
def test_each_library_of_tables_gives_the_same_bags(tmp_path, name):
    frame = pd.DataFrame({"bag": list("aab"), "label": ["no", "no", "yes"], "x": [0.5, None, 2], "kind": list("uvu")})
    if name == "polars":
        bags, y = mi.from_frame(pl.from_pandas(frame))
    else:
        write = {"bags.csv": frame.to_csv, "bags.parquet": frame.to_parquet, "bags.xlsx": frame.to_excel}[name]
        write(tmp_path / name, index=False)
        bags, y = mi.read_bags(tmp_path / name)
    assert (bags.ids.tolist(), y.tolist(), bags.levels) == (["a", "b"], ["no", "yes"], {"kind": ("u", "v")})
    assert_array_equal(bags.instances, [[0.5, 0], [np.nan, 1], [2, 0]])
