"""Instance labels that are learned from the bags' shares alone. Argument: a folder with the two .npz files."""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold

import mi_prob as mi


def load(name):
    data = np.load(Path(sys.argv[1]) / f"{name}.npz")
    return mi.Bags.from_flat(data["X"].astype(np.float32), np.bincount(data["bag"])), data


def nuclei(model):
    """Out of fold: R² of the labels, and the instances' AUC."""
    bags, data = load("colon_nuclei")
    y = np.round(data["proportion"] * bags.sizes) if model.trials else data["proportion"]
    predicted, scores = np.empty(len(bags)), np.empty(bags.sizes.sum())
    for train, test in KFold(5, shuffle=True, random_state=0).split(y):
        model.fit(bags[train], y[train])
        predicted[test] = model.predict(bags[test])
        scores[np.isin(data["bag"], test)] = np.concatenate(model.predict_instances(bags[test]))
    return r2_score(y, predicted), roc_auc_score(data["instance_y"], scores)


def bacteria(model):
    """The share of the pure cultures' cells that are classified rightly."""
    bags, data = load("bacteria_mix")
    model.fit(bags, np.round(data["y"] * bags.sizes) if model.trials else data["y"], groups=data["group"])
    [scores] = model.predict_instances([data["X_pure"].astype(np.float32)])
    return np.mean((scores > 0.5) == data["y_pure"])


if __name__ == "__main__":
    for scores in ("linear", "kernel"):
        for noise, trials in (("beta", None), ("binomial", "size")):
            model = mi.MIRegression("arithmetic", scores=scores, noise=noise, trials=trials)
            figures = (*nuclei(model), bacteria(model))
            print(f"| {scores} | {noise} |", " | ".join(f"{value:.3f}" for value in figures), "|", flush=True)
