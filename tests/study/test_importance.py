import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import mi_prob as mi
from mi_prob.study.feature_associations import feature_associations
from tests.support import FirstValue, on_means, single_instances, toy_bags

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 3))
BAGS = single_instances(X, feature_names=["a", "b", "c"])


def test_a_new_cohort_gives_the_loss_that_theory_expects():
    """Another bag's value adds twice the feature's variance to the squared error."""
    y = X[:, 0] + RNG.normal(size=100)
    table = mi.feature_importance(FirstValue().fit(BAGS, y), BAGS, y, cv="prefit", shuffles=4)
    assert table.lower["a"] < 1 < table.upper["a"]
    assert (table.loc[["b", "c"], ["importance", "lower", "upper"]] == 0).all(axis=None)
    assert table.correlation.to_dict() == pytest.approx(
        pd.DataFrame(X, columns=list("abc")).corrwith(pd.Series(y)).to_dict()
    )
    assert (table.q_value < 0.01).tolist() == [True, False, False]


def test_a_fitted_model_is_not_judged_on_its_own_training_bags():
    y = np.arange(100) % 2
    model = on_means(ExtraTreesClassifier(5, random_state=0)).fit(BAGS, y)
    assert (mi.feature_importance(model, BAGS, y, cv="prefit").lower > 0).all()
    assert (mi.feature_importance(model, BAGS, y).lower < 0).all()


def test_a_features_own_association_may_oppose_its_coefficient():
    twins = np.column_stack([X[:, 0], X[:, 0] + 0.4 * X[:, 1], X[:, 2]])
    bags, y = single_instances(twins), twins[:, 1] - 2 * twins[:, 0] + 0.2 * RNG.normal(size=100)
    model = on_means(LinearRegression())
    assert model.fit(bags, y)[-1].coef_[1] > 0.5
    table = mi.feature_importance(model, bags, y, features={"twin": "x1", "both": ["x0", "x1"]})
    assert table.correlation["twin"] < -0.5
    assert table.strongest.to_dict() == {"both": "x0", "twin": ""}


def test_the_association_allows_for_covariates():
    age = X[:, 0] + 0.5 * RNG.normal(size=100)
    y = age + 0.5 * RNG.normal(size=100)
    model = FirstValue().fit(BAGS, y)
    assert mi.feature_importance(model, BAGS, y, cv="prefit").q_value["a"] < 1e-6
    assert mi.feature_importance(model, mi.Bags(BAGS, covariates={"age": age}), y, cv="prefit").q_value["a"] > 0.05


def test_nominal_features_and_several_classes_name_what_is_strongest():
    colour = np.array(["red", "green", "blue"])[np.arange(100) % 3]
    frames = [
        pd.DataFrame({"colour": [own], "x": [value], "flat": [1.0]}) for own, value in zip(colour, X[:, 0], strict=True)
    ]
    y = np.where(colour == "red", "r", np.where(X[:, 1] > 0, "p", "q"))
    table = mi.feature_importance(on_means(LogisticRegression()), frames, y, cv=2, shuffles=1)
    assert table.strongest.iloc[0] == "colour=red, class r"
    assert (table.importance["flat"], table.q_value["flat"]) == (0, 1)


def test_the_librarys_own_models_in_folds():
    bags, _ = toy_bags()
    y = np.array([bag[:, 0].mean() > 0.5 for bag in bags])
    table = mi.feature_importance(mi.MILogistic("geometric", ridge=1), bags, y, cv=4, metric="log_loss")
    assert table.index[0] == "x0"
    assert table.importance.iloc[0] > 0
    assert [label.get_text() for label in mi.plot.importance(table, top=2).get_yticklabels()] == table.index[
        :2
    ].tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"features": ["z"]}, "no feature 'z'"), ({"metric": "auc"}, "'rmse', 'r2', 'mae'"), ({"cv": "loo"}, "needs two")],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        mi.feature_importance(FirstValue(), BAGS, X[:, 0], **settings)


def test_small_bags_do_not_seem_to_lack_a_rare_feature():
    y = np.arange(100) % 2
    sizes = np.where(y, 200, 10)
    bags = mi.Bags.from_flat(1.0 * (np.random.default_rng(0).random((sizes.sum(), 60)) < 0.005), sizes)
    table = feature_associations(mi.MILogistic(), bags, y, None, {k: [k] for k in range(60)})
    assert table.q_value.min() > 0.1
    assert table.attrs["class"] == 1
