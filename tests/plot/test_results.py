import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import mi_prob as mi
from tests.evaluation.test_new_cohort import BAGS, LOGITS, MODEL, REGRESSOR, TIMES, Y
from tests.io.test_regions import explained, slide
from tests.study import test_states
from tests.support import on_means


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("label", [None, "no"])
def test_the_area_under_the_drawn_curve_is_the_auc(label):
    noisy = on_means(LogisticRegression(C=0.01))
    for result in (mi.evaluate(MODEL, BAGS, Y), mi.cross_validate(noisy, BAGS, Y, cv=4, repeats=2)):
        ax = mi.plot.roc(result, label=label)
        auc = result.table.loc["auc"]
        assert np.trapezoid(*ax.lines[1].get_data()[::-1]) == pytest.approx(auc.estimate)
        assert legend(ax)[0].endswith("AUC {:.3f} ({:.3f} to {:.3f})".format(*auc))


def test_calibration_and_confusion_take_a_new_cohort():
    result = mi.evaluate(MODEL, BAGS, Y)
    plain = mi.plot.calibration(MODEL.predict_proba(BAGS), Y)
    assert_allclose(mi.plot.calibration(result).lines[1].get_data(), plain.lines[1].get_data())
    counts = [int(text.get_text().split()[0]) for text in mi.plot.confusion(result).texts]
    assert_array_equal(counts, result.confusion_matrix().to_numpy().ravel())
    points = mi.plot.predictions(mi.evaluate(REGRESSOR, BAGS, 2 * LOGITS)).collections[0].get_offsets()
    assert_allclose(points, np.c_[LOGITS, 2 * LOGITS])
    with pytest.raises(ValueError, match="for a classifier"):
        mi.plot.roc(mi.evaluate(REGRESSOR, BAGS, LOGITS))


def test_survival_curves_have_their_numbers_at_risk_and_p_value():
    result = mi.evaluate(REGRESSOR, BAGS, TIMES)
    ax = mi.plot.survival(result, n_groups=2)
    texts = [text.get_text() for text in ax.texts]
    high = TIMES.time[np.median(LOGITS) < LOGITS]
    assert texts[texts.index("high risk") + 1 : -1] == [str(sum(high >= tick)) for tick in ax.get_xticks()]
    assert texts[-1] == f"Log-rank p = {result.log_rank_p(2):.2g}"


def test_states_are_drawn_at_their_fold_changes_and_filled_if_found():
    table = mi.find_states(test_states.BAGS, test_states.Y, test_states.STATES)
    table.loc[5, "lower"] = -np.inf
    ax = mi.plot.states(table)
    names = [label.get_text() for label in ax.get_yticklabels()]
    points = ax.collections[1]
    assert_allclose(points.get_offsets(), np.c_[table.log_fold_change, pd.Index(names).get_indexer(table.state)])
    assert_array_equal(points.get_facecolors()[:, 0] < 1, table.found)
    assert ax.collections[0].get_segments()[5][0, 0] == ax.get_xlim()[0]


@pytest.mark.parametrize(
    "attributes",
    [{"level0_width": 4000, "level0_height": 3000}, {"level_dim": [1000, 750], "downsample": [4.0, 4.0]}],
    ids=["TRIDENT", "CLAM"],
)
def test_a_thumbnail_spans_the_slide_that_the_file_states(attributes, tmp_path):
    bags = slide(tmp_path, patch_size_level0=256, **attributes)
    pyplot.imsave(tmp_path / "thumbnail.png", np.ones((76, 100, 3)))
    ax = mi.plot.heatmap(explained(bags), bags, image=tmp_path / "thumbnail.png")
    assert ax.images[0].get_extent() == [0, 4000, 3000, 0]
    assert ax.get_ylim() == (3000, 0)
    assert ax.collections[0].to_rgba(0.0)[3] < 0.05
    with pytest.raises(ValueError, match="75 × 100 pixels, but the slide has another shape, 4,000 × 3,000"):
        mi.plot.heatmap(explained(bags), bags, image=np.ones((100, 75)))


def test_a_thumbnails_scale_is_not_guessed_silently(tmp_path):
    bags = slide(tmp_path)
    with pytest.raises(ValueError, match=r"instances span another shape.*slide_size"):
        mi.plot.heatmap(explained(bags), bags, image=np.ones((100, 100)))
    with pytest.warns(UserWarning, match="taken to end where the instances do"):
        mi.plot.heatmap(explained(bags), bags, image=np.ones((80, 100)))
    with pytest.raises(ValueError, match="beyond the slide"):
        mi.plot.heatmap(explained(bags), bags, image=np.ones((100, 100)), slide_size=(100, 100))


def test_smoothing_is_a_normal_kernel_over_the_tiles(tmp_path):
    bags = slide(tmp_path)
    table = explained(bags).assign(contribution=1.0 * (np.arange(24) == 9))
    weights = np.exp(-np.sum((bags.coordinates[:, None] - bags.coordinates) ** 2, axis=2) / 256**2 / 2)
    drawn = mi.plot.heatmap(table, bags, smooth=True).collections[0].get_array()
    assert_allclose(drawn, weights[:, 9] / weights.sum(axis=1))


def test_one_coordinate_gives_a_strip_with_an_axis():
    scan = mi.Bags.from_flat(np.ones((250, 1)), [250], coordinates=np.arange(250))
    ax = mi.plot.heatmap(explained(scan), scan)
    ax.figure.canvas.draw()
    assert ax.get_window_extent().height > 50
    assert ax.axison
    assert ax.get_xlim() == (-0.5, 249.5)
