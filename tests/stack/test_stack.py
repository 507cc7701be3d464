import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.descriptors.descriptions import DESCRIPTIONS
from tests.support import toy_bags

BAGS, Y = toy_bags()
NEW, NEW_Y = toy_bags(seed=1)
DESCRIBED = list(DESCRIPTIONS)


def rare_state(n_bags, seed):
    """Three common kinds of instance, and a fourth in the positive bags."""
    rng, y = np.random.default_rng(seed), np.arange(n_bags) % 2
    centres = np.array([[4, 0, 0], [-4, 0, 0], [0, 5, 0], [0, 0, 0]])
    kinds = [np.where(np.arange(60) < 3 * label, 3, rng.choice(3, 60, p=rng.dirichlet([3, 3, 3]))) for label in y]
    return [centres[own] + rng.normal(0, 0.5, (60, 3)) for own in kinds], y, np.hstack(kinds) == 3


@pytest.mark.thorough
def test_which_class_sorts_last_changes_nothing():
    first, second = (mi.MIStack().fit(BAGS, np.where(Y, name, "m")) for name in "az")
    assert_allclose(first.predict_proba(NEW), second.predict_proba(NEW)[:, ::-1], atol=1e-4)
    assert_allclose(first.weights_["noisy_or_a"], second.weights_["noisy_or_z"], atol=1e-4)
    assert_allclose(first.weights_.sum(), 1)
    assert len(first.weights_) == 21
    assert first.score(NEW, np.where(NEW_Y, "a", "m")) > 0.7


def test_a_rare_state_is_found_and_shown_while_negative_bags_stay_quiet():
    model, (bags, y, truth) = mi.MIStack(DESCRIBED).fit(*rare_state(40, 0)[:2]), rare_state(30, 1)
    assert roc_auc_score(y, model.decision_function(bags)) > 0.98
    assert model.summary().gain["one_cluster_common"] > model.summary().gain["mean_common"] + 10
    table, is_negative = model.explain(bags), np.repeat(y == 0, 60)
    assert roc_auc_score(truth, table.score) > 0.99
    assert table.contribution[is_negative].abs().quantile(0.99) < table.contribution[truth].median() / 5
    assert np.mean(np.hstack(model.predict_instances(bags))[is_negative] > 0.5) < 0.2


def test_labels_that_are_noise_give_no_confidence():
    losses, y = [], np.arange(260) % 2
    for seed in range(20):
        bags = list(np.random.default_rng(seed).normal(size=(260, 4, 5)))
        losses.append(log_loss(y[60:], mi.MIStack(DESCRIBED).fit(bags[:60], y[:60]).predict_proba(bags[60:])))
    assert np.mean(losses) < 0.72


