"""MIPrototypes with its defaults, 10 × 10 folds. Arguments: musk1, musk2, or paths of labelled files."""

import sys
from pathlib import Path

import mi_prob as mi

for source in sys.argv[1:] or ["musk1", "musk2"]:
    bags, y = mi.read_bags(source) if Path(source).is_file() else getattr(mi.datasets, f"load_{source}")()
    result = mi.cross_validate(mi.MIPrototypes(), bags, y, random_state=2026)
    print(
        f"| {Path(source).stem} | {100 * (1 - result.error):.1f} ± {100 * result.error_sd:.1f} | {result.auc:.3f} "
        f"| {result.log_loss:.3f} | {result.baseline_log_loss:.3f} | {result.seconds / len(result.splits):.1f} |",
        flush=True,
    )
