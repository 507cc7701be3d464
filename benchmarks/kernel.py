"""Held-out AUC of kernel scores under learned pooling, as Markdown rows.

Arguments: a folder with `data/` and `reference/`, and the names of the data sets, by default all.
"""

import sys

import pandas as pd
from default_prior import CLASSIC, FOLDER, load
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import mi_prob as mi

MODEL = mi.MILogistic("learned", scores="kernel")


def auc(name, repeats):
    bags, y, groups = load(name)
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    folds = [kind(5, shuffle=True, random_state=seed) for seed in range(2, 2 + repeats)]
    return sum(mi.cross_validate(MODEL, bags, y, each, groups=groups).auc for each in folds) / repeats


if __name__ == "__main__":
    for name in sys.argv[2:] or [*CLASSIC, *pd.read_csv(FOLDER / "reference" / "suite.csv").data]:
        print(f"| {name} | {auc(name, 3 if name in CLASSIC else 1):.3f} |", flush=True)
