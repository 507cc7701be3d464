"""Hops between modes, and the coordinates that models offer to chains."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi
from mi_prob.inference.compiling import float64
from mi_prob.inference.mcmc import sampler
from tests.support import toy_bags

BAGS, Y = toy_bags()


def two_modes(batch, y=None):
    """The labels say nothing, and a valley 50 nats deep lies between the modes."""
    mixture = dist.MixtureSameFamily(
        dist.Categorical(probs=np.array([0.8, 0.2])), dist.Normal(np.array([-1.0, 1.0]), 0.1)
    )
    place = numpyro.sample("place", mixture)
    numpyro.sample("others", dist.Normal(place, 1.0).expand([5]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=0 * batch.sizes * place), obs=y)


@pytest.mark.parametrize("seed", range(2))
def test_modes_that_no_trajectory_connects_get_their_weights(seed):
    model = mi.BagClassifier(two_modes, inference="mcmc", random_state=seed).fit(BAGS, Y)
    drawn = model._state.fit.params
    assert model.converged_
    # Four Monte Carlo errors at an effective sample size of 1,000.
    assert np.mean(drawn["place"] > 0) == pytest.approx(0.2, abs=0.05)
    assert_allclose(np.std(drawn["others"] - drawn["place"][:, None], axis=0), 1, atol=0.09)


class SamplingBeganError(Exception):
    pass


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (mi.DiverseDensity(n_concepts=2), Y),
        (mi.MILogistic("noisy_or"), Y),
        (mi.MILogistic("arithmetic"), np.arange(len(Y)) % 3),
    ],
    ids=["diverse density", "noisy-or", "three classes"],
)
def test_the_coordinates_for_chains_change_no_distribution(model, y, monkeypatch):
    def interrupt(densities, *_):
        raise SamplingBeganError(*densities)

    monkeypatch.setattr(sampler, "warm_up", interrupt)
    with pytest.raises(SamplingBeganError) as began:
        model.set_params(inference="mcmc").fit(BAGS, y)
    [density] = began.value.args
    usual, own, [call] = replace(density.space, is_for_chains=False), density.space, density.calls

    def to_usual(vector):
        return usual.start(call, own.params(call, vector), 0 * vector)[0]

    @jax.jit
    def compared(vector):
        there = to_usual(vector)
        densities = own.negative_log_density(call, vector), usual.negative_log_density(call, there)
        return there, jax.jacfwd(to_usual)(vector), densities, own.start(call, own.params(call, vector), 0 * vector)[0]

    for vector in np.random.default_rng(0).normal(size=(2, own.size)):
        with float64():
            there, jacobian, densities, back = jax.device_get(compared(vector))
        assert not np.allclose(there, vector)
        assert densities[0] == pytest.approx(densities[1] - np.linalg.slogdet(jacobian)[1], abs=1e-8)
        assert_allclose(back, vector, atol=1e-9)
