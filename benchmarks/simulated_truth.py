"""Instance scores, predictive intervals and semi-MI on simulated bags, over five pairs of training and test seeds."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import mi_prob as mi


def report(name, measure, simulate, n_train, n_test):
    pairs = ((simulate(n_train, random_state=10 + k), simulate(n_test, random_state=20 + k)) for k in range(5))
    columns = np.atleast_2d(np.transpose([measure(*pair) for pair in pairs]))
    print(
        name, *(f"{each.mean():.3f} ({each.min():.3f} to {each.max():.3f})" for each in columns), sep=" | ", flush=True
    )


def instance_auc(train, test):
    scores = mi.MIPrototypes().fit(train.bags, train.y).predict_instances(test.bags)
    hidden = np.hstack(test.instance_labels)
    ours, best = (roc_auc_score(hidden, np.hstack(each)) for each in (scores, test.instance_probabilities))
    return ours, best, best - ours


def coverage(model, train, test):
    lower, upper = model.fit(train.bags, train.y).predict_interval(test.bags).T
    return np.mean((lower < test.y) & (test.y < upper))


def log_losses(train, test):
    semi = np.vstack(mi.SemiMILogistic().fit(train.bags, train.y).predict_proba(test.bags))
    plain = LogisticRegression().fit(train.bags.instances, np.hstack(train.y)).predict_proba(test.bags.instances)
    return [log_loss(np.hstack(test.y), each) for each in (semi, plain)]


noisy_or = partial(mi.simulate.rectangles, coef=[1, 2], pooling="noisy_or", intercept=-6)
for count in (200, 500):
    report(f"Instance AUC, noisy-or, {count} bags: ours, true, gap", instance_auc, noisy_or, count, 500)
    report(f"Instance AUC, concepts, {count} bags: ours, true, gap", instance_auc, mi.simulate.concepts, count, 500)
for pooling in ("mean", "sum", "max", "learned"):
    simulate = partial(mi.simulate.regression, pooling=pooling)
    report(f"Coverage, {pooling}", partial(coverage, mi.MIRegression(pooling)), simulate, 1000, 2000)
heavy_tailed = partial(mi.simulate.regression, df=4)
report("Coverage, Student-t", partial(coverage, mi.MIRegression(noise="student_t")), heavy_tailed, 1000, 2000)
report("Coverage, prototypes", partial(coverage, mi.MIPrototypesRegressor()), mi.simulate.regression, 1000, 2000)
report("Log loss: semi-MI, logistic regression", log_losses, mi.simulate.semi_mi, 200, 1000)
