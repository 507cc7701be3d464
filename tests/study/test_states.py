import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData
from numpy.testing import assert_allclose
from scipy import stats

import mi_prob as mi
from mi_prob.study.abundance import _thinned_scores
from mi_prob.study.contrasts import Contrast, benjamini_hochberg

NAMES = np.array(["B", "T", "NK", "mono", "DC", "stroma"])
SHARES = np.array([0.05, 0.35, 0.1, 0.25, 0.05, 0.2])
Y = np.repeat(["healthy", "ill"], 20)


def cohort(factors, sizes=300, seed=0, **details):
    """`factors` is (bags, states). Each state has a feature that marks it."""
    rng = np.random.default_rng(seed)
    levels = SHARES * factors * rng.lognormal(0, 0.3, np.shape(factors))
    sizes = np.broadcast_to(sizes, len(levels))
    codes = np.hstack([rng.choice(6, size, p=own / own.sum()) for size, own in zip(sizes, levels, strict=True)])
    features = rng.normal(8 * np.eye(6)[codes])
    names = [f"{name} gene" for name in NAMES]
    return mi.Bags.from_flat(features, sizes, feature_names=names, **details), NAMES[codes]


def changed(state, factor, where=Y == "ill"):
    return np.where(np.outer(where, state == NAMES), factor, 1.0)


BAGS, STATES = cohort(changed("T", 6))


def found(table):
    return table.state[table.found].tolist()


def test_one_state_that_grows_is_the_only_finding_although_all_shares_move():
    table = mi.find_states(BAGS, Y, STATES).set_index("state", drop=False)
    assert found(table) == ["T"]
    assert table.lower["T"] < np.log2(6) < table.upper["T"] < table.lower["T"] + 1
    assert (table.share / table.reference_share).drop("T").max() < 0.5
    assert table.markers["T"].startswith("T gene high")
    assert ((table.lower > 0) | (table.upper < 0)).equals(table.p_value < 0.05)
    turned = mi.find_states(BAGS, Y, STATES, reference="ill").set_index("state")
    assert_allclose(turned.log_fold_change[table.index], -table.log_fold_change, atol=1e-3)


def test_a_lost_state_is_found_with_a_finite_estimate():
    bags, states = cohort(changed("B", 0))
    table = mi.find_states(bags, Y, states)
    assert found(table) == ["B"]
    assert -np.inf == table.lower[0] < table.log_fold_change[0] < table.upper[0] < -4


def test_clusters_are_named_by_their_features_and_do_not_depend_on_the_labels():
    table, clusters = mi.find_states(BAGS, Y, 6, return_states=True)
    assert table.markers[table.found].str.partition(",")[0].tolist() == ["T gene high"]
    assert np.mean((clusters == table.state[0]) == (STATES == "T")) > 0.99
    assert clusters.equals(mi.find_states(BAGS, np.arange(40) % 2, 6, return_states=True)[1])


def test_each_class_is_compared_with_the_reference_alone():
    y = np.repeat(["healthy", "mild", "severe"], 14)
    bags, states = cohort(changed("B", 4, y != "healthy") * changed("NK", 0.2, y == "severe"))
    table = mi.find_states(bags, y, states, "healthy", fdr=0.01)
    pairs = set(zip(table.state[table.found], table["class"][table.found], strict=True))
    assert pairs == {("B", "mild"), ("B", "severe"), ("NK", "severe")}
    trend = mi.find_states(bags, pd.Categorical(y, ["severe", "mild", "healthy"], ordered=True), states, fdr=0.01)
    assert np.sign(trend[trend.found].set_index("state").log_fold_change).to_dict() == {"B": -1, "NK": 1}


def test_measurements_and_survival_give_a_trend():
    values = stats.zscore(np.random.default_rng(1).normal(size=60))
    bags, states = cohort(np.where(NAMES == "DC", 2 ** values[:, None], 1))
    best = mi.find_states(bags, 50 + 7 * values, states).iloc[0]
    assert best.state == "DC"
    assert best.lower < 1 < best.upper
    best = mi.find_states(bags, pd.DataFrame({"time": np.exp(-values), "event": 1}), states).iloc[0]
    assert (best.state, best.lower > 0) == ("DC", True)


def test_a_batch_that_moves_a_state_is_no_finding_once_it_is_named():
    batch = np.repeat(["a", "b", "a", "b"], [17, 3, 3, 17])
    bags, states = cohort(changed("B", 6, batch == "b"))
    assert found(mi.find_states(bags, Y, states, fdr=0.01)) == ["B"]
    assert found(mi.find_states(mi.Bags(bags, covariates={"batch": batch}), Y, states, fdr=0.01)) == []


def test_a_patients_samples_count_once_and_pairs_are_compared_within():
    patients = np.arange(40) // 5
    own = np.random.default_rng(2).lognormal(0, 1, (20, 6))
    bags, states = cohort(own[patients])
    loose, grouped = (mi.find_states(bags, Y, states, groups=groups) for groups in (None, patients))
    assert np.median(grouped.upper - grouped.lower) > 2 * np.median(loose.upper - loose.lower)
    pairs = np.arange(40) % 20
    bags, states = cohort(own[pairs] * changed("mono", 1.7))
    assert not found(mi.find_states(bags, Y, states))
    assert "mono" in found(mi.find_states(bags, Y, states, groups=pairs))


def test_a_score_has_the_same_mean_in_small_and_large_bags():
    counts = np.arange(400.0)
    for mean in (0.3, 2, 8):
        small, large = (
            stats.poisson(mean * k).pmf(counts) @ _thinned_scores(counts, 0 * counts - np.log(k)) for k in (1, 20)
        )
        assert small == pytest.approx(large, abs=1e-3)


