import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mi_prob as mi
from tests.support import SHARED, needs_shared

STUDIES = pd.DataFrame({"y": [0.1, 0.9, 0.4, -0.3, 0.6], "se": [0.1, 0.3, 0.2, 0.2, 0.4]})


@needs_shared
def test_it_gives_the_published_figures_of_the_bcg_trials():
    """Those of Viechtbauer (2010), for latitude and year."""
    trials = pd.read_csv(SHARED / "bcg.csv")
    table = mi.MetaRegression().fit(trials[["ablat", "year"]], trials.yi, np.sqrt(trials.vi)).summary()
    assert_allclose(table.estimate[["intercept", "ablat", "year", "Q"]], [-3.5455, -0.0280, 0.0019, 28.3251], atol=2e-4)
    assert_allclose(table.sd[["ablat", "year"]], [0.0102, 0.0147], atol=1e-4)
    assert table.estimate["tau"] ** 2 == pytest.approx(0.1108, abs=1e-4)


@pytest.mark.parametrize(
    "of_mean", [(dist.Normal(0, 0.2), stats.norm(0, 0.2)), (dist.Cauchy(0, 0.1), stats.cauchy(0, 0.1))]
)
def test_the_posterior_under_priors_is_that_of_quadrature(of_mean):
    model = mi.MetaRegression(priors={"intercept": of_mean[0], "tau": dist.HalfNormal(0.3)}).fit(STUDIES, "y", "se")
    mean, tau = np.meshgrid(np.linspace(-2, 2, 401), np.linspace(0.0025, 1.9975, 400))
    density = of_mean[1].pdf(mean) * stats.halfnorm(scale=0.3).pdf(tau)
    for study in STUDIES.itertuples():
        density *= stats.norm(mean, np.hypot(tau, study.se)).pdf(study.y)
    exact = [np.average(own, weights=density) for own in (mean, tau)]
    assert_allclose(list(model.params_.values()), exact, atol=0.007)


@pytest.mark.slow
def test_intervals_hold_the_truth_with_few_studies():
    rng, holds = np.random.default_rng(0), []
    for _ in range(200):
        dose, errors = rng.normal(size=7), rng.uniform(0.1, 0.4, 7)
        y = 0.5 * dose + rng.normal(0, np.hypot(0.3, errors))
        table = mi.MetaRegression().fit({"dose": dose}, y, errors).summary().iloc[:3]
        holds.append((table.lower <= [0, 0.5, 0.3]) & (table.upper >= [0, 0.5, 0.3]))
    assert pd.DataFrame(holds).mean().between(0.85, 0.98).all()


@pytest.mark.arviz
def test_levels_are_contrasts_and_the_posterior_is_for_arviz():
    model = mi.MetaRegression().fit(STUDIES.assign(kind=list("aabbb")), "y", "se")
    assert np.diff(model.predict({"kind": ["a", "b"]})) == pytest.approx(model.params_["kind=b"])
    assert model.idata_.log_likelihood["y"].dims == ("chain", "draw", "study")
    assert model.idata_.log_prior["tau"].shape == model.idata_.posterior["tau"].shape
    with pytest.raises(ValueError, match="levels of 'kind'"):
        model.predict({"kind": ["c"]})


@pytest.mark.parametrize(
    ("studies", "priors", "cause"),
    [
        (STUDIES.assign(name=list("abcde")), None, "names the studies"),
        (STUDIES.assign(dose=[1, 2, np.nan, 4, 5]), None, "'dose' must be a finite number"),
        (STUDIES.assign(copy=STUDIES.y), None, "is y itself"),
        (STUDIES, {"tau": dist.LogNormal(12, 0.1)}, "Check its units"),
        (STUDIES.assign(se=0.0), None, "must be positive"),
        (STUDIES, {"w": dist.HalfNormal()}, "'intercept', 'tau'"),
    ],
)
def test_bad_input_names_its_cause(studies, priors, cause):
    with pytest.raises(ValueError, match=cause):
        mi.MetaRegression(priors=priors).fit(studies, "y", "se")
