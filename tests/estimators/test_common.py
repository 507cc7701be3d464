"""What every supervised estimator must do with the inputs that users bring. Add a new estimator to `ESTIMATORS`."""

import pickle
import tracemalloc
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mi_prob as mi
from mi_prob.outcomes import declared_outcome
from tests.support import toy_bags


def users_model(batch, y=None):
    bias = numpyro.sample("bias", dist.Normal(0, 5))
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand([batch.n_features]).to_event(1))
    z = numpyro.deterministic("instance_logit", bias + batch.dot(weights))
    numpyro.sample("y", dist.Bernoulli(logits=batch.segment_logsumexp(z)), obs=y)


PLAIN = frozenset({"repeats", "order", "lean"})
OF_ANY_CLASSES = PLAIN | {"instances", "nominal"}

STUMP = make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=1))
# The stack's other members follow the features' relative sizes on purpose.
SQUASHED = ["presence_squashed", "range_squashed", "one_cluster_squashed"]


class Case(NamedTuple):
    estimator: object
    traits: frozenset = frozenset({"instances", "nominal", "two classes", "repeats", "order", "lean"})


ESTIMATORS = {
    "arithmetic": Case(mi.MILogistic(), OF_ANY_CLASSES),
    "geometric": Case(mi.MILogistic("geometric"), OF_ANY_CLASSES),
    "quadratic noisy-or": Case(mi.MILogistic("noisy_or", quadratic=True)),
    "user's model": Case(mi.BagClassifier(users_model)),
    "diverse density": Case(mi.DiverseDensity(tol=1e-8, center_prior=dist.Normal(0, 2), scale_prior=dist.Normal(0, 2))),
    "TLD": Case(mi.TLD(tol=1e-9), PLAIN),
    "TLDSimple": Case(mi.TLDSimple(), PLAIN),
    "empirical Bayes": Case(mi.EmpiricalBayesClassifier(), PLAIN),
    "naive Bayes": Case(mi.BagNaiveBayes(), PLAIN),
    "wrapper": Case(mi.MIWrapper(), PLAIN - {"lean"} | {"nominal"}),
    "wrapped logistic": Case(
        mi.MIWrapper(make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))),
        frozenset({"instances", "nominal", "order", "lean"}),
    ),
    "AdaBoost": Case(mi.MIAdaBoost(n_estimators=3), frozenset({"instances", "nominal", "two classes", "order"})),
    "AdaBoost of stumps": Case(mi.MIAdaBoost(STUMP, 5), PLAIN | {"nominal", "two classes"}),
    "Citation-kNN": Case(mi.CitationKNN(5, 7), PLAIN | {"nominal"}),
    "APR": Case(mi.IteratedAPR(tau=0.9999999, epsilon=0.5), PLAIN | {"nominal", "two classes"}),
    "EM-DD": Case(mi.EMDD(4, solver_steps=5)),
    "bagging": Case(
        mi.MIBagging(mi.MILogistic("geometric"), 3), frozenset({"instances", "nominal", "repeats", "lean"})
    ),
    "prototypes": Case(mi.MIPrototypes(max_prototypes=200), OF_ANY_CLASSES),
    "stack": Case(mi.MIStack([*SQUASHED, mi.MILogistic("geometric")]), OF_ANY_CLASSES - {"repeats", "lean"}),
    "stack regression": Case(mi.MIStackRegressor(SQUASHED), OF_ANY_CLASSES - {"repeats"}),
    "stack of grades": Case(mi.MIStackOrdinal(SQUASHED), OF_ANY_CLASSES - {"repeats"}),
    "stack of counts": Case(mi.MIStackRegressor(SQUASHED, noise="poisson", exposure=2.0), OF_ANY_CLASSES - {"repeats"}),
    "stack of times": Case(mi.MIStackSurvival(SQUASHED), OF_ANY_CLASSES - {"repeats"}),
    "regression": Case(mi.MIRegression(ridge=1), OF_ANY_CLASSES),
    "user's regression": Case(mi.BagRegressor(), OF_ANY_CLASSES),
    "attention": Case(mi.MILogistic(mi.Attention(2.0), ridge=2.0), OF_ANY_CLASSES),
    "prototype regression": Case(mi.MIPrototypesRegressor(max_prototypes=200), OF_ANY_CLASSES),
    "semi-MI": Case(mi.SemiMILogistic("intercept", tol=1e-7), OF_ANY_CLASSES),
    "grades": Case(mi.MIOrdinal(ridge=1), OF_ANY_CLASSES),
    "counts": Case(mi.MIRegression(noise="negative_binomial", exposure=2.0, ridge=1), OF_ANY_CLASSES),
    "survival": Case(mi.MISurvival(ridge=1), OF_ANY_CLASSES),
}


