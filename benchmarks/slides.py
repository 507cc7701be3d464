"""Memory and precision on 200 float32 slides of about 2,500 × 512.

Give it a file of cohort generators, and perhaps models' names.
Each model is fitted twice in one process, which also holds the user's own list of arrays.
"""

import json
import runpy
import sys

import numpy as np
from harness import in_new_process, peak_megabytes, timed
from sklearn.base import clone

import mi_prob as mi

MODELS = {
    "noisy_or": mi.MILogistic("noisy_or", ridge=2),
    "fixed_attention": mi.MILogistic(mi.Attention(128), ridge=32),
}

if sys.argv[1] == "--one":
    _, _, generators, name, dtype, offset = sys.argv
    arrays, y, _ = runpy.run_path(generators)["slides"](220, 0, d=512, size=2500)
    for k, bag in enumerate(arrays):
        arrays[k] = (bag + np.float32(offset)).astype(dtype)
    fits = [timed(lambda: clone(MODELS[name]).fit(arrays[:200], y[:200])) for _ in range(1 + (dtype == "float32"))]
    seconds, model = fits[-1]
    found = {"probabilities": model.predict_proba(arrays)[:, 1].tolist(), "seconds": seconds}
    print(json.dumps(found | {"peak": peak_megabytes(), "data": sum(bag.nbytes for bag in arrays) / 2**20}))
else:
    for name in sys.argv[2:] or MODELS:
        for offset in (0, 1000):
            single, double = (
                in_new_process(__file__, "--one", sys.argv[1], name, dtype, offset) for dtype in ("float32", "float64")
            )
            gap = np.abs(np.subtract(single["probabilities"], double["probabilities"])).max()
            print(
                f"| {name} | {offset} | {single['seconds']:.0f} s | {single['data']:,.0f} MB "
                f"| {single['peak']:,.0f} MB | {gap:.0e} |",
                flush=True,
            )
