"""A user's own model. test_common.py also runs one through everything that the built-in estimators must do."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import mi_prob as mi
from tests.support import compilations, standardise, toy_bags

BAGS, Y = toy_bags()


@pytest.mark.thorough
def test_a_softmax_of_bag_means_is_multinomial_regression_and_its_folds_are_one_program():
    def softmax(batch, y=None, *, n_classes):
        coef = numpyro.sample("coef", dist.Normal(0, 1).expand([batch.n_features, n_classes]).to_event(2))
        numpyro.sample("y", dist.Categorical(logits=batch.segment_mean(batch.dot(coef))), obs=y)

    y = np.where(Y, "a", np.where(np.arange(40) % 2, "b", "c"))
    model = mi.BagClassifier(softmax, hyperparameters={"n_classes": 3})
    means = [bag.mean(axis=0) for bag in standardise(BAGS)[0]]
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10).fit(means, y)
    assert_allclose(model.fit(BAGS, y).predict_proba(BAGS), theirs.predict_proba(means), atol=1e-5)
    assert model.summary().loc["coef[2, 1]", "estimate"] == pytest.approx(theirs.coef_[1, 2], abs=1e-4)
    with pytest.raises(ValueError, match="instance_logit"):
        model.predict_instances(BAGS)
    with compilations() as names:
        result = mi.cross_validate(model, BAGS, y, cv=5, repeats=4)
    assert len(names) == len(set(names))
    assert result.probabilities.shape == (4, 40, 3)


def test_constrained_sites_get_the_mode_without_a_jacobian():
    def rates(batch, y=None):
        p = numpyro.sample("p", dist.Beta(3, 2))
        numpyro.sample("scale", dist.Gamma(3, 4))
        numpyro.sample("shares", dist.Dirichlet(np.array([2.0, 3, 4])))
        capped = numpyro.sample("capped", dist.Uniform(-1, 2))
        numpyro.factor("pull", capped)
        numpyro.sample("y", dist.Bernoulli(jnp.full(batch.n_bags, p)), obs=y)

    params = mi.BagClassifier(rates).fit(BAGS, Y, sample_weight=1 + Y).params_
    assert_allclose([params["p"], params["scale"], *params["shares"]], [42 / 63, 0.5, 1 / 6, 2 / 6, 3 / 6], atol=1e-5)
    assert params["capped"] == 2


def test_starts():
    def two_wells(batch, y=None):
        x = numpyro.sample("x", dist.Normal(0, 10))
        numpyro.factor("wells", -((x**2 - 1) ** 2) + 0.5 * x)
        numpyro.sample("y", dist.Bernoulli(jnp.full(batch.n_bags, 0.5)), obs=y)

    wells = [optimize.brentq(lambda x: 4 * x * (x**2 - 1) - 0.5 + x / 100, *side) for side in ([-2, -0.5], [0.5, 2])]
    assert mi.BagClassifier(two_wells, init={"x": -2}).fit(BAGS, Y).params_["x"] == pytest.approx(wells[0], abs=1e-5)
    assert mi.BagClassifier(two_wells, n_starts=300).fit(BAGS, Y).params_["x"] == pytest.approx(wells[1], abs=1e-5)
    with pytest.raises(ValueError, match="'z', which is not a site"):
        mi.BagClassifier(two_wells, init={"z": 0}).fit(BAGS, Y)


def test_with_no_arguments_it_is_the_logistic_model():
    expected = mi.MILogistic(ridge=2, intercept_prior=dist.Normal(0, 5)).fit(BAGS, Y).predict_proba(BAGS)
    assert_allclose(mi.BagClassifier().fit(BAGS, Y).predict_proba(BAGS), expected, atol=1e-5)


def observe(batch, y, logit):
    numpyro.sample("y", dist.Bernoulli(logits=jnp.full(batch.n_bags, logit)), obs=y)


def normal(name="a", scale=1.0):
    return numpyro.sample(name, dist.Normal(0, scale))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda batch, y: (numpyro.factor("f", y.sum()), observe(batch, y, normal())), "'f' depends on the data"),
        (lambda batch, y: normal(), "must return one score per bag"),
        (lambda batch, y: [normal(), None][1], "must end with"),
        (lambda batch, y: observe(batch, None, normal()), "obs=y"),
        (lambda batch, y: observe(batch, y, 0.0), "no parameters"),
        (lambda batch, y: observe(batch, y, jnp.log(normal() - 9)), "not finite at the start"),
        (lambda batch, y: observe(batch, y, numpyro.sample("k", dist.Poisson(1))), "discrete"),
        (lambda batch, y: observe(batch, y, normal("a", numpyro.sample("s", dist.HalfNormal()))), "hierarchical"),
        (lambda batch, y: numpyro.sample("y", dist.Bernoulli(logits=normal()), obs=y), "one entry per bag"),
        (lambda batch, y: numpyro.sample("y", dist.Normal(jnp.full(batch.n_bags, normal())), obs=y), "not a class"),
    ],
)
def test_models_that_cannot_be_fitted_are_told_why(model, message):
    with pytest.raises(ValueError, match=message):
        mi.BagClassifier(model).fit(BAGS, Y)


def test_a_model_that_ignores_covariates_refuses_them():
    with pytest.raises(ValueError, match=r"never uses batch\.covariates"):
        mi.BagClassifier(lambda batch, y: observe(batch, y, normal())).fit(mi.Bags(BAGS, covariates=Y), Y)


def mean_score(batch, y=None):
    coef = numpyro.param("coef", jnp.zeros(batch.n_features))
    return batch.segment_mean(numpyro.deterministic("instance_score", numpyro.param("bias", 0.1) + batch.dot(coef)))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("own", "built_in", "simulator"),
    [
        (mi.BagClassifier(mean_score, outcome="ordered"), mi.MIOrdinal(ridge=0), mi.simulate.ordinal),
        (mi.BagRegressor(mean_score, outcome="survival"), mi.MISurvival(ridge=0), mi.simulate.survival),
        (
            mi.BagRegressor(mean_score, outcome="poisson", exposure="exposure"),
            mi.MIRegression(noise="poisson", exposure="exposure", ridge=0),
            mi.simulate.counts,
        ),
    ],
    ids=["ordered", "survival", "poisson"],
)
def test_a_returned_score_takes_any_outcome(own, built_in, simulator):
    sim = simulator(60, sizes=(1, 4), random_state=0)
    method = "predict_proba" if own.outcome == "ordered" else "predict"
    ours, theirs = (getattr(model.fit(sim.bags, sim.y), method)(sim.bags) for model in (own, built_in))
    assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)
    if own.outcome == "poisson":
        assert_allclose(*(np.hstack(model.predict_instances(sim.bags)) for model in (own, built_in)), rtol=1e-3)


def test_a_model_of_counts_with_its_own_likelihood_keeps_its_own_level():
    def counts(batch, y=None):
        score = numpyro.deterministic("instance_score", jnp.full(batch.n_instances, numpyro.param("log_rate", 0.0)))
        numpyro.sample("y", dist.Poisson(jnp.exp(batch.segment_mean(score))), obs=y)

    model = mi.BagRegressor(counts, outcome="poisson").fit(BAGS, np.arange(40) % 8)
    assert_allclose(np.hstack(model.predict_instances(BAGS)), 3.5, rtol=1e-5)


def test_data_per_bag_reaches_the_model_as_it_is():
    def rate(batch, y=None):
        per_year = numpyro.param("rate", 1.0, constraint=dist.constraints.positive)
        numpyro.sample("y", dist.Poisson(per_year * batch.per_bag("years")), obs=y)

    years, counts = np.linspace(1, 9, 40), np.arange(40) % 7
    bags = mi.Bags(BAGS, covariates={"years": years})
    model = mi.BagRegressor(rate, per_bag="years").fit(bags, counts)
    assert_allclose(model.predict(bags), years * counts.sum() / years.sum(), rtol=1e-6)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # Hidden units can swap places.
def test_a_network_finds_a_ring_that_no_linear_score_can_and_a_posterior_samples_its_weights(tmp_path):
    def network(batch, y=None):
        draw = dist.Normal(0, 1).sample
        layer = numpyro.param("layer", lambda key: {"weights": draw(key, (2, 6)), "bias": draw(key, (6,))})
        last = numpyro.sample("last", dist.Normal(0, 2).expand([7]).to_event(1))
        numpyro.factor("decay", -0.1 * sum(jnp.sum(values**2) for values in layer.values()))
        return batch.segment_mean(jnp.tanh(batch.dot(layer["weights"]) + layer["bias"]) @ last[1:] + last[0])

    rng, y = np.random.default_rng(0), np.arange(300) % 2
    bags = rng.normal(size=(300, 6, 2)) * (1 + 1.5 * y)[:, None, None]
    point = mi.BagClassifier(network, tol=1e-5).fit(bags[:100], y[:100])
    assert point.score(bags[100:], y[100:]) > 0.88
    post = mi.BagClassifier(network, tol=1e-5, inference=mi.NUTS(50, 50, 2)).fit(bags[:100], y[:100])
    assert post.idata_.posterior["layer['weights']"].std(("chain", "draw")).min() > 0.05
    assert post.score(bags[100:], y[100:]) > 0.88
    mi.save(post, tmp_path / "model")
    assert_allclose(mi.load(tmp_path / "model", model=network).predict_proba(bags), post.predict_proba(bags))
