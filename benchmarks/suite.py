"""The stack and two plain baselines on real data, as Markdown rows.

Arguments: a folder of .npz files, and the names of some. Each holds the instances `X`, each one's `bag`, and `y`.
The name `tcga_splits` stands for the published splits of `tcga_lung`.
"""

import sys
from pathlib import Path

import numpy as np
from harness import row
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mi_prob as mi

FEW_BAGS = 200


def load(name):
    saved = np.load(Path(sys.argv[1]) / f"{name}.npz")
    features = saved["X"].astype(np.promote_types(saved["X"].dtype, np.float32))
    return mi.Bags.from_flat(features, np.bincount(saved["bag"]), groups=saved.get("group")), saved["y"], saved


def baselines(bags, y, train, test):
    """Extra trees on each bag's minima, maxima and means, and logistic regression on its means."""
    trees = make_pipeline(mi.BagSummary(["min", "max", "mean"]), ExtraTreesClassifier(300, random_state=0))
    tuned = LogisticRegressionCV(Cs=np.logspace(-4, 1, 6), scoring="neg_log_loss", max_iter=500)
    logistic = make_pipeline(mi.BagSummary("mean"), StandardScaler(), tuned)
    return [model.fit(bags[train], y[train]).predict_proba(bags[test])[:, 1] for model in (trees, logistic)]


def instance_figures(saved, scores, probabilities):
    """AUCs among all instances and in positive bags; and mean probabilities of the ordinary and the marked in those."""
    truth = saved["instance_y"]
    in_positive = saved["y"][saved["bag"]] == 1
    subsets = (truth >= 0, (truth >= 0) & in_positive)
    aucs = [roc_auc_score(truth[among], own[among]) for own in (scores, probabilities) for among in subsets]
    return [*aucs, probabilities[(truth == 0) & in_positive].mean(), probabilities[truth == 1].mean()]


def cross_validated(name):
    bags, y, saved = load(name)
    splitter = StratifiedKFold if bags.groups is None else StratifiedGroupKFold
    aucs = []
    weights = []
    of_instances = np.zeros((2, len(saved["bag"])))
    for seed in range(1, 6 if len(y) < FEW_BAGS else 2):
        predicted = np.zeros((3, len(y)))
        for train, test in splitter(5, shuffle=True, random_state=seed).split(y, y, bags.groups):
            model = mi.MIStack().fit(bags[train], y[train])
            predicted[:, test] = [model.decision_function(bags[test]), *baselines(bags, y, train, test)]
            weights.append(model.weights_)
            if seed == 1 and "instance_y" in saved:
                found = model.explain(bags[test]).score, np.concatenate(model.predict_instances(bags[test]))
                of_instances[:, np.isin(saved["bag"], test)] = found
        aucs.append([roc_auc_score(y, own) for own in predicted])
    further = instance_figures(saved, *of_instances) if "instance_y" in saved else []
    row(name, len(y), *np.mean(aucs, axis=0), sum(weights).idxmax(), *further)


def published_splits():
    """The stack needs no validation slides, and leaves them unused."""
    bags, y, saved = load("tcga_lung")
    aucs = []
    for split in saved["split"].T:
        train, test = np.flatnonzero(split == 0), np.flatnonzero(split == 2)
        aucs.append(roc_auc_score(y[test], mi.MIStack().fit(bags[train], y[train]).decision_function(bags[test])))
    row("tcga_splits", np.mean(aucs), np.std(aucs))


for name in sys.argv[2:]:
    published_splits() if name == "tcga_splits" else cross_validated(name)
