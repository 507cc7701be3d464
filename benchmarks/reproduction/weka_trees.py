"""Weka's wrapper and boosting with real C4.5 trees, on the first 10 folds of Musk1 that the reproduction uses."""

import sys
from pathlib import Path

import mi_prob as mi

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import run_weka

C45, META = "weka.classifiers.trees.J48", "weka.classifiers.meta"
# -D makes each cut between bins a binary feature, so that the bins keep their order.
ON_BINS = ["MIWrapper", "-P", "1", "-W", f"{META}.FilteredClassifier", "--"]
ON_BINS += ["-F", "weka.filters.unsupervised.attribute.Discretize -D", "-W"]
RUNS = {
    "wrapper, C4.5": [*ON_BINS, C45],
    "wrapper, bagged C4.5": [*ON_BINS, f"{META}.Bagging", "--", "-W", C45],
    "wrapper, boosted C4.5": [*ON_BINS, f"{META}.AdaBoostM1", "--", "-W", C45],
    "MI AdaBoost": ["MIBoost", "-R", "50", "-W", C45, "--", "-U", "-M", "10"],
    "MI AdaBoost, stumps": ["MIBoost", "-R", "800", "-W", "weka.classifiers.trees.DecisionStump"],
}

bags, y = mi.datasets.load_musk1()
splits = mi.cross_validate(mi.BagNaiveBayes(), bags, y, repeats=1).splits
for name, arguments in RUNS.items():
    print(f"{name}: {run_weka(bags, y, splits, *arguments)['error']:.1%}", flush=True)
