"""What grades, counts and survival times must all do, with each pooling rule and each kind of fit."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit, logsumexp, softmax
from sklearn.base import clone, is_classifier

import mi_prob as mi

KINDS = {
    "ordinal": (mi.MIOrdinal(), mi.simulate.ordinal),
    "poisson": (mi.MIRegression(noise="poisson", exposure="exposure"), mi.simulate.counts),
    "negative binomial": (
        mi.MIRegression(noise="negative_binomial", exposure="exposure"),
        partial(mi.simulate.counts, dispersion=0.3),
    ),
    "binomial": (mi.MIRegression(noise="binomial", trials="trials"), partial(mi.simulate.counts, trials=8)),
    "survival": (mi.MISurvival(), mi.simulate.survival),
}
every = pytest.mark.parametrize("kind", KINDS)
N = 60


def model_of(kind, **settings):
    return clone(KINDS[kind][0]).set_params(**{"ridge": 1} | settings)


@cache
def data_of(kind):
    sim, rng = KINDS[kind][1](N, coef=[0.5, -0.3], sizes=(1, 4), random_state=0), np.random.default_rng(1)
    further = pd.DataFrame({"age": rng.normal(60, 9, N), "site": rng.choice(list("abcd"), N)})
    return mi.Bags(sim.bags, covariates=pd.concat([sim.bags.covariates, further], axis=1)), sim.y


def rows(y, positions):
    return y.iloc[positions].reset_index(drop=True) if hasattr(y, "iloc") else y[positions]


def predictions(model, bags):
    return model.predict_proba(bags) if is_classifier(model) else model.predict(bags)


@every
@pytest.mark.thorough
def test_a_weight_counts_repeats(kind):
    (bags, y), weights, model = data_of(kind), np.tile([0, 1, 2], N // 3), model_of(kind, group_effects="site")
    repeats = np.repeat(np.arange(N), weights)
    weighted = predictions(model.fit(bags, y, sample_weight=weights), bags)
    assert_allclose(weighted, predictions(model.fit(bags[repeats], rows(y, repeats)), bags), atol=1e-4, rtol=1e-4)


@pytest.mark.thorough
@every
def test_batched_folds_equal_separate_fits(kind):
    (bags, y), model = data_of(kind), model_of(kind, group_effects="site")
    folds = [(np.flatnonzero(np.arange(N) % 4 != k), np.arange(k, N, 4)) for k in range(4)]
    result = mi.cross_validate(model, bags, y, cv=folds)
    batched = (result.probabilities if is_classifier(model) else result.predictions)[0]
    for train, test in folds:
        alone = predictions(model.fit(bags[train], rows(y, train)), bags[test])
        assert_allclose(batched[test], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "pooling", "truth"),
    [
        ("ordinal", "max", {}),
        ("ordinal", "attention", {"gate": [-0.5, 0.8]}),
        ("poisson", "learned", {"t": 2.0}),
        ("negative binomial", "mean", {}),
        ("binomial", "sum", {}),
        ("survival", "attention", {"gate": [-0.5, 0.8]}),
    ],
)
@pytest.mark.filterwarnings(r"ignore:(?s).*poor for . of . parameters \(gate_coef")  # The gates' posterior is skewed.
def test_simulated_parameters_are_recovered(kind, pooling, truth):
    """Within 4 of Laplace's standard deviations, which must be small."""
    sim = KINDS[kind][1](3000, [0.6, -0.4], pooling, sizes=(2, 6), random_state=0, **truth)
    pooling = mi.Attention(0.01) if pooling == "attention" else pooling
    model = model_of(kind, pooling=pooling, ridge=0.01, inference=mi.Laplace(draws=400)).fit(sim.bags, sim.y)
    draws = model.idata_.posterior
    for name, value in sim.params.items():
        mean, sd = draws[name].mean(("chain", "draw")).values, draws[name].std(("chain", "draw")).values
        assert (np.abs(mean - value) < 4 * sd).all(), name
        assert (sd < 0.15 * np.maximum(np.abs(value), 1)).all(), name


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The comparison is unreliable")
@pytest.mark.parametrize(
    ("kind", "inference"),
    [
        ("ordinal", mi.NUTS(300, 200, 1)),
        ("poisson", mi.SVI(1500, draws=300)),
        ("negative binomial", mi.NUTS(300, 200, 1)),
        ("binomial", mi.Laplace(300)),
        ("survival", mi.NUTS(300, 200, 1)),
    ],
)
def test_posteriors_surround_the_point_estimate_and_are_compared(kind, inference):
    bags, y = data_of(kind)
    point, post = model_of(kind).fit(bags, y), model_of(kind, inference=inference).fit(bags, y)
    table = post.summary()
    slopes = table.index[table.kind.isin(["feature", "covariate"])]
    assert (np.abs(table.estimate - point.summary().estimate) < 0.6 * table.sd)[slopes].all()
    assert post.sample_posterior_predictive().shape == post.sample_prior_predictive(draws=300).shape == (300, N)
    assert post.idata_.log_likelihood["y"].shape == (1, 300, N)
    baseline = model_of(kind, pooling="none", inference=mi.Laplace(300)).fit(bags, y)
    ranking = mi.compare_loo({"covariates": baseline, "instances": post})
    assert list(ranking.index) == ["instances", "covariates"]
    if kind == "survival":
        curves, ends = post.predict_survival(bags, [1, 3]), post.predict_survival_interval(bags, [1, 3])
        # Near 0 the draws are so skewed that their mean can lie outside.
        assert ((ends[..., 0] < curves) & (curves < ends[..., 1]))[curves > 0.01].all()


