"""MILogistic("attention") with its defaults on simulated cohorts of large bags, with 300 test bags each.

Arguments: a Python file whose `COHORTS` maps a name to (generator, number of training bags), and any of those names.
`generator(n, seed)` returns the bags, their labels and the instances that matter.
"""

import runpy
import sys
import time

import numpy as np
from sklearn.metrics import roc_auc_score

import mi_prob as mi

cohorts = runpy.run_path(sys.argv[1])["COHORTS"]
for name in sys.argv[2:] or cohorts:
    (generator, n), aucs, seconds = cohorts[name], [], []
    for seed in (0, 0, 1, 2, 3, 4, 5):
        bags, y, _ = generator(n + 300, seed)
        began = time.process_time()
        model = mi.MILogistic("attention").fit(bags[:n], y[:n])
        seconds.append(time.process_time() - began)
        aucs.append(roc_auc_score(y[n:], model.decision_function(bags[n:])))
        print(f"{name}, seed {seed}: AUC {aucs[-1]:.3f}, {seconds[-1]:.1f} CPU s", file=sys.stderr, flush=True)
    further = f"{np.mean(aucs[2:]):.3f} ({min(aucs[2:]):.3f} to {max(aucs[2:]):.3f})"
    print(f"| `{name}` | {aucs[0]:.3f} | {further} | {seconds[0]:.0f} s | {seconds[1]:.1f} s |", flush=True)