# Each of these differs from another case only in a model function. A check of the engine that needs a shape of its
# own, and so a new compilation, leaves them out.
LIKE_ANOTHER = {"arithmetic", "geometric", "user's regression"}
# These have code of their own only for starts or folds.
SAME_ENGINE = LIKE_ANOTHER | {"user's model", "TLDSimple", "empirical Bayes", "naive Bayes", "EM-DD", "bagging"}
SAME_ENGINE |= {"grades", "counts", "survival", "stack of grades", "stack of counts"}


def having(trait=None, kind=lambda estimator: True, without=()):
    names = [name for name, case in ESTIMATORS.items() if trait in (None, *case.traits) and kind(case.estimator)]
    names = [name for name in names if name not in without]
    return pytest.mark.parametrize("estimator", [ESTIMATORS[name].estimator for name in names], ids=names)


def takes_classes(estimator):
    """Grades have no positive class, and text needs an order to be read as grades."""
    return is_classifier(estimator) and not has_own_labels(estimator)


def has_own_labels(estimator):
    return declared_outcome(estimator).kind in OWN_LABELS


BAGS, Y = toy_bags()
NEW = toy_bags(seed=1)[0]
SEVERITY = 1.5 * Y + np.random.default_rng(3).normal(size=40)
OWN_LABELS = {
    "ordered classes": np.digitize(SEVERITY, [0, 1, 2]),
    "counts": np.exp(SEVERITY).round(),
    "survival times": np.rec.fromarrays([np.arange(40) % 4 > 0, np.exp(-SEVERITY)], names=["event", "time"]),
}
every = having()
classifiers = having(kind=takes_classes)


def y_of(estimator):
    """A label for each of `BAGS`."""
    return OWN_LABELS.get(declared_outcome(estimator).kind, Y)


def probabilities(estimator, bags=BAGS, y=None, new=NEW, **options):
    return predictions(fitted(estimator, bags, y, **options), new)


@cache
def usual(estimator):
    """What many tests compare with."""
    return probabilities(estimator)


def labels_for(estimator, bags, y=None):
    """A measured label is the class as a number, and semi-MI gives each instance its bag's."""
    y = y_of(estimator) if y is None else y
    if not declared_outcome(estimator).labels_instances:
        return y
    return [np.full(bag.shape[0], label) for bag, label in zip(bags, y, strict=True)]


def fitted(estimator, bags=BAGS, y=None, **options):
    return clone(estimator).fit(bags, labels_for(estimator, bags, y), **options)


def predictions(model, bags):
    return np.vstack(model.predict_proba(bags)) if hasattr(model, "predict_proba") else model.predict(bags)


def assert_same(first, second):
    assert_allclose(first, second, atol=1e-4, equal_nan=False)


def frames(bags, columns="abc"):
    return [pd.DataFrame(bag, columns=list(columns)) for bag in bags]


@classifiers
def test_predictions_agree_with_each_other_and_beat_chance(estimator):
    model = clone(estimator).fit(BAGS, Y)
    proba, score = model.predict_proba(NEW), model.decision_function(NEW)
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(score, np.log(proba[:, 1] / proba[:, 0]), atol=1e-9)
    assert_array_equal(model.predict(NEW), score > 0)
    assert model.score(NEW, toy_bags(seed=1)[1]) > 0.6
    assert not jax.config.jax_enable_x64


