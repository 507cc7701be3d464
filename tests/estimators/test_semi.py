import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy.special import expit, log_expit, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import mi_prob as mi
from tests.support import standardise


def test_the_likelihood_and_predictions_equal_integrals_on_a_grid(x64):
    rng = np.random.default_rng(0)
    bags = [rng.normal(rng.normal(), 1, (size, 1)) for size in (1, 3, 10, 300)]
    y = [(rng.random(len(bag)) < expit(2 * bag[:, 0])).astype(int) for bag in bags]
    params = {"intercept": -3.0, "coef": np.array([0.5]), "bag_sd": np.array([2, 0.7]), "context_coef": np.ones((2, 1))}

    @jax.jit
    def run(batch, labels):
        trace = handlers.trace(handlers.substitute(mi.models.semi_mi, params)).get_trace(batch, labels)
        return trace["y"]["fn"].log_prob(labels), trace["instance_logit"]["value"]

    found, logit = run(mi.Batch.from_bags(bags), np.concatenate(y))
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 241)] * 2)).reshape(2, -1)
    log_prior = -(grid**2).sum(axis=0) / 2 - logsumexp(-(grid**2).sum(axis=0) / 2)
    zs = [-3 + x.mean() + 2 * grid[0] + x * (0.5 + x.mean() + 0.7 * grid[1]) for x in standardise(bags)[0]]
    expected = [
        logsumexp(log_expit((2 * own[:, None] - 1) * z).sum(0) + log_prior) for z, own in zip(zs, y, strict=True)
    ]
    assert_allclose(found, expected, atol=0.02)
    assert_allclose(expit(logit), expit(np.vstack(zs)) @ np.exp(log_prior), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [0, 1], "one array per bag"),
        ({}, [[0, 1], [1, 0]], r"y\[1\] has shape \(2,\), but that bag has 1"),
        ({}, [[0, None], [1]], "missing"),
        ({}, [[0, 2], [1]], "two classes"),
        ({"varying": ["z"]}, [[0, 1], [1]], "varying must be"),
        ({"varying": "all"}, [[0, 1], [1]], None),
    ],
)
def test_bad_input(settings, y, message):
    width = 2 if message else 16
    with pytest.raises(ValueError, match=message or "At most 15"):
        mi.SemiMILogistic(**settings).fit([np.eye(2, width), np.ones((1, width))], y)


def test_labelled_instances_go_through_a_file(tmp_path):
    bags, y = [np.eye(2), np.ones((1, 2))], [["yes", "no"], ["no"]]
    mi.write_bags(tmp_path / "semi.csv", bags, y)
    assert [own.tolist() for own in mi.read_bags(tmp_path / "semi.csv", instance_labels=True)[1]] == y
    with pytest.raises(ValueError, match="instance_labels=True"):
        mi.read_bags(tmp_path / "semi.csv")
    with pytest.raises(ValueError, match="one label per bag"):
        mi.write_bags(tmp_path / "semi.arff", bags, y)


@pytest.mark.slow
def test_recovery_and_a_better_log_loss_than_plain_logistic_regression():
    train, test = (mi.simulate.semi_mi(1000, bag_sd=[1, 0.7, 0.5], random_state=seed) for seed in (0, 1))
    model = mi.SemiMILogistic(inference=mi.Laplace(400)).fit(train.bags, train.y)
    table = model.summary()
    for name, truth in train.params.items():
        rows = table[table.index.str.split("[").str[0] == name]
        assert (np.abs(rows.estimate - truth.ravel()) < 3.5 * rows.sd).all()
    assert table.sd.max() < 0.15
    plain = LogisticRegression().fit(train.bags.instances, np.hstack(train.y)).predict_proba(test.bags.instances)
    assert log_loss(np.hstack(test.y), np.vstack(model.predict_proba(test.bags))) < log_loss(np.hstack(test.y), plain)
    assert [own.shape for own in model.sample_posterior_predictive(test.bags[:2])] == [
        (400, n) for n in test.bags.sizes[:2]
    ]
    assert mi.compare_loo({"semi": model}).p_loo.item() == pytest.approx(len(table), rel=0.3)
