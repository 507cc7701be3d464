from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

import mi_prob as mi
from mi_prob.batch.batch import COUNTS
from mi_prob.batch.working_sets import WorkingSets
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.inference.target import LabelTarget

SIZE, WIDTH = 600, 4
DIRECTION = np.array([[1.5, 0, 0, 0]])


def needles(n_bags, seed=0):
    """One instance of each positive bag lies far out."""
    features, y = np.random.default_rng(seed).normal(size=(n_bags, SIZE, WIDTH)), np.arange(n_bags) % 2
    features[1::2, 0, :2] += 5
    return features, y


def drawn(features, weights=None, directions=DIRECTION):
    """Each bag's rows and their counts."""
    training = mi.MILogistic()._read(list(features), np.arange(len(features)) % 2, None)
    fold = training.fold(np.ones(len(features)) if weights is None else weights)
    small = WorkingSets.of(training.data, fold).draw(directions, training.data)
    return small.split(small.features), small.split(small.per_instance[COUNTS])


def test_sums_over_the_sets_estimate_those_over_the_bags():
    features, _ = needles(120)
    rows, counts = drawn(features)
    assert max(map(len, rows)) < SIZE / 10
    assert_allclose([own.sum() for own in counts], SIZE)
    of_sets = [logsumexp(own @ DIRECTION[0], b=count) for own, count in zip(rows, counts, strict=True)]
    errors = of_sets - logsumexp(features @ DIRECTION[0], axis=1)
    assert errors.std() < 0.2
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors))
    # What was not emphasised is estimated too, although the sets favour outlying instances.
    squares = [count @ own[:, 3] ** 2 / SIZE for own, count in zip(rows, counts, strict=True)]
    assert np.mean(squares) == pytest.approx(1, abs=3 * np.std(squares) / np.sqrt(len(squares)))


def test_a_lone_outlier_is_kept_before_any_fit_points_to_it():
    features, _ = needles(120)
    rows, _ = drawn(features, directions=np.zeros((0, WIDTH)))
    kept = [(own == bag[0]).all(axis=1).any() for own, bag in zip(rows[1::2], features[1::2], strict=True)]
    assert np.mean(kept) > 0.75


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_the_order_of_the_rows_changes_nothing(dtype):
    features = needles(40)[0].astype(dtype)
    features[:, ::7, 2] = np.nan
    for first, second in zip(drawn(features), drawn(features[:, ::-1]), strict=True):
        assert_allclose(np.concatenate(first), np.concatenate(second), rtol=1e-5)


def test_bags_without_weight_play_no_part():
    features, _ = needles(40)
    weights = (np.arange(40) < 30).astype(float)
    other = np.where(weights[:, None, None] > 0, features, 100 * features + 3)
    for first, second in zip(drawn(features, weights), drawn(other, weights), strict=True):
        assert_array_equal(np.concatenate(first), np.concatenate(second))


def test_small_bags_are_taken_whole():
    training = mi.MILogistic()._read(*mi.datasets.load_musk1(), None)
    assert WorkingSets.of(training.data, training.fold(np.ones(92))) is None


@pytest.mark.thorough
def test_attention_still_ends_at_the_optimum_of_all_instances(monkeypatch):
    features, y = needles(40)
    model = mi.MILogistic(mi.Attention(1), ridge=1)
    draws = []
    draw = WorkingSets.draw
    monkeypatch.setattr(WorkingSets, "draw", lambda *given: draws.append(1) or draw(*given))
    quick = replace(model).fit(list(features), y)
    assert draws
    monkeypatch.setattr(LinearProblem, "starts_on_working_sets", False)
    plain = replace(model).fit(list(features), y)
    assert quick.objective_ == pytest.approx(plain.objective_, abs=1e-6)
    assert_allclose(quick.predict_proba(list(features)), plain.predict_proba(list(features)), atol=1e-4)


@pytest.mark.thorough
def test_the_stacks_members_find_one_instance_in_six_hundred():
    features, y = needles(140)
    model = mi.MIStack(members=["attention", "noisy_or_1"]).fit(list(features[:40]), y[:40])
    assert roc_auc_score(y[40:], model.decision_function(list(features[40:]))) > 0.98


@pytest.mark.thorough
def test_working_sets_give_a_member_no_look_at_its_held_out_labels():
    """With many features a member fits any labels, so a leak would earn it weight."""
    losses, y = [], np.arange(240) % 2
    for seed in range(4):
        bags = list(np.random.default_rng(seed).normal(size=(240, 300, 30)))
        model = mi.MIStack(members=["attention", "noisy_or_1"]).fit(bags[:40], y[:40])
        losses.append(-model.predict_log_proba(bags[40:])[np.arange(200), y[40:]].mean())
    assert np.mean(losses) < np.log(2) + 0.02


def test_a_subclass_of_attention_sees_all_instances(monkeypatch):
    class Centred(mi.Attention):
        def pool_with(self, scores, products, batch):
            return super().pool_with(scores, products, batch) - scores[0]

    class FitBeganError(Exception):
        pass

    def stop(target, *_, **__):
        raise FitBeganError(target.problem.sees_only_sums)

    monkeypatch.setattr(LabelTarget, "maximise", stop)
    features, y = needles(40)
    for rule, takes_shortcuts in ((mi.Attention(1), "True"), (Centred(1), "False")):
        with pytest.raises(FitBeganError, match=takes_shortcuts):
            mi.MILogistic(rule, ridge=1).fit(list(features), y)
