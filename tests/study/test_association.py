from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.study.adjusting import adjust
from mi_prob.study.covariates import Covariates
from mi_prob.study.statistics import Single

STACK = mi.MIStack()


def p_of(bags, y, model=STACK, groups=None, count=199):
    return mi.association_test(model, bags, y, groups, n_permutations=count).p_value


def noise(n_bags, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_bags, 5, 3)), rng


def test_the_p_value_of_one_mean_is_that_of_the_exact_permutation_test():
    values = np.array([0.3, 1.9, 1.1, 0.8, 2.4, -0.2, 0.5, 0.9, -1.0, 0.1])
    gaps = np.array([abs(values[list(ones)].sum() - values.sum() / 2) for ones in combinations(range(10), 5)])
    exact = np.mean(gaps >= gaps[0] - 1e-12)
    # With equal classes every squared residual is the same, so the statistic is a function of the gap.
    found = p_of(values[:, None, None], [1] * 5 + [0] * 5, mi.MIStack(members=["mean_common"]), count=19_999)
    assert found == pytest.approx(exact, abs=4 * np.sqrt(exact / 20_000))


def test_a_single_column_gets_its_sandwich_score_statistic():
    rng = np.random.default_rng(0)
    rows, residuals = rng.normal(size=(12, 3)), rng.normal(size=12)
    expected = max((x @ residuals) ** 2 / np.sum((x * residuals) ** 2) for x in rows.T)
    assert Single(rows)(residuals[None, :, None]).item() == pytest.approx(expected)


def test_adjusting_is_least_squares_and_swaps_stay_in_their_batch():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=18), "batch": pd.Categorical(np.arange(18) % 3)})
    y, design = rng.normal(size=(18, 2)), np.c_[table.age, pd.get_dummies(table.batch)].astype(float)
    adjusted, swaps = adjust(Covariates.of(table), y, np.zeros((18, 1)), np.arange(18))
    assert_allclose(residuals := adjusted.residuals(y), y - design @ np.linalg.lstsq(design, y)[0], atol=1e-12)
    batches = np.arange(18)[:, None] % 3
    assert (swaps._replace(spreads=np.ones(18)).redrawn(batches, 50, rng) == batches).all()
    assert_allclose(adjusted.leverages, np.diag(design @ np.linalg.pinv(design)))
    fewer = adjusted.uncorrelated(residuals)
    assert len(fewer) == 14
    assert_allclose(fewer.T @ fewer, residuals.T @ residuals)


def test_a_batch_that_moves_both_is_significant_only_when_it_is_left_out():
    batch, found = np.arange(60) % 2, []
    for bags, rng in (noise(60, seed) for seed in range(10)):
        bags, y = bags + 2 * batch[:, None, None], rng.random(60) < np.where(batch, 0.85, 0.15)
        found.append([p_of(each, y, count=39) <= 0.05 for each in (bags, mi.Bags(bags, covariates={"batch": batch}))])
    left_out, given = np.sum(found, axis=0)
    assert left_out == 10
    assert given <= 2  # A valid test rejects more of 10 null cohorts with a probability of 1%.


def test_a_patients_bags_count_once():
    bags, rng = noise(96)
    patient = np.arange(96) // 8
    bags, y = bags + 3 * rng.normal(size=(12, 1, 3))[patient], patient % 2
    assert p_of(bags, y) == 0.005
    assert p_of(bags, y, groups=patient) == p_of(mi.Bags(bags, groups=patient), y) > 0.05


