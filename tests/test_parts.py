"""A new outcome and a new pooling rule, each written in one place, and the rules that work with every outcome."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import mean_poisson_deviance

import mi_prob as mi
from mi_prob.estimators.linear.base import LinearModel
from mi_prob.outcomes import Metrics, Outcome
from tests.support import standardise, toy_bags


class Midrange(mi.models.Pooling):
    """Halfway between a bag's lowest and highest score."""

    def pool(self, scores, batch):
        return (batch.segment_min(scores) + batch.segment_max(scores)) / 2


class Soft(mi.models.Pooling):
    def pool(self, scores, batch):
        return batch.segment_logsumexp(scores)


class Deviance(Metrics):
    figures = ("deviance",)

    def measure(self, tested, truth):
        return {"deviance": mean_poisson_deviance(truth, tested.predicted)}


@dataclass(frozen=True)
class Counts(Outcome):
    """Poisson counts over an exposure, which here is in the bags' ids."""

    kind = "counts"
    metrics = Deviance()

    def further_data(self, bags):
        return {"hours": bags.ids}, {}

    def likelihood(self, predictor, scale, batch):
        return dist.Poisson(batch.per_bag("hours") * jnp.exp(predictor))


@dataclass(eq=False, repr=False)
class MICounts(LinearModel, RegressorMixin, BaseEstimator):
    pooling: object = "mean"
    ridge: object = 2
    prior: object = None
    quadratic: bool = False
    inference: object = "map"
    max_iter: int = 1000
    tol: float = 1e-8
    random_state: int = 0

    def _kind_of_label(self):
        return Counts()


ARRAYS, CODES = toy_bags()
HOURS = np.linspace(0.5, 4, 40)
BAGS, SCALED = mi.Bags(ARRAYS, ids=HOURS), standardise(ARRAYS)[0]


def rates(theta):
    return HOURS * np.array([np.exp(theta[0] + x @ theta[1:]).sum() for x in SCALED])


COUNTS = np.random.default_rng(0).poisson(rates(np.array([0, 0.7, -0.4, 0])))


def scipys_fit(weights=1.0):
    def objective(theta):
        return 2 * theta[1:] @ theta[1:] - np.sum(weights * stats.poisson.logpmf(COUNTS, rates(theta)))

    return optimize.minimize(objective, np.zeros(4), tol=1e-10).x


def test_a_new_outcome_with_a_new_rule_is_fitted():
    model, expected = MICounts(Soft()).fit(BAGS, COUNTS), scipys_fit()
    assert_allclose(model.summary().standardised, expected, atol=1e-5)
    assert_allclose(model.predict(BAGS), rates(expected), rtol=1e-4)
    assert not hasattr(model, "predict_proba")