def log_mean_exp(scores, t):
    return (logsumexp(t * scores) - np.log(len(scores))) / t if t > 1e-6 else scores.mean()


RULES = {
    "mean": lambda scores, bag, params: scores.mean(),
    "sum": lambda scores, bag, params: params["offset"] + scores.sum(),
    "max": lambda scores, bag, params: log_mean_exp(scores, 20),
    "learned": lambda scores, bag, params: log_mean_exp(scores, params["t"]),
    "attention": lambda scores, bag, params: softmax(bag @ params["gate_coef"]) @ scores,
}


def predicted_scores(kind, model, bags):
    """The predictions, taken back through the outcome's link."""
    if kind == "ordinal":
        return model.cutpoints_[0] - logit(model.predict_proba(bags)[:, 0])
    if kind == "binomial":
        return logit(model.predict(bags) / bags.covariates.trials)
    return model.predict(bags) if kind == "survival" else np.log(model.predict(bags) / bags.covariates.exposure)


@pytest.mark.thorough
@pytest.mark.parametrize("pooling", RULES)
@every
def test_every_rule_is_fitted_and_predicts_by_its_formula(kind, pooling):
    sim = KINDS[kind][1](200, coef=[0.5, -0.3], sizes=(1, 4), random_state=0)
    model = model_of(kind, pooling=mi.Attention(2.0) if pooling == "attention" else pooling).fit(sim.bags, sim.y)
    params = model.params_
    expected = [RULES[pooling](params["intercept"] + bag @ params["coef"], bag, params) for bag in sim.bags]
    assert_allclose(predicted_scores(kind, model, sim.bags), expected, atol=1e-6)
    # The labels follow the mean, so under the other rules only the direction of the coefficients is known.
    assert params["coef"] @ [0.5, -0.3] > 0.9 * np.linalg.norm(params["coef"]) * np.hypot(0.5, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", RULES)
@every
def test_every_rule_beats_the_covariates_alone_with_its_defaults(kind, pooling):
    bags, y = data_of(kind)
    models = {name: model_of(kind, pooling=name, ridge=None) for name in ("none", pooling)}
    assert mi.compare(models, bags, y, cv=4, repeats=1).index[0] == pooling
