"""The stack with its defaults, as Markdown rows.

Arguments: a folder with `cohorts.py`, `data/` and `data/bags/`, and then the parts to run, by default all.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from harness import row, timed
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mi_prob as mi

FOLDER = Path(sys.argv[1])


def arrays(name):
    saved = np.load(FOLDER / "data" / "bags" / f"{name}.npz")
    return mi.Bags.from_flat(saved["X"], np.bincount(saved["bag"])), saved["y"], saved


def instance_aucs(truth, scores, labels):
    """Among all instances with a known label, and among those of positive bags."""
    return [roc_auc_score(truth[among], scores[among]) for among in (truth >= 0, (truth >= 0) & (labels == 1))]


def classic():
    for name in ("musk1", "musk2", "fox", "tiger", "elephant"):
        is_bundled = name.startswith("musk")
        bags, y = getattr(mi.datasets, f"load_{name}")() if is_bundled else mi.read_bags(FOLDER / f"data/{name}.arff")
        result = mi.cross_validate(mi.MIStack(), bags, y, random_state=2026)
        row(name, f"{100 * (1 - result.error):.1f} ± {100 * result.error_sd:.1f}", result.auc, result.log_loss)


def cohorts():
    for name, (generator, n) in runpy.run_path(FOLDER / "cohorts.py")["COHORTS"].items():
        for seed in range(4):
            bags, y, truth = generator(n + 300, seed)
            seconds, model = timed(lambda: mi.MIStack().fit(bags[:n], y[:n]))  # noqa: B023
            cells = [
                roc_auc_score(y[n:], model.decision_function(bags[n:])),
                model.weights_.idxmax(),
                f"{seconds:.0f} s",
            ]
            if not seed:
                labels = np.repeat(y[n:], list(map(len, bags[n:])))
                cells += instance_aucs(np.hstack(truth[n:]), model.explain(bags[n:]).score.to_numpy(), labels)
            row(name, seed, *cells)


def needles():
    """The AUC of the contributions for the one instance, in other shapes of that cohort."""
    needle = runpy.run_path(FOLDER / "cohorts.py")["needle"]
    for n, width in ((30, 2), (40, 3), (40, 5), (60, 10)):
        found = []
        for seed in range(4):
            bags, y, truth = needle(n + 40, seed, d=width, size=1000)
            table = mi.MIStack().fit(bags[:n], y[:n]).explain(bags[n:])
            found.append(roc_auc_score(np.hstack(truth[n:]), table.contribution))
        row(f"{n} × 1,000 × {width}", np.mean(found), min(found))


def noise():
    losses, y = [], np.arange(560) % 2
    for seed in range(40):
        bags = list(np.random.default_rng(seed).normal(size=(560, 10, 8)))
        losses.append(log_loss(y[60:], mi.MIStack().fit(bags[:60], y[:60]).predict_proba(bags[60:])))
    row("Log loss on noise: mean, median and worst of 40", np.mean(losses), np.median(losses), max(losses))


def conformers():
    bags, y, saved = arrays("conformers")
    train, test = (np.flatnonzero(saved["is_train"] == flag) for flag in (True, False))
    models = {
        "Ridge on summaries": make_pipeline(mi.BagSummary(), StandardScaler(), RidgeCV(np.logspace(-1, 4, 11))),
        "Random forest on summaries": make_pipeline(mi.BagSummary(), RandomForestRegressor(300, random_state=0)),
        "MIStackRegressor": mi.MIStackRegressor(),
    }
    for name, model in models.items():
        row(name, root_mean_squared_error(y[test], model.fit(bags[train], y[train]).predict(bags[test])))
    lower, upper = model.predict_interval(bags[test]).T
    row("Coverage of its 90% intervals", np.mean((lower <= y[test]) & (y[test] <= upper)))


def speed():
    bags, y = mi.datasets.load_musk2()
    row("Musk2: the first fit and the second", *(f"{timed(lambda: mi.MIStack().fit(bags, y))[0]:.1f} s" for _ in "12"))


PARTS = {part.__name__: part for part in (speed, cohorts, needles, noise, conformers, classic)}
for name in sys.argv[2:] or PARTS:
    PARTS[name]()