@pytest.mark.thorough
def test_they_have_a_posterior():
    model = MICounts(Soft(), inference=mi.Laplace(1000)).fit(BAGS, COUNTS)
    table, mode = model.summary(), scipys_fit()
    assert_allclose(table.standardised, mode, atol=1e-3)
    slopes = np.log([rates(mode + step) / rates(mode - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    # Fisher's information, which at the mode is close to the curvature.
    sd = np.sqrt(np.diag(np.linalg.inv(slopes * rates(mode) @ slopes.T + np.diag([1 / 25, 4, 4, 4]))))
    assert_allclose((table.sd * table.standardised / table.estimate)[1:], sd[1:], rtol=0.15)
    expected = stats.poisson.logpmf(COUNTS, model.predict_draws(BAGS))
    assert_allclose(model.idata_.log_likelihood["y"][0], expected, atol=1e-9)


def test_they_are_cross_validated_in_one_batch_and_compared(monkeypatch):
    monkeypatch.setattr(LinearModel, "_adopt", None)
    models = {"strong": MICounts(Soft(), ridge=1000), "usual": MICounts(Soft())}
    result = mi.cross_validate(models["usual"], BAGS, COUNTS, cv=4, repeats=1)
    assert result.deviance == pytest.approx(mean_poisson_deviance(COUNTS, result.predictions[0]))
    table = mi.compare(models, BAGS, COUNTS, cv=4, repeats=1)
    assert table.columns[:5].tolist() == ["deviance", "deviance_sd", "p_value", "baseline_deviance", "seconds"]
    assert table.index.tolist() == ["usual", "strong"]
    assert table.deviance["usual"] == pytest.approx(result.deviance)
    with pytest.raises(ValueError, match="counts and of measured labels cannot be ranked"):
        mi.compare(models | {"normal": mi.MIRegression()}, BAGS, COUNTS)
    monkeypatch.undo()
    train, test = result.splits[0]
    assert_allclose(
        result.predictions[0, test], models["usual"].fit(BAGS[train], COUNTS[train]).predict(BAGS[test]), 1e-5
    )


def sites(model, params, **hyper):
    with jax.enable_x64(True):
        batch = mi.Batch.from_bags(ARRAYS)

        def run():
            trace = handlers.trace(handlers.substitute(model, params)).get_trace(batch, CODES, **hyper)
            label = trace["y"]["fn"]
            expected = label.probs if hasattr(label, "probs") else label.mean
            return expected, {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"}

        return jax.device_get(jax.jit(run)())


COEF = np.random.default_rng(1).normal(size=(3, 3))


def midrange(values):
    return (values.min(axis=0) + values.max(axis=0)) / 2


def test_a_users_rule_serves_two_classes_and_regression():
    params, scores = {"intercept": 0.3, "coef": COEF[0], "noise_scale": 1.0}, [0.3 + x @ COEF[0] for x in SCALED]
    assert_allclose(sites(mi.models.logistic, params, pooling=Midrange())[0], expit([midrange(z) for z in scores]))
    expected, recorded = sites(mi.models.regression, params, pooling=Midrange(), prior=dist.Normal())
    assert_allclose(expected, [midrange(z) for z in scores])
    parts = recorded["instance_contribution"]
    assert_allclose(parts, np.hstack([z / 2 * np.isin(z, [z.min(), z.max()]) for z in scores]), atol=1e-12)


def every_instance(log_p, log_not_p, batch):
    numpyro.deterministic("least", batch.segment_min(log_p))
    return batch.segment_sum(log_p), mi.models.log_complement(batch.segment_sum(log_p))


@pytest.mark.parametrize(
    ("rule", "pool"),
    [
        (Midrange(), lambda p: np.sqrt(p.min(axis=0) * p.max(axis=0))),
        (every_instance, lambda p: p.prod(axis=0)),
        (lambda *terms: mi.models.arithmetic(*terms), lambda p: p.mean(axis=0)),
        (mi.MostLikely(np.inf), lambda p: p.max(axis=0)),
        ("learned", lambda p: np.mean(p**0.7, axis=0) ** (1 / 0.7)),
    ],
)
def test_with_several_classes_a_rule_pools_each_probability(rule, pool):
    params = {"intercept": COEF[0], "coef": COEF, "t": 0.7}
    pooled = np.array([pool(softmax(COEF[0] + x @ COEF.T, axis=1)) for x in SCALED])
    found = sites(mi.models.softmax, params, n_classes=3, pooling=rule)[0]
    assert_allclose(found, pooled / pooled.sum(axis=1, keepdims=True), atol=1e-12)


def test_the_estimators_take_a_users_rule():
    values = np.array([logsumexp(bag[:, 0]) for bag in ARRAYS])
    model = mi.MIRegression(Soft(), prior=dist.Normal()).fit(ARRAYS, values)
    assert model.score(ARRAYS, values) > 0.95
    parts = model.predict_contributions(ARRAYS)
    assert_allclose([own.sum() for own in parts], model.predict(ARRAYS) - values.mean(), atol=1e-9)
    model = mi.MILogistic(Soft()).fit(ARRAYS, np.digitize(values, [1.5, 2.2]))
    sums = np.array([own.sum(axis=0) for own in model.predict_instances(ARRAYS)])
    assert_allclose(model.predict_proba(ARRAYS), sums / sums.sum(axis=1, keepdims=True))


class MeanWithIdleSite(mi.models.Pooling):
    def pool(self, scores, batch):
        numpyro.sample("t", dist.Normal(2, 5).expand([3]).to_event(1))
        return batch.segment_mean(scores)


@pytest.mark.thorough
def test_a_rules_own_sites_neither_sway_the_ridge_nor_change_units():
    values = [bag[:, 0].mean() for bag in ARRAYS] + 0.5 * np.random.default_rng(1).normal(size=40)
    rules = (MeanWithIdleSite(), "mean")
    own, plain = (mi.MIRegression(rule, ridge="auto").fit(ARRAYS, 10 * values) for rule in rules)
    assert own.ridge_ == plain.ridge_
    assert_allclose(own.coef_, plain.coef_, atol=1e-3)
    assert_allclose(own.params_["t"], 2, atol=0.01)


@pytest.mark.parametrize("rule", [every_instance, mi.models.noisy_or, mi.AtLeast(2)])
def test_a_rule_of_probabilities_is_refused_for_a_measured_label(rule):
    with pytest.raises(ValueError, match=r"subclass of mi\.models\.Pooling.*pools probabilities"):
        mi.MIRegression(rule).fit(ARRAYS, HOURS)


def test_a_rule_must_give_one_row_per_bag():
    class Forgetful(mi.models.Pooling):
        def pool(self, scores, batch):
            return scores

    with pytest.raises(ValueError, match="one row per bag"):
        mi.MILogistic(Forgetful()).fit(ARRAYS, CODES)


@pytest.mark.parametrize("name", [name for name in mi.__all__ if hasattr(getattr(mi, name), "fit")])
def test_an_estimator_has_at_most_four_of_our_classes(name):
    assert 1 <= sum(base.__module__.startswith("mi_prob") for base in getattr(mi, name).__mro__) <= 4
