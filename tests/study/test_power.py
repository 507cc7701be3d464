import numpy as np
import pytest

import mi_prob as mi
from mi_prob.study.pilot import Pilot


def cohort(count, size, seed):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(count, 3))
    return mi.Bags(means[:, None] + rng.normal(size=(count, 5, 3))), size * means[:, 0] + rng.normal(size=count)


def test_new_bags_are_no_copies_and_keep_the_pilots_spread_and_groups():
    bags, y = cohort(60, 0, 0)
    new, sources = Pilot(None, bags, y, np.arange(60) // 2).cohort(3000, np.random.default_rng(0))
    means, old = (np.array([own.mean(axis=0) for own in each]) for each in (new, bags))
    np.testing.assert_allclose(np.cov(means.T), np.cov(old.T), atol=0.08)
    assert len(np.unique(means[:, 0].round(8))) > 1500
    assert np.array_equal(sources[::2] // 2, sources[1::2] // 2)
    assert np.array_equal(new.groups[::2], new.groups[1::2])


@pytest.mark.thorough
def test_power_grows_with_the_bags_and_intervals_narrow_as_their_root():
    table = mi.power(mi.MIRegression(), *cohort(120, 0.6, 0), [15, 120], parameter="x0", n_simulations=50)
    assert table.power[15] < 0.5 < 0.85 < table.power[120]
    # A slope's standard error is about 1 / √(1.2·n) here.
    assert table.width[120] == pytest.approx(2 * 1.645 / np.sqrt(1.2 * 120), rel=0.3)


def test_bad_plans_name_their_cause():
    with pytest.raises(ValueError, match="got MIStack"):
        mi.power(mi.MIStack(), *cohort(20, 1, 0), 40)
    with pytest.raises(ValueError, match="up to 5,000"):
        mi.power(mi.MIRegression(), *cohort(20, 1, 0), 10**6)
