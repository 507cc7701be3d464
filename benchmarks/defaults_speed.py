"""CPU seconds, peak memory and accuracy of the default models, each job in a new process.

Arguments: a folder with `cohorts.py` and `data/bags/`, and jobs such as `slides:stack`, `stack:tcga_lung`,
`mean:time` or `readme:command`. To time another commit, put it on PYTHONPATH.
`disk:FOLDER` needs the slides that `on_disk.py` writes, and `abmil:SET` needs torchmil.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_new_process, peak_megabytes, row
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split

import mi_prob as mi

FOLDER = Path(sys.argv[1])
MODELS = {"stack": mi.MIStack, "attention": partial(mi.MILogistic, "attention")}


def cpu_seconds(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return time.process_time() - began, result


def fit_and_test(model, bags, y, n_training):
    seconds, model = cpu_seconds(model.fit, bags[:n_training], y[:n_training])
    return seconds, roc_auc_score(y[n_training:], model.decision_function(bags[n_training:]))


def slides(model, **shape):
    """1 GB, with compiling."""
    bags, y, _ = runpy.run_path(FOLDER / "cohorts.py")["slides"](240, 0, d=512, size=2500, **shape)
    return fit_and_test(MODELS[model](), bags, y, 200)


def growth(shape):
    """Once compiled. Give the model, bags, instances a bag and features, as in stack,200,500,50."""
    model, *counts = shape.split(",")
    n_bags, size, width = map(int, counts)
    bags, y, _ = runpy.run_path(FOLDER / "cohorts.py")["slides"](n_bags + 40, 0, d=width, size=size)
    return [fit_and_test(MODELS[model](), bags, y, n_bags) for _ in range(2)][-1]


def disk(folder):
    bags, y = mi.read_bags(folder, in_memory=False)
    return fit_and_test(mi.MIStack(), bags, np.asarray(y), 144)


def five_folds(make, name):
    saved = np.load(FOLDER / "data" / "bags" / f"{name}.npz")
    features = saved["X"].astype(np.promote_types(saved["X"].dtype, np.float32))
    y, groups = saved["y"], saved.get("group")
    bags = mi.Bags.from_flat(features, np.bincount(saved["bag"]), groups=groups)
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    scores = np.zeros(len(y))
    began = time.process_time()
    for train, test in splitter(5, shuffle=True, random_state=1).split(y, y, groups):
        scores[test] = make().fit(bags[train], y[train]).decision_function(bags[test])
    return time.process_time() - began, roc_auc_score(y, scores)


def abmil(name):
    from abmil import NeuralAttention

    return five_folds(NeuralAttention, name)


def mean_pooling(label, **settings):
    """One fit to four fifths of a TCGA set, once compiled. The figure is its `score` on the other fifth."""
    saved = np.load(FOLDER / "data" / "bags" / f"{'tcga_lung' if label == 'age' else 'tcga_kirc_survival'}.npz")
    bags = mi.Bags.from_flat(saved["X"].astype(np.float32), np.bincount(saved["bag"]))
    model = {"time": mi.MISurvival, "grade": mi.MIOrdinal, "age": mi.MIRegression}[label]("mean", **settings)
    y = pd.DataFrame({"time": saved["time"], "event": saved["event"]}) if label == "time" else pd.Series(saved[label])
    train, test = train_test_split(np.flatnonzero(np.isfinite(saved[label])), test_size=0.2, random_state=0)
    seconds = [cpu_seconds(model.fit, bags[train], y.iloc[train])[0] for _ in range(4)]
    return np.median(seconds[1:]), model.score(bags[test], y.iloc[test])


def readme(part):
    """With Python's start and the imports, and without a cache of compiled code."""
    example = (Path(__file__).parents[1] / "README.md").read_text().split("```python")[1].split("```")[0]
    command = "from mi_prob.cli import run; run()"
    arguments = [example] if part == "example" else [command, "compare", "musk1", "--repeats", "1"]
    with tempfile.TemporaryDirectory() as empty:
        subprocess.run(
            [sys.executable, "-c", *arguments],
            cwd=empty,
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
            capture_output=True,
            check=True,
        )
    return os.times().children_user + os.times().children_system, ""


JOBS = {
    "slides": slides,
    "small_lesions": partial(slides, share=(0.003, 0.003)),
    "disk": disk,
    "growth": growth,
    "stack": partial(five_folds, mi.MIStack),
    "abmil": abmil,
    "mean": mean_pooling,
    "fixed_ridge": partial(mean_pooling, ridge=100),
    "readme": readme,
}

if sys.argv[2] == "--one":
    job, argument = sys.argv[3].split(":")
    print(json.dumps([*JOBS[job](argument), peak_megabytes()]))
else:
    for job in sys.argv[2:]:
        seconds, figure, peak = in_new_process(__file__, FOLDER, "--one", job)
        row(job, f"{seconds:.2f} s", f"{peak:,.0f} MB", figure)
