"""The default sampler: what it reaches, when it stops, and what it then says."""

import warnings
from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln, softmax
from sklearn.exceptions import ConvergenceWarning

import mi_prob as mi
from mi_prob.batch import repacking
from mi_prob.inference.mcmc import lockstep, sampler
from mi_prob.inference.mcmc.convergence import convergence
from mi_prob.posterior.diagnosis import _notes_on_modes
from tests.support import compilations, toy_bags

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

BAGS, Y = toy_bags()
# Scales from 0.01 to 100, along axes that no diagonal preconditioner would find.
ROOT = stats.ortho_group.rvs(25, random_state=0) * np.logspace(-2, 2, 25)


@cache
def fitted():
    return mi.MILogistic("noisy_or", inference="mcmc").fit(BAGS, Y)


def stretched(batch, y=None):
    point = numpyro.sample("point", dist.MultivariateNormal(np.ones(25), scale_tril=np.linalg.cholesky(ROOT @ ROOT.T)))
    numpyro.sample("y", dist.Bernoulli(logits=0 * batch.sizes * point[0]), obs=y)


@pytest.mark.arviz
@pytest.mark.parametrize("shape", [(4, 200), (16, 51), (2, 1000)])
def test_r_hat_and_effective_sizes_are_arvizs(shape):
    noise = np.random.default_rng(0).standard_t(3, (*shape, 3))
    draws = noise + np.cumsum(noise, axis=1) * [0, 0.02, 0.3]
    draws[:, 1::3] = draws[:, :-1:3]
    draws[..., 0] = np.minimum(draws[..., 0], -3)
    columns = np.moveaxis(draws, 2, 0)
    expected = [[az.rhat(own), az.ess(own), az.ess(own, method="tail", prob=(0.05, 0.95))] for own in columns]
    assert_allclose(np.transpose(convergence(draws)), expected, rtol=1e-4)


@pytest.mark.arviz
def test_it_stops_when_arviz_would_pass_it():
    table = az.summary(fitted().idata_, round_to="none")
    assert fitted().converged_
    assert table.r_hat.max() <= 1.01
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 400
    assert fitted().idata_.posterior["coef"].shape[0] == 16


def test_a_higher_min_ess_is_reached_with_the_same_compiled_code():
    assert fitted().diagnose().ess_bulk < 8000
    with compilations() as names:
        found = mi.MILogistic("noisy_or", inference=mi.MCMC(min_ess=8000)).fit(*toy_bags(seed=1))._posterior.diagnosis
    assert min(found.ess_bulk, found.ess_tail) >= 8000
    assert names == []


def test_the_seed_settles_the_draws():
    again, other = (mi.MILogistic("noisy_or", inference="mcmc", random_state=seed).fit(BAGS, Y) for seed in (0, 1))
    assert_array_equal(again.coef_, fitted().coef_)
    assert not np.array_equal(other.coef_, fitted().coef_)


@pytest.mark.parametrize("limit", [{"max_draws": 64}, {"max_gradients": 50}])
def test_at_a_limit_it_says_what_failed_and_which_limit_to_raise(limit):
    with pytest.warns(
        ConvergenceWarning, match=f"effective sample size of .* at least 5000. Raise {next(iter(limit))}"
    ):
        model = mi.MILogistic("noisy_or", inference=mi.MCMC(5000, **limit)).fit(BAGS, Y)
    assert not model.converged_


def test_it_stops_early_if_the_limit_is_far_out_of_reach():
    with pytest.warns(ConvergenceWarning, match="effective sample size"):
        model = mi.MILogistic("noisy_or", inference=mi.MCMC(10**7)).fit(BAGS, Y)
    assert model._posterior.sampling.shape[1] < 500


@pytest.mark.parametrize(
    "inference", ["mcmc", pytest.param(mi.NUTS(500, 300, max_tree_depth=5), marks=pytest.mark.thorough)]
)
def test_preconditioning_undoes_correlations_and_scales(inference):
    model = mi.BagClassifier(stretched, inference=inference).fit(BAGS, Y)
    white = np.linalg.solve(ROOT, model._state.fit.params["point"].T - 1)
    # Five Monte Carlo errors at an effective sample size of 900.
    assert_allclose(white.mean(axis=1), 0, atol=5 / 30)
    assert_allclose(white.std(axis=1), 1, atol=5 / 30 / np.sqrt(2))
    assert model._posterior.sampling.stats["n_steps"].mean() < 16


@pytest.mark.thorough
def test_folds_share_a_run_and_each_gets_its_own_posterior(monkeypatch):
    runs, original = [], sampler.warm_up
    monkeypatch.setattr(sampler, "warm_up", lambda folds, *rest: runs.append(len(folds)) or original(folds, *rest))
    splits = [(np.delete(np.arange(40), test), test) for test in np.arange(40).reshape(4, 10)]
    for prior in (None, "hierarchical"):
        # With the default number of draws, the tolerance below would be only two Monte Carlo errors.
        model, runs[:] = mi.MILogistic("geometric", prior=prior, inference=mi.MCMC(4000, max_draws=8000)), []
        together = mi.cross_validate(model, BAGS, Y, splits).probabilities[0]
        assert runs == [4]
        apart = [model.fit([BAGS[k] for k in train], Y[train]).predict_proba(BAGS)[test] for train, test in splits]
        assert_allclose(together, np.concatenate(apart), atol=0.02)
        assert np.abs(together - model.fit(BAGS, Y).predict_proba(BAGS)).max() > 0.06


