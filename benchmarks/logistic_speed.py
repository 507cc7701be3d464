"""10 × 10 folds of arithmetic pooling beside Weka's MILR. Argument: musk2 (the default) or musk1."""

import os
import statistics
import subprocess
import sys
import tempfile

from harness import peak_megabytes, run_weka, timed

import mi_prob as mi

name = sys.argv[1] if len(sys.argv) > 1 else "musk2"
bags, y = getattr(mi.datasets, f"load_{name}")()
runs = [
    timed(lambda: mi.cross_validate(mi.MILogistic("arithmetic", ridge=2), bags, y, progress=False)) for _ in range(6)
]
compiled, result = statistics.median(seconds for seconds, _ in runs[1:]), runs[0][1]
command = [sys.executable, "-m", "mi_prob", "compare", name, "--models", "arithmetic"]
with tempfile.TemporaryDirectory() as cache:
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    first, again = (
        timed(lambda: subprocess.run(command, check=True, capture_output=True, env=environment))[0] for _ in "12"
    )
print(
    f"mi_prob: {compiled:.2f} s compiled; process {first:.1f} s, then {again:.1f} s; error {result.error:.2%}; "
    f"peak {peak_megabytes():.0f} MB",
    flush=True,
)

weka = run_weka(bags, y, result.splits, "MILR", "-R", "2", "-A", "1")
process = weka["process_seconds"]
print(f"Weka: {weka['seconds']:.1f} s; process {process:.1f} s; error {weka['error']:.2%}")
print(f"Ratios: {weka['seconds'] / compiled:.0f} compiled; process {process / first:.1f}, then {process / again:.1f}")