def test_a_paired_design_finds_what_the_patients_differences_hide():
    bags, rng = noise(40)
    patient, y = np.arange(40) // 2, np.arange(40) % 2
    bags = bags + 10 * rng.normal(size=(20, 1, 3))[patient] + y[:, None, None]
    assert p_of(bags, y, groups=patient) <= 0.01 < p_of(bags, y)


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (mi.MILogistic(), lambda z, rng: np.digitize(z, [-0.4, 0.4])),
        (mi.MIRegression(), lambda z, rng: z + rng.normal(size=60) / 2),
        (mi.MIOrdinal(), lambda z, rng: np.digitize(z, [-0.4, 0.4])),
        (mi.MIRegression(noise="poisson", exposure="size"), lambda z, rng: rng.poisson(5 * np.exp(z))),
        (mi.MIRegression(noise="binomial", trials=9), lambda z, rng: rng.binomial(9, 1 / (1 + np.exp(-2 * z)))),
        (mi.MISurvival(), lambda z, rng: pd.DataFrame({"time": np.exp(-z), "event": rng.random(60) < 0.8})),
        (make_pipeline(mi.InstanceTransformer(PCA(3)), mi.CitationKNN()), lambda z, rng: z > 0),
    ],
    ids=["classes", "measured", "grades", "counts", "successes", "survival", "pipeline"],
)
def test_every_outcome(model, label):
    bags, rng = noise(60)
    y = label(bags[..., 0].mean(axis=1) * np.sqrt(5), rng)
    found = mi.association_test(model, bags, y, n_permutations=199)
    assert found.p_value == 0.005
    assert found.effect_size > 0.4
    assert p_of(noise(60, 1)[0], y, model) > 0.01


def test_the_effect_size_is_near_the_true_partial_correlation():
    bags, rng = noise(400)
    age = rng.normal(size=400)
    y = 0.6 * np.sqrt(5) * bags[..., 0].mean(axis=1) + 0.8 * rng.normal(size=400) + 3 * age
    bags = mi.Bags(bags + age[:, None, None], covariates={"age": age})
    found = mi.association_test(mi.MIRegression(), bags, y, n_permutations=19)
    assert found.effect_size == pytest.approx(0.6, abs=3 * 0.64 / 20)
    assert "400 bags, given 'age'" in repr(found)


@pytest.mark.parametrize(
    ("bags", "y", "groups", "message"),
    [
        (noise(6)[0], [0, 1] * 3, None, "at least 8 bags.*got 6"),
        (noise(12)[0], [0, 1] * 6, [0, 1, 2, 3] * 3, "too few bags.*3 degrees of freedom"),
        (mi.Bags(noise(12)[0], covariates={"run": ["a", "b"] * 6}), [0, 1] * 6, None, "'run' give every bag's label"),
        (np.ones((12, 2, 2)), [0, 1] * 6, None, "No feature varies"),
    ],
)
def test_what_cannot_be_tested_is_named(bags, y, groups, message):
    with pytest.raises(ValueError, match=message):
        p_of(bags, y, groups=groups)


@pytest.mark.slow
def test_it_holds_its_level_when_batches_move_both():
    sims = (mi.simulate.cells(40, 4, shares=(0, 0), confounding=2, sizes=5, random_state=seed) for seed in range(400))
    assert np.mean([p_of(sim.bags, sim.y, count=99) <= 0.05 for sim in sims]) <= 0.07


def test_the_number_of_bags_in_a_group_is_no_finding():
    y = np.arange(30) % 2
    groups = np.repeat(np.arange(30), 1 + 2 * y)
    bags = np.random.default_rng(0).normal(size=(60, 5, 3))
    with pytest.raises(ValueError, match="'the number of bags in a group' give every bag's label away"):
        mi.association_test(mi.MIStack(), bags, y[groups], groups)


def test_bags_whose_sizes_give_the_label_away_are_cut_to_one_size():
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    bags = [rng.normal(size=(rng.integers(8, 12) * (1 + 4 * label), 3)) for label in y]
    with pytest.warns(UserWarning, match="numbers of instances go with the label.*sample of 8 "):
        assert p_of(bags, y) > 0.05
    with pytest.warns(UserWarning, match="numbers of instances go with the label"):
        assert p_of([bag + label for bag, label in zip(bags, y, strict=True)], y) == 0.005


def skewed(rng):
    z = rng.normal(size=200)
    return z, {"crp": np.exp(2.5 * z)}


def waves(rng):
    age = rng.uniform(20, 80, 200)
    return np.sin(age / 4), {"age": age}