@classifiers
@pytest.mark.parametrize(
    "labels", [[-1, 1], [False, True], ["no", "yes"], pd.Categorical(["no", "yes"], ["yes", "no"])]
)
def test_labels_of_any_kind(estimator, labels):
    y = pd.Series(labels)[Y]
    model = clone(estimator).fit(BAGS, y)
    assert model.classes_.tolist() == list(labels)
    assert model.pos_label_ == labels[1]
    assert_same(model.predict_proba(NEW), usual(estimator))
    assert model.predict(NEW).tolist() == [labels[code] for code in usual(estimator).argmax(axis=1)]


@classifiers
def test_pos_label_that_sorts_first(estimator):
    model = clone(estimator).set_params(pos_label="active").fit(BAGS, np.where(Y, "active", "inactive"))
    assert (model.classes_.tolist(), model.pos_label_) == (["active", "inactive"], "active")
    assert_same(model.predict_proba(NEW), usual(estimator)[:, ::-1])
    with pytest.raises(ValueError, match="pos_label='musk' is not among"):
        model.set_params(pos_label="musk").fit(BAGS, Y)


@having("two classes")
def test_three_classes_are_refused_with_advice(estimator):
    with pytest.raises(ValueError, match=r"have 3.*OneVsRestClassifier"):
        clone(estimator).fit(BAGS, np.arange(40) % 3)


