import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import mi_prob as mi

RNG, N = np.random.default_rng(0), 240
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "age": RNG.normal(60, 9, N)})
TABLE["stage"], TABLE["site"] = RNG.choice(["I", "II", "III"], N), RNG.choice(list("abcdefghijkl"), N)
SCORE = TABLE.x + 0.05 * (TABLE.age - 60) + TABLE.stage.map({"I": -0.5, "II": 0, "III": 1})
TABLE["ill"] = (RNG.random(N) < expit(SCORE)).astype(int)
TABLE["value"] = TABLE.x + TABLE.site.map(dict(zip("abcdefghijkl", RNG.normal(0, 1, 12), strict=True)))
TABLE["value"] += RNG.normal(size=N)
CONTRASTS = {"stage=II": "stage[T.II]", "stage=III": "stage[T.III]", "age": "age"}


def bags_with(*names, table=TABLE):
    return mi.Bags(table.x.to_numpy()[:, None, None] + [[-1], [1]], covariates=table[list(names)])


@pytest.mark.thorough
def test_levels_are_contrasts_with_the_first_as_in_statsmodels():
    other = smf.glm("ill ~ x + age + stage", TABLE, family=sm.families.Binomial()).fit()
    theirs, bags = list(CONTRASTS.values()), bags_with("age", "stage")
    point = mi.MILogistic("geometric", ridge=0).fit(bags, TABLE.ill).summary()
    assert_allclose(point.estimate[list(CONTRASTS)], other.params[theirs], atol=1e-4)
    post = mi.MILogistic("geometric", ridge=0.01, inference="laplace").fit(bags, TABLE.ill).summary()
    assert_allclose(post.sd[list(CONTRASTS)], other.bse[theirs], rtol=0.08)
    assert post.loc["stage=I", ["kind", "estimate", "lower", "upper"]].tolist() == ["reference", 0, 0, 0]


def test_the_reference_is_the_first_category_and_changes_no_prediction():
    turned = TABLE.assign(stage=pd.Categorical(TABLE.stage, ["III", "II", "I"]))
    both = [bags_with("age", "stage", table=table) for table in (TABLE, turned)]
    first, second = (mi.MILogistic("geometric").fit(bags, TABLE.ill) for bags in both)
    assert_allclose(first.predict_proba(both[0]), second.predict_proba(both[1]), atol=1e-6)
    assert first.summary().estimate["stage=III"] == pytest.approx(-second.summary().estimate["stage=I"], abs=1e-5)
    assert second.summary().kind["stage=III"] == "reference"


def test_the_covariates_alone():
    bags = bags_with("age", "stage")
    model = mi.MILogistic("none", ridge=0).fit(bags, TABLE.ill)
    other = smf.glm("ill ~ age + stage", TABLE, family=sm.families.Binomial()).fit()
    assert_allclose(model.predict_proba(bags)[:, 1], other.fittedvalues, atol=1e-5)
    assert "feature" not in set(model.summary().kind)


@pytest.mark.thorough
def test_group_effects_are_those_of_a_mixed_model_and_a_new_level_gets_none():
    model = mi.MIRegression(ridge=0, group_effects="site").fit(bags_with("site"), TABLE.value)
    mixed, table = smf.mixedlm("value ~ x", TABLE, groups="site").fit(reml=False), model.summary()
    theirs = [effect.iloc[0] for effect in mixed.random_effects.values()]
    assert_allclose(table.estimate[[f"site={level}" for level in mixed.random_effects]], theirs, atol=0.02)
    assert table.estimate["sd[site]"] == pytest.approx(np.sqrt(mixed.cov_re.iloc[0, 0]), rel=0.05)
    assert_allclose([model.intercept_, *model.coef_], mixed.fe_params, atol=0.01)
    elsewhere = bags_with("site", table=TABLE.assign(site="new"))
    with pytest.warns(UserWarning, match="'site' has levels that training lacked: 'new'"):
        predicted = model.predict(elsewhere)
    assert_allclose(predicted, model.intercept_ + model.coef_[0] * TABLE.x, atol=1e-9)


@pytest.mark.parametrize(("names", "message"), [("clinic", "'clinic'.*'site'"), (["age"], "'age'")])
def test_group_effects_need_a_nominal_covariate(names, message):
    with pytest.raises(ValueError, match=message):
        mi.MILogistic(group_effects=names).fit(bags_with("age", "site"), TABLE.ill)


def test_groups_without_any_value():
    with pytest.raises(ValueError, match="'site', of which no bag has a value"):
        mi.MILogistic(group_effects="site").fit(bags_with("site", table=TABLE.assign(site=None)), TABLE.ill)


def test_a_level_that_no_bag_has_is_not_reported_as_without_effect():
    table = TABLE.assign(site=pd.Categorical(TABLE.site, [*sorted(set(TABLE.site)), "other"]))
    assert mi.MILogistic("none").fit(bags_with("site", table=table), TABLE.ill).summary().kind["site=other"] == "unused"