def interacting(rng):
    age, dose, weight = rng.normal(size=(3, 200))
    return age * dose + weight, {"age": age, "dose": dose, "weight": weight}


def slope_by_batch(rng):
    age = rng.normal(size=200)
    batch = rng.integers(6, size=200)
    return age * (batch - 2.5), {"age": age, "batch": batch}


def site_codes(rng):
    site = np.arange(200) % 25
    return rng.normal(size=25)[site], {"site": 101 + site}


@pytest.mark.parametrize("confounder", [skewed, waves, interacting, slope_by_batch, site_codes])
def test_a_confounder_of_any_shape_is_no_finding_and_hides_none(confounder):
    rng = np.random.default_rng(0)
    effect, covariates = confounder(rng)
    own = rng.normal(size=(200, 1, 2))
    bags = mi.Bags(own + 2 * effect[:, None, None], covariates=covariates)
    y = 3 * effect + rng.normal(size=200)
    assert p_of(bags, y, mi.MIStackRegressor(["mean_common"]), count=999) > 0.01
    assert p_of(bags, y + own[:, 0, 0], mi.MIStackRegressor(["mean_common"]), count=999) == 0.001


def test_more_instances_in_the_cases_are_no_finding():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=100)
    bags = [rng.normal(size=(size, 2)) for size in np.ceil(6 * np.exp(risk)).astype(int)]
    assert p_of(bags, rng.logistic(2 * risk) > 0, mi.MIStack(["range_common"])) > 0.01


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["plain", "pipeline"])
def test_integer_sites_in_group_effects_are_levels(wrap):
    bags, rng = noise(45)
    site = 101 + np.arange(45) % 15
    y = rng.integers(2, size=45)
    model = wrap(mi.MILogistic(group_effects="site"))
    numbered, named = (
        mi.association_test(model, mi.Bags(bags, covariates={"site": own}), y, n_permutations=99)
        for own in (site, pd.Categorical(site))
    )
    assert (numbered.p_value, numbered.effect_size) == (named.p_value, named.effect_size)


def test_many_covariates_are_not_fitted_until_nothing_is_left():
    bags, rng = noise(40)
    covariates = pd.DataFrame(rng.normal(size=(40, 30))).add_prefix("z")
    assert p_of(mi.Bags(bags, covariates=covariates), np.arange(40) % 2) > 0.05


def test_a_site_that_the_bags_lack_is_named():
    with pytest.raises(ValueError, match="group_effects names the covariate 'site'"):
        p_of(noise(12)[0], [0, 1] * 6, mi.MILogistic(group_effects="site"))


def test_pairs_get_no_dense_column_each():
    pair = np.arange(4000) // 2
    labels = np.arange(4000.0)[:, None] % 2
    adjusted, _ = adjust(Covariates.of(pd.DataFrame(index=pair)), labels, np.zeros((4000, 1)), pair)
    assert adjusted.basis.size == 0
    assert adjusted.freedom == 1999 + 2000


@pytest.mark.thorough
def test_it_holds_its_level_when_variances_grow_with_a_covariate():
    rejected = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        age = rng.normal(size=100)
        bags = mi.Bags(rng.normal(size=(100, 1, 10)) * np.exp(age)[:, None, None], covariates={"age": age})
        y = np.exp(age) * rng.normal(size=100)
        rejected += p_of(bags, y, mi.MIStackRegressor(["range_common", "outliers"]), count=39) <= 0.05
    assert rejected <= 7  # A valid test rejects more with a probability of 1%.


def test_numbered_batches_are_nominal():
    rng, batch = np.random.default_rng(0), np.arange(42) // 3
    bags, y = rng.normal(size=(42, 5, 3)) + rng.normal(size=(14, 1, 3))[batch], rng.integers(2, size=42)
    numbered, named = (
        mi.association_test(mi.MIStack(), mi.Bags(bags, covariates={"batch": own}), y, n_permutations=199).effect_size
        for own in (batch, [f"b{k}" for k in batch])
    )
    assert numbered == pytest.approx(named)