@classifiers
@pytest.mark.parametrize(
    ("bags", "y", "message"),
    [
        (BAGS, np.ones(40), "one class"),
        (BAGS, None, "no labels"),
        (BAGS, np.zeros(137), "137 labels for 40 bags"),
        (BAGS, [np.zeros(len(bag)) for bag in BAGS], f"{sum(map(len, BAGS))} labels for 40 bags.*SemiMI"),
        (BAGS, ["a", "b"] * 19 + ["a", np.nan], "missing, the first at position 39"),
        (BAGS, np.linspace(0, 1, 40), "continuous"),
    ],
)
def test_bad_classes(estimator, bags, y, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(bags, y)


@having(kind=is_regressor)
def test_bad_values(estimator):
    cases = {"nothing to learn": np.zeros(40), "137 labels": np.zeros(137), "needs numbers": ["a", "b"] * 20}
    cases |= {"missing": np.where(Y, 1, np.nan), "must be finite": np.where(Y, 1, np.inf)}
    for message, y in cases.items():
        with pytest.raises(ValueError, match=message):
            fitted(estimator, y=y)


@every
def test_bad_bags(estimator):
    cases = {"is empty": np.empty((0, 3)), "has 4 features": np.ones((2, 4)), "holds infinity": np.full((2, 3), np.inf)}
    for message, bag in cases.items():
        with pytest.raises(ValueError, match=f"Bag 39 {message}"):
            fitted(estimator, [*BAGS[:-1], bag])
    with pytest.raises(NotFittedError):
        clone(estimator).predict(BAGS)
    model = fitted(estimator)
    with pytest.raises(ValueError, match=r"wrap it in a list: \[X\]"):
        model.predict(BAGS[0])
    with pytest.raises(ValueError, match="have 2 features, but the model was fitted with 3"):
        model.predict([np.ones((2, 2))])


@every
@pytest.mark.filterwarnings("ignore:.*cannot be told apart")
def test_bags_of_one_instance_and_three_dimensional_arrays(estimator):
    for size in (1, 2):
        cube = np.array([bag[:size] for bag in BAGS])
        assert_same(probabilities(estimator, cube, new=cube), probabilities(estimator, list(cube), new=list(cube)))


HUGE = np.random.default_rng(0).normal(-3 * (1 - Y[0]), 1, (100_000, 3))


def peak_bytes(estimator, monkeypatch):
    """Of NumPy's arrays, and of the largest compiled program's. tracemalloc does not see JAX's, so XLA is asked."""
    bags, compiled, run = [HUGE, *(bag[:3] for bag in BAGS[1:])], [0], jax.stages.Compiled.__call__
    model = clone(estimator).set_params(**({"max_iter": 3, "starts": 2} if "starts" in estimator.get_params() else {}))
    model.fit(bags, Y).predict_proba(bags)

    def watched(program, *arguments):
        needs = program.memory_analysis()
        compiled.append(needs.argument_size_in_bytes + needs.temp_size_in_bytes + needs.output_size_in_bytes)
        return run(program, *arguments)

    monkeypatch.setattr(jax.stages.Compiled, "__call__", watched)
    tracemalloc.start()
    proba = model.fit(bags, Y).predict_proba(bags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert proba.shape == (40, 2)
    assert np.isfinite(proba).all()
    return peak, max(compiled)


@pytest.mark.thorough
@having("lean", is_classifier, without=SAME_ENGINE - {"EM-DD"})
@pytest.mark.filterwarnings("ignore:.*iteration:sklearn.exceptions.ConvergenceWarning")
def test_one_huge_bag_costs_only_its_own_memory(estimator, monkeypatch):
    scores_per_instance = 2 if hasattr(estimator, "predict_attention") else 1
    assert max(peak_bytes(estimator, monkeypatch)) < 10 * HUGE.nbytes * scores_per_instance


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*iteration:sklearn.exceptions.ConvergenceWarning")
def test_padding_every_bag_to_the_largest_would_be_noticed(monkeypatch):
    def padded(batch, y=None):
        scores = batch.dot(numpyro.sample("weights", dist.Normal(0, 1).expand([batch.n_features]).to_event(1)))
        members = jax.nn.one_hot(batch.segment_ids, batch.n_bags)
        numpyro.sample("y", dist.Bernoulli(logits=scores @ members / batch.sizes), obs=y)

    of_numpy, of_jax = peak_bytes(mi.BagClassifier(padded, max_iter=1), monkeypatch)
    assert of_numpy < 10 * HUGE.nbytes < of_jax


@having("repeats")
def test_a_weight_counts_repeats_and_zero_leaves_a_bag_out(estimator):
    weights = np.arange(40) % 3
    repeated = np.repeat(np.arange(40), weights)
    wild = [bag if weight else bag * 1e100 for bag, weight in zip(BAGS, weights, strict=True)]
    expected = probabilities(estimator, [BAGS[index] for index in repeated], y_of(estimator)[repeated])
    assert_same(probabilities(estimator, wild, sample_weight=weights), expected)
    y = y_of(estimator)
    is_alike = ~y["event"] if y.dtype.names else y == 0
    with pytest.raises(ValueError, match=r"No bag of class 1|nothing to learn|are of class 0"):
        probabilities(estimator, sample_weight=is_alike.astype(int))
    with pytest.raises(ValueError, match="not negative"):
        probabilities(estimator, sample_weight=weights - 1)


@classifiers
def test_class_weight_is_a_weight_per_class(estimator):
    if getattr(estimator, "ridge", 0) is None and estimator.prior is None:
        # To the default prior, a sample weight is more data and a class weight is not.
        estimator = clone(estimator).set_params(ridge=2)
    weighted = clone(estimator).set_params(class_weight={0: 3})
    assert_same(probabilities(weighted), probabilities(estimator, sample_weight=3 - 2 * Y))
    balanced = probabilities(weighted.set_params(class_weight="balanced"), sample_weight=3 - 2 * Y)
    assert_same(balanced, probabilities(estimator, sample_weight=np.full(40, 2)))


@every
def test_repeated_instances(estimator):
    assert np.isfinite(probabilities(estimator, [np.repeat(bag[:2], 2, axis=0) for bag in BAGS])).all()


@every
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6), ([1e6, 1, 1e-6], [0, 1e6, 0])])
def test_units_do_not_matter(estimator, factor, shift):
    bags, new = ([bag * factor + shift for bag in group] for group in (BAGS, NEW))
    assert_same(probabilities(estimator, bags, new=new), usual(estimator))


@having("order")
def test_order_does_not_matter(estimator):
    assert_same(probabilities(estimator, [bag[::-1] for bag in BAGS[::-1]], y_of(estimator)[::-1]), usual(estimator))