@pytest.mark.parametrize("members", [DESCRIBED, [mi.CitationKNN(1, 1)]], ids=["descriptions", "estimator"])
def test_copies_and_groups_do_not_give_held_out_labels_away(members):
    rng = np.random.default_rng(0)
    bags, y = list(rng.normal(size=(30, 3, 8)).repeat(3, axis=0)), np.arange(90) // 3 % 2
    related = [bag + rng.normal(0, 0.01, bag.shape) for bag in bags]
    model = mi.MIStack(members)
    assert model.fit(related, y).summary().gain.max() > 25
    assert model.fit(related, y, groups=np.arange(90) // 3).summary().gain.max() < 5
    assert model.fit(bags * 2, [*y, *y]).summary().gain.max() < 5
    assert model.fit(mi.Bags(bags, covariates={"visit": np.arange(90) % 3}), y).summary().gain.max() < 5


@pytest.mark.parametrize("cause", ["groups", "weights"])
def test_few_groups_and_heavy_weights_are_not_taken_for_much_evidence(cause):
    signals, groups = [], np.arange(60) // 6
    for seed in range(20):
        rng = np.random.default_rng(seed)
        bags = rng.normal(size=(60, 4, 3))
        if cause == "groups":
            model = mi.MIStack(DESCRIBED).fit(bags + rng.normal(size=(10, 1, 3))[groups], groups % 2, groups=groups)
        else:
            model = mi.MIStack(DESCRIBED, class_weight="balanced").fit(bags, np.arange(60) < 6)
        signals.append(model.signal_)
    assert np.mean(np.greater(signals, 0.5)) <= 0.1


def test_a_few_large_sites_still_show_a_signal_within_them():
    (bags, y), rng = toy_bags(300), np.random.default_rng(0)
    assert mi.MIStack(DESCRIBED).fit(bags, y, groups=rng.binomial(4, 0.4 + 0.2 * y)).signal_ > 0.99
    site = np.where(rng.random(300) < 0.3 + 0.4 * y, "north", "south")
    assert mi.MIStack(DESCRIBED).fit(mi.Bags(bags, covariates={"site": site}), y, groups=site).signal_ > 0.99


def test_weights_count_like_copies_and_zero_leaves_a_bag_out():
    weights, model = 1 + (np.arange(40) % 4 == 0), mi.MIStack(DESCRIBED)
    weighted = model.fit(BAGS, Y, weights).predict_proba(NEW)
    assert_allclose(
        model.fit(mi.Bags(BAGS)[np.arange(40).repeat(weights)], Y.repeat(weights)).predict_proba(NEW),
        weighted,
        atol=1e-5,
    )
    assert_allclose(model.fit([*BAGS, BAGS[0] * 1e100], [*Y, 1], [*weights, 0]).predict_proba(NEW), weighted, atol=1e-5)
    assert model.fit(BAGS, Y, 1 + 4 * Y).predict_proba(NEW)[:, 1].mean() > weighted[:, 1].mean() + 0.1


@pytest.mark.parametrize("kind", [mi.MIStack, mi.MIStackRegressor])
def test_the_same_weight_on_all_bags_changes_nothing(kind):
    linear = mi.MILogistic("geometric", ridge=2) if kind is mi.MIStack else mi.MIRegression(ridge=2)
    model = kind(["presence_squashed", linear])
    plain = model.fit(BAGS, Y).predict_interval(NEW)
    for weight in (1 / 40, 1000):
        assert_allclose(model.fit(BAGS, Y, np.full(40, weight)).predict_interval(NEW), plain, atol=1e-9)


def test_a_member_that_takes_no_weights_accepts_equal_ones_and_copies():
    model = mi.MIStack([make_pipeline(mi.BagSummary(), KNeighborsClassifier())])
    bags, y = BAGS + BAGS[:5], [*Y, *Y[:5]]
    assert_allclose(model.fit(bags, y, np.full(45, 3)).predict_proba(NEW), model.fit(bags, y).predict_proba(NEW))


@pytest.mark.parametrize("stack", [mi.MIStack(), mi.MIStackRegressor()], ids=repr)
def test_built_in_members_leave_no_prior_to_the_estimators_defaults(stack):
    for spec in stack._instance_models(stack._read(BAGS, Y, None), 3).values():
        settings = spec.estimator.get_params()
        assert [name for name, value in settings.items() if name.endswith(("ridge", "_prior")) and value is None] == []


def test_bags_that_are_alike_by_nature_all_count():
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=200)
    bags, y = [pd.DataFrame({"kind": ["pq"[kind]]}) for kind in kinds], rng.random(200) < 0.2 + 0.6 * kinds
    proba = mi.MIStack(DESCRIBED).fit(bags, y).predict_proba(bags)[:, 1]
    assert_allclose(proba, np.where(kinds, y[kinds == 1].mean(), y[kinds == 0].mean()), atol=0.05)


def test_covariates_get_their_effect_and_the_instances_that_echo_them_none():
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, 300)
    bags = mi.Bags(rng.normal(size=(300, 3, 3)) + age[:, None, None] / 10, covariates={"age": age})
    model = mi.MIStackRegressor(DESCRIBED).fit(bags, 2 * age + rng.normal(size=300))
    assert model.covariate_coef_ == pytest.approx([2], abs=0.03)
    assert model.summary().gain.max() < 4
    lower, upper = model.predict_interval(bags).T
    assert np.mean(upper - lower) == pytest.approx(2 * 1.645, rel=0.15)


