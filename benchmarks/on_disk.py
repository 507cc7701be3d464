"""Fits from disk under a memory cap of half the data's size, each beside the same fit in memory. Linux only.

Give it a file of cohort generators, a folder for 5.9 GB of slides, and perhaps jobs' names.
"""

import json
import resource
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import in_new_process, peak_megabytes, timed
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import mi_prob as mi

CAP, N_BAGS, N_TRAINING = int(2.5e9), 164, 144


def fit(model, bags, y):
    seconds, _ = timed(lambda: model.fit(bags[:N_TRAINING], y[:N_TRAINING]))
    found = model.predict_proba(bags)[:, 1]
    auc = roc_auc_score(y[N_TRAINING:], found[N_TRAINING:])
    return seconds, found, auc, getattr(model, "objective_", np.nan)


def cross_validate(model, bags, y):
    seconds, result = timed(lambda: mi.cross_validate(model, bags, y, cv=5, repeats=1, progress=False))
    found = result.probabilities[0, :, 1]
    return seconds, found, roc_auc_score(y, found), np.nan


MODELS = {
    name: mi.MILogistic(name, ridge=2) for name in ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
}
MODELS |= {"at_least_2": mi.MILogistic(mi.AtLeast(2), ridge=2), "stack": mi.MIStack()}
# The ridges from which attention's own search would start. That search takes ten times as long as the fit.
MODELS["attention"] = mi.MILogistic(mi.Attention(256), ridge=64)
MODELS["pca"] = make_pipeline(mi.InstanceTransformer(PCA(32)), mi.MILogistic("noisy_or", ridge=2))
JOBS = {name: partial(fit, model) for name, model in MODELS.items()}
JOBS |= {f"{name}_folds": partial(cross_validate, MODELS[name]) for name in ("noisy_or", "attention", "stack")}


def write_slides(generators, folder):
    arrays, y, _ = runpy.run_path(generators)["slides"](N_BAGS, 0, d=1024, size=9000)
    folder.mkdir(parents=True, exist_ok=True)
    for k, bag in enumerate(arrays):
        np.save(folder / f"{k:03}.npy", bag)
    (folder / "labels.csv").write_text("bag,label\n" + "".join(f"{k:03},{label}\n" for k, label in enumerate(y)))


def run(folder, name, place):
    if place == "disk":
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    bags, y = mi.read_bags(folder, in_memory=False)
    try:
        bags = bags.load()
    except MemoryError:
        if place == "memory":
            raise
    if bags.on_disk != (place == "disk"):
        raise SystemExit("The cap has no effect here.")
    seconds, found, auc, objective = JOBS[name](bags, np.asarray(y))
    figures = {"seconds": seconds, "auc": auc, "objective": objective, "peak": peak_megabytes()}
    return figures | {"probabilities": found.tolist()}


if sys.argv[1] == "--one":
    print(json.dumps(run(*sys.argv[2:])))
else:
    if not Path(sys.argv[2], "labels.csv").exists():
        write_slides(sys.argv[1], Path(sys.argv[2]))
    for name in sys.argv[3:] or JOBS:
        disk, memory = (in_new_process(__file__, "--one", sys.argv[2], name, place) for place in ("disk", "memory"))
        gap = np.abs(np.subtract(disk["probabilities"], memory["probabilities"])).max()
        print(
            f"| {name} | {disk['seconds']:.0f} s | {memory['seconds']:.0f} s | {disk['peak']:,.0f} MB "
            f"| {disk['auc']:.3f} | {gap:.0e} | {abs(disk['objective'] - memory['objective']):.0e} |",
            flush=True,
        )
