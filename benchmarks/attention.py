"""Attention beside torchmil's ABMIL on simulated cohorts of large bags, with 300 test bags each.

Run it with `uv run --with torchmil`. Arguments: a Python file whose `COHORTS` maps a name to (generator, number of
training bags), and any of those names. `generator(n, seed)` returns the bags, the labels and the instances' truth.
"""

import runpy
import sys
import time
from functools import partial

import numpy as np
from abmil import NeuralAttention
from sklearn.metrics import roc_auc_score

import mi_prob as mi

MODELS = {
    "Attention": partial(mi.MILogistic, "attention"),
    "ABMIL": NeuralAttention,
    "ABMIL, hidden layer": partial(NeuralAttention, hidden=128),
}

cohorts = runpy.run_path(sys.argv[1])["COHORTS"]
for name in sys.argv[2:] or cohorts:
    generator, n = cohorts[name]
    for label, make in MODELS.items():
        aucs, seconds = [], []
        for seed in range(6):
            bags, y, _ = generator(n + 300, seed)
            began = time.process_time()
            model = make().fit(bags[:n], y[:n])
            seconds.append(time.process_time() - began)
            aucs.append(roc_auc_score(y[n:], model.decision_function(bags[n:])))
        further = f"{np.mean(aucs[1:]):.3f} ({min(aucs[1:]):.3f} to {max(aucs[1:]):.3f})"
        times = f"{seconds[0]:.0f} s | {np.median(seconds[1:]):.0f} s"
        print(f"| `{name}` | {label} | {aucs[0]:.3f} | {further} | {times} |", flush=True)