def test_an_unseen_word_counts_in_sparse_data_and_a_constant_in_dense_data_does_not():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    bags = 0.1 * (rng.random((60, 5, 100)) < 0.05) * (np.arange(100) < 40)
    bags[np.arange(60), 0, 40 + np.arange(60)] = y
    assert mi.MIStack(["outliers"]).fit(bags[:40], y[:40]).score(bags[40:], y[40:]) == 1
    model = mi.MIStack(DESCRIBED).fit([np.c_[bag, 0 * bag] for bag in BAGS], Y)
    assert_allclose(*(model.predict_proba([np.c_[bag, factor * bag] for bag in NEW]) for factor in (0, 1)))


@pytest.mark.thorough
def test_several_classes_with_one_that_has_a_single_bag():
    rng, y = np.random.default_rng(0), np.arange(121) % 3
    bags = rng.normal(size=(121, 6, 3))
    bags[np.arange(121), 0, y] += 5
    names = np.array(["c", "a", "b"])[y]
    model = mi.MIStack().fit(bags[:61], [*names[:60], "rare"])
    assert model.score(bags[61:], names[61:]) > 0.9
    proba, ends = model.predict_proba(bags[61:]), model.predict_interval(bags[61:])
    assert ((ends[..., 0] < proba) & (proba < ends[..., 1])).all()
    table = model.explain(bags[61:][names[61:] == "a"], label="a")
    assert (table.contribution.to_numpy().reshape(-1, 6).argmax(axis=1) == 0).all()


@pytest.mark.thorough
def test_the_regressor_finds_a_sum_and_its_intervals_hold_new_labels():
    sim = mi.simulate.regression(600, pooling="sum", random_state=0)
    model = mi.MIStackRegressor().fit(sim.bags[:100], sim.y[:100])
    assert model.weights_.idxmax() == "sum"
    lower, upper = model.predict_interval(sim.bags[100:]).T
    assert np.mean((lower < sim.y[100:]) & (sim.y[100:] < upper)) == pytest.approx(0.9, abs=0.07)
    with pytest.warns(UserWarning, match="100 bags are too few for prob=0.999"):
        model.predict_interval(sim.bags[:1], 0.999)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.thorough
def test_a_users_members_of_any_kind():
    bags = mi.Bags(BAGS, covariates={"age": np.arange(40.0) % 7})
    members = {
        "of features": mi.BagNaiveBayes(),
        "pipeline": make_pipeline(mi.BagSummary(), LogisticRegression()),
        "wrapped": mi.MIBagging(mi.CitationKNN(5, 7), 3),
        "posterior": mi.MILogistic("geometric", inference=mi.Laplace(100)),
        "linear": mi.MILogistic("geometric", pos_label=0),
    }
    for name, member in members.items():
        model = mi.MIStack({name: member}).fit(bags, Y)
        assert model.weights_.to_dict() == {name: 1}
        older, younger = (model.decision_function(mi.Bags(NEW, covariates={"age": [age] * 40})) for age in (4, 3))
        assert roc_auc_score(NEW_Y, older) > 0.7
        assert_allclose(older - younger, model.covariate_coef_.item())
        assert not hasattr(member, "classes_")
    own = model.estimators_["linear"].explain(bags).score
    assert np.corrcoef(model.explain(bags).contribution * np.repeat(bags.sizes, bags.sizes), own)[0, 1] < -0.999


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ([], {}, "members must be a list"),
        (["forest"], {}, "no member 'forest'. Choose from default, presence_squashed"),
        (["outliers", "default"], {}, "repeated: 'outliers'"),
        ([mi.TLD], {}, "must be an estimator"),
        ([mi.MIRegression()], {}, "must be a model of classes"),
        ([RandomForestClassifier()], {}, "takes rows, not bags"),
        ([("mine", mi.MILogistic(ridge=-1))], {}, "'mine' cannot be fitted. ridge"),
        ([make_pipeline(mi.BagSummary(), KNeighborsClassifier())], {"sample_weight": 1 + Y}, "no sample_weight"),
        (None, {"groups": np.zeros(40)}, "2 groups; got 40 and 1"),
    ],
)
def test_bad_members(members, options, message):
    with pytest.raises(ValueError, match=message):
        mi.MIStack(members).fit(BAGS, Y, **options)
