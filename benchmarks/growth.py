"""Time and memory of fitting and predicting 100,000 and 1,000,000 instances of 10 features, and of reading them.

Arguments: the jobs to run, by default all. Each size runs in a process of its own, after a first run on 4,000
instances. The time leaves out compiling, and the memory is the process's peak.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
from harness import in_new_process, large_bags, peak_megabytes, timed
from sklearn.linear_model import LogisticRegression

import mi_prob as mi

MODELS = {
    "MILogistic": mi.MILogistic(ridge=2),
    "MILogistic, SVI": mi.MILogistic(inference=mi.SVI(steps=500, draws=100), ridge=2),
    "MIRegression": mi.MIRegression("max", ridge=1),
    "MIPrototypes": mi.MIPrototypes(),
    "SemiMILogistic": mi.SemiMILogistic("intercept"),
    "DiverseDensity": mi.DiverseDensity(starts=4),
    "EMDD": mi.EMDD(4),
    "TLD": mi.TLD(),
    "EmpiricalBayesClassifier": mi.EmpiricalBayesClassifier(),
    "MIWrapper": mi.MIWrapper(),
    "MIAdaBoost": mi.MIAdaBoost(LogisticRegression(), 5),
    "MIBagging": mi.MIBagging(mi.MILogistic("geometric", ridge=2)),
    "BagSummary": mi.BagSummary(),
}


def run(name, n_instances, folder):
    if name == "Reading a CSV":
        return timed(lambda: mi.read_bags(Path(folder, f"{n_instances}.csv")))[0]
    (bags, y), model = large_bags(n_instances, 10), MODELS[name]
    if name == "SemiMILogistic":
        y = bags.split(np.random.default_rng(1).logistic(bags.instances[:, 0] + np.repeat(y, 100)) > 0)
    return timed(lambda: getattr(model.fit(bags, y), "transform" if name == "BagSummary" else "predict")(bags))[0]


if sys.argv[1:2] == ["--one"]:
    name, n_instances, folder = sys.argv[2:]
    warnings.filterwarnings("ignore", "The posterior cannot be trusted")
    run(name, 4000, folder)
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(
            seconds * (event.endswith(("mlir_module_duration", "backend_compile_duration")))
        )
    )
    seconds = run(name, int(n_instances), folder)
    print(json.dumps([seconds - sum(compiling), peak_megabytes()]))
else:
    for name in sys.argv[1:] or [*MODELS, "Reading a CSV"]:
        with tempfile.TemporaryDirectory() as folder:
            for count in (4000, 10**5, 10**6) if name not in MODELS else ():
                mi.write_bags(Path(folder, f"{count}.csv"), *large_bags(count, 10))
            small, large = (
                np.array(in_new_process(__file__, "--one", name, count, folder)) for count in (10**5, 10**6)
            )
        ratios = large / small
        print(
            f"| {name} | {small[0]:.2f} s | {large[0]:.1f} s | {ratios[0]:.1f} "
            f"| {small[1]:,.0f} MB | {large[1]:,.0f} MB | {ratios[1]:.1f} |",
            flush=True,
        )
