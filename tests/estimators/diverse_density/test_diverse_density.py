import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mi_prob as mi

SIM = mi.simulate.concepts(60, scales=0.4, sizes=(2, 5), random_state=0)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [({}, lambda p: 1 - np.prod(1 - p)), ({"pooling": "arithmetic", "scaled": False, "n_concepts": 2}, np.mean)],
)
def test_reported_parameters_reproduce_predictions_and_objective(settings, pool):
    bags = [bag * [10, 0.1] + 3 for bag in SIM.bags]
    model = mi.DiverseDensity(**settings).fit(bags, SIM.y)
    p = [np.exp(-(((bag[:, None] - model.centers_) * model.scales_) ** 2).sum(axis=2)).max(axis=1) for bag in bags]
    assert_allclose(np.concatenate(model.predict_instances(bags)), np.concatenate(p), atol=1e-9)
    assert model.objective_ == pytest.approx(-stats.bernoulli.logpmf(SIM.y, list(map(pool, p))).sum())
    assert model.summary().loc[(0, "x1"), "center"] == model.centers_[0, 1]


@pytest.mark.slow
def test_every_way_to_start_finds_the_concept_and_a_prior_shrinks_the_scales():
    fits = [mi.DiverseDensity(starts=starts).fit(SIM.bags, SIM.y) for starts in ("largest", "all", 4)]
    assert_allclose([fit.objective_ for fit in fits], fits[0].objective_, atol=1e-4)
    assert np.abs(fits[0].centers_ - SIM.params["center"]).max() < 1
    assert (mi.DiverseDensity(scale_prior=dist.HalfNormal(0.2)).fit(SIM.bags, SIM.y).scales_ < fits[0].scales_).all()


@pytest.mark.parametrize("settings", [{"starts": "some"}, {"n_concepts": 0}, {"initial_scale": 0}, {"scale_prior": 1}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        mi.DiverseDensity(**settings).fit(SIM.bags, SIM.y)


# Without a prior, about a tenth of Musk2's folds are still improving at the limit.
MAY_REACH_THE_LIMIT = pytest.mark.filterwarnings(r"ignore:In 1?\d of 100 folds.*the iteration limit was reached")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "published"), [("musk1", 12.93), pytest.param("musk2", 16.76, marks=MAY_REACH_THE_LIMIT)]
)
def test_errors_are_near_those_of_xu_2003(musk, name, published):
    assert 100 * mi.cross_validate(mi.DiverseDensity(), *musk[name]).error < published + 3


@pytest.mark.slow
def test_geometric_pooling_does_not_stay_on_its_start():
    for seed in range(4):
        sim = mi.simulate.concepts(80, scales=0.25, pooling="geometric", sizes=(3, 12), random_state=seed)
        truth = -stats.bernoulli.logpmf(sim.y, sim.probabilities).sum()
        assert mi.DiverseDensity("geometric").fit(sim.bags, sim.y).objective_ < truth


@pytest.mark.parametrize("model", [mi.DiverseDensity(starts="all"), mi.EMDD("all")], ids=repr)
def test_a_start_at_every_instance_is_refused_on_large_data(model):
    with pytest.raises(ValueError, match=r"30,000 × 60,000.*starts=64"):
        model.fit(np.random.default_rng(0).normal(size=(2, 30_000, 1)), [0, 1])