@pytest.mark.parametrize(
    "estimator",
    [
        mi.MIPrototypes(max_prototypes=10),
        mi.MIWrapper(BaggingClassifier()),
        mi.MIWrapper(KNeighborsClassifier()),
        mi.MIBagging(mi.MIAdaBoost(n_estimators=2), 2),
        mi.IteratedAPR(),
        mi.EMDD(4, solver_steps=5),
    ],
    ids=["sampled prototypes", "a random learner", "a resample", "bagging", "APR", "EM-DD"],
)
def test_random_choices_and_ties_do_not_follow_the_order_of_the_rows(estimator):
    bags = [bag.round() for bag in BAGS]
    assert_same(probabilities(estimator, [bag[::-1] for bag in bags]), probabilities(estimator, bags))


@every
def test_labels_weights_and_scores_follow_the_ids(estimator):
    bags, shuffled = mi.Bags(BAGS, ids=[f"{k:03}" for k in range(40)]), np.random.default_rng(0).permutation(40)
    labels = labels_for(estimator, BAGS)
    index = pd.Index(bags.ids, name="slide")
    y = (pd.DataFrame(labels, index) if y_of(estimator).dtype.names else pd.Series(list(labels), index)).iloc[shuffled]
    weights = pd.Series(1, index).iloc[shuffled]
    model = clone(estimator).fit(bags, y, weights)
    assert_same(predictions(model, NEW), usual(estimator))
    assert model.score(bags, y, weights * (weights.index < "020")) == pytest.approx(model.score(BAGS[:20], labels[:20]))
    with pytest.raises(ValueError, match=r"index of the .* matches no bag id. It holds \d+, .* ids are '000'"):
        clone(estimator).fit(bags, y.set_axis(y.index.astype(int)))


@every
def test_polars_frames_and_masked_padding(estimator):
    model = fitted(estimator, [pl.DataFrame(bag, list("abc")) for bag in BAGS])
    assert_same(predictions(model, [pl.DataFrame(bag[:, ::-1], list("cba")) for bag in NEW]), usual(estimator))
    padded = np.ma.masked_all((40, 5, 3))
    for row, bag in zip(padded, NEW, strict=True):
        row[: len(bag)] = bag
    assert_same(predictions(model, padded), usual(estimator))


@every
@pytest.mark.filterwarnings("ignore:.*lies on its bound", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_wild_row_is_named(estimator):
    bags = mi.Bags([BAGS[0] + np.eye(len(BAGS[0]), 3)[::-1] * [0, 999, 0], *BAGS[1:]], ids=[f"m{k}" for k in range(40)])
    with pytest.warns(UserWarning, match=r"Bag m0 holds \d{3,4}\.\d+ in feature 'x1'"):
        fitted(estimator, bags)


@every
def test_bags_in_which_nothing_varies_are_refused_or_warned_of(estimator):
    with pytest.raises((ValueError, UserWarning), match=r"(Nothing|No feature) varies"):
        fitted(estimator, [np.ones_like(bag) for bag in BAGS])


@every
def test_columns_are_matched_by_name(estimator):
    model = fitted(estimator, frames(BAGS))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_same(predictions(model, [frame[["c", "a", "b"]] for frame in frames(NEW)]), predictions(model, NEW))
    with pytest.raises(ValueError, match=r"lack features .* 'b'"):
        model.predict(frames(NEW, "axc"))


@every
def test_sparse_bags(estimator):
    assert_same(probabilities(estimator, [sparse.csr_matrix(bag) for bag in BAGS]), usual(estimator))


@having(kind=lambda estimator: not takes_classes(estimator))
def test_search_and_pickle_without_classes(estimator):
    search = GridSearchCV(estimator, {"random_state": [0, 0]}, cv=2, error_score="raise")
    search.fit(mi.Bags(BAGS), labels_for(estimator, BAGS))
    assert_array_equal(predictions(pickle.loads(pickle.dumps(search)), NEW), usual(estimator))


@classifiers
def test_scikit_learn_tools_and_pickle(estimator):
    folds = list(StratifiedKFold(2).split(Y, Y))
    expected = [clone(estimator).fit(mi.Bags(BAGS)[a], Y[a]).score(mi.Bags(BAGS)[b], Y[b]) for a, b in folds]
    assert cross_val_score(estimator, BAGS, Y, cv=2).tolist() == expected
    search = GridSearchCV(estimator, {"class_weight": [None, {0: 2}]}, cv=2, scoring="roc_auc", error_score="raise")
    search.fit(mi.Bags(BAGS), Y)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(NEW), search.predict_proba(NEW))