def test_a_divergence_starts_the_sampling_again_with_smaller_steps(monkeypatch):
    steps, original = [], sampler.Run.advance

    def diverging_once(run):
        original(run)
        run.rounds[-1][1]["diverging"][0, 0, 0] |= len(steps) == 1
        steps.append(run._tuning.step_size.item())

    monkeypatch.setattr(sampler.Run, "advance", diverging_once)
    model = mi.MILogistic("noisy_or", inference="mcmc").fit(BAGS, Y)
    assert steps[2] == pytest.approx(0.6 * steps[1])
    assert model._posterior.sampling.shape[1] <= 32 * (len(steps) - 2)


def test_progress_adds_up_and_an_interrupt_leaves_the_model_unfitted(monkeypatch):
    shares, model = [], mi.MILogistic("noisy_or", inference="mcmc")
    training = model._read(BAGS, Y, None)
    model._fit(model._settings_for(training), training, [training.fold(np.ones(40))], shares.append)
    assert sum(shares) == pytest.approx(1)
    assert len(shares) > 10
    assert min(shares) >= 0

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(lockstep.Chains, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(BAGS, Y)
    assert not hasattr(model, "coef_")


@pytest.mark.optimised
def test_single_precision_gives_the_posterior_of_double_precision_far_from_the_origin(monkeypatch):
    bags, y = toy_bags(60, 8, largest=200, smallest=100)
    bags = [bag + 1e6 for bag in bags]
    assert repacking.in_single_precision(mi.Batch.from_bags(bags)).columns.values.dtype == np.float32
    single = mi.MILogistic("noisy_or", ridge=2, inference="mcmc").fit(bags, y).summary()
    assert mi.MILogistic("noisy_or", ridge=2, inference=mi.NUTS(400, 150)).fit(bags, y).converged_
    monkeypatch.setattr(repacking, "in_single_precision", lambda batch: batch)
    double = mi.MILogistic("noisy_or", ridge=2, inference="mcmc", random_state=1).fit(bags, y).summary()
    assert_allclose((single.estimate - double.estimate) / double.sd, 0, atol=0.15)
    assert_allclose(single.sd / double.sd, 1, atol=0.1)


@pytest.mark.thorough
def test_the_real_modes_of_a_two_level_model_get_their_weights(musk):
    """Some molecules hardly vary in this feature, around one value. The likelihood can follow them or the rest."""
    bags, y = musk["musk1"]
    bags = [bag[:, [89]] for bag in bags]
    model = mi.TLD(inference=mi.MCMC(min_ess=2000)).fit(bags, y)
    mean, scale = (part.item() for part in model._state.fold.scaling)
    ranges = [(-10, 7, 50), (np.log(0.1), np.log(1e3), 50), (-4, 5, 30), (-1.2, 1, 300)]
    log_a, log_b, log_w, m = np.meshgrid(*(np.linspace(*each) for each in ranges), indexing="ij", sparse=True)
    log_mass = stats.norm.logpdf(log_a, np.log(2), 2) + stats.norm.logpdf(log_b, np.log(5), 1.5)
    log_mass = log_mass + stats.norm.logpdf(log_w, 0, 2) + stats.norm.logpdf(m, 0, 5)
    a, b, w = np.exp(log_a), np.exp(log_b), np.exp(log_w)
    for x in ((bag.ravel() - mean) * scale for bag, label in zip(bags, y, strict=True) if label):
        n = len(x)
        distance = np.sum((x - x.mean()) ** 2) + n * (x.mean() - m) ** 2 / (1 + n * w)
        log_mass += gammaln((b + n) / 2) - gammaln(b / 2) - n / 2 * log_a - np.log1p(n * w) / 2
        log_mass -= (b + n) / 2 * np.log1p(distance / a)
    exact = softmax(log_mass)[..., m.ravel() > -0.6].sum()
    drawn = np.mean(model._state.fit.params["m"][:, 1, 0] > -0.6)
    assert drawn > 0
    assert drawn == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 2000))


def test_modes_that_the_chains_move_between_are_noted():
    rng = np.random.default_rng(0)
    entries = pd.DataFrame(np.exp(3 * rng.standard_t(3, (2000, 300)).clip(-20, 20))).add_prefix("skewed")
    entries["two"] = rng.normal(8 * (rng.random(2000) < 0.2))
    [note] = _notes_on_modes(entries)
    assert note.startswith("The posterior has several modes in 'two'. The chains move between them")


@pytest.mark.parametrize("settings", [{"min_ess": 0}, {"chains": 1}, {"warmup": 3}, {"max_draws": 1.5}])
def test_bad_settings_are_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        mi.MCMC(**settings)