def test_the_contrast_is_the_more_cautious_of_the_usual_test_and_the_sandwich():
    rng = np.random.default_rng(3)
    labels, batch = 1.0 * (np.arange(60) < 25), np.arange(60) % 3
    values = rng.normal(labels[:, None], np.where(labels[:, None], [0.3, 3], 1))
    contrast = Contrast.of(labels, pd.DataFrame({"batch": batch}), None, values)
    evidence = contrast.test(values)
    for column, kind, freedom in ((0, "nonrobust", 56), (1, "HC2", contrast.sandwich_freedom)):
        fit = sm.OLS(values[:, column], np.c_[labels, np.eye(3)[batch]]).fit(cov_type=kind)
        assert evidence.slope[column] == pytest.approx(fit.params[0])
        assert evidence.p_value[column] == pytest.approx(2 * stats.t(freedom).sf(abs(fit.tvalues[0])))
    p_values = rng.random(30) ** 3
    assert_allclose(benjamini_hochberg(p_values), stats.false_discovery_control(p_values))


def test_states_are_matched_by_name_and_never_by_a_position_that_has_moved():
    order = np.random.default_rng(0).permutation(len(STATES))
    obs = pd.DataFrame({"donor": np.repeat(np.arange(40), 300), "y": np.repeat(Y, 300), "type": STATES})
    adata = AnnData(BAGS.instances[order], obs.rename("c{}".format).iloc[order])
    bags, y = mi.from_anndata(adata, bag="donor", label="y")
    expected = mi.find_states(BAGS, Y, STATES).log_fold_change
    assert_allclose(mi.find_states(bags, y, adata.obs["type"]).log_fold_change, expected, atol=1e-3)
    with pytest.raises(ValueError, match="cannot be matched by position"):
        mi.find_states(bags, y, adata.obs["type"].to_numpy())
    with pytest.raises(ValueError, match="lacks 5 of the 12,000 instances"):
        mi.find_states(bags, y, adata.obs["type"].iloc[5:])
    bags, y = mi.from_frame(obs.iloc[order], bag="donor", label="y")
    assert_allclose(mi.find_states(bags, y, "type").log_fold_change, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"states": STATES[1:]}, "11,999 states for 12,000 instances"),
        ({"states": np.zeros(12_000)}, "2 to 1,000 states"),
        ({"states": np.arange(12_000)}, "they have 12,000"),
        ({"states": "type"}, "names no feature"),
        ({"states": np.where(np.arange(12_000) < 300, None, STATES)}, "No instance of the bags 0 has a state"),
        ({"reference": "control"}, "'control' is not among the classes 'healthy', 'ill'"),
        ({"y": np.arange(40) % 3}, "Name the class to compare"),
        ({"y": np.linspace(0, 1, 40), "reference": 0}, "names a class of bags"),
        ({"y": ["ill"] * 40}, "one class"),
        ({"groups": np.arange(40) // 10}, "too few bags"),
        ({"bags": mi.Bags(BAGS, covariates={"batch": Y})}, "give every bag's label away"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        mi.find_states(**{"bags": BAGS, "y": Y, "states": STATES} | changes)


@pytest.mark.slow
def test_few_finds_are_false_where_bags_differ_in_size_and_a_batch_confounds():
    batch, false = np.repeat(["a", "b", "a", "b"], [15, 5, 5, 15]), []
    for seed in range(400):
        factors = changed("B", 3) * changed("T", 3, batch == "b") * changed("DC", 0.05, Y == Y)
        bags, states = cohort(factors, np.where(Y == "ill", 1000, 100), seed, covariates={"batch": batch})
        own = found(mi.find_states(bags, Y, states))
        false.append(sum(name != "B" for name in own) / max(1, len(own)))
    assert np.mean(false) <= 0.12


def test_a_large_population_does_not_outvote_the_others_by_its_many_clusters():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 15)
    centres = rng.normal(0, 4, (5, 10))
    levels = np.array([6, 1, 1, 1, 1]) * rng.lognormal(0, 0.3, (30, 5)) * 3.0 ** np.outer(y, np.eye(5)[0])
    kinds = np.array([rng.choice(5, 200, p=own / own.sum()) for own in levels])
    with pytest.warns(UserWarning, match="grow against the rest"):
        table, clusters = mi.find_states(rng.normal(centres[kinds]), y, return_states=True)
    is_large = pd.Series(kinds.ravel() == 0).groupby(clusters.to_numpy()).mean()[table.state].to_numpy() > 0.5
    assert table.found[is_large].mean() > 0.8 > 0.2 > table.found[~is_large].mean()


def false_share(levels_of, count=20):
    """Only the first state changes."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(count):
        states = [rng.choice(len(own), 400, p=own / own.sum()) for own in levels_of(rng)]
        table = mi.find_states(np.array(states, float)[..., None], Y, states)
        shares.append((table.found & (table.state != 0)).sum() / max(1, table.found.sum()))
    return np.mean(shares)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:2 of the 3 states")
def test_imprecise_states_do_not_decide_which_of_two_precise_ones_changed():
    factors = np.where(np.outer(Y == "ill", [1, 0, 0]), 2.0, 1)
    assert false_share(lambda rng: factors * rng.lognormal(0, [0.1, 0.1, 1.2], (40, 3)), 60) <= 0.12


def test_fractions_are_no_states():
    with pytest.raises(ValueError, match="fractions"):
        mi.find_states(BAGS, Y, np.arange(len(STATES)) % 5 / 4)