# These times are too noisy for a stack to claim any signal. Its own tests find a lesion.
@having("instances", without={"stack of times"})
def test_predict_instances_points_at_the_positive_instance(estimator):
    if not hasattr(estimator, "pos_label"):
        model = fitted(estimator)
    else:
        model = fitted(clone(estimator).set_params(pos_label="a"), y=np.where(Y, "a", "b"))
    scores = model.predict_instances([np.array([[-1, -1, 0], [1.2, 0.6, 0.1], [-2, 0, 0]]), NEW[0]])
    assert [len(values) for values in scores] == [3, len(NEW[0])]
    assert scores[0].argmax() == 1


def awkward_frames(nominal):
    """Scattered missing values, a feature that only bag 0 varies, and a level of bag 1 alone or an empty column."""
    rng = np.random.default_rng(2)
    tables = frames([np.where(rng.random(bag.shape) < 0.15, np.nan, bag) for bag in BAGS])
    for index, table in enumerate(tables):
        table["rare"] = rng.normal(size=len(table)) if index == 0 else 0.7
        if nominal:
            table["kind"] = "odd" if index == 1 else rng.choice(["p", "q", None], len(table))
        else:
            table["empty"] = np.nan
    return tables


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name not in LIKE_ANOTHER])
@pytest.mark.filterwarnings("ignore:Bag .* holds", "ignore:.*training lacked", "ignore:.*lies on its bound")
def test_batched_folds_equal_separate_fits_and_do_not_leak(name):
    estimator, traits = ESTIMATORS[name]
    tables = awkward_frames("nominal" in traits)
    y = y_of(estimator).copy()
    owners = np.arange(40).repeat([np.size(own) for own in labels_for(estimator, tables)])

    def held_out(result, bags):
        kept = result.probabilities if hasattr(estimator, "predict_proba") else result.predictions
        return kept[0, np.isin(owners, bags)]

    result = mi.cross_validate(estimator, tables, labels_for(estimator, tables), cv=4, repeats=1)
    for train, test in result.splits:
        separate = probabilities(estimator, [tables[i] for i in train], y[train], [tables[i] for i in test])
        assert_same(held_out(result, test), separate)

    changed, *others = result.splits[0][1]
    tables[changed][["a", "b", "rare"]] = [1e12, np.nan, -1e9]
    y[changed] = y[np.argmax(y != y[changed])]
    again = mi.cross_validate(estimator, tables, labels_for(estimator, tables, y), cv=result.splits[:1] * 4)
    assert_allclose(held_out(again, others), held_out(result, others), atol=1e-6, equal_nan=False)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name not in LIKE_ANOTHER])
def test_constant_and_wholly_missing_columns_change_nothing(name):
    estimator, traits = ESTIMATORS[name]

    def widened(bags, extra):
        """As wide as the awkward frames, whose programs then serve."""
        return [np.column_stack([bag, np.tile(extra, (len(bag), 1 + ("nominal" in traits)))]) for bag in bags]

    padded = probabilities(estimator, widened(BAGS, [0.1, np.nan]), new=widened(NEW, [5.0, -2.0]))
    assert_same(padded, usual(estimator))


@having(without=SAME_ENGINE - {"bagging", "survival", "empirical Bayes", "EM-DD"})
def test_each_prediction_warns_once_of_bags_in_other_units(estimator):
    model, wrong = fitted(estimator), [bag * [1, 1, 1000] for bag in NEW]
    calls = {"predict": (), "score": (labels_for(estimator, wrong),)}
    calls |= dict.fromkeys(["predict_proba", "decision_function", "predict_instances"], ())
    for name in filter(partial(hasattr, model), calls):
        with pytest.warns(UserWarning, match=r"unlike the training bags.* the feature 'x2'\.") as caught:
            getattr(model, name)(wrong, *calls[name])
        assert len(caught) == 1, name
