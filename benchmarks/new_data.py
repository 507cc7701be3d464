"""How often the warning about new bags fires on healthy held-out folds, and on the same folds after usual mistakes.

    python benchmarks/new_data.py FOLDER [NAME ...]

FOLDER has a .npz file for each data set, with `X`, `bag` and `y`, and perhaps `group` and `site`. No model is fitted.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ortho_group
from sklearn.model_selection import GroupKFold, KFold

import mi_prob as mi
from mi_prob.batch import Dataset, Encoding
from mi_prob.estimators.new_data.check import UsualBags, caution_of_unusual_bags

FOLDS, REPEATS = 5, 4
MOST_COLUMNS_TO_ROTATE = 1000


def checker(training):
    encoding = Encoding.of(training)
    usual = UsualBags.of(Dataset.of(training, encoding), encoding, groups=training.groups)

    def warns(bags):
        with warnings.catch_warnings(action="ignore"):
            return caution_of_unusual_bags(usual, bags, Dataset.of(bags, encoding), encoding)

    return warns


def mistakes(features, varying, rng):
    """A mistake in one feature hits any one that varies in training."""
    column, width = rng.choice(varying), features.shape[1]
    for name, factor in {"one x 1000": 1000, "one x 10": 10, "one / 1000": 1e-3, "one missing": np.nan}.items():
        if width > 1 or not np.isnan(factor):
            yield name, features * np.where(np.arange(width) == column, factor, 1).astype(features.dtype)
    yield "all x 255", features * 255
    yield "no logarithm", np.exp(np.minimum(features, 20))
    if width > 1:
        yield "columns shifted", np.roll(features, 1, axis=1)
    if 1 < width <= MOST_COLUMNS_TO_ROTATE:
        yield "rotated", features @ ortho_group.rvs(width, random_state=rng).astype(features.dtype)


def trials(arrays, rng):
    bags = mi.Bags.from_flat(arrays["X"].astype(np.float32), np.bincount(arrays["bag"]), groups=arrays.get("group"))
    splitter, groups = (GroupKFold, arrays["group"]) if "group" in arrays else (KFold, None)
    for repeat in range(REPEATS):
        for train, test in splitter(FOLDS, shuffle=True, random_state=repeat).split(bags.sizes, groups=groups):
            training, new = bags[train], bags[test]
            warns = checker(training)
            yield "healthy", "held-out fold", warns(new)
            yield "healthy", "10 training bags", checker(bags[rng.choice(train, 10, replace=False)])(new)
            yield "healthy", "one instance a bag", warns(mi.Bags([bag[:1] for bag in new]))
            yield "healthy", "one label only", warns(bags[test[arrays["y"][test] == arrays["y"][test].max()]])
            if repeat:
                continue
            varying = np.flatnonzero(np.ptp(training.instances, axis=0))
            for name, features in mistakes(new.instances, varying, rng):
                wrong = mi.Bags.from_flat(features, new.sizes)
                yield "whole fold", name, warns(wrong)
                yield "single bag", name, warns(wrong[:1])
    if "site" in arrays:
        for train, test in GroupKFold(FOLDS).split(bags.sizes, groups=arrays["site"]):
            yield "healthy", "new sites", checker(bags[train])(bags[test])


def main(folder, *names):
    paths = [path for path in sorted(Path(folder).glob("*.npz")) if not names or path.stem in names]
    rows = [(path.stem, *row) for path in paths for row in trials(dict(np.load(path)), np.random.default_rng(0))]
    table = pd.DataFrame(rows, columns=["data", "kind", "trial", "warned"])
    for kind in ("healthy", "whole fold"):
        print(table[table.kind == kind].pivot_table("warned", "data", "trial", "sum", sort=False).to_string(), "\n")
    print(table.groupby(["kind", "trial"], sort=False).warned.agg(["sum", "count", "mean"]).sort_index().round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
