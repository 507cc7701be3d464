import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.metrics import roc_auc_score

import mi_prob as mi
from tests.support import standardise, toy_bags

BAGS, Y = toy_bags()


def attended(bags, coef, gate):
    return np.array([softmax(bag @ gate) @ (bag @ coef) for bag in bags])


@pytest.fixture(scope="module")
def model():
    return mi.MILogistic(mi.Attention(0.3), ridge=0.5).fit(BAGS, Y)


def test_the_reported_coefficients_give_the_predictions_and_the_weights(model):
    coef, gate = model.coef_[0], model.gate_coef_[0]
    assert np.abs(gate).max() > 0.1
    assert_allclose(model.decision_function(BAGS), model.intercept_ + attended(BAGS, coef, gate))
    assert_allclose(np.hstack(model.predict_attention(BAGS)), np.hstack([softmax(bag @ gate) for bag in BAGS]))
    assert_allclose(model.predict_instances(BAGS)[0], expit(model.intercept_ + BAGS[0] @ coef))
    table = model.summary()
    assert_allclose([table.estimate[table.kind == kind] for kind in ("feature", "gate")], [coef, gate])
    assert not hasattr(mi.MILogistic(), "predict_attention")


def test_no_start_of_scipys_finds_a_better_optimum(model):
    bags, _, sd = standardise(BAGS)

    def objective(values):
        logits = values[0] + attended(bags, values[1:4], values[4:])
        return -log_expit((2 * Y - 1) * logits).sum() + values**2 @ [0, *[0.5] * 3, *[0.3] * 3]

    starts = np.random.default_rng(0).normal(size=(4, 7))
    best = min((optimize.minimize(objective, start) for start in starts), key=lambda found: found.fun)
    assert_allclose(np.r_[model.coef_[0] * sd, model.gate_coef_[0] * sd], best.x[1:], atol=1e-3)


@pytest.mark.thorough
def test_each_class_has_its_own_gate():
    y = np.where(Y, 2, np.arange(40) % 2)
    model = mi.MILogistic(mi.Attention(0.3), ridge=0.5).fit(BAGS, y)
    log_p = [log_softmax(model.intercept_ + bag @ model.coef_.T, axis=1) for bag in BAGS]
    pooled = [np.sum(softmax(bag @ model.gate_coef_.T, axis=0) * own, 0) for bag, own in zip(BAGS, log_p, strict=True)]
    assert_allclose(model.predict_proba(BAGS), softmax(pooled, axis=1), atol=1e-9)
    assert model.predict_attention(BAGS)[0].shape == (len(BAGS[0]), 3)


@pytest.mark.thorough
def test_the_defaults_find_one_instance_in_hundreds_whichever_class_has_it():
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    bags = rng.normal(size=(160, 300, 30))
    bags[y == 1, 0] += 7.5 / np.sqrt(30)
    for labels in (y, 1 - y):
        model = mi.MILogistic("attention").fit(bags[:60], labels[:60])
        assert roc_auc_score(labels[60:], model.decision_function(bags[60:])) > 0.97
        assert np.mean([weights.argmax() == 0 for weights in model.predict_attention(bags[61::2])]) > 0.9


@pytest.mark.thorough
def test_one_instance_in_500_is_found_in_every_cohort():
    # From the smooth maximum alone, most of these end at chance.
    for seed in range(4):
        bags, y = np.random.default_rng(seed).normal(size=(120, 500, 30)), np.arange(120) % 2
        bags[y == 1, 0] += 7 / np.sqrt(30)
        model = mi.MILogistic(mi.Attention(7.5), ridge=1.9).fit(bags[:50], y[:50])
        assert roc_auc_score(y[50:], model.decision_function(bags[50:])) > 0.95


@pytest.mark.thorough
def test_regression_tells_the_gates_from_the_effects_and_drops_gates_that_do_nothing():
    settings = {"coef": [1, 0, -0.5], "noise_scale": 0.2, "sizes": (3, 8), "random_state": 0}
    gated = mi.simulate.regression(300, pooling="attention", gate=[0, 1.5, 0], **settings)
    model, plain = mi.MIRegression("attention").fit(gated.bags, gated.y), mi.simulate.regression(300, **settings)
    assert_allclose([model.coef_, model.gate_coef_], [[1, 0, -0.5], [0, 1.5, 0]], atol=0.15)
    assert_allclose(model.predict(gated.bags), model.intercept_ + attended(gated.bags, model.coef_, model.gate_coef_))
    assert_allclose(model.fit(plain.bags, plain.y).gate_coef_, 0, atol=0.05)


@pytest.mark.parametrize("ridge", [0, -1, "strong"])
def test_a_bad_ridge(ridge):
    with pytest.raises(ValueError, match="gate's ridge"):
        mi.Attention(ridge)
