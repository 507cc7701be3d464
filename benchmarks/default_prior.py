"""Held-out log loss and AUC of `MILogistic` under its default prior and under `ridge=2`, as Markdown rows.

Arguments: a folder with `data/` and `reference/`, the pooling rule, and the names of the data sets, by default all.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import mi_prob as mi

FOLDER = Path(sys.argv[1])
CLASSIC = ["musk1", "musk2", "fox", "tiger", "elephant"]


def load(name):
    """The bags, their labels and any groups."""
    if name.startswith("musk"):
        return *getattr(mi.datasets, f"load_{name}")(), None
    if name in CLASSIC:
        return *mi.read_bags(FOLDER / "data" / f"{name}.arff"), None
    saved = np.load(FOLDER / "data" / "bags" / f"{name}.npz")
    return mi.Bags.from_flat(saved["X"].astype(np.float32), np.bincount(saved["bag"])), saved["y"], saved.get("group")


if __name__ == "__main__":
    rows = []
    for name in sys.argv[3:] or [*CLASSIC, *pd.read_csv(FOLDER / "reference" / "suite.csv").data]:
        bags, y, groups = load(name)
        folds = (StratifiedKFold if groups is None else StratifiedGroupKFold)(5, shuffle=True, random_state=1)
        results = [
            mi.cross_validate(mi.MILogistic(sys.argv[2], ridge=ridge), bags, y, folds, groups=groups)
            for ridge in (None, 2)
        ]
        rows.append([getattr(result, figure) for figure in ("log_loss", "auc", "seconds") for result in results])
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in rows[-1]), "|", flush=True)
    print("| Mean |", " | ".join(f"{value:.3f}" for value in np.mean(rows, axis=0)), "|")
